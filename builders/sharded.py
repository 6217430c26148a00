"""A stream of ours as `datasets` holds it. Only a streaming load imports this."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import numpy as np
from datasets import Features, iterable_dataset

from polycorpus.internals import require

require(iterable_dataset, "ExamplesIterable")


class ShardedExamples(iterable_dataset.ExamplesIterable):
    """Its shards are read together, in one pass and in the cached order, by whoever holds them.

    Its rows count as typed already: encoding them again would import torchcodec, and turn arrays into lists.
    """

    is_typed = True

    def __init__(self, generate: Callable[..., Any], kwargs: dict[str, Any], features: Features) -> None:
        super().__init__(generate, kwargs)  # the shards are a tuple, which `datasets` does not take apart
        self._row_features = features

    @property
    def features(self) -> Features:
        return self._row_features

    @property
    def num_shards(self) -> int:
        return len(self.kwargs["shards"])

    def contents(self) -> str:
        """Return a text that is the same for streams of the same rows, in whatever order their shards lie."""
        builder = self.generate_examples_fn.__self__
        return f"{builder.config_id} {self.kwargs['split']} {sorted(map(repr, self.kwargs['shards']))}"

    def shuffle_data_sources(self, generator: np.random.Generator) -> "ShardedExamples":
        return self._with_shards(deepcopy(generator).permutation(self.num_shards))

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> "ShardedExamples":
        return self._with_shards(self.split_shard_indices_by_worker(num_shards, index, contiguous=contiguous))

    def reshard_data_sources(self) -> "ShardedExamples":
        return self._with_shards(range(self.num_shards))

    def _with_shards(self, numbers: Iterable[int]) -> "ShardedExamples":
        shards = tuple(self.kwargs["shards"][number] for number in numbers)
        return ShardedExamples(self.generate_examples_fn, {**self.kwargs, "shards": shards}, self._row_features)
