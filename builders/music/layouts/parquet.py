"""A Hub dataset, or rows in memory: a song a row, with its bytes in the `audio` column or with its path."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import partial
from pathlib import PureWindowsPath
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.downloads import is_web_url, shown_url
from polycorpus.builders.formats.tables.table import TableRow, read_table
from polycorpus.builders.music.fields import song_cells
from polycorpus.builders.music.records import (
    AUDIO_COLUMNS,
    CAPTION_COLUMNS,
    COLUMNS,
    Context,
    Entry,
    Prompting,
    audio_reference,
    bare_record,
    find_song,
    has_lyrics_column,
)
from polycorpus.builders.music.sidecars import Sidecars
from polycorpus.digest import digest, digest_bytes
from polycorpus.errors import BadRecord
from polycorpus.media.audio import encode_wav, read_audio
from polycorpus.media.pcm import PCM, PCM_COLUMNS
from polycorpus.reports import Skip

_OTHER_COLUMNS = ("id", "num_samples", "gain", "sampling_rate")
_COLUMNS = COLUMNS | {"audio": ("audio", *AUDIO_COLUMNS)} | {name: (name,) for name in _OTHER_COLUMNS}


@dataclass
class ParquetLayout(ManifestLayout):
    SUFFIXES = (".parquet",)
    NEEDS = 'it needs audio and caption; name them, as in columns={"caption": "text"}'

    prompting: Prompting
    sidecars: Sidecars

    def source(self, corpus: Corpus, file: File) -> Source:
        next(
            read_table(file, self._is_header, columns={*CAPTION_COLUMNS, *COLUMNS["genre"]}, alone=True), None
        )  # raises for another table
        return Source(file.name, partial(self._records, corpus, file), _COLUMNS)

    def _is_header(self, names: Set[str]) -> bool:
        has_prompt = not names.isdisjoint((*CAPTION_COLUMNS, *COLUMNS["genre"])) or bool(self.prompting.given_tag)
        return has_prompt and not names.isdisjoint(AUDIO_COLUMNS)

    def _records(self, corpus: Corpus, table: File) -> Iterator[Record | Skip]:
        for row in read_table(table, self._is_header):
            if isinstance(row, Skip):
                yield row
                continue
            try:
                yield from self._entries(corpus, table, row)
            except BadRecord as error:
                yield as_skip(error, row.place)

    def _entries(self, corpus: Corpus, table: File, row: TableRow) -> list[Entry]:
        cells = song_cells(row.named_cells)
        record = _embedded_record(row, cells, table) or _named_record(row, corpus, table)
        record.id = row.text("id") or row.place
        record.place = row.place
        context = Context(expects_lyrics=has_lyrics_column(row.header) or self.sidecars.has_lyrics)
        return self.prompting.describe(record, self.sidecars.completed(record, cells), context)


def embedded_audio(cells: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Return a row's `audio` as a mapping, if it holds a file's bytes or samples."""
    cell = cells.get("audio")
    if isinstance(cell, list) and cells.get("sampling_rate"):
        return {"array": cell, "sampling_rate": cells["sampling_rate"]}
    audio = cell if isinstance(cell, Mapping) else {"bytes": cell}
    content = audio.get("bytes")
    holds_sound = (isinstance(content, bytes) and bool(content)) or audio.get("array") is not None
    return audio if holds_sound else None


def embedded_file(row: Mapping[str, Any]) -> bytes:
    """Return the file in a row. A processed row gives its song without the padding, at its true level."""
    if all(name in row for name in PCM_COLUMNS):
        return encode_wav(PCM.from_row(row).waveform())
    return row["audio"].get("bytes") or encode_wav(read_audio(row["audio"]))


def _embedded_record(row: TableRow, cells: Mapping[str, Any], table: File) -> Record | None:
    audio = embedded_audio(cells)
    if audio is None:
        return None
    name = PureWindowsPath(str(audio.get("path") or "")).name or row.place
    record = bare_record({**cells, "audio": audio}, name, row, table)
    # Embedded files have lost their folders, and may all have one name.
    record.group = digest_bytes(audio["bytes"]) if audio.get("bytes") else row.place
    record.identity = digest(record.group, str(cells.get("caption", cells.get("description"))))
    return record


def _named_record(row: TableRow, corpus: Corpus, table: File) -> Record:
    reference = audio_reference(row.cells)
    if not reference:
        raise BadRecord("no audio", "`audio` must hold the file's bytes, as push_to_hub embeds them, or its path")
    if is_web_url(reference):
        return bare_record(reference, shown_url(reference), row, table)
    audio = find_song(corpus, reference, table)
    return bare_record(audio, audio.name, row, table)
