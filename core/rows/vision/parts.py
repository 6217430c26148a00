"""The parts of a message, from the spellings of OpenAI, Anthropic, Gemini, Bedrock, Oumi, TRL and Qwen."""

from collections.abc import Mapping
from typing import Any

from polycorpus.errors import BadRecord
from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.rows.literals import as_literal
from polycorpus.rows.marks import is_trained
from polycorpus.rows.vision.columns import PAGE_COLUMNS
from polycorpus.rows.vision.tools import parse_calls, to_json
from polycorpus.rows.vision.values import as_text, file_name, first_filled, is_list

Part = dict[str, Any]  # {"type": "text", "text"}, {"type": "image"} or {"type": "video"}

PART_MARKED = ("mark on part of a message", "only whole messages can be left untrained; mark the message")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_TEXTS = ("text", "input_text", "output_text")
_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_path", "image_binary"), "image"),
    **dict.fromkeys(("video", "video_url", "input_video", "video_path"), "video"),
}
_FILES = ("inlineData", "inline_data", "fileData", "file_data")  # Gemini's, whose MIME type tells their kind
_CALLS = ("tool_call", "tool_use", "toolUse", "functionCall", "function_call")
_RESULTS = ("tool_result", "toolResult", "functionResponse", "function_response")
_TYPES = (*_MEDIA, *_FILES, *_CALLS, *_RESULTS, *REASONING_KEYS, *_TEXTS)
_WHERE = ("url", "path", "uri", "fileUri", "file_uri", "value", "content")
_TIMES = ("video_start", "video_end", "start_time", "end_time", "start", "end", "videoMetadata", "video_metadata")
_SETTINGS = (*_TIMES, "thought", "thoughtSignature", "thought_signature", "index", "min_pixels", "max_pixels", "fps")


def text_part(text: Any) -> Part:
    return {"type": "text", "text": as_text(text)}


def parse_part(part: Any) -> Part:
    """Return a text, an image or a video; or a part of the type "reasoning", "calls" or "result"."""
    if not isinstance(part, Mapping):
        return text_part(part)
    if not is_trained(part):
        raise BadRecord(*PART_MARKED)
    kind = _type_of(part)
    if kind in _TEXTS:
        text = as_text(first_filled(part, "text", "value", "content"))
        return {"type": "reasoning" if part.get("thought") is True else "text", "text": text}
    if kind in _MEDIA:
        return _media_part(_MEDIA[kind], part, first_filled(part, kind, _MEDIA[kind], f"{_MEDIA[kind]}_url"))
    if kind in _FILES:
        return _media_part(_kind_of_file(part[kind]), part, part[kind])
    if kind in REASONING_KEYS:
        return {"type": "reasoning", "text": as_text(first_filled(part, kind, "text", "value", "content"))}
    if kind in _CALLS:
        return {"type": "calls", "calls": parse_calls(first_filled(part, "value", kind) or part)}
    if kind in _RESULTS:
        return _result_part(part[kind] if isinstance(part.get(kind), Mapping) else part)
    if part.get("type") is None:
        fix = "write it as the text that is meant, or give it a `type`"
        raise BadRecord("message that is not text", f"{str(part)[:80]}; {fix}")
    raise BadRecord("unsupported media", f"a part has the type {kind[:40]!r}, not text, image or video")


def are_parts(value: Any) -> bool:
    """Return whether this is a list of the parts of a message."""
    if not is_list(value) or not len(value):
        return False
    return all(isinstance(each, Mapping) and _type_of(each) in _TYPES for each in value)


def serialised_parts(text: str) -> list[Any] | None:
    """Return the parts that a text spells, as they are written where a table cannot mix texts with lists."""
    parts = as_literal(text)
    if not are_parts(parts):
        return None
    for part in parts:
        filled = {key for key, value in part.items() if value is not None}
        if "type" not in filled or not filled <= {"type", "index", *_TYPES, *_WHERE, "source", "binary"}:
            return None  # JSON of the user's own, such as the blocks of a page with their boxes
    return list(parts)


def _type_of(part: Mapping[str, Any]) -> str:
    """Return the part's `type`, or else its one telling key."""
    if part.get("type") is not None:
        return str(part["type"])
    filled = [key for key, value in part.items() if value is not None and key not in _SETTINGS]
    return str(filled[0]) if len(filled) == 1 and filled[0] in _TYPES else "None"


def _kind_of_file(file: Any) -> str:
    mime = as_text(first_filled(file, "mimeType", "mime_type")) if isinstance(file, Mapping) else ""
    kind = mime.partition("/")[0]
    if not kind:
        return "video" if file_name(_cell(file)).lower().endswith(VIDEO_SUFFIXES) else "image"
    if kind not in ("image", "video"):
        raise BadRecord("unsupported media", f"a part has the type {mime[:40]!r}, not text, image or video")
    return kind


def _media_part(kind: str, part: Mapping[str, Any], given: Any) -> Part:
    if given is None and len(part) == 2 and "text" in part:  # as in our own rows
        return {"type": kind}
    cell = _cell(part if given is None else given)
    places = [each for each in (part, given) if isinstance(each, Mapping)]
    if kind == "video" and any(first_filled(each, *_TIMES) not in (None, 0) for each in places):
        raise BadRecord("part of a video", "a video is read whole; cut the clip into a file of its own")
    is_tiff = file_name(cell).lower().endswith((".tif", ".tiff"))
    if is_tiff and any(first_filled(each, *PAGE_COLUMNS) is not None for each in places):
        raise BadRecord("page named in a message", "give it in the record's column `page_number` or `page_index`")
    media = {"type": kind} if cell is None else {"type": kind, "cell": cell}
    if isinstance(part.get("index"), int):
        media["index"] = part["index"]
    return media


def _cell(given: Any) -> Any:
    """Return the path, the URL or the file inside the objects that an API wraps around it."""
    if not isinstance(given, Mapping) or isinstance(given.get("bytes"), bytes):
        return given
    inner = first_filled(given, "source", "s3Location")
    if isinstance(inner, Mapping):
        return _cell(inner)
    encoded = first_filled(given, "binary", "data", "bytes", "base64")
    if isinstance(encoded, str) and not encoded.startswith("data:"):
        return f"data:;base64,{encoded}"
    return _cell(first_filled(given, *_WHERE)) if encoded is None else encoded


def _result_part(result: Mapping[str, Any]) -> Part:
    """Return a tool's answer, with the message that it is to become."""
    content = first_filled(result, "content", "response")
    if isinstance(content, Mapping):
        content = to_json(content)
    elif is_list(content):
        content = [to_json(each["json"]) if isinstance(each, Mapping) and "json" in each else each for each in content]
    call_id = first_filled(result, "tool_use_id", "toolUseId", "id")
    message = {"role": "tool", "content": content, "tool_call_id": call_id, "name": result.get("name")}
    return {"type": "result", "message": message}
