"""Tables beside the files, control tokens, a row for each track, and the pedal. The pieces are made up."""

import json
import shutil
import warnings

import miditok
import numpy as np
import pytest
from symusic import Score

from polycorpus import CorpusError, DataCollatorForMidi, MidiProcessor, pack, process, report
from support.midi import notes, notes_of, smf, song, tokenizer, trained, write

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

NAMES = ("canonical_composer", "canonical_title", "split", "year", "midi_filename", "audio_filename", "duration")
MAESTRO = [
    dict(
        zip(
            NAMES, (composer, f"Op. {n}", split, 2004 + n % 2, f"{2004 + n % 2}/{n}.midi", f"{n}.wav", 1.5), strict=True
        )
    )
    for n, (composer, split) in enumerate(
        [("Frédéric Chopin", "train"), ("Liszt", "train"), ("Liszt", "validation"), ("Bach", "test")]
    )
]
SPLITS = {"train": ["2004/0.midi", "2005/1.midi"], "validation": ["2004/2.midi"], "test": ["2005/3.midi"]}


def csv_of(rows, separator=","):
    return "\n".join(separator.join(map(str, line)) for line in [rows[0], *(row.values() for row in rows)]).encode()


def pieces():
    return {row["midi_filename"]: song(number, bars=8) for number, row in enumerate(MAESTRO)}


def sources(data):
    return {split: [row["source"] for row in rows] for split, rows in data.items()}


@pytest.fixture
def maestro(tmp_path):
    by_column = {name: {str(number): row[name] for number, row in enumerate(MAESTRO)} for name in NAMES}
    tables = {"maestro-v3.0.0.csv": csv_of(MAESTRO), "maestro-v3.0.0.json": json.dumps(by_column).encode()}
    return write(tmp_path / "maestro", pieces() | tables | {"README": b"About", "LICENSE": b"CC"})


@pytest.mark.parametrize("given", ["", "maestro-v3.0.0.csv", "maestro-v3.0.0.json", "zip"])
def test_maestro_has_its_splits(load, maestro, given):
    where = shutil.make_archive(str(maestro), "zip", maestro) if given == "zip" else maestro / given
    with warnings.catch_warnings(action="error", category=UserWarning):
        data = load("midi", where, keep_columns=["composer", "year"], on_error="raise")
    assert {split: [name[-11:] for name in names] for split, names in sources(data).items()} == SPLITS
    assert [(row["composer"], row["year"]) for row in data["train"]] == [("Frédéric Chopin", 2004), ("Liszt", 2005)]
    assert data["test"][0]["midi"] == song(3, bars=8)
    assert {"canonical_title", "audio_filename"} <= set(report(data).unused)
    assert not {"split", "year", "midi_filename", "maestro-v3.0.0.csv"} & set(report(data).unused)


@pytest.mark.slow
def test_the_options_on_source_records(load, maestro):
    assert sources(load("midi", maestro, streaming=True)) == sources(load("midi", maestro, num_proc=2)) == SPLITS
    whole = {"official_splits": False, "split": "train"}
    assert list(load("midi", maestro, where={"composer": "Liszt"}, **whole)["id"]) == ["2004/2.midi", "2005/1.midi"]
    assert len(load("midi", maestro, where=lambda piece: piece["year"] > 2004, **whole)) == 2
    for seed in range(3):
        data = load("midi", maestro, official_splits=False, group_by="composer", validation_fraction=0.5, seed=seed)
        assert any({"2005/1.midi", "2004/2.midi"} <= set(names) for names in sources(data).values())


def test_midicaps(load, tmp_path):
    write(tmp_path / "in", {f"lmd_full/{n}/{n}.mid": song(n, bars=2) for n in range(3)})
    shutil.make_archive(str(tmp_path / "caps/midicaps"), "gztar", tmp_path / "in")
    genres = [["pop", "rock"], ["rock"], [], ["jazz"]]
    rows = [{"location": f"lmd_full/{n}/{n}.mid", "genre": genres[n], "test_set": n == 2} for n in range(4)]
    write(tmp_path / "caps", {"train.json": "\n".join(map(json.dumps, rows)).encode()})
    processor = MidiProcessor(condition_on=["genre"])
    data = load("midi", tmp_path / "caps", processor=processor, on_error="raise")
    assert {split: list(rows["genre"]) for split, rows in data.items()} == {"train": genres[:2], "test": [[]]}
    assert [(skip.source, skip.reason) for skip in report(data).skipped] == [("lmd_full/3/3.mid", "missing file")]
    start = processor.prompt({"genre": ["pop", "rock"]})["input_ids"][0].tolist()
    assert len(start) == 3 and data["train"][0]["input_ids"][:3].tolist() == start


def test_lists_of_splits_join_a_table_of_facts(load, tmp_path):
    tables = {
        "lists/train.csv": b"file\n0\n1.midi\n3",
        "lists/test.tsv": b"File\n2005\\3.MIDI",
        "2004/0.json": b'{"mood": "sad"}',
    }
    tables["facts.csv"] = b"path;Mood\n2005/3.midi;glad"
    data = load("midi", write(tmp_path, pieces() | tables), keep_columns=["mood"])
    assert sources(data) == {"train": SPLITS["train"], "test": SPLITS["test"]}
    assert (list(data["train"]["mood"]), list(data["test"]["mood"])) == (["sad", None], ["glad"])
    assert [(skip.source, skip.reason) for skip in report(data).skipped] == [("2004/2.midi", "in no official split")]


def test_a_table_whose_columns_are_unknown_is_never_passed_over_in_silence(load, tmp_path):
    rows = [{"Datei": row["midi_filename"], "Teil": row["split"]} for row in MAESTRO]
    write(tmp_path, pieces() | {"liste.csv": csv_of(rows, ";"), "settings.json": b'{"volume": 3}', "readme.json": b"{"})
    with pytest.raises(CorpusError, match='liste.csv.*columns={"midi": "Datei"}.*data_files'):
        load("midi", tmp_path)
    assert list(load("midi", tmp_path, data_files="**/*.mid*")) == ["train"]
    with pytest.raises(CorpusError, match='liste.csv.*columns={"midi": "Datei"}'):
        load("midi", tmp_path / "liste.csv")
    assert sources(load("midi", tmp_path, columns={"midi": "Datei", "split": "Teil"})) == SPLITS


def test_a_name_is_never_given_to_the_wrong_file(load, tmp_path):
    files = {"x/a.mid": song(0, 2), "y/a.mid": song(1, 2), "x/b.mid": song(2, 2), "c.mid": song(3, 2)}
    files["t.csv"] = b"file,mood\na.mid,1\nz/b.mid,2\nx/b.mid,3\nx/b.mid,4\nc.mid,5"
    data = load("midi", write(tmp_path, files), keep_columns=["mood"])
    assert {row["id"]: row["mood"] for row in data["train"]} == {"c.mid": 5, "x/a.mid": None, "y/a.mid": None}
    assert [skip.reason for skip in report(data).skipped] == ["rows disagree", "ambiguous file name", "missing file"]


@pytest.mark.parametrize("window", [None, 64])
@pytest.mark.parametrize("learned", [False, True])
def test_control_tokens_start_every_window_and_crop(load, tmp_path, maestro, window, learned):
    plain = MidiProcessor(trained(tmp_path / "learn") if learned else None)
    processor = MidiProcessor(plain.tokenizer, condition_on=["year", "composer"])
    rows = load("midi", maestro, processor=processor, window=window, split="train")
    assert processor.condition_on == {"year": ["2004", "2005"], "composer": ["Bach", "Frédéric Chopin", "Liszt"]}
    assert processor.vocab_size == plain.vocab_size + 7
    starts = {
        row["id"]: processor.prompt({name: row[name] for name in ("composer", "year")})["input_ids"][0, :2]
        for row in rows
    }
    assert len({tuple(start.tolist()) for start in starts.values()}) == 2
    first = [row for row in rows if row["source"] == "2004/0.midi"]
    joined, whole = np.concatenate([row["input_ids"][2:] for row in first]), plain(song(0, bars=8))["input_ids"]
    assert notes_of(plain.tokenizer, joined) == notes_of(plain.tokenizer, whole)
    assert all(row["length"] == len(row["input_ids"]) <= (window or 9999) for row in rows)
    for shifted in (False, True):
        collator = DataCollatorForMidi(processor, 40, transpose=2, shifted=shifted)
        batch = collator(list(rows) * 4)
        assert batch["input_ids"].shape[1] <= 40
        for row, ids, labels in zip(list(rows) * 4, batch["input_ids"], batch["labels"], strict=True):
            assert ids[:2].tolist() == starts[row["id"]].tolist() and ids[2:].max() < plain.vocab_size
            assert labels[: 3 - shifted].tolist() == [-100] * (2 - shifted) + [ids[2]]
    if window:
        packed = DataCollatorForMidi(processor, window, padding_free=True)([pack(rows, 200)[0]])
        assert (packed["labels"] == -100).sum() == (packed["position_ids"] < 2).sum() > 2

    processor.save_pretrained(tmp_path / "saved")
    again = MidiProcessor.from_pretrained(tmp_path / "saved")
    assert again.fingerprint() == processor.fingerprint() and again.stamp() != plain.stamp()
    ids = again(song(0, bars=8), conditions={"year": 2004, "composer": "Frédéric Chopin"})["input_ids"]
    assert ids[:20] == rows[0]["input_ids"][:20].tolist()
    assert sum(len(part.notes) for part in again.decode(ids).instruments) == Score.from_midi(song(0, bars=8)).note_num()


def test_conditions_survive_a_push_and_plain_rows(load, tmp_path, maestro):
    processor = MidiProcessor(condition_on=["composer"])
    rows = load("midi", maestro, processor=processor, split="test")
    plain = load("midi", maestro, keep_columns=["composer"], split="test")
    collator = DataCollatorForMidi(processor, None)
    assert collator([plain[0]])["input_ids"][0].tolist() == rows[0]["input_ids"].tolist()
    plain.to_parquet(tmp_path / "hub/rows.parquet")
    again = load("midi", tmp_path / "hub", processor=(fresh := MidiProcessor(condition_on=["composer"])), split="train")
    assert (fresh.condition_on, again[0]["composer"]) == ({"composer": ["Bach"]}, "Bach")
    (processed,) = process(plain.map(lambda _: {"composer": "Liszt"}), processor)
    first = processor.prompt({"composer": "Liszt"})["input_ids"][0, 0]
    assert collator([rows[0] | {"composer": "Liszt"}])["input_ids"][0, 0] == processed["input_ids"][0] == first
    window = load("midi", maestro, processor=processor, window=64, split="test")[1]
    with pytest.raises(CorpusError, match="polycorpus.process"):
        collator([window | {"composer": "Liszt"}])
    with pytest.raises(CorpusError, match=r"keep_columns=\['composer'\]"):
        collator([load("midi", maestro, split="test")[0]])


def test_mistakes_with_conditions(load, maestro):
    with pytest.raises(CorpusError, match="list of columns"):
        MidiProcessor(condition_on="composer")
    with pytest.raises(CorpusError, match="Load a corpus with this processor first"):
        MidiProcessor(condition_on=["composer"]).prompt()
    with pytest.raises(CorpusError, match="`mood`.*canonical_composer"):
        load("midi", maestro, processor=MidiProcessor(condition_on=["mood"]))
    with pytest.raises(CorpusError, match="cannot take `duration`"):
        load("midi", maestro, processor=MidiProcessor(condition_on=["duration"]))
    processor = MidiProcessor(condition_on={"composer": ["Liszt", "Frédéric Chopin"]})
    with pytest.raises(CorpusError, match="nearest are 'Frédéric Chopin'"):
        processor.prompt({"composer": "Chopin"})
    with pytest.raises(CorpusError, match="'mood' is not among"):
        processor.prompt({"mood": "sad"})
    with pytest.raises(CorpusError, match="3.midi: value without a control token"):
        load("midi", maestro, processor=processor, on_error="raise")


def test_a_tokenizer_without_programs_gives_a_row_for_each_track(load, tmp_path):
    write(tmp_path, {"band.mid": song(), "solo.mid": smf(notes(first=18))})
    processor = MidiProcessor(inner := miditok.REMI())
    rows = load("midi", tmp_path, processor=processor, split="train")
    assert [(row["id"], row["programs"], row["notes_left_out"]) for row in rows] == [
        *(("band.mid#0", [0], 0), ("band.mid#1", [33], 0), ("band.mid#2", [-1], 0)),
        ("solo.mid", [0], 6),
    ]
    expected = [each.ids for each in inner.encode(tmp_path / "band.mid")]
    assert [ids[1:-1].tolist() for ids in rows[:3]["input_ids"]] == expected
    assert len(DataCollatorForMidi(processor, 32, transpose=2)([{"midi": song()}])["input_ids"]) == 3
    windows = load("midi", tmp_path, processor=processor, window=64, split="train")
    cut, whole = (notes_of(inner, np.concatenate(list(each["input_ids"]))) for each in (windows, rows))
    assert cut == whole and len(set(windows["id"])) == len(windows)


def test_a_dropped_pedal_is_told(load, tmp_path):
    write(tmp_path, {"a.mid": smf(b"\0\xb0\x40\x7f" + notes() + b"\0\xb0\x40\0")})
    with pytest.warns(UserWarning, match="sustain pedal left out .such as a.mid"):
        dry = load("midi", tmp_path, processor=MidiProcessor(tokenizer()), split="train")
    pedals = miditok.REMI(miditok.TokenizerConfig(use_sustain_pedals=True))
    for processor in (MidiProcessor(sustain=False), MidiProcessor(pedals), MidiProcessor()):
        assert not report(rows := load("midi", tmp_path, processor=processor, split="train")).reasons
    assert rows[0]["input_ids"].tolist() != dry[0]["input_ids"].tolist()


def test_other_files_beside_pushed_rows_are_no_fault(load, tmp_path, maestro):
    load("midi", maestro, split="train").to_parquet(tmp_path / "hub/rows.parquet")
    data = load("midi", write(tmp_path / "hub", {"stats.json": b'{"rows": 2}'}), on_error="raise")
    assert (report(data).kept, report(data).skipped) == (2, []) and "stats.json" in report(data).unused


def test_a_list_written_into_a_cell_gives_a_token_for_each_value(load, tmp_path):
    table = b"midi,genre\na.mid,\"['pop', 'rock']\"\nb.mid,['jazz' 'pop']\nc.mid,[live]\n"
    write(tmp_path, {f"{name}.mid": song(seed, bars=8) for seed, name in enumerate("abc")} | {"t.csv": table})
    processor = MidiProcessor(condition_on=["genre"])
    rows = load("midi", tmp_path, processor=processor, split="train")
    assert [list(row["genre"]) for row in rows] == [["pop", "rock"], ["jazz", "pop"], ["[live]"]]
    assert list(load("midi", tmp_path, where={"genre": "pop"}, split="train")["id"]) == ["a.mid", "b.mid"]


def test_times_in_a_table_are_not_passed_over(load, tmp_path):
    write(tmp_path, {"a.mid": song(0, bars=8), "t.csv": b"midi,start,end\na.mid,2,4\n"})
    with pytest.raises(CorpusError, match="times that are not read"):
        load("midi", tmp_path)
    assert report(load("midi", tmp_path, keep_columns=["start", "end"])).kept == 1


@pytest.mark.parametrize(("flags", "splits"), [("001", {"train": 2, "validation": 1}), ("101", {"train": 3})])
def test_is_valid_holds_out_only_the_smaller_part(load, tmp_path, flags, splits):
    write(tmp_path, {f"{n}.mid": smf(notes(first=50 + n)) for n in range(3)})
    lines = [f"{n}.mid,{flag}\n" for n, flag in enumerate(flags)]
    (tmp_path / "metadata.csv").write_text("".join(["file_name,is_valid\n", *lines]))
    assert load("midi", tmp_path).num_rows == splits
