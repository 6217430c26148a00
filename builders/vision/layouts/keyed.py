"""Records inside a JSON object: in a list, as in TextVQA and DocVQA, or each under its id, as in ScienceQA and GQA."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source, as_skip
from polycorpus.builders.formats.tables.columns import has_possible_split
from polycorpus.builders.formats.tables.delimited import HEADER_SEARCH_LINES
from polycorpus.builders.formats.tables.json_members import Member, read_members
from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.builders.formats.tables.transform import MissingColumn
from polycorpus.builders.vision.layouts.documents import RECORD_LISTS, Outlines, first_row, member_row
from polycorpus.builders.vision.layouts.rows import RowWithId, has_transform, transformed, with_cells
from polycorpus.builders.vision.layouts.sources import ManifestRecords
from polycorpus.builders.vision.reader import Entry, RecordReader
from polycorpus.builders.vision.roles import roles_read
from polycorpus.errors import BadRecord
from polycorpus.evaluation import is_held_out, split_role
from polycorpus.reports import Skip
from polycorpus.rows.vision.columns import TEXT_COLUMNS

_NO_RECORDS = ("info", "meta", "metadata", "extra_info", "features")


@dataclass
class KeyedLayout(ManifestLayout):
    SUFFIXES = (".json",)

    reader: RecordReader
    outlines: Outlines

    def source(self, corpus: Corpus, file: File) -> Source | None:
        for member in self.outlines.of(file):
            if not _may_be_record(member, file):
                continue
            list_key = member.key if member.is_item else None
            row = _first_transformed(file, member, list_key) if has_transform(file) else first_row(member, file)
            if row is not None and self.reader.is_header(row.cells.keys()):
                read = ManifestRecords(partial(_read, self.reader, file, list_key))
                roles = roles_read([row], self.reader.path_columns)
                has_split = _has_split_column(file, list_key)
                return Source(file.name, read, roles, joins_tables=True, may_have_split_column=has_split)
        return None


def _may_be_record(member: Member, file: File) -> bool:
    """Return whether records may lie under the member's key. With `transform=`, a list of any name may hold them."""
    if member.is_item and not has_transform(file):
        return member.key in RECORD_LISTS or split_role(member.key) is not None
    return member.key not in _NO_RECORDS


def _first_transformed(file: File, first: Member, list_key: str | None) -> TableRow | None:
    """Return the first row that `transform=` makes, or None if the function is not meant for these objects."""
    try:
        results = transformed(first_row(first, file), file, "")
        made = next((each for each in results if isinstance(each, RowWithId)), None)
        if made is None:
            made = next((each for each in _rows(file, list_key) if isinstance(each, RowWithId)), None)
    except MissingColumn:
        return None
    if made is None:
        return None
    has_text_columns = not made.row.cells.keys().isdisjoint(TEXT_COLUMNS)
    is_blank = has_text_columns and made.row.get(*TEXT_COLUMNS) is None  # it asked with `get`, and found nothing
    is_certain = list_key in RECORD_LISTS
    return None if is_blank and not is_certain else made.row


def _has_split_column(file: File, list_key: str | None) -> bool:
    """Return whether one of the first records names its split, as for a table."""
    rows = (each.row for each in _rows(file, list_key) if isinstance(each, RowWithId))
    return any(has_possible_split(row.cells) for row in islice(rows, HEADER_SEARCH_LINES))


def _rows(file: File, list_key: str | None) -> Iterator[RowWithId | Skip]:
    """Yield the items of one list, or, without a `list_key`, each object with its key as its id.

    If the list is named for a split, so may others be. All those are read, and each item gets its list's split.
    """
    is_by_split = split_role(list_key or "") is not None
    for member in read_members(file):
        if isinstance(member, Skip):
            yield member
            continue
        is_record = member.key == list_key if list_key else member.key not in _NO_RECORDS
        if is_by_split:
            is_record = member.is_item and split_role(member.key) is not None
        if not is_record:
            continue
        row = member_row(member, file)
        if isinstance(row, Skip):
            yield row
            continue
        if is_by_split and not is_held_out(row.get("split")):
            row = with_cells(row, {"split": member.key})
        yield from transformed(row, file, "" if list_key else member.key)


def _read(reader: RecordReader, file: File, list_key: str | None) -> Iterator[Entry]:
    for entry in _rows(file, list_key):
        if isinstance(entry, Skip):
            yield entry
            continue
        row, id = entry
        try:
            image = _image_in_own_folder(reader, file, row, id)
        except BadRecord as error:
            yield as_skip(error, row.place)
            continue
        yield from reader.read_row(row, file, cells=row.cells | {"image": image} if image else None, id=id)


def _image_in_own_folder(reader: RecordReader, file: File, row: TableRow, id: str) -> File | None:
    """ScienceQA calls every picture image.png, in a folder that is named after its problem's id."""
    name = row.get("image")
    if not id or not isinstance(name, str):
        return None
    return reader.finder.by_ending(f"{id.partition('#')[0]}/{name}", file)
