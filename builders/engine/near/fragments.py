"""Finding the rows that overlap held-out rows, as windows do that were cut from one genome at other places."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

_FEWEST_SHARED = 3
_SHARE = 4  # a row overlaps if it has one in so many of its own fragments, or of a held-out row's, in common

Fragments = tuple[np.ndarray, np.ndarray]  # see `Deduplicator.fragments`


class FragmentIndex:
    """The fragments of one held-out split. All are added before any is looked up."""

    def __init__(self) -> None:
        self._ids: list[str] = []
        self._hashes = [np.zeros(0, np.uint64)]
        self._owners = [np.zeros(0, np.uint32)]

    def add(self, ids: Sequence[str], fragments: Fragments) -> None:
        hashes, owners = fragments
        self._hashes.append(hashes)
        self._owners.append((owners + len(self._ids)).astype(np.uint32))
        self._ids += ids

    def overlaps(self, fragments: Fragments) -> Iterator[tuple[int, str]]:
        """Yield the number of each row that overlaps the split, with the id of a held-out row that it overlaps."""
        held, held_owners, held_sizes = self._sorted
        hashes, owners = fragments
        if not len(held):
            return
        places = held.searchsorted(hashes).clip(max=len(held) - 1)
        is_held = held[places] == hashes
        rows, firsts, shared = np.unique(owners[is_held], return_index=True, return_counts=True)
        others = held_owners[places[is_held][firsts + shared // 2]]
        smaller = np.minimum(np.bincount(owners)[rows], held_sizes[others])
        overlap = (shared >= _FEWEST_SHARED) & (_SHARE * shared >= smaller)
        for row, other in zip(rows[overlap].tolist(), others[overlap].tolist(), strict=True):
            yield row, self._ids[other]

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct hashes, a row that has each, and the number of fragments in each row."""
        owners = np.concatenate(self._owners)
        hashes, firsts = np.unique(np.concatenate(self._hashes), return_index=True)
        self._hashes, self._owners = [], []
        return hashes, owners[firsts], np.bincount(owners)
