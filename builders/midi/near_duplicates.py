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
            says = number_of(repr([row.get(name) for name in conditions]))
            sketch = tune_sketch(record.source, piece, says) if near else Sketch(record.source)
            yield sketch._replace(content=_notes_hash(piece))


def _notes_hash(piece: Piece) -> int:
    """Return a hash of the pitches and their onsets. A few notes, such as a sampled chord, must also sound alike."""
    notes, ticks = piece.notes, piece.score.ticks_per_quarter
    keys = (2 * _ONSETS_PER_BEAT * notes.time + ticks) // (2 * ticks) * 128 + notes.pitch
    if len(keys) < _FEWEST_NOTES:
        sounds = zip(keys, notes.duration / ticks, notes.velocity, piece.programs[notes.track], strict=True)
        return number_of(repr(sorted(sounds)))
    keys.sort()
    return content_hash(keys)


def tune_sketch(name: str, piece: Piece, says: int) -> Sketch:
    """Return a sketch of the intervals between notes, through all tracks. Drums count only where they play alone."""
    notes = piece.notes
    pitched = piece.programs[notes.track] != DRUMS
    counted = pitched if pitched.any() else ~pitched
    time, pitch = notes.time[counted], notes.pitch[counted]
    if len(time) < _FEWEST_NOTES:
        return Sketch(name)
    keys = np.sort(time << 7 | pitch)
    gaps = np.diff(keys >> 7)
    beats = gaps / _usual_gap(gaps[gaps > 0])
    keys &= 127
    keys[1:] += np.cumsum(beats > _CHORD) << 7  # the number of each note's chord
    keys.sort()
    steps = np.diff(keys)
    intervals = np.diff(keys & 127)[steps > 0].astype(np.uint8)
    if len(intervals) + 1 < _FEWEST_NOTES:
        return Sketch(name)
    # Each phrase as one number: eight bytes are read from its start, and the last is shifted out.
    phrases = np.ndarray(len(intervals) - _PHRASE + 1, ">u8", intervals.tobytes() + b"\0", strides=1) >> np.uint64(8)
    tokens = sampled(mixed(phrases + np.uint64(1)), least=_FEWEST_PHRASES)
    if not tokens and len(np.unique(intervals)) < _FEWEST_INTERVALS:
        return Sketch(name)
    exact = content_hash(intervals)
    if not tokens:
        exact = number_of(digest(exact, len(notes.time), np.rint(beats[beats > _CHORD] * 12).tolist()))
    return Sketch(name, tokens, exact=exact, says=says, worth=len(notes.time))


def _usual_gap(gaps: np.ndarray) -> float:
    """Return the median gap, weighted by time. The tiny gaps inside played chords hardly count, nor does a pause."""
    if not len(gaps):
        return 1.0
    gaps = np.sort(gaps)
    passed = np.cumsum(np.minimum(gaps, gaps[len(gaps) * 9 // 10]))
    return float(gaps[np.searchsorted(passed, (passed[-1] + 1) // 2)])
