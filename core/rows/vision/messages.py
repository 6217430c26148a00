"""Messages, from the spellings of OpenAI, ShareGPT, LLaMA-Factory, ms-swift, Anthropic and Gemini."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.rows.literals import as_literal, without_nulls
from polycorpus.rows.marks import is_trained
from polycorpus.rows.vision.parts import PART_MARKED, REASONING_KEYS, Part, are_parts, parse_part, serialised_parts
from polycorpus.rows.vision.tools import ToolCall, parse_call_turn, parse_calls, to_json
from polycorpus.rows.vision.values import as_list, as_text, first_filled, is_list, listed

Message = dict[str, Any]  # {"role", "content": [Part]}, and those of OPTIONAL_KEYS that it needs

OPTIONAL_KEYS = ("train", "reasoning_content", "tool_calls", "tool_call_id", "name")
_CALL = "call"  # a turn of the assistant's whose content is a tool call
ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "tool_response", "function", "function_response", "ipython"), "tool"),
    **dict.fromkeys(("function_call", "tool_call"), _CALL),
}
_CONTENT_KEYS = ("content", "value", "parts")
_IMAGE_KEYS = ("images", "image", "image_path", "image_paths", "image_url", "image_urls")
_EXCHANGES = (("user", "assistant"), ("human", "assistant"), ("human", "gpt"), ("question", "answer"))


class ParsedMessage(NamedTuple):
    message: Message  # a part that names its own media has it as "cell"
    typed: bool  # its content came as a list of parts
    images: Sequence[Any] = ()  # those that lie beside its content


def texts_of(messages: Iterable[Message]) -> list[str]:
    return [part["text"] for message in messages for part in message["content"] if part["type"] == "text"]


def role_of(message: Any) -> str:
    """Return a message's role as it spells it, or "" for anything else. Gemini may leave out the user's."""
    if type(message) is not dict:
        message = as_literal(message)
        if not isinstance(message, Mapping):
            return ""
    name = first_filled(message, "role", "from") or ("user" if are_parts(message.get("parts")) else "")
    return str(name).strip("<|> \t\n").lower()


def are_messages(values: Any) -> bool:
    """Return whether these are messages. An answer may be JSON with a `from`, so the first role must be known."""
    return is_list(values) and len(values) > 0 and all(map(role_of, values)) and role_of(values[0]) in ROLES


def as_messages(turns: Any) -> list[Any]:
    """Return one message for each speaker. the_cauldron and ms-swift keep a question and its answer in one item."""
    messages = []
    for turn in as_list(turns):
        keys = _exchange(turn)
        if keys:
            rest = {key: value for key, value in turn.items() if key not in keys}
            messages += [{"role": "user", "content": turn[keys[0]]}]
            messages += [{**rest, "role": "assistant", "content": turn.get(keys[1])}]
        elif is_list(turn) and len(turn) == 2:
            messages += [{"role": "user", "content": turn[0]}, {"role": "assistant", "content": turn[1]}]
        else:
            messages.append(turn)
    return messages


def as_conversation(value: Any) -> list[Any] | None:
    """Return the messages in a list that surely holds some, or None. It may be JSON that a model is to write."""
    if not is_list(value) or not len(value) or not all(isinstance(each, Mapping) for each in value):
        return None
    if are_messages(value) and all(any(key in each for key in (*_CONTENT_KEYS, "tool_calls")) for each in value):
        return list(value)
    are_exchanges = all(any(each.keys() >= set(keys) for keys in _EXCHANGES) for each in value)
    return as_messages(value) if are_exchanges else None


def parse_turns(messages: Any) -> list[ParsedMessage]:
    """Parse messages. A turn of calls joins the assistant's turn just before it, as templates expect."""
    given = [each if type(each) is dict else as_literal(each) for each in as_list(messages)]
    if any(map(_is_one_image, given)):
        given = _with_joined_parts(given)
    turns = _parse_turns(given)
    if any("tool_calls" in turn.message for turn in turns) and any(map(_is_padded, given)):
        return _parse_turns(without_nulls(given))
    return turns


def _is_one_image(message: Any) -> bool:
    return type(message) is dict and message.get("type") in ("image_path", "image_url", "image_binary")


def _with_joined_parts(messages: list[Any]) -> list[Any]:
    """Join the user's messages that are each one typed part, as Oumi's earlier releases wrote them."""
    joined: list[Any] = []
    for is_part, run in groupby(messages, _is_users_part):
        if is_part:
            joined.append({"role": "user", "content": [{**each, "type": each.get("type") or "text"} for each in run]})
        else:
            joined += run
    return joined


def _is_users_part(message: Any) -> bool:
    return type(message) is dict and role_of(message) == "user" and not is_list(message.get("content"))


def _exchange(turn: Any) -> tuple[str, str] | None:
    if not isinstance(turn, Mapping) or turn.get("role") or turn.get("from"):
        return None
    asked = [keys for keys in _EXCHANGES if turn.get(keys[0]) is not None]
    return next((keys for keys in asked if turn.get(keys[1]) is not None), asked[0] if asked else None)


def _is_padded(message: Mapping[str, Any]) -> bool:
    """Return whether a message has nulls that only Arrow would write. Those in its calls then mean nothing either."""
    if ROLES.get(role_of(message)) == "user" and any(value is None for value in message.values()):
        return True
    parts = [part for part in listed(first_filled(message, *_CONTENT_KEYS)) if isinstance(part, Mapping)]
    return any(value is None for part in parts for value in part.values())


def _parse_turns(messages: list[Any]) -> list[ParsedMessage]:
    turns: list[ParsedMessage] = []
    for given in _with_parsed_contents(messages):
        plain = _plain_turn(given)
        if plain:
            turns.append(plain)
            continue
        for turn in _turns(given):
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


def _with_parsed_contents(messages: list[Any]) -> Iterable[Any]:
    """Parse lists of parts that were written as text. An answer may be meant as JSON, unless the prompt was too."""
    is_serialised = False
    for message in messages:
        content = message.get("content") if type(message) is dict else None
        if isinstance(content, str) and content.startswith("[{"):
            role = ROLES.get(role_of(message))
            parts = serialised_parts(content) if is_serialised or role in ("user", "system") else None
            if parts is not None:
                message, is_serialised = {**message, "content": parts}, True
        yield message


def _plain_turn(given: Any) -> ParsedMessage | None:
    """Return the turn of a message that is only a role and plain content, as most are. `_turns` would give the same."""
    if type(given) is not dict or len(given) != 2:
        return None
    name, text = given.get("role", given.get("from")), given.get("content", given.get("value"))
    if type(name) is not str or ROLES.get(name, _CALL) == _CALL:
        return None
    if type(text) is list:
        parts = _plain_parts(text)
        return ParsedMessage({"role": ROLES[name], "content": parts}, True, []) if parts else None
    if type(text) is not str or not text.strip():
        return None
    return ParsedMessage({"role": ROLES[name], "content": [{"type": "text", "text": text}]}, False)


def _plain_parts(content: list[Any]) -> list[Part]:
    """Return the parts if each is a text or a bare image, as in our own rows, and else none."""
    parts: list[Part] = []
    for part in content:
        if type(part) is not dict:
            return []
        kind, text = part.get("type"), part.get("text")
        if len(part) != (2 if "text" in part else 1):
            return []
        if kind == "text" and type(text) is str and text.strip():
            parts.append({"type": "text", "text": text})
        elif kind == "image" and text is None:
            parts.append({"type": "image"})
        else:
            return []
    return parts


def _turns(given: Any) -> list[ParsedMessage]:
    """Return the turns of one message: itself, after any results of tools that it holds as parts."""
    if not isinstance(given, Mapping):
        raise BadRecord("malformed message", f"expected an object, found {str(given)[:80]}")
    name = role_of(given)
    if not name:
        raise BadRecord("malformed message", "it has no `role` or `from`")
    role = ROLES.get(name)
    if role is None:
        raise BadRecord("unknown role", f"{name[:40]!r} is none of {', '.join(ROLES)}")
    content = first_filled(given, *_CONTENT_KEYS, "text")
    thoughts: list[str] = []
    calls: list[ToolCall] = []
    if role == _CALL:
        thought, calls = parse_call_turn(content)
        thoughts, content = [thought], None
    elif role == "tool" and isinstance(content, Mapping) and "type" not in content:
        content = to_json(content)
    parts = _parts(content)
    if first_filled(given, "train_detail") is not None:
        raise BadRecord(*PART_MARKED)
    message = {"role": role, "content": [part for part in parts if _is_content(part)]}
    if role == _CALL or len(given) > 2 or len(parts) > len(message["content"]) or content is None:
        thoughts += [part["text"] for part in parts if part["type"] == "reasoning"]
        calls += [call for part in parts if part["type"] == "calls" for call in part["calls"]]
        message |= _optional_keys(given, role, thoughts, calls)
    results = [turn for part in parts if part["type"] == "result" for turn in _turns(part["message"])]
    if results and not message["content"]:
        return results
    return [*results, ParsedMessage(message, is_list(content), listed(first_filled(given, *_IMAGE_KEYS)))]


def _parts(content: Any) -> list[Part]:
    given = content if is_list(content) else [content]
    bare = [each for each in given if not isinstance(each, Mapping | None)]
    texts = [each for each in bare if str(each).strip() not in ("", "<image>", "<video>")]
    if len(texts) > 1:
        fix = "join them if they are one, or make a record of each"
        raise BadRecord("message that is a list of texts", f"{str(texts)[:80]}; {fix}")
    return [parse_part(each) for each in given]


def _optional_keys(given: Mapping[str, Any], role: str, thoughts: list[str], calls: list[ToolCall]) -> dict[str, Any]:
    """Return those of `OPTIONAL_KEYS` that the message needs."""
    thoughts = [as_text(first_filled(given, *REASONING_KEYS)), *thoughts]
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
