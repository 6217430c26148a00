"""`DataCollatorForASR`, on synthetic audio and tiny models with random weights."""

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import Trainer, Wav2Vec2ForCTC, WhisperForConditionalGeneration

from polycorpus import ASRProcessor, BadRecord, CorpusError, CorpusWarning, DataCollatorForASR, as_eval
from polycorpus.errors import OptionError
from polycorpus.scripts.demos.asr import save_tiny_whisper
from support.speech import write_corpus
from support.speech_recognition import RATE, ctc_processor, save_tiny_ctc, talk


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    save_tiny_whisper(folder := tmp_path_factory.mktemp("whisper"), seconds=2)
    return folder


@pytest.mark.parametrize("masks", [False, True])
def test_a_ctc_batch_is_the_stock_processors(tmp_path, masks):
    stock, turns = ctc_processor(tmp_path, masks=masks), [("HI", 0.3), ("SO LONG", 0.5)]
    batch = DataCollatorForASR(ASRProcessor.wrap(stock))([talk(turn) for turn in turns])
    alone = [{"input_values": stock(talk(turn)["audios"][0], sampling_rate=RATE).input_values[0]} for turn in turns]
    labels = stock.tokenizer([text for text, _ in turns], padding=True, return_tensors="pt")
    expected = dict(stock.feature_extractor.pad(alone, return_tensors="pt"))
    expected["labels"] = labels.input_ids.masked_fill(labels.attention_mask == 0, -100)
    torch.testing.assert_close(batch, expected, check_dtype=False)


def test_every_ctc_row_that_is_kept_has_a_finite_loss(tmp_path):
    save_tiny_ctc(tmp_path)
    model, processor = Wav2Vec2ForCTC.from_pretrained(tmp_path), ASRProcessor.from_pretrained(tmp_path)
    tight = talk(("HELLO HELLO", (400 + 12 * 320) / RATE))
    model.train().config.mask_time_prob = 0.05
    model.wav2vec2.masked_spec_embed = torch.nn.Parameter(torch.zeros(32))
    torch.manual_seed(0)
    assert model(**DataCollatorForASR(processor)([talk(("A", 0.05))])).loss.isfinite()
    assert all(model(**DataCollatorForASR(processor, speed=0.3)([tight])).loss.isfinite() for _ in range(10))
    with pytest.raises(BadRecord, match="too long for its clip"):
        processor.encode_row(talk(("HELLO HELLO", (399 + 12 * 320) / RATE)))


def test_speed_moves_the_timestamps_with_the_sound_and_keeps_it_in_the_window(whisper):
    processor = ASRProcessor.from_pretrained(whisper, language="en", timestamps=True)
    torch.manual_seed(0)
    batch = DataCollatorForASR(processor, speed=0.3)([talk(("a", 1.8))] * 40)
    ends = batch["labels"][:, -2] - processor.tokenizer.convert_tokens_to_ids("<|0.00|>")
    levels = batch["input_features"].mean(dim=1)
    sounding = (levels > levels.max() - 0.5).sum(dim=1) / 2
    assert (ends - sounding).abs().max() <= 1.5 and ends.max() == 100 and 69 <= ends.min() < 80


def test_noise_has_the_level_asked_for_and_spares_evaluation(tmp_path):
    stock, rows = ctc_processor(tmp_path), [talk(("a", 1))] * 40
    stock.feature_extractor.do_normalize = False
    processor = ASRProcessor.wrap(stock)
    clean = DataCollatorForASR(processor)(rows)["input_values"]
    torch.manual_seed(0)
    added = DataCollatorForASR(processor, noise=0.5, min_snr=5, max_snr=15)(rows)["input_values"] - clean
    ratios = [20 * np.log10(float(clean[0].std() / each.std())) for each in added if each.any()]
    assert 10 < len(ratios) < 30 and 4.8 < min(ratios) < 8 and 12 < max(ratios) < 15.2
    assert DataCollatorForASR(processor, noise=1, speed=0.2)(as_eval(rows))["input_values"].equal(clean)


def test_cached_encoder_outputs_give_the_same_loss(whisper, load, tmp_path, training_arguments):
    model, folder = WhisperForConditionalGeneration.from_pretrained(whisper), write_corpus(tmp_path / "calls", 4)
    plain, frozen = (ASRProcessor.from_pretrained(whisper, language="en", frozen=each) for each in (None, model))
    usual, cached = (load("speech", folder, processor=each)["train"] for each in (plain, frozen))
    with pytest.raises(OptionError, match="freeze_encoder"):
        DataCollatorForASR(frozen)(list(cached))
    model.freeze_encoder()
    batch = DataCollatorForASR(frozen)(list(cached))
    assert set(batch) == {"encoder_outputs", "labels"}
    expected = model(**DataCollatorForASR(plain)(list(usual)))
    torch.testing.assert_close(batch["encoder_outputs"][0], expected.encoder_last_hidden_state, atol=2e-3, rtol=1e-3)
    trainer = Trainer(model, training_arguments(max_steps=1), DataCollatorForASR(frozen), cached)
    assert trainer.train().training_loss == pytest.approx(expected.loss.item(), abs=1e-4)
    other = WhisperForConditionalGeneration.from_pretrained(whisper)
    with pytest.raises(OptionError, match="freeze_encoder"):
        Trainer(other, training_arguments(max_steps=1), DataCollatorForASR(frozen), cached).train()
    with pytest.raises(CorpusError, match="another encoder"):
        DataCollatorForASR(frozen)(list(usual))
    with pytest.raises(OptionError, match="cannot be cached"):
        DataCollatorForASR(frozen, speed=0.1)


def test_what_a_cached_encoder_would_pass_over_is_refused(whisper, load, tmp_path, training_arguments):
    model, other = (WhisperForConditionalGeneration.from_pretrained(whisper) for _ in range(2))
    model.freeze_encoder()
    other.freeze_encoder()
    processor = ASRProcessor.from_pretrained(whisper, language="en", frozen=model)
    rows = load("speech", write_corpus(tmp_path / "calls", 2), processor=processor)["train"]
    collator = DataCollatorForASR(processor)

    def train(trained):
        return Trainer(trained, training_arguments(max_steps=1), collator, rows).train()

    assert train(other).training_loss > 0  # another instance, of the same encoder
    other.config.apply_spec_augment = True
    with pytest.raises(OptionError, match="SpecAugment"):
        train(other)
    with pytest.raises(OptionError, match="SpecAugment"):
        DataCollatorForASR(ASRProcessor.from_pretrained(whisper, frozen=other))
    other.config.apply_spec_augment = False
    other.model.encoder.conv1.weight.data += 0.1
    with pytest.raises(OptionError, match=r"cached from another model.*conv1\.weight"):
        train(other)
    assert ASRProcessor.from_pretrained(whisper, language="en", frozen=other).fingerprint() != processor.fingerprint()
    for each in (WhisperForConditionalGeneration.from_pretrained(whisper), model):
        adapted = get_peft_model(each, LoraConfig(target_modules=["q_proj"]))
        each.freeze_encoder()
        with pytest.raises(OptionError, match="has an adapter"):
            train(adapted)
    with pytest.raises(OptionError, match="has an adapter"):
        ASRProcessor.from_pretrained(whisper, frozen=adapted)


def test_a_build_with_a_cached_encoder_says_its_disk_cost(whisper, load, tmp_path, monkeypatch):
    monkeypatch.setattr("polycorpus.processors.speech.asr.frozen._CLIP_BYTES", 0)
    monkeypatch.setattr("polycorpus.processors.speech.asr.frozen.disk_cost", lambda size, unit: f"{size} bytes")
    model = WhisperForConditionalGeneration.from_pretrained(whisper)
    processor = ASRProcessor.from_pretrained(whisper, language="en", frozen=model)
    with pytest.warns(CorpusWarning, match="encoder's outputs take") as caught:
        rows = load("speech", write_corpus(tmp_path / "calls", 2), processor=processor)["train"]
    assert any(f" {len(rows[0]['encoder_states'])} bytes" in str(each.message) for each in caught)
