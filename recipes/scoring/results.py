"""`Evaluation`: a model's metrics with their intervals, by group, and beside a baseline's."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polycorpus.recipes.metrics.base import Example, Metric
from polycorpus.recipes.metrics.bootstrap import Comparison, Estimate, compare, estimate
from polycorpus.recipes.scoring.page import ChangedRow, write_page, write_text
from polycorpus.recipes.scoring.tables import Table, as_text, format_value

_MOST_GROUPS_PRINTED = 50


@dataclass
class Section:
    """The figures of all the rows, or of one group of them."""

    rows: int
    estimates: dict[str, Estimate]
    comparisons: dict[str, Comparison]  # empty without a baseline

    def as_json(self) -> dict[str, Any]:
        result = {"rows": self.rows, **_figures(self.estimates)}
        if self.comparisons:
            compared = self.comparisons.items()
            result["baseline"] = _figures({name: each.baseline for name, each in compared})
            result["difference"] = _figures({name: each.difference for name, each in compared})
            result["difference"]["p_values"] = {name: each.p_value for name, each in compared}
        return result


class Evaluation(dict[str, float]):
    """What `evaluate` returns: each metric's value by its name. Printing it gives a table.

    Args:
        metrics: The first of them that has a value for a single row says which rows got better and worse.
        examples: The rows that were scored.
        baseline: The same rows, with another model's predictions.
        group_by: The name of what the examples' `group` holds.
        notes: What a reader must know of how the figures were made.
    """

    def __init__(
        self,
        metrics: Sequence[Metric],
        examples: Sequence[Example],
        baseline: Sequence[Example] | None = None,
        *,
        group_by: str | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.notes = list(notes)
        self._metrics, self._examples, self._baseline, self._group_by = metrics, examples, baseline, group_by
        self._ours = {metric.name: metric.measure(examples) for metric in metrics}
        self._theirs = {metric.name: metric.measure(baseline) for metric in metrics} if baseline else {}
        self._all = self._section(np.arange(len(examples)))
        members = defaultdict(list)
        for number, example in enumerate(examples if group_by else ()):
            members[str(example.group)].append(number)
        largest_first = sorted(members, key=lambda name: (-len(members[name]), name))
        self._groups = {name: self._section(np.array(members[name])) for name in largest_first}
        self._ranked_by = next((each for each in metrics if self._ours[each.name].by_row is not None), None)
        super().__init__({name: each.value for name, each in self._all.estimates.items()})

    @property
    def summary(self) -> dict[str, Any]:
        """Every figure as JSON values, as the command's `--json` prints them. What is undefined is None."""
        summary = self._all.as_json()
        if self._baseline and self._ranked_by:
            gains = self._gains()
            summary["difference"] |= {"better_rows": int((gains > 0).sum()), "worse_rows": int((gains < 0).sum())}
        if self._group_by:
            summary["group_by"] = self._group_by
            summary["groups"] = {name: section.as_json() for name, section in self._groups.items()}
        return json.loads(json.dumps(summary | {"notes": self.notes}), parse_constant=lambda _: None)

    @property
    def predictions(self) -> list[dict[str, Any]]:
        """Each scored row's `id`, `reference` and `prediction`, with its value of each metric that has one."""
        records = [prediction_record(example) for example in self._examples]
        for name, measurement in self._ours.items():
            if measurement.by_row is not None:
                for record, value in zip(records, measurement.by_row.tolist(), strict=True):
                    record[name] = None if np.isnan(value) else value
        for record, other in zip(records, self._baseline or (), strict=False):
            record["baseline"] = other.prediction
        return records

    def save_predictions(self, path: str | os.PathLike[str]) -> Path:
        """Write `predictions` as JSON lines.

        Args:
            path: Its folder is made if need be.
        """
        return write_records(path, self.predictions)

    def save_html(self, path: str | os.PathLike[str]) -> Path:
        """Write a page with the tables, and with the rows that got better and worse, or else the worst rows.

        Args:
            path: Its folder is made if need be.
        """
        return write_page(path, self._tables(), self._lines(), self._row_lists())

    def __str__(self) -> str:
        overall, *by_group = self._tables()
        parts = [as_text(overall), *(as_text(table, _MOST_GROUPS_PRINTED) for table in by_group)]
        return "\n\n".join([*parts, "\n".join(self._lines())])

    def __reduce__(self) -> tuple[type, tuple[dict[str, float]]]:
        """Pickle and copy the metrics alone, as a plain dict."""
        return dict, (dict(self),)

    def _section(self, rows: np.ndarray) -> Section:
        if not self._theirs:
            return Section(len(rows), {name: estimate(each, rows) for name, each in self._ours.items()}, {})
        comparisons = {name: compare(each, self._theirs[name], rows) for name, each in self._ours.items()}
        return Section(len(rows), {name: each.model for name, each in comparisons.items()}, comparisons)

    def _tables(self) -> list[Table]:
        """Return a table of every metric, and with groups a table for each metric."""
        columns = ["model", "baseline", "difference", "p"] if self._baseline else ["model"]
        overall = [[metric.name, *_cells(metric, self._all)] for metric in self._metrics]
        tables = [Table(["metric", *columns], overall)]
        for metric in self._metrics if self._group_by else ():
            lines = [[name, f"{each.rows:,}", *_cells(metric, each)] for name, each in self._groups.items()]
            tables.append(Table([f"{metric.name} by {self._group_by}", "rows", *columns], lines))
        return tables

    def _lines(self) -> list[str]:
        lines = [f"Rows scored: {self._all.rows:,}. In brackets: the 95% bootstrap interval."]
        if self._baseline and self._ranked_by:
            gains = self._gains()
            counts = f"{(gains > 0).sum():,} better, {(gains < 0).sum():,} worse"
            lines.append(f"Rows by {self._ranked_by.name}, against the baseline: {counts}.")
        return lines + self.notes

    def _gains(self) -> np.ndarray:
        """Return how much better each row is than the baseline's, or with no baseline how good it is."""
        assert self._ranked_by is not None
        name = self._ranked_by.name
        gains = np.asarray(self._ours[name].by_row)
        if self._theirs:
            gains = gains - self._theirs[name].by_row
        return gains if self._ranked_by.higher_is_better else -gains

    def _row_lists(self) -> dict[str, list[ChangedRow]]:
        if self._ranked_by is None:
            return {}
        name, gains = self._ranked_by.name, self._gains()
        worst_first = [int(number) for number in np.argsort(gains, kind="stable") if not np.isnan(gains[number])]
        if not self._baseline:
            return {f"Rows, the worst {name} first": [self._changed_row(number) for number in worst_first]}
        return {
            f"Worse {name}": [self._changed_row(number) for number in worst_first if gains[number] < 0],
            f"Better {name}": [self._changed_row(number) for number in reversed(worst_first) if gains[number] > 0],
        }

    def _changed_row(self, number: int) -> ChangedRow:
        metric = self._ranked_by
        assert metric is not None
        measurements = [each[metric.name] for each in (self._theirs, self._ours) if each]
        values = [format_value(np.asarray(each.by_row)[number], metric) for each in measurements]
        return ChangedRow(self._examples[number], self._baseline[number] if self._baseline else None, values)


def write_records(path: str | os.PathLike[str], records: Iterable[dict[str, Any]]) -> Path:
    return write_text(path, "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def prediction_record(example: Example) -> dict[str, Any]:
    """Return an example as a line of a file of predictions."""
    record = {"id": example.id, "reference": example.reference, "prediction": example.prediction}
    return {"id": example.id, "question": example.question} | record if example.question else record


def _figures(estimates: dict[str, Estimate]) -> dict[str, Any]:
    return {
        "metrics": {name: each.value for name, each in estimates.items()},
        "intervals": {name: [each.low, each.high] for name, each in estimates.items()},
    }


def _cells(metric: Metric, section: Section) -> list[str]:
    compared = section.comparisons.get(metric.name)
    if compared is None:
        return [_with_interval(section.estimates[metric.name], metric)]
    return [
        _with_interval(compared.model, metric),
        _with_interval(compared.baseline, metric),
        _with_interval(compared.difference, metric, sign="+"),
        "-" if np.isnan(compared.p_value) else f"{compared.p_value:.3f}",
    ]


def _with_interval(figure: Estimate, metric: Metric, sign: str = "") -> str:
    value, low, high = (format_value(each, metric, sign) for each in figure)
    return value if np.isnan(figure.low) else f"{value} [{low}, {high}]"
