"""A plain folder: songs with tags and sidecar files, and CSV tables that speak of several songs."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any

from polycorpus.builders.corpus.file import File, fold, format_suffix
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.corpus.side_tables import SideTables, joined
from polycorpus.builders.corpus.sidecars import sidecar_rows
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES
from polycorpus.builders.formats.tables.rows import LEFT_OUT, TableRow, transformed_rows
from polycorpus.builders.formats.tables.table import AllLeftOut, NotThisTable
from polycorpus.builders.music.catalogues import Catalogues, chosen_tables
from polycorpus.builders.music.clips import stated_times
from polycorpus.builders.music.companions import CSV_SUFFIXES
from polycorpus.builders.music.fields import WHOLE_LYRICS, listed, song_cells
from polycorpus.builders.music.records import (
    AUDIO_COLUMNS,
    DESCRIBING_COLUMNS,
    Context,
    NoCaption,
    Prompting,
    bare_record,
    has_lyrics_column,
)
from polycorpus.builders.music.sidecars import CAPTIONS, JSON, LYRICS, Sidecars, read_object
from polycorpus.errors import BadRecord
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.reports import Skip
from polycorpus.rows.song import Song, stated

_DESCRIPTIONS = frozenset({*Song._fields, "description", "genre"})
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
            tables = [*self._tables.tables, *self._catalogues.lookups]
            yield Source("", partial(self._records, songs, skips), None, tables, may_tell_splits)

    # The tables.

    @cached_property
    def _catalogues(self) -> Catalogues:
        return Catalogues(self._corpus, self._sidecars.listed_songs, by_name=self._by_name)

    @cached_property
    def _tables(self) -> SideTables:
        tables = chosen_tables([file for file in self._corpus.listed.values() if file.suffix in CSV_SUFFIXES])
        songs = self._sidecars.listed_songs
        return self._corpus.side_tables(songs, AUDIO_COLUMNS, tables, by_name=self._by_name, read=self._read_table)

    def _read_table(self, table: File) -> Iterator[TableRow | Skip]:
        for row in self._catalogues.rows(table):
            if isinstance(row, TableRow):
                self._table_of[row.place] = table
                if not DESCRIBING_COLUMNS.isdisjoint(row.cells):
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
            variants = sidecar_rows(json_files[0], read_object(json_files[0]))
        elif self._is_transformed and not self._has_source_records:
            variants = self._transformed(audio, [*texts, *sung])
            texts, sung = [], []
        elif self._is_transformed and audio not in self._tables.rows:
            variants = [Skip(audio.name, LEFT_OUT, "no record that transform returns names this file", fault=False)]
        clips = self._table_rows(audio)
        has_other_clips = len({stated_times(_overlaid(rows)) for rows in clips}) > 1
        for number, (variant, rows) in enumerate(product(variants, clips), 1):
            if isinstance(variant, Skip):
                yield variant
                continue
            own = [row for row in (*texts, variant) if row.cells]
            record = bare_record(audio, audio.name, self._source_row(audio, own, rows))
            record.files = [*caption, *json_files, *lyrics]
            if len(variants) * len(clips) > 1:
                record.id = f"{audio.name}#{number}"
            cells = _overlaid([*own, *reversed(rows), *_all_tags(rows), *sung, self._corpus.path_row(audio)])
            records = [row for row in (variant, *rows) if row.cells]
            cells[WHOLE_LYRICS] = bool(sung) or "lyrics" not in _overlaid(records)
            origin = self._table_of[rows[0].place] if rows else audio
            cells = self._sidecars.with_named_texts(record, cells, origin)
            if "caption" not in cells and "description" not in cells:
                cells["prompt_override"] = "genre"
            has_lyrics = self._sidecars.has_lyrics or any(has_lyrics_column(row.header) for row in records)
            yield from self._prompting.describe(record, cells, Context(has_lyrics or bool(caption), has_other_clips))

    def _source_row(self, audio: File, own: list[TableRow], rows: list[TableRow]) -> TableRow:
        """Return the row that the user's options see. All the clips of a song have the song's split."""
        whole = self._tables.row(audio, *own)
        if len(rows) == len(self._tables.rows.get(audio, ())):
            return whole
        return self._corpus.path_row(audio, joined([*own, *reversed(rows)], audio.name, whole.cells["split"]))

    def _transformed(self, audio: File, rows: list[TableRow]) -> list[TableRow | Skip]:
        """Return what `transform=` makes of a song's path, tags and text sidecars."""
        record: dict[str, Any] = {"audio": audio.name}
        for row in (*rows, self._corpus.path_row(audio)):
            record |= stated(row.named_cells)
        return transformed_rows(record, audio.name, replace(audio, columns=self._corpus.columns))

    def _table_rows(self, audio: File) -> list[list[TableRow]]:
        """Return the rows that name a song, in one list for each of its clips or numbered captions."""
        parts: dict[tuple[str, ...], list[TableRow]] = {}
        for row in self._tables.rows.get(audio, []):
            cells = song_cells(row.named_cells)
            caption_id = (str(cells["caption_id"]),) if "caption_id" in cells else ()
            parts.setdefault((*stated_times(cells), *caption_id), []).append(row)
        shared = parts.pop((), [])
        clips = [[*rows, *shared] for rows in parts.values()] or [shared]
        for rows in clips:
            _check_agreement(rows)
        return clips


def _check_agreement(rows: list[TableRow]) -> None:
    """Raise unless the rows agree, under whichever spelling of a column. Their tags add up instead."""
    first_values: dict[str, Any] = {}
    for row in rows if len(rows) > 1 else ():
        for name, value in song_cells(row.named_cells | {"tags": None}).items():
            if name in _DESCRIPTIONS and first_values.setdefault(name, value) != value:
                detail = f"an earlier row gives another {name}; keep one row a song, or number them in `caption_id`"
                raise BadRecord("rows disagree", detail, row.place)


def _all_tags(rows: list[TableRow]) -> list[TableRow]:
    """Return a row with the tags of all these, if there are several. MTG-Jamendo has a table for each kind of tag."""
    if len(rows) < 2:
        return []
    return [TableRow("", {"tags": [tag for row in rows for tag in listed(row.get("tags"), "tags")]})]


def _overlaid(rows: Sequence[TableRow]) -> dict[str, Any]:
    """Return what the rows state. Each later row is laid over the earlier ones, field by field."""
    return {name: cell for row in rows if row.cells for name, cell in song_cells(row.named_cells).items()}
