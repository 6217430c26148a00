"""The columns of a table of pieces."""

from collections.abc import Iterable
from typing import Any

from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.media.midi import MIDI_COLUMNS

MIDI_SUFFIXES = (".mid", ".midi", ".kar")
# `midi_filename` and the `canonical_` ones are MAESTRO's, and `location` is MidiCaps'.
FILE_COLUMNS = (*MIDI_COLUMNS[:-2], "midi_filename", "location", "file_name", "filename", *MIDI_COLUMNS[-2:])
COLUMNS = {
    "midi": FILE_COLUMNS,
    "id": ("id",),
    "composer": ("composer", "canonical_composer"),
    "title": ("title", "canonical_title"),
}


def condition_columns(names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """For each name in `condition_on`, the columns that may hold it."""
    return {name: COLUMNS.get(column_name(name), (column_name(name),)) for name in names}


def condition_cells(row: TableRow, columns: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    return {name: row.get(*keys) for name, keys in columns.items()}
