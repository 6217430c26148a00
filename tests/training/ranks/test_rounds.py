"""The dealing of rows to ranks, and streams in one process. Two real ranks run in test_ranks.py."""

import math
import subprocess
import sys
from itertools import chain, product

import datasets
import pytest
from accelerate.data_loader import DataLoaderDispatcher
from transformers import Trainer

from polycorpus import as_eval, pack
from polycorpus.training.ranks import rounds
from support import runs
from support.music import assert_same_batch

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


def test_cuts_end_on_a_whole_round_and_lose_no_row_that_could_be_kept():
    for rows, size, ranks in product(range(60), range(1, 7), range(1, 9)):
        for begun in range(ranks):
            cuts = rounds.even_cuts(rows, size, ranks, begun)
            parts = [range(rows)[cut] for cut in cuts]
            kept = list(chain(*parts))
            assert kept == list(range(len(kept))) and all(1 <= len(part) <= size for part in parts)
            assert not cuts or (begun + len(cuts)) % ranks == 0
            if size > 1 and rows >= 2 * (ranks - 1):
                assert len(kept) == rows
            assert rows - len(kept) < ranks or size > 1
            assert len(cuts) < math.ceil(rows / size) + ranks


@pytest.mark.parametrize(
    ("kind", "options"), [("vision", {}), ("speech", {"padding_free": True}), ("music", {}), ("latents", {})]
)
def test_a_stream_gives_trainer_the_batches_of_the_cached_rows(corpora, training_arguments, kind, options):
    """accelerate's own loader fails on strings and on `use_cache`."""
    chosen = runs.setup(kind, corpora)
    trainer = Trainer(chosen.model(), training_arguments(per_device_eval_batch_size=2), chosen.collator(**options))
    cached, streamed = (trainer.get_eval_dataloader(as_eval(chosen.load(streaming=each))) for each in (False, True))
    for batch, expected in zip(streamed, cached, strict=True):
        assert_same_batch(batch, expected)


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [4, 4, 4, 1]), (True, [4, 4, 4])])
def test_workers_last_rows_are_joined_into_full_batches(corpora, training_arguments, drop_last, sizes):
    chosen = runs.setup("midi", corpora)
    settings = {"dataloader_num_workers": 2, "dataloader_drop_last": drop_last, "per_device_train_batch_size": 4}
    args = training_arguments(max_steps=9, **settings)
    trainer = Trainer(chosen.model(), args, chosen.collator(), chosen.load(streaming=True))
    assert [len(batch["input_ids"]) for batch in trainer.get_train_dataloader()] == sizes


def test_a_packed_stream_trains(corpora, training_arguments):
    chosen = runs.setup("speech", corpora)
    args = training_arguments(max_steps=3, per_device_train_batch_size=1)
    packs = pack(chosen.load(streaming=True), 100)
    assert 0 < Trainer(chosen.model(), args, chosen.collator(padding_free=True), packs).train().training_loss < 20


def test_the_best_checkpoint_of_a_model_saved_under_other_names_is_loaded(corpora, training_arguments):
    chosen = runs.setup("vision", corpora)
    rows, saving = chosen.load(), {"save_strategy": "steps", "eval_strategy": "steps", "save_steps": 1}
    worst = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    args = training_arguments(max_steps=3, learning_rate=0.01, **saving, **worst)
    trainer = Trainer(chosen.model(), args, chosen.collator(), rows, rows)
    trainer.train()
    assert trainer.state.best_global_step == 1
    assert trainer.evaluate()["eval_loss"] == trainer.state.best_metric


def test_other_peoples_runs_keep_accelerates_loader(training_arguments):
    rows = datasets.Dataset.from_dict({"input_ids": [[1, 2]] * 4}).to_iterable_dataset()
    trainer = Trainer(runs.tiny_causal_lm(), training_arguments(max_steps=1), train_dataset=rows)
    assert type(trainer.get_train_dataloader()) is DataLoaderDispatcher


@pytest.mark.slow
def test_trainer_is_wrapped_when_it_was_imported_first():
    program = "from transformers import Trainer; import polycorpus; Trainer.__init__.__wrapped__"
    subprocess.run([sys.executable, "-c", program], check=True)
