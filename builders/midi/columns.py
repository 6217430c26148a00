"""The columns of a table of pieces."""

from collections.abc import Iterable
from typing import Any

from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.media.midi import MIDI_COLUMNS
from polycorpus.rows.literals import as_collection

MIDI_SUFFIXES = (".mid", ".midi", ".kar")
# `midi_filename` and the `canonical_` ones are MAESTRO's, and `location` is MidiCaps'.
FILE_COLUMNS = (*MIDI_COLUMNS[:-2], "midi_filename", "location", "file_name", "filename", *MIDI_COLUMNS[-2:])
TEST_FLAG = "test_set"  # MidiCaps has one table, train.json, in which this is true or false
COLUMNS = {
    "midi": FILE_COLUMNS,
    "id": ("id",),
    "composer": ("composer", "canonical_composer"),
    "title": ("title", "canonical_title"),
}

ConditionColumns = dict[str, tuple[str, ...]]


def condition_columns(names: Iterable[str]) -> ConditionColumns:
    """Return the columns that may hold each name in `condition_on`."""
    return {name: COLUMNS.get(column_name(name), (column_name(name),)) for name in names}


def condition_cells(row: TableRow, columns: ConditionColumns) -> dict[str, Any]:
    return {name: as_collection(row.get(*keys, class_names=True)) for name, keys in columns.items()}


def has_file_column(names: Iterable[str]) -> bool:
    return not set(FILE_COLUMNS).isdisjoint(names)


def is_midi_path(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower().removesuffix(".gz").endswith(MIDI_SUFFIXES)
