"""A tiny CSM memorises the codes of two clips, and speaks them back in the stock class after saving and loading."""

import numpy as np
import pytest
from transformers import AutoProcessor, CsmForConditionalGeneration, Trainer

from polycorpus import CSMForTraining, CSMProcessor, DataCollatorForCSM
from polycorpus.scripts.demos.speech import save_tiny_csm
from support.speech import write_files

pytestmark = pytest.mark.slow


def test_csm(load, training_arguments, tmp_path):
    write_files(tmp_path / "clips", {"a.wav": 0.08, "a.txt": "7", "b.wav": 0.16, "b.txt": "你好"})
    save_tiny_csm(tmp_path / "base")
    processor = CSMProcessor.from_pretrained(tmp_path / "base")
    rows = load("speech", tmp_path / "clips", processor=processor)["train"]
    arguments = training_arguments(max_steps=300, learning_rate=5e-3, logging_steps=300)
    trainer = Trainer(CSMForTraining.from_pretrained(tmp_path / "base"), arguments, DataCollatorForCSM(processor), rows)
    trainer.train()
    trainer.save_model(tmp_path / "saved")

    model = CsmForConditionalGeneration.from_pretrained(tmp_path / "saved")
    stock = AutoProcessor.from_pretrained(tmp_path / "saved")
    assert CSMProcessor.from_pretrained(tmp_path / "saved").stamp() == processor.stamp()
    for text, row in zip(["7", "你好"], rows, strict=True):
        chat = [{"role": "0", "content": [{"type": "text", "text": text}]}]
        prompt = stock.apply_chat_template(chat, tokenize=True, return_dict=True)
        written = model.generate(**prompt, max_new_tokens=10, do_sample=False, depth_decoder_do_sample=False)
        np.testing.assert_array_equal(written[0], row["codes"].reshape(-1, 32)[row["frame_types"] != 0])
