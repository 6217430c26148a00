"""From the cues of subtitles, or a recogniser's segments, to turns."""

import math
import re
from itertools import pairwise

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.cue import SEVERAL_SPEAKERS, TO_THE_END, Cue
from polycorpus.builders.formats.cue_text import is_credit, plain_line, without_repeats
from polycorpus.builders.speech.cue_speakers import take_speakers
from polycorpus.builders.speech.transcripts.conventions import UNSPACED
from polycorpus.builders.speech.transcripts.markup import TranscriptCleaner
from polycorpus.builders.speech.transcripts.rate import RATE_REASON, is_too_fast
from polycorpus.builders.speech.turns import Clip, SpeechTurn
from polycorpus.reports import Invalid, Question
from polycorpus.rows.sound_words import names_sound

MAX_TURN_SECONDS = 20.0  # up to which fragments are joined; Whisper hears 30
_MAX_PAUSE = 0.6  # inside a turn
_SLACK = 0.25  # seconds by which cues may overlap without their speech doing so
_SPARE_LETTERS = 10  # that a cue may have beyond what can be said in its time

_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s++([^<>]*+)>", re.IGNORECASE)
_SPEAKER_TURN = "[SPEAKER_TURN]"  # whisper.cpp ends a segment with it where another speaker follows
_SOUND = re.compile(r"(?:\[[^\[\]]*\]|\([^()]*\)|\*[^*]*\*|[♪♫\s.-])*+")
_NOT_LATIN = re.compile(r"[^\W\x00-\u036f\u1e00-\u1eff]")
_SENTENCE_END = re.compile(r"(?:(?<!\.\.)\.|[!?。！？؟।])[\"'”’»)\]」]*$")


def cue_turns(
    cues: list[Cue], audio: File, cleaner: TranscriptCleaner | None
) -> tuple[list[SpeechTurn], list[Question]]:
    """Return the turns and any questions. A cue that is left out stays, with its `skip`, to cut the conversation.

    Args:
        cues: As they were read.
        audio: Their recording.
        cleaner: Cleans and checks each cue's text. With None, only styling and speakers' labels are taken out.
    """
    before = 0.0
    for cue in cues:
        if not 0 <= cue.start < cue.end < math.inf:
            cue.leave_out("impossible segment", f"start={cue.start:g} s, end={cue.end:g} s", fault=True)
            cue.start = cue.end = before
        before = cue.start
        plain_lines = (plain_line(_VOICE.sub(r"[\1]: ", line)) for line in cue.lines)
        cue.lines = _whole_brackets(list(filter(None, plain_lines)))
    cues = without_repeats(cues)
    for cue in cues:
        if is_credit(join_text(cue.lines)):
            cue.leave_out("cue without speech", f"it is a credit: {cue.lines[0][:60]}")
            cue.lines = []
    questions = list(take_speakers(cues))
    for cue, following in pairwise(cues):
        following.changes_speaker |= bool(cue.lines) and cue.lines[-1].endswith(_SPEAKER_TURN)
    is_in_capitals = sum("".join(cue.lines).isupper() for cue in cues) > len(cues) / 2
    for cue in cues:
        _clean(cue, cleaner, is_in_capitals=is_in_capitals)
    _settle_overlaps([cue for cue in cues if not cue.skip or cue.skip.reason == SEVERAL_SPEAKERS])
    if cleaner:
        _check_languages(cues)
        for cue in cues:
            _check(cue, cleaner)
    return _joined(cues, audio), questions


def _clean(cue: Cue, cleaner: TranscriptCleaner | None, *, is_in_capitals: bool) -> None:
    """Take the descriptions and the markup out of a cue, and leave the cue out if it has no words."""
    written = join_text(cue.lines)
    if cleaner:
        if not is_in_capitals:  # some broadcasters describe a sound in capitals alone, as in DOOR SLAMS
            cue.lines = [
                line for line in cue.lines if not (line.isupper() and line[-1].isalpha() and names_sound(line))
            ]
        cue.lines = list(filter(None, (cleaner.clean(line, is_caption=True) for line in cue.lines)))
    if _SOUND.fullmatch(join_text(cue.lines)):
        cue.leave_out("cue without speech", written[:60])


def _check(cue: Cue, cleaner: TranscriptCleaner) -> None:
    """Leave out a cue that fails validation, so that it does not take the rest of its sentence along."""
    if cue.skip:
        return
    text, seconds = join_text(cue.lines), cue.end - cue.start
    problem = cleaner.problem(text)
    if problem:
        cue.skip = problem.as_skip(cue.place)
    elif is_too_fast(text, seconds, _SPARE_LETTERS) and (" " in text or UNSPACED.search(text)):
        cue.skip = Invalid(cue.place, RATE_REASON, f"{len(text):,} characters in {seconds:.2f} s; check its times")


def _check_languages(cues: list[Cue]) -> None:
    """Leave out the cues of a file that has most of its lines with a translation in another script below them."""
    spoken = [cue for cue in cues if not cue.skip]
    bilingual = [cue for cue in spoken if len({bool(_NOT_LATIN.search(line)) for line in cue.lines}) > 1]
    if len(bilingual) > max(1, len(spoken) / 2):
        for cue in bilingual:
            cue.skip = Invalid(cue.place, "subtitles in two languages at once", "keep only the lines that are spoken")


def _whole_brackets(lines: list[str]) -> list[str]:
    """Return the lines, with a description that runs over two of them on one."""
    if len(lines) > 1 and any(line.count("[") > line.count("]") or line.count("(") > line.count(")") for line in lines):
        return re.sub(r"[\[(][^\[\]()]{0,200}[\])]", lambda tag: tag[0].replace("\n", " "), "\n".join(lines)).split(
            "\n"
        )
    return lines


def join_text(texts: list[str]) -> str:
    """Join texts with a space, except in scripts that have none.

    >>> join_text(["good", "day", "你好", "世界"])
    'good day 你好世界'
    """
    spaced = ("" if UNSPACED.match(a[-1:]) and UNSPACED.match(b) else " " for a, b in pairwise(texts))
    return "".join(texts[:1]) + "".join(space + text for space, text in zip(spaced, texts[1:], strict=True))


def _settle_overlaps(cues: list[Cue]) -> None:
    """Trim slight overlaps, and leave out both cues of any other: each holds words that its text lacks."""
    overlaps = sum(before.end - cue.start > _SLACK for before, cue in pairwise(cues))
    # Automatic captions stay on the screen while the next line is spoken.
    lingering = overlaps > max(1, len(cues) / 2) and len({cue.speaker for cue in cues}) == 1
    for cue, second in zip(cues, cues[1:], strict=False):
        if cue.end - cue.start > 3 * MAX_TURN_SECONDS and second.end < cue.end:
            cue.leave_out("impossible segment", f"it ends at {cue.end:g} s, long after later cues", fault=True)
    latest: Cue | None = None  # the one that ends last so far
    for cue in (cue for cue in cues if not (cue.skip and cue.skip.fault)):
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
        clip = Clip(audio.name, audio, start=run[0].start, end=None if run[-1].end == TO_THE_END else run[-1].end)
        text = join_text([line for cue in run for line in cue.lines])
        fragments = [turn([cue]) for cue in run] if len(run) > 1 else []
        return SpeechTurn(run[0].speaker, text, clip, place=run[0].place, skip=run[0].skip, fragments=fragments)

    return list(map(turn, runs))
