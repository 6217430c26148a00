"""DataCollatorForDNA on synthetic sequences. Models are tiny, with random weights."""

import pickle

import numpy as np
import pytest
import torch
from Bio.Seq import reverse_complement
from scipy.stats import kstest
from torch.utils.data import DataLoader
from transformers import Trainer

from polycorpus import CorpusError, DataCollatorForDNA, DNAProcessor, as_eval
from polycorpus.rows.dna import reverse_complement as our_reverse_complement
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support.dna import bpe_tokenizer, random_bases, soft_masked_bases, tokenizer_named, write_fasta

pytestmark = pytest.mark.filterwarnings("ignore:.* rows kept")
TOKENIZERS = ("default", "single", "kmer", "bpe")
PROCESSOR = DNAProcessor()


@pytest.fixture(params=TOKENIZERS)
def processor(request, tmp_path):
    return DNAProcessor(tokenizer_named(request.param, tmp_path))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def plain(*sequences):
    return [{"seq": bases} for bases in sequences]


def lists(batch):
    return {name: values.tolist() for name, values in batch.items()}


def within(hits, rate):
    """Five standard errors."""
    return abs(hits.double().mean().item() - rate) < 5 * (rate * (1 - rate) / hits.numel()) ** 0.5


def test_a_causal_batch():
    collator = DataCollatorForDNA(PROCESSOR, "clm", reverse_complement=False, soft_masked_weight=0.25)
    batch = collator(plain("ACnTg", "tA"))
    assert lists(batch) == {
        "input_ids": [[3, 4, 2, 6, 5], [6, 3, 0, 0, 0]],
        "labels": [[3, 4, -100, 6, 5], [6, 3, -100, -100, -100]],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]],
        "soft_masked": [[False, False, True, False, True], [True, False, False, False, False]],
        "loss_weight": [[1, 1, 0.25, 1, 0.25], [0.25, 1, 1, 1, 1]],
    }
    assert [values.dtype for values in batch.values()].count(torch.int64) == 3
    assert batch["soft_masked"].dtype == torch.bool


def test_the_reverse_complement_is_biopythons():
    bases = random_bases(500, letters="ACGTURYKMSWBDHVNX-acgturykmswbdhvnx")
    assert our_reverse_complement(bases.encode()).decode() == reverse_complement(bases)


def test_half_the_training_rows_flip_and_are_tokenized_anew(processor):
    bases = "AAcgRn" + soft_masked_bases(61)
    forward, reverse = (dict(processor(each)) for each in (bases, reverse_complement(bases)))
    collator = DataCollatorForDNA(processor, "clm")
    row = {"id": "a", "seq": bases, **processor.encode_row({"seq": bases})}
    batch = collator([row] * 600)
    found = [
        {name: batch[name][index][kept].tolist() for name in forward}
        for index, kept in enumerate(batch["attention_mask"].bool())
    ]
    assert all(each in (forward, reverse) for each in found)
    assert within(torch.tensor([each == reverse for each in found]), 0.5)
    assert collator(as_eval([row] * 20))["input_ids"].tolist() == [forward["input_ids"]] * 20


@pytest.mark.parametrize("probability", [0.15, 0.5])
def test_mlm_rates(probability):
    rows = plain(*(random_bases(512, seed) for seed in range(512)))
    original = PROCESSOR([row["seq"] for row in rows], return_tensors="pt")["input_ids"]
    batch = DataCollatorForDNA(PROCESSOR, mlm_probability=probability, reverse_complement=False)(rows)
    chosen = batch["labels"] != -100
    assert within(chosen, probability) and batch["labels"][chosen].equal(original[chosen])
    assert batch["input_ids"][~chosen].equal(original[~chosen])
    shown, truth = batch["input_ids"][chosen], original[chosen]
    assert within(shown == 1, 0.8) and within(shown == truth, 0.1 + 0.1 / 4)
    assert all(within((shown == base) & (truth != base), 0.1 / 4 * 3 / 4) for base in (3, 4, 5, 6))
    assert set(shown.tolist()) == {1, 3, 4, 5, 6}


@pytest.mark.parametrize("split", ["train", "validation"])
def test_dlm_rates_are_uniform(split):
    rows = [{"seq": random_bases(1000, seed), "split": split} for seed in range(400)]
    batch = DataCollatorForDNA(PROCESSOR, "dlm")(rows)
    chosen = batch["labels"] != -100
    assert chosen.equal(batch["input_ids"] == 1)
    assert kstest(chosen.double().mean(1), "uniform").pvalue > 0.001


@pytest.mark.parametrize("objective", ["mlm", "dlm", "clm"])
def test_padding_and_unknown_bases_get_no_label(processor, objective):
    rows = plain(*(random_bases(length, length) + "NNRn" + "ACGT" * 3 for length in range(20, 120)))
    batch = DataCollatorForDNA(processor, objective, mlm_probability=1.0)(rows)
    labelled = batch["labels"] != -100
    assert not labelled[batch["attention_mask"] == 0].any()

    def tokens(ids):
        return {
            token for token in processor.tokenizer.convert_ids_to_tokens(ids.tolist()) if token.upper().strip("ACGT")
        }

    framing = tokens(torch.tensor(processor("A")["input_ids"]))
    assert tokens(batch["labels"][labelled]) == (framing if objective == "clm" else set())
    assert tokens(batch["input_ids"][labelled]) == (framing if objective == "clm" else {processor.tokenizer.mask_token})


@pytest.mark.parametrize("objective", ["mlm", "dlm", "clm"])
def test_cached_listed_and_plain_rows_give_one_batch(load, tmp_path, processor, objective):
    path = write_fasta(tmp_path / "a.fa", {"a": soft_masked_bases(500) + "NR" * 6 + random_bases(128)})
    cached = load("dna", path, processor=processor, window_size=64)["train"]
    collator = DataCollatorForDNA(processor, objective)
    batches = []
    for rows in (list(cached), cached.to_list(), list(load("dna", path, window_size=64)["train"])):
        torch.manual_seed(1)
        batches.append(lists(pickle.loads(pickle.dumps(collator))(rows)))
    assert batches[0] == batches[1] == batches[2] != lists(collator(list(cached)))


@pytest.mark.parametrize("objective", ["mlm", "dlm"])
def test_evaluation_masks_depend_on_the_row_alone(objective):
    collator = DataCollatorForDNA(PROCESSOR, objective)
    rows = as_eval(plain(random_bases(99, 1), random_bases(99, 2)))
    together = collator(rows)["labels"]
    assert collator([*plain("ACGT" * 40), rows[1]])["labels"][1, :99].equal(together[1])
    assert not (together[0] == -100).equal(together[1] == -100)


def test_rna_is_read_as_dna(processor):
    bases = soft_masked_bases(80)
    collator = DataCollatorForDNA(processor, "clm", reverse_complement=False)
    assert lists(collator(plain(bases.replace("T", "U").replace("t", "u")))) == lists(collator(plain(bases)))


def test_lengths(processor):
    rows = plain(soft_masked_bases(200), "ACGTACGT")
    collator = DataCollatorForDNA(processor, "clm", max_length=10, reverse_complement=False)
    with pytest.warns(UserWarning, match="lose their end"):
        assert collator(rows)["input_ids"][0].tolist() == processor(rows[0]["seq"])["input_ids"][:10]
        collator = DataCollatorForDNA(processor, max_length=10, mlm_probability=0, reverse_complement=False)
        cut = collator(rows)["input_ids"][0].tolist()
    assert cut == processor.tokenizer(rows[0]["seq"].upper(), truncation=True, max_length=10)["input_ids"]
    assert DataCollatorForDNA(processor, max_length=300, padding="max_length")(rows)["labels"].shape == (2, 300)
    assert DataCollatorForDNA(processor, pad_to_multiple_of=256)(rows)["soft_masked"].shape == (2, 256)


@pytest.mark.parametrize("multiple", [None, 64])
def test_packed_loss_equals_padded_loss(multiple):
    rows, model = (
        as_eval(plain(soft_masked_bases(40), "ACNNGT", random_bases(17))),
        tiny_causal_lm(initializer_range=0.5),
    )
    packed = DataCollatorForDNA(PROCESSOR, "clm", padding_free=True, pad_to_multiple_of=multiple)(rows)
    assert packed["use_cache"] is False and "attention_mask" not in packed and len(packed["input_ids"]) == 1
    torch.testing.assert_close(model(**packed).loss, model(**DataCollatorForDNA(PROCESSOR, "clm")(rows)).loss)


@pytest.mark.filterwarnings("ignore:Rows whose")
def test_an_edited_row_never_gives_the_old_batch(load, tmp_path, processor):
    path = write_fasta(tmp_path / "a.fa", {"a": (bases := random_bases(64))})
    rows, collator = (
        load("dna", path, processor=processor, window_size=64)["train"],
        DataCollatorForDNA(processor, "clm"),
    )
    cut = as_eval(rows.map(lambda row: {"seq": row["seq"][8:]}))
    assert processor.batch_decode(collator(list(cut))["input_ids"]) == [bases[8:]]
    with pytest.raises(CorpusError, match="`input_ids` edited.*works from `seq`"):
        collator(list(rows.map(lambda row: {"input_ids": row["input_ids"][::-1]})))


def test_workers_draw_their_own_masks():
    loader = DataLoader(plain("ACGT" * 50) * 4, collate_fn=DataCollatorForDNA(PROCESSOR), num_workers=2)
    assert len({str(batch["labels"].tolist()) for _ in range(2) for batch in loader}) == 8


def test_stock_models_train_on_it_and_stripped_rows_name_the_cure(load, tmp_path, training_arguments):
    rows = load(
        "dna", write_fasta(tmp_path / "a.fa", {"a": soft_masked_bases(512)}), processor=PROCESSOR, window_size=32
    )
    for objective, model in {"mlm": tiny_masked_lm(), "clm": tiny_causal_lm()}.items():
        parts = {"train_dataset": rows["train"], "data_collator": DataCollatorForDNA(PROCESSOR, objective)}
        assert np.isfinite(Trainer(model, training_arguments(max_steps=2), **parts).train().training_loss)
    with pytest.raises(CorpusError, match="remove_unused_columns=False"):
        Trainer(model, training_arguments(max_steps=1, remove_unused_columns=True), **parts).train()
    with pytest.raises(CorpusError, match="another vocabulary"):
        DataCollatorForDNA(DNAProcessor(bpe_tokenizer()))([rows["train"][0]])


@pytest.mark.parametrize("more", [{}, {"id": "a", "input_ids": [3]}])
def test_text_never_becomes_a_special_token(more):
    with pytest.raises(CorpusError, match="not a base"):
        DataCollatorForDNA(DNAProcessor(bpe_tokenizer()))([{"seq": "AC[MASK]", **more}])


@pytest.mark.parametrize(
    "options", [{"objective": "mask"}, {"mlm_probability": 15}, {"soft_masked_weight": -1}, {"padding_free": True}]
)
def test_impossible_options(options):
    with pytest.raises(CorpusError, match=next(iter(options))):
        DataCollatorForDNA(PROCESSOR, **options)
