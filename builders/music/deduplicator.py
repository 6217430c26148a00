"""Telling the same song in another file, whatever its tags, and a clip of a song that is held out."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import IO

import numpy as np

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.near.sketches import PlainRows, Sketch, as_dicts, content_hash, number_of
from polycorpus.builders.latents.deduplicator import latents_hash
from polycorpus.builders.music.clips import Span
from polycorpus.errors import BadRecord, TransientError
from polycorpus.media.audio import decode_audio, measure_audio
from polycorpus.media.audio_track import open_track

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
_EXCERPT = 2  # seconds on each side of a song's middle, which stand for all of it


def song_sketches(name: str, opener: Opener, span: Span | None = None) -> list[Sketch]:
    """Return the sketch of a song, or of a span of it. A faulty file has none: decoding it reports that."""
    try:
        with opener() as stream:
            song, seconds = _song_hash(stream)
    except TransientError:
        raise
    except BadRecord:
        return []
    start, end = 0.0, seconds
    if span is not None and span.start < seconds:  # or else the file is the clip itself
        start, end = span.start, min(span.end or seconds, seconds)
    content = song if (start, end) == (0, seconds) else number_of(f"{song} {start} {end}")
    return [Sketch(name, content=content, locus=song, start=round(1000 * start), end=round(1000 * end))]


def stored_song_sketches(record: Record, rows: PlainRows) -> Iterator[Sketch]:
    for row in as_dicts(rows):
        audio = row.get("audio")
        if isinstance(audio, Mapping) and audio.get("bytes"):
            yield from song_sketches(record.source, partial(io.BytesIO, audio["bytes"]))
        else:
            yield Sketch(record.source, content=latents_hash(row.get("target_latents")))


def _song_hash(stream: IO[bytes]) -> tuple[int, float]:
    """Return a hash of the song's length and of the samples in its middle, and that length."""
    with open_track(stream) as track:  # a rough length will do, where the true one would take a whole decoding
        seconds = float((track.stream.duration or 0) * track.stream.time_base)
    if not seconds:
        stream.seek(0)
        seconds = measure_audio(stream)
    start = max(0, int(seconds) // 2 - _EXCERPT)
    stream.seek(0)
    samples = decode_audio(stream, start=start, end=start + 2 * _EXCERPT, may_end_early=True).samples
    if not samples.any():  # a pause tells nothing of the song
        stream.seek(0)
        return content_hash(stream.read()), seconds
    return content_hash(np.ascontiguousarray(samples), seed=int(seconds)), seconds
