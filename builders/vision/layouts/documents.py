"""What the layouts share whose records lie inside one JSON object."""

from collections.abc import Iterator, Mapping

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.formats.tables.columns import has_possible_split
from polycorpus.builders.formats.tables.json_members import Member, read_members
from polycorpus.builders.formats.tables.rows import TableRow, object_row
from polycorpus.builders.vision.roles import MEDIA_COLUMNS
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Skip
from polycorpus.rows.vision.columns import CHAT_COLUMNS, QUESTION_COLUMNS, TEXT_COLUMNS

RECORD_LISTS = ("data", "annotations", "questions", "examples", "samples", "items", "records")
_MEMBERS_TRIED = 50


class Outlines:
    """The first objects of each JSON file, which tell its layout. All the layouts share one read of them."""

    def __init__(self) -> None:
        self._members: dict[File, list[Member]] = {}

    def of(self, file: File) -> list[Member]:
        """Return the objects at the top of the file, and the first in each of its lists."""
        if file not in self._members:
            members = self._members[file] = []
            try:
                for member in _first_members(file):
                    members.append(member)
            except TransientError:
                raise
            except BadRecord:  # read as a table, the file gives its true fault, or the records before that
                pass
        return self._members[file]

    def has_split_column(self, file: File) -> bool:
        """Return whether the first item of any list names a split."""
        items = (member for member in self.of(file) if member.is_item)
        return any(has_possible_split(first_row(item, file).cells) for item in items)


def first_row(member: Member, file: File) -> TableRow:
    """Return a member of an outline as a row, without `transform=`."""
    return object_row(member.value, member.place, file)


def member_row(member: Member, file: File) -> TableRow | Skip:
    """Return any member as a row, without `transform=`."""
    if not isinstance(member.value, Mapping):
        return Skip(member.place, "malformed record", f"expected an object, found {type(member.value).__name__}")
    return object_row(member.value, member.place, file)


def list_rows(file: File, key: str) -> Iterator[TableRow | Skip]:
    """Yield the items of the list of this name, without `transform=`."""
    for member in read_members(file):
        if isinstance(member, Skip):
            yield member
        elif member.key == key:
            yield member_row(member, file)


def _first_members(file: File) -> Iterator[Member]:
    """Stop at a sign that the file is itself a record, and at the first list of records, which may be long."""
    if is_note(file):
        return
    keys: set[str] = set()
    for member in read_members(file):
        if isinstance(member, Skip) or member.key in keys:
            continue
        keys.add(member.key)
        is_object = isinstance(member.value, Mapping)
        names_media = member.key.lower() in MEDIA_COLUMNS and not is_object
        if names_media or member.key.lower() in CHAT_COLUMNS or len(keys) > _MEMBERS_TRIED:
            return
        if is_object:
            yield member
            if member.is_item and _begins_records(member, file):
                return


def _begins_records(item: Member, file: File) -> bool:
    keys = first_row(item, file).cells.keys()
    if item.key == "images":
        return "sentences" in keys
    return item.key in RECORD_LISTS and not keys.isdisjoint((*TEXT_COLUMNS, *QUESTION_COLUMNS))
