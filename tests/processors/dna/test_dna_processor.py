"""DNAProcessor, beside the tokenizers' own output."""

import json
import pickle

import numpy as np
import pytest
from transformers import AutoTokenizer, BertTokenizer, ByT5Tokenizer

from polycorpus import CorpusError, DNAProcessor
from polycorpus.scripts.demos.dna import tiny_masked_lm
from support.dna import bpe_tokenizer, kmer_tokenizer, random_bases, soft_masked_bases, tokenizer_named, write_fasta

TOKENIZERS = ("default", "single", "kmer", "bpe")
SEQUENCES = [soft_masked_bases(150), "ACGTNNacgtnRYACGTAC", random_bases(80, letters="ACGTacgtNnRk"), "a"]


def test_the_default_vocabulary_is_gpns():
    processor = DNAProcessor()
    assert processor.tokenizer.get_vocab() == {"[PAD]": 0, "[MASK]": 1, "[UNK]": 2, "a": 3, "c": 4, "g": 5, "t": 6}
    assert processor("ACGTacgtNnRy")["input_ids"] == [3, 4, 5, 6, 3, 4, 5, 6, 2, 2, 2, 2]
    names = ("pad", "mask", "unk", "bos", "eos")
    assert [getattr(processor, f"{name}_token_id") for name in names] == [0, 1, 2, None, None]
    assert processor.vocab_size == 7


def test_tensors_are_padded():
    batch = DNAProcessor()(["ACg", "t"], return_tensors="pt")
    assert {name: values.tolist() for name, values in batch.items()} == {
        "input_ids": [[3, 4, 5], [6, 0, 0]],
        "attention_mask": [[1, 1, 1], [1, 0, 0]],
        "soft_masked": [[False, False, True], [True, False, False]],
    }


@pytest.mark.parametrize("name", TOKENIZERS)
def test_ids_equal_the_tokenizers_own(name, tmp_path):
    processor = DNAProcessor(tokenizer_named(name, tmp_path))
    assert processor(SEQUENCES)["input_ids"] == processor.tokenizer([each.upper() for each in SEQUENCES])["input_ids"]
    assert processor.decode(processor(SEQUENCES[0])["input_ids"]) == SEQUENCES[0].upper()


def test_byte_and_word_vocabularies():
    assert DNAProcessor(ByT5Tokenizer())("AcN")["input_ids"] == ByT5Tokenizer()("ACN")["input_ids"]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"acgt"]
    words = BertTokenizer({token: number for number, token in enumerate(tokens)})
    assert DNAProcessor(words)("ACnt")["input_ids"] == [2, 5, 6, 1, 8, 3]
    with pytest.raises(CorpusError, match="does not know DNA"):
        DNAProcessor(BertTokenizer({token: number for number, token in enumerate(tokens[:5])}))


def test_soft_masking_follows_the_offsets(tmp_path):
    tokenizer, bases = bpe_tokenizer(), SEQUENCES[0]
    offsets = tokenizer(bases.upper(), return_offsets_mapping=True)["offset_mapping"]
    expected = [any(map(str.islower, bases[start:end])) for start, end in offsets]
    assert DNAProcessor(tokenizer)(bases)["soft_masked"] == expected
    processor = DNAProcessor(kmer_tokenizer(tmp_path))
    encoded = processor("ACGT" + "RYk" + "ACGT" + "acgt" + "N" + "ACgT" + "A")
    tokens = processor.tokenizer.convert_ids_to_tokens(encoded["input_ids"])
    assert tokens == ["<cls>", "ACGT", "<unk>", "ACGT", "ACGT", "N", "ACGT", "A", "<eos>"]
    assert np.flatnonzero(encoded["soft_masked"]).tolist() == [2, 4, 6]


@pytest.mark.filterwarnings("ignore:.* rows kept")
@pytest.mark.parametrize(("name", "dtype"), [("default", "int8"), *((name, "int16") for name in TOKENIZERS[1:])])
def test_cached_ids_are_narrow_and_do_not_overflow(load, tmp_path, name, dtype):
    processor = DNAProcessor(tokenizer_named(name, tmp_path))
    path = write_fasta(tmp_path / "a.fa", {"a": "".join(SEQUENCES)})
    rows = load("dna", path, processor=processor, window_size=50)["train"]
    assert rows.features["input_ids"].feature.dtype == dtype
    assert ("soft_masked" in rows.features) == (name in ("kmer", "bpe"))  # the others go through the lookup table
    for row in rows:
        assert row["input_ids"].tolist() == processor.tokenizer(row["seq"].upper())["input_ids"]
        assert row["length"] == len(row["input_ids"])


@pytest.mark.parametrize("name", TOKENIZERS)
def test_saving_and_pickling_keep_it_the_same(name, tmp_path):
    processor = DNAProcessor(tokenizer_named(name, tmp_path))
    processor.save_pretrained(tmp_path / "saved")
    stock = DNAProcessor(AutoTokenizer.from_pretrained(tmp_path / "saved"))
    for copy in (DNAProcessor.from_pretrained(tmp_path / "saved"), pickle.loads(pickle.dumps(processor)), stock):
        assert copy(SEQUENCES) == processor(SEQUENCES) and copy.stamp() == processor.stamp()


def test_stock_checkpoints(tmp_path):
    with pytest.raises(CorpusError, match="neither a tokenizer nor a model"):
        DNAProcessor.from_pretrained(tmp_path)
    tiny_masked_lm().save_pretrained(tmp_path)
    assert DNAProcessor.from_pretrained(tmp_path).vocab_size == 7
    bpe_tokenizer().save_pretrained(tmp_path)
    assert DNAProcessor.from_pretrained(tmp_path).vocab_size == 300


@pytest.mark.parametrize(("text", "message"), [("AC[MASK]", "'\\[' at offset 2"), ("MEEPQ", "protein"), ("", "empty")])
def test_text_that_is_not_dna_is_refused(text, message):
    with pytest.raises(CorpusError, match=message):
        DNAProcessor()(text)


def test_the_default_vocabulary_is_given_only_to_a_model_of_its_size(tmp_path):
    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter/adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(tmp_path)}))
    for folder in (tmp_path, tmp_path / "adapter"):
        (tmp_path / "config.json").write_text('{"vocab_size": 7}')
        assert DNAProcessor.from_pretrained(folder).stamp() == DNAProcessor().stamp()
        (tmp_path / "config.json").write_text('{"vocab_size": 16}')
        with pytest.raises(CorpusError, match="no tokenizer.*vocab_size is 16"):
            DNAProcessor.from_pretrained(folder)
