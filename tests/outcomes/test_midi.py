"""A tiny Llama memorises pieces, and after saving and loading writes each back from its condition."""

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM, Trainer

from polycorpus import DataCollatorForMidi, MidiProcessor
from support.midi import notes, played, smf, tempo, write

pytestmark = pytest.mark.slow


def test_it_generates_each_composers_piece(load, tmp_path, training_arguments):
    pieces = {"Bach": smf(tempo(1_000_000) + notes(5)), "Liszt": smf(notes(7, first=12, ticks=240))}
    files = {f"{name}.mid": content for name, content in pieces.items()}
    write(tmp_path / "tunes", {**files, "t.csv": b"file,composer\nBach.mid,Bach\nLiszt.mid,Liszt"})
    processor = MidiProcessor(condition_on=["composer"])
    rows = load("midi", tmp_path / "tunes", processor=processor, split="train")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=processor.vocab_size, bos_token_id=5, eos_token_id=4, **sizes))
    arguments = training_arguments(max_steps=200, learning_rate=5e-3, logging_steps=200)
    trainer = Trainer(model, arguments, DataCollatorForMidi(processor), rows)
    trainer.train()
    trainer.save_model(tmp_path / "saved")

    model = AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    processor = MidiProcessor.from_pretrained(tmp_path / "saved")
    for row in rows:
        ids = model.generate(**processor.prompt({"composer": row["composer"]}), max_new_tokens=100)[0]
        assert ids.tolist() == row["input_ids"].tolist()
        assert len(played(processor.decode(ids))) == row["num_notes"]
