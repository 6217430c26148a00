"""Reading a split, whatever holds it, without reading all of it or changing it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset, IterableDataset

from polycorpus.arguments import check_whole
from polycorpus.errors import OptionError
from polycorpus.packing import LENGTHS_COLUMN, unpack
from polycorpus.rows.cells import cell_value

Row = Mapping[str, Any]
Rows = Iterable[Row] | Mapping[str, Iterable[Row]]  # a `Dataset`, a stream or a list, or a dict of those by split
_Item = TypeVar("_Item")

MAX_LENGTHS = 100_000  # rows of a split behind its statistics
_SCAN_ROWS = 64


@dataclass
class Split:
    """A split's rows, which may be a `Dataset`, a stream or a list."""

    name: str
    rows: Any

    @property
    def is_stream(self) -> bool:
        return not hasattr(self.rows, "__len__") or not hasattr(self.rows, "__getitem__")

    @property
    def is_packed(self) -> bool:
        return isinstance(self.rows, Dataset) and LENGTHS_COLUMN in self.rows.column_names

    @property
    def size(self) -> int | None:
        """The number of rows, with those in packs counted one by one. None for a stream."""
        if self.is_stream:
            return None
        if not self.is_packed:
            return len(self.rows)
        table = self.rows.select_columns(LENGTHS_COLUMN).with_format("arrow")[:]
        return len(table[0].combine_chunks().flatten())

    def sample(self, count: int, seed: int) -> Iterator[Row]:
        """Yield up to `count` rows in a random order, or a stream's first rows. Packs are taken apart."""
        if self.is_stream:
            # A copy, since a stream remembers where it was left.
            rows = self.rows.take(count) if isinstance(self.rows, IterableDataset) else self.rows
        else:
            rows = (self.rows[index] for index in _choose(len(self.rows), count, seed).tolist())
        for row in rows:
            if not isinstance(row, Mapping):
                raise OptionError(f"Rows must be dicts, but {self.name!r} holds a {type(row).__name__}.")
            yield from unpack(row)

    def has(self, column: str) -> bool:
        """Return whether the rows are a `Dataset` with this column."""
        return isinstance(self.rows, Dataset) and column in self.rows.column_names

    def numbers(self, column: str, seed: int) -> np.ndarray:
        """Return a column of a `Dataset` as integers: all of it, or a random part of a large one."""
        name = LENGTHS_COLUMN if self.is_packed else column
        table = self.rows.select_columns(name).with_format("arrow")
        if len(table) <= MAX_LENGTHS:
            cells = table[:][name]
        else:
            cells = table[np.sort(_choose(len(table), MAX_LENGTHS, seed)).tolist()][name]
        if self.is_packed:
            cells = pc.list_flatten(cells)
        return cells.drop_null().to_numpy().astype(np.int64)

    def scan(self, columns: Sequence[str]) -> Iterator[Row]:
        """Yield every row, with at least these of its columns, and with no media decoded."""
        if not isinstance(self.rows, Dataset):
            yield from self.sample(2**31 if self.is_stream else len(self.rows), 0)
            return
        wanted = [name for name in dict.fromkeys((*columns, LENGTHS_COLUMN)) if self.has(name)]
        if not wanted:
            return
        for table in self.rows.select_columns(wanted).with_format("arrow").iter(_SCAN_ROWS):
            for cells in zip(*table.columns, strict=True):
                yield from unpack(dict(zip(table.column_names, map(cell_value, cells), strict=True)))


def as_splits(dataset: Rows) -> list[Split]:
    """Return the dataset's splits, with the training split first."""
    if isinstance(dataset, Mapping):
        splits = [Split(str(name), rows) for name, rows in dataset.items()]
    else:
        splits = [Split(str(getattr(dataset, "split", None) or "rows"), dataset)]
    for split in splits:
        readable = isinstance(split.rows, Iterable) or not split.is_stream
        if not readable or isinstance(split.rows, str | bytes | Iterator | Mapping):
            raise OptionError(
                "Give a Dataset, a stream, a list of rows, or a dict of those by split, "
                f"not a {type(split.rows).__name__}."
            )
    return sorted(splits, key=lambda split: split.name != "train")


def check_limits(batch_size: int, max_rows: int, max_seconds: float, seed: int) -> None:
    """Raise an `OptionError` for a limit of `show` or `check` that is out of range."""
    for name, value, least in (("batch_size", batch_size, 1), ("max_rows", max_rows, 1), ("seed", seed, 0)):
        check_whole(name, value, least)
        if value >= 2**63:
            raise OptionError(f"{name} must be below 2**63, not {value!r}.")
    if not (isinstance(max_seconds, Real) and float(max_seconds) > 0):
        raise OptionError(f"max_seconds must be above 0, not {max_seconds!r}.")


def in_turns(iterables: Sequence[Iterable[_Item]]) -> Iterator[tuple[int, _Item]]:
    """Yield one item of each iterable in turn, with the iterable's number, so that a limit falls on the largest.

    >>> list(in_turns(["abc", "d"]))
    [(0, 'a'), (1, 'd'), (0, 'b'), (0, 'c')]
    """
    running = dict(enumerate(map(iter, iterables)))
    while running:
        for number, iterator in list(running.items()):
            try:
                yield number, next(iterator)
            except StopIteration:
                del running[number]


def _choose(size: int, count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(size, min(size, count), replace=False)
