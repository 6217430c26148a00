"""Questions with several answers, or with choices."""

import re
from collections import Counter
from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple

from polycorpus.errors import BadRecord, OptionError
from polycorpus.rows.literals import as_literal
from polycorpus.rows.vision.columns import CHOICE_COLUMNS, lettered_choices
from polycorpus.rows.vision.values import as_list, as_text, first_filled, is_list

ChoiceKey = Literal["letter", "index", "number", "text"]

EMPTY_CELL = "nan"  # what pandas leaves of one, as in the Hub's copies of MMBench
_CHOICE_NAME = re.compile(r"(?:choice|option)[ _]?\w", re.IGNORECASE)
_LETTER = re.compile(r"\(?([A-Za-z])(?:[.):]\s*(.*))?", re.DOTALL)


class Choice(NamedTuple):
    answer: str
    assumed_index: int | None = None  # where a number was taken to count from 0


def every_answer(cell: Any) -> list[str]:
    """Return each annotator's answer that is not blank, with repeats."""
    every = as_list(cell, "answers")
    every = [each.get("answer", each.get("text", each)) if isinstance(each, Mapping) else each for each in every]
    return list(filter(None, (as_text(each).strip() for each in every)))


def ranked_answers(cell: Any) -> list[tuple[str, int]]:
    """Return each different answer with its votes, the commonest first. Letter case and outer spaces do not count.

    >>> ranked_answers([{"answer": "two"}, {"answer": "2"}, "Two "])
    [('two', 2), ('2', 1)]
    """
    texts = every_answer(cell)
    first = {text.casefold(): text for text in reversed(texts)}
    return [(first[key], votes) for key, votes in Counter(text.casefold() for text in texts).most_common()]


def spelling_key(answer: str) -> str:
    """Return what the spellings of one answer share.

    >>> spelling_key("$1,200.") == spelling_key("1200")
    True
    """
    return "".join(filter(str.isalnum, answer.casefold())) or answer


def read_choices(row: Mapping[str, Any]) -> dict[str, str] | str:
    """Return each choice by its letter, or the text if the choices come as one."""
    given = as_literal(first_filled(row, *CHOICE_COLUMNS))
    if given is None:
        given = [first_filled(row, name) for name in lettered_choices(row)]
        while given and as_text(given[-1]) in ("", EMPTY_CELL):
            given.pop()
    if isinstance(given, Mapping) and is_list(given.get("text")) and is_list(given.get("label")):  # as ARC has them
        given = dict(zip(given["label"], given["text"], strict=False))
    if isinstance(given, Mapping) and all(len(str(name)) == 1 for name in given):
        named = {str(name).upper(): as_text(text).strip() for name, text in given.items()}
        return {name: text for name, text in named.items() if text}
    if isinstance(given, Mapping):
        are_choices = all(_CHOICE_NAME.fullmatch(str(name)) for name in given)
        given = list(given.values()) if are_choices else ""
    if not is_list(given):
        return str(given).strip()
    if len(given) > len(ascii_uppercase):
        raise BadRecord("too many choices", f"{len(given)}, over the limit of {len(ascii_uppercase)}")
    texts = {letter: as_text(text).strip() for letter, text in zip(ascii_uppercase, given, strict=False)}
    texts = {letter: text for letter, text in texts.items() if text}
    own = {letter: _LETTER.fullmatch(text) for letter, text in texts.items()}
    bare = {letter: match[2] for letter, match in own.items() if match and match[1].upper() == letter and match[2]}
    return bare if len(bare) == len(texts) else texts


def choose(choices: dict[str, str], answer: Any, key: ChoiceKey | None) -> Choice:
    """Return the choice that the answer names: in the way that `key` says, or else in the only way that fits.

    >>> choose({"A": "cat", "B": "dog"}, "(b)", None)
    Choice(answer='B. dog', assumed_index=None)
    """
    given, letters = as_text(answer).strip(), list(choices)
    marked = _LETTER.fullmatch(given)
    letter = marked[1].upper() if marked and marked[2] in (None, "", choices.get(marked[1].upper())) else given
    digits = re.fullmatch(r"(\d{1,2})(\.0)?", given)
    number = int(digits[1]) if digits else -1
    same = [name for name, text in choices.items() if text == given]
    readings = {
        "letter": [letter] if letter in choices else [],
        "text": (same or [name for name, text in choices.items() if text.casefold() == given.casefold()])[:1],
        "index": letters[number : number + 1] if number >= 0 else [],
        "number": letters[number - 1 : number] if number > 0 else [],
    }
    if isinstance(answer, int) and readings["index"] and not key:  # as in ScienceQA, whose choices may be "1" and "2"
        readings["text"] = []
    ways = [key] if key else [way for way in ("letter", "text", "index") if readings[way]]
    if not key and not ways and readings["number"]:
        fix = 'pass choice_key="number" if the answers count from 1, or "index" if from 0'
        raise OptionError(f"The answer {given} would be past the last of its {len(choices)} choices: {fix}.")
    found = {name for way in ways for name in readings[way]}
    if len(found) > 1:
        fix = " or ".join(f'choice_key="{way}"' for way in ways)
        if "index" in ways:
            fix += ' (from 0; "number" counts from 1)'
        raise BadRecord("ambiguous answer", f"{given[:40]!r} may mean choice {' or '.join(sorted(found))}; pass {fix}")
    if not found:
        raise BadRecord("answer that is none of its choices", f"{given[:80]!r}, by {key or 'letter, index or text'}")
    return Choice(as_answers(choices)[found.pop()], number if not key and ways == ["index"] else None)


def as_answers(choices: dict[str, str]) -> dict[str, str]:
    """Return the answer that names each choice: its line, or its letter alone if the choice is a picture."""
    return {name: name if "<image" in text else f"{name}. {text}" for name, text in choices.items()}


def as_listing(choices: dict[str, str]) -> str:
    """Return the lines that follow the question."""
    return "\n".join(f"{name}. {text}" for name, text in choices.items())


def is_listing(choices: dict[str, str] | str) -> bool:
    """Return whether these are really choices. A column called `options` may hold anything."""
    if isinstance(choices, dict):
        return bool(choices)
    return bool(re.search(r"\bA[.):]", choices) and re.search(r"\bB[.):]", choices))


def lists_choices(question: str, choices: dict[str, str]) -> bool:
    """Return whether the question's text has each choice already."""
    return all(re.search(rf"\b{re.escape(name)}[.):] *{re.escape(text)}", question) for name, text in choices.items())
