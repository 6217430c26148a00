"""Telling the same sequence under two names: on either strand, in either case, shifted, or with a few changes."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.near.sketches import (
    TOKENS,
    Deduplicator,
    PlainRows,
    Sketch,
    as_dicts,
    content_hash,
    mixed,
    number_of,
    sampled,
    shared_tokens,
)
from polycorpus.protocol import Row
from polycorpus.rows.dna import BASES, chromosome_key, reverse_complement

_WORD = 20  # bases: too many to recur by chance in a genome, and few enough to fit between mutations
_NEAR = TOKENS // 4
_FEWEST_TETRAMERS = 8  # with fewer, a sequence is a run of N, of one base or of a short repeat
_SHORTEST = 16
_FRAGMENT_SAMPLING = np.uint64(4)  # one fragment in so many is compared
_BATCH_BASES = 2**15
_GLANCE = 64  # bases, which are enough to show that most sequences are varied
_CODES = bytes(BASES.index(chr(code)) if chr(code) in BASES else 4 for code in range(256))
_UNKNOWN = np.uint64(2**64 - 1)  # in place of the hash of a word with other letters
_COLUMNS = ("id", "seq", "chrom", "start", "end", "label")


def sequence_deduplicator(near: bool) -> Deduplicator:
    if not near:
        return Deduplicator(partial(_sketches, False), by_row=True, fragments=sequence_fragments)
    compare = partial(shared_tokens, least=_NEAR)
    return Deduplicator(
        partial(_sketches, True), compare, by_row=True, tokenize=sequence_tokens, fragments=sequence_fragments
    )


def variant_deduplicator() -> Deduplicator:
    """Return a deduplicator for which a variant is its site and its alleles. Another allele there is no copy."""
    return Deduplicator(_variant_sketches, by_row=True)


def _variant_sketches(record: Record, rows: PlainRows) -> Iterator[Sketch]:
    for row in as_dicts(rows):
        site = f"{chromosome_key(row['chrom'])}:{row['pos']}" if row.get("pos") is not None else row.get("seq")
        variant = f"{site} {row.get('ref')} {row.get('alt')}".upper()
        yield Sketch(row.get("id", record.id), content=number_of(variant) if site else 0)


def _sketches(near: bool, record: Record, rows: PlainRows) -> list[Sketch]:
    sketches = []
    for each in rows:
        if isinstance(each, dict):
            cells: list[Any] = list(map(each.get, _COLUMNS))
            sketches.append(_sketch(near, record, *cells))
            continue
        names = each.column_names
        columns = [each[name].to_pylist() if name in names else [None] * len(each) for name in _COLUMNS]
        sketches += map(partial(_sketch, near, record), *columns)
    return sketches


def _sketch(
    near: bool, record: Record, id: str | None, seq: str | None, chrom: str | None, start: int, end: int, label: object
) -> Sketch:
    """Return a row's sketch. If `near`, it holds the letters in place of the tokens."""
    name, letters = id or record.id, (seq or "").encode(errors="replace").upper()
    is_unknown = b"N" in letters and 2 * letters.count(b"N") >= len(letters)
    is_window = chrom is not None and label is None
    if is_unknown or len(letters) < (_SHORTEST if is_window else 1):
        return Sketch(name)  # it would recur in any genome
    content = content_hash(min(letters, reverse_complement(letters)))
    if not (near and _is_varied(letters)):
        return Sketch(name, b"", content)
    says, locus = number_of(repr(label)), number_of(chrom or record.source)
    return Sketch(name, letters, content, content, says=says, locus=locus, start=start or 0, end=end or 0)


def sequence_tokens(sequences: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """Return a sample of the words of each sequence, and no details. Those of about one length are hashed together."""
    tokens = [b""] * len(sequences)
    waiting = [number for number, each in enumerate(sequences) if len(each) >= _WORD + TOKENS - 1]
    waiting.sort(key=lambda number: len(sequences[number]))
    while waiting:
        stride = len(sequences[waiting[-1]]) + 1
        count = max(1, _BATCH_BASES // stride)
        batch = waiting[-count:]
        del waiting[-count:]
        padded = [sequences[number].ljust(stride, b"N") for number in batch]
        hashes = _words(b"".join([*padded, b"N" * (_WORD - 1)])).reshape(len(batch), stride)
        smallest = np.sort(np.partition(hashes, TOKENS - 1, axis=1)[:, :TOKENS], axis=1)
        are_usual = (smallest[:, 1:] != smallest[:, :-1]).all(1) & (smallest[:, -1] != _UNKNOWN)
        for number, own, sample, is_usual in zip(batch, hashes, smallest.astype(np.uint32), are_usual, strict=True):
            tokens[number] = sample.tobytes() if is_usual else sampled(own[own != _UNKNOWN], least=TOKENS)
    return tokens, [b""] * len(tokens)


def sequence_fragments(rows: Sequence[Row]) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample of the distinct stretches of two words in each unlabelled row, and the row of each.

    Labelled sequences often share their flanks on purpose, so they have none.
    """
    sequences = [(row.get("seq") or "") if row.get("label") is None else "" for row in rows]
    words = _words(("N".join(sequences) + "N" * 2 * _WORD).encode("ascii", "replace").upper())
    first, second = words[:-_WORD], words[_WORD:]
    hashes = first + second  # the same on both strands
    places = np.flatnonzero((hashes % _FRAGMENT_SAMPLING == 0) & (first != _UNKNOWN) & (second != _UNKNOWN))
    hashes, owners = hashes[places], np.cumsum([len(each) + 1 for each in sequences]).searchsorted(places, "right")
    distinct = np.sort(np.unique(hashes ^ mixed(owners.astype(np.uint64)), return_index=True)[1])
    return hashes[distinct], owners[distinct]


def _words(letters: bytes) -> np.ndarray:
    """Return a hash of the word at each start, the same on both strands. One with an N gets `_UNKNOWN`."""
    codes = np.frombuffer(letters.translate(_CODES), np.uint8)
    forward, backward = _packed(codes & 3), _packed(~codes[::-1] & 3)[::-1]
    hashes = mixed(np.minimum(forward, backward))
    unknown = codes > 3
    for width in (1, 2, 4, 8, _WORD - 16):  # each pass widens what a flag stands for
        unknown = unknown[:-width] | unknown[width:]
    hashes[unknown] = _UNKNOWN
    return hashes


def _packed(codes: np.ndarray) -> np.ndarray:
    """Return each word as a number, two bits a base."""
    twos = codes[:-1] * 4 | codes[1:]
    fours = twos[:-2] * 16 | twos[2:]
    eights = fours[:-4].astype(np.uint16) << 8 | fours[4:]
    sixteens = eights[:-8].astype(np.uint32) << 16 | eights[8:]
    return sixteens[:-4].astype(np.uint64) << 8 | fours[16:]


def _is_varied(letters: bytes) -> bool:
    """Return whether a sequence is more than a run of one base or of a short repeat."""
    if len(letters) >= _GLANCE and len(set(memoryview(letters[:_GLANCE]).cast("I"))) >= _FEWEST_TETRAMERS:
        return True
    tetramers = {letters[start : start + 4] for start in range(len(letters) - 3)}
    return len(letters) >= _SHORTEST and len(tetramers) >= _FEWEST_TETRAMERS
