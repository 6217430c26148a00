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


class Script(NamedTuple):
    """What a template is given."""

    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    prompt: bool = False  # whether it ends with the opening of an answer
    thinking: bool = False  # whether to set the template's `enable_thinking`


class Text(NamedTuple):
    """A string that the corpus wrote."""

    turn: int  # -1 in the definitions of tools
    kind: Kind
    words: str
    spans: list[Span]  # none if the template leaves it out


def locate(script: Script, render: Callable[[Script], str], controls: re.Pattern[str]) -> tuple[str, list[Text]]:
    """The rendered text, and the corpus's texts in it. `controls` matches the tokens that no text may become."""
    text, texts = render(script), []

    def mark(number: int, turn: int, kind: Kind, words: str) -> str:
        texts.append(Text(turn, kind, words, []))
        # Inside the white space, which the template may trim.
        start, end = len(words) - len(words.lstrip()), len(words.rstrip())
        return f"{words[:start]}{OPEN}{number}{BEGIN}{words[start:end]}{CLOSE}{words[end:]}"

    marked, spans, removed = render(_changed(script, mark, controls)), defaultdict(list), 0
    if _MARKED.sub(r"\2", marked) != text:
        found = (_by_difference(number, script, text, render, controls) for number in range(len(texts)))
        return text, [
            _checked(each._replace(spans=own), text, controls) for each, own in zip(texts, found, strict=True)
        ]
    for match in _MARKED.finditer(marked):
        start = match.start() - removed
        spans[int(match[1])].append((start, start + len(match[2])))
        removed += len(match[0]) - len(match[2])
    return text, [each._replace(spans=spans[number]) for number, each in enumerate(texts)]


def shared_start(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))


def shared_end(first: str, second: str) -> int:
    return shared_start(first[::-1], second[::-1])


def _by_difference(
    changed: int, script: Script, text: str, render: Callable[[Script], str], controls: re.Pattern[str]
) -> list[Span]:
    """For templates that take texts apart: change one text, and see what changes."""
    other = render(_changed(script, lambda number, _, __, words: OPEN if number == changed else words, controls))
    start = shared_start(text, other)
    return [] if other == text else [(start, len(text) - shared_end(text[start:], other))]


def _checked(found: Text, text: str, controls: re.Pattern[str]) -> Text:
    for start, end in found.spans:
        if text[start:end] not in found.words and controls.search(text, start, end):
            raise BadRecord("refused by the chat template", f"it reads {found.words[:40]!r} as its own markup")
    return found


def _changed(script: Script, change: Callable[[int, int, Kind, str], str], controls: re.Pattern[str]) -> Script:
    """With `change(number, turn, kind, words)` for each text. Templates look into details, so most stay as they are."""
    numbers = count()

    def new(turn: int, kind: Kind, words: str) -> str:
        return change(next(numbers), turn, kind, words)

    def details(turn: int, value: Any) -> Any:
        if isinstance(value, dict):
            if key := next((key for key in value if controls.search(str(key))), None):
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
