"""Predicting with recognisers. Their weights are random, and the audio is noise."""

import numpy as np
import pytest
import soundfile
import torch
from datasets import Audio, Dataset
from transformers import AutoModel, AutoModelForCTC, AutoModelForSpeechSeq2Seq

import polycorpus
from polycorpus import ASRProcessor, CorpusError, CorpusWarning
from polycorpus.media.audio import Waveform, read_audio
from polycorpus.recipes.prediction.api import make_predictor
from polycorpus.recipes.prediction.asr import Window
from polycorpus.recipes.prediction.pauses import cut_at_pauses
from polycorpus.scripts.demos.asr import save_tiny_whisper
from support.speech import noise, write_clip
from support.speech_recognition import RATE, save_tiny_ctc, talk

SECONDS = (0.3, 0.9, 0.5, 0.9)


def listening(model):
    """With weights so large that what it writes depends on what it hears."""
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.5)
    return model.eval()


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    save_tiny_whisper(folder, seconds=1)
    model = listening(AutoModelForSpeechSeq2Seq.from_pretrained(folder))
    processor = ASRProcessor.from_pretrained(folder, language="de")
    processor.configure_generation(model.generation_config)
    model.generation_config.suppress_tokens = [*range(94, 256), *range(257, model.config.vocab_size)]  # all but ASCII
    return model, processor


@pytest.fixture
def clips(tmp_path):
    return [str(write_clip(tmp_path / f"{seed}.wav", seed, length, RATE)) for seed, length in enumerate(SECONDS)]


def transcripts(*arguments, **settings):
    return list(polycorpus.predict(*arguments, **settings)["prediction"])


def test_whisper_writes_what_its_own_generate_does_for_rows_of_every_form(whisper, clips):
    model, processor = whisper
    expected = [processor.decode(model.generate(**processor(clip), max_new_tokens=6)) for clip in clips]
    assert len(set(expected)) > 1
    bare = [{"audio": clip} for clip in clips]
    labelled = [{"audio": clip, "text": "etwas"} for clip in clips]
    typed = Dataset.from_list(bare).cast_column("audio", Audio(decode=False))
    processed = polycorpus.process(labelled, processor)
    for rows in (clips, bare, iter(labelled), typed, typed.to_iterable_dataset(), processed):
        assert transcripts(model, processor, rows, max_new_tokens=6) == expected
    assert transcripts(model, processor, bare, max_new_tokens=6, batch_size=1) == expected


def test_a_conversations_windows_are_those_of_training(whisper):
    model, processor = whisper
    row = talk(("eins", 0.3), ("zwei", 0.3), ("drei", 0.6), starts=[5.0, 5.5, 6.0])
    heard = [piece.content.samples for piece in make_predictor(model, processor).pieces(row)]
    trained = [piece.content.samples for each in processor.encode_row(row) for piece in _pieces(whisper, each)]
    assert len(heard) == 2 and all(map(np.array_equal, heard, trained))


def _pieces(whisper, row):
    return make_predictor(*whisper).pieces({"id": "a", **row})


def test_each_row_of_a_batch_has_its_own_language_and_a_missing_one_is_detected(whisper, clips, monkeypatch):
    model, processor = whisper
    monkeypatch.setattr(processor, "language", None)
    monkeypatch.setattr(model.generation_config, "language", None)
    languages = ["fr", None, "ru", None]
    outputs = (
        model.generate(**processor(clip), language=language, max_new_tokens=6)
        for clip, language in zip(clips, languages, strict=True)
    )
    rows = [{"audio": clip, "language": language} for clip, language in zip(clips, languages, strict=True)]
    assert transcripts(model, processor, rows, max_new_tokens=6) == list(map(processor.decode, outputs))


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.slow
def test_a_ctc_transcript_and_its_embedding_do_not_depend_on_the_batch(masks, tmp_path, clips):
    save_tiny_ctc(tmp_path / "model", masks)
    model, processor = (
        AutoModelForCTC.from_pretrained(tmp_path / "model"),
        ASRProcessor.from_pretrained(tmp_path / "model"),
    )
    with torch.no_grad():
        expected = [processor.decode(model(**processor(clip)).logits.argmax(-1)) for clip in clips]
        vectors = [model.wav2vec2(**processor(clip))[0][0].mean(0) for clip in clips]
    assert transcripts(model, processor, clips) == expected and len(set(expected)) == len(clips)
    np.testing.assert_allclose(transcripts(model, processor, clips, embeddings=True), np.stack(vectors), atol=1e-5)


class Backwards(ASRProcessor):
    def encode_row(self, row):
        clips = [read_audio(cell) for cell in row["audios"]]
        return super().encode_row({**row, "audios": [Waveform(each.samples[:, ::-1].copy(), RATE) for each in clips]})


def test_a_users_processor_changes_the_sound_as_in_training(whisper, clips):
    model, stock = whisper
    (piece,) = make_predictor(model, Backwards.wrap(stock._wrapped)).pieces({"id": "a", "audio": clips[0]})
    np.testing.assert_array_equal(piece.content.samples, noise(0, SECONDS[0], RATE)[::-1])


def test_a_silent_clip_has_no_words_and_a_quiet_one_is_heard(whisper, tmp_path):
    soundfile.write(tmp_path / "silent.wav", np.zeros(RATE // 2), RATE)
    soundfile.write(tmp_path / "quiet.wav", np.resize([5e-4, -5e-4], RATE // 2), RATE)
    found = polycorpus.predict(*whisper, [tmp_path / "silent.wav", tmp_path / "quiet.wav"], max_new_tokens=3)
    assert [bool(text) for text in found["prediction"]] == [False, True]


def test_a_model_without_a_head_gives_only_embeddings(tmp_path):
    save_tiny_ctc(tmp_path)
    model, processor = AutoModel.from_pretrained(tmp_path), polycorpus.ASRProcessor.from_pretrained(tmp_path)
    rows = [{"audio": {"array": noise(0, 0.5, RATE), "sampling_rate": RATE}}]
    with pytest.raises(CorpusError, match="no head that writes text"):
        polycorpus.predict(model, processor, rows)
    assert len(polycorpus.predict(model, processor, rows, embeddings=True)[0]["prediction"]) == model.config.hidden_size


def test_a_long_recording_is_cut_in_its_pauses_and_its_silence_is_not_heard(whisper):
    model, processor = whisper
    phrases = [noise(seed, 0.55, RATE) for seed in range(3)]
    pause, silence = np.zeros(round(0.35 * RATE), np.float32), np.zeros(4 * RATE, np.float32)
    samples = np.concatenate([phrases[0], pause, phrases[1], silence, phrases[2]])
    rows = [{"audio": {"array": each, "sampling_rate": RATE}} for each in (samples, silence)]
    speech, nothing = polycorpus.predict(model, processor, rows, segments=True, max_new_tokens=3)
    for segment, start in zip(speech["segments"], (0, 0.9, 5.45), strict=True):
        assert segment["start"] <= start and start + 0.55 <= segment["end"] + 1e-9
    assert speech["prediction"] == " ".join(segment["text"] for segment in speech["segments"])
    assert (nothing["prediction"], nothing["segments"]) == ("", [])


@pytest.mark.parametrize("seed", range(20))
def test_windows_hold_every_sample_once(seed):
    generator = np.random.default_rng(seed)
    samples = generator.standard_normal((2, generator.integers(1, 20_000))).astype(np.float32)
    stretches = np.split(samples, np.sort(generator.integers(0, samples.shape[1], 9)), axis=1)
    windows = list(cut_at_pauses((Waveform(each, 1000) for each in stretches), 3))
    assert all(0 < window.duration <= 3 for window in windows)
    np.testing.assert_array_equal(np.concatenate([window.samples[0] for window in windows]), samples.mean(0))


def test_timestamps_become_segments_and_an_open_one_is_heard_again(whisper):
    model, untimed = whisper
    processor = ASRProcessor.wrap(untimed._wrapped, language="de", timestamps=True)
    tokens = processor.tokenizer.encode("<|0.00|> a<|0.10|><|0.20|> b<|0.50|><|0.50|>", add_special_tokens=False)
    cues, rest = make_predictor(model, processor)._cues(Window(np.ones(RATE), 10.0, "de", 0), tokens)
    assert [cue[:3] for cue in cues] == [(10, 10.1, "a"), (10.2, 10.5, "b")]
    assert (rest.start, len(rest.samples)) == (10.5, RATE // 2)


def test_a_broken_clip_keeps_its_place_and_most_broken_stop_it(whisper, clips, tmp_path):
    (tmp_path / "bad.wav").write_bytes(b"RIFF nothing")
    bad = str(tmp_path / "bad.wav")
    with pytest.warns(CorpusWarning, match="1 row has no prediction.*bad.wav"):
        found = transcripts(*whisper, [clips[0], bad, clips[1]], max_new_tokens=2)
    assert [text is None for text in found] == [False, True, False]
    with pytest.raises(CorpusError, match="2 of 3 rows could not be used"):
        transcripts(*whisper, [bad, bad, clips[1]], max_new_tokens=2)
