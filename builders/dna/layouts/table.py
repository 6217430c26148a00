"""Tables with a `seq` column."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.dna.labels import LABEL_COLUMNS
from polycorpus.builders.dna.layouts.genomes import MAX_BASES
from polycorpus.builders.formats.tables.table import Made, TableRow, map_rows, read_table
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Skip

CHROMOSOME_COLUMNS = ("chrom", "chromosome", "chr")
_SEQUENCE_COLUMNS = ("seq", "sequence")
COLUMNS = {"seq": _SEQUENCE_COLUMNS, "chrom": CHROMOSOME_COLUMNS, "start": ("start",), "end": ("end",), "id": ("id",)}
# As pandas ("12.0") and R ("1e+05") write them. A spreadsheet's "1.2E+08" has lost digits; "1.000" is ambiguous.
_POSITION = re.compile(r"\d{1,18}(?:[.,]0)?|\d(?:\.\d+)?e\+\d\d")


class Listed(NamedTuple):
    """One row. Without coordinates, it counts as a sequence of its own that starts at 0."""

    place: str
    id: str
    name: str | None  # of its chromosome
    start: int
    end: int
    located: bool
    sequence: str
    row: Any  # its `TableRow`, which no worker gets


def read_sequences(file: File, more: Iterable[str]) -> Iterator[Listed | Skip]:
    """`more` names further columns to read."""
    columns = {*more, *LABEL_COLUMNS, *(name for names in COLUMNS.values() for name in names)}
    rows = read_table(file, lambda names: not names.isdisjoint(_SEQUENCE_COLUMNS), columns=columns)
    return map_rows(rows, _listed)


def until_broken(file: File, read: Callable[[File], Iterator[Made]]) -> Iterator[Made | Skip]:
    """What `read` gives, and then a skip if the rest of the file cannot be read."""
    try:
        yield from read(file)
    except TransientError:
        raise
    except BadRecord as error:
        yield as_skip(error, file.name)


def parse_position(text: str) -> int | None:
    """
    >>> [parse_position(text) for text in ("12", "12.0", "1e+05", "1.2E+08", "1.000", "-1")]
    [12, 12, 100000, None, None, None]
    """
    if _POSITION.fullmatch(text) and (value := float(text.replace(",", "."))).is_integer():
        return int(value)
    return None


def coordinate(row: TableRow, *names: str) -> int | None:
    if row.get(*names) is None:
        return None
    value = parse_position(row.text(*names))
    if value is None or value > MAX_BASES:
        row.number(*names)  # has the better message for what is no number at all
        detail = f"{names[0]}={row.get(*names)!r} must be a whole number from 0 to {MAX_BASES}, in plain digits"
        raise BadRecord("not a position", detail, row.place)
    return value


def _listed(row: TableRow) -> Listed:
    sequence = row.get(*_SEQUENCE_COLUMNS)
    if not isinstance(sequence, str | None):
        raise BadRecord("malformed record", f"`seq` must be text, not {type(sequence).__name__}", row.place)
    sequence = "".join((sequence or "").split())
    if not sequence:
        raise BadRecord("empty sequence", source=row.place)
    name, given_id, start = row.text(*CHROMOSOME_COLUMNS), row.text("id"), coordinate(row, "start")
    end = coordinate(row, "end") or (start or 0) + len(sequence)
    if (start or 0) + len(sequence) > MAX_BASES:
        raise BadRecord("not a position", f"the sequence ends past {MAX_BASES}", row.place)
    located = bool(name) and start is not None
    start = max(0, end - len(sequence)) if start is None else start
    return Listed(row.place, given_id or row.place, name or given_id or None, start, end, located, sequence, row)
