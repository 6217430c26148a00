"""`Task`: how one sort of model is scored. It pairs each row's right answer with the model's, and names the metrics."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from datasets import ClassLabel, Features
from datasets.features.features import FeatureType

from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import BadRecord, OptionError
from polycorpus.protocol import Row
from polycorpus.recipes.metrics.base import Example, Metric
from polycorpus.recipes.prediction.base import Piece, Predictor
from polycorpus.recipes.prediction.loop import iter_predictions
from polycorpus.recipes.scoring.options import MetricOptions
from polycorpus.rows.speech import SPEAKER_COLUMNS

_NO_GROUP = "(none)"


class Outcome(NamedTuple):
    """What a model made of some rows."""

    examples: dict[int, Example]  # by the row's position
    unanswered: int  # rows that have no reference
    problems: list[BadRecord]  # of the rows that could not be used


class Task(Predictor):
    """The base of every task. It stands in for a predictor, so that a row without a reference costs no prediction.

    A subclass defines `reference` and `all_metrics`.

    Args:
        predictor: Runs the model.
        options: The user's.
    """

    max_scored_rows: ClassVar[int | None] = None  # a recipe's default, for one split
    file_stem: ClassVar[str] = "predictions"  # of the files that a recipe saves

    def __init__(self, predictor: Predictor, options: MetricOptions) -> None:
        self.predictor, self.options = predictor, options
        self.family, self.model, self.processor = predictor.family, predictor.model, predictor.processor
        self.row_features = Features()  # of the rows that are being run
        known = [metric.name for metric in self.all_metrics()]
        for name in options.metrics or ():
            if name not in known:
                raise OptionError(f"There is no metric {name!r} for this model. It has: {', '.join(known)}.")

    def reference(self, row: Row) -> Example | None:
        """Return a row's example without its prediction, or None if it has no right answer. Raises `BadRecord`."""
        raise NotImplementedError

    def with_prediction(self, example: Example, columns: Row) -> Example:
        """Return the example with what the predictor gave for its row."""
        return replace(example, prediction=columns["prediction"])

    def all_metrics(self) -> Sequence[Metric]:
        raise NotImplementedError

    def usual_metrics(self, examples: Sequence[Example]) -> Sequence[str]:
        """Return the names of the metrics that suit these references, the most telling first."""
        return [metric.name for metric in self.all_metrics()]

    def scorable(self, examples: Iterable[Example]) -> list[Example]:
        """Return the examples that count towards the metrics."""
        return list(examples)

    def notes(self, examples: Sequence[Example]) -> list[str]:
        """Return what a reader must know of how the figures were made."""
        return []

    def check_baseline(self, baseline: "Task") -> None:
        """Raise an `OptionError` if the other model's figures cannot be compared with this one's."""
        if type(baseline) is not type(self):
            ours, theirs = type(self.model).__name__, type(baseline.model).__name__
            raise OptionError(f"The baseline is a {theirs}, which is not scored as this {ours} is.")

    def token_limit(self, rows: Iterable[Row]) -> int | None:
        """Return how many tokens a recipe generates for one of these rows, or None for the predictor's own limit."""
        return None

    def metrics(self, examples: Sequence[Example], also: Iterable[str] = ()) -> list[Metric]:
        """Return the metrics that the user chose or else the usual ones, and any of `also` that this task has."""
        known = {metric.name: metric for metric in self.all_metrics()}
        names = dict.fromkeys([*(self.options.metrics or self.usual_metrics(examples)), *also])
        return [known[name] for name in names if name in known]

    def run(self, rows: Iterable[Any], *, group_by: str | None = None, **loop: Any) -> Outcome:
        """Predict each row that has a reference. `loop` has the arguments of `iter_predictions`."""
        self.row_features = getattr(rows, "features", None) or Features()

        def describe(row: Row) -> Row:
            try:
                example = self.reference(row)
            except BadRecord:  # `pieces` raises it again
                return {}
            if example is not None and group_by is not None:
                example = replace(example, group=self._group_of(row, group_by))
            return {"example": example}

        examples, unanswered, problems = {}, 0, []
        for position, columns, problem in iter_predictions(self, rows, describe=describe, **loop):
            if problem is not None:
                problems.append(problem)
            elif columns["example"] is None:
                unanswered += 1
            else:
                examples[position] = self.with_prediction(columns["example"], columns)
        return Outcome(examples, unanswered, problems)

    def builder_options(self) -> dict[str, Any]:
        return self.predictor.builder_options()

    def pieces(self, row: Row) -> Iterable[Piece]:
        return () if self.reference(row) is None else self.predictor.pieces(row)

    def predict(self, contents: list[Any], trial: ModelTrial) -> Sequence[Any]:
        return self.predictor.predict(contents, trial)

    def columns(self, outputs: list[Any]) -> Row:
        return self.predictor.columns(outputs) if outputs else {}

    def features(self) -> dict[str, FeatureType | None]:
        return self.predictor.features()

    def _group_of(self, row: Row, wanted: str) -> str:
        """Return a row's group as text. A row that has several values, such as two speakers, is in their own group."""
        names = {column_name(name): name for name in row}
        name = wanted if wanted in row else names.get(column_name(wanted))
        if name is None and column_name(wanted) in SPEAKER_COLUMNS:
            name = names.get("speakers")
        if name is None:
            raise OptionError(
                f"group_by names {wanted!r}, but the rows have only: {', '.join(row)}. "
                "The builder's keep_columns keeps a column of the source, and path_pattern makes one from the paths."
            )
        cell = row[name].tolist() if hasattr(row[name], "tolist") else row[name]
        feature = self.row_features.get(name)
        if isinstance(feature, ClassLabel) and cell is not None and cell >= 0:
            return feature.int2str(cell)
        values = cell if isinstance(cell, list) else [cell]
        return ", ".join(sorted({str(value) for value in values if value not in (None, "")})) or _NO_GROUP
