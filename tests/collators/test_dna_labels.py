"""DataCollatorForDNA's labels for whole rows, and k-mers alone. Synthetic sequences; tiny models of random weights."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from Bio.Seq import reverse_complement
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerFast

from polycorpus import CorpusError, DataCollatorForDNA, DNAProcessor, as_eval, show
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support.dna import random_bases

PROCESSOR = DNAProcessor()


def labelled(*labels):
    return [{"id": str(n), "seq": random_bases(9 + n, n), "label": label} for n, label in enumerate(labels)]


@pytest.mark.parametrize("tiny", [tiny_masked_lm, tiny_causal_lm])
@pytest.mark.parametrize(
    ("objective", "labels", "settings", "loss"),
    [
        ("classification", [2.0, 0.0], {"num_labels": 3}, lambda out, y: F.cross_entropy(out, y.long())),
        ("classification", [[1, 0, 1], [0, 0, 1]], {"num_labels": 3}, F.binary_cross_entropy_with_logits),
        ("regression", [0.5, -2], {"num_labels": 1}, lambda out, y: F.mse_loss(out[:, 0], y)),
        ("regression", [[0.5, 1], [-2, 3]], {"num_labels": 2, "problem_type": "regression"}, F.mse_loss),
    ],
)
def test_stock_models_give_the_loss_of_each_row_alone(tiny, objective, labels, settings, loss):
    model = AutoModelForSequenceClassification.from_config(tiny(pad_token_id=0, **settings).config).eval()
    rows = as_eval(labelled(*labels))
    batch = DataCollatorForDNA(PROCESSOR, objective)(rows)
    assert batch.keys() == {"input_ids", "attention_mask", "labels"}
    alone = torch.cat([model(torch.tensor([PROCESSOR(row["seq"])["input_ids"]])).logits for row in rows])
    torch.testing.assert_close(model(**batch).loss, loss(alone, torch.tensor(labels).float()))


def test_bins_flip_with_the_strand_and_tracks_keep_their_order():
    torch.manual_seed(0)
    collator = DataCollatorForDNA(PROCESSOR, "regression", reverse_complement=True)
    batch = collator([{"seq": "AACG", "label": [[1, 2], [3, 4]]}] * 30)
    found = set(zip(PROCESSOR.batch_decode(batch["input_ids"]), map(tuple, batch["labels"].tolist()), strict=True))
    assert found == {("AACG", (1, 2, 3, 4)), (reverse_complement("AACG"), (2, 1, 4, 3))}
    assert collator(labelled([1, 2]) * 30)["labels"].tolist() == [[1, 2]] * 30
    with pytest.raises(CorpusError, match="bins along all"):
        DataCollatorForDNA(PROCESSOR, "regression", max_length=4)(labelled([[1, 2]]))


@pytest.mark.parametrize("objective", ["classification", "regression"])
def test_labelled_rows_keep_their_strand_unless_asked(objective):
    batch = DataCollatorForDNA(PROCESSOR, objective)([{"seq": "CAGGTAAGT", "label": 1}] * 50)
    assert set(PROCESSOR.batch_decode(batch["input_ids"])) == {"CAGGTAAGT"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (labelled(1, None), "'1' has no `label`.*filter"),
        ([{"seq": "ACGT"}], "label_column"),
        (labelled(1, "enhancer"), "label_values"),
        (labelled(1, 0.5), "'1' has the label 0.5.*regression"),
        (labelled(-1, 1), "'0' has the label -1"),
        (labelled([0, 2]), "label 2"),
        (labelled([0, 1], [0, 1, 1]), "as many labels"),
    ],
)
def test_labels_that_cannot_be_trained_on(rows, message):
    with pytest.raises(CorpusError, match=message):
        DataCollatorForDNA(PROCESSOR, "classification")(rows)


def test_the_preview_shows_the_label(tmp_path):
    preview = show(labelled([1, 0], [0, 1]), DataCollatorForDNA(PROCESSOR, "classification"))
    preview.save(tmp_path / "page.html")
    assert "[1., 0.]" in (tmp_path / "page.html").read_text() and not preview.summary["warnings"]


@pytest.mark.parametrize("k", [3, 6])
def test_bases_after_the_last_whole_kmer_never_become_the_unknown_token(k):
    tokens = ["<oov>", "<pad>", "<mask>", *map("".join, product("ACGT", repeat=k))]
    backend = Tokenizer(models.WordLevel({token: number for number, token in enumerate(tokens)}, "<oov>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(f".{{1,{k}}}"), "isolated")
    processor = DNAProcessor(PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<oov>", pad_token="<pad>"))
    row = {"id": "a", "seq": (bases := random_bases(512))}
    with pytest.warns(UserWarning, match=f"multiple of {k}"):
        batch = DataCollatorForDNA(processor, "clm")([row, row | processor.encode_row(row)] * 10)
    assert set(processor.batch_decode(batch["input_ids"])) <= {bases[:510], reverse_complement(bases)[:510]}
