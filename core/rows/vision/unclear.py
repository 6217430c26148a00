"""Records with two plausible readings: those whose unread columns would change a row's meaning."""

import re
from collections.abc import Iterator, Mapping, Set
from functools import lru_cache
from typing import NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.rows.literals import as_literal
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.messages import texts_of
from polycorpus.rows.vision.questions import EMPTY_CELL, is_listing, read_choices
from polycorpus.rows.vision.records import ParsedRecord
from polycorpus.rows.vision.values import first_filled

_POSSIBLE_ANSWERS = (*columns.KEY_COLUMNS, *columns.POSSIBLE_ANSWERS, *columns.CHOICE_COLUMNS)
_POSSIBLE_QUESTIONS = ("text", "sent", "sentence", "title")
_POSSIBLE_REASONING = ("reasoning", "thinking", "thought", "cot", "chain_of_thought")
_TIMES = ("video_start", "video_end", "start", "end", "start_time", "end_time", "start_frame", "end_frame")
_ASKING_COLUMNS = tuple(name for name in columns.QUESTION_COLUMNS if name not in ("prompt", "input"))
_PROMPT_PARTS = ("prompt", *_ASKING_COLUMNS, "context")
_RIVAL_ANSWERS = ("output_1", "response_1", "response_a", "answer_1", "answer_a")
_BOXES = ("bbox", "box", "crop")
_MEDIA_TAG = re.compile(r"<[^<>]{1,30}>")


class OpenQuestion(NamedTuple):
    reason: str
    fix: str


def questions_of(parsed: ParsedRecord, header: Mapping[str, str], named: Set[str]) -> list[OpenQuestion]:
    """Return the questions that a record raises.

    Args:
        parsed: The record.
        header: The corpus's own name for each column.
        named: The columns that the user's options name, which raise none.
    """
    record = _RecordQuestions(parsed, header, named)
    about_text = record.about_caption() if parsed.dialogues.is_caption else record.about_dialogue()
    return [*record.about_any_record(), *about_text]


class _RecordQuestions:
    def __init__(self, parsed: ParsedRecord, header: Mapping[str, str], named: Set[str]) -> None:
        self.parsed, self.cells, self.header, self.named = parsed, parsed.cells, header, named

    def about_any_record(self) -> Iterator[OpenQuestion]:
        chat = self.parsed.chats[0]
        column = self._unread(*columns.TOOL_COLUMNS)
        if column and not chat.tools and str(first_filled(self.cells, *columns.TOOL_COLUMNS)) != "[]":
            fix = f'if it is no list of tools, pass keep_columns=["{column}"]'
            yield OpenQuestion(f"{column!r} holds no JSON schemas, and is not read", fix)
        column = self._unread("history")
        if column and isinstance(as_literal(self.cells["history"]), str):
            fix = f'write it into the question, or pass keep_columns=["{column}"]'
            yield OpenQuestion(f"{column!r} holds no earlier turns, and is not read", fix)
        column = self._unread(*columns.VIDEO_COLUMNS)
        if column and chat.images and not chat.videos:
            fix = f'pass columns={{"video": "{column}"}}, or keep_columns=["{column}"]'
            yield OpenQuestion(f"the video in {column!r} is not read", fix)
        times = [f'"{name}"' for name in map(self._unread, _TIMES) if name] if chat.videos else []
        if times:
            fix = f"cut each clip into a file, or pass keep_columns=[{', '.join(times)}] if the whole video is meant"
            yield OpenQuestion(f"a video is read whole, but its record has {' and '.join(times)}", fix)
        if self.parsed.dialogues.is_tied:
            fix = 'pass answers="most_common" to take the first, or answers="all" for a row of each'
            fix += '; a list that was written as text is one answer with answers="as_written"'
            yield OpenQuestion("several answers, and none is the commonest", fix)

    def about_caption(self) -> Iterator[OpenQuestion]:
        key = next((key for key in columns.CAPTION_COLUMNS if first_filled(self.cells, key) is not None), None)
        if key is None:
            return
        text = self.header.get(key, key)
        column = self._unread(*_ASKING_COLUMNS)
        if column:
            fix = f'if it answers that, pass columns={{"answer": "{text}"}}; for a caption, keep_columns=["{column}"]'
            yield OpenQuestion(f"{text!r} would be the target, and the question in {column!r} has no answer", fix)
        column = self._unread(*_BOXES)
        if column and _is_one_box(first_filled(self.cells, *_BOXES)):
            fix = f'write the box into a question with transform=, or pass keep_columns=["{column}"]'
            yield OpenQuestion(f"the caption may describe only the part of the picture in {column!r}", fix)
        column = self._unread(*_POSSIBLE_ANSWERS)
        if column and key in ("text", "description"):
            fix = f'pass columns={{"question": "{text}", "answer": "{column}"}}, or columns={{"caption": "{text}"}}'
            yield OpenQuestion(f"{text!r} would be the answer, and {column!r} is not read", fix)

    def about_dialogue(self) -> Iterator[OpenQuestion]:
        column = self._unread(*_POSSIBLE_QUESTIONS)
        if column and self.parsed.lacks_question:
            fix = f'pass columns={{"question": "{column}"}}, or keep_columns=["{column}"] if it is no question'
            yield OpenQuestion(f"an answer has no question, and {column!r} is not read", fix)
        yield from self._about_rest_of_prompt()
        column = self._unread("preference")
        if column and not self.parsed.pairs and not self.cells.keys().isdisjoint(_RIVAL_ANSWERS):
            fix = f'make `chosen` and `rejected` of them with transform=, or pass keep_columns=["{column}"]'
            yield OpenQuestion(f"{column!r} chooses between answers that are not read", fix)
        column = self._unread(*_POSSIBLE_REASONING)
        if column:
            fix = f'to learn it, pass columns={{"reasoning_content": "{column}"}}; else keep_columns=["{column}"]'
            yield OpenQuestion(f"the reasoning in {column!r} is not read", fix)
        if self.parsed.dialogues.has_choices:
            return
        if self.parsed.chats[0].messages[-1]["role"] == "user" and self.cells.keys().isdisjoint(columns.ANSWER_COLUMNS):
            column = self._unread("label", *columns.POSSIBLE_ANSWERS)
            if column and not self.parsed.has_answer:
                fix = f'if it is the answer, pass columns={{"answer": "{column}"}}; else keep_columns=["{column}"]'
                yield OpenQuestion(f"a question has no answer, and {column!r} is not read", fix)
        column = self._unread("label")
        if column and str(self.cells["label"]) == "0" and self.parsed.has_answer:
            fix = f'if that rejects it, pass columns={{"desirable": "{column}"}}; else keep_columns=["{column}"]'
            yield OpenQuestion(f"an answer whose {column!r} is 0 is a target", fix)
        for key in _choice_columns(tuple(self.cells)):
            column = self._unread(key)
            if column and not _are_choices_in(self.cells[key], self.parsed):
                is_known = key in columns.CHOICE_COLUMNS
                to_read = "write them into it" if is_known else f'pass columns={{"choices": "{column}"}}'
                fix = f'{to_read}, or pass keep_columns=["{column}"]'
                yield OpenQuestion(f"the choices in {column!r} are not in the prompt", fix)

    def _about_rest_of_prompt(self) -> Iterator[OpenQuestion]:
        """Ask about a second column of the question, whose words the prompt lacks."""
        keys = [key for key in _PROMPT_PARTS if isinstance(self.cells.get(key), str) and self.cells[key].strip()]
        asked = first_filled(self.cells, *columns.QUESTION_COLUMNS)
        if len(keys) < 2 or not isinstance(asked, str) or first_filled(self.cells, *columns.CHAT_COLUMNS) is not None:
            return
        prompt = _letters(" ".join([asked, *texts_of(self.parsed.chats[0].messages[:-1])]))
        for key in keys:
            column, text = self._unread(key), _letters(self.cells[key])
            if column and text not in prompt and text != EMPTY_CELL and not _repeats_question(key, text, asked):
                fix = f'if it is the question, pass columns={{"question": "{column}"}}; to show it first, '
                fix += f'columns={{"system": "{column}"}}; else keep_columns=["{column}"]'
                yield OpenQuestion(f"the text in {column!r} is not in the prompt", fix)

    def _unread(self, *keys: str) -> str | None:
        """Return the corpus's own name for the first of these columns that is filled and that no option names."""
        for key in keys:
            if key in self.cells and first_filled(self.cells, key) is not None:
                name = self.header.get(key, key)
                if columns.as_key(name) not in self.named:
                    return name
        return None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, _MEDIA_TAG.sub("", text).casefold()))


def _repeats_question(key: str, letters: str, asked: str) -> bool:
    """Return whether a column is the question in a template, as MathVista's `query` is."""
    return key != "context" and _letters(asked) in letters


def _is_one_box(cell: object) -> bool:
    box = as_literal(cell)
    return isinstance(box, list) and len(box) == 4 and all(isinstance(each, int | float) for each in box)


@lru_cache(maxsize=256)
def _choice_columns(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if re.search(r"choices|options|candidates", name)]


def _are_choices_in(cell: object, parsed: ParsedRecord) -> bool:
    """Return whether the prompt has each of the cell's choices, if it has any."""
    try:
        choices = read_choices({"choices": cell})
    except BadRecord:
        return False
    wanted = list(choices.values()) if isinstance(choices, dict) else [choices]
    if not is_listing(choices):  # they may be choices with only a comma between, if the answer names one
        wanted = [each.strip() for each in re.split(r"[,;|\n]", "".join(wanted))]
        answer = "".join(texts_of(parsed.chats[0].messages[-1:])).strip()
        if len(wanted) < 2 or not (len(answer) == 1 or answer in wanted):
            return True
    return all(any(choice in text for text in parsed.user_texts) for choice in wanted)
