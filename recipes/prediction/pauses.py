"""Cutting a long recording into windows, at its pauses."""

from collections.abc import Iterable, Iterator

import numpy as np

from polycorpus.media.audio import Waveform

_STEP_SECONDS = 0.02
_PAUSE_STEPS = 15  # a pause is the quietest stretch of so many steps, which is longer than the silence before a "p"


def cut_at_pauses(stretches: Iterable[Waveform], seconds: float) -> Iterator[Waveform]:
    """Yield mono windows of at most `seconds` that together hold every sample. About one window is in memory at a time.

    Each cut is at the quietest place in the second half of what would fit.

    >>> loud, quiet = np.ones((1, 7000), np.float32), np.zeros((1, 300), np.float32)
    >>> [window.duration for window in cut_at_pauses([Waveform(each, 1000) for each in (loud, quiet, loud)], 10)]
    [7.15, 7.15]
    """
    held: list[np.ndarray] = []
    count = rate = 0
    for stretch in stretches:
        rate = stretch.rate
        held.append(stretch.mono().samples[0])
        count += len(held[-1])
        limit = int(seconds * rate)
        if count <= limit:
            continue
        samples = np.concatenate(held)
        while len(samples) > limit:
            cut = limit // 2 + _quietest(samples[limit // 2 : limit], rate)
            yield Waveform(samples[None, :cut], rate)
            samples = samples[cut:]
        held, count = [samples], len(samples)
    if count:
        yield Waveform(np.concatenate(held)[None], rate)


def _quietest(samples: np.ndarray, rate: int) -> int:
    """Return a sample in the quietest stretch: in its quietest step, which among equals is the nearest its middle."""
    step = round(_STEP_SECONDS * rate)
    powers = np.square(samples[: len(samples) // step * step]).reshape(-1, step).sum(1)
    width = min(_PAUSE_STEPS, len(powers))
    first = int(np.convolve(powers, np.ones(width), "valid").argmin())
    quietest = min(range(first, first + width), key=lambda each: (powers[each], abs(each - first - width // 2)))
    return quietest * step + step // 2
