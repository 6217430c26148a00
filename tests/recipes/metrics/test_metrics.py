"""The metrics, beside their fields' libraries called directly, or the values that their reference code gave."""

import random

import jiwer
import numpy as np
import pytest
import sacrebleu
from scipy.special import expit, softmax
from scipy.stats import bootstrap, pearsonr
from sklearn.metrics import matthews_corrcoef, roc_auc_score
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from polycorpus.recipes.metrics import answers
from polycorpus.recipes.metrics.base import Example, mean_of
from polycorpus.recipes.metrics.bootstrap import compare, estimate
from polycorpus.recipes.metrics.error_rates import Normalizer, error_rate_metrics
from polycorpus.recipes.metrics.labels import CLASSIFICATION_METRICS, REGRESSION_METRICS
from polycorpus.recipes.metrics.ngrams import BLEU_AND_CHRF, CIDER

WORDS = ["Mr.", "Smith's", "colour", "isn't", "seven,", "twenty-one", "7", "the", "of", "and", "(laughs)", "um"]
LOGITS = np.random.default_rng(0).normal(size=(60, 3))


def values(metrics, examples, rows=None):
    rows = np.arange(len(examples)) if rows is None else np.array(rows)
    return {metric.name: metric.measure(examples).value(rows) for metric in metrics}


def sentences(seed, count=30, shortest=0):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(shortest, 9))) for _ in range(count)]


def labelled(labels, scores):
    return [Example("", None, None, label=label, scores=each) for label, each in zip(labels, scores, strict=True)]


@pytest.mark.parametrize("rows", [range(30), [3, 3, 7, 20]])
def test_error_rates_are_jiwers_after_whispers_normaliser(rows):
    references, predictions, spellings = sentences(0), sentences(1), {"colour": "color"}
    examples = [Example("", *pair, language="English") for pair in zip(references, predictions, strict=True)]
    normalise = EnglishTextNormalizer(spellings)
    texts = [[normalise(each[row]) for row in rows] for each in (references, predictions)]
    found = values(error_rate_metrics(Normalizer(spellings=spellings)), examples, rows)
    assert found == {"wer": jiwer.wer(*texts), "cer": jiwer.cer(*texts)}


@pytest.mark.parametrize(
    ("reference", "prediction", "language", "wer", "cer"),
    [
        ("I don’t have seven.", "i do not have 7", None, 0, 0),
        ("Wir gehen um acht.", "wir gehen acht", "de", 1 / 4, 3 / 17),  # English would drop "um"
        ("Wir gehen um acht.", "wir gehen acht", None, 1 / 4, 3 / 17),
        ("किताब है।", "कुताब है", "hi", 1 / 2, 1 / 8),  # only a vowel sign differs
        ("我爱 iPhone。", "我 要iphone", "zh", 1 / 3, 1 / 8),
    ],
)
def test_each_language_is_normalised_in_its_own_way(reference, prediction, language, wer, cer):
    found = values(error_rate_metrics(Normalizer()), [Example("", reference, prediction, language=language)])
    assert found == {"wer": wer, "cer": cer}


def test_bleu_and_chrf_are_sacrebleus_with_one_or_two_references():
    predictions, first, second = sentences(0), sentences(1, shortest=1), sentences(2, 15, 1) + [None] * 15
    rows = zip(predictions, first, second, strict=True)
    examples = [Example("", one, said, [one, other] if other else []) for said, one, other in rows]
    assert values(BLEU_AND_CHRF, examples) == {
        "bleu": sacrebleu.corpus_bleu(predictions, [first, second]).score,
        "chrf": sacrebleu.corpus_chrf(predictions, [first, second]).score,
    }
    chinese = values(BLEU_AND_CHRF, [Example("", "一只猫坐在红色的沙发上", "一只狗坐在红色的沙发上")])
    assert chinese["bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(["一只狗坐在红色的沙发上"], [["一只猫坐在红色的沙发上"]], tokenize="zh").score
    )


def test_cider_gives_what_pycocoevalcap_gave_with_its_java_tokenizer():
    captions = {
        "A dog sits on the green grass.": ["A man's dog sits on the grass.", "The dog is sitting on green grass!"],
        "two cats on a sofa, on a sofa": ["Two cats, asleep on a red sofa.", "A pair of cats can't leave the sofa"],
        "A black-and-white photo of a station": [
            "A black-and-white photo of a U.S. train.",
            "An old train at the station, 3.5 m high.",
        ],
    }
    examples = [Example("", right[0], said, right) for said, right in captions.items()]
    assert CIDER.measure(examples).by_row == pytest.approx([3.19412324, 1.35936222, 3.39037294])


@pytest.mark.parametrize(
    ("score", "prediction", "accepted", "expected"),
    [
        *((answers.vqa_accuracy, "Two.", ["2"] * n + ["3"] * (10 - n), min(1, 0.3 * n)) for n in range(6)),
        (answers.vqa_accuracy, "a T-shirt!", ["t shirt"] * 9 + ["top"], 1),
        (answers.vqa_accuracy, "dont know", ["don't know"] * 9 + ["no"], 1),
        (answers.vqa_accuracy, "1,000", ["1000"] * 9 + ["1"], 1),
        (answers.vqa_accuracy, "2.5", ["25"] * 9 + ["1"], 0),
        (answers.vqa_accuracy, "red", ["red"], 1),
        (answers.anls, " Coca  Cola", ["coca-cola", "pepsi"], 8 / 9),
        (answers.anls, "abxy", ["abcd"], 0),  # at the threshold
        (answers.anls, "", ["a"], 0),
        (answers.exact_match, "The Three dogs.", ["cats", "3 dogs"], 1),
        (answers.exact_match, "-5", ["5"], 0),
        (answers.exact_match, "1.5", ["15"], 0),
        (answers.exact_match, "", ["A"], 0),
        (answers.exact_match, "C", ["C++"], 0),
    ],
)
def test_short_answers(score, prediction, accepted, expected):
    assert score(Example("", accepted[0], prediction, accepted)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "asked",
    [
        {"question": "Is A. Smith's pet\nA. a cat\nB. a dog\nC. E. coli\nAnswer with a letter."},
        {"question": "Which? (A) a cat (B) a dog (C) E. coli"},
        {"choices": ["A. a cat", "B. a dog", "C. E. coli"]},
    ],
)
def test_a_choice_is_named_by_its_letter_or_its_text(asked):
    right = ["B", "b", "(B)", "**B**", "B. a dog", "B\nIt barks.", "Answer: B", "The answer is (B).", "A dog."]
    wrong = ["A", "", "Both", "a cat or a dog", "E. coli", "The answer is A.", "A bird", "hotdog"]
    scores = {said: answers.choice_accuracy(Example("", "B. a dog", said, **asked)) for said in right + wrong}
    assert scores == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)
    assert np.isnan(answers.choice_accuracy(Example("", "B", "B", question="Which letter?")))


@pytest.mark.parametrize("count", [2, 3])
def test_classes(count):
    labels, chances = np.arange(60) % count, softmax(LOGITS[:, :count], 1)
    found = values(CLASSIFICATION_METRICS, labelled(labels, chances))
    expected = roc_auc_score(labels, chances[:, 1] if count == 2 else chances, multi_class="ovr")
    assert found["auroc"] == pytest.approx(expected) and found["accuracy"] == np.mean(chances.argmax(1) == labels)
    assert found["mcc"] == pytest.approx(matthews_corrcoef(labels, chances.argmax(1)))


def test_a_label_that_never_occurs_is_left_out_of_the_mean():
    labels = np.stack([np.arange(60) % 2, np.arange(60) < 9, np.zeros(60)], 1)
    found = values(CLASSIFICATION_METRICS, labelled(labels, expit(LOGITS)))
    assert found["auroc"] == pytest.approx(roc_auc_score(labels[:, :2], LOGITS[:, :2]))
    assert found["accuracy"] == pytest.approx(np.mean((LOGITS > 0) == labels))


def test_correlations_and_a_model_that_diverged():
    labels = LOGITS + np.random.default_rng(1).normal(size=(60, 3))
    found = values(REGRESSION_METRICS, labelled(labels, LOGITS))
    assert found["pearson"] == pytest.approx(pearsonr(LOGITS, labels)[0].mean())
    assert np.isnan(values(REGRESSION_METRICS, labelled(labels[:, 0], LOGITS[:, 0] * np.nan))["spearman"])


def test_the_interval_is_scipys_and_pairing_finds_a_small_steady_gain():
    scores, rows = np.random.default_rng(0).normal(size=200), np.arange(200)
    expected = bootstrap([scores], np.mean, method="percentile", rng=0).confidence_interval
    assert estimate(mean_of(scores), rows) == pytest.approx((scores.mean(), *expected), abs=0.015)

    gain = compare(mean_of(scores + 0.02 + scores[::-1] / 100), mean_of(scores), rows)
    assert gain.model.low < gain.baseline.value and gain.difference.low > 0 and gain.p_value < 0.01
    assert compare(mean_of(scores), mean_of(scores), rows).p_value == 1
    assert compare(mean_of(scores[::-1]), mean_of(scores), rows).p_value > 0.5
    assert np.isnan(estimate(mean_of(scores), rows[:1]).low)
