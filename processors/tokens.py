"""What the processors of token sequences share: the label that no loss counts, padding, and randomness."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from transformers import BatchFeature

IGNORE = -100


def pad(rows: Sequence[np.ndarray], padding: int, *, left: bool = False) -> np.ndarray:
    """Return the rows padded to `[rows, longest]`, as int64 unless they are flags.

    >>> pad([np.array([7, 8]), np.array([9])], 0, left=True).tolist()
    [[7, 8], [0, 9]]
    """
    width = max(map(len, rows), default=0)
    are_flags = len(rows) > 0 and rows[0].dtype == bool
    padded = np.full((len(rows), width), padding, bool if are_flags else np.int64)
    for out, row in zip(padded, rows, strict=True):
        first = width - len(row) if left else 0
        out[first : first + len(row)] = row
    return padded


def as_tokenizer_output(
    ids: Sequence[np.ndarray],
    flags: Mapping[str, Sequence[np.ndarray]],
    pad_id: int,
    *,
    single: bool,
    return_tensors: str | None,
) -> BatchFeature:
    """Return what a text tokenizer would: lists, which are flat for a `single` input, or right-padded tensors."""
    columns = {"input_ids": ids, "attention_mask": [np.ones(len(row), np.int64) for row in ids], **flags}
    if return_tensors:
        padded = {name: pad(rows, pad_id if name == "input_ids" else 0) for name, rows in columns.items()}
        return BatchFeature(padded, tensor_type=return_tensors)
    lists = {name: [row.tolist() for row in rows] for name, rows in columns.items()}
    return BatchFeature({name: rows[0] if single else rows for name, rows in lists.items()})


def fresh_generator() -> np.random.Generator:
    """Return a generator that follows torch's seed, which `Trainer` sets and `DataLoader` varies by worker."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
