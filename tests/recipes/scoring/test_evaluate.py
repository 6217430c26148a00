"""`polycorpus.evaluate`, beside `predict` and the fields' libraries. Synthetic data; tiny models of random weights."""

import json
import pickle

import jiwer
import numpy as np
import pytest
import torch
from datasets import ClassLabel, Dataset
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCTC, AutoModelForSequenceClassification

from polycorpus import (
    ASRProcessor,
    CorpusError,
    CorpusWarning,
    DataCollatorForDNA,
    DataCollatorForVariants,
    DNAProcessor,
    VisionChatProcessor,
    as_eval,
    evaluate,
    predict,
    process,
    score_variants,
)
from polycorpus.recipes.metrics.answers import ANSWER_METRICS
from polycorpus.recipes.metrics.base import Example
from polycorpus.recipes.scoring.results import Evaluation
from polycorpus.scripts.demos.asr import tiny_whisper_processor
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from polycorpus.scripts.demos.vision import tiny_llava, tiny_llava_processor
from support.dna import random_bases, variant_rows
from support.speech import write_clip
from support.speech_recognition import save_tiny_ctc
from support.vision import picture

pytestmark = pytest.mark.filterwarnings("ignore:.* rows kept")


def test_groups_a_baseline_and_the_page(tmp_path):
    said = {"a": ("yes", "no"), "b": ("yes", "no"), "c": ("<script>", "yes"), "d": ("yes", "yes")}
    ours, theirs = (
        [Example(id, "yes", pair[side], group="xxyy"[row]) for row, (id, pair) in enumerate(said.items())]
        for side in (0, 1)
    )
    result = Evaluation(ANSWER_METRICS[:1], ours, theirs, group_by="letter")
    summary = result.summary
    assert result == summary["metrics"] == pickle.loads(pickle.dumps(result)) == {"exact_match": 0.75}
    assert summary["baseline"]["metrics"] == {"exact_match": 0.5}
    assert (summary["difference"]["better_rows"], summary["difference"]["worse_rows"]) == (2, 1)
    by_group = {name: group["difference"]["metrics"]["exact_match"] for name, group in summary["groups"].items()}
    assert by_group == {"x": 1, "y": -0.5} and "exact_match by letter" in str(result)
    worse, better = result.save_html(tmp_path / "new/page.html").read_text().split("<h2>")[1:]
    assert "&lt;script&gt;" in worse and "<script>" not in worse and better.count('class="id"') == 2
    assert Evaluation(ANSWER_METRICS[:1], ours[:1]).summary["intervals"] == {"exact_match": [None, None]}


def test_transcripts_score_alike_from_plain_rows_processed_rows_and_a_stream(tmp_path):
    save_tiny_ctc(tmp_path)
    model, processor = AutoModelForCTC.from_pretrained(tmp_path), ASRProcessor.from_pretrained(tmp_path)
    texts = ["no", "so be it", "go on"]
    rows = [
        {"audio": str(write_clip(tmp_path / f"{row}.wav", row, 0.6)), "text": text, "speaker": "aab"[row]}
        for row, text in enumerate(texts)
    ]
    heard = [text.lower().replace("'", " ") for text in predict(model, processor, rows)["prediction"]]
    heard = [" ".join(text.split()) for text in heard]
    processed = process(Dataset.from_list(rows), processor)
    for given in (rows, processed, processed.to_iterable_dataset()):
        result = evaluate(model, processor, given, normalizer="basic", group_by="speaker")
        assert result == {"wer": jiwer.wer(texts, heard), "cer": jiwer.cer(texts, heard)}
        assert result.summary["groups"]["b"]["metrics"]["cer"] == jiwer.cer(texts[2], heard[2])

    faulty = [*rows, {"audio": rows[0]["audio"]}, {"audio": str(tmp_path / "config.json"), "text": "lost"}]
    with pytest.warns(CorpusWarning, match="1 row has no prediction"):
        partial = evaluate(model, processor, iter(faulty), normalizer="basic", baseline=model)
    assert partial == result and "Rows left out for having no reference: 1." in partial.notes
    for wrong, message in [
        ({"rows": [{"audio": rows[0]["audio"]}]}, "No row has a reference"),
        ({"rows": rows, "metrics": "accuracy"}, "It has: wer, cer"),
        ({"rows": rows, "group_by": "accent"}, "the rows have only: audio, text"),
        ({"rows": {"test": rows}}, "one split"),
    ]:
        with pytest.raises(CorpusError, match=message):
            evaluate(model, processor, **wrong)


def test_a_saved_processor_keeps_whispers_spellings(tmp_path):
    stock = tiny_whisper_processor()
    stock.tokenizer.english_spelling_normalizer = {"colour": "color"}
    ASRProcessor.wrap(stock).save_pretrained(tmp_path)
    assert ASRProcessor.from_pretrained(tmp_path).tokenizer.normalize("Colour!").strip() == "color"


def test_answers_get_the_metrics_that_suit_their_references(tmp_path):
    stock = tiny_llava_processor()
    model, processor = tiny_llava(stock), VisionChatProcessor.wrap(stock)
    asked = {"image": picture(), "question": "What is it?"}
    said = predict(model, processor, [asked], max_new_tokens=2)["prediction"][0]
    assert said
    voted = [{**asked, "answers": [said] * 2 + ["zebra"] * 8}]
    result = evaluate(model, processor, voted, max_new_tokens=2)
    assert result == pytest.approx({"vqa_accuracy": 0.6, "exact_match": 1, "anls": 1})
    plain = process(Dataset.from_list(voted), kind="vision", unlabelled=True)
    again = evaluate(model, processor, plain, max_new_tokens=2)
    assert again == result and "data:image/jpeg" in again.save_html(tmp_path / "page.html").read_text()

    choice = {**asked, "choices": ["a cat", "a dog"], "answer": "B"}
    caption = {"image": picture(), "caption": "A small dog runs across the green grass."}
    for row, first in [(choice, "choice_accuracy"), (caption, "cider"), ({**asked, "answer": "2"}, "exact_match")]:
        assert next(iter(evaluate(model, processor, [row], max_new_tokens=1))) == first


def test_classes_are_paired_by_name_where_the_rows_number_them_otherwise():
    names = ["enhancer", "none", "promoter"]
    config = tiny_masked_lm(initializer_range=0.5).config
    config.update({"id2label": dict(enumerate(names)), "pad_token_id": 0})
    model, processor = AutoModelForSequenceClassification.from_config(config), DNAProcessor()
    rows = Dataset.from_list([{"seq": random_bases(16, seed), "label": seed % 2} for seed in range(8)])
    rows = rows.cast_column("label", ClassLabel(names=["promoter", "none"]))
    right = np.array(["promoter", "none"] * 4)
    said = predict(model, processor, rows)
    areas = [roc_auc_score(right == name, [each[name] for each in said["probabilities"]]) for name in names[1:]]
    result = evaluate(model, processor, rows, metrics=["accuracy", "auroc"])
    assert result == pytest.approx({"accuracy": np.mean(right == list(said["prediction"])), "auroc": np.mean(areas)})
    assert [record["reference"] for record in result.predictions] == right.tolist()
    with pytest.raises(CorpusError, match="the class 'exon', but the model knows only"):
        evaluate(model, processor, [{"seq": "ACGT", "label": "exon"}])


def test_variants_are_ranked_by_their_signed_scores():
    model, processor = tiny_masked_lm(initializer_range=0.5), DNAProcessor()
    rows = [{**row, "label": label} for row, label in zip(variant_rows(), [0, 1, 1, 0, 1, None], strict=True)]
    scores = score_variants(model, rows[:5], DataCollatorForVariants(processor))
    result = evaluate(model, processor, rows, variant_sign=-1, metrics="auroc")
    assert result == {"auroc": pytest.approx(roc_auc_score([0, 1, 1, 0, 1], -scores))}
    assert json.dumps(result.summary) and result.summary["rows"] == 5


@pytest.mark.parametrize(("tiny", "objective"), [(tiny_masked_lm, "mlm"), (tiny_causal_lm, "clm")])
def test_a_language_model_reports_the_loss_of_one_large_batch(tiny, objective):
    model, processor = tiny(initializer_range=0.5).eval(), DNAProcessor()
    rows = [{"id": str(row), "seq": random_bases(40 + row // 3 * 9, row)} for row in range(7)]
    batch = DataCollatorForDNA(processor, objective)(as_eval(rows))
    with torch.no_grad():
        expected = model(batch["input_ids"], attention_mask=batch["attention_mask"], labels=batch["labels"]).loss
    assert evaluate(model, processor, rows, batch_size=2) == {"loss": pytest.approx(expected.item(), rel=1e-5)}
    other = tiny_masked_lm() if objective == "clm" else tiny_causal_lm()
    with pytest.raises(CorpusError, match="their losses cannot be compared"):
        evaluate(model, processor, rows, baseline=other)
