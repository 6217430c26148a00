"""`Recipe`: the steps of `polycorpus train`. A family's recipe overrides those in which it differs."""

import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
import transformers
from transformers import Trainer

from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.collators.base import CorpusCollator
from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.evaluation import split_role
from polycorpus.options import option_values
from polycorpus.packing import pack
from polycorpus.processors.base import CorpusProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.api import family_of, make_predictor
from polycorpus.recipes.prediction.base import processor_of_model
from polycorpus.recipes.prediction.loop import iter_predictions
from polycorpus.recipes.run import Rows, Run, Splits
from polycorpus.recipes.running.first_check import check_first
from polycorpus.recipes.running.merging import ADAPTER_FOLDER, make_room
from polycorpus.recipes.running.overlap import overlap_batches
from polycorpus.recipes.scoring.callback import ScoredSet, Scores, held_out_sets
from polycorpus.reports import Report, report
from polycorpus.training.callbacks.exact_resume import ExactResume
from polycorpus.training.loading import load_merged
from polycorpus.training.ranks.sharded import sample_once


class Result(NamedTuple):
    """What a recipe has done."""

    report: Report | None  # None for a stream, and for pushed rows
    losses: list[float]  # as logged
    output_dir: Path
    metrics: dict[str, float]  # all that were logged after the last step


@dataclass
class Setup:
    """What a recipe trains."""

    data: Splits  # as loaded
    splits: Splits  # the part of `data` that `Trainer` gets
    model: Any  # a torch module; with LoRA, inside peft's wrapper
    collator: CorpusCollator


class Recipe:
    """Trains a model on a corpus. This class itself serves the families that users register.

    `execute` calls `processor`, `data`, `model`, `collator`, `train`, `save`, `score` and `sample`, in this order.
    Every rank calls each of them. With `--merge-lora`, one rank calls `save_merged` after `save`.

    Args:
        run: What was asked for.
    """

    collator_needs_data: ClassVar[bool] = False  # then it cannot be tried before the build

    options: Any  # the family's own
    loaded_processor: Any  # what `processor` returned

    def __init__(self, run: Run) -> None:
        self.run = run
        self.options = run.recipe_options

    @classmethod
    def for_run(cls, run: Run) -> "Recipe":
        """Return the recipe that serves a run. A subclass may choose another class by the run's options."""
        return cls(run)

    def execute(self) -> Result:
        """Train the model, and save it with its processor, its scores and a sample."""
        setup = self.set_up()
        trainer = self.train(setup)
        self.save(trainer, setup)
        if self.run.options.merge_lora and self.run.arguments.should_save:
            with self.run.saving(), same_random_numbers(), whole_weights():
                make_room(self.run.output_dir)
                self.save_merged()
                self.run.outputs.folder.record([self.run.outputs.folder.path / ADAPTER_FOLDER])
        self.score(trainer, setup)
        self.sample(trainer, setup)
        self.run.record_results()
        return _result(trainer, setup.data, self.run.output_dir)

    def dry_run(self) -> Setup:
        """Return what `execute` would train, with the model on its device. Nothing is written."""
        setup = self.set_up()
        self.run.prepare_model(setup.model)
        self.run.check_data(setup.splits)
        if not getattr(setup.model, "is_quantized", False):
            setup.model.to(self.run.arguments.device)
        return setup

    def set_up(self) -> Setup:
        """Load the processor, the rows, the model and the collator."""
        if self.run.arguments.process_index == 0:
            print(self.run.describe(self.task()), file=sys.stderr)
        self.loaded_processor = self.processor()
        if not self.collator_needs_data:
            self.collator(None)  # which refuses bad options now, and not after a build that may take hours
        data = self.data()
        model = self.model(data)
        return Setup(data, self.splits(data), model, self.collator(model))

    def task(self) -> str:
        """Return what the model is taught, in a few words."""
        return "the loss of the model on its collator's batches"

    def processor(self) -> CorpusProcessor | None:
        """Return the processor of `--model`. One that cannot be made from a model's own files starts as its default."""
        with whole_weights():
            return processor_of_model(self.run.family, self.run.processor_source)

    def data(self) -> Splits:
        """Return the processed rows of each split."""
        return self.run.load(self.loaded_processor)

    def splits(self, data: Splits) -> Splits:
        """Return the rows to train and to evaluate on."""
        return data

    def model(self, data: Splits) -> torch.nn.Module:
        """Return the model to train, with LoRA if that was asked for."""
        run = self.run
        if run.family.load_model is not None:
            return run.with_lora(run.family.load_model(run.base_model, self.loaded_processor))
        architectures = run.pretrained(transformers.AutoConfig).architectures or ["AutoModelForCausalLM"]
        loader = getattr(transformers, architectures[0], transformers.AutoModelForCausalLM)
        return run.with_lora(run.pretrained(loader))

    def collator(self, model: torch.nn.Module | None) -> CorpusCollator:
        """Return the family's collator. `model` is None when the collator is only tried, before the build."""
        family = self.run.family
        return family.make_collator(self.loaded_processor, **option_values(family.options, self.options))

    def trainer_arguments(self, setup: Setup) -> dict[str, Any]:
        """Return more arguments for `Trainer`, such as its callbacks."""
        return {}

    def prediction_settings(self) -> dict[str, Any]:
        """Return the options with which the held-out rows are predicted."""
        return {}

    def scored_sets(self, setup: Setup) -> list[ScoredSet]:
        """Return the rows that have a better metric than their loss: the held-out splits, if the family has one."""
        processor = setup.collator.processor or self.loaded_processor
        return held_out_sets(self.run, setup.splits, setup.model, processor, self.prediction_settings())

    def train(self, setup: Setup) -> Trainer:
        """Train with the stock `Trainer`. The held-out sets are scored before the first step and at each evaluation."""
        run, streaming = self.run, self.run.options.streaming
        validation = _validation_rows(setup.splits)
        if validation is None and run.arguments.eval_strategy != "no":
            raise OptionError("--eval-strategy needs a validation split: give --validation-fraction.")
        run.prepare_model(setup.model)
        run.check_data(setup.splits)

        rows = setup.splits["train"]
        if streaming:
            rows = run.shuffled(rows)
        if run.options.pack:
            rows = pack(rows, run.options.pack)
        overlap_batches(run.arguments, run.settings, setup.collator.processor if streaming else None)
        trainer = Trainer(
            setup.model,
            run.arguments,
            data_collator=setup.collator,
            train_dataset=rows,
            eval_dataset=validation,
            **self.trainer_arguments(setup),
        )
        if not run.options.no_check:
            check_first(trainer, setup.collator, setup.splits, is_stream=streaming)
        trainer.add_callback(ExactResume(setup.collator))
        self._scores = Scores(run, trainer, self.scored_sets(setup))
        trainer.add_callback(self._scores)
        run.outputs.train(trainer)
        run.record_results()
        return trainer

    def save(self, trainer: Trainer, setup: Setup) -> None:
        """Save the model (with LoRA, its adapter) and the processor, side by side."""
        with self.run.saving():
            trainer.processing_class = self.loaded_processor
            trainer.save_model(str(self.run.save_dir))

    def save_merged(self) -> None:
        """Save the base with the adapter merged in, and the processor. Only the rank that saves calls this."""
        run = self.run
        hub = {"trust_remote_code": True} if getattr(self.options, "trust_remote_code", False) else {}
        load_merged(run.save_dir, run.merged_dtype, dtype=run.dtype, **hub).save_pretrained(run.output_dir)
        if self.loaded_processor is not None:
            self.loaded_processor.save_pretrained(run.output_dir)

    def score(self, trainer: Trainer, setup: Setup) -> None:
        """Score the trained model, and save its metrics and its predictions."""
        self._scores.report()
        self.run.record_results()

    def sample(self, trainer: Trainer, setup: Setup) -> None:
        """Write something that the trained model generates to the output folder."""

    def predict_sample(self, trainer: Trainer, model: Any, row: Row, **settings: Any) -> Any:
        """Return the family's prediction for one row on the rank that saves, and None on the others or if it has none.

        Every rank must call this, with the same row. `settings` are as for `polycorpus.predict`.
        """

        def predict() -> Any:
            family = family_of(self.loaded_processor)  # not the run's, which for variants trains a model of DNA
            predictor = make_predictor(model, self.loaded_processor, family=family, seed=trainer.args.seed, **settings)
            (result,) = iter_predictions(predictor, [row], share=False)
            return result.columns["prediction"]

        try:
            return sample_once(trainer, predict)
        except CorpusError as error:  # the model is trained and saved, which is worth more than its sample
            warnings.warn(f"There is no sample. {error}", CorpusWarning, stacklevel=2)
            return None


def _validation_rows(splits: Splits) -> Rows | dict[str, Rows] | None:
    """Return `Trainer`'s `eval_dataset`: the one validation split, or a dict of several."""
    found = {str(name): rows for name, rows in splits.items() if split_role(str(name)) == "validation"}
    if len(found) > 1:
        return found
    return next(iter(found.values()), None)


def _result(trainer: Trainer, data: Splits, output_dir: Path) -> Result:
    history = trainer.state.log_history
    metrics: dict[str, float] = {}
    for entry in history:
        if "train_runtime" in entry:  # which training logs as it ends
            metrics = {}
        else:
            metrics |= {name: value for name, value in entry.items() if name not in ("epoch", "step")}
    built = None
    with suppress(CorpusError):
        built = report(data)
    return Result(built, [entry["loss"] for entry in history if "loss" in entry], output_dir, metrics)
