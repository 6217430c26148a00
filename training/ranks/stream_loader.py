"""Batches from a stream, on any number of ranks.

accelerate either joins the ranks' batches on rank 0 and slices them apart, which breaks on unequal widths, strings and
pixel inputs, or gives each rank a shard and hangs when one runs out. Here a batch stays as the collator made it.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import datasets
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderShard
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader, IterableDataset

from polycorpus.training.ranks.group import Ranks
from polycorpus.training.ranks.rounds import complete_cuts, even_cuts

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


class Rounds(IterableDataset):
    """This rank's batch of each round.

    For training, each rank reads its own shards, and one that runs out is handed the others' batches. For evaluation,
    each reads the whole stream, which keeps its order, and no row is left out.
    """

    def __init__(
        self,
        stream: IterableDataset,
        collate: Callable[[list[Any]], Any],
        size: int,
        ranks: Ranks,
        worker_settings: Mapping[str, Any],
        *,
        training: bool,
        drop_last: bool,
    ):
        self._size = size
        self._ranks = ranks
        self._training = training
        self._drop_last = drop_last
        self._sharded = ranks.size > 1 and is_split_by_user(stream)
        shards = stream.num_shards if isinstance(stream, datasets.IterableDataset) else 1
        if training and 1 < ranks.size <= shards and not self._sharded:
            stream = split_dataset_by_node(stream, ranks.rank, ranks.size, strategy="shards")
            self._sharded = True
        self._stream = stream
        self._collate = collate
        turn, readers = (0, 1) if self._sharded else (ranks.rank, ranks.size)
        batches = _Batches(stream, collate, size, turn, readers, self._reserve())
        self._workers = DataLoader(batches, batch_size=None, collate_fn=unchanged, **worker_settings)

    def set_epoch(self, epoch: int) -> None:
        if self._training and hasattr(self._stream, "set_epoch"):
            self._stream.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        rows: list[Any] = []
        spare: list[Any] = []  # batches that every rank holds
        batches = self._full_batches(rows)
        if self._sharded:
            yield from self._shared(batches, spare)
            rows = self._ranks.gather(rows)
        else:
            yield from batches
        rows = self._last_rows(rows, spare)
        is_complete = not (self._training or self._drop_last)
        cutting = complete_cuts if is_complete else even_cuts
        parts = [rows[cut] for cut in cutting(len(rows), self._size, self._ranks.size, len(spare))]
        places = len(spare) + len(parts)
        if not is_complete:
            places -= places % self._ranks.size
        for place in range(self._ranks.rank, places, self._ranks.size):
            yield spare[place] if place < len(spare) else self._collate(parts[place - len(spare)])

    def _reserve(self) -> int:
        """Return how many rows a worker holds back: enough to finish any round."""
        return 2 * (self._ranks.size - 1)

    def _last_rows(self, rows: list[Any], spare: list[Any]) -> list[Any]:
        """Return the rows of the last batches, given those that the workers have left over."""
        if self._drop_last:
            return rows[: max(len(rows) - self._in_last_round(rows, spare), 0)]
        return rows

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
            ready = self._ranks.gather([batch is not None])
            if all(ready):
                yield batch
            elif not any(ready):
                return
            else:
                spare += self._ranks.gather([] if batch is None else [batch])
                if len(spare) >= self._ranks.size:
                    yield spare[self._ranks.rank]
                    del spare[: self._ranks.size]

    def _in_last_round(self, rows: list[Any], spare: list[Any]) -> int:
        return (len(spare) * self._size + len(rows)) % (self._size * self._ranks.size)


class _FilledRounds(Rounds):
    """For `Trainer`'s evaluation, whose gathering needs a full last round. It drops the rows past the `remainder`."""

    loader: Any = None

    def _reserve(self) -> int:
        return super()._reserve() if self._sharded else 0

    def _last_rows(self, rows: list[Any], spare: list[Any]) -> list[Any]:
        if self._drop_last or self._ranks.size == 1:
            return super()._last_rows(rows, spare)
        self.loader.remainder = self._in_last_round(rows, spare)
        return list(islice(cycle(rows), len(rows) + -self.loader.remainder % (self._size * self._ranks.size)))


def is_split_by_user(stream: object) -> bool:
    """Return whether the stream has been through `split_dataset_by_node`."""
    return getattr(stream, "_distributed", None) is not None


def stream_loader(
    stream: IterableDataset, stock: DataLoader, size: int, accelerator: Accelerator, *, training: bool, drop_last: bool
) -> DataLoader:
    """Return the loader to use in place of `stock`, accelerate's loader for `stream`.

    The work is in a dataset, not in a loader class, since a resumed run makes a new loader around the dataset.
    """
    ranks = Ranks(accelerator.process_index, accelerator.num_processes)
    settings = {name: getattr(stock, name) for name in _WORKER_SETTINGS}
    rounds_class = Rounds if training else _FilledRounds
    rounds = rounds_class(stream, stock.collate_fn, size, ranks, settings, training=training, drop_last=drop_last)
    loader = DataLoaderShard(
        rounds, accelerator.device, batch_size=None, collate_fn=unchanged, _non_blocking=accelerator.non_blocking
    )
    if isinstance(rounds, _FilledRounds):
        rounds.loader = weakref.proxy(loader)  # a cycle would keep persistent workers alive
    return loader


def unchanged(batch: Any) -> Any:
    """Return the batch as it is, as the `collate_fn` of a loader whose dataset yields whole batches."""
    return batch
