"""Finding the sketches that are near each other, with a bounded amount of work for each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from polycorpus.builders.engine.near.sketch_table import SketchTable
from polycorpus.builders.engine.near.sketches import TOKENS, mixed

WHOLE = 2**TOKENS - 1
# Of the earlier sketches that have one of its tokens, a sketch is compared with the first few and the last few.
_FIRST, _LAST = 3, 2
_SLAB_TOKENS = 2**22  # sorted at a time
_BLOCK = 2**10  # sketches whose candidates are listed at a time
_PAIRS = 2**9  # compared at a time
_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)

Matches = dict[int, int]  # by an earlier sketch: a bit for each part of this one that it has too


@dataclass
class Index:
    sketches: SketchTable
    compare: Callable[[np.ndarray, np.ndarray], np.ndarray] | None  # None if no sketch has tokens
    twins: np.ndarray  # for each sketch: a hash that is equal for those that match whole, or 0 to match nothing

    def matches(
        self, order: np.ndarray, *, among: int | None = None, salts: np.ndarray | None = None
    ) -> Iterator[tuple[int, Matches]]:
        """Yield each sketch of `order` that is near earlier ones, in that order.

        With `among`, only the later ones are looked up, and only among so many first ones. With `salts`, a uint64 for
        each sketch of the table, only those of one salt match.
        """
        exact = self.twins[order]
        order = order[exact > 0]
        if among:
            among = int((exact[:among] > 0).sum())
        salt = np.zeros(len(order), np.uint64) if salts is None else mixed(salts[order])
        _, firsts, inverse = np.unique(exact[exact > 0] ^ salt, return_index=True, return_inverse=True)
        ranks, twin = np.arange(len(order)), firsts[inverse]
        offered = (twin == ranks) & (ranks < (len(order) if among is None else among))
        asking, pool, begin, end = self._buckets(order, salt, offered, among or 0)
        for low in range(among or 0, len(order), _BLOCK):
            own = slice(*np.searchsorted(asking, np.array([low, low + _BLOCK], asking.dtype)))
            later, earlier = _candidates(asking[own], pool, begin[own], end[own])
            wanted = (salt[later] == salt[earlier]) & (earlier != twin[later]) & (earlier < later)
            later, earlier = later[wanted], earlier[wanted]
            parts = self._compared(order[later], order[earlier])
            copies = low + np.flatnonzero(offered[twin[low : low + _BLOCK]] & ~offered[low : low + _BLOCK])
            found: dict[int, Matches] = {rank: {int(order[twin[rank]]): WHOLE} for rank in copies.tolist()}
            near = parts > 0
            for rank, other, bits in zip(*(a[near].tolist() for a in (later, order[earlier], parts)), strict=True):
                found.setdefault(rank, {})[other] = bits
            yield from ((int(order[rank]), found[rank]) for rank in sorted(found))

    def _buckets(
        self, order: np.ndarray, salt: np.ndarray, offered: np.ndarray, first_asking: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return `asking`, `pool`, `begin` and `end`.

        `pool[begin[i]:end[i]]` are the offered ranks that have a token of the rank `asking[i]`, and precede it.
        """
        keys = self._keys(order, salt)
        bounds = np.searchsorted(keys, keys[::_SLAB_TOKENS] & ~_LOW).tolist()  # no bucket is cut
        askers, pools, begins, ends = ([np.zeros(0, np.uint32)] for _ in range(4))
        size = 0
        for low, high in pairwise([*bounds, len(keys)]):
            token = keys[low:high] >> _HALF
            follows = np.concatenate([[False], token[1:] == token[:-1]])[: high - low]
            shared = follows | np.roll(follows, -1)
            rank, follows = keys[low:high][shared].astype(np.uint32), follows[shared]
            is_offered = offered[rank]
            end = size + np.cumsum(is_offered) - is_offered
            begin = np.maximum.accumulate(np.where(follows, 0, end))
            asks = (begin < end) & (rank >= first_asking)
            askers.append(rank[asks])
            pools.append(rank[is_offered])
            begins.append(begin[asks].astype(np.uint32))
            ends.append(end[asks].astype(np.uint32))
            size += len(pools[-1])
        del keys
        asking = np.concatenate(askers)
        by_rank = np.argsort(asking)
        return asking[by_rank], np.concatenate(pools), np.concatenate(begins)[by_rank], np.concatenate(ends)[by_rank]

    def _keys(self, order: np.ndarray, salt: np.ndarray) -> np.ndarray:
        """Return sorted keys, each a token above the rank of a sketch that has it."""
        stored = self.sketches.stored[order]
        ranks = np.flatnonzero(stored >= 0)
        keys = self.sketches.tokens[stored[ranks]].astype(np.uint64)
        keys ^= salt[ranks, None]
        keys <<= _HALF
        keys |= ranks.astype(np.uint64)[:, None]
        keys.reshape(-1).sort()
        return keys.reshape(-1)

    def _compared(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        details, stored = self.sketches.details, self.sketches.stored
        parts = np.zeros((len(ours), TOKENS), bool)
        for low in range(0, len(ours), _PAIRS):
            some = slice(low, low + _PAIRS)
            assert self.compare is not None
            parts[some] = self.compare(details[stored[ours[some]]], details[stored[theirs[some]]])
        return np.packbits(parts, axis=1).view(np.uint32)[:, 0]


def best_match(matches: Matches, among: list[int]) -> int:
    return max(among, key=lambda each: matches[each].bit_count())


def _candidates(asking: np.ndarray, pool: np.ndarray, begin: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the distinct pairs of a later rank and an earlier one."""
    begin, end = begin.astype(np.int64)[:, None], end.astype(np.int64)[:, None]
    places = np.hstack([begin + np.arange(_FIRST), end - 1 - np.arange(_LAST)]).clip(begin, end - 1)
    pairs = np.sort(asking.astype(np.int64)[:, None] << 32 | pool[places], axis=None)
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], 2**32)
