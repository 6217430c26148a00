"""The recipes that predict labels of DNA. Synthetic data; tiny stock models of random weights."""

import json
import sys

import numpy as np
import pytest
import torch
from peft import PeftModel
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForSequenceClassification

from polycorpus import CorpusError, DataCollatorForDNA, DNAProcessor, as_eval, load_model
from polycorpus.scripts import train_dna, train_regions
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from polycorpus.scripts.demos.regions import prepare
from support.dna import random_bases, write_bigwig

pytestmark = pytest.mark.filterwarnings("ignore:.* rows kept")


def run(script, folder, *flags):
    places = ["--output-dir", folder / "out", "--cache-dir", folder / "cache", "--save-strategy", "no"]
    return script.main(
        list(map(str, [*flags, *places, "--report-to", "none", "--disable-tqdm=true", "--logging-steps", 1]))
    )


def results(folder, name):
    return json.loads((folder / "out" / f"{name}_results.json").read_text())


def write_task(folder, label, tiny=tiny_masked_lm):
    """As GUE's. Returns the flags, and the test rows."""
    (folder / "task").mkdir()
    for number, name in enumerate(("train", "dev", "test")):
        rows = [{"sequence": random_bases(12 + n, 99 * number + n), "label": label(n)} for n in range(12)]
        (folder / "task" / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tiny(initializer_range=0.5).save_pretrained(folder / "model")
    return [folder / "task", "--model", folder / "model", "--max-steps", 2, "--learning-rate", 0.01], rows


@pytest.mark.slow
def test_it_learns_a_planted_motif(tmp_path):
    run(train_regions, tmp_path, *prepare(tmp_path))
    assert results(tmp_path, "eval")["eval_auroc"] > 0.9


@pytest.mark.parametrize("lora", [0, 2])
@pytest.mark.parametrize("tiny", [tiny_masked_lm, tiny_causal_lm])
def test_the_saved_classifier_gives_the_reported_figure(tmp_path, tiny, lora):
    flags, rows = write_task(tmp_path, lambda n: n % 3, tiny)
    run(train_dna, tmp_path, *flags, "--objective", "classification", "--lora-rank", lora)
    if lora:
        model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "model", num_labels=3, pad_token_id=0)
        model = PeftModel.from_pretrained(model, tmp_path / "out")
    else:
        model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    batch, found = DataCollatorForDNA(DNAProcessor(), "classification")(as_eval(rows)), results(tmp_path, "test")
    with torch.no_grad():
        output = model.eval()(**batch)
    assert found["test_loss"] == pytest.approx(output.loss.item(), abs=1e-4) and "test_mcc" in found
    assert found["test_auroc"] == pytest.approx(
        roc_auc_score(batch["labels"], output.logits.softmax(1), multi_class="ovr")
    )


@pytest.mark.parametrize(
    ("objective", "label", "metric", "more"),
    [
        ("classification", lambda n: [n % 2, n < 4], "auroc", []),
        ("classification", lambda n: "ab"[n % 2], "mcc", ["--label-values", '{"a": 0, "b": 1}']),
        ("classification", lambda n: n % 2, "accuracy", ["--streaming", "--num-labels", 2]),
        ("regression", lambda n: n / 7 if n else None, "spearman", []),
    ],
)
@pytest.mark.filterwarnings("ignore:.*have no label")
def test_other_labels(tmp_path, objective, label, metric, more):
    run(train_dna, tmp_path, *write_task(tmp_path, label)[0], "--objective", objective, *more)
    assert np.isfinite(results(tmp_path, "test")[f"test_{metric}"])


@pytest.mark.slow
def test_words_name_the_classes_and_their_adapter_goes_on(tmp_path):
    flags = write_task(tmp_path, lambda n: ("quiet", "none", "active")[n % 3])[0]
    first = run(
        train_dna, tmp_path, *flags, "--objective", "classification", "--lora-rank", 2, "--streaming"
    ).output_dir
    second = run(train_dna, tmp_path / "next", *flags, "--model", first, "--learning-rate", 0).output_dir
    assert load_model(second).config.id2label == {0: "active", 1: "none", 2: "quiet"}
    assert results(tmp_path / "next", "test")["test_loss"] == pytest.approx(results(tmp_path, "test")["test_loss"])


def test_accumulation_gives_the_loss_of_the_whole_batch(tmp_path):
    flags = [*write_task(tmp_path, lambda n: n % 2)[0], "--objective", "classification"]
    flags += ["--total-batch-size", 12, "--per-device-train-batch-size"]
    assert run(train_dna, tmp_path, *flags, 4).losses == pytest.approx(
        run(train_dna, tmp_path / "whole", *flags, 12).losses, abs=1e-3
    )


def test_binned_signal_is_a_regression(tmp_path):
    pytest.importorskip("pybigtools")
    track = write_bigwig(
        tmp_path / "a.bw", {"chr1": 20_000}, [("chr1", at, at + 8, at % 7.0) for at in range(0, 19_990, 8)]
    )
    run(train_regions, tmp_path, *prepare(tmp_path), "--signal", track, "--signal-bins", 4, "--max-steps", 1)
    config = AutoModelForSequenceClassification.from_pretrained(tmp_path / "out").config
    assert (config.num_labels, config.problem_type) == (4, "regression") and "eval_pearson" in results(tmp_path, "eval")
    assert list(config.id2label.values()) == ["a.bw:0", "a.bw:1", "a.bw:2", "a.bw:3"]


def test_one_class_alone_names_the_cure(tmp_path):
    with pytest.raises(CorpusError, match="Every training row has the label 1. Give --negatives 1"):
        run(train_regions, tmp_path, *prepare(tmp_path), "--negatives", 0)


def test_a_gpn_checkpoint_imports_its_package_or_names_it(tmp_path, monkeypatch):
    flags = [*write_task(tmp_path, lambda n: 1)[0], "--from-scratch"]
    (tmp_path / "model" / "config.json").write_text('{"model_type": "GPN", "vocab_size": 7}')
    monkeypatch.setitem(sys.modules, "gpn", None)
    with pytest.raises(CorpusError, match="needs the package of github.com/songlab-cal/gpn"):
        run(train_dna, tmp_path, *flags)
    (tmp_path / "gpn").mkdir()
    (tmp_path / "gpn" / "__init__.py").touch()
    (tmp_path / "gpn" / "model.py").write_text("raise LookupError('a stand-in was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["gpn"]
    with pytest.raises(LookupError, match="stand-in"):
        run(train_dna, tmp_path, *flags)
