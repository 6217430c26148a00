"""Subtitles. pysubs2 reads SRT and ASS, and webvtt-py reads WebVTT and SBV."""

import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import ParseError

from polycorpus.builders.formats.cue import Cue, clock_seconds
from polycorpus.builders.formats.ttml import ttml_cues
from polycorpus.errors import BadRecord

SUBTITLE_SUFFIXES = {
    ".vtt": "vtt",
    ".srt": "srt",
    ".ass": "ass",
    ".ssa": "ass",
    ".ttml": "ttml",
    ".dfxp": "ttml",
    ".sbv": "sbv",
}

_TIME = r"(?:(\d{1,2}):)?(\d{1,3}):([0-5]?\d(?:[.,]\d{1,6})?)"
_TIMING = re.compile(rf"{_TIME}(?:\s*-->\s*|(?<=\.\d\d\d),){_TIME}(?:\s+(?:[A-Za-z]\w*:\S+\s*)*+)?")
_MEANT_AS_TIMING = re.compile(
    r"\S{0,9}\d:\d\S{0,12}\s*-->|\S{0,16}\s*-->\s*\d|\d+:\d+:\d\S{0,9}(?:\s*[-–—>→]+\s*|,)\d+:"
    r"|(?:.*?\d:\d\d?:\d\d?[.,]\d){2}+"
)
_WORD_TIME = re.compile(r"<[\d:.]{5,13}(?:>|\Z)")
_NO_TIMES = "00:00:00.000 --> 00:00:00.000"
_NO_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")
_NOT_DIALOGUE = re.compile(
    r"(?<![a-z])(?:signs?|titles?|screen|notes?|credits?|staff|op|ed|songs?|lyrics|karaoke|romaji)(?![a-z])"
)
_EVENT_FIELDS = re.compile(r"(?im)^\[events\]\s*+format:(.*)")
_STANDARD_FIELDS = re.compile(r"\w+,start,end,style,(?:name|actor),marginl,marginr,marginv,effect,text")


def subtitle_format(text: str) -> str | None:
    """Return the format of subtitles that a text has, by how it begins."""
    head = text[:1000].lstrip()
    if ":" not in head:
        return None
    if head.startswith("WEBVTT"):
        return "vtt"
    if head.startswith("[Script Info]"):
        return "ass"
    if head.startswith("<") and re.search(r"<tt[\s>]", head):
        return "ttml"
    first = [line.strip() for line in head.split("\n") if line.strip()][:3]
    timing = next(filter(_TIMING.fullmatch, first), None)
    if timing is None:
        return None
    return "srt" if "-->" in timing else "sbv"


def subtitle_cues(text: str, format: str, name: str) -> list[Cue]:
    """Return the cues, each with its lines as they are written.

    Raises:
        BadRecord: The file as a whole cannot be read.
    """
    try:
        if format == "ttml":
            return ttml_cues(text, name)
        if format == "ass":
            return list(_substation_cues(text, name))
        return _without_highlights(_block_cues(text, format == "srt", name))
    except (ValueError, ParseError, RecursionError) as error:
        raise BadRecord("malformed subtitles", str(error)[:200], name) from error


def _block_cues(text: str, is_srt: bool, name: str) -> list[Cue]:
    """Return the cues of SRT, WebVTT or SBV, which differs from WebVTT only in how it writes times."""
    standard, cues = _standardised(text, is_srt, name)
    if is_srt:
        import pysubs2

        # It takes a number on the last line for that of a further cue.
        events = pysubs2.SSAFile.from_string(f"{standard}\n\n0\n", format_="srt", keep_html_tags=True)
        read = [(event.start, event.end, event.text.split("\\N")) for event in events]
    else:
        import webvtt

        captions = webvtt.from_string(f"WEBVTT\n\n{standard}").captions
        read = [(each.start_time.in_milliseconds(), each.end_time.in_milliseconds(), each.lines) for each in captions]
    for cue, (start, end, lines) in zip(cues, read, strict=True):
        if not cue.skip:
            cue.start, cue.end, cue.lines = start / 1000, end / 1000, list(filter(None, lines))
    return cues


def _standardised(text: str, is_srt: bool, name: str) -> tuple[str, list[Cue]]:
    """Return the text with standard times, and for each of its cues an empty one that knows its line.

    The libraries pass over a malformed cue, or take it for text of the one before. Here it gets times of its own, so
    that it can be reported.
    """
    raw = text.split("\n")
    lines = [line.strip().lstrip("\ufeff") for line in raw] + [""]
    is_timing = [":" in line and _is_meant_as_timing(line) for line in lines] + [False]
    standard: list[str] = []
    cues: list[Cue] = []
    lacks_text = False
    for number, line in enumerate(lines[:-1]):
        opens_block = bool(line) and not lines[number - 1] and not (is_timing[number + 1] or lacks_text)
        if is_srt:
            is_stray = opens_block and line.isdigit() and bool(lines[number + 1])
        else:
            is_stray = opens_block and not raw[number - 1] and not _NO_CUE.match(line)
        if is_timing[number] or (is_stray and cues):
            cues.append(Cue(f"{name}:{number + 1}", math.nan, math.nan))
            standard.append(_standard_timing(line, cues[-1]))
            lacks_text = is_timing[number]
        elif line:
            begins_other = is_timing[number + 1] or _NO_CUE.match(line)
            if not lines[number - 1] and begins_other:
                standard.append("")
            standard.append(line.replace("-->", "--&gt;"))
            lacks_text = False
    return "\n".join(standard), cues


def _is_meant_as_timing(line: str) -> bool:
    """Return whether a line gives a cue's times, however badly. Those of single words are part of its text."""
    return bool(_MEANT_AS_TIMING.match(_WORD_TIME.sub("", line[:400])[:200]))


def _standard_timing(line: str, cue: Cue) -> str:
    """Return a line of times as the libraries read it. If it is malformed, leave its cue out."""
    timing = _TIMING.fullmatch(line)
    if timing is None:
        cue.leave_out("malformed cue", f"{line[:80]!r} is not like 00:01:02,500 --> 00:01:04,000", fault=True)
        return _NO_TIMES
    start, end = (round(1000 * clock_seconds(*timing.group(*groups))) for groups in ((1, 2, 3), (4, 5, 6)))
    return f"{_clock(start)} --> {_clock(end)}"


def _clock(milliseconds: int) -> str:
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest / 1000:06.3f}"


def _substation_cues(text: str, name: str) -> Iterator[Cue]:
    """Yield the cues of ASS or SSA, without comments and drawings. Signs and songs are known by their style's name."""
    import pysubs2

    fields = _EVENT_FIELDS.search(text)
    if fields and not _STANDARD_FIELDS.fullmatch("".join(fields[1].lower().split())):  # pysubs2 would misread them
        raise ValueError("its events do not have the ten usual fields; save it again with a subtitle editor")
    format = "ssa" if "[V4 Styles]" in text or "Marked=" in text else "ass"
    for number, event in enumerate(pysubs2.SSAFile.from_string(text, format_=format), 1):
        if event.is_comment or re.search(r"\\p[1-9]", event.text):
            continue
        cue = Cue(f"{name}#{number}", event.start / 1000, event.end / 1000, event.plaintext.split("\n"))
        cue.speaker = event.name.strip()
        if _NOT_DIALOGUE.search(event.style.lower()) or cue.speaker.lower() in ("sign", "text"):
            cue.leave_out("cue without speech", f"it is a sign or a song, in the style {event.style!r}")
        yield cue


def _without_highlights(cues: list[Cue]) -> list[Cue]:
    """Return each cue once. Whisper's --highlight_words writes it again for each word, with that word underlined."""
    kept: list[Cue] = []
    shown, reached = None, -1  # the text of the last cue, and where its last underline began
    for cue in cues:
        text = "\n".join(cue.lines)
        bare, underline = re.sub("</?u>|<font [^<>]*>|</font>", "", text), _highlight_place(text)
        goes_on = underline > reached or (underline < 0 <= reached)
        if bare == shown and goes_on and not (cue.skip or kept[-1].skip):
            kept[-1].end, reached = cue.end, max(reached, underline)
        else:
            kept.append(cue)
            shown, reached = bare, underline
    return kept


def _highlight_place(text: str) -> int:
    """Return where the highlighted word begins, or -1. stable-ts colours the word that Whisper would underline."""
    return max(text.find("<u>"), text.find("<font "))
