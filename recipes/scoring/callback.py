"""The scores that a recipe reports: before training, at each evaluation, and after training."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import Trainer, TrainerControl, TrainerState, TrainingArguments

from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.evaluation import is_held_out, split_role
from polycorpus.mixing import by_corpus
from polycorpus.recipes.metrics.base import Metric
from polycorpus.recipes.prediction.api import describe_problems
from polycorpus.recipes.run import Rows, Run, Splits
from polycorpus.recipes.scoring.results import prediction_record, write_records
from polycorpus.recipes.scoring.tables import format_value
from polycorpus.recipes.scoring.task import Outcome, Task
from polycorpus.recipes.scoring.tasks import make_task, task_class
from polycorpus.training.callbacks.metrics import MetricsCallback
from polycorpus.training.ranks.sharded import is_sharded, predicting

_BEFORE = "_before"
_NO_SCORES = ("epoch", "_runtime", "_per_second", "_preparation_time", "_tokens_seen", "_delta")


@dataclass
class ScoredSet:
    """Rows that a recipe scores."""

    name: str
    prefix: str  # of its metrics, such as "eval" or "test"
    rows: Rows
    task: Task
    write: Callable[[Path, Rows, Outcome], None] | None = None  # saves the predictions; by default, as JSON lines
    suffix: str = ".jsonl"  # of that file
    is_test: bool = False  # then it is scored only before and after training
    is_split: bool = True  # False for other rows, which are scored along with any validation split
    has_metrics: bool = True  # False for rows without labels, which are only predicted after training


def held_out_sets(run: Run, splits: Splits, model: Any, processor: Any, settings: dict[str, Any]) -> list[ScoredSet]:
    """Return a sample of each validation and test split, or nothing if the loss is the model's only metric."""
    options = run.options
    chosen = task_class(run.family, model, options)
    if chosen is None and options.metrics:
        raise OptionError("--metrics needs a --recognizer, whose transcripts they score.")
    if chosen is None or options.max_scored_rows == 0:
        return []
    roles = {str(name): split_role(str(name)) for name in splits if is_held_out(name)}
    if not roles and run.arguments.should_save:
        print("There is no validation or test split, so the model is not scored: give --validation-fraction.")
    has_one_validation = list(roles.values()).count("validation") == 1
    sets = []
    for name, role in roles.items():
        prefix = name if role == "test" else "eval" if has_one_validation else f"eval_{name}"
        rows = _sample(splits[name], options.max_scored_rows or chosen.max_scored_rows, run.arguments.seed)
        task = make_task(run.family, model, processor, options, settings)
        limit = options.max_scored_tokens or task.token_limit(rows)
        if limit is not None:
            task = make_task(run.family, model, processor, options, settings | {"max_new_tokens": limit})
        sets.append(ScoredSet(name, prefix, rows, task, is_test=role == "test"))
    return sets


def _sample(rows: Rows, most: int | None, seed: int) -> Rows:
    """Return at most so many rows. A cached split is sampled throughout, since neighbours are alike."""
    if most is None:
        return rows
    if not isinstance(rows, Dataset):
        return rows.take(most)
    if len(rows) <= most:
        return rows
    return rows.select(np.sort(np.random.default_rng(abs(seed)).choice(len(rows), most, replace=False)))


class Scores(MetricsCallback):
    """Adds each set's metrics to `Trainer`'s evaluations, and evaluates before the first step. Every rank has one.

    Args:
        run: What was asked for.
        trainer: The one that this is a callback of.
        sets: Those with a metric other than the loss. `Trainer` itself gives the loss of the validation splits.
    """

    def __init__(self, run: Run, trainer: Trainer, sets: Sequence[ScoredSet]) -> None:
        self._run, self._trainer, self._sets = run, trainer, sets
        self._outcomes: dict[str, Outcome] = {}  # of the weights as they are now, by the set's prefix
        self._first_outcomes: dict[str, Outcome] = {}
        self._before: dict[str, float] = {}
        self._best = (run.arguments.metric_for_best_model or "").removeprefix("eval_")
        self._choose_direction()

    def on_train_begin(self, *given: object, **named: object) -> None:
        """Evaluate the starting model, now that it is on its device or sharded. A resumed run has that in its log."""
        super().on_train_begin(*given, **named)
        state = self._trainer.state
        if state.global_step:
            logged = (item for entry in state.log_history for item in entry.items())
            self._before = {name: value for name, value in logged if name.endswith(_BEFORE)}
            return
        if self._run.options.max_scored_rows == 0:
            if self._best and not self._best.endswith("loss"):
                raise OptionError(f"--metric-for-best-model {self._best} needs scores: raise --max-scored-rows.")
            return
        with same_random_numbers():
            metrics = {name: value for part in self._evaluate().values() for name, value in part.items()}
        self._check_best_metric(metrics)
        self._first_outcomes = dict(self._outcomes)
        self._before = {name + _BEFORE: value for name, value in metrics.items() if _is_score(name)}
        if self._before:
            state.log_history.append({**self._before, "step": 0})

    def on_step_end(self, *_: object, **__: object) -> None:
        self._outcomes = {}

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Give a checkpoint the predictions of its own evaluation."""
        self._save(self._run.output_dir / f"checkpoint-{state.global_step}")

    def on_train_end(self, args: TrainingArguments, *_: object, **__: object) -> None:
        if args.load_best_model_at_end:
            self._outcomes = {}

    def report(self) -> None:
        """Evaluate the trained model. Print and save its metrics beside the first ones, and save its predictions."""
        trainer = self._trainer
        results = self._evaluate()
        if "eval" in results and trainer.eval_dataset is not None and len(self._run.corpora.paths) > 1:
            results["eval"] |= self._evaluate_by_corpus()
        for file, metrics in results.items():
            metrics |= {name: value for name, value in self._before.items() if name.removesuffix(_BEFORE) in metrics}
            trainer.log_metrics(file, metrics)
            trainer.save_metrics(file, metrics)
        if self._before:
            trainer.log(dict(self._before))
        for scored in self._sets:
            self._outcome(scored)
            self._print_change(scored, results.get(scored.prefix if scored.is_test else "eval", {}))
        self._save(self._run.output_dir)

    def _add_metrics(self, logs: dict[str, float], model: torch.nn.Module, step: int) -> None:
        """Add the metrics of the split that `Trainer` has just evaluated, and of the sets that are no split."""
        is_validation = any(name.startswith("eval") and name.endswith("_runtime") for name in logs)
        for scored in self._sets:
            if f"{scored.prefix}_runtime" in logs or (is_validation and not scored.is_split):
                logs |= self._metrics(scored)

    def _evaluate(self) -> dict[str, dict[str, float]]:
        """Return the metrics of every held-out set, by the name of their file of results."""
        trainer = self._trainer
        results = {}
        if trainer.eval_dataset is not None:
            results["eval"] = trainer.evaluate()
        else:
            others = [self._metrics(scored) for scored in self._sets if not scored.is_test]
            metrics = {name: value for each in others for name, value in each.items()}
            if metrics:
                trainer.log(dict(metrics))
                results["eval"] = metrics
        for scored in self._sets:
            if scored.is_test:
                results[scored.prefix] = self._evaluate_other(scored.rows, scored.prefix)
        return results

    def _evaluate_by_corpus(self) -> dict[str, float]:
        """Return the loss of each corpus of a mix, such as `eval_books_loss`."""
        joined = self._trainer.eval_dataset
        splits = {f"{split}_": rows for split, rows in joined.items()} if isinstance(joined, dict) else {"": joined}
        metrics: dict[str, float] = {}
        for split, rows in splits.items():
            for corpus, own in by_corpus(rows).items():
                metrics |= self._evaluate_other(own, f"eval_{split}{corpus}")
        return metrics

    def _evaluate_other(self, rows: Rows, prefix: str) -> dict[str, float]:
        """Evaluate other rows than the trainer's own, whose loader it would reuse if its workers are persistent."""
        state = vars(self._trainer)
        loaders = state.pop("_eval_dataloaders", None)
        try:
            return self._trainer.evaluate(rows, metric_key_prefix=prefix)
        finally:
            state.pop("_eval_dataloaders", None)
            if loaders is not None:
                state["_eval_dataloaders"] = loaders

    def _outcome(self, scored: ScoredSet) -> Outcome:
        if scored.prefix not in self._outcomes:
            self._outcomes[scored.prefix] = self._predict(scored)
        return self._outcomes[scored.prefix]

    def _predict(self, scored: ScoredSet) -> Outcome:
        """Run a set's task. Rows that can be trained on but not predicted from do not end the run."""
        trainer, arguments = self._trainer, self._run.arguments
        # Every rank must run a sharded model on the same batches, or the others would wait for ever.
        loop = {"batch_size": arguments.per_device_eval_batch_size, "share": not is_sharded(trainer)}
        try:
            with predicting(trainer):
                outcome = scored.task.run(scored.rows, progress=not arguments.disable_tqdm, **loop)
        except CorpusError as error:
            if isinstance(error, OptionError) or not scored.is_split:
                raise
            warnings.warn(f"The split {scored.name} has only its loss: {error}", CorpusWarning, stacklevel=2)
            return Outcome({}, 0, [])
        if outcome.problems:
            problems = describe_problems(len(outcome.problems), outcome.problems[0])
            warnings.warn(f"In {scored.name}, {problems}", CorpusWarning, stacklevel=2)
        return outcome

    def _metrics(self, scored: ScoredSet) -> dict[str, float]:
        examples = scored.task.scorable(self._outcome(scored).examples.values()) if scored.has_metrics else []
        if not examples:
            return {}
        rows = np.arange(len(examples))
        metrics = scored.task.metrics(examples, also=[metric.name for metric in self._best_metric([scored])])
        return {f"{scored.prefix}_{metric.name}": metric.measure(examples).value(rows) for metric in metrics}

    def _best_metric(self, sets: Iterable[ScoredSet]) -> list[Metric]:
        """Return the metric that `--metric-for-best-model` names, if it is of one of these sets."""
        named = ((f"{scored.prefix}_{each.name}", each) for scored in sets for each in scored.task.all_metrics())
        return [metric for name, metric in named if name == f"eval_{self._best}"]

    def _choose_direction(self) -> None:
        """Tell `Trainer` which way is better. It would keep the checkpoint with the highest WER."""
        if "greater_is_better" not in self._run.settings:
            for metric in self._best_metric(self._sets):
                self._run.arguments.greater_is_better = metric.higher_is_better

    def _check_best_metric(self, metrics: dict[str, float]) -> None:
        if self._best and f"eval_{self._best}" not in metrics and self._run.arguments.eval_strategy != "no":
            known = [name.removeprefix("eval_") for name in metrics if name.startswith("eval_") and _is_score(name)]
            raise OptionError(f"--metric-for-best-model {self._best} is none of this run's: {', '.join(known)}.")

    def _print_change(self, scored: ScoredSet, metrics: dict[str, float]) -> None:
        changes = []
        for metric in scored.task.all_metrics():
            name = f"{scored.prefix}_{metric.name}"
            values = [format_value(metrics[each], metric) for each in (name + _BEFORE, name) if each in metrics]
            if values:
                changes.append(f"{metric.name} {' -> '.join(values)}")
        if changes and self._run.arguments.should_save:
            print(f"{scored.name}, {len(self._outcome(scored).examples):,} rows: {', '.join(changes)}")

    def _save(self, folder: Path) -> None:
        """Write the predictions that the present weights have made."""
        if not (self._run.arguments.should_save and folder.is_dir()):
            return
        for scored in self._sets:
            outcome = self._outcomes.get(scored.prefix)
            if outcome is None or not outcome.examples:
                continue
            path = folder / f"{scored.task.file_stem}_{scored.name}{scored.suffix}"
            if scored.write is None:
                _write_predictions(path, outcome, self._first_outcomes.get(scored.prefix))
            else:
                scored.write(path, scored.rows, outcome)
            self._run.outputs.folder.record([self._run.outputs.folder.path / path.relative_to(self._run.output_dir)])


def _is_score(name: str) -> bool:
    return not name.endswith(_NO_SCORES)


def _write_predictions(path: Path, outcome: Outcome, first: Outcome | None) -> None:
    """Write each row's reference and prediction, and what the starting model predicted, if that is known."""
    records = {position: prediction_record(example) for position, example in outcome.examples.items()}
    for position, example in first.examples.items() if first else ():
        if position in records:
            records[position]["prediction_before"] = example.prediction
    write_records(path, records.values())
