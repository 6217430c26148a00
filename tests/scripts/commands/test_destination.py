"""`build --out` over an earlier export, cut off or not."""

import itertools
import os
import shutil

import datasets
import pytest
from fsspec.implementations.local import LocalFileSystem

import polycorpus
from polycorpus.hub.card import parse_card
from support import dna
from support.command_line import refusal, run


@pytest.fixture
def export(tmp_path):
    dna.write_fasta(tmp_path / "genome.fa", {f"chr{n}": dna.random_bases(64, n) for n in range(6)})

    def arguments(*more):
        places = "--out", tmp_path / "out", "--cache-dir", tmp_path / "cache"
        return "build", "dna", tmp_path / "genome.fa", "--window-size=64", *places, *more

    return arguments


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def rows_of(data):
    return {split: list(rows["seq"]) for split, rows in data.items()}


def interrupted(step, folder, calls):
    """`step`, which fails on the files in `folder` once `calls` has counted up to 0."""

    def attempt(*given, **more):
        if any(str(folder) in str(each) for each in given) and next(calls) >= 0:
            raise KeyboardInterrupt
        return step(*given, **more)

    return attempt


@pytest.mark.slow
def test_an_export_that_is_cut_off_at_any_step_is_whole(export, load, tmp_path, monkeypatch):
    out, stock = tmp_path / "out", {"cache_dir": str(tmp_path / "stock")}
    second = export("--test-chroms=chr0,chr1", "--processor=default")
    run(*second)
    new, wanted = rows_of(load("dna", out, window_size=64)), files_in(out)
    run(*export("--test-chroms=chr5"))
    old, first = rows_of(load("dna", out, window_size=64)), shutil.copytree(out, tmp_path / "first")
    steps = [(LocalFileSystem, "put_file"), (LocalFileSystem, "rm_file"), (os, "link"), (os, "replace")]
    outcomes = []
    for allowed in itertools.count():
        shutil.rmtree(out)
        shutil.copytree(first, out)
        calls = itertools.count(-allowed)
        with monkeypatch.context() as patch:
            for owner, name in steps:
                patch.setattr(owner, name, interrupted(getattr(owner, name), out, calls))
            try:
                run(*second)
                break
            except SystemExit:
                pass
        found = rows_of(load("dna", out, window_size=64))
        assert found in (old, new) and rows_of(datasets.load_dataset(str(out), **stock)) == found
        if found == new:
            polycorpus.DNAProcessor.from_pretrained(out)
        outcomes.append(found == new)
        run(*second)
        assert files_in(out) == wanted
    assert outcomes == sorted(outcomes) and len(set(outcomes)) == 2


def test_only_our_own_files_are_deleted(export, load, tmp_path):
    out = tmp_path / "out"
    run(*export("--processor=default", "--test-chroms=chr5"))
    theirs = {"data/labels.parquet", "data/train-more.parquet", "data/old-00000-of-00001.parquet", "processor/notes.md"}
    for name in theirs:
        (out / name).write_text("mine")
    run(*export())
    assert files_in(out) == {"README.md", "data/train-00000-of-00001.parquet", *theirs}
    assert load("dna", out, window_size=64).num_rows == {"train": 6}
    assert datasets.load_dataset(str(out), cache_dir=str(tmp_path / "stock")).num_rows == {"train": 6}
    (out / "data/test-00000-of-00001.parquet").write_text("mine")
    assert "will not replace" in refusal(*export("--test-chroms=chr5"))


def test_an_export_whose_card_lists_no_files_is_replaced(export, tmp_path):
    run(*export("--processor=default", "--test-chroms=chr5"))
    card = parse_card((tmp_path / "out/README.md").read_text())
    card.data.pop("generated_files")
    card.save(tmp_path / "out/README.md")
    run(*export())
    assert files_in(tmp_path / "out") == {"README.md", "data/train-00000-of-00001.parquet"}
