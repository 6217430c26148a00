"""Unclear records: those that fail validation, and those whose unread columns would change a row's meaning."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord
from polycorpus.reports import Invalid, Question
from polycorpus.rows.vision import columns, texts_of
from polycorpus.rows.vision.questions import as_literal, is_listing, read_choices
from polycorpus.rows.vision.records import Reading
from polycorpus.rows.vision.values import first_filled, is_list

_MEDIA_TAG = re.compile(
    r"<\|?(image|img|video)([ _-]?(\d+|pad|here|placeholder|context))?\|?>|<start_of_image>|\[IMG\]", re.IGNORECASE
)
_ANSWERS = (*columns.KEY_COLUMNS, "labels", "target", "solution", "ground_truth", *columns.CHOICE_COLUMNS)
_QUESTIONS = ("text", "sent", "sentence", "title", "questions")
_REASONING = ("reasoning", "thinking", "thought", "cot", "chain_of_thought")


def validate(row: TableRow, cells: Mapping[str, Any], reading: Reading) -> Invalid | None:
    """Return why the record would give a wrong row, if it would."""
    chat, dialogues = reading.chats[0], reading.dialogues
    asked = texts_of(message for message in chat.messages if message["role"] == "user")
    if not (chat.images or chat.videos) and (tag := next(filter(None, map(_MEDIA_TAG.search, asked)), None)):
        fix = 'if a column names its picture, pass columns={"image": "its name"}'
        return Invalid(row.place, "a tag for media in a record that has none", f"it has {tag[0]}; {fix}")
    if any("<audio>" in text for text in asked):
        return Invalid(row.place, "a tag for audio, which is not read", "leave out records with <audio> by where=")
    has_column = not cells.keys().isdisjoint(columns.QUESTION_COLUMNS)
    if has_column and not dialogues.is_caption and _lacks_question(cells, reading, asked):
        return Invalid(row.place, "an answer whose question is blank", "fill it in, or leave it out with where=")
    return None


def _lacks_question(cells: Mapping[str, Any], reading: Reading, asked: list[str]) -> bool:
    is_blank = first_filled(cells, *columns.CHAT_COLUMNS, *columns.QUESTION_COLUMNS) is None
    return is_blank and (reading.dialogues.has_choices or not asked)


def questions_of(
    row: TableRow, cells: Mapping[str, Any], reading: Reading, noticed: frozenset[str] | None
) -> Iterator[Question]:
    """Ask about unread columns. One that the user's options name is known to them, and raises no question."""

    def unread(*names: str) -> str | None:
        filled = (
            row.header.get(name, name) for name in names if name in cells and first_filled(cells, name) is not None
        )
        return next((own for own in filled if noticed is not None and column_name(own) not in noticed), None)

    for reason, cure in _questions(cells, reading, row.header, unread):
        yield Question(row.place, reason, cure)


def _questions(
    cells: Mapping[str, Any], reading: Reading, own: Mapping[str, str], unread: Callable[..., str | None]
) -> Iterator[tuple[str, str]]:
    chat, dialogues = reading.chats[0], reading.dialogues
    asked = texts_of(message for message in chat.messages if message["role"] == "user")
    if not chat.tools and (other := unread(*columns.TOOL_COLUMNS)) and str(cells.get(column_name(other))) != "[]":
        yield (
            f"{other!r} holds no JSON schemas, and is not read",
            f'if it is no list of tools, pass keep_columns=["{other}"]',
        )
    if (other := unread("history")) and isinstance(as_literal(cells["history"]), str):
        yield (
            f"{other!r} holds no earlier turns, and is not read",
            f'write it into the question, or pass keep_columns=["{other}"]',
        )
    if chat.images and not chat.videos and (other := unread(*columns.VIDEO_COLUMNS)):
        yield f"the video in {other!r} is not read", f'pass columns={{"video": "{other}"}}, or keep_columns=["{other}"]'
    if dialogues.is_tied and is_list(cells.get("answer")):  # `answers` are alternatives, but these may be parts
        cure = 'pass answers="most_common" to take the first, or answers="all" for a row of each'
        yield "several answers, and none is the commonest", cure
    if dialogues.is_caption:
        if first_filled(cells, "caption", "captions", "caption_str") is None and (other := unread(*_ANSWERS)):
            text = own.get("text" if first_filled(cells, "text") is not None else "description")
            cure = f'pass columns={{"question": "{text}", "answer": "{other}"}}, or columns={{"caption": "{text}"}}'
            yield f"{text!r} would be the answer, and {other!r} is not read", cure
        return
    if _lacks_question(cells, reading, asked) and (other := unread(*_QUESTIONS)):
        cure = f'pass columns={{"question": "{other}"}}, or keep_columns=["{other}"] if it is no question'
        yield f"an answer has no question, and {other!r} is not read", cure
    if other := unread(*_REASONING):
        cure = f'to learn it, pass columns={{"reasoning_content": "{other}"}}; else keep_columns=["{other}"]'
        yield f"the reasoning in {other!r} is not read", cure
    if str(cells.get("label")) == "0" and not dialogues.has_choices and (other := unread("label")):
        cure = f'if that rejects it, pass columns={{"desirable": "{other}"}}; else keep_columns=["{other}"]'
        yield f"an answer whose {other!r} is 0 is a target", cure
    for name in () if dialogues.has_choices else _choice_columns(tuple(cells)):
        if (other := unread(name)) and _lacks_choices(cells[name], asked):
            listed = (
                "write them into it" if name in columns.CHOICE_COLUMNS else f'pass columns={{"choices": "{other}"}}'
            )
            yield f"the choices in {other!r} are not in the prompt", f'{listed}, or pass keep_columns=["{other}"]'


@lru_cache(maxsize=256)
def _choice_columns(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if re.search(r"choices|options|candidates", name)]


def _lacks_choices(cell: Any, asked: list[str]) -> bool:
    try:
        choices = read_choices({"choices": cell})
    except BadRecord:
        return True
    texts = choices.values() if isinstance(choices, dict) else [choices] * is_listing(choices)
    return not all(any(each in text for text in asked) for each in texts)
