"""Telling at a glance that a source holds only plain records, which spares the survey a full pass over it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats.tables.table import TableRow, read_table
from polycorpus.builders.vision.reader import Reader
from polycorpus.builders.vision.roles import is_chat_table
from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.messages import ROLES
from polycorpus.rows.vision.values import from_json, listed

_SAID = {*columns.CHAT_COLUMNS, "prompt", "completion", "history"}
_BULKY = {"image", "images", "img"}  # Parquet embeds files in these
_UNUSUAL = {*columns.VIDEO_COLUMNS, *columns.TOOL_COLUMNS, *columns.REJECTED_COLUMNS, "reasoning_content", "tool_calls"}
_PLAIN_KEYS = {"role", "from", "content", "value", "user", "human", "assistant", "source"}
_PLAIN_ROLES = {None, *(name for name, role in ROLES.items() if role in ("system", "user", "assistant"))}


@dataclass(frozen=True)
class Skimmed(Source):
    is_plain: Callable[[], bool] = bool  # whether the survey could learn nothing from it; in doubt, False


def always() -> bool:
    return True


def is_plain_table(reader: Reader, table: File) -> bool:
    rows = read_table(table, is_chat_table, columns={*_SAID, *columns.IMAGE_COLUMNS} - _BULKY)
    return all(_is_plain_row(reader, row) for row in rows if isinstance(row, TableRow))


def _is_plain_row(reader: Reader, row: TableRow) -> bool:
    header, cells = row.header.keys(), row.cells
    if not header.isdisjoint(_UNUSUAL) or columns.has_choices(header):
        return False
    images = row.get(*columns.IMAGE_COLUMNS)
    if any(isinstance(name, str) and name[-5:].lower().endswith(VIDEO_SUFFIXES) for name in listed(images)):
        return False
    return all(_is_plain_text(cells[name]) for name in _SAID & cells.keys()) and bool(
        images or not reader.namesake(row)
    )


def _is_plain_text(said: Any) -> bool:
    said = from_json(said) if isinstance(said, str) and said.lstrip().startswith(("[", "{")) else said
    return isinstance(said, str | None) or (isinstance(said, list) and all(map(_is_plain_message, said)))


def _is_plain_message(message: Any) -> bool:
    if not isinstance(message, Mapping) or not message.keys() <= _PLAIN_KEYS:
        return False
    role, content = message.get("role") or message.get("from"), message.get("content") or message.get("value")
    parts = content if isinstance(content, list) else ()
    kinds = (part.get("type") for part in parts if isinstance(part, Mapping))
    return (
        isinstance(role, str | None)
        and role in _PLAIN_ROLES
        and all(k in ("text", "image", "image_url") for k in kinds)
    )
