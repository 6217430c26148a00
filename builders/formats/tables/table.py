"""One reader for every kind of table: CSV and its relatives, JSON, JSON Lines and Parquet."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS, Columns
from polycorpus.builders.formats.tables.delimited import (
    HEADER_SEARCH_LINES,
    column_name,
    find_header,
    parse_cells,
    read_cells,
)
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES, read_json
from polycorpus.builders.formats.tables.parquet import read_parquet
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

NOT_THIS_TABLE = "table without the needed columns"
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", *JSON_SUFFIXES)
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_column_name = lru_cache(maxsize=1024)(column_name)

Made = TypeVar("Made")


class NotThisTable(BadRecord):
    """No header has the columns that the caller is after."""


@dataclass(slots=True)
class TableRow:
    place: str  # "metadata.csv:3", or "data.json#3" where there are no lines to count
    cells: dict[str, Any]  # by `column_name`; in a text table every cell is a string, so NA and 007 stay themselves
    decimal_comma: bool = False
    spelling: Mapping[str, str] | None = None  # the file's own name for each key, those of unread columns too
    is_text: bool = False

    @property
    def header(self) -> Mapping[str, str]:
        return self.spelling or dict(zip(self.cells, self.cells, strict=True))

    def get(self, *names: str) -> Any:
        """The first of these cells that is not blank, or None."""
        for name in names:
            value = self.cells.get(name)
            if value is not None and value != "" and value == value:
                return value
        return None

    def text(self, *names: str) -> str:
        value = self.get(*names)
        if isinstance(value, list | dict | bytes):
            raise BadRecord("malformed record", f"`{names[0]}` must be text", self.place)
        return "" if value is None else str(value).strip()

    def number(self, *names: str) -> float | None:
        value = self.get(*names)
        if isinstance(value, str) and "," in value:
            if _THOUSANDS_OR_DECIMALS.fullmatch(value) and not self.decimal_comma:
                detail = f"in {names[0]}={value!r} the comma may mark thousands or decimals; write it with a point"
                raise BadRecord("ambiguous number", detail, self.place)
            value = value.replace(",", ".")
        try:
            if value is None or math.isfinite(value := float(value)):
                return value
        except (TypeError, ValueError, OverflowError):
            pass
        raise BadRecord("not a number", f"{names[0]}={self.get(*names)!r}", self.place)


def read_table(
    file: File, is_header: Callable[[Set[str]], bool], *, columns: Set[str] | None = None, alone: bool = False
) -> Iterator[TableRow | Skip]:
    """The rows of `file`, in bounded memory. Raises `NotThisTable` unless `is_header` accepts its column names.

    `columns` may name the only ones needed, which spares reading Parquet's media. Those that the user's options
    need come too, unless `alone`.
    """
    naming: Columns = file.columns or Columns()
    if file.suffix == ".parquet":
        more = frozenset() if alone else naming.wanted
        wanted = None if columns is None or more is None else {*columns, *more, *SPLIT_COLUMNS}
        return _parquet_rows(file, naming, is_header, wanted)
    return _json_rows(file, is_header) if file.suffix in JSON_SUFFIXES else _delimited_rows(file, naming, is_header)


def object_row(value: Mapping[str, Any], place: str, file: File) -> TableRow:
    """A JSON object, or the like, as a row of `file`: under `columns=`, and with its keys in any letter case."""
    spelling = (file.columns or Columns()).spelling(tuple(map(str, value)))
    return TableRow(place, dict(zip(spelling, value.values(), strict=True)), spelling=spelling)


def map_rows(rows: Iterable[TableRow | Skip], make: Callable[[TableRow], Made]) -> Iterator[Made | Skip]:
    """What `make` gives for each row, or a `Skip` where it raises `BadRecord`."""
    for row in rows:
        if isinstance(row, Skip):
            yield row
            continue
        try:
            made = make(row)
            if isinstance(made, Record) and not made.rows:
                made.rows = (row,)
            yield made
        except BadRecord as error:
            yield as_skip(error, row.place)


def by_column_name(value: Mapping[str, Any]) -> dict[str, Any]:
    return {_column_name(name): cell for name, cell in value.items()}


def _unknown(file: File, found: Any) -> NotThisTable:
    return NotThisTable(NOT_THIS_TABLE, f"it has {str(found)[:200]}", file.name)


def _delimited_rows(file: File, naming: Columns, is_header: Callable[[Set[str]], bool]) -> Iterator[TableRow | Skip]:
    lines = file.lines()
    top = list(islice(lines, HEADER_SEARCH_LINES))
    try:
        listed = None if is_note(file) else naming.listed_header(top)
        header = listed or find_header(top, lambda names: is_header({*naming.keys(names)}))
    except BadRecord as error:
        raise error.at(file.name) from error
    if header is None or (listed and not is_header({*map(column_name, listed.columns)})):
        raise _unknown(file, repr(next((line.strip() for line in top if line.strip()), "")))
    line = "" if listed else top[header.line - 1]
    own = (parse_cells(line, header.separator) or line.split(header.separator))[: len(header.columns)]
    spelling = naming.spelling(tuple(own if [*map(column_name, own)] == header.columns else header.columns))
    names, comma = [*map(column_name, header.columns)], header.separator == ";"
    first_word = names[0].partition("_")[0]
    for number, cells in read_cells(chain(top, lines), header):
        place = f"{file.name}:{number}"
        if len(cells) > len(names):
            detail = f"{len(cells)} cells for {len(names)} columns; put quotes around text with a"
            yield Skip(place, "row with too many cells", f"{detail} {header.separator!r}")
        elif first_word not in cells[0].lower() or list(map(column_name, cells)) != names:  # else the header again
            yield TableRow(place, dict(zip(spelling, cells, strict=False)), comma, spelling, is_text=True)


def _json_rows(file: File, is_header: Callable[[Set[str]], bool]) -> Iterator[TableRow | Skip]:
    rows = (_json_row(entry, file) for entry in read_json(file))
    top = list(islice(rows, HEADER_SEARCH_LINES))
    readable = [row for row in top if isinstance(row, TableRow)]
    if not any(is_header(row.cells.keys()) for row in readable):
        if top and isinstance(top[0], Skip) and not readable:
            raise NotThisTable(top[0].reason, top[0].detail, top[0].source)
        raise _unknown(file, ", ".join(readable[0].cells) if readable else "no records")
    yield from chain(top, rows)


def _json_row(entry: tuple[str, Any] | Skip, file: File) -> TableRow | Skip:
    if isinstance(entry, Skip):
        return entry
    place, value = entry
    if not isinstance(value, Mapping):
        return Skip(place, "malformed record", f"expected an object, found {type(value).__name__}")
    return object_row(value, place, file)


def _parquet_rows(
    file: File, naming: Columns, is_header: Callable[[Set[str]], bool], columns: Set[str] | None
) -> Iterator[TableRow | Skip]:
    spelling: dict[str, str] = {}
    keys: dict[str, str] = {}

    def choose(names: list[str]) -> list[str]:
        spelling.update(naming.spelling(tuple(names)))
        keys.update(zip(names, spelling, strict=True))
        if not is_header(spelling.keys()):
            raise _unknown(file, ", ".join(names))
        return [name for name in names if columns is None or {keys[name], column_name(name)} & columns]

    batches = (each.rename_columns([keys[name] for name in each.schema.names]) for each in read_parquet(file, choose))
    for number, cells in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
        yield TableRow(f"{file.name}#{number}", cells, spelling=spelling)
