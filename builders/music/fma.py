"""The Free Music Archive's tracks.csv, whose header takes three lines and whose genres are numbers."""

import posixpath
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.formats.tables.delimited import (
    HEADER_SEARCH_LINES,
    Header,
    column_name,
    find_header,
    read_cells,
)
from polycorpus.builders.formats.tables.table import RawRecord, source_records
from polycorpus.errors import BadRecord

_OUR_NAMES = {"track_title": "title", "artist_name": "artist", "album_title": "album", "set_split": "split"}
_OUR_NAMES |= {"track_language_code": "language"}
_OTHER_TABLES = ("raw_", "features.", "echonest.", "genres.")


def is_fma_tracks(table: File) -> bool:
    if "tracks" not in posixpath.basename(table.name).lower():
        return False
    with suppress(BadRecord):  # reading it as any other table reports that
        return _header(table) is not None
    return False


def is_beside_fma_tracks(table: File, folders: Set[str]) -> bool:
    """Return whether a table is one of the sources or features that come with tracks.csv. They fill a gigabyte."""
    folder, name = posixpath.split(table.path)
    return folder in folders and name.startswith(_OTHER_TABLES)


def fma_records(table: File, corpus: Corpus) -> Iterator[RawRecord]:
    """Yield each track's record. A column is named for both its lines, as `set_subset` is, unless we have a name."""
    header = _header(table)
    assert header is not None
    titles = _genre_titles(table, corpus)
    blanks = dict.fromkeys(header.columns, "")
    for number, cells in read_cells(table.lines(), header):
        record = blanks | dict(zip(header.columns, cells, strict=False))
        genres = [titles.get(each) for each in re.findall(r"\d+", record.get("track_genres", ""))]
        record["genre"] = ", ".join(dict.fromkeys(filter(None, [record.get("track_genre_top"), *genres])))
        yield RawRecord(f"{table.name}:{number}", record, is_text=True)


def _header(table: File) -> Header | None:
    """Return the header, if a line that has only `track_id` stands under two lines of names."""
    lines = list(islice(table.lines(), HEADER_SEARCH_LINES))
    last = find_header(lines, lambda names: names == {"track_id"})
    if last is None:
        return None
    above = [line.split(last.separator) for line in lines[: last.line - 1] if any(map(str.isalnum, line))]
    if len(above) < 2 or len(above[-1]) < 2:
        return None
    groups, fields = ([column_name(cell.strip('" \n')) for cell in cells[1:]] for cells in above[-2:])
    names = [f"{group}_{field}" for group, field in zip(groups, fields, strict=False)]
    return last._replace(columns=["track_id", *(_OUR_NAMES.get(name, name) for name in names)])


def genres_file(table: File, corpus: Corpus) -> File | None:
    return corpus.find(posixpath.join(posixpath.dirname(table.path), "genres.csv"))


def _genre_titles(table: File, corpus: Corpus) -> dict[str, str]:
    """Return each genre's name by its number, from the genres.csv beside the table."""
    genres = genres_file(table, corpus)
    if genres is None:
        return {}
    records = (record.cells for record in source_records(genres) if isinstance(record, RawRecord))
    return {record["genre_id"]: record["title"] for record in records if record.keys() >= {"genre_id", "title"}}
