"""Reading rows from anywhere, whose columns go by several names."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import pyarrow as pa


def first_cell(row: Mapping[str, Any], names: Iterable[str]) -> Any:
    """Return the first of these columns that is there and not null, or None.

    >>> first_cell({"path": None, "file": "a.mid"}, ("midi", "path", "file"))
    'a.mid'
    """
    return next((row[name] for name in names if row.get(name) is not None), None)


def column_values(column: pa.ChunkedArray) -> list[Any]:
    """Return `cell_value` of each cell. Plain lists of numbers are sliced from one array, which is far quicker."""
    values: list[Any] = []
    for chunk in column.chunks:
        is_numbers = pa.types.is_list(chunk.type) and pa.types.is_primitive(chunk.type.value_type)
        if not is_numbers or not len(chunk) or chunk.null_count or chunk.values.null_count:
            values += map(cell_value, chunk)
            continue
        numbers = chunk.values.to_numpy(zero_copy_only=False)
        values += (numbers[start:end] for start, end in pairwise(chunk.offsets.to_pylist()))
    return values


def cell_value(cell: pa.Scalar) -> Any:
    """Return a cell as `as_py` does, but a list of numbers as an array."""
    if not cell.is_valid:
        return None
    if isinstance(cell, pa.StructScalar):
        return {name: cell_value(part) for name, part in cell.items()}
    if isinstance(cell, pa.ListScalar):
        is_numbers = pa.types.is_primitive(cell.values.type)
        return cell.values.to_numpy(zero_copy_only=False) if is_numbers else list(map(cell_value, cell.values))
    return cell.as_py()
