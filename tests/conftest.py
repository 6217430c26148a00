import gc
import os
import random
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch

import polycorpus  # noqa: F401  (lets load_dataset find the builders)
from support.hub import hub  # noqa: F401  (a fixture)

torch.set_num_threads(1)  # tests run side by side, on models too small to gain from more


def pytest_collection():
    gc.disable()  # until `_quick_collections`: it imports every library, and leaves next to no garbage


@pytest.fixture(scope="session")
def real_data():
    """The folder of real files. Tests that need it are skipped in a bare clone."""
    if not os.environ.get("POLYCORPUS_TEST_DATA"):
        pytest.skip("set POLYCORPUS_TEST_DATA to run the tests on real files")
    return Path(os.environ["POLYCORPUS_TEST_DATA"])


@pytest.fixture
def load(tmp_path_factory):
    """`load("speech", folder, ...)`: the real `load_dataset`, with a cache of this test's own."""

    def load_corpus(cache, kind, data_dir=None, **options):
        where = {} if data_dir is None else {"data_dir": str(data_dir)}
        return datasets.load_dataset(f"./builders/{kind}", **{"cache_dir": str(cache), **where, **options})

    return partial(load_corpus, tmp_path_factory.mktemp("cache"))


@pytest.fixture
def training_arguments(tmp_path):
    """`training_arguments(max_steps=2)`: quiet, on the CPU, saving nothing."""
    from transformers import TrainingArguments

    quiet = {"report_to": "none", "save_strategy": "no", "logging_steps": 1, "disable_tqdm": True, "use_cpu": True}
    return partial(TrainingArguments, str(tmp_path / "run"), remove_unused_columns=False, **quiet)


@pytest.fixture
def quiz(load, monkeypatch):
    """`load` for the kind in support/quiz.py, which is registered for this test alone."""
    from polycorpus.registry import KINDS
    from support.quiz import Quiz

    monkeypatch.setitem(KINDS, "quiz", Quiz)
    return partial(load, "quiz")


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Each `Trainer` asks for full collections, which would walk every library that has been imported."""
    gc.collect()
    gc.freeze()
    gc.enable()


def seed_everything():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(scope="module", autouse=True)
def _seeded_module():
    seed_everything()


@pytest.fixture(autouse=True)
def _seeded_test():
    """What a test draws does not depend on which tests its worker ran before it."""
    seed_everything()


@pytest.fixture(autouse=True)
def _registry():
    """What a test registers is gone after it."""
    from polycorpus.registry import FAMILIES, KINDS

    before = [(table, dict(table)) for table in (KINDS, FAMILIES)]
    yield
    for table, entries in before:
        table.clear()
        table.update(entries)
