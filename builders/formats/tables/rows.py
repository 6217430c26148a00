"""One record of a table, and the ways to make it from a source record."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.class_labels import CLASS_CELLS, as_names, as_numbers
from polycorpus.builders.formats.tables.columns import (
    METADATA_COLUMNS,
    SPLIT_COLUMNS,
    SPLIT_FLAGS,
    Columns,
    flagged_split,
)
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.errors import BadRecord
from polycorpus.evaluation import is_held_out
from polycorpus.reports import Skip
from polycorpus.rows.literals import as_literal

LEFT_OUT = "left out by transform"
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NO_OPTIONS = Columns()
_METADATA = frozenset(METADATA_COLUMNS)


@dataclass(slots=True)
class TableRow:
    place: str  # "metadata.csv:3", or "data.json#3" where there are no lines to count
    cells: dict[str, Any]  # by `column_name`; in a text table every cell is a string, so NA and 007 stay themselves
    decimal_comma: bool = False
    spelling: Mapping[str, str] | None = None  # the file's own name for each key, those of unread columns too
    is_text: bool = False
    from_transform: frozenset[str] = frozenset()  # the keys of the cells that `transform=` returned

    @property
    def header(self) -> Mapping[str, str]:
        if self.spelling is None:
            return dict(zip(self.cells, self.cells, strict=True))
        return self.spelling

    @property
    def named_cells(self) -> dict[str, Any]:
        """The cells, with each class of a `ClassLabel` as its name."""
        return {key: as_names(cell) for key, cell in self.cells.items()}

    def get(self, *names: str, class_names: bool = False) -> Any:
        """Return the first of these cells that is not blank, or None. A class is its number, or else its name."""
        for name in names:
            value = self.cells.get(name)
            if type(value) in CLASS_CELLS:
                value = as_names(value) if class_names else as_numbers(value)
            if value is not None and value != "" and value == value:
                return value
        return None

    def text(self, *names: str) -> str:
        value = self.get(*names, class_names=True)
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
            number = None if value is None else float(value)
            if number is None or math.isfinite(number):
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise BadRecord("not a number", f"{names[0]}={self.get(*names)!r}", self.place)


def split_cell(row: TableRow, column: str) -> str:
    """Return the mark in a column of splits. A flag, such as `is_test`, gives the name of its split."""
    cell = row.get(column, class_names=True)
    return flagged_split(column, cell) if column in SPLIT_FLAGS else str(cell or "").strip()


def nested_split(cell: object) -> tuple[str, str] | None:
    """Return the key and the mark of the split in a cell of metadata, which may be written as text."""
    metadata = as_literal(cell)
    if not isinstance(metadata, Mapping):
        return None
    for name in ("split", "data_split", "dataset_split", "partition"):
        if name in metadata:
            return name, str(metadata[name] or "")
    return None


def with_nested_split(row: TableRow) -> TableRow:
    """Give a row that has no split column the one in its metadata, if there is one."""
    if _METADATA.isdisjoint(row.cells) or not row.header.keys().isdisjoint(SPLIT_COLUMNS):
        return row
    for column in METADATA_COLUMNS:
        found = nested_split(row.cells.get(column))
        if found:
            name, mark = found
            row.spelling = {**row.header, "split": f"{row.header[column]}.{name}"}
            row.cells["split"] = mark
            break
    return row


def object_row(value: Mapping[str, Any], place: str, file: File) -> TableRow:
    """Return a mapping as a row of `file`: under `columns=`, and with its keys in any letter case.

    `transform=` is not applied. A record that the user wrote goes through `transformed_rows`.
    """
    spelling = (file.columns or _NO_OPTIONS).spelling(tuple(map(str, value)))
    return with_nested_split(TableRow(place, dict(zip(spelling, value.values(), strict=True)), spelling=spelling))


class SiblingIds:
    """Keeps apart the ids of the records that `transform=` makes of one row. Their places end in /1, /2 and so on."""

    def __init__(self) -> None:
        self._place = ""
        self._ids: set[str] = set()

    def distinct(self, id: str, place: str) -> str:
        source_place, _, part = place.rpartition("/")
        if not part.isdigit():
            return id
        if source_place != self._place:
            self._place, self._ids = source_place, set()
        if id in self._ids:
            return f"{id}/{part}"
        self._ids.add(id)
        return id


def transformed_rows(record: Mapping[str, Any], place: str, file: File) -> list[TableRow | Skip]:
    """Return the rows that `transform=` makes of a source record, or else the record itself as a row.

    The record's split column is carried over, since a test record must not reach train because it was forgotten.
    """
    transformer = file.columns.transformer if file.columns else None
    if transformer is None:
        return [object_row(record, place, file)]
    try:
        results = transformer(record, place)
    except BadRecord as error:
        return [Skip(place, error.reason, error.detail)]
    if not results:
        return [Skip(place, LEFT_OUT, fault=False)]
    splits = {name: cell for name, cell in record.items() if column_name(name) in (*SPLIT_COLUMNS, "is_valid")}
    nested = next(filter(None, map(nested_split, map(record.get, METADATA_COLUMNS))), None)
    if nested and not splits:
        splits = {"split": nested[1]}
    rows: list[TableRow | Skip] = []
    for number, result in enumerate(results, 1):
        returned = len(result)
        if splits and not any(column_name(name) in SPLIT_COLUMNS for name in result):
            result = {**result, **{name: cell for name, cell in splits.items() if name not in result}}
        row = object_row(result, place if len(results) == 1 else f"{place}/{number}", file)
        row.from_transform = frozenset(islice(row.cells, returned))
        rows.append(row)
    if len(rows) > 1:
        _number_repeated_ids([row for row in rows if isinstance(row, TableRow)])
    return rows


def _number_repeated_ids(rows: list[TableRow]) -> None:
    """Tell apart the results of one record that share an `id`, as they do when each copies the record's."""
    counts = Counter(str(row.get("id")) for row in rows)
    for number, row in enumerate(rows):
        row_id = row.get("id")
        if row_id is not None and counts[str(row_id)] > 1:
            row.cells["id"] = f"{row_id}#{number}"


def with_path_columns(row: TableRow, name: str, columns: Columns | None) -> TableRow:
    """Return the row with the columns that `path_pattern=` makes of a file's name.

    They replace the row's own, but not what `transform=` returned. A split that either holds out stays held out.

    Raises:
        BadRecord: The name does not match the pattern.
    """
    if columns is None or columns.pattern is None:
        return row
    values = columns.pattern.columns(name)
    spelling = columns.spelling(tuple(values))
    cells: dict[str, Any] = dict(zip(spelling, values.values(), strict=True))
    marks = [*(split_cell(row, key) for key in SPLIT_COLUMNS if key in row.cells), cells.get("split")]
    held_out = [mark for mark in marks if is_held_out(mark)]
    if row.from_transform:
        cells |= _returned_cells(row, cells, columns)
    if "split" in cells and held_out and not is_held_out(cells["split"]):
        cells["split"] = held_out[0]
    is_text = row.is_text or not row.header
    header = {**row.header, **spelling}
    return TableRow(row.place, row.cells | cells, row.decimal_comma, header, is_text, row.from_transform)


def _returned_cells(row: TableRow, keys: Iterable[str], columns: Columns) -> dict[str, Any]:
    """Return the values that `transform=` gave to any of these columns, under any of their names."""
    cells = {}
    for key in keys:
        # `source` can name a speaker, but is more often where the row came from.
        aliases = [name for names in columns.roles.values() if key in names for name in names if name != "source"]
        returned = [name for name in (key, *aliases) if name in row.from_transform and row.get(name) is not None]
        if returned:
            cells[key] = row.cells[returned[0]]
    return cells
