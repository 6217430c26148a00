"""How much of each corpus a mix holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from datasets import Dataset

from polycorpus.errors import OptionError

_COLUMNS = {"rows": "id", "tokens": "length", "hours": "duration"}
_MOST_GROWTH = 100  # times the corpora's own size, unless `size` asks for it


@dataclass
class Shares:
    """The arguments of `mix` that decide each corpus's share, checked."""

    names: tuple[str, ...]
    weights: Mapping[str, float] | None
    by: str
    temperature: float | None
    size: float | None

    def __post_init__(self) -> None:
        if self.by not in _COLUMNS:
            raise OptionError(f'by must be "rows", "tokens" or "hours", not {self.by!r}.')
        for name, value in (("temperature", self.temperature), ("size", self.size)):
            if value is not None and not (_is_amount(value) and value):
                raise OptionError(f"{name} must be a number above 0, not {value!r}.")
        if self.weights is None:
            return
        if self.temperature is not None:
            raise OptionError("Give weights or a temperature, not both.")
        if not isinstance(self.weights, Mapping) or set(self.weights) != set(self.names):
            raise OptionError(f"weights must be a dict with a number for each of {', '.join(self.names)}.")
        if not all(map(_is_amount, self.weights.values())) or not any(self.weights.values()):
            raise OptionError(f"weights must be numbers from 0 up, and not all 0: got {dict(self.weights)}.")

    @property
    def are_set(self) -> bool:
        return (self.weights, self.temperature, self.size) != (None, None, None)

    def check_training_rows(self, training: Mapping[str, Any]) -> None:
        for name in self.names:
            is_empty = name not in training or (isinstance(training[name], Dataset) and not len(training[name]))
            if is_empty and self.are_set and (self.weights is None or self.weights[name]):
                raise OptionError(f"{name} has no train rows. To only evaluate on it, give it the weight 0.")

    def sizes_of(self, name: str, rows: Dataset) -> np.ndarray:
        """Return each row's size, in the unit of `by`."""
        if self.by == "rows" or not len(rows):
            return np.ones(len(rows))
        column = _COLUMNS[self.by]
        if column not in rows.column_names:
            raise self._unmeasured(name)
        cells = rows.select_columns(column).with_format("arrow")[:][column]
        sizes = cells.to_numpy().astype(np.float64)
        if cells.null_count or not sizes.sum() > 0:
            raise self._unmeasured(name)
        return sizes / 3600 if self.by == "hours" else sizes

    def size_of(self, name: str, row: Mapping[str, Any]) -> float:
        """Return the size of a stream's row. It is never 0, or such rows would be all that the stream gives."""
        size = 1 if self.by == "rows" else row.get(_COLUMNS[self.by])
        if size is None:
            raise self._unmeasured(name)
        return max(float(size), 0.01)

    def repeats(self, totals: Mapping[str, float]) -> dict[str, float]:
        """Return the number of passes over each corpus, given their sizes.

        >>> Shares(("a", "b"), {"a": 1, "b": 1}, "rows", None, None).repeats({"a": 10, "b": 4})
        {'a': 1.0, 'b': 2.5}
        """
        totals = {name: total for name, total in totals.items() if total}
        if not totals:
            return {}
        power, largest = 1 / (self.temperature or 1), max(totals.values())
        weights = self.weights or {name: (total / largest) ** power for name, total in totals.items()}
        rates = {name: weights[name] / sum(weights.values()) / total for name, total in totals.items()}
        size = self.size or 1 / min(rate for rate in rates.values() if rate)
        if self.size is None and size > _MOST_GROWTH * sum(totals.values()):
            raise OptionError(
                f"To leave no row out, this mix would be {size / sum(totals.values()):,.0f} times as large as its "
                f"corpora. Give size=, in {self.by}, or weights that are nearer to the corpora's sizes."
            )
        return {name: round(rate * size, 9) for name, rate in rates.items()}

    def for_streams(self) -> Mapping[str, float] | None:
        if self.temperature is not None or self.size is not None:
            raise OptionError("A stream's size is not known: give weights, and neither a temperature nor a size.")
        return self.weights

    def _unmeasured(self, name: str) -> OptionError:
        cure = "Give load_dataset a processor" if self.by == "tokens" else "Mix by rows or tokens"
        return OptionError(f"To mix by {self.by}, each row of {name} needs a `{_COLUMNS[self.by]}`. {cure}.")


def drawn_rows(sizes: np.ndarray, repeats: float, generator: np.random.Generator) -> np.ndarray:
    """Return whole passes, then drawn rows up to the nearest size. Row `i` of pass `n` is `n * len(sizes) + i`."""
    passes, order = int(repeats), generator.permutation(len(sizes))
    middles = np.cumsum(sizes[order]) - sizes[order] / 2
    count = int(np.searchsorted(middles, (repeats - passes) * sizes.sum()))
    rest = np.sort(order[: max(count, 0 < repeats < 1)])  # a corpus with a weight is never left out
    return np.concatenate([np.arange(passes * len(sizes)), passes * len(sizes) + rest])


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf
