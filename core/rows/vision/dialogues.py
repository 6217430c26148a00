"""The messages that a record's text columns make, still in their own spelling."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.rows.literals import as_literal, from_json, without_nulls
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.leftovers import generated_text
from polycorpus.rows.vision.messages import ROLES, are_messages, as_conversation, as_messages, role_of
from polycorpus.rows.vision.parts import are_parts
from polycorpus.rows.vision.questions import (
    EMPTY_CELL,
    ChoiceKey,
    as_answers,
    as_listing,
    choose,
    every_answer,
    is_listing,
    lists_choices,
    ranked_answers,
    read_choices,
    spelling_key,
)
from polycorpus.rows.vision.values import as_text, file_name, first_filled, is_list, listed

Answers = Literal["most_common", "all", "as_written"]

CAPTION_PROMPT = "Describe this image."
_WITHHELD = ("?", "-1", "hidden", EMPTY_CELL)
_ASKS_FOR_A_LIST = re.compile(
    r"json|python|\barray|\b(?:a|the|as) list\b|\blist (?:of|all|the|every)|列表", re.IGNORECASE
)
_TEXTS = r"('[^']*+'(?:,\s++'[^']*+')*+)"
_PRINTED_TEXTS = re.compile(
    rf"""\((?='[^']*+',){_TEXTS},?\) | \{{(?='[^']*+',){_TEXTS}\}} | array\(\[{_TEXTS}\](?:,\s++dtype=[^()]++)?\)
    | \{{'text':\ \[{_TEXTS}\],\ 'answer_start':\ \[[\d,\ -]*+\]\}}""",
    re.VERBOSE,
)
_COMMON_WORDS = frozenset(("a", "the", "is", "of", "on", "in", "with", "and"))
_CAPTION_KEYS = frozenset(("raw", "caption", "text", "tokens", "id", "image_id", "imgid", "sentid", "lang", "language"))


@dataclass(frozen=True)
class Conventions:
    """What a corpus's files do not tell."""

    caption_prompt: str = CAPTION_PROMPT
    answers: Answers | None = None
    choice_key: ChoiceKey | None = None
    unlabelled: bool = False  # a record need not have an answer


@dataclass
class Dialogues:
    each: list[list[Any]] = field(default_factory=list)  # several for several captions, answers or questions
    prompt: list[Any] | None = None  # what a `chosen` answer follows
    is_caption: bool = False
    has_choices: bool = False
    has_several_questions: bool = False
    is_tied: bool = False  # its answers have no commonest one, and may be the parts of one; the first was taken
    list_reading: Literal["answers", "text"] | None = None  # how a list that was written as text was taken, unasked
    assumed_index: int | None = None
    references: list[str] | None = None  # every annotator's answer, where there are several
    choices: list[str] = field(default_factory=list)  # each spelled as an answer


def read_dialogues(row: Mapping[str, Any], conventions: Conventions) -> Dialogues:
    """Read the first that the record has of: a pair, a conversation, choices, an answer, captions."""
    turns, asked = first_filled(row, *columns.CHAT_COLUMNS), _question(row)
    chosen = first_filled(row, *columns.CHOSEN_COLUMNS) if columns.has_pair(row.keys()) else None
    if chosen is not None:
        prompt = _prompt_messages(row, asked) if turns is None else as_messages(turns)
        return Dialogues([continued(prompt, each) for each in alternatives(chosen, prompt, conventions)], prompt=prompt)
    if turns is not None:
        return Dialogues([as_messages(turns)])
    if _are_texts(asked):
        return _several_questions(row, asked, conventions)
    is_asked = asked is not None or first_filled(row, *columns.ANSWER_COLUMNS) is not None
    if is_asked and not is_list(asked):
        choices = read_choices(row)
        if is_listing(choices):
            return _multiple_choice(row, as_text(asked), choices, conventions)
    names = columns.ANSWER_COLUMNS if asked is None else (*columns.ANSWER_COLUMNS, *columns.REPLY_COLUMNS)
    for name in names:
        if first_filled(row, name) is not None:
            dialogues = _answered(_prompt_messages(row, asked), row[name], name, conventions)
            if conventions.unlabelled:
                dialogues.references = _annotators_answers(row) or dialogues.references
            return dialogues
    captions = first_filled(row, *columns.CAPTION_COLUMNS)
    is_unanswered = conventions.unlabelled and first_filled(row, "prompt") is None
    if asked is not None and (captions is None or is_unanswered or not row.keys().isdisjoint(names)):
        return Dialogues([_prompt_messages(row, asked)])
    prompt = _said_by("user", conventions.caption_prompt if first_filled(row, "prompt") is None else asked)
    if captions is None:
        return Dialogues([prompt], is_caption=conventions.unlabelled)
    return Dialogues([prompt + _said_by("assistant", each) for each in _captions(captions)], is_caption=True)


def alternatives(cell: Any, prompt: list[Any], conventions: Conventions, *, is_rival: bool = False) -> list[Any]:
    """Return each answer of a `chosen` or `rejected` cell, which may list several.

    A list in JSON is one answer, unless it `is_rival` of an answer that is no list.
    """
    given = as_literal(cell)
    if is_list(given) and len(given) > 1 and all(map(_is_bare_answer, given)):
        return [[each] for each in given]
    if not _are_texts(given):
        return [cell]
    if not isinstance(cell, str):
        return list(given)
    is_json = from_json(cell) is not cell
    is_one = conventions.answers == "as_written" or _asks_for_a_list(prompt) or (is_json and not is_rival)
    return [cell] if is_one else list(given)


def _is_bare_answer(message: Any) -> bool:
    """Return whether this is a message of the assistant's with no calls or marks, which would make it one step."""
    if not isinstance(message, Mapping) or ROLES.get(role_of(message)) != "assistant":
        return False
    return without_nulls(message).keys() <= {"role", "from", "content", "value"}


def continued(messages: list[Any], ending: Any) -> list[Any]:
    """Return the messages with `ending` as their last answer, or `ending` alone if it is a whole conversation."""
    said = _said_by("assistant", ending)
    if ROLES.get(role_of(said[0])) in ("user", "system"):
        return said
    roles = [ROLES.get(role_of(message)) for message in messages]
    last = max((number for number, role in enumerate(roles) if role == "user"), default=-1)
    return (messages[: last + 1] if roles and roles[-1] not in ("user", "tool") else messages) + said


def _question(row: Mapping[str, Any]) -> Any:
    asked = first_filled(row, *columns.QUESTION_COLUMNS)
    if isinstance(asked, str) and asked is row.get("instruction") and _has_input(row):
        return f"{asked}\n{as_text(row['input'])}"  # Alpaca
    texts = _listed_texts(asked)
    if _are_texts(texts):
        return texts[0] if len(texts) == 1 else texts
    messages = _serialised_messages(asked)
    return asked if messages is None else messages


def _has_input(row: Mapping[str, Any]) -> bool:
    """Return whether Alpaca's `input` is filled, with more than the path of the record's own picture."""
    given = first_filled(row, "input")
    if not given:
        return False
    name = file_name(given)
    return not name or name not in map(file_name, listed(first_filled(row, *columns.IMAGE_COLUMNS)))


def _prompt_messages(row: Mapping[str, Any], question: Any) -> list[Any]:
    history = as_literal(first_filled(row, "history"))  # a patient's is plain text
    earlier = as_messages(history) if is_list(history) or isinstance(history, Mapping) else []
    return earlier + _said_by("user", question)


def _several_questions(row: Mapping[str, Any], questions: list[str], conventions: Conventions) -> Dialogues:
    """Return a conversation for each of a list of questions, whose answers are a list too, as in OCR-VQA."""
    answers = as_literal(first_filled(row, *columns.ANSWER_COLUMNS, *columns.REPLY_COLUMNS))
    if answers is None:
        answers = [None] * len(questions)
    if not is_list(answers) or len(answers) != len(questions):
        raise BadRecord("questions without as many answers", "give a list of answers, with one for each question")
    exchanges = zip(questions, answers, strict=True)
    each = [_answered(_prompt_messages(row, one), answer, "answers", conventions).each[0] for one, answer in exchanges]
    return Dialogues(each, has_several_questions=True)


def _answered(asked: list[Any], cell: Any, column: str, conventions: Conventions) -> Dialogues:
    is_plural = column.endswith("answers")
    cell = generated_text(cell)
    if isinstance(cell, str) and conventions.answers != "as_written" and column in ("answer", "answers"):
        cell = _as_printed_list(cell, asked)
    answer, reading = as_literal(cell) if is_plural else cell, None
    if not is_plural and isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        if any("json" in str(each).lower() for each in asked) and _is_whole_conversation(cell):
            return Dialogues([[*asked, {"role": "assistant", "content": cell}]])  # as from a screenshot of a chat
        answer, reading = _answers_in_text(cell, column, asked, conventions.answers)
    is_container = is_list(answer) or isinstance(answer, Mapping)
    if not is_container or are_messages(listed(answer)) or (not is_plural and _are_typed_parts(answer)):
        said = _said_by("assistant", answer)
        is_whole = ROLES.get(role_of(said[0])) in ("user", "system")
        return Dialogues([said if is_whole else asked + said], list_reading=reading)
    if not is_plural and not (is_list(answer) and all(isinstance(each, str | Mapping | None) for each in answer)):
        raise BadRecord("answer that is not text", f"write {str(answer)[:80]} as the text that the model is to give")
    ranked = ranked_answers(answer) or [("", 0)]
    commonest = {spelling_key(text) for text, votes in ranked if votes == ranked[0][1]}
    is_tied = conventions.answers in (None, "as_written") and not is_plural and len(commonest) > 1
    each = [asked + _said_by("assistant", text) for text, _ in (ranked if conventions.answers == "all" else ranked[:1])]
    return Dialogues(each, is_tied=is_tied, list_reading=reading, references=every_answer(answer))


def _as_printed_list(cell: str, asked: list[Any]) -> str:
    """Return texts that Python printed as a tuple, a set, an array or SQuAD's object as a printed list."""
    printed = _PRINTED_TEXTS.fullmatch(cell)
    if printed is None or _asks_for_a_list(asked):
        return cell
    return f"[{printed[printed.lastindex or 0]}]"


def _answers_in_text(
    cell: str, column: str, asked: list[Any], option: Answers | None
) -> tuple[Any, Literal["answers", "text"] | None]:
    """Return the answers that a cell lists, or else the cell; and which it is, where that was a guess.

    A list holds several people's answers if it repeats one, or if Python printed it into `answer`. Any other is what
    the model is to write, as is every list where the question asks for one.
    """
    given = as_literal(cell)
    is_voted = is_list(given) and all(_is_vote(each) for each in given)
    if not (_are_texts(given) or (is_voted and given)) or option == "as_written":
        return cell, None
    if option is not None:
        return given, None
    if _asks_for_a_list(asked):
        return cell, None
    texts, is_printed = every_answer(given), from_json(cell) is cell
    has_repeats = len(set(map(spelling_key, texts))) < len(texts)
    are_several = (has_repeats or is_printed) if column == "answer" else (has_repeats and is_printed)
    return (given, "answers") if are_several else (cell, "text")


def _is_vote(item: Any) -> bool:
    """Return whether this is one annotator's answer, as VQA writes it."""
    return isinstance(item, Mapping) and "answer" in item and all(str(key).startswith("answer") for key in item)


def _is_whole_conversation(cell: str) -> bool:
    messages = _serialised_messages(cell)
    return messages is not None and ROLES.get(role_of(messages[0])) != "assistant"


def _annotators_answers(row: Mapping[str, Any]) -> list[str]:
    """Return the answers that a record lists, perhaps beside the one that it has chosen among them."""
    answers = as_literal(first_filled(row, "answers", "direct_answers"))
    return every_answer(answers) if is_list(answers) or isinstance(answers, Mapping) else []


def _captions(cell: Any) -> list[Any]:
    """Return each caption of a cell. A list of texts may be written as text; other JSON is a caption itself."""
    captions = listed(_listed_texts(cell))
    captions = [_caption_text(each) for each in captions if each is not None] or [None]
    if _are_words(captions):
        raise InvalidRecord("caption given as a list of words", "join them with transform=")
    return captions


def _are_words(texts: list[Any]) -> bool:
    """Return whether a list holds the words of one sentence."""
    if len(texts) < 3 or not _are_texts(texts) or any(" " in each.strip() for each in texts):
        return False
    return any(each in _COMMON_WORDS for each in texts) and any(len(each) > 2 for each in texts)


def _caption_text(caption: Any) -> Any:
    caption = generated_text(caption)
    if isinstance(caption, Mapping) and caption.keys() <= _CAPTION_KEYS:
        caption = first_filled(caption, "raw", "caption", "text") or caption
    if is_list(caption) or isinstance(caption, Mapping):
        raise BadRecord("caption that is not text", f"write {str(caption)[:80]} as the text that the model is to give")
    return caption


def _multiple_choice(
    row: Mapping[str, Any], question: str, choices: dict[str, str] | str, conventions: Conventions
) -> Dialogues:
    name = next((name for name in columns.KEY_COLUMNS if first_filled(row, name) is not None), None)
    answer, index, key = None if name is None else _as_key(row[name], choices), None, conventions.choice_key
    if conventions.unlabelled and _is_withheld(answer, choices):
        answer = None
    if is_list(answer):
        ranked = ranked_answers(answer)
        if len(ranked) != 1:
            raise BadRecord("several right choices", "write them as one answer, and the choices into the question")
        answer = ranked[0][0]
    spelled: list[str] = []
    if isinstance(choices, dict):
        if answer is not None:
            answer, index = choose(choices, answer, "index" if name in columns.INDEX_COLUMNS and not key else key)
        spelled = list(as_answers(choices).values())
        choices = "" if lists_choices(question, choices) else as_listing(choices)
    hint = as_text(first_filled(row, "hint")).strip()
    asked = "\n".join(filter(None, ("" if hint == EMPTY_CELL else hint, question, choices)))
    messages = _prompt_messages(row, asked) + _said_by("assistant", answer)
    return Dialogues([messages], has_choices=True, assumed_index=index, choices=spelled)


def _is_withheld(answer: Any, choices: dict[str, str] | str) -> bool:
    """Return whether this is what a test set has in place of the right choice."""
    text = str(answer).strip()
    return text.lower() in _WITHHELD and not (isinstance(choices, dict) and text in choices.values())


def _as_key(answer: Any, choices: dict[str, str] | str) -> Any:
    """Return the cell that names the right choice, as a list if it spells one that is no choice's own text."""
    is_choice = isinstance(choices, dict) and isinstance(answer, str) and answer.strip() in choices.values()
    return answer if is_choice else _listed_texts(answer)


def _said_by(role: str, said: Any) -> list[Any]:
    """Return the messages in a cell, or else one message with the cell as its content."""
    messages = _serialised_messages(said) if role == "assistant" else None
    if messages and ROLES.get(role_of(messages[-1])) not in ("user", "system"):
        return messages
    if (is_list(said) or isinstance(said, Mapping)) and not _are_typed_parts(said):
        return listed(without_nulls(said))  # the prompt lies in another column, and shows no sign of padding
    return [{"role": role, "content": said}]


def _serialised_messages(cell: Any) -> list[Any] | None:
    if not isinstance(cell, str):
        return None
    messages = listed(as_literal(cell))
    return as_conversation(messages) if are_messages(messages) else None


def _listed_texts(cell: Any) -> Any:
    """Return the list of texts that a cell spells, or else the cell."""
    texts = as_literal(cell)
    return texts if _are_texts(texts) or (isinstance(texts, list) and not texts) else cell


def _are_texts(value: Any) -> bool:
    is_filled_list = is_list(value) and len(value) > 0
    return is_filled_list and all(isinstance(each, str) for each in value) and not are_messages(value)


def _are_typed_parts(value: Any) -> bool:
    return are_parts(value) and all(part.get("type") for part in value) and not are_messages(value)


def _asks_for_a_list(messages: list[Any]) -> bool:
    return any(_ASKS_FOR_A_LIST.search(str(each)) for each in messages if ROLES.get(role_of(each)) != "assistant")
