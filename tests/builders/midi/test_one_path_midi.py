"""Files, streams, rows in memory and the collator agree, and the reading options hold in every layout."""

import json
import random

import datasets
import pytest
from symusic import Score

from polycorpus import CorpusError, DataCollatorForMidi, MidiProcessor, process, report
from support.midi import notes, smf, song, write
from support.one_path import assert_one_path
from support.opens import counting_opens

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
COMPOSERS = ["Bach", "Dvořák", "Liszt"]


def tune(number):
    return smf(notes(first=30 + number % 60), ticks=480 + number // 60)


@pytest.mark.parametrize("seed", range(6))
def test_every_path_gives_the_same_rows(load, tmp_path, seed):
    draw = random.Random(seed)
    column = draw.choice(["midi", "midi_bytes", "MIDI"])
    rows = [{"id": f"piece{n}", column: song(n, bars=2), "composer": draw.choice(COMPOSERS)} for n in range(6)]
    if seed % 2:
        rows = [row | {column: {"bytes": row[column], "path": "a.mid"}} for row in rows]
    options = [{}, {}, {"window": 32}, {"where": {"composer": rows[0]["composer"]}}, {"validation_fraction": 0.5}][
        seed % 5
    ]
    conditions = draw.choice([["composer"], {"composer": COMPOSERS}])
    processor = MidiProcessor(condition_on=conditions)
    built = assert_one_path(load, tmp_path, "midi", datasets.Dataset.from_list(rows), processor, **options)
    assert {row["composer"] for split in built.values() for row in split} <= set(COMPOSERS)


@pytest.mark.parametrize("by_path", [False, True])
def test_a_collator_agrees(load, tmp_path, by_path):
    folder = write(tmp_path / "table", {f"{n}.mid": song(n, bars=2) for n in range(3)})
    rows = [{"id": f"{n}.mid", "midi": str(folder / f"{n}.mid") if by_path else song(n, bars=2)} for n in range(3)]
    processor = MidiProcessor()
    assert_one_path(load, tmp_path, "midi", datasets.Dataset.from_list(rows), processor, DataCollatorForMidi(processor))


def test_scores_take_the_options_of_the_builder():
    processor = MidiProcessor()
    expected = process([{"midi": song(bars=4)}], processor, window=32)
    rows = process([{"midi": Score.from_midi(song(bars=4))}], processor, window=32)
    assert [list(row["input_ids"]) for row in rows] == [list(row["input_ids"]) for row in expected]


@pytest.mark.slow
def test_a_late_list_makes_a_list_column_and_stops_a_stream():
    processor = MidiProcessor(condition_on={"genre": ["pop", "rock", "poprock"]})
    rows = [{"midi": tune(n), "genre": None} for n in range(101)] + [{"midi": tune(101), "genre": ["pop", "rock"]}]
    table = datasets.Dataset.from_list(rows)
    assert process(table, processor)[-1]["genre"] == ["pop", "rock"]
    with pytest.raises(CorpusError, match="a list of values in `genre`"):
        list(process(table.to_iterable_dataset(), processor))


@pytest.mark.slow
def test_a_stream_drops_a_duplicate_of_an_earlier_batch():
    table = datasets.Dataset.from_list([{"id": str(n), "midi": tune(n % 66)} for n in range(68)])
    stream = process(table.to_iterable_dataset(), MidiProcessor())
    for _ in range(2):
        assert [row["id"] for row in stream] == list(map(str, range(66)))


def lay_out(folder, layout):
    """Three pieces in their composers' folders. Each record has `at` and `by`, which no layout knows."""
    names = [f"{composer}/{n}.mid" for n, composer in enumerate(COMPOSERS)]
    records = [{"at": name, "by": name.split("/")[0]} for name in names]
    if layout == "parquet":
        for n, record in enumerate(records):
            table = datasets.Dataset.from_list([record | {"at": tune(n), "id": names[n]}])
            table.to_parquet(folder / record["by"] / "rows.parquet")
        return
    write(folder, {name: tune(n) for n, name in enumerate(names)})
    texts = {
        "files": {},
        "csv": {"t.csv": "at,by\n" + "".join(f"{each['at']},{each['by']}\n" for each in records)},
        "by column": {"t.json": {key: dict(enumerate(each[key] for each in records)) for key in ("at", "by")}},
        "sidecars": {each["at"].replace(".mid", ".json"): each for each in records},
    }[layout]
    for name, text in texts.items():
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text, ensure_ascii=False), "utf-16")


@pytest.mark.parametrize("layout", ["files", "csv", "by column", "sidecars", "parquet"])
def test_the_reading_options_hold_in_every_layout(load, tmp_path, layout):
    def transform(record):
        composer = record["midi"].split("/")[0] if layout == "files" else record["by"]
        made = {"midi": record.get("at"), "id": record.get("id"), "mood": composer.upper()}
        return None if composer == "Bach" else made

    lay_out(tmp_path, layout)
    processor = MidiProcessor(condition_on=["mood", "folder"])
    options = {"transform": transform, "path_pattern": "{folder}/*", "encoding": "utf-16", "exclude": ["Liszt/2.mid"]}
    rows = load("midi", tmp_path, processor=processor, split="train", **options)
    assert [(row["id"], row["mood"], row["folder"]) for row in rows] == [("Dvořák/1.mid", "DVOŘÁK", "Dvořák")]
    assert "left out by transform" in report(rows).reasons


def test_folders_give_splits_and_conditions_without_a_table(load, tmp_path):
    write(tmp_path, {"Bach/train/0.mid": tune(0), "Liszt/test/1.mid": tune(1), "stray.mid": tune(2)})
    processor = MidiProcessor(condition_on=["composer"])
    data = load("midi", tmp_path, processor=processor, path_pattern="{composer}/{split}/*")
    assert {split: list(rows["composer"]) for split, rows in data.items()} == {"train": ["Bach"], "test": ["Liszt"]}
    assert [skip.source for skip in report(data).skipped] == ["stray.mid"]


def test_the_records_of_one_row_get_ids_of_their_own(load, tmp_path):
    datasets.Dataset.from_list([{"id": "a", "takes": [tune(0), tune(1)]}]).to_parquet(tmp_path / "rows.parquet")
    rows = load("midi", tmp_path, transform=lambda row: [row | {"midi": take} for take in row["takes"]], split="train")
    assert list(rows["id"]) == ["a#0", "a#1"]


def test_a_large_table_is_read_at_most_three_times(load, tmp_path):
    lines = [f"{n}.mid,{COMPOSERS[n % 3]},{'test' if n == 7 else 'train'},{'x' * 9000}" for n in range(8)]
    write(tmp_path, {f"{n}.mid": tune(n) for n in range(8)})
    (tmp_path / "pieces.csv").write_text("\n".join(["file,composer,split,notes", *lines]), "utf-8")
    options = {"validation_fraction": 0.3, "where": {"composer": COMPOSERS[:2]}}
    with counting_opens(large=True) as opens:
        data = load("midi", tmp_path, processor=MidiProcessor(condition_on=["composer"]), **options)
    assert report(data).kept == 6
    assert 1 <= opens["pieces.csv"] <= 3
