"""Telling the same notes in another file, and the same tune in another key or tempo, or on other instruments."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.near.row_content import array_hash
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
from polycorpus.digest import digest
from polycorpus.media.midi import DRUMS, Piece

PIECE_KEY = "_piece"  # where `convert` leaves the parsed piece, so that a sketch need not parse it again
_ONSETS_PER_BEAT = 12
_FEWEST_TOKENS = 20  # a shorter window, such as the last of a piece, may be like another by chance
_PHRASE = 7  # intervals, a byte each
_FEWEST_PHRASES = 24  # distinct ones. With fewer, a tune must match whole and in its rhythm too
_FEWEST_NOTES = 12
_FEWEST_INTERVALS = 5  # distinct ones: a scale, up and down, has four
_CHORD = 0.22  # of the usual gap between onsets; no simple fraction, on which a grid's notes would tie


def tune_deduplicator(near: bool, conditions: Sequence[str] = ()) -> Deduplicator:
    """Return the deduplicator for rows whose `conditions` columns say something of a tune."""
    compare = partial(shared_tokens, least=TOKENS * 3 // 8) if near else None
    return Deduplicator(partial(_sketches, near=near, conditions=conditions), compare)


def _sketches(record: Record, rows: PlainRows, *, near: bool, conditions: Sequence[str]) -> Iterator[Sketch]:
    for row in as_dicts(rows):
        piece = row.get(PIECE_KEY)
        if piece is None and isinstance(row.get("midi"), bytes):
            piece = Piece.from_bytes(row["midi"])
        if piece is None:  # a window holds only its tokens
            if row.get("input_ids") is not None and len(row["input_ids"]) >= _FEWEST_TOKENS:
                yield Sketch(record.source, content=array_hash(row["input_ids"]))
        elif len(piece.notes.time):
            tokens, exact = _phrases(piece) if near else (b"", 0)
            says = number_of(repr([row.get(name) for name in conditions])) if conditions else 0
            yield Sketch(record.source, tokens, _notes_hash(piece), exact, says=says, worth=len(piece.notes.time))


def _notes_hash(piece: Piece) -> int:
    """Return a hash of the pitches and their onsets. A few notes, such as a sampled chord, must also sound alike."""
    notes, ticks = piece.notes, piece.score.ticks_per_quarter
    keys = (_ONSETS_PER_BEAT * notes.time + ticks // 2) // ticks << 7 | notes.pitch
    if len(keys) < _FEWEST_NOTES:
        sounds = zip(keys, notes.duration / ticks, notes.velocity, piece.programs[notes.track], strict=True)
        return number_of(repr(sorted(sounds)))
    keys.sort(kind="stable")  # the quickest sort for tracks that are each in order
    return content_hash(keys)


def _phrases(piece: Piece) -> tuple[bytes, int]:
    """Return tokens and a hash of the intervals between notes, through all tracks. Drums count only if alone."""
    notes = piece.notes
    time, pitch = notes.time, notes.pitch
    if DRUMS in piece.programs.tolist():
        pitched = piece.programs[notes.track] != DRUMS
        if pitched.any():
            time, pitch = time[pitched], pitch[pitched]
    if len(time) < _FEWEST_NOTES:
        return b"", 0
    keys = time << 7 | pitch
    keys.sort(kind="stable")
    gaps = _steps(keys >> 7)
    usual_gap = _usual_gap(gaps[gaps > 0])
    starts_chord = gaps > _CHORD * usual_gap
    keys &= 127
    keys[1:] += starts_chord.cumsum() << 7  # the number of each note's chord, above its pitch
    keys.sort(kind="stable")
    intervals = _steps(keys & 127)[keys[1:] != keys[:-1]].astype(np.uint8)
    if len(intervals) + 1 < _FEWEST_NOTES:
        return b"", 0
    # Each phrase as one number: eight bytes are read from its start, and the last is shifted out.
    phrases = np.ndarray(len(intervals) - _PHRASE + 1, ">u8", intervals.tobytes() + b"\0", strides=1) >> np.uint64(8)
    tokens = sampled(mixed(phrases + np.uint64(1)), least=_FEWEST_PHRASES)
    if not tokens and len(np.unique(intervals)) < _FEWEST_INTERVALS:
        return b"", 0
    exact = content_hash(intervals)
    if not tokens:
        exact = number_of(digest(exact, len(notes.time), np.rint(gaps[starts_chord] / usual_gap * 12).tolist()))
    return tokens, exact


def _steps(values: np.ndarray) -> np.ndarray:
    """Return `np.diff`, which takes several times as long for a short array."""
    return values[1:] - values[:-1]


def _usual_gap(gaps: np.ndarray) -> float:
    """Return the median gap, weighted by time. The tiny gaps inside played chords hardly count, nor does a pause."""
    if not len(gaps):
        return 1.0
    gaps.sort()
    passed = np.minimum(gaps, gaps[len(gaps) * 9 // 10]).cumsum()
    return float(gaps[passed.searchsorted((int(passed[-1]) + 1) // 2)])
