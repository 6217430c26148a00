"""Lyrics with times: keeping the lines that a part of the song sings."""

import math
import re
from collections.abc import Mapping
from typing import Any

from polycorpus.errors import BadRecord

INSTRUMENTAL = "[Instrumental]"
TIMES_COLUMN = "lyric_times"  # the second at which each line of `lyrics` starts

_DIRECTION = re.compile(r"\[[^\[\]\n]*\]|\(instrumental\)|^\W*instrumental\W*$", re.IGNORECASE)
_LONGEST_LINE = 10  # seconds that a line is taken to last, where the next is further off


def has_words(lyrics: str) -> bool:
    """Return whether anything is sung, beyond directions such as [Intro].

    >>> [has_words(each) for each in ("[Verse]\\nla la", "[Intro]\\n[Guitar solo]", "Instrumental", "♪")]
    [True, False, False, False]
    """
    return any(map(str.isalnum, _DIRECTION.sub("", lyrics)))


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
    columns = timed_cells(kept[::-1])
    if has_words(columns["lyrics"]) or not has_words(row["lyrics"]):
        return columns
    return {"lyrics": INSTRUMENTAL, TIMES_COLUMN: None, "is_instrumental": True, "language": "instrumental"}


def timed_cells(lines: list[tuple[float, str]]) -> dict[str, Any]:
    """Return the cells for timed lines. An empty line, which marks a pause, is kept only between others."""
    filled = [number for number, (_, words) in enumerate(lines) if words]
    lines = lines[filled[0] : filled[-1] + 1] if filled else []
    return {"lyrics": "\n".join(words for _, words in lines), TIMES_COLUMN: [time for time, _ in lines] or None}
