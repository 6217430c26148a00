"""A tiny language model memorises the codes of a few clips, and speaks them back after saving and loading."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer

from polycorpus import CodecLMProcessor, DataCollatorForCodecLM
from polycorpus.scripts.demos.codec_lm import save_tiny_llama
from support.codec_lms import SizedCodec
from support.speech import write_files

pytestmark = pytest.mark.slow
TEXTS = ["7", "你好", "so, no"]
CHAT = "{{ bos_token }}{% for each in messages %}{{ each.content }}{{ eos_token }}{% endfor %}"


@pytest.mark.parametrize(("layout", "width"), [("default", 2), ("orpheus", 7), ("llasa", 1)])
def test_codec_lm(load, training_arguments, tmp_path, layout, width):
    files = {f"{number}.wav": 0.01 * (1 + number) for number in range(3)}
    write_files(tmp_path / "clips", files | {f"{number}.txt": text for number, text in enumerate(TEXTS)})
    save_tiny_llama(tmp_path / "base")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "base", chat_template=CHAT)
    processor = CodecLMProcessor(tokenizer, SizedCodec(), width, layout)
    rows = load("speech", tmp_path / "clips", processor=processor)["train"]
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model.resize_token_embeddings(processor.vocab_size, mean_resizing=False)
    arguments = training_arguments(max_steps=120, learning_rate=1e-2, logging_steps=120)
    trainer = Trainer(model, arguments, DataCollatorForCodecLM(processor), rows)
    trainer.train()
    trainer.save_model(tmp_path / "saved")

    model = AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    processor = CodecLMProcessor.from_pretrained(tmp_path / "saved")
    for text, row in zip(TEXTS, rows, strict=True):
        prompt = processor(text)
        written = model.generate(**prompt, max_new_tokens=50)[0, prompt["input_ids"].shape[1] :]
        assert written.tolist() == row["input_ids"][row["label_mask"] == 1].tolist()
    batch = processor.batch_decode(model.generate(**processor(TEXTS), max_new_tokens=50))
    for turns, row in zip(batch, rows, strict=True):
        assert torch.equal(turns[0]["audio"], processor.decode(row)[0]["audio"])
