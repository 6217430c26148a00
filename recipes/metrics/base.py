"""What every metric takes, and what it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Example:
    """A row's right answer, beside the model's."""

    id: str
    reference: Any  # a text, a class's name or number, or a list of targets
    prediction: Any
    accepted: Sequence[str] = ()  # every right text, once for each annotator who gave it; by default the reference
    question: str = ""
    choices: Sequence[str] = ()  # each spelled as an answer; by default those that the question lists
    language: str | None = None
    label: Any = None  # the reference in numbers
    scores: Any = None  # the prediction in numbers, such as the probability of each class
    group: str | None = None
    picture: Callable[[], Any] | None = None  # gives the cell of the row's first image

    @property
    def references(self) -> Sequence[str]:
        return self.accepted or [self.reference]


class Measurement(NamedTuple):
    """A metric on a list of examples, ready to be computed for a group or a resample of them."""

    value: Callable[[np.ndarray], float]  # from the numbers of the examples, which may repeat
    by_row: np.ndarray | None = None  # None where a single example has no value, as for AUROC
    resamples: int = 1000  # for its bootstrap interval


class Metric(NamedTuple):
    name: str
    measure: Callable[[Sequence[Example]], Measurement]
    higher_is_better: bool = True
    is_share: bool = True  # shown as a percentage


def mean_of(values: ArrayLike) -> Measurement:
    """Return the measurement that averages the examples' values, and leaves out those that are NaN."""
    numbers = np.asarray(values, float)
    is_known = ~np.isnan(numbers)
    return ratio_of(np.where(is_known, numbers, 0), is_known)._replace(by_row=numbers)


def ratio_of(numerators: ArrayLike, denominators: ArrayLike) -> Measurement:
    """Return the measurement that divides two sums, such as all the errors by all the words.

    >>> ratio_of([1, 0], [1, 3]).value(np.array([0, 1]))
    0.25
    """
    above, below = np.asarray(numerators, float), np.asarray(denominators, float)

    def value(rows: np.ndarray) -> float:
        total = below[rows].sum()
        return float(above[rows].sum() / total) if total else np.nan

    return Measurement(value, above / np.where(below > 0, below, 1))
