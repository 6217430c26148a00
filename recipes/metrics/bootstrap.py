"""How far a metric might move with other rows of the same kind: percentile intervals of the bootstrap."""

from typing import NamedTuple

import numpy as np

from polycorpus.recipes.metrics.base import Measurement

_TAILS = (2.5, 97.5)  # in percent


class Estimate(NamedTuple):
    """A value with its 95% interval. What is undefined is NaN."""

    value: float
    low: float
    high: float


class Comparison(NamedTuple):
    """A metric of a model and of its baseline, on the same rows."""

    model: Estimate
    baseline: Estimate
    difference: Estimate  # the model's minus the baseline's
    p_value: float  # two-sided, of there being no difference


def estimate(measurement: Measurement, rows: np.ndarray) -> Estimate:
    return _estimate(measurement.value(rows), _resampled(measurement, rows))


def compare(model: Measurement, baseline: Measurement, rows: np.ndarray) -> Comparison:
    """Compare two models on the same resamples, so that a row that is hard for both does not widen the interval."""
    ours, theirs = model.value(rows), baseline.value(rows)
    our_draws, their_draws = _resampled(model, rows), _resampled(baseline, rows)
    differences = our_draws - their_draws
    difference = _estimate(ours - theirs, differences)
    p_value = np.nan
    if not np.isnan(difference.low):
        rarer_side = min((differences <= 0).sum(), (differences >= 0).sum())
        p_value = min(1.0, float(2 * (rarer_side + 1) / (np.isfinite(differences).sum() + 1)))
    return Comparison(_estimate(ours, our_draws), _estimate(theirs, their_draws), difference, p_value)


def _resampled(measurement: Measurement, rows: np.ndarray) -> np.ndarray:
    """Return the metric on each resample. The same rows always give the same resamples, and one row gives none."""
    random = np.random.default_rng(0)
    count = measurement.resamples if len(rows) > 1 else 0
    return np.array([measurement.value(random.choice(rows, len(rows))) for _ in range(count)])


def _estimate(value: float, draws: np.ndarray) -> Estimate:
    defined = draws[np.isfinite(draws)]
    if np.isnan(value) or not len(defined):
        return Estimate(value, np.nan, np.nan)
    low, high = np.percentile(defined, _TAILS).tolist()
    return Estimate(value, low, high)
