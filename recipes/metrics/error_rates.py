"""Word and character error rates, which jiwer counts after Whisper's normalisers."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal

import jiwer
import regex
from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

from polycorpus.processors.speech.asr.english import may_be_english
from polycorpus.recipes.metrics.base import Example, Measurement, Metric, ratio_of
from polycorpus.rows.languages import language_code

NormalizerName = Literal["english", "basic", "none"]

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}\p{Tibetan}]"
UNSPACED_LETTER = regex.compile(rf"{_UNSPACED}\p{{M}}*")  # of a script that has no spaces between its words
_NEEDLESS_SPACE = regex.compile(rf"(?<={_UNSPACED}\p{{M}}*) | (?={_UNSPACED})")
_SYMBOL = regex.compile(r"[\p{S}\p{P}]")
_ENGLISH_SHARE = 0.9  # of the references that name no language


class Normalizer:
    """Rewrites references and predictions so that only differences of words remain.

    Args:
        name: Which normaliser to use. By default English rows get "english", and the others "basic".
        spellings: The American spelling of British words, from a Whisper tokenizer.
    """

    def __init__(self, name: NormalizerName | None = None, spellings: Mapping[str, str] | None = None) -> None:
        self._name = name
        basic = BasicTextNormalizer()
        basic.clean = _without_symbols
        self._functions: dict[str, Callable[[str], str]] = {
            "english": EnglishTextNormalizer(spellings or {}),
            "basic": basic,
        }

    def __call__(self, examples: Sequence[Example]) -> list[tuple[str, str]]:
        """Return each example's reference and prediction, normalised."""
        return [
            (self._normalise(example.reference, name), self._normalise(example.prediction, name))
            for example, name in zip(examples, self.names(examples), strict=True)
        ]

    def names(self, examples: Sequence[Example]) -> list[str]:
        """Return the name of each example's normaliser. It depends on no prediction."""
        if self._name:
            return [self._name] * len(examples)
        unnamed = [may_be_english(example.reference) for example in examples if not example.language]
        usual_language = "en" if sum(unnamed) >= _ENGLISH_SHARE * len(unnamed) else ""
        languages = [language_code(example.language or usual_language) for example in examples]
        return ["english" if language == "en" else "basic" for language in languages]

    def _normalise(self, text: str, name: str) -> str:
        if name != "none":
            text = self._functions[name](text.replace("’", "'"))
        return " ".join(text.split())


def error_rate_metrics(normalizer: Normalizer) -> list[Metric]:
    return [
        Metric("wer", partial(_word_errors, normalizer), higher_is_better=False),
        Metric("cer", partial(_character_errors, normalizer), higher_is_better=False),
    ]


def _without_symbols(text: str) -> str:
    """Replace symbols and punctuation by spaces. Whisper's own also replaces marks, which are Hindi's vowels."""
    return _SYMBOL.sub(" ", unicodedata.normalize("NFKC", text))


def _word_errors(normalizer: Normalizer, examples: Sequence[Example]) -> Measurement:
    pairs = [[UNSPACED_LETTER.sub(r" \g<0> ", text) for text in pair] for pair in normalizer(examples)]
    return _error_rate([jiwer.process_words(*pair) for pair in pairs])


def _character_errors(normalizer: Normalizer, examples: Sequence[Example]) -> Measurement:
    pairs = [[_NEEDLESS_SPACE.sub("", text) for text in pair] for pair in normalizer(examples)]
    return _error_rate([jiwer.process_characters(*pair) for pair in pairs])


def _error_rate(counts: Sequence[jiwer.WordOutput | jiwer.CharacterOutput]) -> Measurement:
    errors = [each.substitutions + each.deletions + each.insertions for each in counts]
    lengths = [each.substitutions + each.deletions + each.hits for each in counts]
    return ratio_of(errors, lengths)
