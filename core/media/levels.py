"""How loud a recording is, and how much of it is clipped."""

from typing import NamedTuple

import numpy as np

FULL_SCALE = 0.99  # not 1: resampling and lossy codecs ripple a flat top


class Levels(NamedTuple):
    """The field names are the columns of a processed speech row, which holds no samples to measure."""

    peak: float  # half the swing, so that a constant offset counts as silence
    clipped: float  # the share of samples at full scale


def measure_levels(samples: np.ndarray) -> Levels:
    """Return the levels of `[channels, time]`.

    >>> measure_levels(np.array([[0.0, 1.0, -0.5, 0.25]]))
    Levels(peak=0.75, clipped=0.25)
    """
    low, high = samples.min(axis=1), samples.max(axis=1)
    loud = max(high.max(), -low.min()) >= FULL_SCALE
    clipped = np.count_nonzero(samples >= FULL_SCALE) + np.count_nonzero(samples <= -FULL_SCALE) if loud else 0
    return Levels(float((high - low).max()) / 2, float(clipped / samples.size))
