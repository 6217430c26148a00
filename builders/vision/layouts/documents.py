"""What the layouts share whose records lie inside one JSON object."""

from collections.abc import Iterator, Mapping

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.json_members import Member, read_members
from polycorpus.builders.formats.tables.table import TableRow, object_row
from polycorpus.builders.vision.roles import MEDIA_COLUMNS
from polycorpus.reports import Skip
from polycorpus.rows.vision.columns import CHAT_COLUMNS

_MEMBERS_TRIED = 50


def first_members(file: File) -> Iterator[Member]:
    """The objects at the top of the file, and the first in each of its lists; none after a sign that it is a record."""
    keys: set[str] = set()
    for member in read_members(file):
        if isinstance(member, Skip) or member.key in keys:
            continue
        keys.add(member.key)
        names_media = member.key.lower() in MEDIA_COLUMNS and not isinstance(member.value, Mapping)
        if names_media or member.key.lower() in CHAT_COLUMNS or len(keys) > _MEMBERS_TRIED:
            return
        if isinstance(member.value, Mapping):
            yield member


def member_row(member: Member, file: File) -> TableRow | Skip:
    if not isinstance(member.value, Mapping):
        return Skip(member.place, "malformed record", f"expected an object, found {type(member.value).__name__}")
    return object_row(member.value, member.place, file)


def keyed_rows(file: File, *keys: str) -> Iterator[tuple[str, TableRow] | Skip]:
    """The items of the lists of these names, each with its list's name."""
    for member in read_members(file):
        if isinstance(member, Skip):
            yield member
        elif member.key in keys:
            yield row if isinstance(row := member_row(member, file), Skip) else (member.key, row)


def joined(row: TableRow, cells: Mapping[str, object], spelling: Mapping[str, str] | None = None) -> TableRow:
    """The row with more cells, which take the place of its own."""
    more = spelling or dict(zip(cells, cells, strict=True))
    return TableRow(row.place, {**row.cells, **cells}, spelling={**row.header, **more})
