"""MMBench and VLMEvalKit's other tables spell a picture once. Other rows have that row's `index` in its place."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.reports import Skip

_LONGEST_INDEX = 64  # a longer cell is a picture


def with_borrowed_images(read: Callable[[], Iterable[TableRow | Skip]]) -> Iterator[TableRow | Skip]:
    """Only a table that borrows is read again, and only the pictures that it lends are held."""
    lent: dict[str, set[str]] | None = None
    for row in read():
        if isinstance(row, Skip) or not (index := _lender(row)):
            yield row
            continue
        lent = _lent(read) if lent is None else lent
        if len(images := lent.get(index, set())) > 1:
            yield Skip(row.place, "ambiguous image", f"{len(images)} rows with a picture have the index {index}")
        else:
            yield replace(row, cells=row.cells | {"image": min(images)}) if images else row


def _lender(row: TableRow) -> str:
    if "index" not in row.cells or not isinstance(cell := row.cells.get("image"), str | int):
        return ""
    return str(cell) if len(str(cell)) <= _LONGEST_INDEX and "." not in str(cell) else ""


def _lent(read: Callable[[], Iterable[TableRow | Skip]]) -> dict[str, set[str]]:
    wanted = {_lender(row) for row in read() if isinstance(row, TableRow)}
    lent = defaultdict(set)
    for row in read():
        index, cell = (str(row.cells.get("index")), row.cells.get("image")) if isinstance(row, TableRow) else ("", None)
        if index in wanted and isinstance(cell, str) and len(cell) > _LONGEST_INDEX:
            lent[index].add(cell)
    return lent
