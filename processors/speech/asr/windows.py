"""A row's clips, laid into the windows that a recogniser hears."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

_ROUNDING_SECONDS = 0.02  # by which the times of two segments may overlap when their sound does not


class Segment(NamedTuple):
    turn: int  # its place in the row
    samples: np.ndarray  # [time], at the model's rate
    start: float | None  # seconds into the recording that it was cut from
    labels: list[int]  # of its text alone


@dataclass
class Window:
    segments: list[Segment] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)  # the first sample of each

    @property
    def length(self) -> int:
        return self.offsets[-1] + len(self.segments[-1].samples)

    def samples(self) -> np.ndarray:
        """Return the window's sound. Pauses are silent: what the recording holds there has no transcript."""
        joined = np.zeros(self.length, np.float32)
        for segment, offset in zip(self.segments, self.offsets, strict=True):
            joined[offset : offset + len(segment.samples)] = segment.samples
        return joined

    def offset_for(self, segment: Segment, rate: int) -> int | None:
        """Return where the segment would start, or None if it overlaps the last or a turn between them is left out."""
        first, last = self.segments[0], self.segments[-1]
        if segment.turn != last.turn + 1 or (segment.start is None) != (first.start is None):
            return None
        if segment.start is None or first.start is None:
            return self.length
        offset = round((segment.start - first.start) * rate)
        return max(offset, self.length) if offset >= self.length - _ROUNDING_SECONDS * rate else None


def fill_windows(
    segments: Iterable[Segment], rate: int, max_samples: int, max_labels: int, marks: int
) -> Iterator[Window]:
    """Yield windows of neighbouring segments, as many as fit. Each must fit alone, with its `marks` more labels.

    >>> segments = [Segment(turn, np.ones(4), start, [7]) for turn, start in enumerate([5.0, 11.0, 16.0])]
    >>> [window.offsets for window in fill_windows(segments, 1, 12, 9, marks=2)]
    [[0, 6], [0]]
    """
    window = Window()
    labels = 0
    for segment in segments:
        offset = window.offset_for(segment, rate) if window.segments else 0
        count = len(segment.labels) + marks
        if offset is None or offset + len(segment.samples) > max_samples or labels + count > max_labels:
            yield window
            window = Window()
            labels = offset = 0
        window.segments.append(segment)
        window.offsets.append(offset)
        labels += count
    if window.segments:
        yield window
