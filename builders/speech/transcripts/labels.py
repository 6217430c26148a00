"""Speakers' labels in a transcript, such as `SPEAKER_00:`, `[Ann]:` and `Ann Lee:`."""

import re
from typing import NamedTuple

from polycorpus.rows.sound_words import word_set

_NUMBERED = (
    r"(?:(?i:speaker|spkr?|sprecher|locuteur|hablante)(?:[ _-]?\d{1,3}|[ _][A-Z?])|(?:说话人|发言人|話者) ?\d{1,3})"
)
_SURE = (
    rf"\[([^\[\]]{{1,200}})\] ?: *|\[\[([^\[\]]{{1,60}})\]\] *|[\[(<]({_NUMBERED})[\])>]:? *|\b({_NUMBERED}) ?[:：]\s*"
    r"|\b(SPEAKER_\d\d)\b[ |,;-]*|\*([A-Z][A-Z\d]{1,6}):\s+|<v(?:\.[\w.]{1,40})? ([^<>]{1,200})>\s*"
    rf"|\A({_NUMBERED}) [-–|] |\*\*([^*:]{{1,60}})(?::\*\*|\*\*:) *"
)
SURE_LABEL = re.compile(_SURE)
_OPENING = re.compile(r"([^\s:：\[\]<>\"“«][^:：\[\]<>\"“«!?]{0,59}?)(?::\s+|:(?=[A-Z][a-z]|[\u3040-\ud7a3])|:\Z|：)")
_LATER_NAME = re.compile(r"(?:\n|[.!?…] |[。！？])([^\W\d][\w.'-]{0,20}(?: [A-Z\d][\w.'-]{0,20})?)(?:: |：)")
_LATER_WORD = re.compile(r"(?<=[\s。！？])([^\W\da-z][\w.'-]{0,20}(?: \d{1,2})?)(?:: |：)")
_OTHER_MARKS = re.compile(r"\[S\d\]|(?<!>)>>+ ?(?=[A-Z])")
_ROLES = word_set(
    """
    a b interviewer interviewee agent customer caller operator host guest moderator narrator doctor patient
    man woman user assistant participant respondent speaker 客服 客户 主持人
    """
)
# These open a spoken sentence with a colon.
_SPOKEN = word_set(
    """
    note warning caution attention question answer quote example remember tip hint important reminder update news
    breaking first second third finally step chapter part lesson rule fact problem solution result conclusion summary
    dear listen look yes no well ok okay again now so then also ps edit error subject title source moral ingredients
    hinweis achtung frage antwort beispiel merke remarque exemple nota ejemplo pregunta respuesta 注意 例如 比如
    """
)
_PARTICLES = word_set("van von de der den da di du del la le bin al el")


class Label(NamedTuple):
    name: str
    end: int  # where the words begin


def sure_label(text: str) -> Label | None:
    """Return the label that opens a text, if its form shows that it is one."""
    match = SURE_LABEL.match(text)
    return Label(match[match.lastindex or 0].strip(), match.end()) if match else None


def opening(text: str) -> Label | None:
    """Return the few words before a text's first colon. They are a name in `Ann: Hi`, and speech in `Note: go`."""
    match = _OPENING.match(text)
    return Label(match[1].strip(), match.end()) if match else None


def is_like_a_name(words: str) -> bool:
    """Return whether some words could be what a person is called in a script, or calls themselves in a call.

    >>> [is_like_a_name(each) for each in ("Bo Kim (he/him)", "jdoe", "Cy's iPhone", "Note", "He said")]
    [True, True, True, False, False]
    """
    parts = re.sub(r"\([^()]*\)", "", words).split()
    if not 0 < len(parts) <= 5 or opens_a_sentence(words) or words.isdigit():
        return False
    if len(parts) == 1:
        is_unspaced_phrase = words.lower() == words.upper() and (len(words) > 8 or words.endswith(("说", "道", "是")))
        return not is_unspaced_phrase
    return all(not part.islower() or part in _PARTICLES for part in parts)


def name_label(text: str) -> Label | None:
    """Return the opening of a text, if it is like a name. Only other texts can tell whether it is one."""
    label = opening(text)
    return label if label and is_like_a_name(label.name) else None


def opens_a_sentence(words: str) -> bool:
    """Return whether the words before a colon are spoken ones, such as `Note` or `Step 2`."""
    return words.split()[0].lower().strip(",") in _SPOKEN


def is_evident(name: str) -> bool:
    """Return whether a name is a label wherever it stands: a role, or a name in capitals, as in `MAN (on phone)`."""
    bare = name.partition("(")[0].strip().rstrip(" #0123456789")
    return bare.lower() in _ROLES or (bare.isupper() and len(bare) > 1 and is_like_a_name(bare))


def later_names(text: str) -> list[str]:
    """Return what is like a name before a colon, at the start of each sentence but the first."""
    return [name for name in _LATER_NAME.findall(text) if is_like_a_name(name)]


def has_later_label(text: str) -> bool:
    """Return whether another speaker may take over in the words that follow a label."""
    return bool(SURE_LABEL.search(text)) or any(map(is_like_a_name, _LATER_WORD.findall(text)))


def find_label(text: str) -> str:
    """Return a speaker's label that is left in a text, or "" if there seems to be none."""
    match = SURE_LABEL.search(text) or _OTHER_MARKS.search(text)
    if match and not (match[0].startswith(">>") and "<<" in text):
        return match[0].strip()
    label = name_label(text)
    later = [name for name in later_names(text) if not name.islower() or is_evident(name)]
    if label:
        is_dialogue = bool(later) or (label.name[0].isupper() and has_later_label(text[label.end :]))
        if is_dialogue or (is_evident(label.name) and not (text.isupper() or _goes_on(label, text))):
            return text[: label.end].strip()
    return next((f"{name}:" for name in later if is_evident(name) and not text.isupper()), "")


def _goes_on(label: Label, text: str) -> bool:
    """Return whether an acronym opens a sentence, as in `NASA: an agency`."""
    return label.name.lower() not in _ROLES and text[label.end : label.end + 1].islower()
