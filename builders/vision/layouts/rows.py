"""Rows that a layout puts together itself, from several objects or files."""

from collections.abc import Mapping
from typing import NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.rows import TableRow, transformed_rows
from polycorpus.reports import Skip


class RowWithId(NamedTuple):
    row: TableRow
    id: str  # for the record, unless the row has an `id` column; "" leaves that to its place


def with_cells(row: TableRow, cells: Mapping[str, object], spelling: Mapping[str, str] | None = None) -> TableRow:
    """Return the row with more cells, which replace its own."""
    spelling = spelling or {key: key for key in cells}
    header = {**row.header, **spelling}
    return TableRow(row.place, {**row.cells, **cells}, spelling=header, from_transform=row.from_transform)


def has_transform(file: File) -> bool:
    return file.columns is not None and file.columns.transformer is not None


def transformed(row: TableRow, file: File, id: str) -> list[RowWithId | Skip]:
    """Return what `transform=` makes of a row, or else the row itself. Several rows get numbers after the id."""
    if not has_transform(file):
        return [RowWithId(row, id)]
    record = {row.header[key]: cell for key, cell in row.cells.items()}
    results = transformed_rows(record, row.place, file)
    ids = [f"{id}#{number}" if id and len(results) > 1 else id for number in range(len(results))]
    return [each if isinstance(each, Skip) else RowWithId(each, id) for each, id in zip(results, ids, strict=True)]
