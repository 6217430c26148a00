"""Which tables name which files. A file that is found only by its name must not be one that another record means."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.names import NameIndex
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.paths import as_path
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.builders.formats.tables.delimited import HEADER_SEARCH_LINES, MAX_COLUMNS, column_name, find_any_header
from polycorpus.builders.formats.tables.json_members import Member, read_members
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow, read_table, source_records
from polycorpus.errors import BadRecord, TransientError
from polycorpus.media.suffixes import MEDIA_SUFFIXES
from polycorpus.reports import Skip

_LISTS = (".txt", ".list", ".scp")
_LONGEST_PATH = 1000
_LARGE_JSON_BYTES = 2**24  # such a file may be one object, which is read a member at a time


class Mention(NamedTuple):
    reference: str  # with forward slashes, and with the suffix of the file
    table: File


def find_mentions(files: Iterable[File], names: NameIndex) -> dict[str, list[Mention]]:
    """Return the references in all the tables among `files`, by the folded name of the media file that they end in."""
    media_names: dict[str, list[str]] = defaultdict(list)  # by stem
    for name in names:
        if name.removesuffix(".gz").endswith(MEDIA_SUFFIXES):
            media_names[stem(name)].append(name)
    mentions: dict[str, dict[Mention, None]] = defaultdict(dict)
    for table in files:
        if table.suffix not in (*TABLE_SUFFIXES, *_LISTS) or is_note(table):
            continue
        if table.suffix in (".json", ".txt") and stem(fold(posixpath.basename(table.path))) in media_names:
            continue  # a sidecar
        for text, may_be_id in _readable_texts(table):
            reference = as_path(text)
            name = fold(reference.rpartition("/")[2])
            if name in names or name.endswith(MEDIA_SUFFIXES):
                mentions[name][Mention(reference, table)] = None
            elif may_be_id:
                for whole in media_names.get(name, ()):
                    mentions[whole][Mention(reference + whole[len(name) :], table)] = None
    return {name: list(found) for name, found in mentions.items()}


def _readable_texts(table: File) -> Iterator[tuple[str, bool]]:
    try:
        yield from _texts(table)
    except TransientError:
        raise
    except BadRecord:
        return  # the layout that reads the table reports it


def _texts(table: File) -> Iterator[tuple[str, bool]]:
    """Yield each short text in a table, and whether it stands where a file's name may lack its suffix."""
    options = table.columns
    media_columns = options.media_columns if options else ()
    is_transformed = options is not None and options.transformer is not None
    if table.suffix == ".json" and table.size > _LARGE_JSON_BYTES and not is_transformed:
        members = (member.value for member in read_members(table) if isinstance(member, Member))
        has_members = False
        for value in members:
            has_members = True
            yield from ((text, False) for text in _strings(value))
        if has_members:
            return
    if table.suffix in (*_LISTS, ".csv") and not is_transformed:
        top = list(islice(table.lines(), HEADER_SEARCH_LINES))
        if any("|" in line for line in top):
            yield from _texts_between_pipes(table, top[0])
            if all("|" in line for line in top if line.strip()) and _is_cut_at_pipes(top):
                return
    if is_transformed or table.suffix == ".parquet":
        rows = read_table(table, bool, columns={*media_columns, "messages"}, alone=True, by_path=False)
        records = (row.cells for row in rows if isinstance(row, TableRow))
    else:
        records = (_renamed(each.cells, table) for each in source_records(table) if not isinstance(each, Skip))
    for cells in records:
        for key, cell in cells.items():
            yield from ((text, key in media_columns) for text in _strings(cell))


def _is_cut_at_pipes(top: list[str]) -> bool:
    """Return whether pipes separate a table's cells, and are not just part of them."""
    try:
        header = find_any_header(top)
    except BadRecord:  # a list has no header, and its first line may repeat a cell
        return True
    return header is None or header.separator == "|"


def _texts_between_pipes(table: File, first_line: str) -> Iterator[tuple[str, bool]]:
    """Yield the cells of the lines that have pipes. The first cell may name the file, as such a list has no header."""
    options = table.columns or Columns()
    keys = options.keys([column_name(name.strip('"')) for name in first_line.strip().split("|")])
    id_positions = {0, *(position for position, key in enumerate(keys) if key in options.media_columns)}
    for line in table.lines():
        if "|" in line[:_LONGEST_PATH]:
            for position, cell in enumerate(line.split("|", MAX_COLUMNS)):
                if len(cell) <= _LONGEST_PATH:
                    yield cell.strip().strip('"'), position in id_positions


def _renamed(cells: Mapping[str, object], table: File) -> dict[str, object]:
    keys = table.columns.spelling(tuple(cells)) if table.columns else cells
    return dict(zip(keys, cells.values(), strict=True))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        if len(value) <= _LONGEST_PATH:
            yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, Mapping) and not value.get("bytes"):  # an embedded file's path names no file
        for item in value.values():
            yield from _strings(item)
