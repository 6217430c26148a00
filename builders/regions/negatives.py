"""Background windows that match the given ones in GC content."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from polycorpus.builders.dna.spans import Span, merged
from polycorpus.builders.variants.reference import Reference, Window
from polycorpus.digest import hash_text

TOLERANCE = 0.02  # in the share of G and C
_CANDIDATES = 2**19  # the most places that are tried on one chromosome
_CHUNK_BASES = 2**22
_IS_GC, _IS_BASE = (np.isin(np.arange(256), list(letters)) for letters in (b"GCgc", b"ACGTacgt"))


class Match(NamedTuple):
    window: Window
    gap: float  # between its GC content and that of the window that it was drawn for


def gc_content(letters: bytes) -> float:
    """Return the share of G and C among the known bases.

    >>> gc_content(b"ACgtNN")
    0.5
    """
    codes = np.frombuffer(letters, np.uint8)
    return int(_IS_GC[codes].sum()) / max(int(_IS_BASE[codes].sum()), 1)


def draw_negatives(
    genome: Reference,
    wanted: Sequence[Window],
    avoided: Mapping[str, list[Span]],
    side: Callable[[str], object],
    seed: int,
) -> list[Match | None]:
    """Return a match for each of `wanted`, or None where no room is left. None overlaps another, or an `avoided` span.

    A close match on the window's own chromosome comes first, then one on another chromosome of the same `side` (its
    split), and then the nearest that there is.
    """
    shares = [gc_content(genome.letters(window)) for window in wanted]
    matches: list[Match | None] = [None] * len(wanted)
    taken: dict[str, dict[int, int]] = defaultdict(dict)

    def fill(chrom: str, indices: Iterable[int], tolerance: float) -> None:
        open_ones = [index for index in indices if matches[index] is None]
        if not open_ones:
            return
        size = wanted[0].end - wanted[0].start
        pool = _Pool(genome, chrom, size, avoided.get(chrom, []), taken[chrom], seed)
        # The rarest contents choose first.
        for index in sorted(open_ones, key=lambda index: -abs(shares[index] - pool.usual)):
            found = pool.take(shares[index], tolerance)
            if found:
                start, gap = found
                matches[index] = Match(Window(chrom, start, start + size, wanted[index].strand), gap)

    on_chromosome, on_side = defaultdict(list), defaultdict(list)
    for index, window in enumerate(wanted):
        on_chromosome[window.chrom].append(index)
        on_side[side(window.chrom)].append(index)
    for tolerance in (TOLERANCE, 1):
        for chrom, indices in on_chromosome.items():
            fill(chrom, indices, tolerance)
        # Those with regions first: the assay has not seen the others, which may be scaffolds.
        for chrom in dict.fromkeys([*on_chromosome, *genome.places]):
            on_side[side(chrom)] = [index for index in on_side[side(chrom)] if matches[index] is None]
            fill(chrom, on_side[side(chrom)], tolerance)
    return matches


class _Pool:
    """The free windows of one chromosome that have only known bases, by their count of G and C."""

    def __init__(
        self, genome: Reference, chrom: str, size: int, avoided: list[Span], taken: dict[int, int], seed: int
    ) -> None:
        self.size, self.taken = size, taken  # the start of each window that is in use, by `start // size`
        random, length = np.random.default_rng(hash_text(f"{seed}:{chrom}")), genome.length(chrom)
        starts = np.arange(0, max(length - size + 1, 0), max(size // 8, length // _CANDIDATES, 1))
        firsts, lasts = np.array([*merged(avoided), (length, length + 1)]).T
        starts = starts[firsts[np.searchsorted(lasts, starts, "right")] >= starts + size]
        counts = _gc_counts(genome, chrom, starts, size)
        order = random.permutation(np.flatnonzero(counts >= 0))
        order = order[np.argsort(counts[order], kind="stable")]
        levels, edges = np.unique(counts[order], return_index=True)
        self.levels: list[int] = levels.tolist()
        by_level = np.split(starts[order], edges[1:])
        self.starts = {level: each.tolist() for level, each in zip(self.levels, by_level, strict=False)}
        self.usual = counts[order[len(order) // 2]] / size if len(order) else 0

    def take(self, share: float, tolerance: float) -> tuple[int, float] | None:
        """Return the start of the free window whose content is nearest, and how far it is."""
        while self.levels:
            above = bisect_left(self.levels, share * self.size)
            level = min(self.levels[max(above - 1, 0) : above + 1], key=lambda level: abs(level / self.size - share))
            gap = abs(level / self.size - share)
            if gap > tolerance:
                break
            start = self.starts[level].pop()
            if not self.starts[level]:
                self.levels.remove(level)
            cell = start // self.size
            if all(abs(self.taken.get(near, -self.size) - start) >= self.size for near in (cell - 1, cell, cell + 1)):
                self.taken[cell] = start
                return start, gap
        return None


def _gc_counts(genome: Reference, chrom: str, starts: np.ndarray, size: int) -> np.ndarray:
    """Count G and C in the windows at sorted `starts`, or give -1 for one with a letter other than A, C, G and T."""
    counts = [np.empty(0, np.int64)]
    for chunk in np.split(starts, np.flatnonzero(np.diff(starts // _CHUNK_BASES)) + 1) if len(starts) else ():
        codes = np.frombuffer(genome.letters(Window(chrom, chunk[0], chunk[-1] + size)), np.uint8)
        gc, known = (np.cumsum(np.append(False, table[codes]), dtype=np.int32) for table in (_IS_GC, _IS_BASE))
        first = chunk - chunk[0]
        counts.append(np.where(known[first + size] - known[first] == size, gc[first + size] - gc[first], -1))
    return np.concatenate(counts)
