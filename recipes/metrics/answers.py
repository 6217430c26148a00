"""Metrics of short answers: exact match, VQA accuracy, ANLS and choice accuracy."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from rapidfuzz.distance import Levenshtein

from polycorpus.recipes.metrics.base import Example, Measurement, Metric, mean_of

_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS)}
_ARTICLES = frozenset({"a", "an", "the"})
_ENDS = " .,;:!?\"'`*“”‘’。！？"
_LEADING = re.compile(r"^(?:[\s\"'`*“‘]|\.(?!\d))+")

_VQA_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_VQA_ANNOTATORS = 3  # who must agree with an answer for it to be wholly right
# The words to which VQA's evaluation gives back a missing apostrophe.
_CONTRACTIONS = """
ain't aren't can't could've couldn't didn't doesn't don't hadn't hasn't haven't he'd he's how'd how'll how's isn't it'd
it'll ma'am mightn't might've mustn't must've needn't not've o'clock oughtn't shan't should've shouldn't somebody'd
somebody'll somebody's someone'd someone'll someone's something'd something'll that's there'd there're there's they'd
they'll they're they've 'twas wasn't we've weren't what'll what're what's what've when's where'd where's where've who'd
who'll who's who've why'll why're why's won't would've wouldn't y'all you'd you'll you're you've
"""
_WITH_APOSTROPHE = {word.replace("'", ""): word for word in _CONTRACTIONS.split()}

_ANLS_THRESHOLD = 0.5

_CHOICE_MARK = re.compile(r"(?<!\S)\(?([A-Z])[.):]\s")
_LEADING_LETTER = re.compile(r"[\s*(\[]*(?:([A-Z])(?:[.):,\]*](?![A-Za-z]\.)|[ \t]*(?:\n|$))|([a-z])[.)\]]?\s*$)")
_NAMED_LETTER = re.compile(r"(?i:answer|option|choice)(?: is)?[\s:*(\[]+([A-Z])(?![\w'’])(?! [a-z])")


def normalise_answer(text: str) -> str:
    """Return an answer without its letter case, articles and outer punctuation, and with digits for small numbers.

    >>> [normalise_answer(text) for text in ("Two.", "The  red car", "A", "-1.5", ".5", "?")]
    ['2', 'red car', 'a', '-1.5', '.5', '?']
    """
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())
    words = (_LEADING.sub("", folded).rstrip(_ENDS) or folded).split()
    # The last word is no article: "vitamin A" is not "vitamin".
    kept = [word for word in words[:-1] if word not in _ARTICLES] + words[-1:]
    return " ".join(_DIGITS.get(word, word) for word in kept)


def exact_match(example: Example) -> float:
    return float(normalise_answer(example.prediction) in map(normalise_answer, example.references))


def vqa_accuracy(example: Example) -> float:
    """Return min(1, annotators who agree / 3), as a mean over each way to leave one annotator out.

    With too few annotators for that to reach 1, any of their answers is right.
    """
    prediction = _vqa_form(example.prediction)
    agrees = np.array([_vqa_form(answer) == prediction for answer in example.references], int)
    if len(agrees) <= _VQA_ANNOTATORS:
        return float(agrees.any())
    return float(np.minimum(1, (agrees.sum() - agrees) / _VQA_ANNOTATORS).mean())


def _vqa_form(answer: str) -> str:
    text = " ".join(answer.split())
    has_thousands = re.search(r"\d,\d", text)
    replacements = {
        ord(mark): "" if has_thousands or f"{mark} " in text or f" {mark}" in text else " " for mark in _VQA_PUNCTUATION
    }
    words = re.sub(r"\.(?!\d)", "", text.translate(replacements)).lower().split()
    numbered = ("0" if word == "none" else _DIGITS.get(word, word) for word in words)
    return " ".join(_WITH_APOSTROPHE.get(word, word) for word in numbered if word not in _ARTICLES)


def anls(example: Example) -> float:
    """Return the Levenshtein similarity to the closest answer, or 0 where half of the characters or more differ."""
    prediction, *answers = (" ".join(text.lower().split()) for text in (example.prediction, *example.references))
    distance = min(Levenshtein.normalized_distance(prediction, answer) for answer in answers)
    return 1 - distance if distance < _ANLS_THRESHOLD else 0.0


def listed_choices(question: str) -> dict[str, str]:
    """Return the choices that a question lists, by their letters.

    >>> listed_choices("Which?\\nA. a cat\\nB. a dog\\nGive the letter."), listed_choices("Is A. Smith here?")
    ({'A': 'a cat', 'B': 'a dog'}, {})
    """
    marks: list[re.Match[str]] = []
    for mark in _CHOICE_MARK.finditer(question):
        starts_line = question[mark.start() - 1 : mark.start()] in ("", "\n")
        if mark[1] == "A" and (len(marks) < 2 or starts_line):
            marks = [mark]
        elif marks and ord(mark[1]) == ord(marks[-1][1]) + 1:
            marks.append(mark)
    if len(marks) < 2:
        return {}
    ends = [mark.start() for mark in marks[1:]] + [len(question)]
    texts = (question[mark.end() : end].strip().partition("\n")[0] for mark, end in zip(marks, ends, strict=True))
    return {mark[1]: text for mark, text in zip(marks, texts, strict=True)}


def chosen_letter(answer: str, choices: dict[str, str]) -> str | None:
    """Return the letter of the one choice that an answer names, by its letter or by its text.

    >>> [chosen_letter(text, {"A": "cat", "B": "dog"}) for text in ("(b)", "The answer is B.", "A dog.", "cat or dog")]
    ['B', 'B', 'B', None]
    """
    leading = _LEADING_LETTER.match(answer)
    if leading and (leading[1] or leading[2]).upper() in choices:
        return (leading[1] or leading[2]).upper()
    said = normalise_answer(answer)
    texts = {letter: normalise_answer(text) for letter, text in choices.items() if text}
    same = [letter for letter, text in texts.items() if text == said]
    named = [letter for letter in _NAMED_LETTER.findall(answer) if letter in choices]
    within = [letter for letter, text in texts.items() if re.search(rf"(?<!\w){re.escape(text)}(?!\w)", said)]
    found = same[:1] or named[-1:] or within
    return found[0] if len(found) == 1 else None


def choice_accuracy(example: Example) -> float:
    """Return whether the prediction names the right choice, or NaN for a question without choices."""
    right = _right_letters(example)
    return float(chosen_letter(example.prediction, _choices(example)) in right) if right else np.nan


def has_right_choice(example: Example) -> bool:
    return bool(_right_letters(example))


def _choices(example: Example) -> dict[str, str]:
    return {choice[0]: choice[2:].strip() for choice in example.choices} or listed_choices(example.question)


def _right_letters(example: Example) -> set[str | None]:
    choices = _choices(example)
    return {chosen_letter(answer, choices) for answer in example.references} - {None} if choices else set()


def _mean(score: Callable[[Example], float], examples: Sequence[Example]) -> Measurement:
    return mean_of([score(example) for example in examples])


ANSWER_METRICS = [
    Metric(score.__name__, partial(_mean, score)) for score in (exact_match, vqa_accuracy, anls, choice_accuracy)
]
