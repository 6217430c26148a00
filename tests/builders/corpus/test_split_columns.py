"""Splits that lie inside metadata, or in a column whose name may mean something else. The sequences are synthetic."""

import json

import pandas as pd
import pytest
from datasets import Dataset

import polycorpus

SEQUENCES = ["AAAC", "AACC", "ACCG"]
WRITERS = {
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": lambda table, path: table.to_parquet(path),
    "csv": lambda table, path: table.to_csv(path, index=False),
}
NESTED = [{"split": "train"}, {"split": "train"}, {"split": "test"}]


@pytest.mark.parametrize(
    ("suffix", "column", "cells", "last", "options"),
    [
        *((suffix, "metadata", NESTED, "test", {}) for suffix in WRITERS),
        ("parquet", "extra_info", NESTED, "test", {"streaming": True}),
        ("csv", "meta", list(map(json.dumps, NESTED)), "test", {"streaming": True}),
        ("jsonl", "metadata", NESTED, "test", {"transform": lambda record: {"seq": record["seq"]}}),
        ("csv", "is_valid", [False, False, True], "validation", {}),
        ("parquet", "is_valid", [False, False, True], "validation", {"streaming": True}),
        ("csv", "is_valid", [False, False, True], "validation", {"transform": lambda record: {"seq": record["seq"]}}),
        ("csv", "is_valid", [True, False, True], "train", {}),
        ("csv", "metadata.split", ["train", "train", "test"], "test", {}),
        ("csv", "Usage", ["Training", "Training", "PublicTest"], "test", {}),
        ("csv", "mode", ["train", "other", "test"], "train", {}),
        ("csv", "dataset", ["coco_train", "coco_train", "coco_val"], "train", {}),
    ],
)
def test_the_split_of_each_row(load, tmp_path, suffix, column, cells, last, options):
    WRITERS[suffix](pd.DataFrame({"seq": SEQUENCES, column: cells}), tmp_path / f"a.{suffix}")
    data = load("dna", tmp_path, **options)
    splits = {row["seq"]: split for split, rows in data.items() for row in rows}
    assert splits == dict(zip(SEQUENCES, ["train", "train", last], strict=True))


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    ("column", "cells", "last"),
    [
        ("metadata", NESTED, "test"),
        ("is_valid", [False, False, True], "validation"),
        ("is_valid", [True, False, True], "train"),
        ("phase", ["train", "train", "test"], "test"),
        ("mode", ["train", "other", "test"], "train"),
    ],
)
def test_process_finds_the_same_splits(column, cells, last, is_stream):
    rows = Dataset.from_dict({"seq": SEQUENCES, column: cells})
    data = polycorpus.process(rows.to_iterable_dataset() if is_stream else rows, kind="dna")
    data = data if isinstance(data, dict) else {"train": data}
    splits = {row["seq"]: split for split, rows in data.items() for row in rows}
    assert splits == dict(zip(SEQUENCES, ["train", "train", last], strict=True))
