"""Where in its region a peak's summit lies."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Literal

from polycorpus.builders.dna.conventions import first_position
from polycorpus.builders.dna.coordinates import coordinate
from polycorpus.builders.dna.layouts.base import Rows
from polycorpus.builders.dna.spans import Span, span_of
from polycorpus.builders.formats.tables.columns import first_present
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.reports import Question, Skip

_OFFSETS = ("summit_offset", "rel_summit", "relative_summit")
_POSITIONS = ("summit_position", "absolute_summit")
_EITHER = ("summit", "peak_summit", "summit_pos")
SUMMIT_COLUMNS = {
    "peak": ("peak",),
    "summit_offset": _OFFSETS,
    "summit_position": (*_POSITIONS, "abs_summit", "maxsignalregion", *_EITHER),
}
_ALL_COLUMNS = tuple(chain.from_iterable(SUMMIT_COLUMNS.values()))
_NO_SUMMIT = ("", ".", "-1", "-1.0", "NA")
_STRETCH = re.compile(r".+:(\d{1,18})-(\d{1,18})")
_ROWS_TRIED = 1000

Counting = Literal["offset", "position"]


def summit_counting(rows: Rows) -> tuple[Counting | None, Iterator[TableRow | Skip]]:
    """Return whether a `summit` column counts from the region's start or the chromosome's, and the rows again.

    Where the first rows fit both, the rows begin with a question.
    """
    seen: list[TableRow | Skip] = []
    unclear: TableRow | None = None
    for row in rows:
        seen.append(row)
        if isinstance(row, TableRow):
            if first_present(_EITHER, row.header) is None:
                break
            fitting = _fitting(row)
            if len(fitting) == 1:
                return fitting[0], chain(seen, rows)
            if fitting and span_of(row)[0] > 0:
                unclear = unclear or row
        if len(seen) == _ROWS_TRIED:
            break
    if unclear is not None:
        name = unclear.header[first_present(_EITHER, unclear.header) or ""]
        fix = (
            f'{name}={unclear.text(*_EITHER)} fits the region either way; pass columns={{"summit_offset": "{name}"}} '
            f'if it counts from the region\'s start, or else columns={{"summit_position": "{name}"}}'
        )
        seen.insert(0, Question(unclear.place, "summits that may be offsets or positions", fix))
    return None, chain(seen, rows)


def summit_of(row: TableRow, span: Span, counting: Counting | None) -> int | None:
    """Return the summit's 0-based position, or None if the row gives none. Raises `BadRecord`."""
    column = _summit_column(row)
    if column is None:
        return None
    start, end = span
    stretch = _STRETCH.fullmatch(row.text(column)) if column == "maxsignalregion" else None
    if stretch:  # SEACR's stretch of the highest signal
        summit = (int(stretch[1]) + int(stretch[2])) // 2
    elif column == "abs_summit":  # MACS counts from 1
        summit = _number(row, column) - 1
    elif column == "peak" or column in _OFFSETS:
        summit = start + _number(row, column)
    elif column in _POSITIONS or counting == "position":
        summit = _number(row, column) - first_position(row)
    else:
        summit = start + max(_number(row, column) - first_position(row), 0)
    if not start <= summit <= end:
        detail = f"{column}={row.text(column)} is no place in a region of {end - start} bases that starts at {start}"
        raise InvalidRecord("summit outside its region", detail, row.place)
    return summit


def _summit_column(row: TableRow) -> str | None:
    for name in _ALL_COLUMNS:
        if name not in row.cells or row.text(name) in _NO_SUMMIT:
            continue
        if name != "peak" or _is_peak_a_summit(row):
            return name
    return None


def _is_peak_a_summit(row: TableRow) -> bool:
    """Outside narrowPeak's columns, and unless `columns=` has named it so, `peak` may be the peak's number."""
    header = row.header
    return "signalvalue" in header or header["peak"].lower() != "peak" or list(header)[9:10] == ["peak"]


def _number(row: TableRow, column: str) -> int:
    return coordinate(row, column) or 0


def _fitting(row: TableRow) -> list[Counting]:
    """Return the readings under which the row's summit lies in its region."""
    try:
        start, end = span_of(row)
        value = coordinate(row, *_EITHER)
    except BadRecord:
        return []
    fitting: list[Counting] = []
    if value is not None and value <= end - start:
        fitting.append("offset")
    if value is not None and start <= value <= end:
        fitting.append("position")
    return fitting
