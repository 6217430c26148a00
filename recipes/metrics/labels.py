"""Metrics of classes, of numbers and of variant scores. Each is a mean over the labels for which it is defined."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from polycorpus.recipes.metrics.base import Example, Measurement, Metric, ratio_of
from polycorpus.training.label_metrics import auprc, auroc, mcc, pearson, spearman

Columns = tuple[np.ndarray, np.ndarray]  # labels and scores, each with a row for each example and a column a label

_RESAMPLES = 200  # each takes a sort of every column, where most metrics take a sum


def _arrays(examples: Sequence[Example]) -> Columns:
    labels = np.array([example.label for example in examples], float)
    scores = np.array([example.scores for example in examples], float)
    return labels.reshape(len(examples), -1), scores.reshape(len(examples), -1)


def _decisions(examples: Sequence[Example]) -> Columns:
    """Return the right classes and the chosen ones; with several labels a row, whether each label holds."""
    labels, probabilities = _arrays(examples)
    if labels.shape == probabilities.shape:
        return labels >= 0.5, probabilities > 0.5
    return labels, probabilities.argmax(1, keepdims=True)


def _one_against_rest(examples: Sequence[Example]) -> Columns:
    """Return whether each class holds, and its score. Of two classes, only the second is needed."""
    labels, scores = _arrays(examples)
    if labels.shape == scores.shape:
        return labels >= 0.5, scores
    first = 1 if scores.shape[1] == 2 else 0
    return labels == np.arange(first, scores.shape[1]), scores[:, first:]


def _by_column(
    function: Callable[[np.ndarray, np.ndarray], float],
    columns: Callable[[Sequence[Example]], Columns],
    examples: Sequence[Example],
) -> Measurement:
    labels, scores = columns(examples)

    def value(rows: np.ndarray) -> float:
        values = np.array(list(map(function, labels[rows].T, scores[rows].T)))
        defined = values[~np.isnan(values)]  # a rare label may be absent
        return float(defined.mean()) if len(defined) else np.nan

    return Measurement(value, resamples=_RESAMPLES)


def _accuracy(examples: Sequence[Example]) -> Measurement:
    labels, chosen = _decisions(examples)
    return ratio_of((labels == chosen).mean(1), np.ones(len(examples)))


def _squared_error(examples: Sequence[Example]) -> Measurement:
    labels, scores = _arrays(examples)
    return ratio_of(np.square(labels - scores).mean(1), np.ones(len(examples)))


RANKING_METRICS = [
    Metric(function.__name__, partial(_by_column, function, _one_against_rest), is_share=False)
    for function in (auprc, auroc)
]
CORRELATION_METRICS = [
    Metric(function.__name__, partial(_by_column, function, _arrays), is_share=False)
    for function in (pearson, spearman)
]
CLASSIFICATION_METRICS = [
    Metric("accuracy", _accuracy),
    Metric("mcc", partial(_by_column, mcc, _decisions), is_share=False),
    *RANKING_METRICS,
]
REGRESSION_METRICS = [*CORRELATION_METRICS, Metric("mse", _squared_error, higher_is_better=False, is_share=False)]
