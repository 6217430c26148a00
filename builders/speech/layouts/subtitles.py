"""SRT, WebVTT, and text with times as whisper.cpp prints it or Audacity exports it.

pysubs2 and webvtt-py pass over a cue whose times are malformed, or take it for text. Here it must be reported.
"""

import math
import re

from polycorpus.builders.speech.cues import Cue, clock_seconds

_TIME = r"(?:(\d{1,3}):)?(\d{1,3}):([0-5]?\d(?:[.,]\d{1,6})?)"
_TIMING = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_MEANT_AS_TIMING = re.compile(r"\S{0,9}\d:\d\S{0,12}\s*-->|\S{0,16}\s*-->\s*\d|\d+:\d+:\d\S{0,9}\s*[-–—>→]+\s*\d+:")
_CONSOLE = re.compile(rf"\[{_TIME}\s*-->\s*{_TIME}\](.*)")
_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)\t(.*)")
_COMMENT = re.compile(r"(?:NOTE|STYLE|REGION)(?:\s|$)")


def has_times(text: str) -> bool:
    first = [line.strip() for line in text.lstrip()[:1000].split("\n") if line.strip()][:3]
    return any(map(_TIMING.fullmatch, first)) or any(_CONSOLE.match(line) or _LABEL.match(line) for line in first[:1])


def may_have_times(content: bytes) -> bool:
    """Return False only where `has_times` would, and far sooner."""
    return b"-->" in content or b"\t" in content


def read_cues(text: str, name: str) -> list[Cue]:
    """Return the cues, each with its lines as they are written."""
    raw = text.split("\n")
    lines = [line.strip().lstrip("\ufeff") for line in raw]
    is_vtt = name.lower().endswith(".vtt") or text.lstrip().startswith("WEBVTT")
    filled = [number for number, line in enumerate(lines) if line]
    cues: list[Cue] = []
    in_comment = False
    for number, following in zip(filled, [*filled[1:], None], strict=False):
        line, place = lines[number], f"{name}:{number + 1}"
        opens_block = not number or not lines[number - 1]
        before_timing = following is not None and _MEANT_AS_TIMING.match(lines[following])
        if opens_block:
            in_comment = is_vtt and bool(_COMMENT.match(line))
        if match := _TIMING.fullmatch(line):
            cues.append(Cue(place, *_span(match)))
        elif match := _CONSOLE.match(line):
            cues.append(Cue(place, *_span(match), [match[7]]))
        elif match := _LABEL.match(line):
            start, end = (float(each.replace(",", ".")) for each in match.group(1, 2))
            cues.append(Cue(place, start, end, [match[3]]))
        elif _MEANT_AS_TIMING.match(line):
            cues.append(_broken(place, f"{line[:80]!r} is not like 00:01:02,500 --> 00:01:04,000"))
        elif in_comment or not cues:
            continue
        elif before_timing and (opens_block and following == number + 1 if is_vtt else line.isdigit()):
            continue  # the next cue's name or number
        elif opens_block and cues[-1].lines and (not raw[number - 1] if is_vtt else line.isdigit()):
            cues.append(_broken(place, "this text has no times"))
        else:
            cues[-1].lines.append(line)
    return _without_highlights(cues)


def _broken(place: str, detail: str) -> Cue:
    cue = Cue(place, math.nan, math.nan)
    cue.leave_out("malformed cue", detail, fault=True)
    return cue


def _span(match: re.Match[str]) -> tuple[float, float]:
    return clock_seconds(*match.group(1, 2, 3)), clock_seconds(*match.group(4, 5, 6))


def _without_highlights(cues: list[Cue]) -> list[Cue]:
    """Return each cue once. Whisper's --highlight_words writes it again for each word, with that word underlined."""
    kept: list[Cue] = []
    shown, reached = None, -1  # the text of the last cue, and where its last underline began
    for cue in cues:
        text = "\n".join(cue.lines)
        bare, underline = re.sub("</?u>", "", text), text.find("<u>")
        goes_on = underline > reached or (underline < 0 <= reached)
        if bare == shown and goes_on and not (cue.skip or kept[-1].skip):
            kept[-1].end, reached = cue.end, max(reached, underline)
        else:
            kept.append(cue)
            shown, reached = bare, underline
    return kept
