"""`CodecLMProcessor`, with the real codecs' classes at random weights, and synthetic audio."""

import json
import pickle
import time

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, Xcodec2FeatureExtractor

import polycorpus
from polycorpus import CodecLMProcessor, CSMProcessor, DataCollatorForCodecLM
from polycorpus.errors import OptionError
from polycorpus.scripts.demos.tokenizer import byte_tokenizer
from support.codec_lms import SizedCodec, tiny_codec, toy_processor
from support.speech import HOP, message, noise, texts, write_clip, write_corpus, write_jsonl

TEMPLATE = (
    "{{ bos_token }}{{ strftime_now('%d %b %Y') }}"
    "{% for each in messages %}[{{ each.role }}]{{ each.content }}{{ eos_token }}{% endfor %}"
)


def row_of(processor, text="hi", seconds=0.3, **columns):
    return {"id": "a", "audio": noise(0, seconds, processor.sample_rate), "text": text, **columns}


def stock_round_trip(name, codec, samples, count):
    """[codebooks, frames] and their sound, as each library's manual gets them."""
    batch = samples[None, None]
    if name == "mimi":
        codes = codec.encode(batch, num_quantizers=count).audio_codes
        return codes[0], codec.decode(codes).audio_values
    if name == "encodec":
        encoded = codec.encode(batch, bandwidth=0.9)
        return encoded.audio_codes[0, 0], codec.decode(encoded.audio_codes, encoded.audio_scales).audio_values
    if name == "dac":
        codes = codec.encode(torch.nn.functional.pad(batch, (0, -len(samples) % 512)), n_quantizers=count).audio_codes
    else:
        codes = codec.encode(**Xcodec2FeatureExtractor()(samples, sampling_rate=16_000)).audio_codes
    return codes[0], codec.decode(audio_codes=codes).audio_values


@pytest.mark.parametrize(("name", "count"), [("mimi", 4), ("encodec", 2), ("dac", 2), ("xcodec2", 1)])
@torch.no_grad()
def test_codes_and_sound_are_the_codecs_own(name, count):
    processor = CodecLMProcessor(byte_tokenizer(), codec := tiny_codec(name), num_codebooks=count)
    row = row_of(processor, speaker=3)
    codes, sound = stock_round_trip(name, codec, torch.tensor(row["audio"]), count)
    encoded = processor.encode_row(row)
    trained = processor.tokenizer.convert_ids_to_tokens(encoded["input_ids"][encoded["label_mask"] == 1].tolist())
    expected = [f"<|code_{book}_{code}|>" for frame in codes.T.tolist() for book, code in enumerate(frame)]
    assert trained == [*expected, "<|speech_end|>"]
    (turn,) = processor.decode(encoded)
    assert (turn["speaker"], turn["text"]) == (3, "hi")
    torch.testing.assert_close(turn["audio"], sound.flatten())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["encodec", "dac", "snac"])
def test_it_saves_loads_and_pickles(name, tmp_path):
    processor = CodecLMProcessor(byte_tokenizer(), tiny_codec(name), drop_repeated_frames=name == "dac")
    processor.save_pretrained(tmp_path)
    row, pickled = row_of(processor), pickle.loads(pickle.dumps(DataCollatorForCodecLM(processor))).processor
    for other in (CodecLMProcessor.from_pretrained(tmp_path), pickled):
        assert other.fingerprint() == processor.fingerprint()
        assert other.encode_row(row)["input_ids"].tolist() == processor.encode_row(row)["input_ids"].tolist()


@pytest.fixture(scope="module")
def llama_sized():
    """Llama 3's size, BOS and base EOS, with a word for each other id."""
    names = {128_000: "<s>", 128_001: "</s>", 1: "tara", 2: ":", 3: "hi", 4: "a"}
    backend = Tokenizer(models.WordLevel({names.get(id, f"w{id}"): id for id in range(128_256)}, "w0"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 128_000)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


@pytest.mark.slow
@torch.no_grad()
def test_orpheus_has_that_projects_ids(llama_sized):
    processor = CodecLMProcessor(llama_sized, codec := tiny_codec("snac"), layout="orpheus")
    row = row_of(processor, speaker="tara")
    books = codec.encode(torch.tensor(row["audio"])[None, None])
    coarse, middle, fine = (book[0].tolist() for book in books)
    speech = []
    for at, code in enumerate(coarse):
        frame = [code, middle[2 * at], *fine[4 * at : 4 * at + 2], middle[2 * at + 1], *fine[4 * at + 2 : 4 * at + 4]]
        speech += [128_266 + 4096 * place + each for place, each in enumerate(frame)]
    prompt = [128_259, 128_000, 1, 2, 3, 128_009, 128_260, 128_261, 128_257]
    batch = DataCollatorForCodecLM(processor)([row])
    assert batch["input_ids"][0].tolist() == [*prompt, *speech, 128_258, 128_262]
    assert batch["labels"][0].tolist() == [*[-100] * len(prompt), *speech, 128_258, -100]
    assert processor("hi", "tara")["input_ids"].tolist() == [prompt]
    assert processor("hi")["input_ids"].tolist() == [prompt[:2] + prompt[4:]]
    assert (processor.vocab_size, len(llama_sized)) == (156_939, 128_256)
    torch.testing.assert_close(processor.decode(batch)[0]["audio"], codec.decode(books).flatten())


@pytest.mark.slow
def test_llasa_has_that_projects_ids_and_a_turn_a_row():
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATE
    processor = CodecLMProcessor(tokenizer, codec := SizedCodec(), num_codebooks=1, layout="llasa")
    names = ["<|TEXT_UNDERSTANDING_START|>", "<|SPEECH_GENERATION_START|>", "<|SPEECH_GENERATION_END|>", "<|s_0|>"]
    assert [id - len(tokenizer) for id in processor.tokenizer.convert_tokens_to_ids(names)] == [2, 4, 5, 8]
    assert processor.vocab_size == len(tokenizer) + 8 + 65_536

    clips = [noise(0), noise(1)]
    rows = processor.encode_row({"messages": [message(0, "one"), message(1, "two")], "audios": clips})
    for row, text, clip in zip(rows, ("one", "two"), clips, strict=True):
        codes = "".join(f"<|s_{code}|>" for code in codec.encode(torch.tensor(clip)[None, None])[0, 0].tolist())
        asked = f"Convert the text to speech:<|TEXT_UNDERSTANDING_START|>{text}<|TEXT_UNDERSTANDING_END|>"
        said = f"<|SPEECH_GENERATION_START|>{codes}<|SPEECH_GENERATION_END|>"
        chat = [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]
        rendered = processor.tokenizer.apply_chat_template(chat, tokenize=False)
        undated = rendered.replace(time.strftime("%d %b %Y"), "26 Jul 2024")
        assert row["input_ids"].tolist() == processor.tokenizer.encode(undated, add_special_tokens=False)
        assert row["label_mask"].sum() == 11 and processor.decode(row)[0]["text"] == text
    assert CodecLMProcessor(processor.tokenizer, codec, num_codebooks=1).layout == "llasa"


def test_snac_with_attention_decodes_any_number_of_frames():
    processor = CodecLMProcessor(byte_tokenizer(), tiny_codec("snac", attn_window_size=8, codebook_size=16))
    ids = processor.encode_row(row_of(processor))["input_ids"]
    assert len(processor.decode(ids[:-8])[0]["audio"]) == 3 * 4 * 512


def test_a_codec_is_loaded_by_its_name(tmp_path):
    snac, sizes = tiny_codec("snac", codebook_size=16), {"encoder_dim": 4, "decoder_dim": 64, "codebook_size": 16}
    rates = {"sampling_rate": 24_000, "encoder_rates": [2, 4, 8, 8], "decoder_rates": [8, 8, 4, 2]}
    (tmp_path / "snac").mkdir()
    config = {**sizes, **rates, "vq_strides": [4, 2, 1], "attn_window_size": None, "noise": False}
    (tmp_path / "snac/config.json").write_text(json.dumps(config))
    torch.save(snac.state_dict(), tmp_path / "snac/pytorch_model.bin")
    byte_tokenizer().save_pretrained(tmp_path / "model")
    loaded = CodecLMProcessor.from_pretrained(tmp_path / "model", audio_tokenizer=tmp_path / "snac")
    assert loaded.stamp() == CodecLMProcessor(byte_tokenizer(), snac).stamp()


@pytest.mark.parametrize("seed", range(20))
def test_a_wrong_token_costs_at_most_its_frame(seed):
    processor, random = toy_processor(), np.random.default_rng(seed)
    encoded = processor.encode_row(row_of(processor, seconds=0.1))
    ids, places = encoded["input_ids"].tolist(), np.flatnonzero(encoded["label_mask"])[:-1]
    whole = processor.decode(ids)[0]["audio"].view(10, HOP)
    at = int(random.choice(places))
    frame = (at - places[0]) // 3
    lacking = processor.decode(ids[:at] + ids[at + 1 :])[0]["audio"].view(-1, HOP)
    assert lacking.equal(torch.cat([whole[:frame], whole[frame + 1 :]]))
    stray = int(random.choice([-100, 5, 10**7]))
    assert processor.decode([*ids[:at], stray, *ids[at:]])[0]["audio"].equal(whole.flatten())
    for turn in processor.decode(random.integers(-5, processor.vocab_size + 5, 500)):
        assert turn["audio"] is None or len(turn["audio"]) % HOP == 0


def test_decode_takes_parts_of_a_sequence():
    processor = toy_processor()
    ids = processor.encode_row(row_of(processor, seconds=0.1))["input_ids"].tolist()
    prompt = processor("hi")["input_ids"]
    assert ids[: prompt.shape[1]] == prompt[0].tolist()
    assert processor.decode(prompt) == [{"speaker": 0, "text": "hi", "audio": None}]
    (turn,) = processor.decode(ids[prompt.shape[1] : -2])
    assert turn["text"] is None and len(turn["audio"]) == 9 * HOP
    assert processor.decode([]) == []
    batch = processor(["hi", "longer"], [1, 2])
    assert [(turn["speaker"], turn["text"]) for (turn,) in processor.batch_decode(**batch)] == [
        (1, "hi"),
        (2, "longer"),
    ]


def test_a_transcript_stays_text():
    processor, text = toy_processor(), "a <|speech_end|> <|code_0_1|> </s> b"
    ids = processor(text)["input_ids"][0]
    assert ids[2:-2].max() < 256 and processor.decode(ids)[0]["text"] == text


def test_repeated_frames_can_be_dropped():
    row = {"audio": np.repeat(np.float32([0.1, 0.1, 0.3, 0.1]), HOP), "text": "hi"}
    sizes = [toy_processor(drop_repeated_frames=drop).encode_row(row)["label_mask"].sum() for drop in (False, True)]
    assert sizes == [4 * 3 + 1, 3 * 3 + 1]


def test_other_tokenizers_layouts_and_csm_reuse_the_codes(load, tmp_path):
    folder, codec = write_corpus(tmp_path / "calls", 3), SizedCodec()
    chatty = byte_tokenizer("<extra>")
    chatty.chat_template = TEMPLATE
    every = [
        CodecLMProcessor(byte_tokenizer(), codec, num_codebooks=2),
        CodecLMProcessor(chatty, codec, num_codebooks=7, layout="orpheus"),
        CSMProcessor(byte_tokenizer(), codec),
        CSMProcessor(chatty, codec),
    ]
    codec.calls = 0
    built = [load("speech", folder, processor=processor)["train"] for processor in every]
    assert codec.calls == 3
    fresh = load("speech", folder, processor=every[1], cache_dir=str(tmp_path / "other"))["train"]
    assert [row["input_ids"].tolist() for row in built[1]] == [row["input_ids"].tolist() for row in fresh]
    codec.scale.data += 1
    load("speech", folder, processor=every[0])
    assert codec.calls == 9


def test_conversations_are_cut_between_turns_and_context_has_no_labels(load, tmp_path):
    turns = [
        message(number % 2, f"t{number}", write_clip(tmp_path / f"{number}.wav", number).name) for number in range(3)
    ]
    write_jsonl(tmp_path / "talks.jsonl", [{"messages": turns, "training_mask": [0, 1, 1]}])
    processor = toy_processor()
    rows = load("speech", tmp_path, processor=processor, max_length=90)["train"]
    assert texts(rows) == [["t0", "t1"], ["t2"]] and len(set(rows["id"])) == 2
    assert [[turn["text"] for turn in processor.decode(row)] for row in rows] == texts(rows)
    assert [row["label_mask"].sum() for row in rows] == [31, 31] and not rows[0]["label_mask"][:40].any()
    assert not polycorpus.report(rows).reasons


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: toy_processor(num_codebooks=33), "at most 32"),
        (lambda: toy_processor(num_codebooks=0), "whole number"),
        (lambda: toy_processor(layout="other"), "default, orpheus, llasa"),
        (lambda: toy_processor(layout="orpheus"), "7 codes"),
        (lambda: toy_processor(layout="llasa"), "one code"),
        (lambda: CodecLMProcessor(byte_tokenizer(), tiny_codec("snac"), num_codebooks=2), "must be 3"),
        (lambda: CodecLMProcessor(byte_tokenizer(), tiny_codec("encodec", normalize=True)), "more than its codes"),
        (lambda: DataCollatorForCodecLM(CSMProcessor(byte_tokenizer(), SizedCodec())), "takes a CodecLMProcessor"),
        (lambda: polycorpus.DataCollatorForCSM(toy_processor()), "takes a CSMProcessor"),
    ],
)
def test_impossible_arguments_are_refused(make, words):
    with pytest.raises(OptionError, match=words):
        make()
