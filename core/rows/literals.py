"""Lists and objects that were written into a cell as text, as JSON or as pandas and NumPy print them."""

import ast
import json
import re
from typing import Any

_QUOTED_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(\s+(?=['"]))?""")  # and any gap before the next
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
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")) or len(cell) > _MAX_LITERAL:
        return cell
    parsed = from_json(cell)
    if parsed is not cell:
        return parsed
    # NumPy writes no commas, and Python would join such items into one.
    items = _QUOTED_ITEM.sub(lambda match: f"{match[1]}," if match[2] else match[1], cell)
    try:
        parsed = ast.literal_eval(items.strip())
        json.dumps(parsed, ensure_ascii=False).encode()  # fails on what JSON cannot hold
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return cell
    return parsed if isinstance(parsed, list | dict) else cell


def as_collection(cell: Any) -> Any:
    """Return `as_literal` of a cell that opens as a list or an object does. Text such as "[Verse]" is not parsed.

    >>> [as_collection(cell) for cell in ("['pop' 'rock']", "[1st verse]", 3)]
    [['pop', 'rock'], '[1st verse]', 3]
    """
    return as_literal(cell) if isinstance(cell, str) and _OPENING.match(cell) else cell
