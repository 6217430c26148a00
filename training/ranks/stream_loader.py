"""Batches from a stream, on any number of ranks.

accelerate either joins the ranks' batches on rank 0 and slices them apart, which breaks on unequal widths, strings and
pixel inputs, or gives each rank a shard and hangs when one runs out. Here a batch stays as the collator made it.
"""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import datasets
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderShard
from accelerate.utils import gather_object
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader, IterableDataset

from polycorpus.training.ranks.rounds import even_cuts

_WORKER_SETTINGS = (
    *("num_workers", "pin_memory", "persistent_workers", "multiprocessing_context"),
    *("prefetch_factor", "in_order", "timeout"),
)


@dataclass
class _Tail:
    """A worker's last rows, not yet collated, so that they can be cut into a whole round."""

    rows: list[Any]


@dataclass(eq=False)
class _Batches(IterableDataset):
    """What a worker yields. Of each `readers` batches in the stream, it collates the one at `turn`."""

    stream: IterableDataset
    collate: Callable[[list[Any]], Any]
    size: int
    turn: int
    readers: int
    reserve: int

    def __iter__(self) -> Iterator[Any]:
        held = []
        for row in self.stream:
            held.append(row)
            if len(held) == self.readers * self.size + self.reserve:
                yield self.collate(held[self.turn * self.size : (self.turn + 1) * self.size])
                del held[: self.readers * self.size]
        yield _Tail(held)


class _Rounds(IterableDataset):
    """This rank's batch of each round.

    For training, each rank reads its own shards, and one that runs out is handed the others' batches. For evaluation,
    each reads the whole stream, which keeps its order.
    """

    def __init__(
        self,
        stream: IterableDataset,
        stock: DataLoader,
        size: int,
        rank: int,
        ranks: int,
        *,
        training: bool,
        drop_last: bool,
    ):
        self._size = size
        self._rank = rank
        self._ranks = ranks
        self._training = training
        self._drop_last = drop_last
        self._sharded = ranks > 1 and getattr(stream, "_distributed", None) is not None  # by the user
        shards = stream.num_shards if isinstance(stream, datasets.IterableDataset) else 1
        if training and 1 < ranks <= shards and not self._sharded:
            stream = split_dataset_by_node(stream, rank, ranks, strategy="shards")
            self._sharded = True
        self._stream = stream
        self._collate = stock.collate_fn
        turn, readers = (0, 1) if self._sharded else (rank, ranks)
        reserve = 2 * (ranks - 1) if training or self._sharded else 0  # enough rows to finish any round
        batches = _Batches(stream, self._collate, size, turn, readers, reserve)
        settings = {name: getattr(stock, name) for name in _WORKER_SETTINGS}
        self._workers = DataLoader(batches, batch_size=None, collate_fn=_unchanged, **settings)
        self.loader: Any = None

    def set_epoch(self, epoch: int) -> None:
        if self._training and hasattr(self._stream, "set_epoch"):
            self._stream.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        rows: list[Any] = []
        spare: list[Any] = []  # batches that every rank holds
        batches = self._full_batches(rows)
        if self._sharded:
            yield from self._shared(batches, spare)
            rows = gather_object(rows)
        else:
            yield from batches
        if self._drop_last:
            rows = rows[: max(len(rows) - self._in_last_round(rows, spare), 0)]
        elif not self._training and self._ranks > 1:
            rows = self._filled(rows, spare)
        parts = [rows[cut] for cut in even_cuts(len(rows), self._size, self._ranks, len(spare))]
        for place in range(self._rank, (len(spare) + len(parts)) // self._ranks * self._ranks, self._ranks):
            yield spare[place] if place < len(spare) else self._collate(parts[place - len(spare)])

    def _full_batches(self, rows: list[Any]) -> Iterator[Any]:
        """Yield the workers' batches, and add the rows that they have left over to `rows`."""
        for item in self._workers:
            if isinstance(item, _Tail):
                rows += item.rows
            else:
                yield item

    def _shared(self, batches: Iterator[Any], spare: list[Any]) -> Iterator[Any]:
        """Yield a batch for each round. Once a rank has run out, the others' batches are pooled in `spare`."""
        while True:
            batch = next(batches, None)
            ready = gather_object([batch is not None])
            if all(ready):
                yield batch
            elif not any(ready):
                return
            else:
                spare += gather_object([] if batch is None else [batch])
                if len(spare) >= self._ranks:
                    yield spare[self._rank]
                    del spare[: self._ranks]

    def _filled(self, rows: list[Any], spare: list[Any]) -> list[Any]:
        """Repeat rows to fill the last round, as gathering needs. `Trainer` drops those past the `remainder`."""
        self.loader.remainder = self._in_last_round(rows, spare)
        return list(islice(cycle(rows), len(rows) + -self.loader.remainder % (self._size * self._ranks)))

    def _in_last_round(self, rows: list[Any], spare: list[Any]) -> int:
        return (len(spare) * self._size + len(rows)) % (self._size * self._ranks)


def stream_loader(
    stream: IterableDataset, stock: DataLoader, size: int, accelerator: Accelerator, *, training: bool, drop_last: bool
) -> DataLoader:
    """Return the loader to use in place of `stock`, accelerate's loader for `stream`.

    The work is in a dataset, not in a loader class, since a resumed run makes a new loader around the dataset.
    """
    place = accelerator.process_index, accelerator.num_processes
    rounds = _Rounds(stream, stock, size, *place, training=training, drop_last=drop_last)
    loader = DataLoaderShard(
        rounds, accelerator.device, batch_size=None, collate_fn=_unchanged, _non_blocking=accelerator.non_blocking
    )
    rounds.loader = weakref.proxy(loader)  # a cycle would keep persistent workers alive
    return loader


def _unchanged(batch: Any) -> Any:
    return batch
