"""Dealing an epoch to several ranks: every row once, and as many batches to each rank.

A round is one batch on every rank. accelerate fills the last round with rows that the epoch has already seen; here
the last batches are made smaller instead.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import torch


def even_cuts(rows: int, size: int, ranks: int, begun: int = 0) -> list[slice]:
    """Cut the rows into batches of 1 to `size` which, after `begun` other batches, end on a whole round.

    Where there are too few rows for that, as with an odd number at size 1 on two ranks, the last are left out.

    >>> [cut.stop - cut.start for cut in even_cuts(9, size=4, ranks=2)]
    [4, 2, 2, 1]
    """
    batches = -(-rows // size)
    batches += -(begun + batches) % ranks
    if batches > rows:
        batches -= ranks
    if batches <= 0:
        return []
    rows = min(rows, batches * size)
    full = max(batches - ranks, 0)
    while rows - full * size < batches - full:
        full -= 1
    small, larger = divmod(rows - full * size, batches - full)
    sizes = [size] * full + [small + 1] * larger + [small] * (batches - full - larger)
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


class EvenBatches:
    """A batch sampler for all the ranks, who take its batches in turn."""

    def __init__(self, sampler: Any, size: int, ranks: int) -> None:
        self.sampler = sampler
        self._cuts = even_cuts(len(sampler), size, ranks)

    def __len__(self) -> int:
        return len(self._cuts)

    def __iter__(self) -> Iterator[list[int]]:
        order = list(self.sampler)
        return (order[cut] for cut in self._cuts)


class SeededByEpoch:
    """Gives a sampler one order on every rank, and again after a resume. Length grouping has no seed of its own."""

    def __init__(self, sampler: Any, seed: int) -> None:
        self._sampler = sampler
        self._seed = seed
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[int]:
        self._sampler.generator = torch.Generator().manual_seed(self._seed + self._epoch)
        return iter(self._sampler)
