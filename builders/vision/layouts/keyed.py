"""Records inside a JSON object: in a list, as in TextVQA and DocVQA, or each under its id, as in ScienceQA and GQA."""

from functools import partial

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Source, as_skip
from polycorpus.builders.formats.tables.json_members import Member, read_members
from polycorpus.builders.formats.tables.table import object_row
from polycorpus.builders.vision.layouts.documents import keyed_rows, member_row
from polycorpus.builders.vision.reader import Entries, Reader
from polycorpus.builders.vision.roles import is_chat_table, roles_read
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

_LISTS = ("data", "annotations", "questions", "examples", "samples", "items", "records")
_NO_RECORDS = ("info", "meta", "metadata", "extra_info", "features")


def source(reader: Reader, file: File, first: Member) -> Source | None:
    row = object_row(first.value, first.place, file)
    if not is_chat_table(row.cells.keys()) or (first.key not in _LISTS if first.is_item else first.key in _NO_RECORDS):
        return None
    read = partial(_read_list, reader, file, first.key) if first.is_item else partial(_read_by_id, reader, file)
    return Source(file.name, read, roles_read([row]), joins_tables=True)


def _read_list(reader: Reader, file: File, key: str) -> Entries:
    return reader.table((each if isinstance(each, Skip) else each[1] for each in keyed_rows(file, key)), file)


def _read_by_id(reader: Reader, file: File) -> Entries:
    for member in read_members(file):
        if isinstance(member, Skip):
            yield member
        elif isinstance(row := member_row(member, file), Skip):
            yield row
        elif member.key not in _NO_RECORDS:
            try:  # ScienceQA calls every picture image.png, in a folder named after its problem
                own = reader.finder.listed_as(f"{member.key}/{row.cells.get('image')}", file)
            except BadRecord as error:
                yield as_skip(error, row.place)
                continue
            yield from reader.entries(row, file, cells=row.cells | {"image": own} if own else None, id=member.key)
