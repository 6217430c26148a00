"""Attention on each sample of a pack alone, beside stock SDPA. The weights are random and the data is synthetic."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoConfig, AutoModelForCausalLM, Trainer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from polycorpus import CorpusTrainer, MidiProcessor
from polycorpus.training.packed_attention import attention_by_sample
from support import runs
from support.labelled_logits import compared

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 8}
MODELS = {
    "llama": {"num_key_value_heads": 1},
    "mistral": {"num_key_value_heads": 2, "sliding_window": 5},
    "gemma3_text": {"num_key_value_heads": 1, "sliding_window": 5, "sliding_window_pattern": 2},
}


class WholePack(CorpusTrainer):
    training_step = Trainer.training_step


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


@pytest.fixture
def lengths(monkeypatch):
    """Of the queries in each call of SDPA that is trained through."""
    stock, seen = F.scaled_dot_product_attention, []

    def noting(query, *given, **named):
        seen.extend([query.shape[2]] if query.requires_grad else [])
        return stock(query, *given, **named)

    monkeypatch.setattr(F, "scaled_dot_product_attention", noting)
    return seen


def packed(kind, corpora, name=None, **config):
    setup = runs.setup(kind, corpora)
    if name:
        config = AutoConfig.for_model(name, vocab_size=MidiProcessor().vocab_size, **SIZES, **MODELS[name], **config)
        setup = setup._replace(model=partial(AutoModelForCausalLM.from_config, config))
    return setup._replace(collator=partial(setup.collator, padding_free=True))


def assert_split_and_equal(setup, folder, lengths, tolerance=1e-5, **settings):
    def noting(cls, *given, **named):
        ends.append(len(lengths))
        return cls(*given, **named)

    ends = []
    result = compared(setup, folder, [partial(noting, CorpusTrainer), partial(noting, WholePack)], **settings)
    ours, whole = lengths[: ends[1]], lengths[ends[1] :]
    assert sum(ours) == sum(whole) and len(ours) == 2 * len(whole) > 0  # two rows a batch
    assert result["loss"] < tolerance and result["gradient"] < tolerance
    assert ALL_ATTENTION_FUNCTIONS["sdpa"] is sdpa_attention_forward


@pytest.mark.parametrize("name", MODELS)
def test_the_loss_and_gradients_are_those_of_the_whole_pack(name, corpora, tmp_path, lengths):
    assert_split_and_equal(packed("midi", corpora, name), tmp_path, lengths)


@pytest.mark.slow
def test_with_pictures(corpora, tmp_path, lengths):
    setup = packed("vision", corpora)

    def with_frozen_tower():
        (model := setup.model()).model.vision_tower.requires_grad_(False)
        return model

    assert_split_and_equal(
        setup._replace(model=with_frozen_tower), tmp_path, lengths, train_sampling_strategy="sequential"
    )


def test_with_checkpointing(corpora, tmp_path, lengths):
    assert_split_and_equal(packed("midi", corpora, "llama"), tmp_path, lengths, activation_checkpointing=True)


@pytest.mark.slow
def test_in_bfloat16(corpora, tmp_path, lengths):
    assert_split_and_equal(packed("midi", corpora, "llama"), tmp_path, lengths, 2e-2, bf16=True)


def test_dropout_draws_what_it_draws_for_the_whole_pack(corpora, tmp_path):
    result = compared(packed("midi", corpora, "llama", attention_dropout=0.3), tmp_path, (CorpusTrainer, WholePack))
    assert result["loss"] == result["gradient"] == 0


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("leaks", [False, True])
def test_any_mask_gives_the_stock_result(seed, leaks, lengths):
    """Samples are causal, two-way or at random. With `leaks`, the last token sees the first."""
    torch.manual_seed(seed)
    blocks = []
    for size in torch.randint(1, 9, (4,)).tolist():
        full = torch.ones(size, size, dtype=torch.bool)
        blocks.append([full.tril(), full, full.tril().triu(-1) | (torch.rand(size, size) < 0.5)][torch.randint(3, ())])
    mask = torch.block_diag(*blocks)[None, None]
    mask[0, 0, -1, 0] = leaks
    inputs = [torch.randn(1, heads, mask.shape[-1], 8, requires_grad=True) for heads in (4, 2, 2)]
    module = SimpleNamespace(num_key_value_groups=2, is_causal=bool(seed % 2))
    with attention_by_sample():
        ours, _ = ALL_ATTENTION_FUNCTIONS["sdpa"](module, *inputs, mask, scaling=0.3)
    assert lengths == ([mask.shape[-1]] if leaks else [*map(len, blocks)])
    torch.testing.assert_close(ours, sdpa_attention_forward(module, *inputs, mask, scaling=0.3)[0])


def test_a_users_own_sdpa_stays():
    ALL_ATTENTION_FUNCTIONS["sdpa"] = own = partial(sdpa_attention_forward)
    try:
        with attention_by_sample():
            assert ALL_ATTENTION_FUNCTIONS["sdpa"] is own
        assert ALL_ATTENTION_FUNCTIONS["sdpa"] is own
    finally:
        del ALL_ATTENTION_FUNCTIONS["sdpa"]
