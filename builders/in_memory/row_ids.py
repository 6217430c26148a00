"""Ids for rows in memory that have none."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from polycorpus.builders.formats.tables.memory import MemoryRows
from polycorpus.digest import digest_bytes

_CONTENT_PREFIX = "content-"


def content_ids(rows: MemoryRows) -> list[str]:
    """Return an id made from each row's cells. A reader of some shards cannot know a row's number in the stream."""
    ids = []
    for batch in replace(rows, as_they_are=frozenset()).batches(sorted):
        for row in batch.to_pylist():
            text = json.dumps(row, default=_as_json)
            ids.append(_CONTENT_PREFIX + digest_bytes(text.encode()))
    return ids


def has_content_ids(ids: Iterable[str]) -> bool:
    return any(row_id.startswith(_CONTENT_PREFIX) for row_id in ids)


def row_numbers(ids: Iterable[str]) -> list[int]:
    """Return the numbers of the rows that these ids name, whole or in part.

    >>> row_numbers(["12", "3#0", "7up"])
    [3, 12]
    """
    matches = (re.match(r"(\d+)(?:$|[#/:])", row_id) for row_id in ids)
    return sorted(int(match[1]) for match in matches if match)


def _as_json(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return digest_bytes(cell)
    if hasattr(cell, "tobytes"):
        return digest_bytes(cell.tobytes())
    if hasattr(cell, "tolist"):
        return cell.tolist()
    return str(cell)
