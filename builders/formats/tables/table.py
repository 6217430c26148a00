"""One reader for every kind of table: CSV and its relatives, JSON, JSON Lines and Parquet."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.formats.tables.columns import METADATA_COLUMNS, SPLIT_HINTS, Columns
from polycorpus.builders.formats.tables.delimited import (
    HEADER_SEARCH_LINES,
    Header,
    column_name,
    find_any_header,
    find_header,
    own_names,
    read_cells,
)
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES, read_json
from polycorpus.builders.formats.tables.parquet import read_parquet
from polycorpus.builders.formats.tables.rows import LEFT_OUT, transformed_rows, with_nested_split, with_path_columns
from polycorpus.builders.formats.tables.rows import TableRow as TableRow
from polycorpus.builders.formats.tables.rows import object_row as object_row
from polycorpus.builders.formats.tables.transform import MissingColumn
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

NOT_THIS_TABLE = "table without the needed columns"
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", *JSON_SUFFIXES)
_column_name = lru_cache(maxsize=1024)(column_name)

Made = TypeVar("Made")
IsHeader = Callable[[Set[str]], bool]
Rows = Iterator[TableRow | Skip]


class NotThisTable(BadRecord):
    """No header has the columns that the caller is after."""


class NotForTransform(NotThisTable):
    """`transform=` asks for a column that the table lacks."""


class AllLeftOut(NotThisTable):
    """`transform=` leaves out every record of the table."""


class RawRecord(NamedTuple):
    """A record as its file has it."""

    place: str
    cells: Mapping[str, Any]  # by the file's own column names
    is_text: bool = False
    decimal_comma: bool = False


def read_table(
    file: File, is_header: IsHeader, *, columns: Set[str] | None = None, alone: bool = False, by_path: bool = True
) -> Rows:
    """Yield the rows of a table in bounded memory, after `transform=`, `columns=` and `path_pattern=`.

    Asking about the header, or for the first rows, opens the file only the first time.

    Args:
        file: The table.
        is_header: Says whether these column names are those of the table that the caller is after.
        columns: The only columns needed, which spares reading Parquet's media. Those that options name come too.
        alone: Leave out the columns that options name.
        by_path: Whether to add the columns of `path_pattern=`.

    Raises:
        NotThisTable: `is_header` accepts no header.
    """
    options = file.columns or Columns()
    if options.pattern is None or not by_path:
        return _rows(file, options, is_header, columns, alone)
    path_keys = options.spelling(tuple(options.pattern.names)).keys()
    if columns is not None:
        columns = {*columns, *options.media_columns}

    def is_header_with_paths(names: Set[str]) -> bool:
        return is_header({*names, *path_keys})

    if is_header(path_keys):  # any line would pass for the header
        return _with_paths(_checked(_as_rows(source_records(file), file), file, is_header_with_paths), file, options)
    return _with_paths(_rows(file, options, is_header_with_paths, columns, alone), file, options)


def read_records(records: Iterable[RawRecord | Skip], file: File, is_header: IsHeader, *, by_path: bool = True) -> Rows:
    """Yield the rows of records that a layout has parsed itself, as `read_table` yields those of a table."""
    options = file.columns or Columns()
    if options.pattern is None or not by_path:
        return _checked(_transformed(iter(records), file), file, is_header)
    path_keys = options.spelling(tuple(options.pattern.names)).keys()
    rows = _checked(_transformed(iter(records), file), file, lambda names: is_header({*names, *path_keys}))
    return _with_paths(rows, file, options)


def source_records(file: File) -> Iterator[RawRecord | Skip]:
    """Yield the records of a table whose columns we may not know."""
    if file.suffix == ".parquet":
        records = chain.from_iterable(batch.to_pylist() for batch in read_parquet(file, list))
        return (RawRecord(f"{file.name}#{number}", cells) for number, cells in enumerate(records, 1))
    if file.suffix in JSON_SUFFIXES:
        return map(_json_record, read_json(file))
    return _delimited_records(file)


def map_rows(rows: Iterable[TableRow | Skip], make: Callable[[TableRow], Made]) -> Iterator[Made | Skip]:
    """Yield what `make` gives for each row, or a `Skip` where it raises `BadRecord`."""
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


def _rows(file: File, options: Columns, is_header: IsHeader, columns: Set[str] | None, alone: bool) -> Rows:
    if options.transformer is not None and not is_note(file):
        return _checked(_transformed(source_records(file), file), file, is_header)
    if file.suffix == ".parquet":
        more = frozenset() if alone else options.wanted
        wanted = None if columns is None or more is None else {*columns, *more, *SPLIT_HINTS}
        return _parquet_rows(file, options, is_header, wanted)
    if file.suffix in JSON_SUFFIXES:
        return _checked((_json_row(entry, file) for entry in read_json(file)), file, is_header)
    return _delimited_rows(file, options, is_header)


def _unknown(file: File, found: str) -> NotThisTable:
    return NotThisTable(NOT_THIS_TABLE, f"it has {found[:200]}", file.name)


def _checked(rows: Rows, file: File, is_header: IsHeader) -> Rows:
    """Yield rows that each have their own columns, if one of the first has those that the caller is after."""
    top: list[TableRow | Skip] = []
    tried: list[TableRow | Skip] = []
    for row in rows:
        top.append(row)
        if isinstance(row, TableRow) and is_header(row.cells.keys()):
            yield from chain(top, rows)
            return
        if isinstance(row, TableRow) or row.reason != LEFT_OUT:
            tried.append(row)
        if len(tried) == HEADER_SEARCH_LINES:
            break
    readable = [row for row in tried if isinstance(row, TableRow)]
    faults = [row for row in tried if isinstance(row, Skip)]
    if readable:
        raise _unknown(file, ", ".join(readable[0].cells))
    if faults:
        raise NotThisTable(faults[0].reason, faults[0].detail, faults[0].source)
    if top:
        raise AllLeftOut(LEFT_OUT, "it returns None for every record", file.name)
    raise _unknown(file, "no records")


def _transformed(records: Iterator[RawRecord | Skip], file: File) -> Rows:
    """A corpus may hold tables that the function is not meant for. Their first record lacks a column that it reads."""
    try:
        for record in records:
            yield from _as_rows([record], file)
            if isinstance(record, RawRecord):
                break
    except MissingColumn as error:
        raise NotForTransform("table that transform cannot read", str(error), file.name) from error
    yield from _as_rows(records, file)


def _as_rows(records: Iterable[RawRecord | Skip], file: File) -> Rows:
    for record in records:
        if isinstance(record, Skip):
            yield record
            continue
        for row in transformed_rows(record.cells, record.place, file):
            if isinstance(row, TableRow):
                row.is_text, row.decimal_comma = record.is_text, record.decimal_comma
            yield row


def _with_paths(rows: Rows, table: File, options: Columns) -> Rows:
    """Add the columns of `path_pattern=`: by the path of the media file that a row names, or else by the table's."""

    def described(row: TableRow) -> TableRow:
        cell = row.get(*options.media_columns)
        if isinstance(cell, list) and cell:
            cell = cell[0]
        if isinstance(cell, Mapping) and not cell.get("bytes"):
            cell = cell.get("path")
        name = table.name
        if isinstance(cell, str | int) and options.media_name is not None:
            name = options.media_name(str(cell), table) or name
        return with_path_columns(row, name, options)

    return map_rows(rows, described)


def _delimited_rows(file: File, options: Columns, is_header: IsHeader) -> Rows:
    lines = file.lines()
    top = list(islice(lines, HEADER_SEARCH_LINES))
    try:
        listed = None if is_note(file) else options.listed_header(top)
        header = listed or find_header(top, lambda names: is_header({*options.keys(names)}))
    except BadRecord as error:
        raise error.at(file.name) from error
    if header is None or (listed and not is_header({*map(column_name, listed.columns)})):
        first_line = next((line.strip() for line in top if line.strip()), "")
        raise _unknown(file, repr(first_line))
    spelling = options.spelling(own_names(top, header))
    decimal_comma = header.separator == ";"
    has_metadata = not spelling.keys().isdisjoint(METADATA_COLUMNS)
    for entry in _cells_below(header, chain(top, lines), file):
        if isinstance(entry, Skip):
            yield entry
        else:
            place, cells = entry
            row = TableRow(place, dict(zip(spelling, cells, strict=False)), decimal_comma, spelling, is_text=True)
            yield with_nested_split(row) if has_metadata else row


def _delimited_records(file: File) -> Iterator[RawRecord | Skip]:
    lines = file.lines()
    top = list(islice(lines, HEADER_SEARCH_LINES))
    try:
        header = (file.columns or Columns()).listed_header(top) or find_any_header(top)
    except BadRecord as error:
        raise NotThisTable(error.reason, error.detail, file.name) from error
    if header is None:
        return
    names = [name.strip() or f"column {number}" for number, name in enumerate(own_names(top, header), 1)]
    blanks = dict.fromkeys(names, "")
    for entry in _cells_below(header, chain(top, lines), file):
        if isinstance(entry, Skip):
            yield entry
        else:
            place, cells = entry
            yield RawRecord(place, blanks | dict(zip(names, cells, strict=False)), True, header.separator == ";")


def _cells_below(header: Header, lines: Iterable[str], file: File) -> Iterator[tuple[str, list[str]] | Skip]:
    """Yield the place and the cells of each row. Tables that were joined with `cat` repeat their header."""
    names = [column_name(name) for name in header.columns]
    first_word = names[0].partition("_")[0]
    for number, cells in read_cells(lines, header):
        place = f"{file.name}:{number}"
        if len(cells) > len(names) and names[-1] == "tags" and header.separator == "\t":  # a cell for each tag
            yield place, [*cells[: len(names) - 1], "\t".join(cells[len(names) - 1 :])]
        elif len(cells) > len(names):
            detail = f"{len(cells)} cells for {len(names)} columns; put quotes around text with a"
            yield Skip(place, "row with too many cells", f"{detail} {header.separator!r}")
        elif first_word not in cells[0].lower() or list(map(column_name, cells)) != names:
            yield place, cells


def _json_record(entry: tuple[str, Any] | Skip) -> RawRecord | Skip:
    if isinstance(entry, Skip):
        return entry
    place, value = entry
    if not isinstance(value, Mapping):
        return Skip(place, "malformed record", f"expected an object, found {type(value).__name__}")
    return RawRecord(place, value)


def _json_row(entry: tuple[str, Any] | Skip, file: File) -> TableRow | Skip:
    record = _json_record(entry)
    return record if isinstance(record, Skip) else object_row(record.cells, record.place, file)


def _parquet_rows(file: File, options: Columns, is_header: IsHeader, columns: Set[str] | None) -> Rows:
    spelling: dict[str, str] = {}
    keys: dict[str, str] = {}
    kept = options.kept.of(file.path, file.stamp)

    def choose(names: list[str]) -> list[str]:
        kept.column_names = names
        spelling.update(options.spelling(tuple(names)))
        keys.update(zip(names, spelling, strict=True))
        if not is_header(spelling.keys()):
            raise _unknown(file, ", ".join(names))
        return [name for name in names if columns is None or {keys[name], column_name(name)} & columns]

    if kept.column_names is not None:
        choose(kept.column_names)  # which refuses the table without opening it again
    batches = (each.rename_columns([keys[name] for name in each.schema.names]) for each in read_parquet(file, choose))
    for number, cells in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
        yield with_nested_split(TableRow(f"{file.name}#{number}", cells, spelling=spelling))
