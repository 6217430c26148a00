"""Scoring labels: a classifier's classes, a regressor's numbers, and the zero-shot scores of variants."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from datasets import ClassLabel

from polycorpus.errors import BadRecord, OptionError
from polycorpus.protocol import Row
from polycorpus.recipes.metrics.base import Example, Metric
from polycorpus.recipes.metrics.labels import (
    CLASSIFICATION_METRICS,
    CORRELATION_METRICS,
    RANKING_METRICS,
    REGRESSION_METRICS,
)
from polycorpus.recipes.prediction.collated import LabelPredictor
from polycorpus.recipes.scoring.options import EvaluationOptions
from polycorpus.recipes.scoring.task import Outcome, Task
from polycorpus.rows.classes import class_names
from polycorpus.rows.dna import LABEL_COLUMNS


class LabelTask(Task):
    """Pairs the rows' classes or targets with the model's outputs by name, since two corpora may number them apart."""

    predictor: LabelPredictor
    _row_names: list[str]  # of the classes or targets, as the rows that are being run number them

    def run(self, rows: Iterable[Any], **settings: Any) -> Outcome:
        self._row_names = class_names(rows) or []
        return super().run(rows, **settings)

    def reference(self, row: Row) -> Example | None:
        cell = _label_cell(row)
        if cell is None:
            return None
        names = self.predictor.class_names
        if self.predictor.problem_type == "single_label_classification":
            number = self._class_number(cell)
            return None if number is None else Example(row["id"], names[number], None, label=number)
        targets = self._targets(cell)
        if self.predictor.problem_type == "regression":
            return Example(row["id"], targets if len(targets) > 1 else targets[0], None, label=targets)
        present = [name for name, target in zip(names, targets, strict=True) if target >= 0.5]
        return Example(row["id"], present, None, label=targets)

    def with_prediction(self, example: Example, columns: Row) -> Example:
        scores = list(columns["probabilities"].values()) if "probabilities" in columns else columns["prediction"]
        return replace(example, prediction=columns["prediction"], scores=scores)

    def all_metrics(self) -> Sequence[Metric]:
        return REGRESSION_METRICS if self.predictor.problem_type == "regression" else CLASSIFICATION_METRICS

    def check_baseline(self, baseline: Task) -> None:
        super().check_baseline(baseline)
        assert isinstance(baseline, LabelTask)
        ours, theirs = self.predictor.problem_type, baseline.predictor.problem_type
        if ours != theirs:
            raise OptionError(f"The model's head is for {ours}, but the baseline's is for {theirs}.")

    @property
    def _model_has_names(self) -> bool:
        return self.predictor.class_names[0] != "LABEL_0"

    def _class_number(self, cell: Any) -> int | None:
        """Return the model's number for a row's class, or None for the -1 by which a `ClassLabel` is withheld."""
        names = self.predictor.class_names
        has_class_names = isinstance(self.row_features.get("label"), ClassLabel)
        if has_class_names and cell == -1:
            return None
        if has_class_names and self._model_has_names:
            cell = self._row_names[cell]
        if cell in names:
            return names.index(cell)
        if isinstance(cell, str) and self._model_has_names:
            raise OptionError(f"The rows have the class {cell!r}, but the model knows only: {', '.join(names)}.")
        numbers = _numbers(cell)
        if len(numbers) != 1 or numbers[0] not in range(len(names)):
            raise BadRecord("label that is none of the model's classes", f"{cell!r}, where it has {len(names)}")
        return int(numbers[0])

    def _targets(self, cell: Any) -> list[float]:
        """Return a row's targets, in the order of the model's outputs."""
        targets, names = _numbers(cell), self.predictor.class_names
        if len(targets) != len(names):
            raise BadRecord("wrong number of labels", f"{len(targets)}, where the model has {len(names)} outputs")
        if self._row_names == names:
            return targets
        if set(self._row_names) != set(names):  # other names pair by their order, unless a shared name contradicts it
            if any(own != name and own in names for own, name in zip(self._row_names, names, strict=False)):
                rows, model = ", ".join(self._row_names), ", ".join(names)
                raise OptionError(f"The rows have the labels {rows}, but the model predicts {model}.")
            return targets
        by_name = dict(zip(self._row_names, targets, strict=True))
        return [by_name[name] for name in names]


class VariantTask(Task):
    """Measures how well the scores predict the labels. A variant without a label gets its score too."""

    file_stem = "scores"

    options: EvaluationOptions

    def reference(self, row: Row) -> Example:
        cell = _label_cell(row)
        label = None if cell is None else _numbers(cell)[0]
        return Example(row["id"], label, None, label=label)

    def with_prediction(self, example: Example, columns: Row) -> Example:
        score = columns["prediction"]
        return replace(example, prediction=score, scores=self.options.variant_sign * score)

    def scorable(self, examples: Iterable[Example]) -> list[Example]:
        return [example for example in examples if example.label is not None]

    def all_metrics(self) -> Sequence[Metric]:
        return [*RANKING_METRICS, *CORRELATION_METRICS]

    def usual_metrics(self, examples: Sequence[Example]) -> Sequence[str]:
        is_binary = all(example.label in (0, 1) for example in examples)
        return [metric.name for metric in (RANKING_METRICS if is_binary else CORRELATION_METRICS)]

    def notes(self, examples: Sequence[Example]) -> list[str]:
        if self.options.variant_sign < 0:
            return []
        return ["A low score hints at harm. If a high label means harmful, give variant_sign=-1 (--variant-sign -1)."]


def _label_cell(row: Row) -> Any:
    """Return a row's label as plain Python values, or None if it has none."""
    cell = next((row[name] for name in LABEL_COLUMNS if row.get(name) is not None), None)
    cell = cell.tolist() if hasattr(cell, "tolist") else cell  # type: ignore[union-attr]
    return None if isinstance(cell, float) and np.isnan(cell) else cell


def _numbers(cell: Any) -> list[float]:
    try:
        numbers = np.asarray(cell, float).ravel()
    except (TypeError, ValueError):
        raise BadRecord("label that is no number", f"{cell!r}; the builder's label_values makes it one") from None
    if not numbers.size or not np.isfinite(numbers).all():
        raise BadRecord("label that is no number", repr(cell))
    return numbers.tolist()
