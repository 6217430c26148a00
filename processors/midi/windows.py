"""Cutting a piece's tokens into rows."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from polycorpus.errors import BadRecord
from polycorpus.processors.midi.excerpts import Excerpts, Grammar
from polycorpus.protocol import Row

_MIN_ROOM = 4


def cut_at_bars(row: Row, lead: int, max_length: int, grammar: Grammar | None) -> Iterator[Row]:
    """Yield parts that each start with the row's `lead` control tokens, and with the metre and tempo in force."""
    if lead and max_length - lead < _MIN_ROOM:
        raise BadRecord("row longer than window", f"its {lead} control tokens leave no room; raise window")
    whole = np.asarray(row["input_ids"])
    bars = np.asarray(row["bar_starts"], np.int32) - lead
    excerpts = Excerpts(whole[lead:], grammar)
    for start, end, excerpt in _windows(excerpts, bars.tolist(), max_length - lead):
        own = bars[bars.searchsorted(start) : bars.searchsorted(end)]
        if start:
            own = excerpts.moved(own, start, end, excerpt)
        tokens = np.concatenate([whole[:lead], excerpt]) if lead else excerpt
        part = {"input_ids": tokens, "bar_starts": own + lead, "offset": start, "length": len(tokens)}
        if start:
            part["notes_left_out"] = 0  # the first part counts them all
        yield row | part


def _windows(excerpts: Excerpts, bar_starts: list[int], size: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield spans that cover the tokens once, each with its excerpt of at most `size` tokens.

    >>> [window[:2] for window in _windows(Excerpts(np.arange(20), None), [1, 5, 9, 17], 6)]
    [(0, 5), (5, 9), (9, 15), (15, 20)]
    """
    start = 0
    room = size
    while start < len(excerpts.ids):
        if room < 1:
            raise BadRecord("row longer than window", "the metre and tempo that start it leave no room; raise window")
        end = _end(excerpts, bar_starts, start, room)
        excerpt = excerpts.cut(start, end)
        if len(excerpt) > size:
            room = end - start - (len(excerpt) - size)
        else:
            yield start, end, excerpt
            start = end
            room = size


def _end(excerpts: Excerpts, bar_starts: list[int], start: int, room: int) -> int:
    """Return where to cut. Only a bar too long for `room` is cut inside, and there between its notes."""
    length = len(excerpts.ids)
    if length - start <= room:
        return length
    reach = max(min(start + room, length - 2), start + 1)  # a row of one token has nothing to predict
    last = bisect_right(bar_starts, reach) - 1
    if last >= 0 and bar_starts[last] > start + 1:
        return bar_starts[last]
    return excerpts.event_start(start + max(2, room // 2), reach)
