"""Preferences: which answers are targets, and which only lose to them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.rows.vision.chats import Chat
from polycorpus.rows.vision.columns import CAPTION_COLUMNS
from polycorpus.rows.vision.messages import Message

_NO = ("false", "no", "0", "0.0")


class NoTarget(BadRecord):
    """A sound record that its corpus marks as not to be learned."""


class Pair(NamedTuple):
    prompt: list[Message]
    chosen: list[Message]
    rejected: list[Message]


def check_desirable(row: Mapping[str, Any]) -> None:
    """Raise `NoTarget` if a column marks the answer as undesirable.

    `label: 0` does so only if the record has a `completion`, as TRL's unpaired preferences do. Otherwise it is a class.
    """
    marks = dict.fromkeys(("desirable", "kto_tag", "weight", "train", "loss", "is_correct"), _NO) | {
        "rejected": ("true",)
    }
    if "label" in row and "desirable" not in row and row.keys().isdisjoint(("choices", "options", *CAPTION_COLUMNS)):
        marks["label"] = _NO if "completion" in row else ("false",)
    for name in marks.keys() & row.keys():
        word = str(row[name]).strip().lower()
        if word in marks[name] and not (name == "rejected" and "chosen" in row):
            raise NoTarget("marked as not to be learned", f"its `{name}` is {word}")


def split_pair(chosen: Chat, rejected: Chat) -> Pair:
    """Split two whole conversations into the prompt that they share and how each goes on."""
    shared = 0
    for one, other in zip(chosen.messages, rejected.messages, strict=False):
        if one != other:
            break
        shared += 1
    pair = Pair(chosen.messages[:shared], chosen.messages[shared:], rejected.messages[shared:])
    if not (pair.chosen and pair.rejected):
        raise BadRecord("pair without a difference", "its chosen and rejected answers are the same")
    if not pair.prompt or {pair.chosen[0]["role"], pair.rejected[0]["role"]} != {"assistant"}:
        raise BadRecord("pair without one prompt", "its chosen and rejected answers must follow the same messages")
    if any(part["type"] != "text" for message in (*pair.chosen, *pair.rejected) for part in message["content"]):
        raise BadRecord("pair with media in an answer", "only its prompt may have images or videos")
    return pair
