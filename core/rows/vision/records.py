"""The conversations that one record holds, with their media."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.rows.literals import from_json
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.chats import Chat, pair_media
from polycorpus.rows.vision.dialogues import CAPTION_PROMPT, Conventions, Dialogues, continued, read_dialogues
from polycorpus.rows.vision.messages import parse_turns, text_part, texts_of
from polycorpus.rows.vision.pairs import NoTarget, Pair, check_desirable, split_pair
from polycorpus.rows.vision.questions import every_answer
from polycorpus.rows.vision.tags import place_numbered, place_paths
from polycorpus.rows.vision.values import first_filled, is_list, listed

_STORED = {"id", "source", "split", "images"}
_STORED_READ = ("messages", "images", "videos", "tools", *columns.SYSTEM_COLUMNS)
_PRINTED_LIST = re.compile(r"\['[^'\\]*+'(?:,?\s+'[^'\\]*+')*+\]")  # as pandas writes one into a cell
_OF_THE_ANSWER = ("reasoning_content", "tool_calls")


class ParsedRecord(NamedTuple):
    """What one record says. Its media are still the cells that it gave."""

    chats: list[Chat]  # of a preference pair, the prompt with the chosen answer
    pair: Pair | BadRecord | None  # a fault in the rejected answer matters only to those who use it
    dialogues: Dialogues
    references: Sequence[str] = ()  # only with `unlabelled`: every accepted answer


def read_chats(row: Mapping[str, Any], caption_prompt: str = CAPTION_PROMPT, *, unlabelled: bool = False) -> list[Chat]:
    """Return the conversation in a row, or one for each of its captions. Unless `unlabelled`, each has an answer."""
    if _STORED.issubset(row.keys()) and row.get("messages") is not None:  # the rest came with keep_columns=
        row = {name: row.get(name) for name in _STORED_READ}  # a watched row notes the absent ones too
    return read_record(row, Conventions(caption_prompt, unlabelled=unlabelled)).chats


def read_record(row: Mapping[str, Any], conventions: Conventions) -> ParsedRecord:
    """Parse a record of any known format. Raises `BadRecord` if it is faulty or has nothing to learn."""
    if first_filled(row, "audio", "audios") is not None:
        raise BadRecord("unsupported media", "it has audio")
    check_desirable(row)
    images, videos = media_cells(row)
    if videos and not images and conventions.caption_prompt == CAPTION_PROMPT:
        conventions = replace(conventions, caption_prompt="Describe this video.")
    dialogues = read_dialogues(row, conventions)
    chats = [_chat(row, _with_reasoning(row, messages), images, videos) for messages in dialogues.each]
    if dialogues.is_caption and not (chats[0].images or chats[0].videos):
        raise BadRecord("missing image", "this caption names none")
    if conventions.unlabelled:
        return _for_prediction(row, chats, dialogues)
    for chat in chats:
        _check_answers(chat)
    if "objects" in row and any(tag in text for text in texts_of(chats[0].messages) for tag in ("<bbox>", "<ref-obj")):
        raise BadRecord("boxes left as placeholders", "write `objects` into the text, as your model spells boxes")
    try:
        return ParsedRecord(
            chats, _pair(row, dialogues.prompt or dialogues.each[0], chats[0], images, videos), dialogues
        )
    except BadRecord as error:
        return ParsedRecord(chats, error.with_traceback(None), dialogues)


def _for_prediction(row: Mapping[str, Any], chats: list[Chat], dialogues: Dialogues) -> ParsedRecord:
    """Return one conversation, which need not end in an answer, with all the answers that count as right."""
    for chat in chats:
        last = chat.messages[-1] if chat.messages else {}
        if last.get("role") == "assistant" and not (last["content"] or last.get("tool_calls")):
            chat.messages.pop()
    questions = [message for message in chats[0].messages if message["role"] == "user"]
    if not (questions and all(message["content"] for message in questions)):
        raise BadRecord("empty message", "it has no question to answer")
    answered = [chat for chat in chats if chat.messages[-1]["role"] == "assistant"]
    references = dialogues.references
    if "messages" in row and is_list(row.get("references")):  # one of our own rows, read again
        references, dialogues.choices = every_answer(row["references"]), listed(row.get("choices"))
    if references is None:
        references = ["".join(texts_of(chat.messages[-1:])) for chat in answered]
    return ParsedRecord((answered or chats)[:1], None, dialogues, list(filter(None, references)))


def media_cells(row: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """Return the images and the videos in a record's columns. A `file_name` may be a video's."""
    images = _cells(first_filled(row, *columns.IMAGE_COLUMNS))
    videos = _cells(first_filled(row, *columns.VIDEO_COLUMNS))
    if images and all(isinstance(cell, str) and cell[-5:].lower().endswith(VIDEO_SUFFIXES) for cell in images):
        return [], videos or images
    if images and first_filled(row, "videos", "video") is None and not _mentions_video(row):
        return images, []  # the `video_path` that a frame was taken from
    return images, videos


def _mentions_video(row: Mapping[str, Any]) -> bool:
    if first_filled(row, *columns.VIDEO_COLUMNS) is None:
        return False
    said = str(first_filled(row, *columns.CHAT_COLUMNS, *columns.QUESTION_COLUMNS))
    return "<video>" in said or "'video'" in said


def _cells(cell: Any) -> list[Any]:
    if isinstance(cell, str) and _PRINTED_LIST.fullmatch(cell):
        return cell.split("'")[1::2]
    return listed(from_json(cell) if isinstance(cell, str) and cell.startswith("[") else cell)


def _with_reasoning(row: Mapping[str, Any], messages: list[Any]) -> list[Any]:
    """Move the reasoning and the calls in the record's own columns into its last message."""
    names = [name for name in _OF_THE_ANSWER if first_filled(row, name) is not None]
    if not (names and messages):
        return messages
    last = from_json(messages[-1])
    if not isinstance(last, Mapping):
        return messages
    added = {name: row[name] for name in names if first_filled(last, name) is None}
    return [*messages[:-1], {**last, **added}]


def _chat(row: Mapping[str, Any], messages: list[Any], images: list[Any], videos: list[Any]) -> Chat:
    turns = parse_turns(messages)
    place_paths(turns)
    numbered = {} if images else columns.numbered_images(row)
    if numbered:
        filled = {number: row[name] for number, name in numbered.items() if first_filled(row, name) is not None}
        images = place_numbered(turns, filled)
    chat = pair_media(turns, images, videos, _tools(row))
    system = first_filled(row, *columns.SYSTEM_COLUMNS)
    if isinstance(system, str) and not any(message["role"] == "system" for message in chat.messages):
        chat.messages.insert(0, {"role": "system", "content": [text_part(system)]})
    return chat


def _tools(row: Mapping[str, Any]) -> Any:
    """Return the cell of tool schemas. Without a brace it has none, and may name the tools in the picture."""
    tools = first_filled(row, *columns.TOOL_COLUMNS)
    return tools if tools is not None and "{" in str(tools) else None


def _check_answers(chat: Chat) -> None:
    answers = [message for message in chat.messages if message["role"] == "assistant"]
    said = [message.get("tool_calls") or texts_of([message]) for message in answers]
    if not any(said):
        raise BadRecord("no assistant turn", "it has no answer or caption to learn from")
    if not all(said) or not all(message["content"] for message in chat.messages if message["role"] == "user"):
        raise BadRecord("empty message", "fill it in, or remove its turn")
    if all("train" in message for message in answers):
        raise NoTarget("marked as not to be learned", "each of its answers is")


def _pair(
    row: Mapping[str, Any], messages: list[Any], chosen: Chat, images: list[Any], videos: list[Any]
) -> Pair | None:
    """Return the record as a preference pair, or None if it has no rejected answer."""
    for name, own in (("rejected_images", chosen.images), ("rejected_videos", chosen.videos)):
        other = _cells(first_filled(row, name))
        if other and other != list(own):
            raise BadRecord("pair without one prompt", f"its `{name}` differ from those of the chosen answer")
    ending = first_filled(row, *columns.REJECTED_COLUMNS)
    if ending is None or (ending is row.get("rejected") and not columns.has_pair(row.keys())):
        return None
    rejected = _chat(row, continued(messages, ending), images, videos)
    _check_answers(rejected)
    return split_pair(chosen, rejected)
