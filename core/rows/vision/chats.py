"""A conversation with its media."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from polycorpus.rows.vision.messages import Message, ParsedMessage, parse_turns, texts_of
from polycorpus.rows.vision.placement import Media, place_media
from polycorpus.rows.vision.tags import find_tags
from polycorpus.rows.vision.tools import Tool, parse_tools
from polycorpus.rows.vision.values import listed


class Chat(NamedTuple):
    messages: list[Message]
    images: list[Any]  # a cell for each image part
    videos: Sequence[Any] = ()  # and for each video part
    tools: list[Tool] | None = None


def parse_chat(messages: Any, images: Any, videos: Any = None, tools: Any = None) -> Chat:
    """Pair the images with image parts, or else with tags such as `<image>`. The rest lead the first user turn.

    Videos go likewise. `tools` is a list of JSON schemas, or its JSON text.
    """
    return pair_media(parse_turns(messages), Media(listed(images)), Media(listed(videos)), tools)


def parse_messages(messages: Any) -> list[Message]:
    """Parse messages whose media are not at hand. Every image or video part, or tag, is taken to have one."""
    turns = parse_turns(messages)
    kinds = [part["type"] for turn in turns for part in turn.message["content"]]
    asked = texts_of(turn.message for turn in turns if turn.message["role"] != "assistant" and not turn.images)
    tags = [tag.kind for text in asked for tag in find_tags(text) if tag.is_sure and tag.spelling != "stray"]
    images, videos = (Media([None] * (kinds.count(kind) or tags.count(kind))) for kind in ("image", "video"))
    return pair_media(turns, images, videos, None).messages


def pair_media(turns: list[ParsedMessage], images: Media, videos: Media, tools: Any, *, tidy: bool = False) -> Chat:
    """Do what `parse_chat` does, for parsed messages, which it changes. For `tidy`, see `place_media`."""
    image_cells, video_cells = place_media(turns, images, videos, tidy=tidy)
    messages = [turn.message for turn in turns if turn.message["content"] or turn.message["role"] != "system"]
    return Chat(messages, image_cells, video_cells, parse_tools(tools))
