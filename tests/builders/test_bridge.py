"""`load_dataset` finds our builders, and only them. These tests fail when the internals of `datasets` move."""

import pickle
import subprocess
import sys

import datasets
import pytest

import polycorpus
from polycorpus.builders import bridge
from polycorpus.errors import BadRecord, OptionError, TransientError
from support.speech import write_corpus, write_jsonl


@pytest.mark.slow
def test_import_loads_neither_torch_nor_transformers(tmp_path):
    program = "import sys, polycorpus; polycorpus.report; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip() == "set()"


def test_every_public_name_loads():
    assert all(callable(getattr(polycorpus, name)) for name in polycorpus.__all__)


@pytest.mark.parametrize("path", ["./builders/speech", "./builders/speech/"])
def test_found_from_any_working_folder(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "calls", 3)
    builder = datasets.load_dataset_builder(path, data_dir="calls", cache_dir="cache")
    assert isinstance(builder, datasets.GeneratorBasedBuilder)
    assert len(datasets.load_dataset(path, data_dir="calls", cache_dir="cache", split="train[:2]")) == 2


def test_a_users_own_folder_of_that_name_passes_through(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "builders/speech").mkdir(parents=True)
    write_jsonl(tmp_path / "builders/speech/train.jsonl", [{"mine": 1}])
    assert datasets.load_dataset("./builders/speech", cache_dir="cache")["train"].to_list() == [{"mine": 1}]


@pytest.mark.parametrize(
    "path", ["json", "builders/speech", "./builders/other", "someone/speech", "./x/builders/speech"]
)
def test_other_paths_are_not_ours(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert bridge._kind_at(path) is None


def test_installing_twice_wraps_once():
    factory = datasets.load.dataset_module_factory
    bridge.install()
    assert datasets.load.dataset_module_factory is factory


@pytest.mark.slow
@pytest.mark.parametrize(
    "moved, streaming",
    [
        ("load.DatasetModule", False),
        ("load.dataset_module_factory", False),
        ("data_files.sanitize_patterns", False),
        ("iterable_dataset.ExamplesIterable", True),
    ],
)
def test_a_name_that_has_moved_fails_only_the_load_that_needs_it(moved, streaming, tmp_path):
    write_corpus(tmp_path / "calls", 1)
    program = f"""
import datasets
del datasets.{moved}
import polycorpus
try:
    datasets.load_dataset("./builders/speech", data_dir="calls", cache_dir="cache", streaming={streaming})
except polycorpus.CorpusError as error:
    print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert f"datasets {datasets.__version__} no longer has" in said and moved.partition(".")[2] in said


def test_generate_examples_yields_the_rows_of_the_build(load, tmp_path):
    where = {"data_dir": str(write_corpus(tmp_path / "calls", 12)), "validation_fraction": 0.4}
    built, builder = load("speech", **where), datasets.load_dataset_builder("./builders/speech", **where)
    generated = {
        each.name: [row for _, row in builder._generate_examples(**each.gen_kwargs)]
        for each in builder._split_generators(None)
    }
    assert generated == {name: split.to_list() for name, split in built.items()}


def test_builder_modules_keep_the_real_open_and_path(load, tmp_path):
    load("speech", write_corpus(tmp_path, 1))
    for name in ("bridge", "base", "speech.speech"):
        assert "open" not in vars(sys.modules[f"polycorpus.builders.{name}"])


@pytest.mark.parametrize("error", [BadRecord("why", "more", "a.wav"), TransientError("why"), OptionError("why")])
def test_errors_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (type(error), str(error))
    assert not isinstance(error, OSError)
