"""The mixin, and the wrap that gives it. The data is synthetic and the weights are random."""

import copy
import functools
import inspect
import subprocess
import sys
import textwrap

import pytest
import torch
from accelerate.data_loader import DataLoaderShard
from transformers import Trainer, TrainerCallback, default_data_collator

import polycorpus
from polycorpus import CorpusError, ExactResume
from polycorpus.scripts.demos.dna import tiny_causal_lm
from polycorpus.training.trainer import CorpusTrainer
from support import runs

pytestmark = pytest.mark.filterwarnings("ignore")

FOREIGN = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 2
PRIVATE = (
    *("_get_dataloader", "_init_training_state", "_prepare_for_training"),
    *("_load_from_checkpoint", "_load_best_model"),
)


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


@pytest.fixture
def args(tmp_path):
    return runs.arguments(tmp_path, max_steps=1, use_cpu=True)


def rename(monkeypatch, name):
    """As a release of transformers might: the method, and every call of it."""
    for key, method in list(vars(Trainer).items()):
        if inspect.isfunction(method) and name in method.__code__.co_names:
            names = tuple(f"{name}_v2" if each == name else each for each in method.__code__.co_names)
            monkeypatch.setattr(method, "__code__", method.__code__.replace(co_names=names))
            assert key != name
    monkeypatch.setattr(Trainer, f"{name}_v2", getattr(Trainer, name), raising=False)
    monkeypatch.delattr(Trainer, name)


def test_only_init_is_wrapped():
    functions = {name: each for name, each in vars(Trainer).items() if inspect.isfunction(each)}
    ours = [name for name, each in functions.items() if each.__globals__["__name__"].startswith("polycorpus")]
    assert ours == ["__init__"]


@pytest.mark.parametrize("name", PRIVATE)
def test_an_unrelated_run_survives_a_rename(monkeypatch, args, name):
    rename(monkeypatch, name)
    trainer = Trainer(tiny_causal_lm(), args, train_dataset=FOREIGN)
    assert type(trainer) is Trainer and trainer.train().global_step == 1
    assert Trainer(tiny_causal_lm(), args).evaluate(FOREIGN)["eval_loss"] > 0


@pytest.mark.parametrize(("name", "feature"), [(PRIVATE[0], "stream"), (PRIVATE[1], "stream")])
def test_the_feature_that_needs_a_renamed_method_says_so(monkeypatch, corpora, args, name, feature):
    rename(monkeypatch, name)
    midi, dna = runs.setup("midi", corpora), runs.setup("dna", corpora)
    assert Trainer(midi.model(), args, midi.collator(), midi.load()).train().global_step == 1
    with pytest.raises(CorpusError, match=f"{feature}.*{name}"):
        Trainer(dna.model(), args, dna.collator(), dna.load(streaming=True)).train()


def test_each_part_of_ours_brings_the_mixin(corpora, args):
    dna = runs.setup("dna", corpora)
    collator = dna.collator()
    wrapped = (runs.Tagged(collator), lambda rows: collator(rows), functools.partial(collator), collator.__call__)
    for part in (
        {"train_dataset": dna.load()},
        {"eval_dataset": {"one": dna.load()}},
        {"model": dna.model()},
        {"model": None, "model_init": lambda: dna.model()},
        {"callbacks": [ExactResume(collator)]},
        *({"data_collator": each} for each in (collator, *wrapped)),
    ):
        trainer = Trainer(**{"model": tiny_causal_lm(), "args": args, "train_dataset": FOREIGN, **part})
        assert isinstance(trainer, CorpusTrainer), part
    assert type(copy.copy(trainer)) is type(trainer) and type(trainer).__name__ == "Trainer"


def test_a_subclass_overrides_the_mixin_and_reaches_it(corpora, args):
    class Mine(Trainer):
        def evaluation_loop(self, *given, **named):
            output = super().evaluation_loop(*given, **named)
            output.metrics["eval_twice"] = 2 * output.metrics.pop("eval_unweighted_loss")
            return output

    dna = runs.setup("dna", corpora)
    trainer = Mine(dna.model(), args, dna.collator(), dna.load())
    metrics = trainer.evaluate(dna.load())
    assert isinstance(trainer, Mine) and metrics["eval_twice"] > 0 and "eval_unweighted_loss" not in metrics


def test_a_trainer_with_no_rows_yet_and_nothing_of_ours_stays_stock(corpora, args):
    assert type(Trainer(tiny_causal_lm(), args)) is Trainer
    dna = runs.setup("dna", corpora)
    assert "eval_unweighted_loss" in Trainer(dna.model(), args, dna.collator()).evaluate(dna.load())


def test_rows_given_after_construction(corpora, args):
    midi = runs.setup("midi", corpora)
    trainer = Trainer(midi.model(), args, default_data_collator, eval_dataset=midi.load())
    assert type(trainer.get_eval_dataloader(midi.load(streaming=True))) is DataLoaderShard
    foreign = polycorpus.as_eval(midi.load(streaming=True)).select_columns("input_ids")
    foreign.info.dataset_name = None
    assert type(trainer.get_eval_dataloader(foreign)) is not DataLoaderShard


@pytest.mark.parametrize("action", ["train", "evaluate"])
def test_scores_reach_the_loggers_of_a_run_with_nothing_else_of_ours_or_it_stops(corpora, args, action):
    class Logger(TrainerCallback):
        def on_log(self, *_, logs, **__):
            heard.extend(logs)

    chosen, heard = runs.setup("variants", corpora), []
    variants = [{**row, "label": index % 2} for index, row in enumerate(chosen.load())]
    callback = polycorpus.VariantScoreCallback({"snvs": variants}, chosen.collator())

    def make(cls, *callbacks):
        return cls(tiny_causal_lm(), args, None, FOREIGN, FOREIGN, callbacks=[Logger(), *callbacks])

    added_later, stock = make(CorpusTrainer), make(Trainer)
    added_later.add_callback(callback)
    for trainer in (added_later, make(Trainer, callback)):
        heard.clear()
        getattr(trainer, action)()
        assert "eval_snvs_auprc" in heard
    stock.add_callback(callback)
    with pytest.raises(CorpusError, match=r"cannot log its scores.*callbacks=\[callback\]"):
        getattr(stock, action)()
    assert type(stock) is Trainer and stock.state.global_step == 0


def test_corpus_trainer_trains_as_the_stock_class_does(corpora, args):
    dna, losses = runs.setup("dna", corpora), []
    for cls in (Trainer, CorpusTrainer):
        torch.manual_seed(0)
        losses.append(cls(dna.model(), args, dna.collator(), dna.load(streaming=True)).train().training_loss)
    assert losses[0] == losses[1]


@pytest.mark.slow
def test_corpus_trainer_imports_first_and_without_accelerates_private_names():
    program = """
        import accelerate.data_loader, polycorpus
        del accelerate.data_loader.BatchSamplerShard
        from polycorpus.training.trainer import CorpusTrainer
        from transformers import Trainer
        assert issubclass(CorpusTrainer, Trainer) and not hasattr(Trainer.__init__.__wrapped__, "__wrapped__")
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True)
