"""Whether anyone could say a transcript in the time of its clip."""

import re

RATE_REASON = "impossible rate of speech"

_MOST_LETTERS_A_SECOND = 45  # read speech has about 13, and the fastest talkers on record about this many
_SPARE_LETTERS = 30  # a short clip may be cut tightly
_LONG_SECONDS = 60
_FEWEST_LETTERS_A_SECOND = 0.25  # in a long clip: three words a minute
_LETTERS_A_SYLLABLE = 2.5
_NOT_LETTERS = re.compile(r"<[^<>]{1,40}>|[\W_]+")  # this takes out combining marks too
_SYLLABLES = re.compile("[\u1200-\u137f\u13a0-\u167f\u3040-\u30ff\u3400-\u9fff\ua000-\ua48f\uac00-\ud7a3]")


def letter_count(text: str) -> float:
    """Return about how many letters of an alphabet a text is worth. Chinese and some others write whole syllables.

    >>> letter_count("Ni hao!"), letter_count("你好！")
    (5.0, 5.0)
    """
    letters = _NOT_LETTERS.sub("", text)
    return len(letters) + (_LETTERS_A_SYLLABLE - 1) * len(_SYLLABLES.findall(letters))


def is_too_fast(text: str, seconds: float, spare_letters: int = _SPARE_LETTERS) -> bool:
    """Return whether nobody could say so much in so few seconds."""
    most = _MOST_LETTERS_A_SECOND * seconds + spare_letters
    return len(text) * _LETTERS_A_SYLLABLE > most and letter_count(text) > most


def impossible_rate(text: str, seconds: float) -> tuple[str, str] | None:
    """Return the reason for which a text cannot be the transcript of a clip of this length, and its detail."""
    is_too_slow = seconds > _LONG_SECONDS and 0 < letter_count(text) < _FEWEST_LETTERS_A_SECOND * seconds
    if not (is_too_slow or is_too_fast(text, seconds)):
        return None
    fix = "check its times and its text, or keep it with validate_clips=False"
    return RATE_REASON, f"{len(text):,} characters in {seconds:.2f} s; {fix}"
