"""Changing a waveform's rate."""

import math
from fractions import Fraction
from functools import lru_cache

import torch
from torchaudio.transforms import Resample

# The filter bank holds about (old rate x new rate) / gcd^2 weights: 4 GB from 44,101 Hz to 24,000 Hz.
_MAX_RATIO_TERM = 2000


def resample(samples: torch.Tensor, old_rate: int, new_rate: int) -> torch.Tensor:
    """Return float32 [..., time] at the new rate, on the same device, by torchaudio's default windowed sinc."""
    if old_rate == new_rate:
        return samples
    length = math.ceil(samples.shape[-1] * Fraction(new_rate, old_rate))
    return _resampler(old_rate, new_rate, samples.device)(samples)[..., :length]


@lru_cache(maxsize=16)
def _resampler(old_rate: int, new_rate: int, device: torch.device) -> Resample:
    # Exact for all the usual rates. An odd one is approximated, to within 1 part in 4,000.
    low, high = Fraction(*sorted((old_rate, new_rate))).limit_denominator(_MAX_RATIO_TERM).as_integer_ratio()
    return (Resample(low, high) if old_rate < new_rate else Resample(high, low)).to(device)
