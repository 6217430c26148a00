"""A JSON file that is one large object, as COCO's are, read a member at a time."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.json_values import Values, checked_entry
from polycorpus.reports import Skip

_NO_RECORDS = re.compile(r"\[\s*(?:\{\s*\}|[^\s{\]])")


class Member(NamedTuple):
    key: str
    place: str  # "name#key", or "name#key/NUMBER" for an item of a list, counted from 1
    value: Any
    is_item: bool


def read_members(file: File) -> Iterator[Member | Skip]:
    """Each member of the file's first object, and of a list each item. Nothing if it begins with no object."""
    with file.open_text() as text:
        values = Values(text)
        if values.peek() != "{":
            return
        for _ in _between(values, "}"):
            key = str(values.value()[0]).encode(errors="replace").decode()
            if values.peek() != ":":
                raise values.broken_at("Expecting ':'", values.position)
            values.position += 1
            is_list = values.peek() == "["
            if _NO_RECORDS.match(values.buffer, values.position):  # as one value, to which the limits apply
                entry = checked_entry(place := f"{file.name}#{key}", *values.value())
                if isinstance(entry, Skip):
                    yield entry
                else:
                    yield from (Member(key, f"{place}/{n}", item, True) for n, item in enumerate(entry[1], 1))
                continue
            for number in _between(values, "]") if is_list else [0]:
                entry = checked_entry(f"{file.name}#{key}" + f"/{number}" * is_list, *values.value())
                yield entry if isinstance(entry, Skip) else Member(key, *entry, is_list)
        if values.peek():
            yield Skip(file.name, "more JSON after the first object", "give each object a file of its own")


def _between(values: Values, end: str) -> Iterator[int]:
    """Steps over a bracket, the commas and the closing bracket, while the caller reads what lies between."""
    values.position += 1
    number = 0
    while values.peek() != end:
        yield (number := number + 1)
        if values.peek() == ",":
            values.position += 1
        elif values.peek() != end:
            raise values.broken_at(f"Expecting ',' or '{end}'", values.position)
    values.position += 1
