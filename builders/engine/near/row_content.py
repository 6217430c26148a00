"""Identical content in rows of which nothing is known: those of users' builders, and rows of tokens."""

from collections.abc import Iterator, Mapping

import numpy as np

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.near.sketches import Deduplicator, PlainRows, Sketch, as_dicts, content_hash, number_of
from polycorpus.digest import digest
from polycorpus.protocol import STAMP_COLUMN, Row
from polycorpus.rows.checksums import CHECKSUMS_COLUMN

_NOT_CONTENT = {"id", "source", "split", STAMP_COLUMN, CHECKSUMS_COLUMN}


def whole_row_deduplicator() -> Deduplicator:
    """Return a deduplicator for which rows are identical if their media are, or else all their cells."""
    return Deduplicator(_sketches, by_row=True)


def array_hash(cell: object) -> int:
    """Return a hash of a list of whole numbers that is the same for a list and for an array of any type."""
    return content_hash(np.ascontiguousarray(cell, np.int64))


def _sketches(record: Record, rows: PlainRows) -> Iterator[Sketch]:
    for row in as_dicts(rows):
        yield Sketch(str(row.get("id", record.id)), content=_row_hash(row))


def _row_hash(row: Row) -> int:
    """Return 0 for a row that is empty, or holds an object that cannot be compared."""
    cells = {name: cell for name, cell in row.items() if name not in _NOT_CONTENT and not name.startswith("_")}
    media = {name: cell for name, cell in cells.items() if _is_media(cell)}
    if all(cell is None for cell in cells.values()):
        return 0
    try:
        return number_of(digest(_comparable(media or cells)))
    except TypeError:
        return 0


def _is_media(cell: object) -> bool:
    if isinstance(cell, list):
        return bool(cell) and _is_media(cell[0])
    return isinstance(cell, Mapping) and cell.keys() == {"bytes", "path"} and bool(cell["bytes"])


def _comparable(cell: object) -> object:
    """Return a cell as JSON values, with a hash for each buffer and without the name of an embedded file."""
    if cell is None or isinstance(cell, str | int | float):
        return cell
    if isinstance(cell, bytes):
        return content_hash(cell)
    if isinstance(cell, Mapping):
        if _is_media(cell):
            return content_hash(cell["bytes"])
        return {str(name): _comparable(each) for name, each in cell.items()}
    if isinstance(cell, list | tuple):
        return cell if cell and type(cell[0]) in (int, float) else [_comparable(each) for each in cell]
    if hasattr(cell, "__array_interface__") and np.asarray(cell).dtype != object:  # arrays, and Pillow's images
        return content_hash(np.asarray(cell).tobytes())
    raise TypeError(type(cell).__name__)
