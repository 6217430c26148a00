"""Dealing an epoch to several ranks: every row once, and as many batches to each rank.

A round is one batch on every rank. accelerate fills the last round with rows that the epoch has already seen; here
the last batches are made smaller instead.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import torch

from polycorpus.errors import CorpusError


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


def complete_cuts(rows: int, size: int, ranks: int, begun: int = 0) -> list[slice]:
    """Return `even_cuts`, and then a batch for each row that those leave out. Only some ranks get one of these.

    >>> len(complete_cuts(3, size=1, ranks=2))
    3
    """
    cuts = even_cuts(rows, size, ranks, begun)
    kept = cuts[-1].stop if cuts else 0
    return cuts + [slice(row, row + 1) for row in range(kept, rows)]


def refuse_too_few_rows(rows: int, ranks: int) -> None:
    """Refuse training rows that cannot fill one round."""
    if rows < ranks:
        raise CorpusError(f"{rows} training row(s) cannot be shared among {ranks} ranks.")


class EvenBatches:
    """A batch sampler that cuts each of a sampler's orders at the same places."""

    def __init__(self, sampler: Any, cuts: list[slice]) -> None:
        self.sampler = sampler
        self._cuts = cuts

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
