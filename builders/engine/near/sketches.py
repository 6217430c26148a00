"""What a kind tells of its content, so that the engine can compare it without knowing what it is."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from polycorpus.builders.corpus.records import Record
from polycorpus.digest import hash_text

TOKENS = 32


class Sketch(NamedTuple):
    """A summary of one picture, tune or window. With no `exact`, it is too plain to be a copy of anything."""

    name: str  # for the report
    exact: int = 0  # 64 bits, equal only for the same content
    tokens: bytes = b""  # none, or `TOKENS` uint32, of which near content shares some
    detail: bytes = b""  # what `compare` needs, if not the tokens; of one size in a kind
    says: int = 0  # 64 bits for the text or the label: content that says something else is no copy to drop
    worth: int = 0  # of several copies, the worthiest is kept
    locus: int = 0  # neighbours that overlap on one locus of one source are meant to
    start: int = 0
    end: int = 0


_TYPES = (pa.string(), pa.uint64(), pa.binary(), pa.binary(), pa.uint64(), pa.int64(), pa.uint64(), *[pa.int32()] * 2)
SCHEMA = pa.schema(zip(Sketch._fields, _TYPES, strict=True))


class Deduplicator(NamedTuple):
    """A kind's way to tell near-duplicates."""

    sketch: Callable[[Record], Iterable[Sketch]]  # at least one for a record that gives rows; runs in the workers
    # Two [pairs, bytes] arrays of details -> [pairs, TOKENS]: the parts of the first that the second has, if near.
    compare: Callable[[np.ndarray, np.ndarray], np.ndarray]
    by_row: bool = False  # there is one sketch for each row of `convert`, and a record can lose some of its rows


def number_of(text: str) -> int:
    """Return a hash of the text that is never 0."""
    return hash_text(text) | 1


def mixed(values: np.ndarray) -> np.ndarray:
    """Return a hash of each uint64."""
    values = values * np.uint64(0x9E3779B97F4A7C15)
    values ^= values >> np.uint64(32)
    values *= np.uint64(0xD6E8FEB86659FD93)
    values ^= values >> np.uint64(32)
    return values


def sampled(hashes: np.ndarray, least: int) -> bytes:
    """Return the tokens of a set of uint64 hashes: its smallest members, so that sets which overlap choose alike.

    A set of under `TOKENS` members repeats them, and one of under `least` has none.

    >>> np.frombuffer(sampled(np.array([7, 3, 7, 5], np.uint64), least=3), np.uint32)[:5].tolist()
    [3, 5, 7, 3, 5]
    """
    ordered = np.sort(hashes)
    for part in (ordered[: 2 * TOKENS], ordered):
        distinct = np.concatenate([part[:1], part[1:][part[1:] != part[:-1]]])
        if len(distinct) >= TOKENS:
            return distinct[:TOKENS].astype(np.uint32).tobytes()
    return np.resize(distinct, TOKENS).astype(np.uint32).tobytes() if len(distinct) >= least else b""


def shared_tokens(ours: np.ndarray, theirs: np.ndarray, *, least: int) -> np.ndarray:
    """Compare sampled sets: they are near if each has `least` of the other's tokens."""
    equal = ours.view(np.uint32)[:, :, None] == theirs.view(np.uint32)[:, None, :]
    found = equal.any(2)
    return found & (np.minimum(found.sum(1), equal.any(1).sum(1)) >= least)[:, None]
