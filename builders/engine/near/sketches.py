"""What a kind tells of its content, so that the engine can compare it without knowing what it is."""

from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import xxhash

from polycorpus.builders.corpus.records import Record
from polycorpus.digest import hash_text
from polycorpus.protocol import Row

TOKENS = 32
_FIRST_FACTOR, _SECOND_FACTOR, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93), np.uint64(32)

PlainRows: TypeAlias = Sequence[Row | pa.Table]


class Sketch(NamedTuple):
    """A summary of one clip, picture, tune or window. Its hashes have 64 bits, and 0 matches nothing."""

    name: str  # for the report; the row's id, if the deduplicator works by row
    tokens: bytes = b""  # none, or `TOKENS` uint32, of which near content shares some
    content: int = 0  # equal for identical content, under any name
    exact: int = 0  # equal for content that is near without a comparison; 0 if it is too plain to be near anything
    file: int = 0  # where a corpus may use one file on both sides on purpose: which file this is
    asks: int = 0  # and what the row asks about it
    says: int = 0  # the text or the label: content that says something else is no copy to drop
    worth: int = 0  # of several copies, the worthiest is kept
    locus: int = 0  # the recording or the chromosome in which `start` and `end` count
    start: int = 0
    end: int = 0


_FIRST_NUMBER = Sketch._fields.index("content")
NUMBERS = np.dtype(list(zip(Sketch._fields[_FIRST_NUMBER:], [*["u8"] * 5, "i8", "u8", "i4", "i4"], strict=True)))


class Deduplicator(NamedTuple):
    """A kind's way to tell copies. One that gives only `content` finds identical content, and nothing near."""

    sketch: Callable[[Record, PlainRows], Iterable[Sketch]]  # runs in the workers, right after `convert`
    # Two [pairs, bytes] arrays of details -> [pairs, TOKENS]: the parts of the first that the second has, if near.
    compare: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    by_row: bool = False  # there is one sketch for each row, and a record can lose some of its rows
    # Makes the tokens and the details of a whole chunk at once, from what each sketch holds in place of its tokens.
    tokenize: Callable[[list[bytes]], tuple[list[bytes], list[bytes]]] | None = None
    overlap_is_leak: bool = False  # whether two spans of one locus that mostly overlap are the same content
    # Gets the sources of the records in train and in the drawn validation split, and may raise.
    review_draw: Callable[[list[str], list[str]], None] | None = None
    # Samples the parts of stored rows, so that a mix finds content that was cut at other places. It returns a hash
    # of each part, and in ascending order the number of its row.
    fragments: Callable[[Sequence[Row]], tuple[np.ndarray, np.ndarray]] | None = None


class SketchBatch(NamedTuple):
    """The sketches of one chunk of records, in the form in which they leave a worker."""

    counts: list[int]  # of each record's sketches
    places: list[str]  # of each record
    names: list[str]
    tokens: list[bytes]
    details: list[bytes]  # what `compare` needs, if not the tokens; of one size in a kind
    numbers: np.ndarray  # of the type `NUMBERS`

    @classmethod
    def of(cls, by_record: list[list[Sketch]], places: list[str], deduplicator: Deduplicator) -> "SketchBatch":
        sketches = [sketch for own in by_record for sketch in own]
        tokens = [sketch.tokens for sketch in sketches]
        details = [b""] * len(tokens)
        if deduplicator.tokenize is not None and any(tokens):
            tokens, details = deduplicator.tokenize(tokens)
        return cls(
            counts=list(map(len, by_record)),
            places=places,
            names=[sketch.name for sketch in sketches],
            tokens=tokens,
            details=details,
            numbers=np.array([sketch[_FIRST_NUMBER:] for sketch in sketches], NUMBERS),
        )


def as_dicts(rows: PlainRows) -> Iterable[Row]:
    """Yield each row as a dict, those of tables too."""
    for each in rows:
        if isinstance(each, dict):
            yield each
        else:
            yield from each.to_pylist()


def content_hash(content: Any, seed: int = 0) -> int:
    """Return a hash of a contiguous buffer that is never 0."""
    return xxhash.xxh3_64_intdigest(content, seed) | 1


def stream_hash(stream: IO[bytes]) -> int:
    """Return the `content_hash` of all that a stream holds."""
    content = xxhash.xxh3_64()
    while block := stream.read(2**20):
        content.update(block)
    return content.intdigest() | 1


def number_of(text: str) -> int:
    """Return a hash of the text that is never 0."""
    return hash_text(text) | 1


def mixed(values: np.ndarray) -> np.ndarray:
    """Return a hash of each uint64."""
    values = values * _FIRST_FACTOR
    values ^= values >> _HALF
    values *= _SECOND_FACTOR
    values ^= values >> _HALF
    return values


def sampled(hashes: np.ndarray, least: int) -> bytes:
    """Return the tokens of a set of uint64 hashes: its smallest members, so that sets which overlap choose alike.

    A set of under `TOKENS` members repeats them, and one of under `least` has none.

    >>> np.frombuffer(sampled(np.array([7, 3, 7, 5], np.uint64), least=3), np.uint32)[:5].tolist()
    [3, 5, 7, 3, 5]
    """
    ordered = np.sort(hashes)
    if len(ordered) >= TOKENS and len(set(ordered[:TOKENS].tolist())) == TOKENS:
        return ordered[:TOKENS].astype(np.uint32).tobytes()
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
