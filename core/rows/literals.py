"""Lists and objects that were written into a cell as text, as JSON or as pandas and NumPy print them."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

# What NumPy prints otherwise than Python: no commas between items, and `array(...)` around a nested list.
_ITEM_END = re.compile(
    r"""(?P<item>'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[\]}])(?P<gap>\s++(?=['"\[{]))?"""
    r"|\b(?:array|np\.\w++)(?=\()|,\s*+dtype=[^()]{1,20}(?=\))"
)
_MAX_LITERAL = 2**16
_OPENING = re.compile(r"""\s*(?:\[\s*(?:[\]\[{'"]|-?[\d.]+\s*[,\]])|\{\s*[}'"])""")


def from_json(value: Any) -> Any:
    """Parse a cell if it is JSON text, as objects are in CSV files and in Parquet columns of mixed shape."""
    try:
        if isinstance(value, str):
            parsed = json.loads(value)
            json.dumps(parsed, ensure_ascii=False).encode()  # fails on half an escaped character
            return parsed
    except (ValueError, RecursionError):
        pass
    return value


def as_literal(cell: Any) -> Any:
    """Return the list or dict that a text spells, as JSON or as pandas writes it. Any other cell stays as it is."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    parsed = from_json(cell)
    if parsed is not cell or len(cell) > _MAX_LITERAL:
        return parsed
    items = _ITEM_END.sub(_as_python, cell)  # or Python would join two texts into one
    try:
        parsed = ast.literal_eval(items.strip())
        json.dumps(parsed, ensure_ascii=False).encode()  # fails on what JSON cannot hold
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return cell
    return parsed if isinstance(parsed, list | dict) else cell


def without_nulls(value: Any) -> Any:
    """Remove the nulls from objects at any depth. Arrow gives each object of a column the keys of all the others."""
    if isinstance(value, Mapping):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def _as_python(match: re.Match[str]) -> str:
    return f"{match['item']}," if match["gap"] else match["item"] or ""


def as_collection(cell: Any) -> Any:
    """Return `as_literal` of a cell that opens as a list or an object does. Text such as "[Verse]" is not parsed.

    >>> [as_collection(cell) for cell in ("['pop' 'rock']", "[1st verse]", 3)]
    [['pop', 'rock'], '[1st verse]', 3]
    """
    return as_literal(cell) if isinstance(cell, str) and _OPENING.match(cell) else cell
