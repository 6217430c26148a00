"""The columns that a corpus needs, and its rows in that form."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import pyarrow as pa
from datasets import Features, Image, Json, List, Value, Video
from datasets.features.features import FeatureType

from polycorpus.builders.vision.example import Example
from polycorpus.errors import BadRecord
from polycorpus.protocol import Row
from polycorpus.rows.vision import Message, texts_of
from polycorpus.rows.vision.messages import OPTIONAL_KEYS
from polycorpus.rows.vision.pages import with_pages
from polycorpus.rows.vision.pairs import Pair
from polycorpus.rows.vision.tools import ToolCall, to_json

OPTIONAL_COLUMNS = frozenset(("videos", "tools", *OPTIONAL_KEYS))  # of a row, or of its messages
_TEXT = Value("string")


def needed_columns(example: Example, *, as_pair: bool) -> set[str]:
    """Return those of `OPTIONAL_COLUMNS` that the example has."""
    conversations = example.conversations
    if as_pair:
        conversations = [*conversations, *(pair.rejected for pair in example.pairs if isinstance(pair, Pair))]
    needed = {key for messages in conversations for message in messages for key in message if key in OPTIONAL_COLUMNS}
    if example.videos:
        needed.add("videos")
    if example.tools:
        needed.add("tools")
    return needed


@dataclass(frozen=True)
class RowSchema:
    """Which optional columns the rows have, and whether they are preference pairs, prompts or conversations."""

    optional: Set[str] = frozenset()
    are_pairs: bool = False
    has_references: bool = False
    are_prompts: bool = False

    @property
    def _is_for_trl(self) -> bool:
        return self.are_pairs or self.are_prompts

    def features(self, *, decode: bool) -> dict[str, FeatureType]:
        # TRL hands the messages straight to a template, which wants the arguments of a call as an object.
        return self._features(decode, Json() if self._is_for_trl else _TEXT)

    def text_cells(self, example: Example, number: int, page_counts: Sequence[int]) -> Row:
        """Return the cells of one of the example's conversations or pairs, without its media."""
        if self.are_pairs:
            pair = example.pairs[number]
            assert isinstance(pair, Pair)
            conversations = pair._replace(prompt=with_pages(pair.prompt, page_counts))._asdict()
        elif self.are_prompts:
            conversations = {"prompt": with_pages(_prompt_of(example.conversations[number]), page_counts)}
        else:
            conversations = {"messages": with_pages(example.conversations[number], page_counts)}
        row: Row = {name: [_stored_message(message) for message in each] for name, each in conversations.items()}
        if "tools" in self.optional:
            row["tools"] = to_json(example.tools) if example.tools else None
        if self.has_references:
            row |= {"references": list(example.references[number]), "choices": list(example.choices)}
        if self.are_prompts:
            messages = example.conversations[number]
            row["solution"] = "\n".join(texts_of(messages[len(_prompt_of(messages)) :])) or None
        return row

    def storable(self, row: Row) -> Row | pa.Table:
        """Return the row, as a table if it has a nested JSON column, which Arrow makes only by a cast."""
        if not (self._is_for_trl and "tool_calls" in self.optional):
            return row
        features = Features(id=_TEXT, **self._features(False, _TEXT))
        return pa.Table.from_pylist([row], features.arrow_schema)

    def _features(self, decode: bool, arguments: FeatureType) -> dict[str, FeatureType]:
        call = {"type": _TEXT, "id": _TEXT, "function": {"name": _TEXT, "arguments": arguments}}
        not_text = {"train": Value("bool"), "tool_calls": List(call)}
        message = {"role": _TEXT, "content": List({"type": _TEXT, "text": _TEXT})}
        message |= {key: not_text.get(key, _TEXT) for key in OPTIONAL_KEYS if key in self.optional}
        names = Pair._fields if self.are_pairs else ("prompt" if self.are_prompts else "messages",)
        features: dict[str, FeatureType] = {name: List(message) for name in names}
        features["images"] = List(Image(mode="RGB", decode=decode))
        if "videos" in self.optional:
            features["videos"] = List(Video(decode=False))
        if "tools" in self.optional:
            features["tools"] = _TEXT
        if self.has_references:
            features |= {"references": List(_TEXT), "choices": List(_TEXT)}
        if self.are_prompts:
            features["solution"] = _TEXT
        return features


def _prompt_of(messages: list[Message]) -> list[Message]:
    """Return a conversation without the answer that it ends in, if it ends in one."""
    end = len(messages)
    while end and messages[end - 1]["role"] == "assistant":
        end -= 1
    if not end or any(part["type"] != "text" for message in messages[end:] for part in message["content"]):
        raise BadRecord("no prompt", "its last answer has nothing before it, or holds media")
    return messages[:end]


def _stored_message(message: Message) -> Message:
    if "tool_calls" not in message:
        return message
    return message | {"tool_calls": [_stored_call(call) for call in message["tool_calls"]]}


def _stored_call(call: ToolCall) -> ToolCall:
    function = call["function"]
    return call | {"function": function | {"arguments": to_json(function["arguments"])}}
