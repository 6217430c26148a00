"""Tags in a text that say which image goes there: Qwen-VL's `<img>path</img>` and MMMU's `<image 1>`."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from polycorpus.errors import BadRecord
from polycorpus.rows.vision.chats import split_texts
from polycorpus.rows.vision.messages import ParsedMessage, Part, texts_of

_PATH = re.compile(r"<img>([^<>\n]+)</img>")
_NUMBER = re.compile(r"<image[ _]?(\d{1,3})>")


def place_paths(turns: list[ParsedMessage]) -> None:
    """Replace each `<img>path</img>` with a part that names its image."""
    _place(turns, _PATH, str.strip)


def place_numbered(turns: list[ParsedMessage], images: Mapping[int, Any]) -> list[Any]:
    """Put each image where a tag has its number, and return those that no tag names."""
    named = set()

    def cell(number: str) -> Any:
        if int(number) not in images:
            raise BadRecord("more placeholders than images", f"there is no image_{number} for <image {number}>")
        named.add(int(number))
        return images[int(number)]

    _place(turns, _NUMBER, cell)
    return [image for number, image in images.items() if number not in named]


def _place(turns: list[ParsedMessage], tag: re.Pattern[str], cell: Callable[[str], Any]) -> None:
    """Replace each tag with an image part. In an answer, and in typed parts such as our own rows', it stays text."""

    def split(text: str) -> list[str | Part]:
        return [{"type": "image", "cell": cell(each)} if n % 2 else each for n, each in enumerate(tag.split(text))]

    for message, typed in turns:
        if not typed and message["role"] != "assistant" and any(map(tag.search, texts_of([message]))):
            split_texts(message, split)
