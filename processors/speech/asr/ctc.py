"""Transcripts as the labels of CTC models."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2PhonemeCTCTokenizer

from polycorpus.errors import BadRecord, CorpusError
from polycorpus.processors.speech.asr.spelling import BRACKETED, Alphabet, without_described_events
from polycorpus.rows.languages import language_code

CTC_TOKENIZERS = (Wav2Vec2CTCTokenizer, Wav2Vec2PhonemeCTCTokenizer)
_WINDOW, _HOP = 0.025, 0.02  # seconds, in wav2vec2 and its relatives
_TAG = re.compile(f"({BRACKETED})")


class CTCLabels:
    """The stock tokenizer's tokens, for a text that is first written as the vocabulary writes."""

    _between_tokens = ""

    def __init__(self, tokenizer: Wav2Vec2CTCTokenizer | Wav2Vec2PhonemeCTCTokenizer) -> None:
        self.tokenizer = tokenizer
        # After a change of language, MMS's tokenizer still lists some tokens of the language before.
        is_multilingual = getattr(tokenizer, "target_lang", None) is not None
        vocabulary: dict[str, int] = tokenizer.encoder if is_multilingual else tokenizer.get_vocab()
        self._delimiter = str(tokenizer._word_delimiter_token or "")
        self._space = vocabulary.get(self._delimiter, vocabulary.get(" "))
        marks = {self._delimiter, " ", "", tokenizer.pad_token, tokenizer.unk_token}
        marks |= {tokenizer.bos_token, tokenizer.eos_token}
        self._ids = {name: number for name, number in vocabulary.items() if name not in marks}
        self._names = {number: name for name, number in self._ids.items()}
        self._ids = {unicodedata.normalize("NFC", name): number for name, number in self._ids.items()} | self._ids
        self._events = {name.casefold(): name for name in self._ids if _TAG.fullmatch(name)}
        self.event_tags = list(self._events.values())
        sounds = [name for name in self._ids if not _TAG.fullmatch(name)]
        self._alphabet = Alphabet(sounds)
        longest_first = sorted((name for name in sounds if len(name) > 1), key=len, reverse=True)
        self._token = re.compile("|".join([*map(re.escape, longest_first), "."]))

    def text(self, text: str, language: str | None) -> list[int]:
        """Return a transcript's labels. Raise `BadRecord` if the vocabulary cannot spell it."""
        words = list(self._words(unicodedata.normalize("NFC", text), language))
        unknown = sorted({token for word in words for token in word} - self._ids.keys())
        if unknown:
            found = self._between_tokens.join(unknown)[:40]
            fix = "spell them out, or add them to the tokenizer and the model"
            raise BadRecord("characters outside the vocabulary", f"{found!r}; {fix}")
        if not words:
            raise BadRecord("no transcript", "it has only punctuation and event tags")
        labels: list[int] = []
        for word in words:
            if labels and self._space is not None:
                labels.append(self._space)
            labels += [self._ids[token] for token in word]
        return labels

    def decode(self, labels: Iterable[int]) -> str:
        """Return the text of labels. Blanks and other special tokens are passed over."""
        tokens = (" " if label == self._space else self._names.get(label, "") for label in labels)
        return " ".join(self._between_tokens.join(tokens).split())

    def _words(self, text: str, language: str | None) -> Iterator[list[str]]:
        """Yield each word's tokens. An event tag is one token if the vocabulary has it, and else it is left out."""
        for number, part in enumerate(_TAG.split(text)):
            if number % 2 == 0:
                yield from self._spoken_words(without_described_events(part), language)
            elif part.casefold() in self._events:
                yield [self._events[part.casefold()]]
            elif part == self.tokenizer.pad_token:  # the blank is no label, so the row is reported
                yield [part]

    def _spoken_words(self, text: str, language: str | None) -> Iterator[list[str]]:
        """Keep the space beside a token of several letters, which the stock tokenizer swallows."""
        for word in self._alphabet.spell(text, language).split():
            yield self._token.findall(word)


class PhonemeLabels(CTCLabels):
    """The phonemes that the tokenizer gives: those between the text's spaces, or those that its phonemizer finds."""

    _between_tokens = " "

    def _spoken_words(self, text: str, language: str | None) -> Iterator[list[str]]:
        tokenizer = self.tokenizer
        if tokenizer.do_phonemize and text.strip():
            if language and language_code(language) != language_code(tokenizer.phonemizer_lang):
                detail = f"{language!r}, where the tokenizer's phonemizer_lang is {tokenizer.phonemizer_lang!r}"
                raise BadRecord("language that the phonemizer is not set to", detail)
            try:
                text = tokenizer.phonemize(text.strip().lower())
            except ImportError as error:
                raise CorpusError(
                    "This tokenizer turns words into phonemes, so it needs the package phonemizer. If the transcripts "
                    "are phonemes already, load the tokenizer with do_phonemize=False."
                ) from error
        words = text.split(self._delimiter) if self._delimiter else [text]
        yield from filter(None, map(str.split, words))


def ctc_seconds(labels: Sequence[int]) -> float:
    """Return the shortest clip with a finite loss: a frame for each label, and a blank between equal labels."""
    frames = len(labels) + sum(one == other for one, other in pairwise(labels))
    return _WINDOW + (frames - 1) * _HOP
