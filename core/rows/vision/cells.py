"""A record's cells in the columns that we know: unpacked where one holds others, and parsed where they name media."""

import re
from collections.abc import Mapping
from typing import Any

from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.rows.literals import as_literal
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.messages import as_conversation
from polycorpus.rows.vision.placement import Media, numbered_media
from polycorpus.rows.vision.values import first_filled, listed

Cells = Mapping[str, Any]
_PRINTED_LIST = re.compile(r"\['[^'\\]*+'(?:,?\s+'[^'\\]*+')*+\]")  # of any length, as that of embedded files is
_NUMBERED_KEY = re.compile(r"<?\|?(?:image|img|video)?[ _-]?(\d{1,3})\|?>?", re.IGNORECASE)
_QUESTION_IDS = ("question_id", "questionid", "qid")
_NEED_A_LOOK = frozenset(
    (*columns.CAPTION_COLUMNS, *columns.IMPLIED_CAPTIONS, *columns.NUMBERED_CAPTIONS, columns.GEMINI_CHAT, "input")
)


def unpacked(row: Cells) -> Cells:
    """Return the record with its texts under the names that say what they are.

    >>> unpacked({"text": '{"question": "Why?", "answer": "So."}'})
    {'question': 'Why?', 'answer': 'So.'}
    """
    exchange = columns.implied_exchange(row.keys())
    if exchange:
        question, answer = exchange
        row = _moved(row, answer, {"answer": row[answer]})
        return row if question in columns.QUESTION_COLUMNS else _moved(row, question, {"question": row[question]})
    if _NEED_A_LOOK.isdisjoint(row.keys()):
        return row
    if first_filled(row, *columns.CHAT_COLUMNS) is not None:
        return row
    implied = columns.implied_caption(row.keys())
    if implied:
        return _moved(row, implied, {"caption": row[implied]})
    numbered = columns.numbered_captions(row.keys())
    if numbered:
        captions = [row[name] for name in numbered if first_filled(row, name) is not None]
        return {key: cell for key, cell in row.items() if key not in numbered} | {"captions": captions}
    holders = ("input",) if columns.has_dialogue(row.keys()) else columns.CAPTION_COLUMNS
    for name in filter(row.__contains__, (columns.GEMINI_CHAT, *holders)):
        inner = _inner_cells(row[name])
        if inner is not None and (name != "input" or "messages" in inner):
            return _moved(row, name, inner)
    return _moved(row, "text", {"question": row["text"]}) if _text_is_question(row) else row


def media_cells(row: Cells) -> tuple[Media, Media]:
    """Return the images and the videos in a record's columns. A `file_name` may be a video's."""
    images = as_media(first_filled(row, *columns.IMAGE_COLUMNS))
    videos = as_media(first_filled(row, *columns.VIDEO_COLUMNS))
    if not images.cells:
        numbered = columns.numbered_images(row).items()
        filled = {number: row[name] for number, name in numbered if first_filled(row, name) is not None}
        return numbered_media(filled), videos
    if all(isinstance(cell, str) and cell[-5:].lower().endswith(VIDEO_SUFFIXES) for cell in images.cells):
        return Media([]), videos if videos.cells else images
    if videos.cells and first_filled(row, "videos", "video") is None and not _mentions_video(row):
        return images, Media([])  # the `video_path` that a frame was taken from
    return images, videos


def as_media(cell: Any) -> Media:
    """Return the media of one cell: a file, a list of them, or MiniCPM-V's object of a file for each tag."""
    if cell is None:
        return Media([])
    if isinstance(cell, str):
        if not cell.startswith(("[", "{")):
            return Media([cell])
        cell = cell.split("'")[1::2] if _PRINTED_LIST.fullmatch(cell) else as_literal(cell)
    if isinstance(cell, Mapping):
        keys = {key: _NUMBERED_KEY.fullmatch(str(key)) for key in cell}
        if all(keys.values()):
            cells = {int(match[1]): first_filled(cell, key) for key, match in keys.items() if match}
            return numbered_media({number: each for number, each in cells.items() if each is not None})
    return Media(listed(cell))


def _inner_cells(cell: Any) -> Cells | None:
    """Return the columns that one cell holds, as RLHF-V's `text` does. Other JSON is the user's own."""
    value = as_literal(cell)
    if isinstance(value, str):
        return None
    if isinstance(value, Mapping):
        inner = {str(key).lower(): each for key, each in value.items() if each is not None}
        if columns.has_dialogue(inner.keys()) or (len(inner) == 1 and inner.keys() <= {"caption", "captions"}):
            return inner
    messages = as_conversation(value)
    return None if messages is None else {"messages": messages}


def _moved(row: Cells, name: str, cells: Cells) -> Cells:
    """Return the record with new cells in place of one. They replace only those of its own that are blank."""
    rest = {key: cell for key, cell in row.items() if key != name}
    return rest | {key: cell for key, cell in cells.items() if first_filled(rest, key) is None}


def _text_is_question(row: Cells) -> bool:
    """Return whether `text` is that of a question with an id, as in the files that LLaVA is evaluated on."""
    if "text" not in row or row.keys().isdisjoint(_QUESTION_IDS) or "answer_id" in row:
        return False
    return row.keys().isdisjoint(columns.QUESTION_COLUMNS)


def _mentions_video(row: Cells) -> bool:
    said = str(first_filled(row, *columns.CHAT_COLUMNS, *columns.QUESTION_COLUMNS))
    return "<video>" in said or "'video'" in said
