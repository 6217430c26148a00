"""The cells of a table's row that choose a stretch, or a channel, of its audio."""

import json
import re
from collections.abc import Iterable, Iterator

from polycorpus.builders.formats.tables.columns import first_present
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.cues import clock_seconds
from polycorpus.builders.speech.turns import Clip
from polycorpus.errors import BadRecord
from polycorpus.reports import Question

_UNITS = ("_s", "_sec", "_secs", "_seconds", "_ms", "_time_ms")
START = ("start", "start_time", "offset", "begin", "begin_time", "starttime", *(f"start{unit}" for unit in _UNITS))
END = ("end", "end_time", "stop", "stop_time", "endtime", *(f"end{unit}" for unit in _UNITS))
DURATION = ("duration", *(f"duration{unit}" for unit in _UNITS))
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_LIKE_A_TIME = {
    "start": re.compile(
        r"(?:^|_)(?:start|begin|beg|onset|offset|from|t0|tmin|xmin|timestamps?)(?:$|[_\W]|time|sample)"
    ),
    "end": re.compile(r"(?:^|_)(?:end|stop|finish|to|until|t1|tmax|xmax)(?:$|[_\W]|time|sample)"),
}
_A_TIME = re.compile(r"[\[(]?[\d.,:\s-]*\d[\])s]?")
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}


def read_span(clip: Clip, row: TableRow, *, is_cut_elsewhere: bool) -> None:
    """Set the clip's times. A duration with no start is that of the whole file, unless other rows cut the file."""
    start, end = _seconds(row, START), _seconds(row, END)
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
        start, end = _seconds(row, START), _seconds(row, END)
        return _seconds(row, DURATION) if start is None or end is None else end - start
    except BadRecord:
        return None


def span_questions(row: TableRow) -> Iterator[Question]:
    """Ask about unread columns that look like times."""
    has = {"start": first_present(START, row.header), "end": first_present(END, row.header)}
    read = {*has.values(), first_present(DURATION, row.header)}
    unread = {
        role: row.header[key]
        for key, cell in row.cells.items()
        for role, pattern in _LIKE_A_TIME.items()
        if key not in read and pattern.search(key) and _is_time(cell)
    }
    if has["start"] == "offset" and "start" in unread:  # as in onset and offset
        unread["end"] = row.header["offset"]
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
    cells = dict.fromkeys(filter(None, cells))
    if all(cell.lower() in _SIDES for cell in cells):
        return {cell: _SIDES[cell.lower()] for cell in cells}
    if not all(re.fullmatch(r"\d{1,2}(?:\.0)?", cell) for cell in cells):
        return {}
    first = min(1, *(int(float(cell)) for cell in cells))
    return {cell: int(float(cell)) - first for cell in cells}


def _seconds(row: TableRow, names: tuple[str, ...]) -> float | None:
    name = next((name for name in names if name in row.cells and row.get(name) is not None), None)
    if name is None:
        return None
    value = row.cells[name]
    clock = _CLOCK.fullmatch(value) if isinstance(value, str) else None
    if clock:
        return clock_seconds(*clock.group(1, 2, 3))
    return (row.number(name) or 0.0) / (1000 if name.endswith("_ms") else 1)
