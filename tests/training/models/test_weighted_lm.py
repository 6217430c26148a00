"""WeightedLM beside a plain loop. Models are tiny, with random weights, and sequences are synthetic."""

import copy
import pickle

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModel, EsmConfig, EsmForMaskedLM, GPT2Config, GPT2LMHeadModel

from polycorpus import CorpusError, DataCollatorForDNA, WeightedLM, accumulation_steps
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support.dna import random_bases
from support.weighted_lm import (
    ONE_SGD_STEP,
    PROCESSOR,
    ROWS,
    after_a_plain_step,
    plain_loss,
    plain_metrics,
    trainer_for,
)

MODELS = {"mlm": tiny_masked_lm, "clm": tiny_causal_lm}


def gpt2():
    return GPT2LMHeadModel(GPT2Config(vocab_size=7, n_embd=8, n_layer=1, n_head=1))


def esm():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    return EsmForMaskedLM(EsmConfig(vocab_size=7, pad_token_id=0, mask_token_id=1, **sizes))


@pytest.mark.parametrize(("objective", "make"), [*MODELS.items(), ("clm", gpt2), ("dlm", esm)])
def test_the_loss_equals_a_plain_loop(objective, make):
    model, batch = make().eval(), DataCollatorForDNA(PROCESSOR, objective, soft_masked_weight=0.5)(ROWS)
    torch.testing.assert_close(WeightedLM(model)(**batch).loss, plain_loss(model, batch, 0.01, objective == "clm"))
    torch.testing.assert_close(WeightedLM(model, 1)(**batch, return_dict=False)[0], model(**batch).loss)


def test_a_zero_sum_gives_zero_and_finite_gradients():
    model = WeightedLM(tiny_causal_lm(), soft_masked_weight=0)
    for bases in ("acgtacgt", "NNNN"):
        loss = model(**DataCollatorForDNA(PROCESSOR, "clm")([{"seq": bases}])).loss
        loss.backward()
        assert loss == 0 and all((weights.grad == 0).all() for weights in model.parameters())


def test_packed_loss_equals_padded_loss():
    model = WeightedLM(tiny_causal_lm(initializer_range=0.5), 0.1)
    losses = [model(**DataCollatorForDNA(PROCESSOR, "clm", padding_free=free)(ROWS)).loss for free in (False, True)]
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize("objective", MODELS)
@pytest.mark.parametrize("lora", [None, "inside", "outside"])
def test_accumulation_equals_one_large_batch(training_arguments, objective, lora, tmp_path):
    def adapted(model):
        return get_peft_model(model, LoraConfig(r=2, target_modules="all-linear"))

    model = adapted(MODELS[objective]()) if lora == "inside" else MODELS[objective]()
    model = adapted(WeightedLM(model, 0.1)) if lora == "outside" else WeightedLM(model, 0.1)
    loss, expected = after_a_plain_step(model, objective)
    arguments = training_arguments(per_device_train_batch_size=2, gradient_accumulation_steps=4, **ONE_SGD_STEP)
    trainer = trainer_for(model, arguments, objective)
    assert trainer.train().training_loss == pytest.approx(loss, rel=1e-5)
    torch.testing.assert_close(model.state_dict(), expected)

    trainer.save_model(tmp_path)
    stock = MODELS[objective]()
    loaded = PeftModel.from_pretrained(stock, tmp_path) if lora else type(stock).from_pretrained(tmp_path)
    ids = torch.tensor([[3, 4, 1, 6]])
    torch.testing.assert_close(loaded(ids).logits, model.eval()(ids).logits)
    assert lora or loaded.config.architectures == [type(stock).__name__]


@pytest.mark.parametrize("objective", MODELS)
def test_evaluation_reports_three_losses(training_arguments, objective):
    model = MODELS[objective](initializer_range=0.5)
    trainer = trainer_for(WeightedLM(model, 0.1), training_arguments(per_device_eval_batch_size=3), objective)
    expected = plain_metrics(model, objective, ROWS, "eval_genes")
    for metrics in (trainer.evaluate({"genes": ROWS}), trainer.state.log_history[-1]):
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert "eval_unweighted_loss" not in trainer_for(model, training_arguments(), objective).evaluate(ROWS)


def test_a_resumed_run_goes_on_from_its_checkpoint(training_arguments, tmp_path):
    models = [WeightedLM(tiny_causal_lm()) for _ in range(2)]
    arguments = training_arguments(max_steps=2, save_strategy="steps", save_steps=1, per_device_train_batch_size=4)
    trainer_for(models[0], arguments, "clm").train()
    trainer_for(models[1], arguments, "clm").train(resume_from_checkpoint=str(tmp_path / "run" / "checkpoint-1"))
    torch.testing.assert_close(models[1].state_dict(), models[0].state_dict())


def test_it_copies_pickles_and_generates_as_the_model_does():
    stock, batch = tiny_causal_lm(), DataCollatorForDNA(PROCESSOR, "clm")(ROWS)
    model = WeightedLM(WeightedLM(stock), 0.3)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert isinstance(other, WeightedLM) and other(**batch).loss == model(**batch).loss
    prompt = PROCESSOR(random_bases(9), return_tensors="pt")["input_ids"]
    assert model.generate(prompt, max_new_tokens=4).equal(stock.generate(prompt, max_new_tokens=4))


def test_impossible_arguments():
    with pytest.raises(CorpusError, match="BertModel is not a known"):
        WeightedLM(AutoModel.from_config(tiny_masked_lm().config))
    with pytest.raises(CorpusError, match="soft_masked_weight"):
        WeightedLM(tiny_masked_lm(), -1)
    with pytest.raises(CorpusError, match="not a str"):
        WeightedLM("bert")


def test_accumulation_steps():
    assert accumulation_steps(2048, 128, 4) == 4
    with pytest.raises(CorpusError, match="100 is not a multiple of 24: 8 rows a device on 3 .* 96 or 120"):
        accumulation_steps(100, 8, 3)
    with pytest.raises(CorpusError, match="from 1 up"):
        accumulation_steps(0, 8)
