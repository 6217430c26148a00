"""What becomes of near-duplicates: which groups change sides, and which rows are left out.

Nearness is not passed on. If it were, the repeats of a genome would chain all its blocks into one group.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import groupby
from operator import or_

import numpy as np

from polycorpus.builders.engine.near.index import Index, Matches
from polycorpus.builders.engine.near.sketches import TOKENS, mixed, number_of
from polycorpus.evaluation import is_held_out, split_role

LEAK, COPY = "near a held-out row", "near-duplicate"
_COPIED_PARTS = TOKENS * 5 // 8  # of a sketch that is dropped, so many are in those that are kept

Loss = tuple[str, str]  # a reason and a detail


def leading_draws(index: Index) -> dict[float, float]:
    """Return a leader's draw for each group, known by its own, that half copies larger or earlier groups."""
    sketches = index.sketches
    draws, exact = sketches.draws[sketches.record], sketches.numbers["exact"]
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
                theirs = float(draws[_best(matches, others)])
                votes[leaders.get(theirs, theirs)] += 1
        if 2 * votes.total() >= sizes[np.searchsorted(groups, draw)]:
            leaders[draw] = votes.most_common(1)[0][0]
    return leaders


class Losses:
    """The units that are left out. A unit is a row or a whole record, and is known by its first sketch."""

    def __init__(self, index: Index, splits: list[str], *, by_row: bool) -> None:
        """`splits` are those of the sketched records, once groups have moved."""
        self.index, self.sketches, self.splits = index, index.sketches, splits
        self.unit = np.arange(len(self.sketches.record)) - (0 if by_row else self.sketches.part)
        self.by_unit: dict[int, Loss] = {}

    def leave_out_leaks(self) -> None:
        """Keep, of two near rows in different splits, only the one that is held out more firmly."""
        sketches = self.sketches
        tiers = np.array(list(map(_tier, self.splits, np.isnan(sketches.draws))))[sketches.record]
        for tier in np.unique(tiers)[1:]:
            held = self._kept(tiers < tier)
            for sketch, matches in self.index.matches(np.append(held, self._kept(tiers == tier)), among=len(held)):
                self.by_unit.setdefault(int(self.unit[sketch]), (LEAK, self._told(_best(matches, list(matches)))))

    def leave_out_copies(self) -> None:
        """Leave out copies within each split. A copy's sketches are near those of one kept unit, in order."""
        sketches, unit = self.sketches, self.unit
        sizes, kept = np.bincount(unit)[unit], self._kept(unit >= 0)
        place = (sizes << 32 | np.arange(len(unit)) - unit).astype(np.uint64)
        splits = np.array(list(map(number_of, self.splits)), np.uint64)[sketches.record]
        order = kept[np.argsort(-np.bincount(unit, sketches.numbers["worth"])[unit[kept]], kind="stable")]
        salts = mixed(mixed(place) ^ splits) ^ sketches.numbers["says"]
        for first, found in groupby(self.index.matches(order, salts=salts), key=lambda each: int(unit[each[0]])):
            originals = [self._originals(*each) for each in found]
            common = [each for each in originals[0] if all(each in others for others in originals[1:])]
            if common and len(originals) == sizes[first]:
                self.by_unit[first] = COPY, self._told(common[0])

    def by_record(self) -> Iterator[tuple[int, dict[int, Loss]]]:
        """Yield each record that loses something, with the numbers of its parts."""
        records: dict[int, dict[int, Loss]] = defaultdict(dict)
        for unit, loss in self.by_unit.items():
            records[int(self.sketches.record[unit])][int(self.sketches.part[unit])] = loss
        return iter(records.items())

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
        is_one_source = sketches.addresses[sketches.record[ours]][:2] == sketches.addresses[sketches.record[theirs]][:2]
        return is_one_source and bool(start[ours] < end[theirs] and start[theirs] < end[ours])

    def _told(self, sketch: int) -> str:
        name = self.sketches.names[sketch].as_py()
        return f"like {name}, which is kept in {self.splits[self.sketches.record[sketch]]}"


def _best(matches: Matches, among: list[int]) -> int:
    return max(among, key=lambda each: matches[each].bit_count())


def _tier(split: str, is_given: bool) -> int:
    """Return a split's rank: the lower, the more firmly it is held out."""
    if split_role(split) == "train":
        return 3
    if not is_given:  # drawn by validation_fraction
        return 2
    return 0 if is_held_out(split) else 1  # an unknown name, such as `ood`, may be meant for either use
