"""MMBench and VLMEvalKit's other tables spell a picture once. Other rows have that row's `index` in its place."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import IO

from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.reports import Skip

_LONGEST_INDEX = 64  # a longer cell is a picture


class BorrowedImages:
    """The rows of a table, each with its picture. Only a table that borrows is searched, and only once."""

    def __init__(self, read: Callable[[], Iterable[TableRow | Skip]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[TableRow | Skip]:
        for row in self._read():
            yield row if isinstance(row, Skip) else self._with_image(row)

    def _with_image(self, row: TableRow) -> TableRow | Skip:
        index = _borrowed_index(row)
        images = self._lent.get(index) if index else None
        if not images:
            return row
        if len(images) > 1:
            return Skip(row.place, "ambiguous image", f"{len(images)} rows with a picture have the index {index}")
        return replace(row, cells=row.cells | {"image": min(images)})

    @cached_property
    def _lent(self) -> dict[str, set[str]]:
        """The pictures that some row borrows, by index. The others wait on disk until that is known."""
        wanted = set()
        spans: dict[str, list[tuple[int, int]]] = defaultdict(list)  # the offset and the size of each picture
        with tempfile.TemporaryFile() as spool:
            for row in self._read():
                if isinstance(row, Skip):
                    continue
                wanted.add(_borrowed_index(row))
                cell = row.cells.get("image")
                if isinstance(cell, str) and len(cell) > _LONGEST_INDEX:
                    spans[str(row.cells.get("index"))].append((spool.tell(), spool.write(cell.encode())))
            return {index: {_text_at(spool, *span) for span in spans[index]} for index in wanted}


def _text_at(spool: IO[bytes], offset: int, size: int) -> str:
    spool.seek(offset)
    return spool.read(size).decode()


def _borrowed_index(row: TableRow) -> str:
    """Return the index that the row has in place of a picture, or ""."""
    cell = row.cells.get("image")
    if "index" not in row.cells or not isinstance(cell, str | int):
        return ""
    text = str(cell)
    return text if len(text) <= _LONGEST_INDEX and "." not in text else ""
