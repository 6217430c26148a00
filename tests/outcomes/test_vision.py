"""A tiny random model memorises answers about pictures, is saved and loaded, and generates them back."""

import pytest
from PIL import Image
from transformers import AutoModelForImageTextToText, Trainer

from polycorpus import DataCollatorForVisionChat, VisionChatProcessor
from support.vision import record, stock_processor, tiny_model, write_records

pytestmark = pytest.mark.slow

ANSWERS = {"red": "12", "green": "3.5", "blue": "Yes", "white": "猫"}
BODY = "{% for p in m.content %}{{ p.text if p.type == 'text' else '<image>' }}{% endfor %}"
NO_END = "{% for m in messages %}{{ m.role }}: " + BODY + " {% endfor %}{{ 'assistant:' * add_generation_prompt }}"
EMPTY_THOUGHT = (
    "{% for m in messages %}{{ m.role }}\n" + BODY + "</s>{% endfor %}"
    "{{ 'assistant\\n<think></think>' * add_generation_prompt }}"
)


@pytest.mark.parametrize(
    ("name", "template"),
    [("idefics3", None), ("llava", NO_END), ("llava", EMPTY_THOUGHT)],
    ids=["smolvlm", "no end", "empty thought"],
)
def test_a_saved_model_generates_its_answers(name, template, load, tmp_path, training_arguments):
    stock = stock_processor(name)
    stock.chat_template = template or stock.chat_template
    records = [record(f"{colour}.png", "<image>Say?", answer) for colour, answer in ANSWERS.items()]
    records[0]["conversations"] += record(None, "Sure?", "7")["conversations"]
    folder = write_records(tmp_path / "data", records)
    for colour in ANSWERS:
        Image.new("RGB", (32, 32), colour).save(folder / f"{colour}.png")
    processor = VisionChatProcessor.wrap(stock)
    rows = load("vision", folder, processor=processor, split="train")
    arguments = training_arguments(max_steps=150, learning_rate=5e-3, logging_steps=150)
    trainer = Trainer(tiny_model(stock), arguments, DataCollatorForVisionChat(processor), rows)
    trainer.train()
    trainer.save_model(tmp_path / "saved")

    model = AutoModelForImageTextToText.from_pretrained(tmp_path / "saved")
    processor = VisionChatProcessor.from_pretrained(tmp_path / "saved")

    def answer(colour, *turns):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
        inputs = processor(messages, [str(folder / f"{colour}.png")], add_generation_prompt=True)
        written = model.generate(**inputs, max_new_tokens=12)[0, inputs["input_ids"].shape[1] :]
        assert len(written) < 12
        return processor.decode(written[:-1]).strip()

    assert {colour: answer(colour, "<image>Say?") for colour in ANSWERS} == ANSWERS
    assert answer("red", "<image>Say?", "12", "Sure?") == "7"
