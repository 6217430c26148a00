"""Packing on real model classes. The configs are tiny, the weights random and the data synthetic."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import AutoConfig, AutoModelForCausalLM

import polycorpus
from polycorpus import CorpusError, CorpusWarning, DataCollatorForDNA, DNAProcessor
from polycorpus.checks.packing.trial import try_packing
from support import dna, runs

SIZES = {"vocab_size": 32, "hidden_size": 32, "num_hidden_layers": 2, "pad_token_id": 0}
HEADS = {"intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 16}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
CONFIGS = {
    "llama": HEADS,
    "gpt2": {"num_attention_heads": 2},
    "mistral": {**HEADS, "sliding_window": 8},
    "mixtral": {**HEADS, "num_local_experts": 4},
    "mpt": {"num_attention_heads": 2},
    "opt": {"num_attention_heads": 2, "ffn_dim": 32, "word_embed_proj_dim": 32},
    "bloom": {"num_attention_heads": 2},
    "mamba": {"state_size": 4},
    "mamba2": {"state_size": 4, "num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 16},
    "rwkv": {"rescale_every": 1, "attention_hidden_size": 32, "intermediate_size": 32},
    "jamba": {**HEADS, "attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2, "mamba_d_state": 4},
    "bamba": {**HEADS, **MAMBA, "attn_layer_indices": [1]},
    "lfm2": {**HEADS, "layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {**HEADS, **LINEAR, "head_dim": 16, "layer_types": ["linear_attention", "full_attention"]},
    "falcon_h1": {**HEADS, **MAMBA, "head_dim": 16, "mamba_d_ssm": 64},
}
SERVED = ("llama", "gpt2", "mistral", "mixtral", "mpt", "opt")
ROWS = [{"seq": dna.soft_masked_bases(length, seed=length)} for length in (70, 21, 34)]


def tiny(name):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **SIZES, **CONFIGS[name]))


def collator(cls=DataCollatorForDNA, **options):
    return cls(DNAProcessor(), objective="clm", reverse_complement=False, **{"padding_free": True, **options})


def loss(model, batch):
    batch.pop("soft_masked", None)
    return model.eval()(**batch).loss.item()


@pytest.mark.parametrize("name", SERVED)
def test_the_packed_loss_is_the_padded_loss(name):
    model = tiny(name)
    packed = collator(model=model, pad_to_multiple_of=8)(ROWS)
    assert loss(model, packed) == pytest.approx(loss(model, collator(padding_free=False)(ROWS)), rel=1e-6)
    assert ("attention_mask" in packed) == (name == "mpt") and "seq_idx" not in packed


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in SERVED])
def test_a_model_that_leaks_is_refused(name, dtype):
    with pytest.raises(CorpusError, match=r"see each other.*padding_free=False"):
        collator(model=tiny(name).to(dtype))(ROWS)


@pytest.mark.parametrize("name", SERVED)
def test_rounding_is_no_leak(name):
    assert "position_ids" in collator(model=tiny(name).bfloat16())(ROWS)


def test_missing_kernels_are_named():
    with pytest.raises(CorpusError, match="causal.conv1d"):
        collator(model=tiny("lfm2"))(ROWS)


class Running(torch.nn.Module):
    """Stands in for a recurrent layer whose kernel reads `seq_idx`: there are none for the CPU."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(32, 8)

    def forward(self, input_ids, seq_idx=None, **_):
        sample = torch.zeros_like(input_ids) if seq_idx is None else seq_idx
        return {"logits": (sample[:, :, None] == sample[:, None]).tril().float() @ self.embed(input_ids).tanh()}


def test_a_model_that_reads_seq_idx_gets_it():
    batch = collator(model=Running())(ROWS)
    ends = batch["cu_seq_lens_q"]
    assert ends.dtype == batch["seq_idx"].dtype == torch.int32 and ends[-1] == batch["input_ids"].shape[1]
    assert torch.equal(batch["seq_idx"][0].bincount(), ends.diff()) and batch["max_length_q"] == ends.diff().max()
    assert not batch["position_ids"][0, ends[:-1]].any()


def test_wrong_positions_are_refused_though_nothing_leaks():
    class Onward(DataCollatorForDNA):
        def packed_inputs(self, batch, lengths):
            return {"position_ids": torch.cat([torch.arange(length) + 3 for length in lengths])[None]}

    with pytest.raises(CorpusError, match="other logits than padded"):
        collator(Onward, model=tiny("gpt2"))(ROWS)


def test_a_model_that_cannot_be_tried_gets_a_warning():
    with pytest.warns(CorpusWarning, match="nothing shows"):
        collator(model=torch.nn.Linear(2, 2))(ROWS)


@pytest.mark.parametrize("name", ["gpt2", "rwkv"])
def test_trying_changes_nothing(name):
    model = tiny(name)
    model(torch.ones(1, 4, dtype=torch.long)).logits.sum().backward()
    model.get_input_embeddings().eval()

    def state():
        weights = [(each.tolist(), each.grad.tolist()) for each in model.parameters()]
        modes = [(each.training, len(each._forward_hooks)) for each in model.modules()]
        return weights, modes, torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    before = state()
    try:
        try_packing(collator(), model, ROWS)
    except CorpusError:
        assert name == "rwkv"
    assert state() == before


class Counting(DataCollatorForDNA):
    def packed_inputs(self, batch, lengths):
        return {"seen": (self.model.config.hidden_size, self.model.dtype, lengths)}


@pytest.mark.parametrize("cls", [DataCollatorForDNA, Counting])
def test_a_pickle_has_no_weights_and_gives_the_same_batch(cls):
    model = tiny("mpt")
    model.ballast = torch.nn.Parameter(torch.zeros(250_000))
    original = collator(cls, model=polycorpus.WeightedLM(model))
    batch, pickled = original(ROWS), pickle.dumps(original)
    assert len(pickled) < len(pickle.dumps(collator(cls))) + 10_000
    for other in (pickle.loads(pickled)(ROWS), copy.copy(original)(ROWS)):
        assert torch.equal(other["attention_mask"], batch["attention_mask"]) and other.get("seen") == batch.get("seen")


def test_a_worker_cannot_try_and_says_so(capfd, recwarn):
    untried = collator(model=tiny("llama"))

    def collate(rows):
        untried(rows)
        return list(untried._warned)

    assert "before workers start" in next(iter(DataLoader(ROWS, 3, collate_fn=collate, num_workers=1)))[0]


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


@pytest.mark.filterwarnings("error:.*nothing shows")
@pytest.mark.parametrize("kind", ["speech", "vision", "midi", "variants"])
def test_every_sequence_collator_is_tried(corpora, kind):
    chosen = runs.setup(kind, corpora)
    model, seen = chosen.model(), []
    model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs), with_kwargs=True)
    rows = list(chosen.load())[:6][::-1]  # the pictures last
    assert (
        chosen.collator(padding_free=True, model=model)(rows).keys() == chosen.collator(padding_free=True)(rows).keys()
    )
    assert len(seen) == 3 and all(("pixel_values" in inputs) == (kind == "vision") for inputs in seen)
    assert not torch.equal(seen[1]["input_ids"], seen[2]["input_ids"])


def test_model_must_be_a_model():
    with pytest.raises(CorpusError, match="loaded model, not a str"):
        collator(model="gpt2")
