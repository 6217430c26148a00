"""For MIDI and causal DNA, all that follows a prompt has labels, and only a real end has an end token."""

import numpy as np
import pytest
from transformers import GenerationConfig

from polycorpus import CorpusError, DataCollatorForDNA, DataCollatorForMidi, DNAProcessor, MidiProcessor, as_eval
from support.dna import random_bases, single_base_tokenizer, tokenizer_named, write_bed, write_fasta
from support.midi import PitchTokenizer, song, tokenizer, trained

pytestmark = pytest.mark.filterwarnings("ignore:.* rows? kept")


class Unframed(PitchTokenizer):
    def midi_to_tokens(self, midi, max_len=None):
        return super().midi_to_tokens(midi)[1:-1]


def assert_generated_tokens_are_labelled(processor, prompt, batch):
    prompt, ids, labels = prompt["input_ids"][0].tolist(), batch["input_ids"][0].tolist(), batch["labels"][0].tolist()
    processor.configure_generation(config := GenerationConfig(eos_token_id=999, suppress_tokens=ids[-2:]))
    answer = ids[len(prompt) :]
    assert ids[: len(prompt)] == prompt and labels[len(prompt) :] == answer
    assert config.eos_token_id in (None, answer[-1]) and config.eos_token_id not in answer[:-1]
    assert not set(answer) & set(config.suppress_tokens)
    return config


@pytest.mark.parametrize("name", ["default", "TSD", "BPE", "no BOS", "home-made"])
def test_midi(name, tmp_path):
    inner = {
        "default": lambda: None,
        "TSD": lambda: tokenizer("TSD"),
        "BPE": lambda: trained(tmp_path),
        "no BOS": lambda: tokenizer(special_tokens=["PAD"]),
        "home-made": Unframed,
    }[name]()
    processor = MidiProcessor(inner, condition_on={"genre": ["pop", "rock"], "composer": ["Bach"]})
    for seed, genre in enumerate([None, "pop", ["rock", "pop"]]):
        conditions = {"genre": genre, "composer": "Bach"}
        row = {"id": "a", "midi": song(seed, bars=2 + seed), **conditions}
        batch = DataCollatorForMidi(processor)([row])
        config = assert_generated_tokens_are_labelled(processor, processor.prompt(conditions), batch)
        assert set(processor.prompt(conditions)["input_ids"][0].tolist()) <= set(config.suppress_tokens)
        for crop in DataCollatorForMidi(processor, 40)([row] * 20)["labels"].tolist():
            crop = [number for number in crop if number >= 0]
            assert config.eos_token_id not in crop or crop[-3:] == batch["labels"][0, -3:].tolist()


@pytest.fixture(params=["default", "single", "kmer", "bpe", "no end added"])
def dna(request, tmp_path):
    if request.param != "no end added":
        return DNAProcessor(tokenizer_named(request.param, tmp_path))
    inner = single_base_tokenizer()
    inner.backend_tokenizer.post_processor = None
    return DNAProcessor(inner)


def test_whole_sequences_of_dna(dna):
    for seed in range(5):
        bases = random_bases(40 + seed, seed)
        batch = DataCollatorForDNA(dna, "clm")(as_eval([{"seq": bases}]))
        prompt = dna.prompt(dna.decode(batch["input_ids"][0, : 3 + seed]))
        config = assert_generated_tokens_are_labelled(dna, prompt, batch)
    allowed = np.setdiff1d(np.arange(dna.vocab_size), [*config.suppress_tokens, config.eos_token_id or -1])
    assert all(set(token.upper()) <= set("ACGT") for token in dna.tokenizer.convert_ids_to_tokens(allowed.tolist()))


def test_windows_of_a_genome_have_no_end_token(dna, load, tmp_path):
    genome = write_fasta(tmp_path / "a.fa", {"a": random_bases(100)})
    (tmp_path / "t.csv").write_text(f"seq\n{random_bases(30, 1)}\n")
    rows = [
        load("dna", genome, window_size=32, processor=dna, split="train")[0],
        load("dna", tmp_path / "t.csv", processor=dna, split="train")[0],
        load("regions", write_bed(tmp_path / "a.bed", [("a", 40, 50)]), genome=genome, window_size=32, split="train")[
            0
        ],
    ]
    batch = DataCollatorForDNA(dna, "clm")(as_eval(rows))
    assert dna.batch_decode(batch["input_ids"]) == [row["seq"] for row in rows]
    assert [dna.eos_token_id in each for each in batch["labels"].tolist()] == [False, bool(dna.eos_token_id), False]


def test_a_prompt_ends_with_a_whole_kmer_and_is_never_empty(tmp_path):
    processor = DNAProcessor(tokenizer_named("kmer", tmp_path))
    assert processor.tokenizer.convert_ids_to_tokens(processor.prompt("TTACGT")["input_ids"][0]) == ["<cls>", "ACGT"]
    with pytest.raises(CorpusError, match="at least one base"):
        DNAProcessor().prompt()
