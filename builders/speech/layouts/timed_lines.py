"""Text whose lines have times, as recognisers, diarizers and meeting programs write it. None of it is a standard."""

import math
import re
from itertools import takewhile
from typing import NamedTuple

from polycorpus.builders.formats.cue import TO_THE_END, Cue, clock_seconds
from polycorpus.builders.speech.transcripts.labels import is_like_a_name, opens_a_sentence, sure_label

_CLOCK = r"(?:\d{1,2}:)?\d{1,3}:[0-5]\d(?:[.,]\d{1,6})?(?!\d)"
_DECIMAL = r"\d{1,6}\.\d{1,20}"
_TIME = rf"(?:{_CLOCK}|\d{{1,6}}(?:[.,]\d{{1,20}})?)"
_TO = r" *(?:-+>|[-–—~→]|to|,) *"
_NAME = r"(?P<speaker>[^\s\d\[(][^\t:]{0,59}?|\[[^\[\]]{1,60}\])"
_TEXT = r"(?:[ \t]*+[:|–-](?=\s|$))?(?:[ \t]++|(?<=[\]):])|$)(?P<text>.*)"


class Form(NamedTuple):
    pattern: re.Pattern[str]
    is_sure: bool  # one such line is enough, since no sentence begins like it


def _form(pattern: str, *, is_sure: bool = True) -> Form:
    return Form(re.compile(pattern), is_sure)


_FORMS = (
    # [00:01.000 --> 00:02.500] of Whisper and whisper.cpp, and [1.00s -> 2.50s] of faster-whisper
    _form(rf"[\[(] *(?=\d+[:.s])(?P<start>{_TIME})s?{_TO}(?P<end>{_TIME})s? *[\])]{_TEXT}"),
    # Audacity's labels
    _form(r"(?P<start>\d+[.,]\d+)\t(?P<end>\d+[.,]\d+)\t(?P<text>.*)"),
    # 0.00 3.00 SPEAKER_01 of pyannote-whisper
    _form(rf"(?P<start>{_DECIMAL})s?(?:{_TO}| +)(?P<end>{_DECIMAL})s?(?=[ :|]+\[?(?i:speaker)){_TEXT}"),
    _form(rf"start=(?P<start>{_TIME})s,? (?:stop|end)=(?P<end>{_TIME})s,? (?:speaker_(?=SPEAKER))?(?P<text>.*)"),
    _form(rf"(?i)start: (?P<start>{_TIME})s?,? end: (?P<end>{_TIME})s?,?(?: text:)? (?P<text>.*)"),
    _form(rf"\[(?P<start>{_DECIMAL}):(?P<end>{_DECIMAL})\]{_TEXT}"),
    _form(rf"(?P<start>{_DECIMAL})([,;|])(?P<end>{_DECIMAL})\2(?P<text>[^\d|\"][^|]*)", is_sure=False),
    _form(rf"(?P<start>{_TIME})s? *-+> *(?P<end>{_TIME})s?{_TEXT}"),
    _form(rf"(?=\d+:\d\d[:.]\d)(?P<start>{_CLOCK})(?:{_TO}|\s+)(?P<end>{_CLOCK}){_TEXT}"),
    _form(rf"(?P<start>{_CLOCK}|{_DECIMAL})s?(?:{_TO}|\s+)(?P<end>{_CLOCK}|{_DECIMAL})s?{_TEXT}", is_sure=False),
    _form(rf"\[(?P<start>\d{{1,3}}) ?- ?(?P<end>\d{{1,3}})\]{_TEXT}", is_sure=False),
    _form(rf"(?P<start>{_TIME})s *[-–] *(?P<end>{_TIME})s{_TEXT}", is_sure=False),
    # Ann [1.0 - 2.5]: ...
    _form(rf"{_NAME}:? *[\[(] *(?=\d+[:.s])(?P<start>{_TIME})s?{_TO}(?P<end>{_TIME})s? *[\])]{_TEXT}", is_sure=False),
    _form(rf"{_NAME}:?\s+(?P<start>{_CLOCK}|{_DECIMAL})s?(?:{_TO}|\s+)(?P<end>{_TIME})s?{_TEXT}", is_sure=False),
    # The rest have only a start. [00:01] of LRC and others; `Ann  0:01` of Otter, Teams and Zoom; Rev's `Ann (00:01):`
    _form(rf"[\[(](?P<start>{_CLOCK})[\])]{_TEXT}", is_sure=False),
    _form(rf"(?:{_NAME}\s+)?(?P<start>{_CLOCK})(?P<text>)", is_sure=False),
    _form(rf"{_NAME}:? *[\[(](?P<start>{_CLOCK})[\])]{_TEXT}", is_sure=False),
    _form(rf"{_NAME}\s+(?=\d+:\d\d:)(?P<start>{_CLOCK}){_TEXT}", is_sure=False),
    _form(rf"(?P<start>{_CLOCK}){_TEXT}", is_sure=False),
)
_TRACK = re.compile(r"\A(?:[A-Z]{1,2}|\d+|_) (?=SPEAKER_\d)")  # pyannote's name for a segment
_UTTERANCE_ID = re.compile(r"\S{8,}[-_]\d{4,}")
_HAS_TIME = re.compile(r"\d[:.,s]\d|\ds|\d ?- ?\d+\]")
_NUMBER = r"(\d++(?:[hms:.]\d++){0,3}+)(?:m?s)?"
_TWO_NUMBERS = re.compile(rf"\W{{0,3}}{_NUMBER}(?!\. )\W{{1,6}}{_NUMBER}\W++(?P<letter>.)")
# What may fill a column of speakers between the times and the words. All but the first need a sentence after them.
_SPEAKER_CELL = re.compile(
    r"(?i:(?:speaker|spkr?)[_-]?\d{1,3})[ ,;|:]+"
    r"|(?:[A-H]|S?\d{1,2}|None|UNKNOWN) +(?=[A-Z][a-z']|I |[\u3040-\ud7a3])"
    r"|[A-Z][\w.'-]{0,20}(?: [A-Z\d][\w.'-]{0,20})?[,;](?=[A-Z\"])"
)
_NOT_SPOKEN = re.compile(
    r"Transcribed by https?://\S+|\\\t.*|[=_*-]{3,}|.{1,60} (?:started|stopped) transcription"
    r"|(?:whisper|ggml|output)_[a-z_]+ ?: .*"  # the log of whisper.cpp
)
_MOST_HEADING_LINES = 12  # such as a title, a date, and Otter's keywords


def line_cues(text: str, name: str) -> list[Cue]:
    """Return the cues, or nothing if the lines have no times. A line without times goes on with the cue before it."""
    if not _HAS_TIME.search(text):
        return []
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line and not _NOT_SPOKEN.fullmatch(line)]
    form = _form_of([line for _, line in lines])
    if form is None:
        return []
    cues: list[Cue] = []
    for number, line in lines:
        match = _match(form, line)
        if match:
            cues.append(_cue(match, f"{name}:{number}"))
        elif cues and any(_match(other, line) for other in _FORMS if other.is_sure):
            cues.append(Cue(f"{name}:{number}", math.nan, math.nan))
            cues[-1].leave_out("malformed cue", "its times are not written like those of the other lines", fault=True)
        elif cues:
            cues[-1].lines.append(line)
    if "end" not in form.pattern.groupindex:
        _end_at_next_start(cues)
    _take_speaker_column(cues)
    return cues


def opens_with_ranges(lines: list[str]) -> bool:
    """Return whether each of several lines opens with two rising numbers, which are times in whatever unit.

    >>> opens_with_ranges(["(0, 3, 'Hi.')", "(4, 7, 'Bye.')"]), opens_with_ranges(["1,000 came", "2,000 left"])
    (True, False)
    """
    if len(lines) < 2:
        return False
    previous: list[int] = []
    for line in lines:
        numbers = _TWO_NUMBERS.match(line[:200])
        if numbers is None:
            return False
        start, end = ([int(part) for part in re.findall(r"\d+", number)] for number in numbers.group(1, 2))
        may_be_said = not previous and any(start) and (numbers["letter"].islower() or numbers["letter"].isdigit())
        if may_be_said or not previous <= start < end:  # as in "1914-1918 was"
            return False
        previous = start
    return True


def _take_speaker_column(cues: list[Cue]) -> None:
    """Move the first word of each cue to its `speaker`, if in every cue that word is like a speaker's cell."""
    spoken = [cue for cue in cues if cue.lines and cue.lines[0]]
    if len(spoken) < 2 or any(cue.speaker for cue in spoken):
        return
    cells = list(takewhile(bool, (_SPEAKER_CELL.match(cue.lines[0]) for cue in spoken)))
    names = {cell[0].strip(" ,;|:") for cell in cells if cell}
    if len(cells) < len(spoken) or names == {"A"} or any(map(opens_a_sentence, names)):
        return
    for cue, cell in zip(spoken, filter(None, cells), strict=True):
        cue.speaker, cue.lines[0] = cell[0].strip(" ,;|:"), cue.lines[0][cell.end() :]


def _form_of(lines: list[str]) -> Form | None:
    """Return the form that most of the first lines have. It must be there from the top, or from below a heading."""
    head = [line for line in lines[: 5 * _MOST_HEADING_LINES] if _HAS_TIME.search(line)]
    best, most = None, 0
    for form in _FORMS:
        matches = list(filter(None, (_match(form, line) for line in head)))
        if len(matches) <= most or matches[0].string not in lines[:_MOST_HEADING_LINES]:
            continue
        if form.is_sure or (not _may_be_spoken(matches[0]) and (len(matches) > 1 or _is_sure_alone(matches[0], lines))):
            best, most = form, len(matches)
    return best


def _may_be_spoken(first: re.Match[str]) -> bool:
    """Return whether a file's first time is more like a time of day or a verse, as in `John 3:16`."""
    before = first.string[: first.start("start")]
    return bool(re.fullmatch(r"[1-9]\d?:\d\d", first["start"])) and not before.endswith(("  ", "\t", "[", "("))


def _is_sure_alone(match: re.Match[str], lines: list[str]) -> bool:
    """Return whether a file's only time opens it, and is a heading, has a label, or is as in `0.0s - 3.0s`."""
    if match.string != lines[0]:
        return False
    if "end" in match.groupdict() and re.match(r"00:|[\d.]+s\b", match.string):
        return True
    return sure_label(f"{_speaker(match)}:") is not None or (not match["text"] and len(lines) > 1)


def _match(form: Form, line: str) -> re.Match[str] | None:
    match = form.pattern.fullmatch(line)
    if match and not form.is_sure and _speaker(match) and not is_like_a_name(_speaker(match)):
        is_heading = not match["text"] and bool(re.search(r"(?:  |\t|\] )[\d:.]+$", line))
        return match if is_heading else None
    return match


def _speaker(match: re.Match[str]) -> str:
    return (match.groupdict().get("speaker") or "").strip("[] ")


def _cue(match: re.Match[str], place: str) -> Cue:
    end = match.groupdict().get("end")
    *cells, text = match["text"].split("\t")  # such as a speaker and a gender
    text = _TRACK.sub("", text)
    speaker = _speaker(match) or next(iter(cells), "").strip("[]: ")
    if _UTTERANCE_ID.fullmatch(speaker):
        speaker = ""
    return Cue(place, seconds_of(match["start"]), seconds_of(end) if end else TO_THE_END, [text], speaker)


def seconds_of(time: str) -> float:
    """Return the seconds of `62.5`, `62,5` or `1:02.5`. Raises `ValueError` for anything else."""
    *larger, seconds = time.strip().split(":")
    if len(larger) > 2:
        raise ValueError(f"{time!r} has too many parts")
    hours, minutes = ["0", "0", *larger][-2:]
    return clock_seconds(hours, minutes, seconds)


def _end_at_next_start(cues: list[Cue]) -> None:
    """End each cue where a later one starts. Those that start in the same second then overlap, and are reported."""
    start = end = TO_THE_END
    for cue in reversed(cues):
        if cue.start != start and not cue.skip:
            start, end = cue.start, start
        cue.end = end
