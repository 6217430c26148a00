"""From the cues of subtitles, or a recogniser's segments, to turns."""

import html
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from polycorpus.builders.corpus.file import File
from polycorpus.builders.speech.turns import Clip, SpeechTurn
from polycorpus.reports import Invalid, Question, Skip

MAX_TURN_SECONDS = 20.0  # up to which fragments are joined; Whisper hears 30
_MAX_PAUSE = 0.6  # inside a turn
_SLACK = 0.25  # seconds by which cues may overlap without their speech doing so
UNNAMED_CHANGE = "a change of speaker with no name"
_FLASH = 0.05  # rolling captions show a finished line for so long

_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s++([^<>]*+)>", re.IGNORECASE)
_MARKUP = re.compile(
    r"<rt>[^<]*</rt>|</?(?:[biusvc]|font|span|lang|ruby|rt|em|strong)(?:[.\s][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}|\{/?[biu]\}",
    re.IGNORECASE,
)
_CHANGE = re.compile(r">>+\s*|[-–—]\s*(?=[^\d\s-])")
_NUMBERED = r"(?i:speaker)(?:[ _]?\d{1,3}|[ _][A-Z?])"
_SURE_TAG = re.compile(rf"\[([^\[\]]{{1,200}})\]\s*:\s*|[\[(]({_NUMBERED})[\])]:?\s*|\b({_NUMBERED}):\s*")
_NAME_TAG = re.compile(r"([^\W\d][\w.'-]{0,20}(?: [\w.'()-]{1,20}){0,3})(?::\s+|：)")
_SOUND = re.compile(r"(?:\[[^\[\]]*\]|\([^()]*\)|\*[^*]*\*|[♪♫\s.-])*")
_SENTENCE_END = re.compile(r"(?:(?<!\.\.)\.|[!?。！？؟।])[\"'”’»)\]」]*$")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")


@dataclass(slots=True)
class Cue:
    place: str
    start: float  # NaN where it cannot be read
    end: float
    lines: list[str] = field(default_factory=list)
    speaker: str = ""
    skip: Skip | None = None
    changes_speaker: bool = False

    def leave_out(self, reason: str, detail: str, *, fault: bool = False) -> None:
        self.skip = self.skip or Skip(self.place, reason, detail, fault)


def clock_seconds(hours: str | None, minutes: str, seconds: str) -> float:
    """Return the seconds for the parts of a time such as 01:02:03,500."""
    return round(3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", ".")), 6)


def cue_turns(cues: list[Cue], audio: File) -> tuple[list[SpeechTurn], list[Question]]:
    """Return the turns and any questions. A cue that is left out stays, with its `skip`, to cut the conversation."""
    before = 0.0
    for cue in cues:
        if not 0 <= cue.start < cue.end < math.inf:
            cue.leave_out("impossible segment", f"start={cue.start:g} s, end={cue.end:g} s", fault=True)
            cue.start = cue.end = before
        before = cue.start
        plain_lines = (_plain(_VOICE.sub(r"[\1]: ", line)) for line in cue.lines)
        cue.lines = list(filter(None, plain_lines))
    cues = _unrolled(sorted(cues, key=lambda cue: cue.start))
    questions = list(_take_speakers(cues))
    for cue in cues:
        text = join_text(cue.lines)
        if _SOUND.fullmatch(text):
            cue.leave_out("cue without speech", text[:60])
    _settle_overlaps([cue for cue in cues if not cue.skip])
    return _joined(cues, audio), questions


def join_text(texts: list[str]) -> str:
    """Join texts with a space, except in scripts that have none.

    >>> join_text(["good", "day", "你好", "世界"])
    'good day 你好世界'
    """
    spaced = ("" if _UNSPACED.match(a[-1:]) and _UNSPACED.match(b) else " " for a, b in pairwise(texts))
    return "".join(texts[:1]) + "".join(space + text for space, text in zip(spaced, texts[1:], strict=True))


def _plain(line: str) -> str:
    text = html.unescape(_MARKUP.sub("", line)) if ";" in line else _MARKUP.sub("", line)
    return " ".join(re.sub(r"<br ?/?>|\\[Nh]|[\u200e\u200f]", " ", text).split())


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


def _take_speakers(cues: list[Cue]) -> Iterator[Question]:
    """Move the speakers' tags from the cues' lines to their `speaker`, and ask about changes with no name."""
    spoken = [cue for cue in cues if cue.lines]
    openings = (_name_tag(_without_change(cue.lines[0])) for cue in spoken)
    names = [match[1] if match else "" for match in openings]
    counts = Counter(filter(None, names))
    # "Note: ..." is speech. Names are tags where most cues have one, or where they take turns from the first cue on.
    usual, count = counts.most_common(1)[0] if counts else ("", 0)
    opens_a_talk = len(counts) > 1 and bool(names[0])
    names_are_tags = counts.total() > max(1, len(spoken) / 2) or (opens_a_talk and count > 1)
    for cue in spoken:
        _take_tags(cue, counts, names_are_tags=names_are_tags)
    # Tags that come only where the speaker changes hold until the next.
    if not any(before.speaker and before.speaker == cue.speaker for before, cue in pairwise(spoken)):
        for before, cue in pairwise(spoken):
            cue.speaker = cue.speaker or ("" if cue.changes_speaker or before.skip else before.speaker)
    marked = next((cue for cue in spoken[1:] if cue.changes_speaker and not (cue.speaker or cue.skip)), None)
    if marked:
        fix = 'a new speaker has no name; tag cues as in [Ann]: ..., or accept it with speakers_per="recording"'
        yield Question(marked.place, UNNAMED_CHANGE, fix)
    if (count > 1 or opens_a_talk) and not (names_are_tags or usual.isupper()):
        for cue, name in zip(spoken, names, strict=True):
            if name and (opens_a_talk or counts[name] > 1) and not name.isupper():
                fix = f"if '{name}:' is a tag, write [{name}]:; if it is spoken, remove the colon"
                cue.skip = cue.skip or Invalid(cue.place, "transcript that holds speaker tags", fix)


def _take_tags(cue: Cue, names: Counter[str], *, names_are_tags: bool) -> None:
    """Take the tags from one cue. `names` are those that open the file's cues."""
    for number, line in enumerate(cue.lines):
        unmarked = _without_change(line)
        tag = _SURE_TAG.match(unmarked)
        name = None if tag else _name_tag(unmarked)
        if name:
            is_tag = names_are_tags or (name[1].isupper() and not unmarked.isupper())
            if is_tag and (number == 0 or name[1] in names or name[1].isupper()):
                tag = name
        speaker = next(filter(None, tag.groups())).strip() if tag else ""
        words = unmarked[tag.end() :] if tag else unmarked
        cue.lines[number] = words
        if number == 0:
            cue.speaker = cue.speaker or speaker
            cue.changes_speaker = unmarked != line
        is_new_voice = speaker != cue.speaker if tag else words != line
        if ">>" in words or _SURE_TAG.search(words) or (number > 0 and is_new_voice):
            cue.leave_out("several speakers in one cue", "there is no time for where one gives way to the other")
    cue.lines = list(filter(None, cue.lines))


def _without_change(line: str) -> str:
    """Return the line without a leading >> or dash, which marks a change of speaker."""
    mark = _CHANGE.match(line)
    return line[mark.end() :] if mark else line


def _name_tag(line: str) -> re.Match[str] | None:
    """Return the match for a leading `Ann:`. Several words that end in a lower-case one are a phrase, not a name."""
    match = _NAME_TAG.match(line)
    if match and " " in match[1] and match[1].split()[-1][0].islower():
        return None
    return match


def _settle_overlaps(cues: list[Cue]) -> None:
    """Trim slight overlaps, and leave out both cues of any other: each holds words that its text lacks."""
    overlaps = sum(before.end - cue.start > _SLACK for before, cue in pairwise(cues))
    # Automatic captions stay on the screen while the next line is spoken.
    lingering = overlaps > max(1, len(cues) / 2) and len({cue.speaker for cue in cues}) == 1
    for cue, second in zip(cues, cues[1:], strict=False):
        if cue.end - cue.start > 3 * MAX_TURN_SECONDS and second.end < cue.end:
            cue.leave_out("impossible segment", f"it ends at {cue.end:g} s, long after later cues", fault=True)
    latest: Cue | None = None  # the one that ends last so far
    for cue in (cue for cue in cues if not cue.skip):
        if latest and latest.end > cue.start:
            is_own = lingering or (cue.speaker and cue.speaker == latest.speaker and cue.end >= latest.end)
            if (is_own or latest.end - cue.start <= _SLACK) and cue.start > latest.start:
                latest.end = cue.start
            else:
                detail = f"two cues share the time from {cue.start:g} s to {min(cue.end, latest.end):g} s"
                latest.leave_out("overlapping speech", detail)
                cue.leave_out("overlapping speech", detail)
        latest = latest if latest and latest.end > cue.end else cue


def _joined(cues: list[Cue], audio: File) -> list[SpeechTurn]:
    """Return the turns. A sentence that runs over several cues is one turn."""
    runs: list[list[Cue]] = []
    for cue in cues:
        last = runs[-1][-1] if runs else None
        if (
            last
            and not (last.skip or cue.skip or cue.changes_speaker or _SENTENCE_END.search(last.lines[-1][-10:]))
            and cue.speaker == last.speaker
            and cue.start - last.end <= _MAX_PAUSE
            and cue.end - runs[-1][0].start <= MAX_TURN_SECONDS
        ):
            runs[-1].append(cue)
        else:
            runs.append([cue])

    def turn(run: list[Cue]) -> SpeechTurn:
        clip = Clip(audio.name, audio, start=run[0].start, end=run[-1].end)
        text = join_text([line for cue in run for line in cue.lines])
        fragments = [turn([cue]) for cue in run] if len(run) > 1 else []
        return SpeechTurn(run[0].speaker, text, clip, place=run[0].place, skip=run[0].skip, fragments=fragments)

    return list(map(turn, runs))
