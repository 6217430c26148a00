"""Telling the same tune in another key, at another time or speed, or on other instruments."""

from functools import partial

import numpy as np

from polycorpus.builders.engine.near.sketches import TOKENS, Sketch, mixed, number_of, sampled, shared_tokens
from polycorpus.digest import digest, digest_bytes
from polycorpus.media.midi import DRUMS, Piece

_PHRASE = 7  # intervals, a byte each
_FEWEST_PHRASES = 24  # distinct ones. With fewer, a tune must match whole and in its rhythm too
_FEWEST_NOTES = 12
_FEWEST_INTERVALS = 5  # distinct ones: a scale, up and down, has four
_CHORD = 0.22  # of the usual gap between onsets; no simple fraction, on which a grid's notes would tie

compare_tunes = partial(shared_tokens, least=TOKENS * 3 // 8)


def tune_sketch(name: str, piece: Piece, says: int) -> Sketch:
    """Return a sketch of the intervals between notes, through all tracks. Drums count only where they play alone."""
    notes = piece.notes
    pitched = piece.programs[notes.track] != DRUMS
    counted = pitched if pitched.any() else ~pitched
    time, pitch = notes.time[counted], notes.pitch[counted]
    onsets, inverse = np.unique(time, return_inverse=True)
    beats = np.diff(onsets) / _usual_gap(onsets)
    chords = np.concatenate([[0], np.cumsum(beats > _CHORD)])
    intervals = np.diff(np.unique(chords[inverse] * 128 + pitch) % 128).astype(np.uint8)
    if len(intervals) + 1 < _FEWEST_NOTES:
        return Sketch(name)
    phrases = np.zeros(len(intervals) - _PHRASE + 1, np.uint64)
    for offset in range(_PHRASE):
        phrases = phrases << np.uint64(8) | intervals[offset : offset + len(phrases)]
    tokens = sampled(mixed(phrases + np.uint64(1)), least=_FEWEST_PHRASES)
    if not tokens and len(np.unique(intervals)) < _FEWEST_INTERVALS:
        return Sketch(name)
    rhythm = None if tokens else [len(notes.time), np.rint(beats[beats > _CHORD] * 12).tolist()]
    return Sketch(name, number_of(digest(digest_bytes(intervals), rhythm)), tokens, says=says, worth=len(notes.time))


def _usual_gap(onsets: np.ndarray) -> float:
    """Return the median gap, weighted by time. The tiny gaps inside played chords hardly count, nor does a pause."""
    gaps = np.sort(np.diff(onsets))
    if not len(gaps):
        return 1.0
    passed = np.cumsum(gaps.clip(max=gaps[len(gaps) * 9 // 10]))
    return float(gaps[np.searchsorted(passed, passed[-1] / 2)])
