"""Telling the same sound in another file, and a segment of a recording that is held out.

The transcript plays no part: the same sentence in another recording is no copy, and a clip with another text is one.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from polycorpus.builders.corpus.file import File, is_url
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.near.row_content import array_hash
from polycorpus.builders.engine.near.sketches import (
    Deduplicator,
    PlainRows,
    Sketch,
    as_dicts,
    content_hash,
    number_of,
    stream_hash,
)
from polycorpus.builders.speech.turns import Clip
from polycorpus.media.audio import Waveform, read_audio
from polycorpus.protocol import Row

SKETCHES_KEY = "_sketches"  # where `convert` leaves those of a row's trained clips, since it has their samples
_RECORDINGS_REMEMBERED = 4096
_LATEST = 2**31 - 1  # milliseconds


def clip_deduplicator() -> Deduplicator:
    return Deduplicator(_sketches, overlap_is_leak=True)


class ClipSketcher:
    """Sketches clips as they are decoded. With `has_segments`, it also notes where each lies in its recording."""

    def __init__(self, *, has_segments: bool) -> None:
        self.has_segments = has_segments
        self._recordings: dict[File, int] = {}

    def __call__(self, clip: Clip, waveform: Waveform, text: str) -> Sketch:
        content = sound_hash(waveform, text)
        if not (self.has_segments or clip.is_segment):
            return Sketch(clip.name, content=content)
        locus = number_of(f"{self._recording(clip)} {clip.channels or (0,)}")
        start, end = (min(round(1000 * each), _LATEST) for each in (clip.start, clip.start + waveform.duration))
        name = f"{clip.name} at {clip.start:g} s" if clip.is_segment else clip.name
        return Sketch(name, content=content, locus=locus, start=start, end=end)

    def _recording(self, clip: Clip) -> int:
        """Return a hash of the clip's whole file, or of its address if it is remote."""
        file = clip.file
        if clip.content is not None:
            return content_hash(clip.content)
        if file is None or is_url(file.stored):
            return number_of(clip.reference if file is None else file.path)
        if file not in self._recordings:
            if len(self._recordings) >= _RECORDINGS_REMEMBERED:
                self._recordings.clear()
            with file.open() as stream:
                self._recordings[file] = stream_hash(stream)
        return self._recordings[file]


def sound_hash(waveform: Waveform, text: str = "") -> int:
    """Return a hash of the samples, whatever file they came in. Silence is a copy only under the same `text`."""
    samples = np.ascontiguousarray(waveform.samples)
    is_silent = not (samples[:, ::256].any() or samples.any())
    return content_hash(samples, seed=number_of(text) if is_silent else waveform.rate)


def _sketches(record: Record, rows: PlainRows) -> Iterator[Sketch]:
    for row in as_dicts(rows):
        if SKETCHES_KEY in row:
            yield from row[SKETCHES_KEY]
        else:
            yield from (Sketch(record.source, content=content) for content in _stored_hashes(row))


def _stored_hashes(row: Row) -> Iterator[int]:
    """Yield a hash for each trained clip of a plain row, or one for what a processor has kept of them."""
    if row.get("audios") is not None:
        messages = row.get("messages") or ()
        mask = row.get("training_mask")
        trained = [mask is None or mask[number] for number, each in enumerate(messages) if _has_audio(each)]
        if len(trained) != len(row["audios"]):
            trained = [True] * len(row["audios"])
        for cell, is_trained in zip(row["audios"], trained, strict=True):
            if is_trained:
                yield sound_hash(read_audio(cell), repr(messages))
    elif row.get("waveform") is not None:
        yield sound_hash(read_audio(row["waveform"]), repr(row.get("messages")))
    elif row.get("codes") is not None:
        codes = np.asarray(row["codes"])
        yield array_hash(codes[codes != 0]) ^ _levels_hash(row)
    elif row.get("input_ids") is not None and row.get("label_mask") is not None:
        yield array_hash(np.asarray(row["input_ids"])[np.asarray(row["label_mask"]) > 0]) ^ _levels_hash(row)


def _levels_hash(row: Row) -> int:
    """Return a hash that tells apart the clips to which a coarse codec has given the same codes."""
    return number_of(repr([float(row.get(name) or 0) for name in ("duration", "peak")]))


def _has_audio(message: Mapping) -> bool:
    parts = message.get("content")
    return isinstance(parts, list) and any(part.get("type") == "audio" for part in parts)
