"""Which task scores which model."""

from collections.abc import Mapping
from typing import Any

import torch

from polycorpus.checks.trial.models import stock_model
from polycorpus.families.base import Family, resolve
from polycorpus.recipes.prediction.api import make_predictor
from polycorpus.recipes.prediction.collated import has_label_head
from polycorpus.recipes.scoring.options import MetricOptions
from polycorpus.recipes.scoring.task import Task

# By the family's name. They are imported on first use, since each brings its own libraries.
_TASKS = {
    "asr": "recipes.scoring.speech:TranscriptionTask",
    "vision_chat": "recipes.scoring.vision:AnswerTask",
    "variants": "recipes.scoring.labels:VariantTask",
}


def task_class(family: Family, model: Any, options: MetricOptions) -> type[Task] | None:
    """Return the task that scores a model's predictions, or None if it has no better metric than its loss."""
    if family.name in _TASKS:
        return resolve(_TASKS[family.name])
    if family.name in ("csm", "codec_lm") and options.recognizer:
        return resolve("recipes.scoring.speech:SynthesisTask")
    is_classifier = isinstance(model, torch.nn.Module) and has_label_head(stock_model(model))
    if family.name in ("dna", "regions") and is_classifier:
        return resolve("recipes.scoring.labels:LabelTask")
    return None


def make_task(family: Family, model: Any, processor: Any, options: MetricOptions, settings: Mapping[str, Any]) -> Task:
    """Return the task for a model. `settings` are its predictor's, or for a loss its collator's."""
    chosen = task_class(family, model, options)
    if chosen is not None:
        return chosen(make_predictor(model, processor, family=family, **settings), options)
    from polycorpus.recipes.scoring.loss import LossPredictor, LossTask

    return LossTask(LossPredictor(family, model, processor, settings), options)
