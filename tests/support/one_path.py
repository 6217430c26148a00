"""Asserts that every way from a table to a batch gives the same rows."""

import datasets
import numpy as np
import torch

import polycorpus
from support.music import assert_same_batch

_OWN_TO_A_PATH = ("source", "checksums")  # they name the table, and the media as it was stored


def assert_same_rows(rows, expected, label=""):
    rows, expected = list(rows), list(expected)
    assert len(rows) == len(expected), label
    for row, other in zip(rows, expected, strict=True):
        assert row.keys() == other.keys(), label
        names = [name for name in row if name not in _OWN_TO_A_PATH]
        np.testing.assert_equal({name: row[name] for name in names}, {name: other[name] for name in names}, label)


def assert_one_path(load, folder, kind, table, processor, collator=None, **options):
    """Hold a build of `table`, a `Dataset` with an `id` column, equal to every other path. Returns the build.

    Give a `collator` only where the options change no row and each of the table's rows can be read alone.
    """
    path = folder / "table" / "rows.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_parquet(path)
    given = {"data_files": str(path), "processor": processor, **options}
    built = load(kind, **given)
    paths = {
        "stream": load(kind, streaming=True, **given),
        "process(Dataset)": polycorpus.process(table, processor, kind, **options),
        "process(stream)": polycorpus.process(table.to_iterable_dataset(), processor, kind, **options),
    }
    for label, made in paths.items():
        splits = made if isinstance(made, dict) else {"train": made}
        assert splits.keys() == built.keys(), label
        for name, rows in splits.items():
            assert_same_rows(rows, built[name], f"{label}: {name}")

    records = table.with_format("arrow")[:].to_pylist()
    if not any(isinstance(feature, datasets.ClassLabel) for feature in table.features.values()):
        listed = polycorpus.process(records, processor, kind, **options)
        for name, rows in built.items():
            assert_same_rows([row for row in listed if row["split"] == name], rows, f"process(list): {name}")
    theirs, ours = polycorpus.report(built), polycorpus.report(paths["process(Dataset)"])
    assert (ours.splits, ours.reasons, ours.metadata) == (theirs.splits, theirs.reasons, theirs.metadata)

    if collator is not None:
        expected = _batch(collator, built["train"])
        assert_same_batch(_batch(collator, records), expected)
        assert_same_batch(_batch(collator, load(kind, **given | {"processor": None})["train"]), expected)
    return built


def _batch(collator, rows):
    torch.manual_seed(0)
    return collator(polycorpus.as_eval(list(rows)))
