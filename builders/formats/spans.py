"""The cells of a table's row that choose a stretch, or a channel, of its audio."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TypeVar

from polycorpus.builders.formats.cue import clock_seconds
from polycorpus.builders.formats.tables.columns import first_present
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord
from polycorpus.reports import Question

_UNITS = ("_s", "_sec", "_secs", "_seconds", "_ms", "_time_ms", "_time_s", "_time_sec", "_time_seconds")
_SAMPLES = ("_sample", "_samples")
START = (
    *("start", "start_time", "offset", "begin", "begin_time", "starttime", "start_timestamp", "segment_start"),
    *(f"{name}{unit}" for name in ("start", "begin", "offset") for unit in (*_UNITS, *_SAMPLES)),
)
END = (
    *("end", "end_time", "stop", "stop_time", "endtime", "end_timestamp", "segment_end"),
    *(f"{name}{unit}" for name in ("end", "stop") for unit in (*_UNITS, *_SAMPLES)),
)
DURATION = ("duration", *(f"duration{unit}" for unit in _UNITS))
CHANNELS_FROM_0 = ("channel_index", "channel_selector")
CHANNEL = ("channel", "channel_id", "audio_channel", *CHANNELS_FROM_0)
_START_KEYS, _END_KEYS, _DURATION_KEYS = frozenset(START), frozenset(END), frozenset(DURATION)
_TICKS_A_SECOND = (1000, 8000, 11_025, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 96_000)
_ROUNDING = 0.011  # seconds by which a duration may differ from its range
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_LIKE_A_TIME = {
    "start": re.compile(
        r"(?:^|_)(?:start|begin|beg|onset|offset|from|t0|tmin|xmin|timestamps?)(?:$|[_\W]|time|sample)"
    ),
    "end": re.compile(r"(?:^|_)(?:end|stop|finish|to|until|t1|tmax|xmax)(?:$|[_\W]|time|sample)"),
}
_A_TIME = re.compile(r"[\[(]?[\d.,:\s-]*\d[\])s]?")
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_ALL_CHANNELS = ("both", "all", "mix", "mixed", "mono", "stereo", "average")
_CHANNEL_NUMBER = re.compile(r"(?:ch(?:an(?:nel)?)?[ _-]?|\[)?(\d{1,2})(?:\.0|\])?", re.IGNORECASE)


@dataclass(slots=True)
class AudioSpan:
    """A stretch of the audio of this name, or all of it."""

    name: str
    _: KW_ONLY
    start: float = 0.0
    end: float | None = None
    is_half_range: bool = False  # its row gives only one end of it
    stated: float | None = None  # the seconds that its manifest gives for the whole file

    @property
    def is_segment(self) -> bool:
        return bool(self.start) or self.end is not None


SpanT = TypeVar("SpanT", bound=AudioSpan)


def read_span(
    clip: SpanT, row: TableRow, *, is_cut_elsewhere: bool, sample_rate: Callable[[SpanT], int] | None = None
) -> None:
    """Set the clip's times. A duration with no start is that of the whole file, unless other rows cut the file.

    Args:
        clip: The row's clip.
        row: The row, whose nested times have been made cells of its own.
        is_cut_elsewhere: Whether other rows give starts in the same file.
        sample_rate: Tells a clip's rate, for times that count samples.
    """
    start, end = _range(row, partial(sample_rate, clip) if sample_rate else None)
    if start is None and end is None and not is_cut_elsewhere:
        clip.stated = stated_seconds(row)
        return
    clip.start, clip.end = start or 0.0, end
    duration = _seconds(row, DURATION) if end is None else None
    if duration is not None:
        clip.end = clip.start + duration
    clip.is_half_range = (start is None and end is not None) or (bool(start) and clip.end is None)
    if clip.start < 0 or (clip.end is not None and clip.end <= clip.start):
        raise BadRecord("impossible segment", f"start={clip.start:g} s, end={clip.end} s at {row.place}", clip.name)


def stated_seconds(row: TableRow) -> float | None:
    """Return the length that a row gives its clip, if it gives one that can be read."""
    try:
        start, end = _range(row, None)
        return _seconds(row, DURATION) if start is None or end is None else end - start
    except BadRecord:
        return None


def written_range(row: TableRow) -> tuple[float | None, float | None]:
    """Return the start and the end in seconds, or in samples where their columns count those."""
    return _seconds(row, START, lambda: 1), _seconds(row, END, lambda: 1)


def time_like_keys(cells: Mapping[str, object], read: Set[str | None] = frozenset()) -> dict[str, str]:
    """Return the key that may be the "start", and the one that may be the "end", among those that are not `read`."""
    return {
        role: key
        for key, cell in cells.items()
        for role, pattern in _LIKE_A_TIME.items()
        if key not in read and pattern.search(key) and _is_time(cell)
    }


def span_questions(row: TableRow, holders: Iterable[str] = ()) -> Iterator[Question]:
    """Ask about unread columns that look like times. `holders` are those whose nested times are read."""
    has = {"start": first_present(START, row.header), "end": first_present(END, row.header)}
    read = {*has.values(), first_present(DURATION, row.header), *holders}
    unread = {role: row.header[key] for role, key in time_like_keys(row.cells, read).items()}
    if has["start"] and has["start"].startswith("offset") and "start" in unread:  # as in onset and offset
        unread["end"] = row.header[has["start"]]
    elif all(has.values()):
        unread = {}
    if unread:
        pairs = ", ".join(f'"{role}": "{name}"' for role, name in unread.items())
        fix = f"if they are seconds in the audio file, pass columns={{{pairs}}}"
        names = tuple(name for name in unread.values() if name != row.header.get(has["start"] or ""))
        fix += f"; else keep_columns={json.dumps(names, ensure_ascii=False)}"
        yield Question(row.place, "times that are not read", fix, columns=names)


def _is_time(cell: object) -> bool:
    if isinstance(cell, bytes | dict):
        return False
    text = str(cell)[:40]
    return bool(_A_TIME.fullmatch(text)) and text.count("-") < 2  # a date has two


def channel_numbers(cells: Iterable[str]) -> dict[str, int]:
    """Return the channel for each cell of a `channel` column; empty where the column is about something else.

    >>> channel_numbers(["A", "B"]), channel_numbers(["1", "2"]), channel_numbers(["BBC"])
    ({'A': 0, 'B': 1}, {'1': 0, '2': 1}, {})
    """
    cells = dict.fromkeys(cell for cell in cells if cell and cell.lower() not in _ALL_CHANNELS)
    if all(cell.lower() in _SIDES for cell in cells):
        return {cell: _SIDES[cell.lower()] for cell in cells}
    numbers = {cell: number for cell in cells if (number := written_channel(cell)) is not None}
    if len(numbers) < len(cells):
        return {}
    first = min(1, *numbers.values())
    return {cell: number - first for cell, number in numbers.items()}


def written_channel(cell: str) -> int | None:
    """Return the number in a cell such as "1", "ch1" or "[1]"."""
    match = _CHANNEL_NUMBER.fullmatch(cell)
    return int(match[1]) if match else None


def _range(row: TableRow, sample_rate: Callable[[], int] | None) -> tuple[float | None, float | None]:
    """Return the start and the end in seconds. A duration beside them may show that they count something else."""
    if _START_KEYS.isdisjoint(row.cells) and _END_KEYS.isdisjoint(row.cells):
        return None, None
    start, end = _seconds(row, START, sample_rate), _seconds(row, END, sample_rate)
    if start is None or end is None or _DURATION_KEYS.isdisjoint(row.cells) or end - start < 50:
        return start, end
    duration, length = _seconds(row, DURATION) or 0.0, end - start
    ticks = min(_TICKS_A_SECOND, key=lambda ticks: abs(length / ticks - duration))
    if duration and abs(length / ticks - duration) <= _ROUNDING:
        return start / ticks, end / ticks
    return start, end


def _seconds(row: TableRow, names: tuple[str, ...], sample_rate: Callable[[], int] | None = None) -> float | None:
    name = next((name for name in names if name in row.cells and row.get(name) is not None), None)
    if name is None:
        return None
    value = row.cells[name]
    clock = _CLOCK.fullmatch(value) if isinstance(value, str) else None
    if clock:
        return clock_seconds(*clock.group(1, 2, 3))
    if name.endswith(_SAMPLES):
        rate = row.number("sampling_rate", "sample_rate") or (sample_rate and sample_rate())
        if not rate:
            raise BadRecord("times in samples", f"`{name}` needs a `sampling_rate` beside it", row.place)
        return (row.number(name) or 0.0) / rate
    return (row.number(name) or 0.0) / (1000 if name.endswith("_ms") else 1)
