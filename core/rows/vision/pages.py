"""Pictures of several pages or frames, of which a row must not show just the first."""

from collections.abc import Mapping, Sequence
from typing import Any

from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.media.image import Picture, decode_pages
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.messages import Message
from polycorpus.rows.vision.values import first_filled

NamedPage = tuple[str, str]  # the column that names a page, and its cell


def named_page(cells: Mapping[str, Any]) -> NamedPage | None:
    """Return the page that a record names in a column, or in an object such as its `metadata`."""
    for place in (cells, *(cell for cell in cells.values() if type(cell) is dict)):
        for name in columns.PAGE_COLUMNS:
            if name in place and first_filled(place, name) is not None:
                return name, str(place[name]).strip().removesuffix(".0")
    return None


def pages_of(picture: Picture, page: NamedPage | None) -> list[Picture]:
    """Return the picture's pages, or only the one that its record names. Raises `InvalidRecord` for an animation."""
    if not picture.has_more_frames:
        return [picture]
    pages = decode_pages(picture.content or b"")
    if page is None or len(pages) == 1:  # the other frames may be thumbnails
        return pages
    name, cell = page
    if name not in columns.FIRST_PAGES:
        fix = f'pass columns={{"page_number": "{name}"}} if it counts from 1, or {{"page_index": "{name}"}} if from 0'
        raise InvalidRecord("page that may count from 0 or from 1", fix)
    index = int(cell) - columns.FIRST_PAGES[name] if cell.isdecimal() else -1
    if not 0 <= index < len(pages):
        raise BadRecord("missing page", f"`{name}` is {cell[:20]}, and the picture has {len(pages)} pages")
    return [pages[index]]


def with_pages(messages: list[Message], counts: Sequence[int]) -> list[Message]:
    """Return the messages with an image part for each page. `counts` has the number of pages of each image."""
    if all(count == 1 for count in counts):
        return messages
    remaining = iter(counts)
    expanded = []
    for message in messages:
        content = []
        for part in message["content"]:
            content += [dict(part) for _ in range(next(remaining))] if part["type"] == "image" else [part]
        expanded.append(message | {"content": content})
    return expanded
