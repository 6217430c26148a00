"""The cells that a piece of music is conditioned on."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from polycorpus.errors import BadRecord
from polycorpus.rows.literals import as_collection


def condition_values(cell: Any) -> list[str]:
    """Return a cell's values as text, so that every sort of table gives the same.

    >>> [condition_values(cell) for cell in (" Liszt", 2004.0, "2004.0", ["pop", "", "rock"], None, float("nan"))]
    [['Liszt'], ['2004'], ['2004'], ['pop', 'rock'], [], []]
    >>> condition_values("['pop', 'rock']")
    ['pop', 'rock']
    """
    return _values(as_collection(cell))


def _values(cell: Any) -> list[str]:
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, Sequence) and not isinstance(cell, str | bytes):
        return [value for each in cell for value in _values(each)]
    if not isinstance(cell, str | int | float | None):
        raise BadRecord("malformed record", f"a condition must be text or a number, not {type(cell).__name__}")
    if cell is None or cell != cell:
        return []
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(str(cell).split()))
    return [unicodedata.normalize("NFC", text)] if text else []
