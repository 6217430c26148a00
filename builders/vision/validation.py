"""Unclear records: those that fail validation, and those whose unread columns would change a row's meaning."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.errors import BadRecord
from polycorpus.reports import Invalid, Question
from polycorpus.rows.literals import as_literal
from polycorpus.rows.vision import columns, texts_of
from polycorpus.rows.vision.questions import is_listing, read_choices
from polycorpus.rows.vision.records import ParsedRecord
from polycorpus.rows.vision.values import first_filled, is_list

_MEDIA_TAG = re.compile(
    r"<\|?(image|img|video)([ _-]?(\d+|pad|here|placeholder|context))?\|?>|<start_of_image>|\[IMG\]", re.IGNORECASE
)
_POSSIBLE_ANSWERS = (*columns.KEY_COLUMNS, "labels", "target", "solution", "ground_truth", *columns.CHOICE_COLUMNS)
_POSSIBLE_QUESTIONS = ("text", "sent", "sentence", "title", "questions")
_POSSIBLE_REASONING = ("reasoning", "thinking", "thought", "cot", "chain_of_thought")


def validate(row: TableRow, cells: Mapping[str, Any], parsed: ParsedRecord) -> Invalid | None:
    """Return why the record would give a wrong row, if it would."""
    chat, user_texts = parsed.chats[0], _user_texts(parsed)
    if not (chat.images or chat.videos):
        for tag in filter(None, map(_MEDIA_TAG.search, user_texts)):
            fix = 'if a column names its picture, pass columns={"image": "its name"}'
            return Invalid(row.place, "a tag for media in a record that has none", f"it has {tag[0]}; {fix}")
    if any("<audio>" in text for text in user_texts):
        return Invalid(row.place, "a tag for audio, which is not read", "leave out records with <audio> by where=")
    has_question_column = not cells.keys().isdisjoint(columns.QUESTION_COLUMNS)
    if has_question_column and not parsed.dialogues.is_caption and _lacks_question(cells, parsed):
        return Invalid(row.place, "an answer whose question is blank", "fill it in, or leave it out with where=")
    return None


def questions_of(
    row: TableRow, cells: Mapping[str, Any], parsed: ParsedRecord, named_columns: frozenset[str]
) -> list[Question]:
    """Return the questions about unread columns. A column that the user's options name raises none."""
    record = _RecordQuestions(row, cells, parsed, named_columns)
    about_text = record.about_caption() if parsed.dialogues.is_caption else record.about_dialogue()
    return [*record.about_any_record(), *about_text]


class _RecordQuestions:
    def __init__(
        self, row: TableRow, cells: Mapping[str, Any], parsed: ParsedRecord, named_columns: frozenset[str]
    ) -> None:
        self.row, self.cells, self.parsed, self.named_columns = row, cells, parsed, named_columns

    def about_any_record(self) -> Iterator[Question]:
        chat, cells = self.parsed.chats[0], self.cells
        column = self._unread(*columns.TOOL_COLUMNS)
        if column and not chat.tools and str(cells.get(column_name(column))) != "[]":
            fix = f'if it is no list of tools, pass keep_columns=["{column}"]'
            yield self._question(f"{column!r} holds no JSON schemas, and is not read", fix)
        column = self._unread("history")
        if column and isinstance(as_literal(cells["history"]), str):
            fix = f'write it into the question, or pass keep_columns=["{column}"]'
            yield self._question(f"{column!r} holds no earlier turns, and is not read", fix)
        column = self._unread(*columns.VIDEO_COLUMNS)
        if column and chat.images and not chat.videos:
            fix = f'pass columns={{"video": "{column}"}}, or keep_columns=["{column}"]'
            yield self._question(f"the video in {column!r} is not read", fix)
        # The items of `answers` are alternatives, but those of `answer` may be the parts of one.
        if self.parsed.dialogues.is_tied and is_list(cells.get("answer")):
            fix = 'pass answers="most_common" to take the first, or answers="all" for a row of each'
            yield self._question("several answers, and none is the commonest", fix)

    def about_caption(self) -> Iterator[Question]:
        if first_filled(self.cells, "caption", "captions", "caption_str") is not None:
            return
        column = self._unread(*_POSSIBLE_ANSWERS)
        if column:
            text = self.row.header.get("description" if first_filled(self.cells, "text") is None else "text")
            fix = f'pass columns={{"question": "{text}", "answer": "{column}"}}, or columns={{"caption": "{text}"}}'
            yield self._question(f"{text!r} would be the answer, and {column!r} is not read", fix)

    def about_dialogue(self) -> Iterator[Question]:
        column = self._unread(*_POSSIBLE_QUESTIONS)
        if column and _lacks_question(self.cells, self.parsed):
            fix = f'pass columns={{"question": "{column}"}}, or keep_columns=["{column}"] if it is no question'
            yield self._question(f"an answer has no question, and {column!r} is not read", fix)
        column = self._unread(*_POSSIBLE_REASONING)
        if column:
            fix = f'to learn it, pass columns={{"reasoning_content": "{column}"}}; else keep_columns=["{column}"]'
            yield self._question(f"the reasoning in {column!r} is not read", fix)
        if self.parsed.dialogues.has_choices:
            return
        column = self._unread("label")
        if column and str(self.cells["label"]) == "0":
            fix = f'if that rejects it, pass columns={{"desirable": "{column}"}}; else keep_columns=["{column}"]'
            yield self._question(f"an answer whose {column!r} is 0 is a target", fix)
        for key in _choice_columns(tuple(self.cells)):
            column = self._unread(key)
            if column and not _are_choices_in(self.cells[key], _user_texts(self.parsed)):
                is_known = key in columns.CHOICE_COLUMNS
                to_read = "write them into it" if is_known else f'pass columns={{"choices": "{column}"}}'
                fix = f'{to_read}, or pass keep_columns=["{column}"]'
                yield self._question(f"the choices in {column!r} are not in the prompt", fix)

    def _unread(self, *keys: str) -> str | None:
        """Return the file's own name for the first of these columns that is filled and that no option names."""
        for key in keys:
            if key in self.cells and first_filled(self.cells, key) is not None:
                name = self.row.header.get(key, key)
                if column_name(name) not in self.named_columns:
                    return name
        return None

    def _question(self, reason: str, fix: str) -> Question:
        return Question(self.row.place, reason, fix)


def _user_texts(parsed: ParsedRecord) -> list[str]:
    return texts_of(message for message in parsed.chats[0].messages if message["role"] == "user")


def _lacks_question(cells: Mapping[str, Any], parsed: ParsedRecord) -> bool:
    is_blank = first_filled(cells, *columns.CHAT_COLUMNS, *columns.QUESTION_COLUMNS) is None
    return is_blank and (parsed.dialogues.has_choices or not _user_texts(parsed))


@lru_cache(maxsize=256)
def _choice_columns(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if re.search(r"choices|options|candidates", name)]


def _are_choices_in(cell: object, texts: list[str]) -> bool:
    """Return whether the texts hold each of the cell's choices."""
    try:
        choices = read_choices({"choices": cell})
    except BadRecord:
        return False
    if not is_listing(choices):
        return True
    wanted = choices.values() if isinstance(choices, dict) else [choices]
    return all(any(choice in text for text in texts) for choice in wanted)
