"""What subtitles show beside their words: styling, credits, and lines that are drawn more than once."""

import html
import re
from dataclasses import replace
from itertools import pairwise

from polycorpus.builders.formats.cue import Cue
from polycorpus.rows.invisible import without_invisibles

_FLASH = 0.05  # rolling captions show a finished line for so long
_MARKUP = re.compile(
    r"<rt>[^<]*</rt>|</?(?:[biusvc]|font|span|lang|ruby|rt|em|strong)(?:[.\s][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}|\{/?[biu]\}",
    re.IGNORECASE,
)
_LINE_BREAK = re.compile(r"<br ?/?>|\\[Nh]")
_CREDIT = re.compile(
    r"(?i)\W*+(?:(?:sub(?:title)?s|subtitled|caption(?:s|ed|ing)|sync(?:ed|hronized)?|transcri(?:bed|ption|pt)|ripped)"
    r"(?: (?:and|&) \w+| provided| made possible)? by\b|(?:transcriber|translator|reviewer): |downloaded from \S+\.\w)"
    r"|.{0,80}(?<![a-z])(?:amara\.org|opensubtitles\.|addic7ed\.)"
    r"|untertitel(?:ung)? (?:im auftrag )?des |sous-titrage st"
    r"|субтитры (?:сделал|создавал|подготовил)|редактор субтитров|sous-titres (?:réalisés )?par "
    r"|subtítulos (?:\w+ )?por "
    r"|sottotitoli (?:creati|a cura|e revisione) |(?:中文)?字幕(?:由|志愿者|製作|制作|by)|altyazı m\.k|official yify "
)


def is_credit(text: str) -> bool:
    """Return whether a cue's text names who made the subtitles."""
    return bool(_CREDIT.match(text))


def without_repeats(cues: list[Cue]) -> list[Cue]:
    """Return the cues in the order of their times, with each line only where it is first shown."""
    return _unrolled(_without_layers(sorted(cues, key=lambda cue: cue.start)))


def plain_line(line: str) -> str:
    """Return a line without its styling."""
    text = html.unescape(_MARKUP.sub("", line))
    return " ".join(_LINE_BREAK.sub(" ", without_invisibles(text)).split())


def _repeated(before: Cue, cue: Cue) -> list[str] | None:
    """Return the cue's own lines, if it begins with what the one before it ends with."""
    if before.skip or cue.skip or not (before.lines and cue.lines) or cue.start - before.end > _FLASH:
        return None
    for count in range(min(len(before.lines), len(cue.lines), 4), 0, -1):
        if before.lines[-count:] == cue.lines[:count]:
            return cue.lines[count:]
    old, new = " ".join(before.lines) + " ", " ".join(cue.lines)
    return [new.removeprefix(old)] if new.startswith(old) else None


def _unrolled(cues: list[Cue]) -> list[Cue]:
    """Return the cues without the lines that rolling captions repeat. Elsewhere a repeated line was said twice."""
    fresh = [None, *(_repeated(*pair) for pair in pairwise(cues))][: len(cues)]
    sure = 0.0
    for before, cue, lines in zip(cues, cues[1:], fresh[1:], strict=False):
        grows = bool(lines) and cue.lines[0] not in before.lines
        if lines or (lines is not None and cue.end - cue.start <= _FLASH):
            sure += 0.5 if grows else 1
    if sure < max(1, len(cues) / 5):
        return cues
    kept: list[Cue] = []
    for cue, lines in zip(cues, fresh, strict=True):
        if lines == [] and kept:
            kept[-1].end = max(kept[-1].end, cue.end)
        elif cue.lines or cue.skip:
            kept.append(cue if lines is None else replace(cue, lines=lines))
    return kept


def _without_layers(cues: list[Cue]) -> list[Cue]:
    """Return each cue once. One that is drawn in several layers, or that was saved twice, is said only once."""
    distinct: dict[object, Cue] = {}
    for cue in cues:
        distinct.setdefault(id(cue) if cue.skip else (cue.start, cue.end, cue.speaker, *cue.lines), cue)
    return list(distinct.values())
