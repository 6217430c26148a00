"""Lengths, and what truncation and padding cost."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers.trainer_pt_utils import get_length_grouped_indices

from polycorpus.packing import best_fit
from polycorpus.preview.survey import CheckedSplit
from polycorpus.preview.views.base import View
from polycorpus.protocol import STAMP_COLUMN

_BARS = 40
_SIMULATED_ROWS = 4000  # a small split is shuffled for several epochs, which steadies the figures
_MAX_EPOCHS = 200


class Bar(NamedTuple):
    low: int
    high: int  # included
    rows: int


def split_lengths(survey: CheckedSplit, view: View, seed: int) -> np.ndarray:
    """Return the rows' lengths, from the column that the build wrote, or else those of the rows that were checked."""
    split = survey.split
    # Any table may have a `length` that means something else.
    if split.has(view.length_column) and (split.has(STAMP_COLUMN) or split.has("target_latents")):
        return split.numbers(view.length_column, seed)
    return np.array(survey.lengths, np.int64)


def split_statistics(
    survey: CheckedSplit, lengths: np.ndarray, view: View, batch_size: int, seed: int
) -> dict[str, Any]:
    """Return a split's counts and lengths, and what it loses to truncation and to each way of batching."""
    counts = {"rows": survey.split.size, "checked": survey.checked, "measured": len(lengths)}
    if not lengths.any():
        return counts
    generator = torch.Generator().manual_seed(seed)
    epochs = range(math.ceil(_SIMULATED_ROWS / max(len(lengths), _SIMULATED_ROWS / _MAX_EPOCHS)))
    listed = lengths.tolist()
    plain = [torch.randperm(len(lengths), generator=generator).numpy() for _ in epochs]
    grouped = [get_length_grouped_indices(listed, batch_size, generator=generator) for _ in epochs]
    kept, padded = _totals(lengths, plain, batch_size, view)
    grouped_kept, grouped_padded = _totals(lengths, grouped, batch_size, view)
    cut = view.kept(lengths)
    # With no limit, a pack gets the room of the widest padded batch.
    budget = max(view.limit or batch_size * int(cut.max()), int(cut.max()))
    return counts | {
        "length": {"min": min(listed), "median": float(np.median(lengths)), "max": max(listed)},
        "trained": survey.labels / (survey.positions or 1),
        "truncated": 1 - kept / (sum(listed) * len(epochs)),
        "padding": {
            "plain": 1 - kept / padded,
            "length_grouped": 1 - grouped_kept / grouped_padded,
            "packed": _packed_waste(cut, budget),
        },
        "pack_length": budget,
    }


def histogram(lengths: np.ndarray) -> list[Bar]:
    """Return bars that each span as many whole numbers.

    >>> histogram(np.array([3, 3, 5]))
    [Bar(low=3, high=3, rows=2), Bar(low=4, high=4, rows=0), Bar(low=5, high=5, rows=1)]
    """
    low = int(lengths.min())
    step = math.ceil((lengths.max() - low + 1) / _BARS)
    counts = np.bincount((lengths - low) // step).tolist()
    return [Bar(low + number * step, low + (number + 1) * step - 1, rows) for number, rows in enumerate(counts)]


def _packed_waste(lengths: np.ndarray, budget: int) -> float:
    """Return the share of room left in packs. The emptiest is taken as full, or it would swamp a small split."""
    sizes = sorted(int(lengths[members].sum()) for members in best_fit(lengths, budget))
    return 1 - sum(sizes) / (sizes[0] + budget * len(sizes[1:]))


def _totals(
    lengths: np.ndarray, orders: Sequence[np.ndarray | list[int]], batch_size: int, view: View
) -> tuple[int, int]:
    """Return the number of real positions, and of all positions, in the batches of these epochs."""
    real = every = 0
    for order in orders:
        ordered = lengths[order]
        for first in range(0, len(ordered), batch_size):
            kept = view.kept(ordered[first : first + batch_size])
            real += int(kept.sum())
            every += len(kept) * int(view.width(int(kept.max())))
    return real, every
