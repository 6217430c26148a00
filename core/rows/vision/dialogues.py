"""The messages that a record's text columns make, still in their own spelling."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from polycorpus.errors import BadRecord
from polycorpus.rows.literals import as_literal, from_json
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.messages import ROLES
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
)
from polycorpus.rows.vision.values import as_list, as_text, first_filled, is_list, listed

CAPTION_PROMPT = "Describe this image."
_WITHHELD = ("?", "-1", "hidden", EMPTY_CELL)
_EXCHANGES = (("user", "assistant"), ("human", "assistant"), ("human", "gpt"), ("question", "answer"))


@dataclass(frozen=True)
class Conventions:
    """What a corpus's files do not tell."""

    caption_prompt: str = CAPTION_PROMPT
    answers: Literal["most_common", "all"] | None = None
    choice_key: ChoiceKey | None = None
    unlabelled: bool = False  # a record need not have an answer


@dataclass
class Dialogues:
    each: list[list[Any]] = field(default_factory=list)  # several for several captions or answers
    prompt: list[Any] | None = None  # what a `chosen` answer follows
    is_caption: bool = False
    has_choices: bool = False
    is_tied: bool = False  # its answers have no commonest one, and the first was taken
    assumed_index: int | None = None
    references: list[str] | None = None  # every annotator's answer, where there are several
    choices: list[str] = field(default_factory=list)  # each spelled as an answer


def read_dialogues(row: Mapping[str, Any], conventions: Conventions) -> Dialogues:
    """Read the first that the record has of: a pair, a conversation, choices, an answer, captions."""
    turns, asked = first_filled(row, *columns.CHAT_COLUMNS), _question(row)
    chosen = first_filled(row, *columns.CHOSEN_COLUMNS) if columns.has_pair(row.keys()) else None
    if chosen is not None:
        prompt = _prompt_messages(row, asked) if turns is None else _as_messages(turns)
        return Dialogues([continued(prompt, chosen)], prompt=prompt)
    if turns is not None:
        return Dialogues([_as_messages(turns)])
    is_asked = asked is not None or first_filled(row, *columns.ANSWER_COLUMNS) is not None
    if is_asked and not is_list(asked):
        choices = read_choices(row)
        if is_listing(choices):
            return _multiple_choice(row, as_text(asked), choices, conventions)
    names = columns.ANSWER_COLUMNS if asked is None else (*columns.ANSWER_COLUMNS, *columns.REPLY_COLUMNS)
    for name in names:
        if first_filled(row, name) is not None:
            dialogues = _answered(_prompt_messages(row, asked), row[name], name.endswith("answers"), conventions)
            if conventions.unlabelled:
                dialogues.references = _annotators_answers(row) or dialogues.references
            return dialogues
    captions = first_filled(row, *columns.CAPTION_COLUMNS)
    if captions is None and asked is not None:
        return Dialogues([_prompt_messages(row, asked)])
    if captions is None:
        return Dialogues([_said_by("user", conventions.caption_prompt)], is_caption=conventions.unlabelled)
    prompt = _said_by("user", first_filled(row, "prompt", "question") or conventions.caption_prompt)
    several = as_literal(captions) if captions is row.get("captions") else captions
    return Dialogues([prompt + _said_by("assistant", each) for each in listed(several) or [None]], is_caption=True)


def continued(messages: list[Any], ending: Any) -> list[Any]:
    """Return the messages with `ending` as their last answer, or `ending` alone if it is a whole conversation."""
    given = listed(from_json(ending))
    said = given if are_messages(given) else [{"role": "assistant", "content": ending}]
    if ROLES[_role(said[0])] in ("user", "system"):
        return said
    roles = [ROLES.get(_role(message)) for message in messages]
    last = max((number for number, role in enumerate(roles) if role == "user"), default=-1)
    return (messages[: last + 1] if roles and roles[-1] not in ("user", "tool") else messages) + said


def _question(row: Mapping[str, Any]) -> Any:
    asked = first_filled(row, *columns.QUESTION_COLUMNS)
    if isinstance(asked, str) and asked is row.get("instruction") and first_filled(row, "input"):
        return f"{asked}\n{as_text(row['input'])}"  # Alpaca
    return asked


def _prompt_messages(row: Mapping[str, Any], question: Any) -> list[Any]:
    history = as_literal(first_filled(row, "history"))  # a patient's is plain text
    earlier = _as_messages(history) if is_list(history) or isinstance(history, Mapping) else []
    return earlier + _said_by("user", question)


def _answered(asked: list[Any], answer: Any, is_plural: bool, conventions: Conventions) -> Dialogues:
    answer = as_literal(answer) if is_plural else answer
    if not (is_list(answer) or isinstance(answer, Mapping)) or are_messages(listed(answer)):
        return Dialogues([asked + _said_by("assistant", answer)])
    if not is_plural and not (is_list(answer) and all(isinstance(each, str | Mapping) for each in answer)):
        raise BadRecord("answer that is not text", f"write {str(answer)[:80]} as the text that the model is to give")
    ranked = ranked_answers(answer) or [("", 0)]
    kept = ranked if conventions.answers == "all" else ranked[:1]
    is_tied = conventions.answers is None and len(ranked) > 1 and ranked[0][1] == ranked[1][1]
    each = [asked + _said_by("assistant", text) for text, _ in kept]
    return Dialogues(each, is_tied=is_tied, references=every_answer(answer))


def _annotators_answers(row: Mapping[str, Any]) -> list[str]:
    """Return the answers that a record lists, perhaps beside the one that it has chosen among them."""
    answers = as_literal(first_filled(row, "answers", "direct_answers"))
    return every_answer(answers) if is_list(answers) or isinstance(answers, Mapping) else []


def _multiple_choice(
    row: Mapping[str, Any], question: str, choices: dict[str, str] | str, conventions: Conventions
) -> Dialogues:
    name = next((name for name in columns.KEY_COLUMNS if first_filled(row, name) is not None), None)
    answer, index, key = None if name is None else row[name], None, conventions.choice_key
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


def _said_by(role: str, said: Any) -> list[Any]:
    return listed(said) if is_list(said) or isinstance(said, Mapping) else [{"role": role, "content": said}]


def _as_messages(turns: Any) -> list[Any]:
    """Return one message for each speaker. the_cauldron and ms-swift keep a question and its answer in one item."""
    messages = []
    for turn in as_list(turns):
        keys = _exchange(turn) if isinstance(turn, Mapping) and "role" not in turn and "from" not in turn else None
        if keys:
            rest = {key: value for key, value in turn.items() if key not in keys}
            messages += [{"role": "user", "content": turn[keys[0]]}]
            messages += [{**rest, "role": "assistant", "content": turn.get(keys[1])}]
        elif is_list(turn) and len(turn) == 2:
            messages += [{"role": "user", "content": turn[0]}, {"role": "assistant", "content": turn[1]}]
        else:
            messages.append(turn)
    return messages


def _exchange(turn: Mapping[str, Any]) -> tuple[str, str] | None:
    asked = [keys for keys in _EXCHANGES if keys[0] in turn]
    return next((keys for keys in asked if keys[1] in turn), asked[0] if asked else None)


def are_messages(values: list[Any]) -> bool:
    """Return whether these are messages. An answer may be JSON with a `from`, so the first role must be known."""
    return bool(values) and all(map(_role, values)) and _role(values[0]) in ROLES


def _role(message: Any) -> str:
    message = from_json(message) if isinstance(message, str) and message.startswith("{") else message
    return str(first_filled(message, "role", "from") or "").strip().lower() if isinstance(message, Mapping) else ""
