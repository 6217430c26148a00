"""The sustain pedal, written into the lengths of the notes that it holds."""

import numpy as np
import symusic

from polycorpus.media.midi import Piece

_SUSTAIN, _DOWN = 64, 64  # the controller, and the least value that presses it


def sustained(piece: Piece) -> Piece:
    """Lengthen each note that ends under the pedal, until the pedal lifts or its pitch is struck again."""
    if not any(len(track.controls) and _pedal(track)[1].any() for track in piece.score.tracks):
        return piece
    score = piece.score.copy()
    for track in score.tracks:
        if not track.is_drum and track.note_num():
            notes = track.notes.numpy()
            ends = _ends(notes["time"], notes["time"] + notes["duration"], notes["pitch"], *_pedal(track), piece.end)
            track.notes = symusic.Note.from_numpy(**notes | {"duration": (ends - notes["time"]).astype(np.int32)})
    return Piece.from_score(score)


def _pedal(track: symusic.Track) -> tuple[np.ndarray, np.ndarray]:
    """Return the ticks at which the pedal moves, and whether it is then down."""
    controls = track.controls.numpy()
    moves = np.flatnonzero(controls["number"] == _SUSTAIN)
    moves = moves[np.argsort(controls["time"][moves], kind="stable")]
    return controls["time"][moves], controls["value"][moves] >= _DOWN


def _ends(
    start: np.ndarray, end: np.ndarray, pitch: np.ndarray, moves: np.ndarray, down: np.ndarray, last: int
) -> np.ndarray:
    """Return when each note stops sounding. A pedal that is never lifted holds until the tick `last`."""
    held = np.append(False, down)[moves.searchsorted(end, side="right")]
    lifts = moves[~down]
    lifted = np.append(lifts, last)[lifts.searchsorted(end, side="right")]
    # Pitches lie 2**32 apart, further than any pedal holds.
    base = pitch.astype(np.int64) << 32
    onsets = np.append(np.sort(base + start), 2**62)
    struck = onsets[onsets.searchsorted(base + start, side="right")] - base
    return np.where(held, np.maximum(end, np.minimum(lifted, struck)), end)
