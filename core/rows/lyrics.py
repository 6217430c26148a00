"""Lyrics with times: reading LRC, and keeping the lines that a part of the song sings."""

import math
import re
from collections.abc import Mapping
from typing import Any

from polycorpus.errors import BadRecord

INSTRUMENTAL = "[Instrumental]"
TIMES_COLUMN = "lyric_times"  # the second at which each line of `lyrics` starts

_TIME = r"(?:(\d{1,2}):(?=\d\d:\d\d[.,]))?(\d{1,3}):(\d{1,2})(?:[.,:](\d{1,6}))?"
_STAMP, _WORD_STAMP = re.compile(rf"\s*\[{_TIME}\]"), re.compile(rf"[<\[]{_TIME}[>\]]")
_HEADER = re.compile(r"\s*\[(ti|ar|al|au|lr|by|re|ve|la|id|tool|length|offset|#):(.*)\]\s*", re.IGNORECASE)
_DIRECTION = re.compile(r"\[[^\[\]\n]*\]|\(instrumental\)|^\W*instrumental\W*$", re.IGNORECASE)
_LONGEST_LINE = 10  # seconds that a line is taken to last, where the next is further off


def has_words(lyrics: str) -> bool:
    """Return whether anything is sung, beyond directions such as [Intro].

    >>> [has_words(each) for each in ("[Verse]\\nla la", "[Intro]\\n[Guitar solo]", "Instrumental", "♪")]
    [True, False, False, False]
    """
    return any(map(str.isalnum, _DIRECTION.sub("", lyrics)))


def parse_lrc(text: str) -> dict[str, Any]:
    """Return `lyrics`, their times, and any `title`. Text without times stays as it is.

    >>> parse_lrc("[offset:500]\\n[Chorus]\\n[00:01.50][01:00]la <00:02.00>la\\n[00:30.5]oh")
    {'lyrics': '[Chorus]\\nla la\\noh\\nla la', 'lyric_times': [1.0, 1.0, 30.0, 59.5]}
    """
    headers: dict[str, str] = {}
    untimed: list[str] = []
    lines: list[tuple[float, str]] = []
    for line in text.splitlines():
        starts, rest = _start_times(line)
        header = _HEADER.fullmatch(line)
        if starts:
            words = " ".join(_WORD_STAMP.sub("", rest).split())
            lines += [(starts[0], each) for each in untimed]
            lines += [(start, words) for start in starts]
            untimed = []
        elif header:
            headers[header[1].lower()] = header[2].strip()
        elif line.strip():
            untimed.append(line.strip())
    title = {"title": headers["ti"]} if headers.get("ti") else {}
    if not lines:
        return {"lyrics": "\n".join(untimed) if headers else text, **title}
    offset = headers.get("offset") or "0"
    if not re.fullmatch(r"[+-]?\d{1,9}", offset):
        raise BadRecord("malformed lyrics", f"[offset:{offset[:20]}] must be a whole number of milliseconds")
    last_start = lines[-1][0]
    lines += [(last_start, each) for each in untimed]
    lines.sort(key=lambda line: line[0])
    return {**_columns([(max(start - int(offset) / 1000, 0), words) for start, words in lines]), **title}


def _start_times(line: str) -> tuple[list[float], str]:
    """Return the seconds of the stamps that a line starts with, and the rest of the line."""
    starts = []
    cursor = 0
    while stamp := _STAMP.match(line, cursor):
        hours, minutes, seconds, fraction = stamp.groups("0")
        starts.append(3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}"))
        cursor = stamp.end()
    return starts, line[cursor:]


def lyrics_within(row: Mapping[str, Any], start: float, end: float) -> dict[str, Any]:
    """Return the cells that change when only these seconds of a song are kept: none, unless its lyrics have times."""
    times = row.get(TIMES_COLUMN)
    if times is None or not len(times):
        return {}
    lines = str(row.get("lyrics") or "").split("\n")
    if len(times) != len(lines):
        detail = f"{len(lines)} lines have {len(times)} times; after an edit, mend `{TIMES_COLUMN}` or set it to None"
        raise BadRecord("lyrics and their times disagree", detail)
    kept = []
    line_end = next_start = math.inf
    for time, line in zip(map(float, reversed(list(times))), reversed(lines), strict=True):
        if next_start > time:  # lines of one time end together
            line_end = next_start
        next_start = time
        if time < end and min(line_end, time + _LONGEST_LINE) > start:
            kept.append((max(time - start, 0), line))
    columns = _columns(kept[::-1])
    if has_words(columns["lyrics"]) or not has_words(row["lyrics"]):
        return columns
    return {"lyrics": INSTRUMENTAL, TIMES_COLUMN: None, "is_instrumental": True, "language": "instrumental"}


def _columns(lines: list[tuple[float, str]]) -> dict[str, Any]:
    """Return the cells for timed lines. An empty line, which marks a pause, is kept only between others."""
    filled = [number for number, (_, words) in enumerate(lines) if words]
    lines = lines[filled[0] : filled[-1] + 1] if filled else []
    return {"lyrics": "\n".join(words for _, words in lines), TIMES_COLUMN: [time for time, _ in lines] or None}
