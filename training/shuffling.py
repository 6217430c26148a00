"""Shuffling a stream through a buffer that fits in memory."""

import pickle
from collections.abc import Mapping
from typing import Any

from datasets import IterableDataset

from polycorpus.mixes.corpora import CORPUS_COLUMN
from polycorpus.packing import LENGTHS_COLUMN

_SHUFFLED_BYTES = 2**30


def buffer_size(first_row: object, *, is_dna: bool) -> int:
    """Return how many rows like `first_row` a stream's shuffle buffer holds by default."""
    usual = 10_000 if is_dna else 1000  # others cost far more to encode before the first step
    return min(usual, _SHUFFLED_BYTES // len(pickle.dumps(first_row)) + 1)


def shuffled(stream: IterableDataset, first_row: Mapping[str, Any], seed: int, size: int) -> IterableDataset:
    """Return the stream, shuffled through a buffer of `size` rows."""
    if CORPUS_COLUMN in first_row or LENGTHS_COLUMN in first_row:
        # `datasets` would read ten groups of shards side by side, and each group would be mixed or packed by itself.
        return stream.shuffle(seed=seed, buffer_size=size, max_buffer_input_shards=1)
    return stream.shuffle(seed=seed, buffer_size=size)
