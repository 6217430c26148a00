"""Chromosomes and positions, as tables write them."""

import re

from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord

CHROMOSOME_COLUMNS = ("chrom", "chromosome", "chr")
MAX_BASES = 2**31 - 1  # in a chromosome: coordinates are int32, as in BAM
# As pandas ("12.0") and R ("1e+05") write them. A spreadsheet's "1.2E+08" has lost digits; "1.000" is ambiguous.
_POSITION = re.compile(r"\d{1,18}(?:[.,]0)?|\d(?:\.\d+)?e\+\d\d")


def parse_position(text: str) -> int | None:
    """Return the whole number that the text spells, if it surely spells one.

    >>> [parse_position(text) for text in ("12", "12.0", "1e+05", "1.2E+08", "1.000", "-1")]
    [12, 12, 100000, None, None, None]
    """
    if not _POSITION.fullmatch(text):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() else None


def coordinate(row: TableRow, *names: str) -> int | None:
    """Return the position in the first of these columns that is not blank, or None. Raises `BadRecord`."""
    cell = row.get(*names)
    if cell is None:
        return None
    value = cell if type(cell) is int else parse_position(row.text(*names))
    if value is None or not 0 <= value <= MAX_BASES:
        row.number(*names)  # has the better message for what is no number at all
        detail = f"{names[0]}={cell!r} must be a whole number from 0 to {MAX_BASES}, in plain digits"
        raise BadRecord("not a position", detail, row.place)
    return value
