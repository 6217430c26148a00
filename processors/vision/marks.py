"""Finding where a chat template has put each text of a conversation, by rendering it again with marks."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any, Literal, NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.rows.vision import Message

Span = tuple[int, int]  # of characters
Kind = Literal["text", "reasoning", "call", "tool", "detail"]  # a call and a tool are known by their names

# Unicode's noncharacters, which are set aside for such use inside a program.
OPEN, BEGIN, CLOSE = "\ufdd0", "\ufdd1", "\ufdd2"
_MARKED = re.compile(f"{OPEN}(\\d+){BEGIN}([^{CLOSE}]*){CLOSE}")


class TemplateInput(NamedTuple):
    """What a template is given."""

    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    prompt: bool = False  # whether it ends with the opening of an answer
    thinking: bool = False  # whether to set the template's `enable_thinking`


class CorpusText(NamedTuple):
    """A string that the corpus wrote."""

    turn: int  # -1 in the definitions of tools
    kind: Kind
    words: str
    spans: list[Span]  # none if the template leaves it out


def locate(
    script: TemplateInput, render: Callable[[TemplateInput], str], controls: re.Pattern[str]
) -> tuple[str, list[CorpusText]]:
    """Return the rendered text, and the corpus's texts in it. `controls` matches tokens that no text may become."""
    text = render(script)
    texts = []

    def mark(number: int, turn: int, kind: Kind, words: str) -> str:
        texts.append(CorpusText(turn, kind, words, []))
        # Inside the white space, which the template may trim.
        start = len(words) - len(words.lstrip())
        end = len(words.rstrip())
        return f"{words[:start]}{OPEN}{number}{BEGIN}{words[start:end]}{CLOSE}{words[end:]}"

    marked = render(_map_texts(script, mark, controls))
    if _MARKED.sub(r"\2", marked) != text:  # the marks have changed what the template does
        located = []
        for number, unplaced in enumerate(texts):
            found = unplaced._replace(spans=_by_difference(number, script, text, render, controls))
            located.append(_checked(found, text, controls))
        return text, located
    spans = defaultdict(list)
    removed = 0  # characters of marks so far
    for match in _MARKED.finditer(marked):
        start = match.start() - removed
        spans[int(match[1])].append((start, start + len(match[2])))
        removed += len(match[0]) - len(match[2])
    return text, [each._replace(spans=spans[number]) for number, each in enumerate(texts)]


def shared_start(first: str, second: str) -> int:
    """Return the length of the two strings' common prefix."""
    return len(os.path.commonprefix([first, second]))


def shared_end(first: str, second: str) -> int:
    """Return the length of the two strings' common suffix."""
    return shared_start(first[::-1], second[::-1])


def _by_difference(
    changed: int, script: TemplateInput, text: str, render: Callable[[TemplateInput], str], controls: re.Pattern[str]
) -> list[Span]:
    """Find a text by changing it and seeing what changes, for templates that take texts apart."""
    other = render(_map_texts(script, lambda number, _, __, words: OPEN if number == changed else words, controls))
    start = shared_start(text, other)
    return [] if other == text else [(start, len(text) - shared_end(text[start:], other))]


def _checked(found: CorpusText, text: str, controls: re.Pattern[str]) -> CorpusText:
    """Return the text that was found, unless the template has turned part of it into special tokens."""
    for start, end in found.spans:
        if text[start:end] not in found.words and controls.search(text, start, end):
            raise BadRecord("refused by the chat template", f"it reads {found.words[:40]!r} as its own markup")
    return found


def _map_texts(
    script: TemplateInput, change: Callable[[int, int, Kind, str], str], controls: re.Pattern[str]
) -> TemplateInput:
    """Replace each text by `change(number, turn, kind, words)`. Templates read details, so most of those stay."""
    numbers = count()

    def new(turn: int, kind: Kind, words: str) -> str:
        return change(next(numbers), turn, kind, words)

    def details(turn: int, value: Any) -> Any:
        if isinstance(value, dict):
            key = next((key for key in value if controls.search(str(key))), None)
            if key:
                raise BadRecord("special token in the text", f"in the key {key[:40]!r} of a tool or its call")
            return {key: details(turn, each) for key, each in value.items()}
        if isinstance(value, list):
            return [details(turn, each) for each in value]
        return new(turn, "detail", value) if isinstance(value, str) and controls.search(value) else value

    def function(turn: int, kind: Kind, entry: dict[str, Any]) -> dict[str, Any]:
        def cell(key: str, value: Any) -> Any:
            if key == "function" and isinstance(value, dict):
                return function(turn, kind, value)
            return new(turn, kind, value) if key == "name" and isinstance(value, str) else details(turn, value)

        return {key: cell(key, value) for key, value in entry.items()}

    def field(turn: int, key: str, value: Any) -> Any:
        if key == "content":
            return [{**part, "text": new(turn, "text", part["text"])} if "text" in part else part for part in value]
        if key == "tool_calls":
            return [function(turn, "call", call) for call in value]
        return new(turn, "reasoning", value) if key == "reasoning_content" else details(turn, value)

    messages = [{key: field(turn, key, each[key]) for key in each} for turn, each in enumerate(script.messages)]
    tools = script.tools and [function(-1, "tool", tool) for tool in script.tools]
    return script._replace(messages=messages, tools=tools)
