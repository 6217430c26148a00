"""A stream that several readers go through at once."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import Any

from datasets import IterableDataset, iterable_dataset

from polycorpus.builders.formats.tables.memory import MemoryRows, RowBatch
from polycorpus.internals import require


class StreamRows(MemoryRows):
    """Gives each reader its own copy of a stream. A stream keeps one position, and `shuffle` runs several readers."""

    def batches(self, choose: Callable[[list[str]], list[str]]) -> Iterator[RowBatch]:
        require(iterable_dataset, "_BaseExamplesIterable")
        return MemoryRows.batches(replace(self, data=_copy_stages(self.data)), choose)


def _copy_stages(value: Any) -> Any:
    """Copy a stream and its stages, which hold its position, but not their data or the user's functions."""
    stage = iterable_dataset._BaseExamplesIterable
    if isinstance(value, list) and value and isinstance(value[0], stage):
        return [_copy_stages(each) for each in value]
    if not isinstance(value, IterableDataset | stage):
        return value
    copied = copy(value)
    copied.__dict__ = {name: _copy_stages(each) for name, each in vars(value).items()}
    return copied
