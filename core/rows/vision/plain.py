"""The conversations of a row that reaches a processor or a collator, which may never have been through a builder."""

import os
from collections.abc import Mapping
from typing import Any

from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.image import IMAGE_SUFFIXES, read_picture
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.chats import Chat
from polycorpus.rows.vision.dialogues import CAPTION_PROMPT, Conventions
from polycorpus.rows.vision.pages import named_page, pages_of, with_pages
from polycorpus.rows.vision.records import ParsedRecord, read_record, read_record_with_links
from polycorpus.rows.vision.unclear import questions_of
from polycorpus.rows.vision.validation import validate
from polycorpus.rows.vision.values import first_filled, is_list

_BUILT = {"id", "source", "split", "images"}
_BUILT_CHAT = ("messages", "images", "videos", "tools", *columns.SYSTEM_COLUMNS)
_GIVE_TO_PROCESS = "A collator takes no such options: give them to polycorpus.process(dataset, processor, ...) first."


def read_chats(row: Mapping[str, Any], caption_prompt: str = CAPTION_PROMPT, *, unlabelled: bool = False) -> list[Chat]:
    """Return the conversation in a row, or one for each of its captions. Unless `unlabelled`, each has an answer.

    Raises:
        BadRecord: A build would skip the row.
        OptionError: A build would ask how to read it.
    """
    conventions = Conventions(caption_prompt, unlabelled=unlabelled)
    if _is_built(row):
        return _read_built(row, conventions)
    return _read_checked(row, conventions).chats


def read_chats_with_pages(row: Mapping[str, Any]) -> list[Chat]:
    """Return `read_chats`, with an image for each page of a picture. A builder's rows have those already."""
    if _is_built(row):
        return _read_built(row, Conventions())
    parsed = _read_checked(row, Conventions())
    pages = [pages_of(read_picture(cell), named_page(parsed.cells)) for cell in parsed.chats[0].images]
    images, counts = [page for own in pages for page in own], list(map(len, pages))
    return [chat._replace(messages=with_pages(chat.messages, counts), images=images) for chat in parsed.chats]


def _is_built(row: Mapping[str, Any]) -> bool:
    if not _BUILT.issubset(row.keys()):
        return False
    messages = first_filled(row, "messages", "chosen")
    return is_list(messages) and isinstance(messages[0], Mapping) and is_list(messages[0].get("content"))


def _read_built(row: Mapping[str, Any], conventions: Conventions) -> list[Chat]:
    """Read a builder's row, whose texts are as they should be, and whose other columns came with `keep_columns`."""
    names = _BUILT_CHAT if row.get("messages") is not None else (*_BUILT_CHAT, "prompt", "chosen", "rejected")
    cells = {name: row.get(name) for name in names}  # a watched row notes the absent ones too
    return read_record(cells, conventions, is_built=True).chats


def _read_checked(row: Mapping[str, Any], conventions: Conventions) -> ParsedRecord:
    header = {columns.as_key(name): name for name in row}
    parsed = read_record_with_links({key: row[name] for key, name in header.items()}, conventions, os.path.isfile)
    questions = [f"{reason}: {fix}" for reason, fix in questions_of(parsed, header, frozenset())]
    chat = parsed.chats[0]
    if not (chat.images or chat.videos):
        if first_filled(parsed.cells, *columns.ID_COLUMNS) is not None:
            raise BadRecord("missing image", "the row has only its picture's id; load it with ./builders/vision")
        for key, cell in parsed.cells.items():
            if isinstance(cell, str) and cell[-5:].lower().endswith(IMAGE_SUFFIXES) and os.path.isfile(cell):
                name = header.get(key, key)
                questions.append(
                    f'the column {name!r} holds media that is not read: pass columns={{"image": "{name}"}}'
                )
    if questions:
        raise OptionError("\n".join(["The row can be read in more than one way.", *questions, _GIVE_TO_PROCESS]))
    fault = validate(parsed, os.path.isfile)
    if fault:
        raise fault
    return parsed
