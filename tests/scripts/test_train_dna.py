"""The DNA recipe, with tiny stock models of random weights."""

import csv
import json

import numpy as np
import pytest
import torch
from peft import PeftModel, load_peft_weights
from transformers import AutoConfig

from polycorpus import CorpusError, DNAProcessor
from polycorpus.scripts.demos.dna import prepare, tiny_causal_lm, tiny_masked_lm
from polycorpus.scripts.train_dna import main
from support.dna import plain_score

pytestmark = pytest.mark.filterwarnings("ignore:.* rows kept")


def run(folder, *flags):
    places = ["--output-dir", folder / "out", "--cache-dir", folder / "cache"]
    quiet = ["--report-to", "none", "--use-cpu", "--disable-tqdm=true", "--logging-steps", 1]
    return main(list(map(str, [*flags, *places, *quiet])))


def history(result):
    return json.loads(next(result.output_dir.glob("checkpoint-*/trainer_state.json")).read_text())["log_history"]


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [[], ["--streaming", "--shuffle-buffer", 50]], ids=["cached", "streaming"])
@pytest.mark.parametrize("objective", ["mlm", "dlm", "clm"])
def test_it_trains_on_a_real_genome_and_scores_as_a_plain_loop(load, real_data, tmp_path, objective, streaming):
    genome, vcf = real_data / "dna" / "genome.fa", real_data / "dna" / "snvs.vcf"
    stock = (tiny_causal_lm if objective == "clm" else tiny_masked_lm)(initializer_range=0.2)
    stock.save_pretrained(tmp_path / "model")
    flags = ["--model", tmp_path / "model", "--objective", objective, "--max-steps", 2, "--learning-rate", 0.01]
    flags += ["--validation-chroms", "X8", "--max-validation-rows", 4, "--variants", vcf, "--genome", genome]
    result = run(tmp_path, genome, *flags, "--window-size", 128, "--no-check", *streaming)
    assert len(result.losses) == 2 and np.isfinite(result.losses).all()

    trained = type(stock).from_pretrained(result.output_dir)
    assert not trained.get_input_embeddings().weight.equal(stock.get_input_embeddings().weight)
    assert DNAProcessor.from_pretrained(result.output_dir).vocab_size == 7
    variants = load("variants", vcf, genome=genome, window_size=128)["train"]
    expected = [plain_score(trained, row, objective) for row in variants]
    with (result.output_dir / "scores_snvs.tsv").open() as table:
        scores = [float(row["score"]) for row in csv.DictReader(table, delimiter="\t")]
    assert len(scores) == 186
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert (result.output_dir / "sample.fa").exists() == (objective == "clm")


@pytest.mark.slow
def test_evaluation_logs_the_losses_and_each_labelled_set(tmp_path):
    second = json.dumps({"name": "few", "sign": 1, "data_files": str(tmp_path / "variants.csv"), "limit": 12})
    flags = ["--max-steps", 1, "--eval-strategy", "steps", "--max-validation-rows", 3, "--variants", second]
    logged = history(run(tmp_path, *prepare(tmp_path), *flags, "--per-device-eval-batch-size", 1))[-1]
    assert {"eval_unweighted_loss", "eval_non_repeat_loss", "eval_variants_auprc", "eval_few_auprc"} <= logged.keys()
    assert logged["eval_samples_per_second"] == pytest.approx(logged["eval_steps_per_second"])
    assert round(logged["eval_samples_per_second"] * logged["eval_runtime"]) == 3


def test_lora_packing_a_total_batch_size_and_a_sample(tmp_path):
    flags = [*prepare(tmp_path), "--objective", "clm", "--lora-rank", 2, "--padding-free", "--both-strands"]
    tiny_causal_lm().save_pretrained(tmp_path / "model")
    result = run(tmp_path, *flags, "--max-steps", 1, "--total-batch-size", 64, "--sample-tokens", 9)
    updates = -(-result.report.splits["train"] // 32) / 2
    assert next(each for each in history(result) if "loss" in each)["epoch"] == pytest.approx(1 / updates)
    adapted = PeftModel.from_pretrained(tiny_causal_lm(), result.output_dir)
    assert any(weights.any() for name, weights in adapted.named_parameters() if "lora_B" in name)
    header, bases = (result.output_dir / "sample.fa").read_text().split()
    assert header == ">sample" and len(bases) == 25 and set(bases) <= set("ACGT")


def test_from_scratch_needs_only_a_config(tmp_path):
    flags = prepare(tmp_path)
    (tmp_path / "model" / "model.safetensors").unlink()
    assert len(run(tmp_path, *flags, "--from-scratch", "--max-steps", 1).losses) == 1


def test_a_vocabulary_is_never_guessed_for_trained_weights_but_new_ones_fit_it(tmp_path):
    flags = [*prepare(tmp_path), "--max-steps", 1, "--no-check"]
    tiny_masked_lm(1000, pad_token_id=999).save_pretrained(tmp_path / "model")
    with pytest.raises(CorpusError, match="no tokenizer.*vocab_size is 1000"):
        run(tmp_path, *flags)
    config = AutoConfig.from_pretrained(run(tmp_path, *flags, "--from-scratch").output_dir)
    assert (config.vocab_size, config.pad_token_id) == (7, 0)


@pytest.mark.slow
def test_the_objective_follows_a_causal_model_and_its_adapter_goes_on(tmp_path):
    flags = [*prepare(tmp_path), "--max-steps", 1, "--no-check"]
    tiny_causal_lm().save_pretrained(tmp_path / "model")
    with pytest.raises(CorpusError, match="needs a masked model, but .* is causal"):
        run(tmp_path, *flags, "--objective", "mlm")
    first = run(tmp_path, *flags, "--lora-rank", 2).output_dir
    second = run(tmp_path / "next", *flags, "--model", first, "--learning-rate", 0).output_dir
    assert (second / "sample.fa").exists()
    torch.testing.assert_close(load_peft_weights(second), load_peft_weights(first))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--total-batch-size", 100], "100 is not a multiple of 32"),
        (["--objective", "clm"], "attends in both directions"),
        (["--max-validation-rows", 0], "--max-validation-rows"),
        (["--variants", "{oops"], "broken JSON"),
    ],
)
def test_impossible_flags(tmp_path, flags, message):
    with pytest.raises(CorpusError, match=message):
        run(tmp_path, *prepare(tmp_path), *flags)


def test_a_16_bit_checkpoint_trains_in_float32(tmp_path):
    flags = prepare(tmp_path)
    (narrow := tiny_masked_lm().bfloat16()).save_pretrained(tmp_path / "model")
    trained = type(narrow).from_pretrained(run(tmp_path, *flags, "--max-steps", 3, "--learning-rate", 1e-5).output_dir)
    before, after = (model.bert.encoder.layer[0].output.dense.weight for model in (narrow, trained))
    assert (after != before.float()).float().mean() > 0.99


def test_indels_and_ids_reach_the_scores(tmp_path):
    flags = [*prepare(tmp_path), "--objective", "clm", "--indels", "--max-steps", 1]
    tiny_causal_lm().save_pretrained(tmp_path / "model")
    (tmp_path / "variants.csv").write_text("chrom,pos,ref,alt,id\n1,6001,TTA,T,rs1\n")
    with (run(tmp_path, *flags).output_dir / "scores_variants.tsv").open() as table:
        (row,) = csv.DictReader(table, delimiter="\t")
    assert (row["ref"], row["variant_id"]) == ("TTA", "rs1") and np.isfinite(float(row["score"]))
