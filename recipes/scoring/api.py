"""`polycorpus.evaluate`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import datasets
from datasets import Dataset

from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.options import parse_options
from polycorpus.packing import LENGTHS_COLUMN
from polycorpus.recipes.metrics.base import Example
from polycorpus.recipes.prediction.api import describe_problems, family_of, peek
from polycorpus.recipes.prediction.options import BATCH_SIZE
from polycorpus.recipes.scoring.options import EvaluationOptions, unused_options
from polycorpus.recipes.scoring.results import Evaluation
from polycorpus.recipes.scoring.task import Outcome, Task
from polycorpus.recipes.scoring.tasks import make_task
from polycorpus.registry import FAMILIES


class NoReferences(CorpusError):
    """No row has a right answer to compare a prediction with."""


def evaluate(
    model: Any,
    processor: Any,
    rows: Iterable[Any],
    *,
    metrics: str | Sequence[str] | None = None,
    group_by: str | None = None,
    baseline: Any = None,
    batch_size: int = BATCH_SIZE,
    normalizer: Literal["english", "basic", "none"] | None = None,
    recognizer: str | None = None,
    variant_sign: Literal[1, -1] = 1,
    **settings: Any,
) -> Evaluation:
    """Score a model on rows as its field does, and return a dict of metrics, such as `wer`.

    The dict prints as a table with intervals. It also has `summary`, `predictions` and `save_html`.
    Under `torch.distributed`, every rank calls this, does its share, and gets the whole result.

    Args:
        model: A loaded model, on the device where it should run.
        processor: The polycorpus processor that it was trained with, or one that wraps its own.
        rows: One split: a `Dataset`, a stream or a list, of plain or processed rows.
        metrics: Which to report. By default, those that suit the model and the rows.
        group_by: A column, such as "speaker". Each of its values gets its own figures.
        baseline: Another model to compare with on the same rows, or a pair of it and its own processor.
        batch_size: Rows in one pass of the model.
        normalizer: For WER and CER. By default English rows get "english", and the others "basic".
        recognizer: For speech synthesis: the name or the folder of the model that transcribes what is said.
        variant_sign: Multiplies the scores of variants: -1 where a high label means harmful.
        settings: As for `predict`; for a model that is scored by its loss, the options of its collator.
    """
    if isinstance(rows, Mapping):
        raise OptionError(f"evaluate takes one split or a list of rows, not a dict of {', '.join(map(str, rows))}.")
    if baseline is not None and isinstance(rows, Iterator):
        rows = list(rows)  # they are read twice
    first, rows = peek(rows)
    family = FAMILIES["latents"] if processor is None else family_of(processor, first)
    given = {"normalizer": normalizer, "recognizer": recognizer}
    for name in unused_options(family.name):
        if given.get(name) is not None:
            raise OptionError(f"{name} means nothing to a model of the family {family.name}.")
    chosen = [metrics] if isinstance(metrics, str) else metrics
    options = parse_options(EvaluationOptions, given | {"metrics": chosen, "variant_sign": variant_sign})
    task = make_task(family, model, processor, options, settings)
    other = None
    if baseline is not None:
        other_model, other_processor = baseline if isinstance(baseline, tuple) else (baseline, processor)
        other_family = family if other_processor is processor else family_of(other_processor, first)
        other = make_task(other_family, other_model, other_processor, options, settings)
    return evaluate_splits(task, {"": rows}, baseline=other, group_by=group_by, batch_size=batch_size)


def evaluate_splits(
    task: Task, splits: Mapping[str, Iterable[Any]], *, baseline: Task | None, group_by: str | None, batch_size: int
) -> Evaluation:
    """Score the rows of some splits together. Without `group_by`, each of several splits is a group."""
    if baseline is not None:
        task.check_baseline(baseline)
    loop = {"group_by": group_by, "batch_size": batch_size, "progress": datasets.is_progress_bar_enabled()}
    runs = []
    for name, rows in splits.items():
        outcome = task.run(rows, **loop)
        runs.append(_SplitRun(name, rows, outcome, baseline.run(rows, **loop) if baseline else None))
    pairs = [pair for run in runs for pair in _pairs(task, run, by_split=group_by is None)]
    if not pairs:
        raise NoReferences(
            "No row has a reference to compare a prediction with. For rows without answers, use predict."
        )
    examples = [ours for ours, _ in pairs]
    return Evaluation(
        task.metrics(examples),
        examples,
        None if baseline is None else [theirs for _, theirs in pairs],
        group_by=group_by or ("split" if len(splits) > 1 else None),
        notes=_left_out(task, runs) + task.notes(examples),
    )


class _SplitRun(NamedTuple):
    name: str
    rows: Iterable[Any]
    ours: Outcome
    theirs: Outcome | None  # the baseline's


def _pairs(task: Task, run: _SplitRun, *, by_split: bool) -> Iterator[tuple[Example, Example]]:
    """Yield the model's example and the baseline's for each row that both could use. Without one, they are the same."""
    theirs = (run.theirs or run.ours).examples
    rows = run.rows
    has_pictures = isinstance(rows, Dataset) and "images" in rows.features and LENGTHS_COLUMN not in rows.features
    for position, example in run.ours.examples.items():
        if position not in theirs or not task.scorable([example]):
            continue
        if theirs[position].id != example.id:
            raise CorpusError("The rows came in another order for the baseline. Give rows that can be read twice.")
        if by_split and run.name:
            example = replace(example, group=run.name)
        if has_pictures:
            example = replace(example, picture=partial(_first_picture, rows, position))
        yield example, replace(theirs[position], language=example.language)  # which chooses the normaliser


def _first_picture(rows: Dataset, position: int) -> Any:
    return next(iter(rows.with_format(None)[position]["images"] or ()), None)


def _left_out(task: Task, runs: Sequence[_SplitRun]) -> list[str]:
    """Return a note on the rows that have no reference, and one on those that a model could not use."""
    notes = []
    unanswered = sum(
        run.ours.unanswered + len(run.ours.examples) - len(task.scorable(run.ours.examples.values())) for run in runs
    )
    if unanswered:
        notes.append(f"Rows left out for having no reference: {unanswered:,}.")
    outcomes = [outcome for run in runs for outcome in (run.ours, run.theirs) if outcome is not None]
    problems = {problem.source: problem for outcome in outcomes for problem in outcome.problems}
    if problems:
        notes.append(f"Left out: {describe_problems(len(problems), next(iter(problems.values())))}")
        warnings.warn(notes[-1], CorpusWarning, stacklevel=4)
    return notes
