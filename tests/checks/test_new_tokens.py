"""`check` finds labels on new tokens whose rows are frozen, and passes LoRA on a vocabulary that is not new."""

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

import polycorpus
from support import codec_lms, speech, vision
from support.checking import found, tiny

CODE, TEXT_TOKENS = "frozen_new_tokens", 258
ROWS = [{"id": str(n), "messages": [speech.message(0, "Hello.")], "audios": [speech.noise(n, 1.0)]} for n in range(3)]


@pytest.fixture(scope="module")
def collator():
    return polycorpus.DataCollatorForCodecLM(codec_lms.toy_processor())


def resized(collator, model=None, **options):
    model = model or tiny("LlamaForCausalLM", TEXT_TOKENS)
    model.resize_token_embeddings(collator.processor.vocab_size, **options)
    return model


def with_lora(model, **settings):
    return peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", **settings))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mean_resizing", [False, True])
def test_lora_alone_cannot_learn_new_tokens(collator, mean_resizing, dtype):
    problems = found(with_lora(resized(collator, mean_resizing=mean_resizing).to(dtype)), collator, ROWS)
    assert list(problems) == [CODE] and "output layer and the embedding" in problems[CODE]


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_a_checkpoint_tells_its_first_size(collator, tmp_path):
    tiny("GPT2LMHeadModel", TEXT_TOKENS).save_pretrained(tmp_path)
    model = resized(collator, AutoModelForCausalLM.from_pretrained(tmp_path), mean_resizing=False)
    assert CODE in found(with_lora(model), collator, ROWS)


def test_both_layers_must_train(collator):
    assert (
        "in the embedding are" in found(with_lora(resized(collator), modules_to_save=["lm_head"]), collator, ROWS)[CODE]
    )
    assert found(with_lora(resized(collator), modules_to_save=["lm_head", "embed_tokens"]), collator, ROWS) == {}


def test_trainable_tokens_must_include_the_new_ones(collator):
    def codes(tokens):
        rows = dict.fromkeys(("embed_tokens", "lm_head"), list(tokens))
        return list(found(with_lora(resized(collator), trainable_token_indices=rows), collator, ROWS))

    assert codes(range(TEXT_TOKENS, collator.processor.vocab_size)) == []
    assert codes(range(TEXT_TOKENS, TEXT_TOKENS + 4)) == [CODE]


@pytest.mark.parametrize("mean_resizing", [False, True])
def test_tokens_that_were_trained_may_be_frozen(collator, mean_resizing):
    model = resized(collator, mean_resizing=mean_resizing)
    optimizer, batch = torch.optim.AdamW(model.parameters(), 1e-2), collator(ROWS)
    for _ in range(5):
        model(**batch).loss.backward()
        optimizer.step()
    assert found(with_lora(model), collator, ROWS) == {}


@pytest.mark.slow
def test_lora_on_a_models_own_vocabulary(collator, load, tmp_path):
    assert found(with_lora(tiny("LlamaForCausalLM", collator.processor.vocab_size)), collator, ROWS) == {}
    stock = vision.stock_processor("idefics3")
    chat = polycorpus.DataCollatorForVisionChat(polycorpus.VisionChatProcessor.wrap(stock))
    assert found(with_lora(vision.tiny_model(stock)), chat, load("vision", vision.write_corpus(tmp_path))) == {}
