"""Tiny models memorise sequences or their classes, and give them back after saving and loading."""

import pytest
import torch
from Bio.Seq import reverse_complement
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoModelForSequenceClassification, Trainer

from polycorpus import DataCollatorForDNA, DNAProcessor
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support.dna import random_bases, single_base_tokenizer

pytestmark = pytest.mark.slow
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
SEQUENCES = ["AACA" + random_bases(10, 1), "CAGG" + random_bases(13, 2)]


@pytest.fixture
def memorised(load, tmp_path, training_arguments):
    def train(model, processor, objective, lines, steps):
        (tmp_path / "rows.csv").write_text("\n".join(lines))
        rows = load("dna", tmp_path / "rows.csv", processor=processor, split="train")
        settings = {"learning_rate": 3e-3, "per_device_train_batch_size": len(rows), "logging_steps": steps}
        trainer = Trainer(
            model, training_arguments(max_steps=steps, **settings), DataCollatorForDNA(processor, objective), rows
        )
        trainer.train()
        trainer.save_model(tmp_path / "saved")
        return tmp_path / "saved"

    return train


def test_a_causal_model_writes_both_strands_and_stops(memorised):
    processor = DNAProcessor(single_base_tokenizer(first_id=9))
    saved = memorised(tiny_causal_lm(processor.vocab_size, **SIZES), processor, "clm", ["seq", *SEQUENCES * 4], 150)
    model, processor = AutoModelForCausalLM.from_pretrained(saved), DNAProcessor.from_pretrained(saved)
    for bases in [*SEQUENCES, *map(reverse_complement, SEQUENCES)]:
        ids = model.generate(**processor.prompt(bases[:5]), max_new_tokens=50)[0]
        assert processor.decode(ids) == bases and ids[-1] == processor.eos_token_id and len(ids) == len(bases) + 1


def test_a_masked_model_fills_in_every_base(memorised):
    processor, bases = DNAProcessor(single_base_tokenizer(first_id=9)), "AACAGGAT"
    model = tiny_masked_lm(processor.vocab_size, initializer_range=0.1, **SIZES)
    saved = memorised(model, processor, "mlm", ["seq", *[bases] * 32], 300)
    model, processor = AutoModelForMaskedLM.from_pretrained(saved), DNAProcessor.from_pretrained(saved)
    ids = processor([bases] * len(bases), return_tensors="pt")["input_ids"]
    hidden = torch.eye(*ids.shape, dtype=torch.bool)
    assert processor.decode(model(ids.masked_fill(hidden, processor.mask_token_id)).logits[hidden].argmax(1)) == bases


def test_a_classifier_names_the_class_of_each_strand(memorised):
    classes = {SEQUENCES[0]: "donor", reverse_complement(SEQUENCES[0]): "none", SEQUENCES[1]: "acceptor"}
    model = AutoModelForSequenceClassification.from_config(tiny_masked_lm(num_labels=3, **SIZES).config)
    saved = memorised(model, DNAProcessor(), "classification", ["seq,label", *map(",".join, classes.items())], 80)
    model, processor = AutoModelForSequenceClassification.from_pretrained(saved), DNAProcessor.from_pretrained(saved)
    logits = model(**processor(list(classes), return_tensors="pt")).logits
    assert [model.config.id2label[number] for number in logits.argmax(1).tolist()] == list(classes.values())
