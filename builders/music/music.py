"""`./builders/music`: songs with their captions and lyrics."""

import io
import posixpath
from collections.abc import Iterator, Mapping, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Literal, cast

from datasets import Audio, List, Value
from datasets.features.features import FeatureType

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.layouts import Layout
from polycorpus.builders.corpus.media import Media
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.near.sketches import Deduplicator, PlainRows, Sketch
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES
from polycorpus.builders.music.clips import cut_clip
from polycorpus.builders.music.companions import list_companions
from polycorpus.builders.music.deduplicator import song_sketches, stored_song_sketches
from polycorpus.builders.music.layouts.dataset_json import DatasetJSONLayout
from polycorpus.builders.music.layouts.folder import FolderLayout
from polycorpus.builders.music.layouts.parquet import ParquetLayout, embedded_audio, embedded_file
from polycorpus.builders.music.records import COLUMNS, Prompting, SongContent, audio_reference
from polycorpus.builders.music.sidecars import SIDECAR_SUFFIXES, Sidecars
from polycorpus.builders.options import WebOptions
from polycorpus.media.audio import AUDIO_SUFFIXES, LazyAudio, Waveform, decode_audio, measure_audio
from polycorpus.options import option
from polycorpus.protocol import Row, RowProcessor
from polycorpus.reports import Skip
from polycorpus.rows.lyrics import TIMES_COLUMN

MAX_SECONDS = 3 * 3600  # of a file that is kept whole; a processor reads only the start of one


@dataclass(frozen=True, kw_only=True)
class SongOptions(WebOptions):
    custom_tag: str | None = option(None, "a word to add to every caption, in place of a dataset JSON's own")
    tag_position: Literal["prepend", "append", "replace"] | None = option(None, "where it goes; by default in front")
    instrumental: bool | None = option(
        None, "whether the songs without lyrics are instrumentals, where they do not say"
    )


class Music(CorpusBuilder):
    KIND = "music"
    READS = "ACE-Step's dataset JSON, songs with tags, sidecar files or a CSV row each, or Parquet with audio"
    SUFFIXES = (*AUDIO_SUFFIXES, *TABLE_SUFFIXES, *SIDECAR_SUFFIXES)
    COLUMNS = COLUMNS
    PLAIN_COLUMNS = ("audio", "caption", "lyrics", "is_instrumental")
    OPTIONS = SongOptions
    FORMAT_VERSION = 2
    DUPLICATES_WITHIN_SOURCE = False
    options: SongOptions

    @classmethod
    def reads_row(cls, row: Mapping[str, Any]) -> bool:
        """An array of channels without a `sampling_rate` goes to the processor as it is, to be taken at its rate."""
        if embedded_audio(row) is not None:
            return True
        return not isinstance(row.get("audio"), list) and bool(audio_reference(row))

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: SongOptions, processor: RowProcessor | None) -> bool:
        return True

    def configure(self) -> None:
        list_companions(self.files)
        self.media = Media(self.files, self.options)
        prompting = Prompting(self.options.custom_tag, self.options.tag_position, self.options.instrumental)
        sidecars = Sidecars(self.files)
        folder = FolderLayout(self.files, prompting, sidecars, by_name=self.splits_named_by == "nobody")
        self._layouts: list[Layout] = [
            DatasetJSONLayout(prompting, sidecars),
            ParquetLayout(prompting, sidecars),
            folder,
        ]

    def layouts(self) -> list[Layout]:
        return self._layouts

    def columns(self) -> dict[str, FeatureType]:
        text, number = Value("string"), Value("float64")
        song = {"caption": text, "lyrics": text, "bpm": number, "keyscale": text, "timesignature": text}
        song |= {"duration": number, "language": text, "is_instrumental": Value("bool")}
        song |= {"title": text, "genre": text, TIMES_COLUMN: List(number)}
        if self.processor is None:
            song["audio"] = Audio(decode=False)
        return song

    def deduplicator(self) -> Deduplicator:
        return Deduplicator(self._sketches, overlap_is_leak=True)

    @classmethod
    def _row_deduplicator(cls, near: bool) -> Deduplicator:
        return Deduplicator(stored_song_sketches)

    def _sketches(self, record: Record[SongContent], rows: PlainRows) -> list[Sketch]:
        audio = record.content.audio
        if isinstance(audio, str):
            audio = self.media.file(audio, cast(File, record.content.manifest))
        return song_sketches(record.source, partial(_open, audio), record.content.span)

    def convert(self, record: Record[SongContent]) -> Iterator[Row | Skip]:
        row, audio, manifest, invalid, span = record.content
        if invalid:
            yield invalid
            return
        if isinstance(audio, str):
            audio = self.media.file(audio, cast(File, manifest))
        if span is None and self.processor is not None and not self.processor.is_customised():
            yield row | {"audio": LazyAudio(partial(_decode, audio))}
            return
        content = audio.read_bytes() if isinstance(audio, File) else embedded_file(audio)
        name = posixpath.basename(record.source)
        if span is not None:
            clip, row = cut_clip(content, row, span, MAX_SECONDS)
            if clip is not content:
                content, name = clip, f"{stem(name)}.wav"
        duration = measure_audio(io.BytesIO(content), max_duration=MAX_SECONDS)
        yield row | {"audio": {"bytes": content, "path": name}, "duration": duration}


def _open(audio: File | Mapping[str, Any]) -> AbstractContextManager[IO[bytes]]:
    return audio.open() if isinstance(audio, File) else io.BytesIO(embedded_file(audio))


def _decode(audio: File | Mapping[str, Any], end: float | None) -> Waveform:
    with _open(audio) as stream:
        return decode_audio(stream, end=end, may_end_early=True)
