"""Who speaks in each cue, by the labels and the marks of change in its lines."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from polycorpus.builders.formats.cue import SEVERAL_SPEAKERS, Cue
from polycorpus.builders.speech.transcripts import labels
from polycorpus.builders.speech.transcripts.conventions import UNSPACED
from polycorpus.reports import Invalid, Question
from polycorpus.rows.sound_words import mentions_sound

UNNAMED_CHANGE = "a change of speaker with no name"

_CHANGE = re.compile(r">>+\s*|[-–—‐]\s*(?=[^\d\s-])")
_LATER_DASH = re.compile(r"[.!?…] +[-–—] ?[^\W\d]")
_BRACKETED = re.compile(r"[\[(（【]([^\[\]()（）【】]{1,40})[\])）】]\s*")
_NEARLY_ALL = 0.9


def take_speakers(cues: list[Cue]) -> Iterator[Question]:
    """Move the speakers' labels from the cues' lines to their `speaker`, and ask about changes with no name."""
    spoken = [cue for cue in cues if cue.lines]
    _take_headings(spoken)
    openings = [labels.opening(_parts(cue.lines[0])[1]) for cue in spoken]
    names = _names([label.name if label else "" for label in openings])
    counts = Counter(filter(None, names))
    # "Ann: ..." may be speech. Names are labels where most cues have one, or where they take turns from the first on.
    usual, count = counts.most_common(1)[0] if counts else ("", 0)
    opens_a_talk = len(counts) > 1 and bool(names[0])
    is_scripted = [bool(name) and _is_scripted(cue.lines[0]) for cue, name in zip(spoken, names, strict=True)]
    names_are_labels = counts.total() > max(1, len(spoken) / 2) or (opens_a_talk and count > 1)
    names_are_labels |= bool(spoken) and is_scripted[0] and " " in names[0]  # a full name opens the file
    for cue in spoken:
        _take_labels(cue, counts if names_are_labels else Counter())
    # Labels that come only where the speaker changes hold until the next.
    if not any(before.speaker and before.speaker == cue.speaker for before, cue in pairwise(spoken)):
        for before, cue in pairwise(spoken):
            cue.speaker = cue.speaker or ("" if cue.changes_speaker or before.skip else before.speaker)
    marked = next((cue for cue in spoken[1:] if cue.changes_speaker and not (cue.speaker or cue.skip)), None)
    if marked:
        fix = 'a new speaker has no name; tag cues as in [Ann]: ..., or accept it with speakers_per="recording"'
        yield Question(marked.place, UNNAMED_CHANGE, fix)
    for cue, name, may_be_label in zip(spoken, names, is_scripted, strict=True):
        is_left = bool(name) and not names_are_labels and name != cue.speaker and not labels.is_evident(name)
        if is_left and (opens_a_talk or counts[name] > 1 or may_be_label):
            fix = f"if '{name}:' is a tag, write [{name}]:; if it is spoken, remove the colon"
            cue.skip = cue.skip or Invalid(cue.place, "transcript that holds speaker tags", fix)


def _is_scripted(line: str) -> bool:
    """Return whether a name opens a line and a new sentence follows, as in `Ann: Go.` but not `Paris: a city`."""
    words = _parts(line)[1]
    label = labels.name_label(words)
    if label is None or label.name[0].islower():
        return False
    if UNSPACED.match(label.name):
        return len(label.name) <= 3
    return bool(re.match(r"[^\W\d]{2}", words[label.end :])) and words[label.end].isupper()


def _take_headings(cues: list[Cue]) -> None:
    """Take the names that most cues have in brackets before their words, or that all have on a line above them."""
    bracketed = [(cue, _BRACKETED.match(cue.lines[0])) for cue in cues]
    named = [
        (cue, match)
        for cue, match in bracketed
        if match and _is_heading(match[1]) and not labels.sure_label(match.string)
    ]
    if len(named) > max(1, len(cues) / 2):
        for cue, match in named:
            cue.lines[0] = f"[{match[1]}]: {cue.lines[0][match.end() :]}"
    elif len(cues) > 1 and all(len(cue.lines) > 1 and _is_heading(cue.lines[0]) for cue in cues):
        headings = {cue.lines[0] for cue in cues}
        if len(headings) < len(cues) or all(" " in heading and heading.istitle() for heading in headings):
            for cue in cues:
                cue.speaker = cue.speaker or cue.lines.pop(0)


def _is_heading(words: str) -> bool:
    is_name = labels.is_like_a_name(words) and not (words.islower() or mentions_sound(words))
    return is_name and not words.endswith((*".,!?:。，！？", "]"))


def _names(openings: list[str]) -> list[str]:
    """Return each cue's opening if it may be a name, and else "". In a call, people give themselves any name."""
    counts = Counter(filter(None, openings))
    names = {words for words in counts if labels.is_like_a_name(words)}
    recurring = {words for words, count in counts.items() if count > 1 and not labels.opens_a_sentence(words)}
    if (names or recurring) and counts.total() >= _NEARLY_ALL * len(openings):
        return openings
    if sum(counts[words] for words in names | recurring) > len(openings) / 2:
        names |= recurring
    return [words if words in names else "" for words in openings]


def _take_labels(cue: Cue, names: Counter[str]) -> None:
    """Take the labels from one cue. `names` are those that are known to be labels in its file."""
    has_words = False
    for number, line in enumerate(cue.lines):
        marks, words = _parts(line)
        label = labels.sure_label(words) or _name_label(words, names, follows_arrows=">>" in marks)
        is_change = bool(_CHANGE.search(_BRACKETED.sub("", marks) + words[:1]))
        sounds = " ".join(match[0] for match in _BRACKETED.finditer(marks))
        words = words[label.end :] if label else words
        cue.lines[number] = f"{sounds} {words}".strip()
        if not has_words:
            cue.speaker = cue.speaker or (label.name if label else "")
            cue.changes_speaker |= is_change
        is_new_voice = label.name != cue.speaker if label else is_change
        if (has_words and words and is_new_voice) or _has_later_voice(words, names, is_change=is_change):
            cue.leave_out(SEVERAL_SPEAKERS, "there is no time for where one gives way to the other")
        has_words |= bool(_BRACKETED.sub("", words).strip())
    cue.lines = list(filter(None, cue.lines))


def _has_later_voice(words: str, names: Counter[str], *, is_change: bool) -> bool:
    """Return whether another speaker takes over inside a line. A dash shows it only if the line began with one."""
    if labels.SURE_LABEL.search(words) or (">>" in words and "<<" not in words):
        return True
    if is_change and _LATER_DASH.search(words):
        return True
    return any(name in names or labels.is_evident(name) for name in labels.later_names(words))


def _name_label(words: str, names: Counter[str], *, follows_arrows: bool) -> labels.Label | None:
    label = labels.opening(words)
    if label is None or label.name in names:
        return label
    return label if labels.is_like_a_name(label.name) and (follows_arrows or labels.is_evident(label.name)) else None


def _parts(line: str) -> tuple[str, str]:
    """Return the marks of change and the descriptions of sounds that open a line, and the rest of it."""
    place = 0
    while labels.sure_label(line[place : place + 250]) is None:
        sound = _BRACKETED.match(line, place)
        mark = sound if sound and mentions_sound(sound[1]) else _CHANGE.match(line, place)
        if mark is None:
            break
        place = mark.end()
    return line[:place], line[place:]
