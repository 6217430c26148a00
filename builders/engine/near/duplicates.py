"""What becomes of copies: which groups change sides, and which rows are left out.

Nearness is not passed on. If it were, the repeats of a genome would chain all its blocks into one group.
"""

from collections import Counter
from functools import reduce
from itertools import groupby
from operator import or_

import numpy as np

from polycorpus.builders.engine.near.index import Index, Matches, best_match
from polycorpus.builders.engine.near.leaks import find_leaks
from polycorpus.builders.engine.near.sketch_table import SketchTable
from polycorpus.builders.engine.near.sketches import TOKENS, Deduplicator, mixed
from polycorpus.evaluation import Tier

COPY = "near-duplicate"
_COPIED_PARTS = TOKENS * 5 // 8  # of a sketch that is dropped, so many are in those that are kept

Loss = tuple[str, str]  # a reason and a detail


def leading_draws(sketches: SketchTable, deduplicator: Deduplicator) -> dict[float, float]:
    """Return a leader's draw for each group, known by its own, that half copies larger or earlier groups."""
    draws, numbers = sketches.records["draw"][sketches.record], sketches.numbers
    exact = np.where(numbers["exact"] > 0, numbers["exact"], numbers["content"])
    index = Index(sketches, deduplicator.compare, exact)
    drawn = np.flatnonzero(~np.isnan(draws) & (exact > 0))
    drawn = drawn[np.sort(np.unique(exact[drawn] ^ mixed(draws[drawn].view(np.uint64)), return_index=True)[1])]
    groups, firsts, inverse, sizes = np.unique(draws[drawn], return_index=True, return_inverse=True, return_counts=True)
    worth = np.bincount(inverse, sketches.numbers["worth"][drawn])
    order = drawn[np.lexsort((firsts[inverse], -worth[inverse], -sizes[inverse]))]
    leaders: dict[float, float] = {}
    for draw, found in groupby(index.matches(order), key=lambda each: float(draws[each[0]])):
        votes: Counter[float] = Counter()
        for _, matches in found:
            others = [other for other in matches if draws[other] != draw]
            if others:
                theirs = float(draws[best_match(matches, others)])
                votes[leaders.get(theirs, theirs)] += 1
        if 2 * votes.total() >= sizes[np.searchsorted(groups, draw)]:
            leaders[draw] = votes.most_common(1)[0][0]
    return leaders


class Losses:
    """The units that are left out. A unit is a row or a whole record, and is known by its first sketch."""

    def __init__(self, sketches: SketchTable, deduplicator: Deduplicator, splits: np.ndarray) -> None:
        """`splits` has the number of each record's split, once groups have moved."""
        self.sketches, self.deduplicator = sketches, deduplicator
        self.splits = splits[sketches.record]
        self.unit = np.arange(len(sketches.record))
        if not deduplicator.by_row:
            self.unit = np.searchsorted(sketches.record, sketches.record)
        self.by_unit: dict[int, Loss] = {}

    def leave_out_leaks(self, split_tiers: list[Tier], *, near_everywhere: bool) -> None:
        """Keep, of two copies in different splits, only the one that is held out more firmly.

        Unless `near_everywhere`, a near copy counts only if it is in the split that was drawn.
        """
        tiers = np.array(split_tiers)[self.splits]
        for tier in np.unique(tiers)[1:]:
            asking, held = self._kept(tiers == tier), self._kept(tiers < tier)
            held_for_near = held if near_everywhere else held[tiers[held] == Tier.DRAWN]
            for leak in find_leaks(self.sketches, self.deduplicator, asking, held, held_for_near):
                unit = int(self.unit[leak.sketch])
                if unit not in self.by_unit:
                    self.by_unit[unit] = leak.reason, f"{leak.relation} {self._told(leak.held_out)}"

    def leave_out_copies(self) -> None:
        """Leave out copies within each split. A copy's sketches are near those of one kept unit, in order."""
        sketches, unit = self.sketches, self.unit
        index = Index(sketches, self.deduplicator.compare, sketches.numbers["exact"])
        sizes, kept = np.bincount(unit)[unit], self._kept(unit >= 0)
        place = (sizes << 32 | np.arange(len(unit)) - unit).astype(np.uint64)
        order = kept[np.argsort(-np.bincount(unit, sketches.numbers["worth"])[unit[kept]], kind="stable")]
        salts = mixed(mixed(place) ^ self.splits.astype(np.uint64)) ^ sketches.numbers["says"]
        for first, found in groupby(index.matches(order, salts=salts), key=lambda each: int(unit[each[0]])):
            originals = [self._originals(*each) for each in found]
            common = [each for each in originals[0] if all(each in others for others in originals[1:])]
            if common and len(originals) == sizes[first]:
                self.by_unit[first] = COPY, f"like {self._told(common[0])}"

    def _kept(self, wanted: np.ndarray) -> np.ndarray:
        return np.flatnonzero(wanted & ~np.isin(self.unit, np.fromiter(self.by_unit, np.int64)))

    def _originals(self, sketch: int, matches: Matches) -> list[int]:
        """Return the kept units that together hold most of this sketch, the nearest first."""
        kept = [each for each in matches if self.unit[each] not in self.by_unit and not self._overlap(sketch, each)]
        if reduce(or_, map(matches.__getitem__, kept), 0).bit_count() < _COPIED_PARTS:
            return []
        return [int(self.unit[each]) for each in sorted(kept, key=lambda each: -matches[each].bit_count())]

    def _overlap(self, ours: int, theirs: int) -> bool:
        """Return whether two sketches overlap in their source, as windows do whose step is under their size."""
        sketches = self.sketches
        locus, start, end = (sketches.numbers[name] for name in ("locus", "start", "end"))
        if locus[ours] != locus[theirs] or start[ours] == start[theirs]:
            return False
        sources = sketches.records["source"]
        is_one_source = sources[sketches.record[ours]] == sources[sketches.record[theirs]]
        return bool(is_one_source and start[ours] < end[theirs] and start[theirs] < end[ours])

    def _told(self, sketch: int) -> str:
        name, split = self.sketches.names[sketch].as_py(), self.sketches.split_names[self.splits[sketch]]
        return f"{name}, which is kept in {split}"
