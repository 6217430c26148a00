"""A mix of streams as `datasets` holds it. Only such a mix imports this.

`interleave_datasets` weighs rows alone, and its shares drift where a reader's shards hold no row of a small corpus.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from datasets import DatasetInfo, Features, IterableDataset, NamedSplit, iterable_dataset

from polycorpus.digest import hash_text
from polycorpus.errors import CorpusError
from polycorpus.internals import require
from polycorpus.mixes.corpora import CORPUS_COLUMN
from polycorpus.mixes.rows import Relabelling, mixed_id
from polycorpus.protocol import Row
from polycorpus.reports import Skip

require(iterable_dataset, "ExamplesIterable", "DataSourcesShufflingDisallowed")
require(IterableDataset, "_prepare_ex_iterable_for_iteration")
logger = logging.getLogger("polycorpus")


@dataclass(frozen=True)
class _Reader:
    """Holds the shares by itself, so that they hold for any number of ranks and workers."""

    whole: Mapping[str, Any]  # each corpus's examples
    own: Mapping[str, Any]  # this reader's shards of them
    weights: Mapping[str, float] | None  # None: every row once
    size_of: Callable[[str, Row], float]
    relabelling: Relabelling
    seed: int
    leak_of: Callable[[str, Row], Skip | None] | None
    place: str = "0"  # among the readers

    def __call__(self) -> Iterator[tuple[int, Row]]:
        """Yield from the corpus that is furthest behind its share, until each has been read through."""
        passes = {name: self._passes(name) for name in self.own}
        firsts = {name: next(rows, None) for name, rows in passes.items()}
        coming = {name: first for name, first in firsts.items() if first is not None}
        served = dict.fromkeys(coming, 0.0)
        for key in count():
            if all(copy for copy, _ in coming.values()):
                return
            name = min(coming, key=served.__getitem__)
            copy, row = coming[name]
            served[name] += self.size_of(name, row) / self.weights[name] if self.weights else 1
            labels = {"id": mixed_id(name, copy, row["id"]), CORPUS_COLUMN: name}
            yield key, dict.fromkeys(self.relabelling.columns) | row | self.relabelling.of_row(row, name) | labels
            following = next(passes[name], None)
            if following is not None:
                coming[name] = following
            else:
                del coming[name]

    def _passes(self, name: str) -> Iterator[tuple[int | str, Row]]:
        """Yield each row with the number of its pass. A reader whose shards have no row reads the whole corpus."""
        is_borrowed = False
        numbers = count() if self.weights else range(1)
        for number in numbers:
            source = self.whole[name] if is_borrowed else self.own[name]
            examples = source.shard_data_sources(1, 0)
            row = None
            if number:
                with suppress(iterable_dataset.DataSourcesShufflingDisallowed):
                    seeds = [self.seed, number, hash_text(self.place)]
                    examples = examples.shuffle_data_sources(np.random.default_rng(seeds))
            examples._init_state_dict()
            for row in self._without_leaks(name, examples):
                yield f"{number}.{self.place}" if is_borrowed else number, row
            if row is None and is_borrowed:
                raise CorpusError(f"{name} has no train rows. To only evaluate on it, give it the weight 0.")
            is_borrowed |= row is None

    def _without_leaks(self, name: str, examples: Any) -> Iterator[Row]:
        for _, row in examples:
            skip = None if self.leak_of is None else self.leak_of(name, row)
            if skip is None:
                yield row
            else:
                logger.warning("Skipped %s", skip)


class _Interleaved(iterable_dataset.ExamplesIterable):
    def __init__(self, reader: _Reader, features: Features | None) -> None:
        super().__init__(reader, {})
        self._reader, self._row_features = reader, features

    @property
    def is_typed(self) -> bool:
        return self._row_features is not None

    @property
    def features(self) -> Features | None:
        return self._row_features

    @property
    def num_shards(self) -> int:
        return min((examples.num_shards for examples in self._reader.own.values()), default=1)

    def shuffle_data_sources(self, generator: np.random.Generator) -> "_Interleaved":
        return self._with(lambda examples: examples.shuffle_data_sources(deepcopy(generator)))

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> "_Interleaved":
        return self._with(lambda examples: examples.shard_data_sources(num_shards, index, contiguous), f".{index}")

    def reshard_data_sources(self) -> "_Interleaved":
        return self._with(lambda examples: examples.reshard_data_sources())

    def _with(self, change: Callable[[Any], Any], place: str = "") -> "_Interleaved":
        own = {name: change(examples) for name, examples in self._reader.own.items()}
        return _Interleaved(replace(self._reader, own=own, place=self._reader.place + place), self._row_features)


def interleave(
    streams: Mapping[str, IterableDataset],
    weights: Mapping[str, float] | None,
    size_of: Callable[[str, Row], float],
    relabelling: Relabelling,
    split: str,
    seed: int,
    leak_of: Callable[[str, Row], Skip | None] | None,
) -> IterableDataset:
    """Return one stream that takes turns among `streams`, so that each has its share. `leak_of` vetoes rows."""
    features = relabelling.features
    # Not the streams themselves: in a DataLoader's worker, each would take its share of the shards a second time.
    whole = {name: stream.with_format(None)._prepare_ex_iterable_for_iteration() for name, stream in streams.items()}
    examples = _Interleaved(_Reader(whole, whole, weights, size_of, relabelling, seed, leak_of), features)
    return IterableDataset(examples, DatasetInfo(features=features), NamedSplit(split))
