"""Made-up scores, but for the test on real files."""

import numpy as np
import pretty_midi
import pytest
from symusic import ControlChange, Note, Score, Track

from polycorpus import CorpusError, MidiProcessor
from polycorpus.processors.midi.objects import as_piece
from polycorpus.processors.midi.sustain import sustained
from support.midi import played, random_score


def held_ends(track, last):
    """The slow and obvious way."""
    pedal = [(each.time, each.value >= 64) for each in track.controls if each.number == 64]
    for note in track.notes:
        is_held = [False, *(down for time, down in pedal if time <= note.end)][-1] and not track.is_drum
        lifted = min((time for time, down in pedal if time > note.end and not down), default=last)
        struck = [other.time for other in track.notes if other.pitch == note.pitch and other.time > note.time]
        yield max(note.end, min([lifted, *struck])) if is_held else note.end


def test_notes_last_until_the_pedal_lifts_or_their_pitch_comes_again(tmp_path):
    score, moves = Score(480), [(0, 127), (1920, 0), (2880, 100)]
    notes = [Note(time, 240, pitch, 79) for time, pitch in [(0, 60), (480, 64), (960, 60), (2400, 67), (2880, 70)]]
    score.tracks.append(Track(notes=notes, controls=[ControlChange(time, 64, value) for time, value in moves]))
    MidiProcessor().save_pretrained(tmp_path)
    processor = MidiProcessor.from_pretrained(tmp_path)
    midi = processor.decode(processor(score)["input_ids"])
    beats = [midi.time_to_tick(end) / midi.resolution for _, _, _, end, *_ in played(midi)]
    assert beats == [2, 4, 4, 5.5, 6.5]
    assert [note.duration for note in score.tracks[0].notes] == [240] * 5
    assert processor.fingerprint() != MidiProcessor(sustain=False).fingerprint()
    with pytest.raises(CorpusError, match="sustain must be True or False"):
        MidiProcessor(sustain="yes")


def test_random_scores():
    for seed in range(60):
        score, random = random_score(seed), np.random.default_rng(seed)
        for track in score.tracks:
            times = np.sort(random.choice([0, *(note.end for note in track.notes)], 8) + random.integers(2, size=8))
            track.controls = [ControlChange(time, random.choice([64, 64, 7]), random.integers(128)) for time in times]
        last = max((note.end for track in score.tracks for note in track.notes), default=0)
        ends = [[note.end for note in track.notes] for track in sustained(as_piece(score)).score.tracks]
        assert ends == [list(held_ends(track, last)) for track in score.tracks], seed


def test_a_real_piano_sounds_as_in_pretty_midis_roll(real_data):
    path = real_data / "midi/pop909/001.mid"
    ours = 0
    for track in sustained(as_piece(path)).score.to("second").tracks:
        ours += len({(n.pitch, frame) for n in track.notes for frame in range(int(100 * n.start), int(100 * n.end))})
    parts = pretty_midi.PrettyMIDI(str(path)).instruments
    dry, wet = (sum(np.count_nonzero(part.get_piano_roll(pedal_threshold=at)) for part in parts) for at in (None, 64))
    assert wet > 1.2 * dry and ours == pytest.approx(wet, rel=0.01)
