import gzip
import shutil
import signal
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from symusic import Score

from polycorpus import CorpusError, MidiProcessor, report
from polycorpus.media.midi import Piece
from support.midi import (
    END,
    LFS_POINTER,
    PitchTokenizer,
    base_tokens,
    chunk,
    delta,
    notes,
    notes_of,
    played,
    smf,
    song,
    tempo,
    tokenizer,
    trained,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*rows? kept")

PLAIN = smf(notes())
LONGEST_DELTA = delta(2**28 - 1)
ORDINARY = {
    "tempo outside track 0": smf(b"", tempo(500_000) + notes()),
    "unknown chunk": PLAIN[:14] + chunk(b"\xff" * 9, b"XFIH") + PLAIN[14:],
    "key out of range": smf(b"\x00\xff\x59\x02\x14\x07" + notes()),
    "32767 ticks": smf(notes(ticks=32767), ticks=32767),
    "empty tracks": smf(b"", notes(), b""),
    "track of no bytes": PLAIN[:11] + b"\x02" + PLAIN[12:] + chunk(b""),
    "overlapping": smf(b"\x00\x90\x3c\x50" * 2 + (delta(480) + b"\x80\x3c\x00") * 2 + notes(14)),
    "velocity over 127": smf(tempo(500_000) + notes(velocity=200)),
    "controller over 127": smf(b"\x00\xb0\x07\xff\x00\xe0\xff\xff" + notes()),
    "running status after sysex": smf(b"\x00\xb0\x01\x01\x00\xf0\x02\x01\xf7\x00\x01\x02" + notes()),
    "metre of zero": smf(b"\x00\xff\x58\x04\x00\x09\x18\x08" + notes()),
    "riff": b"RIFF\0\0\0\0RMIDdata\0\0\0\0" + PLAIN,
    "long header": chunk(PLAIN[8:14] + b"\0\0", b"MThd") + PLAIN[14:],
    "overstated track": PLAIN[:18] + struct.pack(">I", 2**31) + PLAIN[22:],
    "trailing bytes": PLAIN + b"\x1a" * 50,
}
REFUSED = {
    "lfs": (LFS_POINTER, "Git LFS pointer: run `git lfs pull`"),
    "empty": (b"", "broken MIDI file"),
    "html": (b"<html>Not found</html>", "broken MIDI file"),
    "cut": (PLAIN[:-9], "broken MIDI file"),
    "lost track": (smf(notes(), notes())[: len(PLAIN)], "broken MIDI file"),
    "noise": (smf(np.random.default_rng(0).bytes(3000)), "broken MIDI file"),
    "no ticks": (smf(notes(), ticks=0), "broken MIDI file"),
    "smpte": (smf(notes(), ticks=0xE728), "SMPTE timing"),
    "silent": (smf(tempo(500_000)), "no notes"),
    "inaudible": (smf(notes(first=0)), "no notes that the tokenizer covers"),
    "short": (smf(notes(2)), "too few tokens"),
    "late note": (smf(notes() + LONGEST_DELTA + notes()[1:]), "piece too long"),
    "late tempo": (smf(notes() + tempo(500_000, after=2**28 - 1)), "piece too long"),
    "endless note": (smf(notes(1, ticks=2**28 - 1), ticks=32767), "piece too long"),
    "overflow": (smf(notes() + (LONGEST_DELTA + b"\xff\x01\x00") * 9 + notes()), "piece too long"),
    "overflowing tempo": (smf(notes(), (LONGEST_DELTA + b"\xff\x01\x00") * 9 + tempo(9)), "piece too long"),
    "large": (PLAIN + b"\0" * 9000, "file too large"),
    "same": (PLAIN, "duplicate"),
}


@pytest.fixture(scope="module")
def processor():
    return MidiProcessor()


def reasons(dataset):
    return {skip.source: skip.reason for skip in report(dataset).skipped}


def test_a_row_is_a_whole_piece(load, tmp_path, processor):
    content = smf(tempo(1_000_000, after=960), notes(), b"\x00\xc1\x21" + notes(4, channel=1), notes(4, channel=9))
    write(tmp_path, {"a.MID": content, "x/b.Midi": song(1), "test-c.kar": song(2), "d.txt": b"", "._a.mid": b"\0"})
    plain = load("midi", tmp_path, split="train")
    assert list(plain["source"]) == ["a.MID", "test-c.kar", "x/b.Midi"]
    facts = {"midi": content, "duration": 15.0, "num_notes": 24, "programs": [-1, 0, 33]}
    assert plain[0] == {"id": "a.MID", "source": "a.MID", "split": "train", **facts}
    row = load("midi", tmp_path, split="train", processor=processor)[0]
    assert row["input_ids"].tolist() == processor(content)["input_ids"]
    assert (row["length"], row["midi"], row["input_ids"].dtype) == (len(row["input_ids"]), content, np.int16)


@pytest.mark.parametrize("inner", [None, tokenizer("TSD", use_key_signatures=True), PitchTokenizer()], ids=type)
def test_ordinary_files_load(load, tmp_path, inner):
    write(tmp_path, {f"{name}.mid": content for name, content in ORDINARY.items()})
    rows = load("midi", tmp_path, split="train", processor=MidiProcessor(inner))
    assert reasons(rows) == {}
    assert {row["source"]: (row["num_notes"], row["duration"]) for row in rows} == {
        f"{name}.mid": (16, 8.0) for name in ORDINARY
    }


@pytest.mark.slow
@pytest.mark.parametrize("num_proc", [None, 2])
def test_each_refusal_has_its_reason(load, tmp_path, num_proc):
    processor = MidiProcessor(tokenizer())
    write(tmp_path, {"a.mid": PLAIN, "bomb.mid.gz": gzip.compress(PLAIN + b"\0" * 10**6)})
    write(tmp_path, {f"{name}.mid": content for name, (content, _) in REFUSED.items()})
    options = {"processor": processor, "max_file_size": 9000, "num_proc": num_proc}
    rows = load("midi", tmp_path, split="train", **options)
    assert list(rows["source"]) == ["a.mid"]
    expected = {f"{name}.mid": reason for name, (_, reason) in REFUSED.items()}
    assert reasons(rows) == {**expected, "bomb.mid.gz": "file too large"}
    with pytest.raises(CorpusError, match="bomb.mid.gz: file too large"):
        load("midi", tmp_path, on_error="raise", **options)


@pytest.mark.slow
def test_damaged_files_are_read_or_refused(processor):
    random, outcomes = np.random.default_rng(0), set()
    whole = np.frombuffer(song(bars=2), np.uint8)
    for _ in range(1500):
        content = whole.copy()
        content[random.integers(len(content), size=3)] = random.integers(256, size=3)
        try:
            processor.encode_row({"midi": Piece.from_bytes(content.tobytes())})
            outcomes.add("read")
        except CorpusError as error:
            outcomes.add(error.reason)
    assert {"read", "broken MIDI file"} <= outcomes <= {"read", "broken MIDI file", "SMPTE timing", "piece too long"}
    for size in range(len(whole) - len(END)):
        with pytest.raises(CorpusError, match="broken"):
            Piece.from_bytes(whole[:size].tobytes())


def test_what_the_tokenizer_leaves_out_is_told(load, tmp_path):
    write(tmp_path, {"low.mid": smf(notes(first=18)), "lost.mid": smf(notes(), notes(first=5, channel=9))})
    rows = load("midi", tmp_path, split="train", processor=MidiProcessor(tokenizer()))
    assert {row["source"]: row["notes_left_out"] for row in rows} == {"low.mid": 6, "lost.mid": 16}
    (skip,) = report(rows).skipped
    assert (skip.source, skip.reason) == ("lost.mid", "track left out")
    assert "drums_pitch_range" in skip.detail


def test_the_default_tokenizer_leaves_out_no_note(load, tmp_path, processor):
    tracks = [notes(8, first, channel=channel) for first in range(0, 128, 8) for channel in (0, 9)]
    rows = load("midi", write(tmp_path, {"all.mid": smf(*tracks)}), split="train", processor=processor)
    found = {(is_drum, pitch) for is_drum, _, _, _, pitch, _ in played(processor.decode(rows[0]["input_ids"]))}
    assert found == {(is_drum, pitch) for is_drum in (False, True) for pitch in range(128)}
    assert processor(song())["input_ids"][1:-1] == tokenizer().encode(Score.from_midi(song())).ids


class Stalling(PitchTokenizer):
    def midi_to_tokens(self, midi, max_len=None):
        while (pitch := midi.instruments[0].notes[0].pitch) == 40:
            time.sleep(0.01)
        return super().midi_to_tokens(midi) if pitch != 50 else 1 / 0


@pytest.mark.slow
@pytest.mark.parametrize("num_proc, in_thread", [(None, False), (None, True), (2, True)])
def test_a_timeout_works_in_workers_and_off_the_main_thread(load, tmp_path, num_proc, in_thread):
    write(tmp_path, {f"{first}.mid": smf(notes(first=first)) for first in (40, 50, 60)})
    options = {"processor": MidiProcessor(Stalling()), "timeout": 1.0, "num_proc": num_proc, "split": "train"}
    handler = signal.getsignal(signal.SIGALRM)
    with ThreadPoolExecutor(1) as pool:
        rows = (
            pool.submit(load, "midi", tmp_path, **options).result() if in_thread else load("midi", tmp_path, **options)
        )
    assert list(rows["source"]) == ["60.mid"]
    assert reasons(rows) == {"40.mid": "timed out", "50.mid": "the tokenizer failed"}
    assert (signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)[0]) == (handler, 0)


def test_the_timeout_holds_for_quick_work_too(load, tmp_path, processor):
    with pytest.raises(CorpusError, match="a.mid: timed out"):
        load("midi", write(tmp_path, {"a.mid": PLAIN}), processor=processor, timeout=1e-6)


@pytest.mark.parametrize(("kind", "learned"), [("REMI", False), ("REMI", True), ("Structured", False), ("TSD", True)])
def test_windows_hold_every_token_and_start_on_bar_lines(load, tmp_path, kind, learned):
    processor = MidiProcessor(trained(tmp_path / "learn", kind) if learned else tokenizer(kind))
    folder = write(tmp_path / "in", {"a.mid": song(8)})
    whole = processor(song(8))["input_ids"]
    for window in (14, 150):
        rows = list(load("midi", folder, split="train", processor=processor, window=window))
        joined = np.concatenate([row["input_ids"] for row in rows])
        assert notes_of(processor.tokenizer, joined) == notes_of(processor.tokenizer, whole)
        assert all(2 <= row["length"] == len(row["input_ids"]) <= window for row in rows)
        assert len({row["id"] for row in rows}) == len(rows) > 2
    events = processor.tokenizer.encode(Score.from_midi(song(8))).events
    for row in rows[1:]:
        place = len(base_tokens(processor.tokenizer, whole[: row["offset"]]))
        assert events[place].time % 32 == 0 and events[place - 1].time < events[place].time
        assert row["bar_starts"][0] == 0


def test_a_tune_stays_in_one_split(load, tmp_path, processor):
    for seed in range(12):
        copy = Score.from_midi(song(seed, bars=8)).resample(96).shift_velocity(5)
        write(tmp_path, {f"{seed}-a.mid": song(seed, bars=8), f"{seed}-b.mid": copy.dumps_midi()})
    data = load("midi", tmp_path, processor=processor, window=128, validation_fraction=0.4)
    train, validation = ({source.split("-")[0] for source in split["source"]} for split in data.values())
    assert train and validation and not train & validation
    assert reasons(data) == {}


def test_archives_streams_and_parquet_give_the_same_rows(load, tmp_path, processor):
    folder = write(tmp_path / "in", {f"{seed}.mid": song(seed, bars=4) for seed in range(3)})

    def ids(where, **options):
        rows = load("midi", where, split="train", processor=processor, **options)
        return [row["input_ids"].tolist() for row in rows]

    load("midi", folder, split="train").to_parquet(tmp_path / "table" / "train.parquet")
    archives = [shutil.make_archive(str(tmp_path / "all"), form, folder) for form in ("zip", "gztar")]
    expected = [processor(song(seed, bars=4))["input_ids"] for seed in range(3)]
    assert [*map(ids, archives), ids(tmp_path / "table"), ids(folder, streaming=True)] == [expected] * 4


@pytest.mark.parametrize("options", [{"window": 64}, {"min_tokens": 500}, {"window": 0}, {"max_file_size": 0}])
def test_impossible_options(load, tmp_path, options):
    with pytest.raises(CorpusError, match=next(iter(options))):
        load("midi", write(tmp_path, {"a.mid": PLAIN}), **options)


@pytest.mark.slow
def test_every_real_file_is_kept_or_reported(load, real_data, processor):
    rows = load("midi", real_data / "midi", split="train", processor=processor)
    assert len(rows) + len(reasons(rows)) == len(list((real_data / "midi").rglob("*.mid")))
    assert set(reasons(rows).values()) == {"no notes", "too few tokens", "duplicate"}
    for row in rows:
        tracks = Score.from_midi(row["midi"], "second").tracks
        assert row["duration"] == pytest.approx(max(note.end for each in tracks for note in each.notes), abs=0.01)
