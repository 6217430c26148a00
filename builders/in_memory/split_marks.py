"""The splits that rows in memory are marked with, in the column where a build would look for them."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from polycorpus.builders.corpus.split_columns import tells_splits
from polycorpus.builders.formats.tables.columns import (
    METADATA_COLUMNS,
    POSSIBLE_SPLIT_COLUMNS,
    SPLIT_COLUMNS,
    SPLIT_FLAGS,
    Columns,
    first_present,
    flagged_split,
)
from polycorpus.builders.formats.tables.memory import MemoryRows
from polycorpus.builders.formats.tables.rows import nested_split
from polycorpus.evaluation import is_held_out, is_surely_held_out, split_role


class SplitMarks:
    """Finds the column of marks in the rows of train, and reads it.

    Args:
        train: The rows, if there is such a split.
        columns: The user's options for tables.
        seeks_official: False reads only a column `split`, as our own rows have it.
        surveyed: How many rows must show the splits, or None for all.

    Attributes:
        are_official: Whether some rows are marked as held out, and others otherwise.
    """

    def __init__(self, train: MemoryRows | None, columns: Columns, *, seeks_official: bool, surveyed: int | None):
        self._train, self._surveyed = train, surveyed
        names = tuple(train.names) if train is not None else ()
        self._names = dict(zip(columns.spelling(names), names, strict=True))  # by key
        self._key = self._find_key() if seeks_official else None
        self.are_official = self._key is not None and _hold_some_out(set(self._surveyed_marks(self._key)))

    def split_of(self, cells: Mapping[str, Any]) -> str:
        """Return the split that a row is marked with, or ""."""
        key = self._key or "split"
        return self._split(_as_mark(key, cells.get(key)))

    def held_out(self) -> Iterator[str]:
        """Yield the split of each row of train that is marked as held out."""
        return filter(is_held_out, map(self._split, self._marks(self._key or "split")))

    def _find_key(self) -> str | None:
        unsure = (key for key in (*METADATA_COLUMNS, *POSSIBLE_SPLIT_COLUMNS) if key in self._names)
        by_cells = (key for key in unsure if tells_splits(key, self._surveyed_marks(key)))
        return first_present(SPLIT_COLUMNS, self._names) or next(by_cells, None)

    def _surveyed_marks(self, key: str) -> Iterator[str]:
        return islice(self._marks(key), self._surveyed)

    def _marks(self, key: str) -> Iterator[str]:
        if self._train is None or key not in self._names:
            return
        for batch in self._train.batches(lambda _: [self._names[key]]):
            yield from (_as_mark(key, cell) for cell in batch.columns[0])

    def _split(self, mark: str) -> str:
        if self._key is None:
            return mark
        return split_role(mark) or (mark if self._key == "split" else "")


def _as_mark(key: str, cell: Any) -> str:
    """Return the mark in a cell, or "". A flag gives the name of its split, and metadata the mark inside it."""
    if key in METADATA_COLUMNS:
        nested = nested_split(cell)
        return nested[1] if nested else ""
    mark = flagged_split(key, cell) if key in SPLIT_FLAGS else cell
    return mark if isinstance(mark, str) else ""


def _hold_some_out(marks: set[str]) -> bool:
    roles = set(map(split_role, marks))
    has_held_out = any(map(is_held_out if "train" in roles else is_surely_held_out, marks))
    return has_held_out and len(roles) > 1
