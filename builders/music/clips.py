"""Records that describe only a stretch of their file."""

import io
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from polycorpus.builders.formats.spans import END, START, AudioSpan, read_span, span_questions
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.music.fields import WHOLE_LYRICS
from polycorpus.errors import InvalidRecord
from polycorpus.media.audio import audio_seconds, decode_audio, encode_wav
from polycorpus.media.audio_track import PAST_THE_END
from polycorpus.protocol import Row
from polycorpus.reports import Question
from polycorpus.rows.lyrics import TIMES_COLUMN, has_words, lyrics_within

_ROUNDING = 0.1  # seconds by which a stated end may lie past the file's


class Span(NamedTuple):
    start: float
    end: float | None
    may_be_cut: bool = True  # whether the file may be this clip already, which it is not if it has others
    has_whole_lyrics: bool = False  # whether the lyrics are those of the whole file


def span_of(cells: Mapping[str, Any], place: str) -> Span | None:
    """Return the stretch that a song's cells name, or None for all of the file."""
    clip = AudioSpan(place)
    read_span(clip, TableRow(place, dict(cells)), is_cut_elsewhere=False)
    if not clip.is_segment:
        return None
    return Span(clip.start, clip.end, has_whole_lyrics=bool(cells.get(WHOLE_LYRICS)))


def stated_times(cells: Mapping[str, Any]) -> tuple[str, ...]:
    """Return a record's start and end as they are written, which tell the clips of one file apart."""
    return tuple(str(cells[name]) for name in (*START, *END) if name in cells)


def unread_times(cells: Mapping[str, Any], place: str) -> Iterator[Question]:
    """Ask about two unread columns that look like a start and an end. One alone is more often a date."""
    return (question for question in span_questions(TableRow(place, dict(cells))) if len(question.columns) == 2)


def cut_clip(content: bytes, song: Row, span: Span, max_seconds: float) -> tuple[bytes, Row]:
    """Return the clip's file and its song. A file that is as long as the clip was cut when it was downloaded.

    Raises:
        InvalidRecord: The file is neither the clip nor long enough to hold it, or its lyrics cannot follow the cut.
    """
    seconds = audio_seconds(io.BytesIO(content), max_seconds)
    end = seconds if span.end is None else span.end
    if not span.start and abs(seconds - end) <= _ROUNDING:
        return content, song
    if seconds < end - _ROUNDING or seconds <= span.start:
        length = end - span.start
        if span.may_be_cut and abs(seconds - length) <= min(1, 0.1 * length):
            return content, song
        raise InvalidRecord(PAST_THE_END, f"start={span.start:g} s, end={end:g} s, but the file has {seconds:.1f} s")
    if span.has_whole_lyrics and song[TIMES_COLUMN] is None and has_words(song["lyrics"]):
        raise InvalidRecord(
            "a clip with its whole song's lyrics", "give the clip its own lyrics, or give them LRC times"
        )
    clip = decode_audio(io.BytesIO(content), start=span.start, end=end, may_end_early=True, max_duration=max_seconds)
    return encode_wav(clip), song | lyrics_within(song, span.start, end)
