"""A plain folder: songs with tags and sidecar files, and CSV tables that speak of several songs."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from polycorpus.builders.corpus.file import File, fold, format_suffix
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.corpus.side_tables import SideTables, split_mark
from polycorpus.builders.corpus.sidecars import sidecar_rows
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES, read_document
from polycorpus.builders.formats.tables.rows import LEFT_OUT, TableRow, transformed_rows
from polycorpus.builders.formats.tables.table import AllLeftOut, NotThisTable, read_table
from polycorpus.builders.music.companions import CSV_SUFFIXES
from polycorpus.builders.music.records import AUDIO_COLUMNS, NoCaption, Prompting, bare_record
from polycorpus.builders.music.sidecars import CAPTIONS, JSON, LYRICS, Sidecars
from polycorpus.errors import BadRecord
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.reports import Skip
from polycorpus.rows.song import SPELLINGS, Song, stated

_DESCRIPTIONS = frozenset({*Song._fields, *SPELLINGS, "genre"})
_SONG_ENDINGS = (*CAPTIONS, ".lyrics.txt", "_lyrics.txt")  # a bare .txt may be any note
_NEEDS = 'it needs File and Caption, or their names, as in columns={"audio": "Datei", "caption": "Text"}'


class FolderLayout:
    """One instance serves all the splits, and reads the tables once.

    Args:
        by_name: Whether a table's name, such as test.csv, tells a split.
    """

    def __init__(self, corpus: Corpus, prompting: Prompting, sidecars: Sidecars, *, by_name: bool) -> None:
        self._corpus, self._prompting, self._sidecars, self._by_name = corpus, prompting, sidecars, by_name
        self._is_transformed = corpus.columns is not None and corpus.columns.transformer is not None
        self._describing: set[File] = set()  # a table that only sorts or rates songs does not say which there are
        self._table_of: dict[str, File] = {}  # by a row's place

    def reserve(self, corpus: Corpus, files: Unclaimed) -> None:
        files.take(sidecar for several in self._sidecars.paired(JSON).values() for sidecar in several)

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        songs = files.take(files.with_suffix(*AUDIO_SUFFIXES))
        if not songs and any(format_suffix(source.name) in JSON_SUFFIXES for source in files.sources):
            return
        given = set(files.given)
        songs += self._unlisted_songs(given)
        skips = [*self._table_skips(given), *self._lone_sidecars(files.given, songs)]
        if not songs:
            for table, error in self._tables.unread.items():
                if table in given and not files.sources:
                    files.reject(table, error, _NEEDS)
            files.require_source()
        if songs or skips:
            may_tell_splits = self._has_source_records or self._is_transformed
            yield Source("", partial(self._records, songs, skips), None, self._tables.tables, may_tell_splits)

    # The tables.

    @cached_property
    def _tables(self) -> SideTables:
        tables = [file for file in self._corpus.listed.values() if file.suffix in CSV_SUFFIXES]
        songs = self._sidecars.listed_songs
        return self._corpus.side_tables(songs, AUDIO_COLUMNS, tables, by_name=self._by_name, read=self._read_table)

    def _read_table(self, table: File) -> Iterator[TableRow | Skip]:
        is_named_for_split = self._by_name and bool(split_mark(TableRow("", {}), table))

        def is_header(names: Set[str]) -> bool:
            return not names.isdisjoint(AUDIO_COLUMNS) and (len(names) > 1 or is_named_for_split)

        for row in read_table(table, is_header, by_path=False):
            if isinstance(row, TableRow):
                self._table_of[row.place] = table
                if not _DESCRIPTIONS.isdisjoint(row.cells):
                    self._describing.add(table)
            yield row

    def _unlisted_songs(self, given: Set[File]) -> Iterator[File]:
        """Yield the songs that only a given table names."""
        for file, rows in self._tables.rows.items():
            if file.path not in self._corpus.listed:
                tables = {self._table_of[row.place] for row in rows} & given
                if tables and (file.suffix in AUDIO_SUFFIXES or tables & self._describing):
                    yield file

    def _table_skips(self, given: Set[File]) -> Iterator[Skip]:
        """Yield the faults of the given tables, so that each is reported once for all the splits."""
        for table, skips in self._tables.skips.items():
            if table in given:
                yield from (replace(skip, fault=skip.fault and table in self._describing) for skip in skips)
        yield from (skip for table, skip in self._unread.items() if table in given)

    @cached_property
    def _unread(self) -> dict[File, Skip]:
        """The tables that could not be read, which may well hold the missing captions."""
        skips = {}
        for table, error in self._tables.unread.items():
            skip = replace(as_skip(error, error.source or table.name), detail=error.detail)
            if isinstance(error, NotThisTable):
                detail = error.detail if isinstance(error, AllLeftOut) else f"{error.detail}; {_NEEDS}"
                skip = replace(skip, detail=detail, fault=False)
            if not is_note(table):
                skips[table] = skip
        return skips

    @cached_property
    def _has_source_records(self) -> bool:
        """Whether there are tables or JSON sidecars, which are then what `transform=` gets."""
        is_all_left_out = any(isinstance(error, AllLeftOut) for error in self._tables.unread.values())
        return bool(self._tables.tables or self._sidecars.paired(JSON)) or is_all_left_out

    def _lone_sidecars(self, given: Sequence[File], songs: Sequence[File]) -> Iterator[Skip]:
        """Yield a skip for each song of which only a caption or lyrics are there."""
        owners = dict.fromkeys([*self._sidecars.listed_songs, *songs])
        paired = {file for song in owners for each in (CAPTIONS, LYRICS) for file in self._sidecars.find(song, each)}
        reported = set()
        for file in given:
            path = fold(file.path)
            ending = next(filter(path.endswith, _SONG_ENDINGS), None)
            if ending and file not in paired and path.removesuffix(ending) not in reported:
                reported.add(path.removesuffix(ending))
                yield Skip(file.name, "no audio", "no song has this sidecar's name")

    # The songs.

    def _records(self, songs: list[File], skips: list[Skip]) -> Iterator[Record | Skip]:
        for audio in songs:
            try:
                yield from self._song_records(audio)
            except BadRecord as error:
                if isinstance(error, NoCaption) and self._unread:
                    error = BadRecord(error.reason, f"perhaps because of {next(iter(self._unread.values()))}")
                yield as_skip(error, audio.name)
        yield from skips

    def _song_records(self, audio: File) -> Iterator[Record | Skip]:
        """Yield the song's record, or those that `transform=` makes of it."""
        caption, lyrics = self._sidecars.caption(audio), self._sidecars.lyrics(audio)
        json_files = self._sidecars.find(audio, JSON)[:1]
        texts = [self._sidecars.tags(audio), *lyrics.values(), *caption.values()]
        sung = [
            TableRow(row.place, {"lyrics": row.cells["lyrics"]}) for row in lyrics.values() if "lyrics" in row.cells
        ]
        variants: Sequence[TableRow | Skip] = [TableRow(audio.name, {})]
        if json_files:
            variants = _json_rows(json_files[0])
        elif self._is_transformed and not self._has_source_records:
            variants = self._transformed(audio, [*texts, *sung])
            texts, sung = [], []
        elif self._is_transformed and audio not in self._tables.rows:
            variants = [Skip(audio.name, LEFT_OUT, "no record that transform returns names this file", fault=False)]
        listed = self._table_rows(audio)
        for number, variant in enumerate(variants, 1):
            if isinstance(variant, Skip):
                yield variant
                continue
            own = [row for row in (*texts, variant) if row.cells]
            record = bare_record(audio, audio.name, self._tables.row(audio, *own))
            record.files = [*caption, *json_files, *lyrics]
            if len(variants) > 1:
                record.id = f"{audio.name}#{number}"
            cells = _overlaid([*own, *reversed(listed), *sung, self._corpus.path_row(audio)])
            if "caption" not in cells:
                cells["prompt_override"] = "genre"
            yield self._prompting.describe(record, cells)

    def _transformed(self, audio: File, rows: list[TableRow]) -> list[TableRow | Skip]:
        """Return what `transform=` makes of a song's path, tags and text sidecars."""
        record = {"audio": audio.name, **_overlaid([*rows, self._corpus.path_row(audio)])}
        return transformed_rows(record, audio.name, replace(audio, columns=self._corpus.columns))

    def _table_rows(self, audio: File) -> list[TableRow]:
        """Return the rows that name a song. They must agree, under whichever spelling of a column."""
        rows = self._tables.rows.get(audio, [])
        first_values: dict[str, Any] = {}
        for row in rows:
            for name, value in stated(row.named_cells).items():
                if name in _DESCRIPTIONS and first_values.setdefault(name, value) != value:
                    detail = f"an earlier row gives another {name}; keep one row a song"
                    raise BadRecord("rows disagree", detail, row.place)
        return rows


def _json_rows(sidecar: File) -> list[TableRow | Skip]:
    values = read_document(sidecar) or [{}]
    if len(values) > 1 or not isinstance(values[0], dict):
        raise BadRecord("malformed record", "a song's .json must hold one object", sidecar.name)
    return sidecar_rows(sidecar, values[0])


def _overlaid(rows: Sequence[TableRow]) -> dict[str, Any]:
    """Return what the rows state. Each later row is laid over the earlier ones, field by field."""
    return {name: cell for row in rows for name, cell in stated(row.named_cells).items()}
