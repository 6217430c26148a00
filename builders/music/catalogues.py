"""Reading the tables of a folder of songs, with those of corpora that list far more songs than were downloaded."""

import posixpath
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import cached_property

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.side_tables import split_mark
from polycorpus.builders.formats.tables.table import TableRow, read_records, read_table
from polycorpus.builders.music.fma import fma_records, genres_file, is_beside_fma_tracks, is_fma_tracks
from polycorpus.builders.music.records import AUDIO_COLUMNS, DESCRIBING_COLUMNS, ID_COLUMNS
from polycorpus.reports import Skip

Rows = Iterator[TableRow | Skip]

_LATER_FOLD = re.compile(r"(?:^|/)splits/split-[1-9]\d*/")  # MTG-Jamendo divides the same songs five times
_UNCLEANED = ("raw.tsv", "raw_30s.tsv")  # and ships its tags before they were cleaned
_YOUTUBE_ID = r"([\w-]{11})"
_OTHER_NAMES = [
    re.compile(r"(.+)\.(?:low|2min)"),  # MTG-Jamendo's small files, and Song Describer's
    re.compile(rf".*\[{_YOUTUBE_ID}\].*"),
    re.compile(rf"Y?{_YOUTUBE_ID}(?:[_-][\d.]+){{0,2}}"),
]
_NUMBER = re.compile(r"(?:track_)?0*(\d+)")
_FEWEST_TAG_COLUMNS = 20


def chosen_tables(tables: Sequence[File]) -> list[File]:
    """Return the tables to read, without those that a corpus ships as other versions of them."""
    fma_folders = {posixpath.dirname(table.path) for table in tables if is_fma_tracks(table)}
    has_first_fold = any("splits/split-0/" in table.name for table in tables)
    has_clean_tags = any("autotagging" in table.name or "cleantags" in table.name for table in tables)
    return [
        table
        for table in tables
        if not is_beside_fma_tracks(table, fma_folders)
        and not (has_first_fold and _LATER_FOLD.search(table.name))
        and not (has_clean_tags and posixpath.basename(table.name) in _UNCLEANED)
    ]


class Catalogues:
    """Reads tables whose rows name a song by its path, or by an id that its file's name holds."""

    def __init__(self, corpus: Corpus, songs: Sequence[File], *, by_name: bool) -> None:
        self._corpus, self._songs, self._by_name = corpus, songs, by_name
        self.lookups: list[File] = []  # the files that explain a table's numbers

    def rows(self, table: File) -> Rows:
        """Yield a table's rows. Those with the id of a song that is not here give one skip for them all."""
        absent = 0
        for row in self._read(table):
            if isinstance(row, Skip):
                yield row
                continue
            path = row.get(*(name for name in AUDIO_COLUMNS if name not in ID_COLUMNS))
            song_id = row.get(*ID_COLUMNS)
            if song_id is None or (path is not None and self._corpus.has_name(str(path))):
                yield _with_tag_columns(row)
                continue
            songs = self._songs_called(path, song_id)
            if len({stem(song.path) for song in songs}) > 1:
                detail = f"both {songs[0].name} and {songs[-1].name} have its id; give its path"
                yield Skip(row.place, "ambiguous file name", detail)
            elif songs:
                yield from (
                    _with_tag_columns(replace(row, cells=row.cells | {"audio_path": song.name})) for song in songs
                )
            elif self._songs:
                absent += 1
            else:
                yield _with_tag_columns(row)
        if absent:
            yield Skip(
                table.name, "songs that are not here", f"no file has the id of {absent:,} of its rows", fault=False
            )

    def _read(self, table: File) -> Rows:
        is_named_for_split = self._by_name and bool(split_mark(TableRow("", {}), table))

        def is_header(names: Set[str]) -> bool:
            if names.isdisjoint(AUDIO_COLUMNS):
                return not names.isdisjoint(ID_COLUMNS) and not names.isdisjoint(DESCRIBING_COLUMNS)
            return len(names) > 1 or is_named_for_split

        if is_fma_tracks(table):
            self.lookups += filter(None, [genres_file(table, self._corpus)])
            return read_records(fma_records(table, self._corpus), table, is_header, by_path=False)
        return read_table(table, is_header, by_path=False)

    def _songs_called(self, path: object, song_id: object) -> list[File]:
        """Return the files that go by a path's name or by an id."""
        name = str(song_id).strip() if path is None else stem(posixpath.basename(str(path)))
        songs = self._by_id.get(_id_key(name), [])
        if len({stem(song.path) for song in songs}) > 1:
            songs = [song for song in songs if stem(posixpath.basename(song.path)) == name] or songs
        return songs

    @cached_property
    def _by_id(self) -> dict[str, list[File]]:
        index: dict[str, list[File]] = {}
        for song in self._songs:
            name = stem(posixpath.basename(song.path))
            matches = filter(None, (pattern.fullmatch(name) for pattern in _OTHER_NAMES))
            for key in {_id_key(each) for each in (name, *(match[1] for match in matches))}:
                index.setdefault(key, []).append(song)
        return index


def _id_key(name: str) -> str:
    """Return an id as it is compared: 2, 000002 and track_0000002 are one."""
    number = _NUMBER.fullmatch(name)
    return number[1] if number else name


def _with_tag_columns(row: TableRow) -> TableRow:
    """Return a row that has a column of 0 or 1 for each tag, as MagnaTagATune's, with a list of `tags` instead."""
    if len(row.cells) < _FEWEST_TAG_COLUMNS or "caption" in row.cells:
        return row
    flags = {key: cell for key, cell in row.cells.items() if cell in ("0", "1") and not key.endswith("id")}
    others = {key: cell for key, cell in row.cells.items() if key not in flags}
    if len(flags) < max(_FEWEST_TAG_COLUMNS, 4 * len(others)):
        return row
    tags = [row.header[key] for key, cell in flags.items() if cell == "1"]
    spelling = {key: name for key, name in row.header.items() if key in others}
    return replace(row, cells=others | {"tags": tags}, spelling=spelling | {"tags": "tags"})
