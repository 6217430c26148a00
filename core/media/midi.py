"""A piece of music: a parsed score that is safe to tokenize, with its notes as arrays."""

from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from symusic.core import NoteTickList

from polycorpus.errors import BadRecord
from polycorpus.media.midi_file import parse_midi

DRUMS = -1  # the program of a drum track, as MidiTok numbers it
MAX_FILE_SIZE = 2**24
MIDI_COLUMNS = ("midi", "bytes", "midi_bytes", "midi_file", "midi_path", "path", "file")  # of plain rows

# Tokenizers spend time and tokens on every empty bar, so a piece's length must stay in proportion to its notes.
MAX_BEATS = 100_000
_FREE_BEATS = 4096
_BEATS_PER_NOTE = 16
_DEFAULT_MICROSECONDS_PER_BEAT = 500_000


class Notes(NamedTuple):
    """Every note, track after track. Times are in ticks."""

    time: np.ndarray
    duration: np.ndarray
    pitch: np.ndarray
    velocity: np.ndarray
    track: np.ndarray


@dataclass(frozen=True)
class Piece:
    score: Any  # symusic.Score, in ticks
    notes: Notes
    programs: np.ndarray  # [tracks], with those that have no notes
    counts: list[int]  # of each track's notes
    end: int  # the tick at which the last note ends
    has_pedal: bool
    content: bytes | None = None  # a plain MIDI file, where it came from one

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls.from_score(*parse_midi(content))

    @classmethod
    def from_score(cls, score: Any, content: bytes | None = None) -> Self:
        tracks, joined, counts = list(score.tracks), NoteTickList(), []
        for track in tracks:
            own = track.notes
            joined.extend(own)
            counts.append(len(own))
        columns = joined.numpy()
        time, duration, pitch, velocity = (columns[name].astype(np.int64) for name in Notes._fields[:-1])
        notes = Notes(time, duration, pitch, velocity, np.repeat(np.arange(len(tracks)), counts))
        end = int((time + duration).max(initial=0))
        _check_length(score, len(time), end)
        keys = [key for key in score.key_signatures if -7 <= key.key <= 7 and key.tonality in (0, 1)]
        if len(keys) < len(score.key_signatures):
            score = score.copy()
            score.key_signatures = keys
        programs = np.array([DRUMS if track.is_drum else track.program for track in tracks], np.int64)
        has_pedal = any(len(track.pedals) and not track.is_drum for track in tracks)
        return cls(score, notes, programs, counts, end, has_pedal, content)

    def played_programs(self) -> list[int]:
        return sorted(set(compress(self.programs.tolist(), self.counts)))

    def seconds(self) -> float:
        """Return the time up to the end of the last note, by the tempo changes of every track."""
        tempos = self.score.tempos.numpy()
        ticks = [0, *(min(tick, self.end) for tick in tempos["time"].tolist()), self.end]
        speeds = [_DEFAULT_MICROSECONDS_PER_BEAT, *tempos["mspq"].tolist()]
        microseconds = sum((end - start) * speed for (start, end), speed in zip(pairwise(ticks), speeds, strict=True))
        return microseconds / self.score.ticks_per_quarter / 1e6


def _check_length(score: Any, count: int, notes_end: int) -> None:
    limit = min(MAX_BEATS, _FREE_BEATS + _BEATS_PER_NOTE * count)
    # symusic counts ticks in 32 bits, so a time past that comes out negative.
    end = 2**31 if score.start() < 0 else max(score.end(), notes_end)
    if end >= 2**31 or end > limit * score.ticks_per_quarter:
        beats = end // score.ticks_per_quarter
        detail = f"{beats:,} beats or more for {count:,} notes; a delta time in it is probably damaged"
        raise BadRecord("piece too long", detail)
