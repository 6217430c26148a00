"""Variant scores and their collator, beside a plain loop. Models are tiny, with random weights."""

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import average_precision_score, roc_auc_score
from transformers import BertLMHeadModel, Trainer, TrainerCallback
from transformers.modeling_outputs import CausalLMOutput

from polycorpus import (
    CorpusError,
    DataCollatorForDNA,
    DataCollatorForVariants,
    DNAProcessor,
    VariantScoreCallback,
    WeightedLM,
    score_variants,
)
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support.dna import plain_score, tokenizer_named, variant_rows

PROCESSOR = DNAProcessor()
ROWS = variant_rows(9)
UNEVEN = [*ROWS, *variant_rows(2, window=10), {"seq": "NNNNACGT", "ref": "A", "alt": "T"}]


def model_for(objective, vocab_size=7):
    return (tiny_causal_lm if objective == "clm" else tiny_masked_lm)(vocab_size, initializer_range=0.5)


@pytest.mark.parametrize("both_strands", [False, True])
@pytest.mark.parametrize(
    "options", [{"objective": name} for name in ("mlm", "dlm", "clm")] + [{"objective": "clm", "padding_free": True}]
)
@pytest.mark.parametrize("multiple", [None, 7])
def test_scores_equal_a_plain_loop(options, both_strands, multiple):
    model = model_for(options["objective"])
    collator = DataCollatorForVariants(PROCESSOR, both_strands=both_strands, pad_to_multiple_of=multiple, **options)
    expected = [plain_score(model, row, options["objective"], both_strands) for row in UNEVEN]
    np.testing.assert_allclose(score_variants(model, UNEVEN, collator, batch_size=5), expected, atol=1e-4)
    assert model.training


@pytest.mark.parametrize("name", ["single", "kmer", "bpe"])
def test_other_tokenizers(name, tmp_path):
    processor = DNAProcessor(tokenizer_named(name, tmp_path))
    batch = DataCollatorForVariants(processor)(ROWS)
    masked = batch["input_ids"] == processor.mask_token_id
    assert masked.sum(1).tolist() == [1] * len(ROWS) and batch["labels"][masked].equal(batch["ref_ids"])
    windows = {allele: [row["seq"][:16] + row[allele] + row["seq"][17:] for row in ROWS] for allele in ("ref", "alt")}
    for allele, expected in windows.items():
        assert processor.batch_decode(batch["input_ids"].masked_scatter(masked, batch[f"{allele}_ids"])) == expected

    model = model_for("clm", processor.vocab_size)

    def likelihood(window):
        ids = processor.tokenizer(window, return_tensors="pt")["input_ids"]
        return -model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)

    expected = [likelihood(alt) - likelihood(ref) for ref, alt in zip(*windows.values(), strict=True)]
    np.testing.assert_allclose(
        score_variants(model, ROWS, DataCollatorForVariants(processor, "clm")), expected, atol=1e-3
    )


class Convolution(torch.nn.Module):
    """As HyenaDNA's and Caduceus's classes, it takes no attention_mask. Its name does not tell its kind."""

    def __init__(self, causal):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.mix = torch.nn.Embedding(7, 8), torch.nn.Conv1d(8, 7, 5)
        self.padding = (4, 0) if causal else (2, 2)

    def forward(self, input_ids):
        hidden = torch.nn.functional.pad(self.table(input_ids).mT, self.padding)
        return CausalLMOutput(logits=self.mix(hidden).mT)


@pytest.mark.parametrize(
    ("make", "objective", "wrong"),
    [
        (tiny_causal_lm, "clm", "mlm"),
        (lambda: get_peft_model(WeightedLM(tiny_causal_lm()), LoraConfig(target_modules=["q_proj"])), "clm", "dlm"),
        (lambda: tiny_causal_lm(is_causal=False, initializer_range=0.2), "mlm", "clm"),
        (tiny_masked_lm, "mlm", "clm"),
        (lambda: BertLMHeadModel(tiny_masked_lm().config), "mlm", "clm"),
        (lambda: BertLMHeadModel(tiny_masked_lm(is_decoder=True).config), "clm", "mlm"),
        (lambda: Convolution(causal=True), "clm", "mlm"),
        (lambda: Convolution(causal=False), "mlm", "clm"),
    ],
)
def test_the_model_decides_the_objective(make, objective, wrong):
    model, collator = make(), DataCollatorForVariants(PROCESSOR)
    expected = [plain_score(model, row, objective) for row in ROWS]
    np.testing.assert_allclose(score_variants(model, ROWS, collator), expected, atol=1e-4)
    assert collator.objective is None
    with pytest.raises(CorpusError, match=f'objective="{wrong}", but this'):
        score_variants(model, ROWS, DataCollatorForVariants(PROCESSOR, wrong))


def test_padding_is_refused_only_where_it_would_change_the_scores():
    model, collator = Convolution(causal=True), DataCollatorForVariants(PROCESSOR)
    expected = [plain_score(model, row, "clm") for row in UNEVEN]
    np.testing.assert_allclose(score_variants(model, UNEVEN, collator), expected, atol=1e-4)
    with pytest.raises(CorpusError, match="takes no attention_mask"):
        score_variants(Convolution(causal=False), UNEVEN, collator)


def test_max_length_keeps_the_variant_in_the_middle():
    with pytest.warns(UserWarning, match="lose both ends"):
        cut = DataCollatorForVariants(PROCESSOR, max_length=8)(ROWS)
    assert cut["input_ids"].equal(DataCollatorForVariants(PROCESSOR)(ROWS)["input_ids"][:, 12:20])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"seq": "ACGT", "ref": "C", "alt": "T"}, "REF mismatch"),
        ({"seq": "ACGT", "ref": "G", "alt": "GT"}, "single-base"),
        ({"seq": "ACGT"}, "remove_unused_columns=False"),
        ({"input_ids": [3, 4]}, "remove_unused_columns=False"),
    ],
)
def test_rows_that_cannot_be_scored(row, message):
    with pytest.raises(CorpusError, match=message):
        DataCollatorForVariants(PROCESSOR)([row])


class Logger(TrainerCallback):
    """Comes before the callback, as the integrations do."""

    def __init__(self):
        self.logs = []

    def on_log(self, args, state, control, logs, **kwargs):
        self.logs.append({**logs, "step": state.global_step})


def test_the_callback_logs_each_set_with_its_sign(training_arguments):
    model, logger = WeightedLM(model_for("mlm")), Logger()
    effects = [{**row, "label": None if number == 0 else number**2 / 7} for number, row in enumerate(ROWS)]
    callback = VariantScoreCallback(
        {"disease": ROWS, "effect": effects}, DataCollatorForVariants(PROCESSOR), sign={"disease": -1, "effect": 1}
    )
    arguments = training_arguments(
        max_steps=2, eval_strategy="steps", save_strategy="steps", save_steps=1, metric_for_best_model="disease_auprc"
    )
    trainer = Trainer(model, arguments, DataCollatorForDNA(PROCESSOR), ROWS, ROWS, callbacks=[logger, callback])
    trainer.train()
    scores, labels = np.array([plain_score(model, row, "mlm") for row in ROWS]), [row["label"] for row in effects[1:]]
    expected = {
        "eval_disease_auprc": average_precision_score([row["label"] for row in ROWS], -scores),
        "eval_disease_auroc": roc_auc_score([row["label"] for row in ROWS], -scores),
        "eval_effect_pearson": pearsonr(labels, scores[1:])[0],
        "eval_effect_spearman": spearmanr(labels, scores[1:])[0],
    }
    assert [log["step"] for log in logger.logs if "eval_disease_auprc" in log] == [1, 2]
    for metrics in (trainer.evaluate(), logger.logs[-1], trainer.state.log_history[-1]):
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert trainer.state.best_metric is not None


def test_without_a_validation_set_it_scores_on_time_and_leaves_the_run_unchanged(training_arguments):
    callback = VariantScoreCallback({"a": ROWS}, DataCollatorForVariants(PROCESSOR), every_steps=2)
    trainers = [
        Trainer(
            tiny_masked_lm(hidden_dropout_prob=0.1),
            training_arguments(max_steps=5, logging_steps=9),
            DataCollatorForDNA(PROCESSOR),
            ROWS,
            callbacks=callbacks,
        )
        for callbacks in ([], [callback])
    ]
    for trainer in trainers:
        torch.manual_seed(0)
        trainer.train()
    assert [log["step"] for log in trainers[1].state.log_history if "eval_a_auprc" in log] == [2, 4, 5]
    torch.testing.assert_close(trainers[0].model.state_dict(), trainers[1].model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("sets", "options", "message"),
    [
        (ROWS, {}, "by name"),
        ({"a": ROWS}, {"sign": {"b": 1}}, "sign"),
        ({"a": ROWS}, {"sign": 2}, "sign"),
        ({"a": ROWS[::2]}, {}, "two different labels"),
        ({"a": {"train": ROWS, "test": ROWS}}, {}, "choose one"),
    ],
)
def test_impossible_arguments(sets, options, message):
    with pytest.raises(CorpusError, match=message):
        VariantScoreCallback(sets, DataCollatorForVariants(PROCESSOR), **options)


@pytest.mark.parametrize(
    ("ref", "alt", "forward", "reverse"),
    [
        ("G", "GTT", ("AACCGATC", "AACCGTTA"), ("GATCGGTT", "GATAACGG")),
        ("GAT", "G", ("AACCGA", "AACCGC"), ("GATCGG", "GCGGTT")),
        ("GA", "TC", ("AACCGATC", "AACCTCTC"), ("GATCGGTT", "GAGAGGTT")),
    ],
)
def test_a_causal_model_scores_an_indel_on_windows_of_one_length(ref, alt, forward, reverse):
    model, row = model_for("clm"), {"seq": "AACCGATC", "ref": ref, "alt": alt}
    collator = DataCollatorForVariants(PROCESSOR, "clm", both_strands=True)
    ids = collator([row])["input_ids"]
    assert PROCESSOR.batch_decode(ids) == [*forward, *reverse]
    totals = np.array([-model(each[None], labels=each[None]).loss.item() * (len(each) - 1) for each in ids])
    assert score_variants(model, [row], collator)[0] == pytest.approx(np.mean(totals[1::2] - totals[::2]), abs=1e-4)
