"""The labels of CTC models, with the stock tokenizers as the oracle."""

import json
import string

import numpy as np
import pytest
from transformers import (
    AutoProcessor,
    AutoTokenizer,
    Wav2Vec2FeatureExtractor,
    Wav2Vec2ForCTC,
    Wav2Vec2PhonemeCTCTokenizer,
    Wav2Vec2Processor,
)

from polycorpus import ASRProcessor, BadRecord
from polycorpus.errors import OptionError
from support.speech_recognition import ctc_processor, save_tiny_mms, talk

TURKISH = "abcçdefgğhıijklmnoöprsştuüvyz"
GREEK = "αβγδεζηθικλμνξοπρστυφχψω"


def labels_of(processor, text, **columns):
    (row,) = processor.encode_row(talk((text, 2), **columns))
    return row["labels"].tolist()


@pytest.mark.parametrize("seed", range(4))
def test_each_word_has_the_stock_tokens_and_words_stay_apart(tmp_path, seed):
    tokens = ["tʃ", "aː", "tʃʰ", "aɪ", "ch", "sch", "AA", *"tʃaːɪchsʰ"]
    processor = ASRProcessor.wrap(stock := ctc_processor(tmp_path, tokens))
    random = np.random.default_rng(seed)
    for _ in range(20):
        words = ["".join(random.choice(tokens, random.integers(1, 5))) for _ in range(3)]
        expected = [token for word in words for token in ["|", *stock.tokenizer.tokenize(word)]][1:]
        labels = labels_of(processor, " ".join(words))
        assert stock.tokenizer.convert_ids_to_tokens(labels) == expected
        assert processor.decode(labels, labels=True) == " ".join(words)


@pytest.mark.parametrize(
    ("letters", "language", "text", "expected"),
    [
        (TURKISH, "tr", "Işık İzmir", "ışık izmir"),
        (TURKISH, None, "IRMAK", "ırmak"),
        (TURKISH + "əqxñ", "Azerbaijani", "QIRMIZI Əli", "qırmızı əli"),
        ("ISŞKİZMR", "tr-TR", "ışık izmir", "IŞIK İZMİR"),
        (TURKISH + "ñ", "en", "It İs", "it is"),
        (string.ascii_lowercase, None, "I am in İzmir", "i am in izmir"),
        (GREEK + "ς", "el", "ΣΟΦΟΣ ΛΟΓΟΣ.", "σοφος λογος"),
        (GREEK, "el", "σοφος", "σοφοσ"),
        (GREEK.upper(), "el", "σοφός", "ΣΟΦΟΣ"),
        ("straeß", "de", "STRAẞE Straße", "straße straße"),
        ("strae", "de", "Straße", "strasse"),
        ("STRAEẞ", "de", "Straße", "STRAẞE"),
        ("cafe\u0301", "fr", "Café", "cafe\u0301"),
        (["ch", *"ia"], "de", "ICH Ach", "ich ach"),
    ],
)
def test_letter_case_is_the_languages_own(tmp_path, letters, language, text, expected):
    stock = ctc_processor(tmp_path, letters)
    by_row = labels_of(ASRProcessor.wrap(stock), text, language=language)
    assert by_row == labels_of(ASRProcessor.wrap(stock, language=language), text)
    assert "".join(stock.tokenizer.convert_ids_to_tokens(by_row)) == expected.replace(" ", "|")


@pytest.mark.parametrize(
    "tag", ["[noise]", "<unk>", "[UNK]", "<COMMA>", "{breath}", "(laughs)", "*clears throat*", "++um++", "[door 2]"]
)
def test_an_event_tag_is_never_spelled(tmp_path, tag):
    processor = ASRProcessor.wrap(stock := ctc_processor(tmp_path))
    assert labels_of(processor, f"{tag} yes {tag}okay") == stock.tokenizer("YES OKAY")["input_ids"]
    with pytest.raises(BadRecord, match="no transcript"):
        labels_of(processor, tag)


def test_spoken_parentheses_stay_and_a_tag_of_the_vocabulary_is_one_token(tmp_path):
    processor = ASRProcessor.wrap(ctc_processor(tmp_path, [*string.ascii_uppercase, "[noise]"]))
    labels = labels_of(processor, "so (I think) [NOISE] [cough] no")
    assert processor.tokenizer.convert_ids_to_tokens(labels) == [*"SO|I|THINK|", "[noise]", *"|NO"]


def phoneme_processor(folder, **settings):
    names = ["<pad>", "<s>", "</s>", "<unk>", "|", "tʃ", "t", "ʃ", "aː", "S", "s"]
    (folder / "vocab.json").write_text(json.dumps({name: number for number, name in enumerate(names)}))
    tokenizer = Wav2Vec2PhonemeCTCTokenizer(str(folder / "vocab.json"), **settings)
    return Wav2Vec2Processor(Wav2Vec2FeatureExtractor(), tokenizer)


@pytest.mark.parametrize(("delimiter", "text"), [(None, "tʃ aː t ʃ S s"), ("|", "tʃ aː | t ʃ")])
def test_phonemes_are_the_stock_tokenizers(tmp_path, delimiter, text):
    stock = phoneme_processor(tmp_path, do_phonemize=False, word_delimiter_token=delimiter)
    (processor := ASRProcessor.wrap(stock)).save_pretrained(tmp_path / "saved")
    assert ASRProcessor.from_pretrained(tmp_path / "saved").fingerprint() == processor.fingerprint()
    labels = labels_of(processor, f"[noise] {text}")
    assert labels == stock.tokenizer(text)["input_ids"]
    assert processor.decode(labels, labels=True) == stock.tokenizer.decode(labels, group_tokens=False)
    with pytest.raises(BadRecord, match="outside the vocabulary"):
        labels_of(processor, "tʃaː")


def test_words_go_through_the_tokenizers_phonemizer_in_its_language_only(tmp_path, monkeypatch):
    monkeypatch.setattr(Wav2Vec2PhonemeCTCTokenizer, "phonemize", lambda _, text, *more: {"chart": "tʃ aː t"}[text])
    processor = ASRProcessor.wrap(stock := phoneme_processor(tmp_path))
    assert labels_of(processor, "Chart", language="en") == stock.tokenizer("Chart")["input_ids"]
    with pytest.raises(BadRecord, match="phonemizer_lang"):
        labels_of(processor, "Chart", language="de")


@pytest.fixture(scope="module")
def mms(tmp_path_factory):
    return save_tiny_mms(tmp_path_factory.mktemp("mms"))


@pytest.mark.parametrize("language", ["deu", "de", "German"])
def test_mms_takes_the_stated_language_and_keeps_it(mms, tmp_path, language):
    stock = AutoProcessor.from_pretrained(mms)
    processor = ASRProcessor.wrap(stock, language=language)
    assert (processor.tokenizer.target_lang, stock.tokenizer.target_lang) == ("deu", "eng")
    expected = AutoTokenizer.from_pretrained(mms, target_lang="deu")("grüße dich")["input_ids"]
    assert labels_of(processor, "Grüße dich!", language="de") == expected
    processor.save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).target_lang == "deu"
    assert ASRProcessor.from_pretrained(tmp_path).fingerprint() == processor.fingerprint()
    assert ASRProcessor.from_pretrained(mms, language=language).fingerprint() == processor.fingerprint()


def test_mms_never_falls_back_on_english(mms):
    with pytest.raises(OptionError, match="no adapter for language='spa'"):
        ASRProcessor.from_pretrained(mms, language="spa")
    with pytest.raises(OptionError, match="several adapters.*srp-script_latin"):
        ASRProcessor.from_pretrained(mms, language="sr")
    unstated = ASRProcessor.from_pretrained(mms)
    assert labels_of(unstated, "yes", language="en") == labels_of(unstated, "yes")
    with pytest.raises(OptionError, match="language='deu'"):
        labels_of(unstated, "ja", language="de")


@pytest.mark.parametrize("language", ["deu", "fra"])
def test_a_model_with_another_languages_adapter_is_refused(mms, tmp_path, language):
    processor = ASRProcessor.from_pretrained(mms, language=language)
    with pytest.raises(OptionError, match=f"target_lang='{language}'"):
        processor.check_model(Wav2Vec2ForCTC.from_pretrained(mms))
    model = Wav2Vec2ForCTC.from_pretrained(mms, target_lang=language, ignore_mismatched_sizes=True)
    processor.check_model(model)
    processor.check_model(Wav2Vec2ForCTC.from_pretrained(mms, vocab_size=40, ignore_mismatched_sizes=True))
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    processor.check_model(Wav2Vec2ForCTC.from_pretrained(tmp_path))
