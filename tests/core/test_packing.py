from itertools import chain

import datasets
import numpy as np
import pytest
import torch
from transformers import Trainer
from trl import pack_dataset

import polycorpus
from polycorpus import CorpusError, as_eval, pack, report
from polycorpus.packing import best_fit
from polycorpus.scripts.demos.speech import tiny_mimi
from polycorpus.scripts.demos.tokenizer import byte_tokenizer
from polycorpus.scripts.demos.vision import tiny_llava_processor
from support import runs
from support.music import assert_same_batch

pytestmark = pytest.mark.filterwarnings("ignore")

PADDING_FREE = {
    "speech": {"amortization_ratio": 1},
    "vision": {},
    "midi": {"max_length": None},
    "dna": {"objective": "clm"},
}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


def trls_packs(lengths, budget):
    return len(pack_dataset(datasets.Dataset.from_dict({"input_ids": [[0] * each for each in lengths]}), budget, "bfd"))


@pytest.mark.parametrize("seed", range(40))
def test_every_row_is_in_one_pack_that_fits(seed):
    random = np.random.default_rng(seed)
    low = random.integers(50)
    lengths, budget = random.integers(low, low + random.integers(1, 90), random.integers(300)), random.integers(1, 900)
    packs = best_fit(lengths, int(budget))
    assert sorted(chain(*packs)) == list(range(len(lengths)))
    assert all(len(members) == 1 or lengths[members].sum() <= budget for members in packs)


@pytest.mark.parametrize("low, high", [(600, 900), (5, 3000)])
def test_as_few_packs_as_trls_best_fit(low, high):
    lengths = np.random.default_rng(0).integers(low, high, 300)
    assert len(best_fit(lengths, 4096)) == trls_packs(lengths, 4096)


@pytest.mark.parametrize("kind", PADDING_FREE)
def test_packs_give_the_loss_of_their_rows_padded(corpora, kind):
    chosen = runs.setup(kind, corpora)
    rows = as_eval(chosen.load())
    budget = 3 * max(rows["length"])
    packed = pack(rows, budget)
    assert len(packed) < len(rows) / 2 and max(packed["length"]) <= budget
    assert sorted(chain(*packed["id"])) == sorted(rows["id"])
    tight, padded = (chosen.collator(padding_free=each, **PADDING_FREE[kind]) for each in (True, False))
    assert [tight([each])["input_ids"].shape[:2] for each in packed] == [(1, length) for length in packed["length"]]
    model = (polycorpus.WeightedLM(runs.tiny_causal_lm()) if kind == "dna" else chosen.model()).eval()
    with torch.no_grad():
        torch.testing.assert_close(model(**tight(list(packed))).loss, model(**padded(list(rows))).loss)


def test_every_form_of_the_rows_packs_to_the_same_batches(corpora, tmp_path):
    chosen = runs.setup("vision", corpora)
    rows, collator = chosen.load(), chosen.collator(padding_free=True)
    packed = pack(rows, 150)
    packed.save_to_disk(tmp_path / "saved")
    packed.to_parquet(tmp_path / "packs.parquet")
    forms = [
        pack(list(rows), 150),
        pack(chosen.load(streaming=True), 150),
        pack(datasets.DatasetDict(train=rows), 150)["train"],
        pack(rows.with_format(None), 150),
        pack(chosen.load(cache_pixels=True), 150),
        as_eval(packed),
        datasets.load_from_disk(tmp_path / "saved"),
        datasets.Dataset.from_parquet(str(tmp_path / "packs.parquet"), cache_dir=str(tmp_path)),
    ]
    for form in forms:
        for ours, expected in zip(form, packed, strict=True):
            assert_same_batch(collator([ours]), collator([expected]))
    assert report(packed).kept == runs.ROWS


def test_a_selection_or_another_budget_is_not_served_the_cached_packs(corpora):
    rows = runs.setup("speech", corpora).load()
    for chosen in (rows, rows.select([0, 1, 2, 3]), rows.select([4, 5, 6, 7]), rows.shuffle(seed=0)):
        for budget in (60, 90):
            expected = [[chosen[index]["id"] for index in members] for members in best_fit(chosen["length"], budget)]
            assert pack(chosen, budget)["id"] == expected


def test_a_row_over_the_budget_is_kept_alone_with_a_warning():
    rows = [{"id": str(length), "input_ids": [1] * length, "length": length} for length in (3, 20, 4)]
    with pytest.warns(UserWarning, match="Rows over 8 tokens"):
        assert [each["id"] for each in pack(rows, 8)] == [["3", "4"], ["20"]]


def test_what_cannot_be_packed_is_refused(corpora):
    chosen = runs.setup("speech", corpora)
    for rows in (chosen.load(processor=None), chosen.load(processor=None, streaming=True)):
        with pytest.raises(CorpusError, match="Give load_dataset a processor"):
            pack(rows, 100)
    with pytest.raises(CorpusError, match="packed already"):
        pack(pack(chosen.load(), 100), 200)
    for budget in (0, 1.5, None, True):
        with pytest.raises(CorpusError, match="max_length must be"):
            pack(chosen.load(), budget)


def test_packs_that_trainer_has_stripped_name_the_cure(corpora, training_arguments):
    chosen, args = runs.setup("midi", corpora), training_arguments(max_steps=1)
    args.remove_unused_columns = True
    with pytest.raises(CorpusError, match="remove_unused_columns=False"):
        Trainer(chosen.model(), args, chosen.collator(padding_free=True), pack(chosen.load(), 400)).train()


@pytest.mark.parametrize("kind", ["speech", "vision", "midi"])
def test_length_grouping_pads_less(corpora, training_arguments, kind):
    chosen = runs.setup(kind, corpora)
    rows, collator = datasets.concatenate_datasets([chosen.load()] * 8), chosen.collator(max_length=None)

    def positions(strategy):
        args = training_arguments(per_device_train_batch_size=4, train_sampling_strategy=strategy)
        loader = Trainer(chosen.model(), args, collator, rows).get_train_dataloader()
        return sum(batch["input_ids"].shape[:2].numel() for batch in loader)

    tokens = sum(rows["length"])
    assert 0 <= positions("group_by_length") - tokens < (positions("random") - tokens) / 2


@pytest.mark.slow
def test_real_corpora_pack_as_tightly_as_with_trl(real_data, load):
    csm = polycorpus.CSMProcessor(byte_tokenizer("<|AUDIO|>", "<|audio_eos|>"), tiny_mimi())
    llava = polycorpus.VisionChatProcessor.wrap(tiny_llava_processor(336))
    speech = [load("speech", real_data / "speech" / name, processor=csm)["train"] for name in ("fsdd", "ljspeech")]
    vision = load("vision", data_files=str(real_data / "vision/llava.json"), processor=llava)["train"]
    midi = load("midi", real_data / "midi", processor=polycorpus.MidiProcessor(), window=1024)["train"]
    for lengths, budget in (
        ([*speech[0]["length"], *speech[1]["length"]] * 30, 2048),
        (vision["length"][:] * 15, 8192),
    ):
        assert len(best_fit(lengths, budget)) <= trls_packs(lengths, budget)
    assert 1 - sum(midi["length"][:]) / (len(pack(midi, 8192)) * 8192) < 0.02
