"""A conversation with its media: which image or video goes where."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.rows.vision.messages import Message, ParsedMessage, Part, parse_turns, text_part, texts_of
from polycorpus.rows.vision.tools import Tool, parse_tools
from polycorpus.rows.vision.values import listed


class Chat(NamedTuple):
    messages: list[Message]
    images: list[Any]  # a cell for each image part
    videos: Sequence[Any] = ()  # and for each video part
    tools: list[Tool] | None = None


def parse_chat(messages: Any, images: Any, videos: Any = None, tools: Any = None) -> Chat:
    """Pair the images with image parts, or else with `<image>` in the text. The rest lead the first user turn.

    Videos go likewise. `tools` is a list of JSON schemas, or its JSON text.
    """
    return pair_media(parse_turns(messages), listed(images), listed(videos), tools)


def parse_messages(messages: Any) -> list[Message]:
    """Parse messages whose media are not at hand. Every image or video part, or placeholder, is taken to have one."""
    turns = parse_turns(messages)
    asked = "\n".join(texts_of(message for message, _ in turns if message["role"] != "assistant"))
    counts = (len(_slots(turns, kind)) or asked.count(f"<{kind}>") for kind in ("image", "video"))
    images, videos = ([None] * count for count in counts)
    return pair_media(turns, images, videos, None).messages


def pair_media(turns: list[ParsedMessage], images: list[Any], videos: list[Any], tools: Any) -> Chat:
    """Do what `parse_chat` does, for parsed messages, which it changes."""
    text, video_tag = "\n".join(texts_of([turn.message for turn in turns])), "<video>"
    if videos and not images and video_tag not in text:
        video_tag = "<image>"  # as LLaVA-Video marks its videos
    for kind, tag, cells in (("video", video_tag, videos), ("image", "<image>", images)):
        count = text.count(tag)
        if count:
            _replace_tags(turns, kind, tag, count, len(cells))
    videos, images = _cells(turns, "video", videos), _cells(turns, "image", images)
    messages = [message for message, _ in turns if message["content"] or message["role"] != "system"]
    return Chat(messages, images, videos, parse_tools(tools))


def split_texts(message: Message, split: Callable[[str], Sequence[str | Part]]) -> None:
    """Put media parts into a message's texts. `split` gives a text's pieces, with a part between each two."""
    message["content"] = [
        new for old in message["content"] for new in (_tidied(split(old["text"])) if old["type"] == "text" else [old])
    ]


def _replace_tags(turns: list[ParsedMessage], kind: str, tag: str, count: int, given: int) -> None:
    if _slots(turns, kind):
        return

    def split(text: str) -> list[str | Part]:
        return [each for piece in text.split(tag) for each in ({"type": kind}, piece)][1:]

    for message, typed in turns:
        # In an answer, or in a typed part of a row without such media, the placeholder is more likely just text.
        is_meant = count == given or (message["role"] != "assistant" and (given or not typed))
        if is_meant and any(tag in part.get("text", "") for part in message["content"]):
            split_texts(message, split)


def _cells(turns: list[ParsedMessage], kind: str, given: list[Any]) -> list[Any]:
    """Return a cell for each part of this kind. Cells that have no part get one, at the start of the first question."""
    own = [part.pop("cell", None) for part in _slots(turns, kind)]
    if len(given) == len(own):
        return given
    spare = len(given) - sum(cell is None for cell in own)
    if spare < 0:
        found = f"{len(own)} in the text, {len(own) + spare} given"
        fix = "" if given else f'; if a column names them, say so: columns={{"{kind}": "its name"}}'
        raise BadRecord(f"more placeholders than {kind}s", found + fix)
    if spare:
        if not any(message["role"] == "user" for message, _ in turns):
            start = 1 if turns and turns[0].message["role"] == "system" else 0
            turns.insert(start, ParsedMessage({"role": "user", "content": []}, True))
        first = next(message for message, _ in turns if message["role"] == "user")
        first["content"][:0] = [{"type": kind} for _ in range(spare)]
    rest = iter(given[spare:])
    return given[:spare] + [next(rest) if cell is None else cell for cell in own]


def _slots(turns: list[ParsedMessage], kind: str) -> list[Part]:
    return [part for message, _ in turns for part in message["content"] if part["type"] == kind]


def _tidied(pieces: Sequence[str | Part]) -> Iterator[Part]:
    """Strip the line breaks around images, which templates write themselves. Spaces stay inside a sentence."""
    edges = "\r\n" if sum(isinstance(piece, str) and bool(piece.strip()) for piece in pieces) > 1 else None
    for piece in pieces:
        if not isinstance(piece, str):
            yield piece
        elif piece.strip():
            yield text_part(piece.strip(edges) if len(pieces) > 1 else piece)
