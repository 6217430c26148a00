"""Tools and calls to them, in the form that chat templates take."""

import json
import re
from collections.abc import Mapping
from typing import Any

from polycorpus.errors import BadRecord
from polycorpus.rows.literals import as_literal, from_json, without_nulls
from polycorpus.rows.vision.values import as_text, first_filled, listed

Tool = dict[str, Any]  # {"type": "function", "function": its JSON schema}
ToolCall = dict[str, Any]  # {"type": "function", "id"?, "function": {"name", "arguments": {...}}}

_ARGUMENTS = ("arguments", "parameters", "input", "args")
_MAY_HOLD_NULLS = ("default", "const", "enum", "examples")
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>", re.DOTALL)


def parse_tools(tools: Any) -> list[Tool] | None:
    """Return the tools as templates expect them. LLaMA-Factory and OpenAI's older `functions` give bare schemas."""
    if tools is None or (isinstance(tools, str) and not tools.strip()):
        return None
    schemas = [as_literal(each) for each in listed(from_json(as_literal(tools)))]
    if not all(isinstance(each, Mapping) for each in schemas):
        raise BadRecord("malformed tools", f"expected a list of JSON schemas, found {str(tools)[:80]}")
    if _has_padding(schemas):
        schemas = without_nulls(schemas)
    return [_tool(each) for schema in schemas for each in _declared(schema)] or None


def parse_calls(calls: Any) -> list[ToolCall]:
    """Parse one call or several, with or without the `function` around each, as objects or as JSON."""
    return [_call(as_literal(each)) for each in listed(from_json(as_literal(calls)))]


def parse_call_turn(content: Any) -> tuple[str, list[ToolCall]]:
    """Return the reasoning and the calls of a turn that holds only those, as LLaMA-Factory and ms-swift write it.

    >>> parse_call_turn('<think>Too small.</think> {"name": "zoom", "arguments": {"by": 2}}')
    ('Too small.', [{'type': 'function', 'function': {'name': 'zoom', 'arguments': {'by': 2}}}])
    """
    if not isinstance(content, str):
        return "", parse_calls(content)
    thought = _THOUGHT.match(content)
    rest = content[thought.end() if thought else 0 :].strip()
    pieces = rest.removesuffix("</tool_call>").split("</tool_call>") if rest.startswith("<tool_call>") else [rest]
    calls = [call for piece in pieces for call in parse_calls(piece.strip().removeprefix("<tool_call>"))]
    return thought[1].strip() if thought else "", calls


def to_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError as error:
        raise BadRecord("malformed tools", str(error)) from None


def _has_padding(value: Any) -> bool:
    """Return whether a schema has a null where none can be meant, so that Arrow has put its nulls there."""
    if isinstance(value, Mapping):
        return any(_has_padding(each) for name, each in value.items() if name not in _MAY_HOLD_NULLS)
    return any(map(_has_padding, value)) if isinstance(value, list) else value is None


def _declared(schema: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the functions of one of Gemini's tools, or else the schema itself."""
    functions = listed(first_filled(schema, "functionDeclarations", "function_declarations"))
    return functions if functions and all(isinstance(each, Mapping) for each in functions) else [schema]


def _tool(schema: Mapping[str, Any]) -> Tool:
    if "input_schema" in schema:  # Anthropic's name
        schema = {"parameters" if key == "input_schema" else key: value for key, value in schema.items()}
    is_bare = "name" in schema and schema.get("function") is None and "type" not in schema
    return {"type": "function", "function": dict(schema)} if is_bare else dict(schema)


def _call(call: Any) -> ToolCall:
    function = from_json(call.get("function") or call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise BadRecord("malformed tool call", f"expected a `name` and `arguments`, found {str(call)[:80]}")
    given = next((function[key] for key in _ARGUMENTS if function.get(key) is not None), "")
    arguments = {} if given == "" else as_literal(given)
    if not isinstance(arguments, Mapping):
        raise BadRecord("malformed tool call", f"`arguments` must be a JSON object, not {str(given)[:80]}")
    call_id = first_filled(call, "id", "toolUseId")
    id = {} if call_id is None else {"id": as_text(call_id)}
    return {"type": "function", **id, "function": {"name": function["name"], "arguments": dict(arguments)}}
