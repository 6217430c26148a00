"""Logits only where there are labels, on real model classes. The weights are random and the data is synthetic."""

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    LlamaForCausalLM,
    Trainer,
    default_data_collator,
)

from polycorpus import CorpusTrainer, WeightedLM
from polycorpus.scripts.demos.dna import tiny_causal_lm
from polycorpus.training.labelled_logits import can_leave_out_logits
from support import runs
from support.labelled_logits import EveryLogit, compared, with_large_vocabulary

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"vocab_size": 200, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "pad_token_id": 0}
LLAMA = {"intermediate_size": 16, "num_key_value_heads": 2, "attention_dropout": 0.2}
CAUSAL = {
    "llama": LLAMA,
    "gpt2": {},
    "gemma2": {**LLAMA, "head_dim": 8, "final_logit_softcapping": 0.1},
    "cohere": LLAMA,
    "mixtral": {**LLAMA, "output_router_logits": True, "router_aux_loss_coef": 1.0},
    "bloom": {},
    "mamba": {"state_size": 4},
}
MASKED = {
    "bert": {"intermediate_size": 16},
    "modernbert": {"intermediate_size": 16},
    "esm": {"intermediate_size": 16, "position_embedding_type": "rotary"},
}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


def tiny(name):
    auto, sizes = (AutoModelForMaskedLM, MASKED[name]) if name in MASKED else (AutoModelForCausalLM, CAUSAL[name])
    return auto.from_config(AutoConfig.for_model(name, **SIZES, **sizes))


def rows(shares=(0.1, 0.3, 0.5, 0.2) * 2):
    generator, made = torch.Generator().manual_seed(0), []
    for share in shares:
        ids = torch.randint(1, 200, (24,), generator=generator)
        made.append({"input_ids": ids, "labels": ids.where(torch.rand(24, generator=generator) < share, -100)})
    return made


class WithEveryLogit(EveryLogit, CorpusTrainer):
    pass


def run(model, folder, data=rows, whole=Trainer, **settings):
    """The rows have nothing of ours, so `Trainer` is the stock class."""
    setup = runs.Setup(data, lambda: default_data_collator, model)
    return compared(setup, folder, (CorpusTrainer, whole), **settings)


def is_equal(result, tolerance=1e-5):
    return result["loss"] < tolerance and result["gradient"] < tolerance


@pytest.mark.parametrize("name", [*CAUSAL, *MASKED])
def test_the_loss_and_gradients_are_those_with_every_logit(name, tmp_path):
    miscounted = ("gpt2", "mixtral", "bert", "esm")  # by the stock class, under accumulation: see losses/
    result = run(lambda: tiny(name), tmp_path, whole=WithEveryLogit if name in miscounted else Trainer)
    assert result["share"] < 0.4 and is_equal(result)


@pytest.mark.parametrize(
    "lora",
    [{}, {"modules_to_save": ["lm_head"]}, {"target_modules": ["q_proj", "lm_head"], "init_lora_weights": False}],
)
def test_under_lora_and_checkpointing(lora, tmp_path):
    adapted = lambda: get_peft_model(tiny("llama"), LoraConfig(task_type="CAUSAL_LM", **lora))  # noqa: E731
    result = run(adapted, tmp_path, activation_checkpointing=True)
    assert result["share"] < 0.4 and is_equal(result)


def test_in_bfloat16(tmp_path):
    result = run(lambda: tiny("llama"), tmp_path, bf16=True)
    assert result["share"] < 0.4 and is_equal(result, 1e-2)


def test_inside_a_users_autocast(tmp_path):
    with torch.autocast("cpu", torch.bfloat16):
        result = run(lambda: tiny("llama"), tmp_path, max_steps=1)
    assert result["share"] < 0.4 and is_equal(result, 2e-2)


@pytest.mark.parametrize("shares", [(0, 0.5, 0, 0.5), (0.5, 0, 0.5, 0), (1, 0.2, 1, 1)])
def test_batches_with_no_labels_or_nothing_else(shares, tmp_path):
    settings = {"per_device_train_batch_size": 1, "train_sampling_strategy": "sequential"}
    result = run(lambda: tiny("llama"), tmp_path, lambda: rows(shares), **settings)
    assert result["share"] < 0.9 and is_equal(result)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("vision", {}),
        ("vision", {"padding_free": True}),
        ("midi", {"max_length": 512, "padding": "max_length"}),
        ("dna", {"objective": "clm", "padding": "max_length", "max_length": 64}),
    ],
)
def test_our_families(kind, options, corpora, tmp_path):
    stock = runs.setup(kind, corpora)
    model = (lambda: WeightedLM(tiny_causal_lm())) if "objective" in options else stock.model
    result = compared(stock._replace(collator=lambda: stock.collator(**options), model=model), tmp_path)
    assert result["share"] < 0.9 and is_equal(result)


def test_masked_dna_gains_only_with_a_large_vocabulary(corpora, tmp_path):
    assert compared(runs.setup("dna", corpora), tmp_path)["share"] == 1
    result = compared(with_large_vocabulary(runs.setup("dna", corpora)), tmp_path)
    assert result["share"] < 0.7 and is_equal(result)


class LatePenalty(LlamaForCausalLM):
    """It reads every logit, in training only, and with a weight that starts at 0."""

    def __init__(self, config):
        super().__init__(config)
        self.calls = torch.nn.Buffer(torch.zeros(()))

    def forward(self, **inputs):
        outputs = super().forward(**inputs)
        if self.training:
            outputs["loss"] = outputs.loss + float(self.calls) * outputs.logits.square().mean()
            self.calls += 1
        return outputs


class Unshifted(LlamaForCausalLM):
    def forward(self, labels, **inputs):
        return super().forward(**inputs, labels=labels, shift_labels=labels)


class LaterCountsMore(LlamaForCausalLM):
    def forward(self, input_ids, labels):
        logits = super().forward(input_ids).logits
        losses = torch.nn.functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:], reduction="none")
        return {"loss": (losses * torch.arange(losses.shape[1])).sum()}


class Fused(LlamaForCausalLM):
    def forward(self, input_ids, labels):
        self.lm_head(torch.zeros(1, 16)) if torch.is_grad_enabled() else None  # only so that the test counts something
        logits = self.model(input_ids)[0] @ self.lm_head.weight.T
        return {"loss": self.loss_function(logits, labels, 200)}


@pytest.mark.parametrize("cls", [LatePenalty, Unshifted, LaterCountsMore, Fused, PromptTuningConfig])
def test_a_model_that_does_not_allow_it_trains_exactly_as_before(cls, tmp_path):
    def model():
        if cls is PromptTuningConfig:
            return get_peft_model(tiny("llama"), cls(task_type="CAUSAL_LM", num_virtual_tokens=24))
        made = cls(tiny("llama").config)
        made.has_custom_loss = True
        return made

    assert run(model, tmp_path) == {"share": 1, "loss": 0, "gradient": 0}


def test_whoever_reads_the_logits_gets_them_all(tmp_path):
    shapes = []

    def loss_of(outputs, labels, num_items_in_batch):
        shapes.append(outputs.logits.shape)
        return outputs.logits.sum()

    class Reading(CorpusTrainer):
        def training_step(self, model, inputs, *more):
            shapes.append(self.compute_loss(model, inputs, return_outputs=True)[1].logits.shape)
            return super().training_step(model, inputs, *more)

    def metrics(predicted):
        shapes.append(predicted.predictions.shape)
        return {}

    args = runs.arguments(tmp_path, max_steps=1, use_cpu=True, eval_strategy="steps", eval_steps=1)
    CorpusTrainer(tiny("llama"), args, None, rows(), rows(), compute_loss_func=loss_of).train()
    (trainer := Reading(tiny("llama"), args, None, rows(), rows(), compute_metrics=metrics)).train()
    assert trainer.predict(rows()).predictions.shape == (8, 24, 200)
    assert len(shapes) > 4 and set(map(tuple, shapes)) == {(8, 24, 200)}


def test_with_label_smoothing(tmp_path):
    result = run(lambda: tiny("llama"), tmp_path, label_smoothing_factor=0.1)
    assert result["share"] < 0.4 and is_equal(result)


@pytest.mark.parametrize("bases", [(EveryLogit, CorpusTrainer), (CorpusTrainer, EveryLogit)])
def test_an_override_of_compute_loss_turns_it_off(bases, tmp_path):
    setup = runs.Setup(rows, lambda: default_data_collator, lambda: tiny("llama"))
    assert compared(setup, tmp_path, (type("Own", bases, {}), Trainer))["share"] == 1


@pytest.mark.slow
def test_a_compiled_model_is_left_alone(tmp_path):
    in_place, method = tiny("llama"), tiny("llama")
    in_place.compile()
    method.forward = torch.compile(method.forward)
    args = runs.arguments(tmp_path, use_cpu=True)
    models = (tiny("llama"), torch.compile(tiny("llama")), in_place, method)
    assert [can_leave_out_logits(CorpusTrainer(model, args)) for model in models] == [True, False, False, False]
