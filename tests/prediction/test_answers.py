"""Predicting with vision-language models. Their weights are random, and the pictures are noise."""

import numpy as np
import pytest
import torch

import polycorpus
from polycorpus import VisionChatProcessor
from support import vision_families
from support.vision import picture, say, stock_processor, tiny_model
from support.vision_families import shaken

CONVERSATIONS = [
    ([say("user", None, "What is it?")], [picture(0)]),
    ([say("user", "Two and two make what, if anything?")], []),
    ([say("user", None, None, "Same?")], [picture(1), picture(2, (70, 30))]),
    ([say("user", "Hello."), say("assistant", "Hi!"), say("user", None, "And this?")], [picture(3)]),
]


def loaded(name):
    is_own = name in ("llava", "smol")
    stock = stock_processor(name) if is_own else vision_families.tiny_processor(name)
    model = tiny_model(stock) if is_own else vision_families.tiny_model(name, stock)
    return shaken(shaken(model)).eval(), VisionChatProcessor.wrap(stock)


def generated(model, processor, **settings):
    processor.configure_generation(model.generation_config)
    for messages, images in CONVERSATIONS:
        inputs = processor(messages, images, add_generation_prompt=True)
        output = model.generate(**inputs, max_new_tokens=4, do_sample=False, **settings)
        yield processor.tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()


def answers(*arguments, **settings):
    return list(polycorpus.predict(*arguments, max_new_tokens=4, **settings)["prediction"])


SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("smol", "qwen2_5_vl", "internvl", "llava_onevision")]


@pytest.mark.parametrize("name", ["llava", *SLOW])
def test_a_batch_answers_as_single_rows_do_and_never_sees_their_answers(name):
    model, processor = loaded(name)
    bare = [{"messages": messages, "images": images} for messages, images in CONVERSATIONS]
    found = answers(model, processor, bare)
    assert found == list(generated(model, processor)) and len(set(found)) > 1
    answered = [row | {"messages": [*row["messages"], say("assistant", "The secret.")]} for row in bare]
    assert answers(model, processor, answered) == found
    assert answers(model, processor, polycorpus.process(answered, processor), batch_size=1) == found
    assert answers(model, processor, [{"image": picture(0), "question": "What is it?"}]) == found[:1]


@pytest.mark.slow
def test_generation_settings_and_embeddings():
    model, processor = loaded("llava")
    rows = [{"messages": messages, "images": images} for messages, images in CONVERSATIONS]
    for settings in ({"num_beams": 2}, {"repetition_penalty": 5.0, "no_repeat_ngram_size": 2}):
        assert answers(model, processor, rows, **settings) == list(generated(model, processor, **settings))
    drawn = answers(model, processor, rows, temperature=1.0)
    assert answers(model, processor, rows, temperature=1.0, batch_size=1) == drawn != answers(model, processor, rows)
    assert answers(model, processor, rows, temperature=1.0, seed=1) != drawn
    with torch.no_grad():
        states = model(**processor(*CONVERSATIONS[0], add_generation_prompt=True), output_hidden_states=True)
    vector = answers(model, processor, rows, embeddings=True)[0]
    np.testing.assert_allclose(vector, states.hidden_states[-1][0].mean(0), atol=1e-5)


def test_a_path_stands_for_its_picture(tmp_path):
    model, processor = loaded("llava")
    picture(0).save(tmp_path / "a.png")
    expected = answers(model, processor, [{"image": str(tmp_path / "a.png")}])
    assert answers(model, processor, [tmp_path / "a.png", str(tmp_path / "a.png")]) == expected * 2
