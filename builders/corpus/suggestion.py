"""Guessing from one record which of a table's columns hold what a builder needs."""

import re
from collections.abc import Mapping
from typing import Any

from polycorpus.builders.formats.tables.columns import Roles
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.media.suffixes import MEDIA_SUFFIXES

_MEDIA_ROLES = ("audio", "image", "midi")
_ROLES_SHOWN = 2
_SEQUENCE = re.compile(r"[ACGTUN]{4,}", re.IGNORECASE)
_LIKE_AN_ID = re.compile(r"\S*[\d_/]\S*")


def suggest_columns(cells: Mapping[str, Any], roles: Roles) -> dict[str, str | None]:
    """Return the column for each role that a record needs, or None where no cell fits.

    >>> suggest_columns({"key": "utt_01", "txt": "no", "wav": "a.wav"}, {"audio": (), "text": ()})
    {'audio': 'wav', 'text': 'txt'}
    """
    first = next(iter(roles))
    texts = {name: cell.strip() for name, cell in cells.items() if isinstance(cell, str) and not _is_media(cell)}
    if first == "seq":
        return {first: _longest({name: text for name, text in texts.items() if _SEQUENCE.fullmatch(text)})}
    if first not in _MEDIA_ROLES:
        return {role: _by_name(cells, *roles[role]) for role in list(roles)[:_ROLES_SHOWN]}
    media = next((name for name, cell in cells.items() if _is_media(cell)), None)
    chosen = {first: media or _by_name(cells, *roles[first])}
    prose = {name: text for name, text in texts.items() if text and not _LIKE_AN_ID.fullmatch(text)}
    prose.pop(chosen[first] or "", None)
    if "question" in roles:
        asking = {name: text for name, text in prose.items() if text.endswith("?")}
        question = _by_name(prose, *roles["question"]) or _longest(asking)
        if question:
            del prose[question]
            answer = _by_name(cells, *roles["answer"], "label") or _longest(prose)
            return chosen | {"question": question, "answer": answer}
    for role in ("caption", "text"):
        if role in roles:
            return chosen | {role: _by_name(texts, *roles[role]) or _longest(prose)}
    return chosen


def _is_media(cell: object) -> bool:
    if isinstance(cell, Mapping):
        return "bytes" in cell or _is_media(cell.get("path"))
    if isinstance(cell, list):
        return bool(cell) and _is_media(cell[0])
    if isinstance(cell, str):
        return cell.strip().lower().endswith(MEDIA_SUFFIXES)
    return isinstance(cell, bytes)


def _by_name(cells: Mapping[str, Any], *names: str) -> str | None:
    own_names = {column_name(str(name)): name for name in cells}
    return next((own_names[name] for name in names if name in own_names), None)


def _longest(texts: Mapping[str, str]) -> str | None:
    return max(texts, key=lambda name: len(texts[name]), default=None)
