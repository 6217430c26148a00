"""Made-up MIDI: files written byte by byte, random scores, tokenizers."""

import struct

import miditok
import numpy as np
from symusic import ControlChange, Note, Score, Tempo, TimeSignature, Track

END = b"\x00\xff\x2f\x00"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 473\n"
METRES = [(4, 4), (3, 4), (6, 8), (3, 8), (12, 8), (2, 4), (5, 4), (1, 4), (7, 8), (2, 2), (9, 16)]


def delta(ticks):
    parts = [ticks & 127]
    while ticks := ticks >> 7:
        parts.append(ticks & 127 | 128)
    return bytes(reversed(parts))


def chunk(body, name=b"MTrk"):
    return name + struct.pack(">I", len(body)) + body


def smf(*tracks, ticks=480):
    """A file of these events, a track each."""
    return chunk(struct.pack(">HHH", 1, len(tracks), ticks), b"MThd") + b"".join(chunk(each + END) for each in tracks)


def notes(count=16, first=60, ticks=480, channel=0, velocity=80):
    """Events of a rising figure, a note every `ticks`."""
    pitches = (first + number % 8 for number in range(count))
    return b"".join(
        bytes([0, 0x90 | channel, pitch, velocity]) + delta(ticks) + bytes([0x80 | channel, pitch, 0])
        for pitch in pitches
    )


def played(midi):
    """Every note of a `PrettyMIDI`."""
    return sorted(
        (part.is_drum, part.program, note.start, note.end, note.pitch, note.velocity)
        for part in midi.instruments
        for note in part.notes
    )


def tempo(microseconds, after=0):
    return delta(after) + b"\xff\x51\x03" + microseconds.to_bytes(3, "big")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def song(seed=0, bars=24, low=48, high=84):
    """A file in 4/4 with a piano, a bass and drums, and a note on the first beat of every bar."""
    random, score = np.random.default_rng(seed), Score(480)
    score.tempos.append(Tempo(0, 100))
    for program, pitches in ((0, (low, high + 1)), (33, (low, low + 5)), (-1, (35, 50))):
        track = Track(program=max(program, 0), is_drum=program < 0)
        for eighth in range(8 * bars):
            if eighth % 8 == 0 or random.random() < 0.3:
                track.notes.append(Note(240 * eighth, 240, random.integers(*pitches), random.integers(40, 100)))
        score.tracks.append(track)
    return score.dumps_midi()


def random_score(seed):
    """Awkward on purpose: ties in rounding, shared programs, empty tracks, metres off the bar line, odd resolutions."""
    random = np.random.default_rng(seed)
    ticks = int(random.choice([1, 4, 8, 16, 24, 32, 96, 100, 120, 384, 480, 784, 960, 1024, 32767]))
    span = ticks * int(random.choice([2, 12, 60]))
    grain = max(1, ticks // int(random.choice([1, 4, 16, 32, 64, 10**6])))

    def times(most):
        return np.sort(random.integers(0, span // grain + 1, random.integers(most + 1)) * grain).tolist()

    score = Score(ticks)
    at_start = [0] * int(random.integers(3))
    for time in at_start + times(random.choice([0, 3, 12])):
        score.time_signatures.append(TimeSignature(time, *METRES[random.integers(len(METRES))]))
    for time in [0] * int(random.integers(3)) + times(random.choice([0, 3, 40])):
        score.tempos.append(Tempo(time, mspq=int(random.integers(150_000, 2_000_000))))
    for _ in range(random.integers(1, 6)):
        track = Track(program=int(random.choice([0, 0, 5, 40, 127])), is_drum=bool(random.random() < 0.25))
        for time in times(random.choice([0, 5, 60])):
            duration = int(random.integers(0, ticks * random.choice([1, 2, 20]) // grain + 1)) * grain
            pitch = random.integers(128) if random.random() < 0.5 else random.integers(59, 62)
            track.notes.append(Note(time, duration, pitch, random.integers(1, 128)))
        for time in times(2):
            track.controls.append(ControlChange(time, 64, random.integers(128)))
        score.tracks.append(track)
    return score


def tokenizer(kind="REMI", **settings):
    usual = {"use_programs": True, "use_tempos": True, "use_time_signatures": True}
    return getattr(miditok, kind)(miditok.TokenizerConfig(**usual | settings))


def trained(folder, kind="REMI", model="BPE", **settings):
    learner = tokenizer(kind, **settings)
    write(folder, {f"{seed}.mid": song(seed) for seed in range(4)})
    learner.train(len(learner) + 200, model, files_paths=sorted(folder.glob("*.mid")))
    return learner


def base_tokens(tokenizer, ids):
    """The names of the tokens that MidiTok expands `ids` to, without special ones."""
    ids = [number for number in np.asarray(ids).tolist() if number > 3]
    sequence = miditok.TokSequence(ids=ids, are_ids_encoded=tokenizer.is_trained)
    tokenizer.decode_token_ids(sequence)
    tokenizer.complete_sequence(sequence)
    return sequence.tokens


def notes_of(tokenizer, ids):
    """The base tokens, without those that the opening of a window repeats."""
    return [token for token in base_tokens(tokenizer, ids) if not token.startswith(("Bar", "Pos", "TimeSig", "Tempo"))]


class PitchTokenizer:
    """A home-made tokenizer: a note's pitch, then its start in tenths of a second."""

    pad_id, bos_id, eos_id, vocab_size = 0, 1, 2, 1000

    def __init__(self, offset=3):
        self.offset = offset

    def midi_to_tokens(self, midi, max_len=None):
        played = [note for part in midi.instruments for note in part.notes]
        ids = [value for note in played for value in (self.offset + note.pitch, 200 + round(10 * note.start))]
        return [self.bos_id, *ids, self.eos_id][:max_len]


def stage_docs(folder):
    write(folder / "tunes", {f"{seed}.mid": song(seed, bars=8) for seed in range(6)})
    lines = [
        f"{('Franz Liszt', 'J. S. Bach')[n % 2]},{('train', 'validation', 'test')[n // 2]},2004,{n}.midi"
        for n in range(6)
    ]
    table = "\n".join(["canonical_composer,split,year,midi_filename", *lines]).encode()
    write(folder / "maestro", {"maestro.csv": table, **{f"{seed}.midi": song(seed, bars=8) for seed in range(6)}})
    write(folder, {"prompt.mid": song(9, bars=1)})
