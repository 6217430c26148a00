"""What `polycorpus evaluate` does: it loads the models and the rows, and chooses the splits to score."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from polycorpus.evaluation import split_role
from polycorpus.families.base import resolve
from polycorpus.options import options_of
from polycorpus.recipes.prediction.job import Job, Rows
from polycorpus.recipes.scoring.api import NoReferences, evaluate_splits
from polycorpus.recipes.scoring.options import EvaluationOptions
from polycorpus.recipes.scoring.results import Evaluation
from polycorpus.recipes.scoring.task import Task
from polycorpus.recipes.scoring.tasks import make_task, task_class

# The collators' options that change an evaluation's loss.
_LOSS_OPTIONS = ("max_length", "objective", "mlm_probability", "amortization_ratio", "crop")
_LATENTS_A_SECOND = 25


def evaluate_job(
    job: Job,
    options: EvaluationOptions,
    run: Mapping[str, Any],
    *,
    baseline: Job | None,
    group_by: str | None,
    labels: Mapping[str, Any],
) -> tuple[list[str], Evaluation]:
    """Return the names of the splits that were scored, and their figures.

    Args:
        job: The model and the corpora.
        options: The metrics'.
        run: The settings of the run that trained the model on these corpora, if there was one.
        baseline: The same job for another model.
        group_by: A column of the rows, or of their source.
        labels: The builder's options that found the labels in training. They hold if they find labels here too.
    """
    task = _load_task(job, options, run)
    other = None
    if baseline is not None:
        if task_class(job.family, task.model, options) is None:  # two losses are over the same labels
            baseline = replace(baseline, settings=job.settings)
        other = _load_task(baseline, options, run)
        task.check_baseline(other)  # before the build
    kept = {"keep_columns": True} if group_by else {}
    readings = [kept | dict(labels), kept] if labels else [kept]
    for chosen in (each for reading in readings for each in _candidates(job.load_splits(task, **reading))):
        with suppress(NoReferences):  # as in a test set whose answers are withheld
            result = evaluate_splits(task, chosen, baseline=other, group_by=group_by, batch_size=job.options.batch_size)
            models = f"Model: {job.options.model}." + (f" Baseline: {baseline.options.model}." if baseline else "")
            result.notes.insert(0, f"{models} Splits: {', '.join(chosen)}.")
            if run and any(name.rpartition("/")[2] == "train" for name in chosen):
                result.notes.insert(1, "The model was trained on these rows, so expect worse figures on new ones.")
            return list(chosen), result
    advice = "For such rows, use predict."
    if job.corpora.kind in ("dna", "regions", "variants"):
        advice += " If a column holds their labels, name it with --label-column."
    raise NoReferences(f"No row of {', '.join(job.corpora.paths)} has a reference. {advice}")


def _load_task(job: Job, options: EvaluationOptions, run: Mapping[str, Any]) -> Task:
    model, processor = job.load_model()
    settings = dict(job.settings)
    if task_class(job.family, model, options) is not None:
        return make_task(job.family, model, processor, options, settings)
    settings.pop("seed", None)  # which has chosen the split
    declared = {field.name for field, _ in options_of(job.family.options)}
    trained = {name: run[name] for name in _LOSS_OPTIONS if name in run and name in declared}
    if job.family.name == "music":
        durations = {name: run[name] for name in ("max_duration", "min_duration") if name in run}
        processor = resolve(str(job.family.processor)).from_acestep(model, **durations)
        if isinstance(run.get("crop"), int):
            trained["crop_seconds"] = run["crop"] / _LATENTS_A_SECOND
    task = make_task(job.family, model, processor, options, trained | settings)
    for part in task.processor.models() if task.processor is not None else ():
        if isinstance(part, torch.nn.Module):  # a codec, which the build runs
            part.to(task.device)
    return task


def _candidates(splits: Mapping[str, Rows]) -> Iterator[dict[str, Rows]]:
    """Yield the test splits, then the validation splits, then the rest."""
    roles = {name: split_role(name.rpartition("/")[2]) for name in splits}  # a corpus's name may come first
    for wanted in (["test"], ["validation"], ["train", None]):
        chosen = {name: rows for name, rows in splits.items() if roles[name] in wanted}
        if chosen:
            yield chosen
