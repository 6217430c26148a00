"""Cells as JSON, CSV, Parquet and the tensor formats of `datasets` each spell them."""

import math
from collections.abc import Mapping
from typing import Any

from polycorpus.errors import BadRecord
from polycorpus.rows.literals import as_literal

_SIZED = (str, list)  # the commonest cells, which are told at once
_LONGEST_PATH = 4096  # a longer cell is an embedded file


def first_filled(cells: Mapping[str, Any], *names: str) -> Any:
    """Return the first of these cells that is not null, NaN or empty."""
    for name in names:
        value = cells.get(name)
        if value is None:
            continue
        if isinstance(value, _SIZED) or is_list(value):
            if len(value):
                return value
        elif not (isinstance(value, float) and math.isnan(value)):
            return value
    return None


def is_list(value: Any) -> bool:
    # Tensor formats stack images of one size, and make an empty list a vector.
    return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) in (1, 4)


def listed(value: Any) -> list[Any]:
    """Return a cell that holds nothing, one item or several as a list."""
    if value is None:
        return []
    return list(value) if is_list(value) else [value]


def as_list(value: Any, of: str = "messages") -> list[Any]:
    """Return a cell that must hold a list, perhaps written as text. `of` names its items for the error."""
    value = as_literal(value)
    if (
        isinstance(value, Mapping) and value and all(map(is_list, value.values()))
    ):  # how `datasets.Sequence` stores objects
        return [dict(zip(value, values, strict=True)) for values in zip(*value.values(), strict=False)]
    if not is_list(value):
        raise BadRecord("malformed record", f"expected a list of {of}, found {str(value)[:80]}")
    return list(value)


def as_text(value: Any) -> str:
    if not isinstance(value, str | int | float | None):
        raise BadRecord("malformed message", f"expected text, found {str(value)[:80]}")
    return "" if value is None or value != value else str(value)


def file_name(cell: Any) -> str:
    """Return the path or the URL in a media cell, with forward slashes, or "" if it has none."""
    if isinstance(cell, Mapping):
        cell = cell.get("path")
    name = cell if isinstance(cell, str) else getattr(cell, "name", None)
    if not isinstance(name, str) or len(name) > _LONGEST_PATH:
        return ""
    return name.strip().replace("\\", "/").removeprefix("./")
