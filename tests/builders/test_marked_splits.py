"""Splits that lists of files, flags and less usual names hold out. All the data is synthetic."""

import io
import json
from pathlib import Path

import numpy as np
import pretty_midi
import pytest
from datasets import Dataset, load_dataset
from PIL import Image

import polycorpus
from polycorpus.evaluation import split_role


def picture(seed: int) -> bytes:
    with io.BytesIO() as file:
        Image.fromarray(np.random.default_rng(seed).integers(0, 255, (16, 16, 3), np.uint8)).save(file, "PNG")
        return file.getvalue()


def tune(seed: int) -> bytes:
    song, piano = pretty_midi.PrettyMIDI(), pretty_midi.Instrument(0)
    pitches = np.random.default_rng(seed).integers(50, 80, 20).tolist()
    piano.notes = [pretty_midi.Note(80, pitch, beat / 2, beat / 2 + 0.4) for beat, pitch in enumerate(pitches)]
    song.instruments = [piano]
    with io.BytesIO() as file:
        song.write(file)
        return file.getvalue()


def load(kind, folder, files, **options):
    for name, content in files.items():
        path = folder / "corpus" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(f"./builders/{kind}", data_dir=str(folder / "corpus"), cache_dir=str(folder / "c"), **options)


def stems(data):
    return {split: [Path(row["source"]).stem for row in rows] for split, rows in data.items()}


TUNES = {f"midi/{name}.mid": tune(seed) for seed, name in enumerate("abc")}
PICTURES = {f"{name}.png": picture(seed) for seed, name in enumerate("abc")}
CAPTIONS = {"captions.csv": "image,caption\na.png,a cat\nb.png,a dog\nc.png,a cow\n"}
SPLITS = {"train": ["a", "b"], "test": ["c"]}


@pytest.mark.parametrize(
    "lists",
    [
        {"splits/train-names.txt": "a\nb\nc\n", "splits/test-names.txt": "c\n"},
        {"testing_list.txt": "midi/c.mid 3\n"},
        {"split.json": json.dumps({"train": ["a.mid", "b.mid"], "test": ["c.mid"]})},
    ],
)
def test_lists_hold_tunes_out(tmp_path, lists):
    data = load("midi", tmp_path, TUNES | lists)
    assert stems(data) == SPLITS
    assert not polycorpus.report(data).unused


def test_a_list_that_is_added_later_counts(tmp_path):
    assert list(load("midi", tmp_path, TUNES)) == ["train"]
    assert stems(load("midi", tmp_path, {"test.txt": "c.mid\n"})) == SPLITS


@pytest.mark.parametrize("texts", [CAPTIONS, {"a.txt": "a cat", "b.txt": "a dog", "c.txt": "a cow"}])
def test_lists_hold_pictures_out(tmp_path, texts):
    files = PICTURES | texts | {"train.txt": "a.png\nb.png\n", "test.txt": "c.png\n"}
    data = load("vision", tmp_path, files)
    assert stems(data) == stems(load("vision", tmp_path, files, streaming=True)) == SPLITS
    assert not polycorpus.report(data).skipped


def test_folds_that_hold_out_every_file_are_no_splits(tmp_path):
    folds = {"0/train.txt": "a\nb", "0/val.txt": "c", "1/train.txt": "c", "1/val.txt": "a\nb"}
    assert stems(load("midi", tmp_path, TUNES | folds)) == {"train": ["a", "b", "c"]}


def test_a_caption_named_test_is_no_list(tmp_path):
    files = {"test.png": picture(0), "test.txt": "cat", "cat.png": picture(1), "cat.txt": "a cat"}
    assert list(load("vision", tmp_path, files)) == ["train"]


def test_lists_of_records_in_one_object_are_splits(tmp_path):
    records = {split: [{"image": f"{name}.png", "caption": "a cat"} for name in own] for split, own in SPLITS.items()}
    assert stems(load("vision", tmp_path, PICTURES | {"annotation.json": json.dumps(records)})) == SPLITS


@pytest.mark.parametrize(
    ("column", "cells"), [("is_train", [True, False]), ("is_test", [0, 1]), ("fold", ["train", "test"])]
)
def test_other_columns_of_splits(tmp_path, column, cells):
    sequences = ["ACGTTGCA", "GGGATCCA"]
    table = f"sequence,{column}\n" + "".join(f"{seq},{cell}\n" for seq, cell in zip(sequences, cells, strict=True))
    built = load("dna", tmp_path, {"data.csv": table})
    assert {split: rows["seq"][:] for split, rows in built.items()} == {"train": sequences[:1], "test": sequences[1:]}
    processed = polycorpus.process(Dataset.from_dict({"sequence": sequences, column: cells}), polycorpus.DNAProcessor())
    assert processed["test"]["seq"][:] == sequences[1:]


def test_less_usual_names():
    names = ("validate", "testmini", "训练集", "测试集_1", "validated")
    assert list(map(split_role, names)) == ["validation", "test", "train", "test", None]
