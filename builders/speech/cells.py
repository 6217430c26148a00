"""Cells that hold a list or an object, as such or written out as text: a transcript, a clip, or their times."""

import re
from collections.abc import Mapping
from typing import Any

from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.builders.formats.tables.table import by_column_name
from polycorpus.errors import InvalidRecord
from polycorpus.rows.literals import as_literal, from_json
from polycorpus.rows.speech import TEXT_COLUMNS

_OPENS_A_LITERAL = re.compile(r"""\s*(?:\[\s*[\]\[{"'\d-]|\{\s*["'}])""")  # `[laughs]` and `{NOISE}` do not
# Python's way to print bytes or a tuple, and a list or an object that was cut off or is too long to parse.
_PRINTED_VALUE = re.compile(r"""b'.*'\Z|b".*"\Z|\((['"]).*\1,(?: ?['"].*['"])?\)\Z|(?:\[\s*)?\{\s*["'][^"']*["']\s*:""")
_NOT_TEXT = "transcript that is not text"
_FIX = "choose its words with transform=, or another column with columns="


def parsed(cell: Any) -> Any:
    """Return the list or the object that a cell spells, or else the cell.

    >>> parsed("['a.wav']"), parsed('{"start": 1}'), parsed("[laughs]")
    (['a.wav'], {'start': 1}, '[laughs]')
    """
    if isinstance(cell, str) and _OPENS_A_LITERAL.match(cell):
        return as_literal(from_json(cell))
    return cell


def transcript_of(row: TableRow) -> str:
    """Return the row's transcript, or "". Nothing is joined or printed into one.

    Raises:
        InvalidRecord: The cell holds several texts, or a value that is no text.
    """
    return only_text(row.get(*TEXT_COLUMNS, class_names=True), row.place)


def only_text(cell: Any, place: str) -> str:
    """Return the one text in a cell or in a transcript file, as `transcript_of` does."""
    if type(cell) is str and not cell.startswith(("[", "{", "(", " ", "b'", 'b"')):
        return cell.strip()
    value = parsed(cell)
    if value is None or value in ([], {}):
        return ""
    if isinstance(value, str) and not _PRINTED_VALUE.match(value.strip()):
        return value.strip()
    if type(value) is int:  # a spoken digit
        return str(value)
    if isinstance(value, list) and isinstance(value[0], str) and all(item == value[0] for item in value):
        return only_text(value[0], place)
    if isinstance(value, Mapping):
        text = TableRow(place, by_column_name(value)).get(*TEXT_COLUMNS)
        if isinstance(text, str):
            return only_text(text, place)
    raise InvalidRecord(_NOT_TEXT, f"it is {str(cell)[:60]!r}; {_FIX}", place)


def name_in(cell: Any, place: str) -> str:
    """Return the speaker that a cell names: by itself, as the only item of a list, or as an object's `id` or `name`.

    Raises:
        InvalidRecord: The cell names several speakers.
    """
    if type(cell) is str and not cell.startswith(("[", "{")):
        return cell.strip()
    value = parsed(cell)
    if isinstance(value, list) and len(set(map(str, value))) <= 1:
        value = next(iter(value), None)
    if isinstance(value, Mapping):
        name = TableRow(place, by_column_name(value)).get("id", "speaker_id", "name")
        value = value if name is None else name
    if isinstance(value, list | Mapping):
        raise InvalidRecord(
            "speaker that is not one name", f"it is {str(cell)[:60]!r}; choose one with transform=", place
        )
    return "" if value is None else str(value).strip()
