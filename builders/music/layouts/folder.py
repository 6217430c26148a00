"""A plain folder: songs with tags and sidecar files, and CSV tables that speak of several songs."""

from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.corpus.relocate import relocate
from polycorpus.builders.corpus.side_tables import joined, split_mark, strictest
from polycorpus.builders.formats.tables.side_tables import FilesByName
from polycorpus.builders.formats.tables.table import NotThisTable, TableRow, read_table
from polycorpus.builders.music.entries import AUDIO_COLUMNS, Prompting, bare_record
from polycorpus.builders.music.sidecars import CAPTIONS, LYRICS, Sidecars
from polycorpus.errors import BadRecord
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.reports import Skip
from polycorpus.rows.song import SPELLINGS, Song, stated

CSV_SUFFIXES = (".csv", ".tsv")
_DESCRIPTIONS = frozenset({*Song._fields, *SPELLINGS, "genre"})
_NEEDS = '; it needs File and Caption, or their names, as in columns={"audio": "Datei", "caption": "Text"}'


def stem_key(path: str) -> str:
    """What a song and its sidecars share, on file systems that ignore letter case too."""
    return fold(stem(path))


class Folder:
    """`songs` with their sidecars. Faults are reported for the `given` files only, so once for all the splits."""

    def __init__(
        self, songs: list[File], given: list[File], prompting: Prompting, sidecars: Sidecars, *, by_name: bool
    ) -> None:
        """`by_name` lets a table's name, such as test.csv, tell a split."""
        self.files, self.prompting, self.sidecars, self._by_name = sidecars.files, prompting, sidecars, by_name
        self.songs = {file.path: file for file in songs}
        self.rows: dict[str, list[tuple[TableRow, str]]] = {}  # each with its mark of a split
        self.tables: list[File] = []
        self.skips: list[Skip] = []
        self._unread: BadRecord | None = None  # a table that may well hold the missing captions
        self._audio = [file for file in self.files.listed.values() if file.suffix in AUDIO_SUFFIXES]
        self._index, mine = FilesByName(self._audio), set(given)
        for table in [file for file in self.files.listed.values() if file.suffix in CSV_SUFFIXES]:
            skips = list(self._read_table(table, may_add_songs=table in mine))
            self.skips += skips if table in mine else []
        self.skips += self._orphans(given)

    def read(self) -> Iterator[Record | Skip]:
        for file in self.songs.values():
            try:
                yield from self.prompting.records(*self._described(file))
            except BadRecord as error:
                if self._unread and error.reason == "no caption":
                    error = BadRecord(error.reason, f"perhaps because of {self._unread}")
                yield as_skip(error, file.name)
        yield from self.skips

    def _described(self, audio: File) -> tuple[Record, dict[str, Any]]:
        """Each later source is laid over the earlier ones, field by field. Without a caption, the genre serves."""
        described, sung = self.sidecars.read(audio)
        listed = self.rows.get(audio.path, [])
        from_tables: dict[str, Any] = {}
        for row, _ in listed:
            for name, value in stated(row.cells).items():
                if from_tables.setdefault(name, value) != value and name in _DESCRIPTIONS:
                    detail = f"an earlier row gives another {name}; keep one row a song"
                    raise BadRecord("rows disagree", detail, row.place)
        lyrics = [
            TableRow(row.place, {"lyrics": row.cells["lyrics"]}) for row in sung.values() if "lyrics" in row.cells
        ]
        rows = [self.sidecars.tags(audio), *sung.values(), *described.values(), *(row for row, _ in listed[::-1])]
        cells = {name: cell for row in (*rows, *lyrics) for name, cell in stated(row.cells).items()}
        mark = strictest([*(mark for _, mark in listed), *(split_mark(row, None) for row in described.values())])
        record = bare_record(audio, audio.name, joined([row for row in rows if row.cells], audio.name, mark))
        record.files = [*described, *sung]
        return record, cells | ({} if "caption" in cells else {"prompt_override": "genre"})

    def _read_table(self, table: File, *, may_add_songs: bool) -> Iterator[Skip]:
        def is_song_table(columns: Set[str]) -> bool:
            says_more = len(columns) > 1 or bool(self._by_name and split_mark(TableRow("", {}), table))
            return says_more and not columns.isdisjoint(AUDIO_COLUMNS)

        rows: list[tuple[str, TableRow]] = []
        try:
            for row in read_table(table, is_song_table):
                if isinstance(row, Skip):
                    yield row
                elif reference := row.text(*AUDIO_COLUMNS):
                    rows.append((reference, row))
                else:
                    yield Skip(row.place, "no audio", "its File cell is empty")
        except BadRecord as error:
            if not is_note(table):
                needs = _NEEDS if isinstance(error, NotThisTable) else ""
                skip = as_skip(error, error.source or table.name)
                yield replace(skip, detail=error.detail + needs, fault=not needs)
                self._unread = BadRecord(error.reason, error.detail + needs, table.name)
            return
        # A table that only sorts or rates the songs does not say which there should be.
        describes = any(not _DESCRIPTIONS.isdisjoint(row.cells) for _, row in rows[:1])
        found = relocate((reference for reference, _ in rows), table, self.files)
        self.tables.append(table)
        for reference, row in rows:
            file = found[reference]
            matches = [file] if isinstance(file, File) else self._index.matches(reference, table)
            if isinstance(file, BadRecord) and not matches:
                yield replace(as_skip(file, row.place), fault=describes)
            elif len({stem_key(match.path) for match in matches}) > 1:
                yield Skip(
                    row.place, "ambiguous file name", f"several folders hold {reference}; give its path", describes
                )
            else:
                for match in matches:
                    mark = split_mark(row, table if self._by_name else None)
                    self.rows.setdefault(match.path, []).append((row, mark))
                    is_song = describes or match.suffix in AUDIO_SUFFIXES
                    if may_add_songs and match.path not in self.files.listed and is_song:
                        self.songs.setdefault(match.path, match)

    def _orphans(self, given: list[File]) -> Iterator[Skip]:
        """A bare .txt may be any note, but these endings say that a song should be there."""
        stems = {stem_key(file.path) for file in (*self._audio, *self.songs.values())}
        for file in given:
            path = fold(file.path)
            ending = next((ending for ending in (*CAPTIONS, *LYRICS[:2]) if path.endswith(ending)), None)
            if ending and stems.isdisjoint((song := path.removesuffix(ending), stem_key(path))):
                stems.add(song)
                yield Skip(file.name, "no audio", "no song has this sidecar's name")
