"""Metrics of sentences: BLEU and chrF by sacreBLEU, and CIDEr."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import regex
from sacrebleu.metrics import BLEU, CHRF

from polycorpus.recipes.metrics.base import Example, Measurement, Metric, mean_of
from polycorpus.recipes.metrics.error_rates import UNSPACED_LETTER

Ngram = tuple[str, ...]

_ORDERS = (1, 2, 3, 4)
_LENGTH_SIGMA = 6.0
_CIDER_SCALE = 10.0
# As the Penn Treebank has them: "isn't" is two tokens, while "t-shirt", "3.5" and "u.s." are one each.
_TOKEN = regex.compile(
    r"(?:\p{L}\.){2,}|\b(?:mrs?|ms|dr|st|mt|jr|etc|vs)\.|\w+?(?=n't\b)|n't\b|(?<=\w)'(?:s|m|d|re|ve|ll)\b|can(?=not\b)"
    r"|\w+(?:(?:[-/.]|(?<=\d)[,:](?=\d)|'(?!(?:s|m|d|re|ve|ll)\b))\w+)*|[$%&#@*+=/]"
)


def _bleu(examples: Sequence[Example]) -> Measurement:
    tokenizer = _bleu_tokenizer(examples)
    corpus, sentence = (BLEU(tokenize=tokenizer, effective_order=each, force=True) for each in (False, True))
    return _from_statistics(corpus, sentence, examples)


def _bleu_tokenizer(examples: Sequence[Example]) -> str:
    """Return sacreBLEU's usual tokenizer, or one that splits text without spaces."""
    text = "".join(example.reference for example in examples)
    unspaced = len(UNSPACED_LETTER.findall(text))
    if 4 * unspaced <= len(text):
        return "13a"
    return "zh" if len(regex.findall(r"\p{Han}", text)) > 0.9 * unspaced else "char"


def _chrf(examples: Sequence[Example]) -> Measurement:
    return _from_statistics(CHRF(), CHRF(), examples)


def _from_statistics(corpus: BLEU | CHRF, sentence: BLEU | CHRF, examples: Sequence[Example]) -> Measurement:
    """Count each example's n-grams once, and score their sums, as sacreBLEU's own bootstrap does."""
    references = list(zip_longest(*(example.references for example in examples)))
    statistics = np.array(corpus._extract_corpus_statistics([example.prediction for example in examples], references))
    by_row = np.array([sentence._compute_score_from_stats(row).score for row in statistics.tolist()])
    return Measurement(lambda rows: corpus._compute_score_from_stats(statistics[rows].sum(0).tolist()).score, by_row)


def caption_tokens(text: str) -> list[str]:
    """Return a caption's words, in lower case and without punctuation.

    >>> caption_tokens("A man's T-shirt isn't red, at 3.5 m.")
    ['a', 'man', "'s", 't-shirt', 'is', "n't", 'red', 'at', '3.5', 'm']
    """
    return _TOKEN.findall(UNSPACED_LETTER.sub(r" \g<0> ", text.lower().replace("’", "'")))


def _cider(examples: Sequence[Example]) -> Measurement:
    """Measure CIDEr-D, the variant that COCO reports. An n-gram weighs less the more examples have it."""
    references = [[caption_tokens(text) for text in example.references] for example in examples]
    frequency: Counter[Ngram] = Counter()
    for captions in references:
        frequency.update({ngram for words in captions for order in _ORDERS for ngram in _ngrams(words, order)})

    def weighted(words: list[str]) -> list[dict[Ngram, float]]:
        return [
            {ngram: count * math.log(len(examples) / (frequency[ngram] or 1)) for ngram, count in counts.items()}
            for counts in (_ngrams(words, order) for order in _ORDERS)
        ]

    scores = []
    for example, captions in zip(examples, references, strict=True):
        words = caption_tokens(example.prediction)
        vectors = weighted(words)
        similarities = [
            _length_penalty(words, caption) * np.mean(list(map(_clipped_cosine, vectors, weighted(caption))))
            for caption in captions
        ]
        scores.append(_CIDER_SCALE * np.mean(similarities))
    return mean_of(scores)


def _ngrams(words: list[str], order: int) -> Counter[Ngram]:
    return Counter(tuple(words[start : start + order]) for start in range(len(words) - order + 1))


def _length_penalty(words: list[str], caption: list[str]) -> float:
    return math.exp(-((len(words) - len(caption)) ** 2) / (2 * _LENGTH_SIGMA**2))


def _clipped_cosine(predicted: dict[Ngram, float], reference: dict[Ngram, float]) -> float:
    """Return the cosine, in which repeating an n-gram more often than the reference does gains nothing."""
    shared = sum(min(predicted.get(ngram, 0.0), weight) * weight for ngram, weight in reference.items())
    return shared / (math.hypot(*predicted.values()) * math.hypot(*reference.values())) if shared else 0.0


BLEU_AND_CHRF = [Metric("bleu", _bleu, is_share=False), Metric("chrf", _chrf, is_share=False)]
CIDER = Metric("cider", _cider, is_share=False)
