"""Messages, from the spellings of OpenAI, ShareGPT, LLaMA-Factory and ms-swift."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.rows.literals import from_json
from polycorpus.rows.marks import is_trained
from polycorpus.rows.vision.tools import ToolCall, parse_call_turn, parse_calls, to_json
from polycorpus.rows.vision.values import as_list, as_text, first_filled, is_list, listed

Message = dict[str, Any]  # {"role", "content": [Part]}, and those of OPTIONAL_KEYS that it needs
Part = dict[str, Any]  # {"type": "text", "text"}, {"type": "image"} or {"type": "video"}

OPTIONAL_KEYS = ("train", "reasoning_content", "tool_calls", "tool_call_id", "name")
_CALL = "call"  # a turn of the assistant's whose content is a tool call
ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "tool_response", "function", "function_response", "ipython"), "tool"),
    **dict.fromkeys(("function_call", "tool_call"), _CALL),
}
_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("video", "video_url"), "video"),
}
_PART_MARKED = ("mark on part of a message", "only whole messages can be left untrained; mark the message")
_REASONING = ("reasoning_content", "reasoning", "thinking")


class ParsedMessage(NamedTuple):
    message: Message  # a part that names its own media has it as "cell"
    typed: bool  # its content came as a list of parts


def texts_of(messages: Iterable[Message]) -> list[str]:
    return [part["text"] for message in messages for part in message["content"] if part["type"] == "text"]


def text_part(text: Any) -> Part:
    return {"type": "text", "text": as_text(text)}


def parse_turns(messages: Any) -> list[ParsedMessage]:
    """Parse messages. A turn of calls joins the assistant's turn just before it, as templates expect."""
    turns: list[ParsedMessage] = []
    for given in as_list(messages):
        turn = _turn(given if type(given) is dict else from_json(given))
        message = turn.message
        if message["role"] == _CALL:
            message["role"] = "assistant"
            last = turns[-1].message if turns else {}
            # In ms-swift, the mark of the first call in a row of them counts for all.
            same_mark = last.get("train") == message.get("train") or ("tool_calls" in last and "train" in last)
            if last.get("role") == "assistant" and same_mark and "reasoning_content" not in message:
                last["tool_calls"] = [*last.get("tool_calls", ()), *message["tool_calls"]]
                continue
        turns.append(turn)
    return turns


def _turn(given: Any) -> ParsedMessage:
    if not isinstance(given, Mapping):
        raise BadRecord("malformed message", f"expected an object, found {str(given)[:80]}")
    name = first_filled(given, "role", "from")
    if name is None:
        raise BadRecord("malformed message", "it has no `role` or `from`")
    role = ROLES.get(str(name).strip().lower())
    if role is None:
        raise BadRecord("unknown role", f"{str(name)[:40]!r} is none of {', '.join(ROLES)}")
    content = first_filled(given, "content", "value")
    if type(content) is str and len(given) == 2 and role != _CALL and not content.isspace():  # as most are
        return ParsedMessage({"role": role, "content": [{"type": "text", "text": content}]}, False)
    thoughts: list[str] = []
    calls: list[ToolCall] = []
    if role == _CALL:
        thought, calls = parse_call_turn(content)
        thoughts, content = [thought], None
    elif role == "tool" and isinstance(content, Mapping) and "type" not in content:
        content = to_json(content)
    parts = [_part(part) for part in (content if is_list(content) else [content])]
    if all(part["type"] == "text" and "<image>" not in part["text"] for part in parts):  # Ollama's lie beside the text
        parts[:0] = [{"type": "image", "cell": cell} for cell in listed(first_filled(given, "images", "image"))]
    if first_filled(given, "train_detail") is not None:
        raise BadRecord(*_PART_MARKED)
    message = {"role": role, "content": [part for part in parts if _is_content(part)]}
    if role == _CALL or len(given) > 2 or len(parts) > len(message["content"]) or content is None:
        thoughts += [part["text"] for part in parts if part["type"] == "reasoning"]
        calls += [call for part in parts if part["type"] == "calls" for call in part["calls"]]
        message |= _optional_keys(given, role, thoughts, calls)
    return ParsedMessage(message, is_list(content))


def _optional_keys(given: Mapping[str, Any], role: str, thoughts: list[str], calls: list[ToolCall]) -> dict[str, Any]:
    """Return those of `OPTIONAL_KEYS` that the message needs."""
    thoughts = [as_text(first_filled(given, *_REASONING)), *thoughts]
    keys = {
        "reasoning_content": "\n".join(thought for thought in thoughts if thought.strip()),
        "tool_calls": calls + parse_calls(first_filled(given, "tool_calls", "function_call")),
        "tool_call_id": as_text(given.get("tool_call_id")),
        "name": as_text(given.get("name")) if role == "tool" else "",
    }
    if role == _CALL and not keys["tool_calls"]:
        raise BadRecord("malformed tool call", "its turn is empty")
    if role not in ("assistant", _CALL) and (keys["reasoning_content"] or keys["tool_calls"]):
        raise BadRecord("malformed message", f"only the assistant reasons and calls tools, not the {role}")
    filled = {key: value for key, value in keys.items() if value}
    return filled if is_trained(given) else {"train": False} | filled


def _is_content(part: Part) -> bool:
    return bool(part["text"].strip()) if part["type"] == "text" else part["type"] in ("image", "video")


def _part(part: Any) -> Part:
    if not isinstance(part, Mapping):
        return text_part(part)
    kind = str(part.get("type"))
    if not is_trained(part):
        raise BadRecord(*_PART_MARKED)
    if kind in ("text", "input_text", "output_text"):
        return text_part(first_filled(part, "text", "value"))
    if kind in _REASONING:
        return {"type": "reasoning", "text": as_text(first_filled(part, kind, "text", "value", "content"))}
    if kind in ("tool_call", "tool_use"):
        return {"type": "calls", "calls": parse_calls(first_filled(part, "value", kind) or part)}
    media = _MEDIA.get(kind)
    if media is None:
        raise BadRecord("unsupported media", f"a part has the type {kind[:40]!r}, not text, image or video")
    cell = first_filled(part, media, f"{media}_url", "url", "path", "value")
    return {"type": media, "cell": cell["url"] if isinstance(cell, Mapping) and "url" in cell else cell}
