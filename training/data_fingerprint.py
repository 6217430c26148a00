"""The fingerprint of a run's rows, by which a resumed or repeated run notices other data."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import xxhash
from datasets import Dataset

from polycorpus.rows.cells import cell_value
from polycorpus.rows.checksums import CHECKSUMS_COLUMN

_HASHED_BYTES = 2**30  # of a split's whole rows
_WHOLE_ROWS, _STREAMED_ROWS = 256, 16


def data_fingerprint(data: Mapping[str, Any]) -> str:
    """Return a hash of the rows' content and order, wherever their files lie and whenever those were written."""
    total = xxhash.xxh3_64()
    if not isinstance(data["train"], Dataset):
        _add(total, list(data["train"].take(_STREAMED_ROWS)))
        return f"stream-{total.hexdigest()}"
    for name in sorted(data):
        rows = data[name].with_format("arrow")
        total.update(f"{name} {len(rows)}".encode())
        _add_small_columns(total, rows)
        hashed = 0
        for index in np.linspace(0, len(rows) - 1, min(len(rows), _WHOLE_ROWS)).astype(int).tolist():
            table = rows[index]
            hashed += _add(total, {column: cell_value(table[column][0]) for column in table.column_names})
            if hashed > _HASHED_BYTES:
                break
    return f"rows-{total.hexdigest()}"


def row_fingerprint(row: object) -> str:
    """Return a hash of one row's content. Its cells may be tensors."""
    if isinstance(row, Mapping):
        row = {name: cell.tolist() if isinstance(cell, torch.Tensor) else cell for name, cell in row.items()}
    total = xxhash.xxh3_64()
    _add(total, row)
    return total.hexdigest()


def _add_small_columns(total: xxhash.xxh3_64, rows: Dataset) -> None:
    """Hash every row's numbers, id and checksums. The checksums stand for the tokens, and for their text."""
    small = {field.name for field in rows.features.arrow_schema if pa.types.is_primitive(field.type)}
    small |= {"id", CHECKSUMS_COLUMN} & set(rows.column_names)
    if not small:
        return
    for table in rows.select_columns(sorted(small)).iter(10_000):
        for column in table.columns:
            if pa.types.is_list(column.type):  # a pack has a value for each of its rows
                column = pc.list_flatten(column)
            texts = column.cast(pa.string()).fill_null("").combine_chunks()
            total.update(pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "\n")[0].as_buffer())


def _add(total: xxhash.xxh3_64, cell: object) -> int:
    """Hash a cell's content, and return how many bytes that was."""
    content = b"".join(_content(cell))
    total.update(content)
    return len(content)


def _content(cell: object) -> Iterator[bytes | memoryview]:
    """Yield a cell's bytes, without what tells where a file lies."""
    if isinstance(cell, Mapping):
        for name in sorted(cell.keys() - {"source", "path", "audio_path", "metadata", CHECKSUMS_COLUMN}):
            yield from _content([name, cell[name]])
    elif isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.dtype == object):
        for each in cell:
            yield from _content(each)
    elif isinstance(cell, np.ndarray | bytes | memoryview):
        yield cell.tobytes() if isinstance(cell, np.ndarray) else cell
    elif isinstance(cell, str | int | float | None):
        yield repr(cell).encode()
