"""Telling the same sequence under two names: on either strand, in either case, shifted, or with a few changes."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.encode import Result
from polycorpus.builders.engine.near.sketches import (
    TOKENS,
    Deduplicator,
    Sketch,
    mixed,
    number_of,
    sampled,
    shared_tokens,
)
from polycorpus.reports import Skip
from polycorpus.rows.dna import BASES, reverse_complement

_WORD = 20  # bases: too many to recur by chance in a genome, and few enough to fit between mutations
_NEAR = TOKENS // 4
_FEWEST_TETRAMERS = 8  # with fewer, a sequence is a run of N, of one base or of a short repeat
_SHORTEST = 16
_BATCH_BASES = 2**15
_CODES = np.full(256, 4, np.uint8)
_CODES[list((BASES + BASES.lower()).encode())] = [*range(4)] * 2
_SEPARATOR = "N" * _WORD


def sequence_deduplicator(convert: Callable[[Record], Iterable[Result]]) -> Deduplicator:
    return Deduplicator(partial(_sketches, convert), partial(shared_tokens, least=_NEAR), by_row=True)


def _sketches(convert: Callable[[Record], Iterable[Result]], record: Record) -> Iterator[Sketch]:
    for result in convert(record):
        if isinstance(result, Skip):
            continue
        rows = [result] if isinstance(result, dict) else result.to_pylist()
        for row, tokens in zip(rows, _tokens([row["seq"] for row in rows]), strict=True):
            letters = row["seq"].upper().encode()
            is_telling = tokens or _is_varied(letters)
            exact = number_of(min(letters, reverse_complement(letters)).decode()) if is_telling else 0
            says, locus = number_of(repr(row.get("label"))), number_of(row["chrom"] or record.source)
            yield Sketch(row.get("id", record.id), exact, tokens, b"", says, 0, locus, row["start"], row["end"])


def _tokens(sequences: list[str]) -> Iterator[bytes]:
    """Yield a sample of the words of each sequence. They all have one length."""
    length = len(sequences[0])
    count, stride = max(1, _BATCH_BASES // length), length + _WORD
    for first in range(0, len(sequences), count):
        batch = sequences[first : first + count]
        hashes, is_known = _words(_SEPARATOR.join([*batch, ""]).encode())
        for start in range(0, len(batch) * stride, stride):
            yield sampled(hashes[start : start + length][is_known[start : start + length]], least=TOKENS)


def _words(letters: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash of the word at each start, the same on both strands, and whether it has only A, C, G and T."""
    codes = _CODES[np.frombuffer(letters, np.uint8)]
    unknown = np.concatenate([[0], np.cumsum(codes > 3)])
    forward, backward = _packed(codes & 3), _packed(~codes[::-1] & 3)[::-1]
    return mixed(np.minimum(forward, backward)), unknown[_WORD:] == unknown[:-_WORD]


def _packed(codes: np.ndarray) -> np.ndarray:
    """Return each word as a number, two bits a base."""
    twos = codes[:-1] << 2 | codes[1:]
    fours = (twos[:-2] << 4 | twos[2:]).astype(np.uint64)
    words = fours[: len(codes) - _WORD + 1].copy()
    for offset in range(4, _WORD, 4):
        words <<= np.uint64(8)
        words |= fours[offset : offset + len(words)]
    return words


def _is_varied(letters: bytes) -> bool:
    """Return whether a sequence with too few words to sample is varied enough to be matched whole."""
    if not _SHORTEST <= len(letters) <= 2 * sum(map(letters.count, BASES.encode())):
        return False
    return len({letters[start : start + 4] for start in range(min(len(letters), 1024) - 3)}) >= _FEWEST_TETRAMERS
