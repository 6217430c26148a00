"""Tiny recognisers memorise a few clips, and write them back after saving and loading."""

import numpy as np
import pytest
import soundfile
import torch
from transformers import AutoModelForCTC, AutoModelForSpeechSeq2Seq, Trainer

from polycorpus import ASRProcessor, DataCollatorForASR
from polycorpus.scripts.demos.asr import save_tiny_whisper
from support.speech_recognition import RATE, save_tiny_mms

pytestmark = pytest.mark.slow


def write_tunes(folder, texts):
    """Each clip has a tone for each character of its text."""
    folder.mkdir()
    time, paths = np.arange(RATE // 10) / RATE, []
    pitches = {character: 200 * 1.2**number for number, character in enumerate(sorted({*"".join(texts)}))}
    for number, text in enumerate(texts):
        tones = [np.hanning(len(time)) * np.sin(2 * np.pi * pitches[character] * time) / 2 for character in text]
        soundfile.write(path := folder / f"{number}.wav", np.concatenate(tones), RATE)
        path.with_suffix(".txt").write_text(text, encoding="utf-8")
        paths.append(str(path))
    return paths


@pytest.mark.parametrize(
    "options", [{"language": "de"}, {"language": "am", "task": "translate", "timestamps": True}], ids=["plain", "timed"]
)
def test_whisper(load, training_arguments, tmp_path, options):
    texts = ["7 ö", "10:30", '"ja"']
    paths = write_tunes(tmp_path / "clips", texts)
    save_tiny_whisper(tmp_path / "base", seconds=1)
    processor = ASRProcessor.from_pretrained(tmp_path / "base", **options)
    model = AutoModelForSpeechSeq2Seq.from_pretrained(tmp_path / "base")
    space, *marks = processor.tokenizer.convert_tokens_to_ids(["Ġ", '"', ":"])
    model.generation_config.begin_suppress_tokens, model.generation_config.suppress_tokens = [space], marks  # as stock
    rows = load("speech", tmp_path / "clips", processor=processor)["train"]
    arguments = training_arguments(max_steps=200, learning_rate=5e-3, logging_steps=200)
    trainer = Trainer(model, arguments, DataCollatorForASR(processor), rows)
    trainer.train()
    trainer.save_model(tmp_path / "saved")

    model = AutoModelForSpeechSeq2Seq.from_pretrained(tmp_path / "saved")
    processor = ASRProcessor.from_pretrained(tmp_path / "saved")
    assert processor.batch_decode(model.generate(**processor(paths))) == texts
    for path, row in zip(paths, rows, strict=True):
        written = model.generate(**processor(path), force_unique_generate_call=True)
        assert written[0, 1:].tolist() == row["labels"].tolist()


def test_ctc_with_a_language_adapter(load, training_arguments, tmp_path):
    paths = write_tunes(tmp_path / "clips", ["süß", "ja öl", "all"])
    (tmp_path / "clips/1.txt").write_text("Ja, [noise] Öl!", encoding="utf-8")
    torch.manual_seed(0)
    processor = ASRProcessor.from_pretrained(save_tiny_mms(tmp_path / "base"), language="de")
    language = processor.tokenizer.target_lang
    model = AutoModelForCTC.from_pretrained(tmp_path / "base", target_lang=language, ignore_mismatched_sizes=True)
    rows = load("speech", tmp_path / "clips", processor=processor)["train"]
    arguments = training_arguments(max_steps=200, learning_rate=5e-3, logging_steps=200)
    trainer = Trainer(model, arguments, DataCollatorForASR(processor), rows)
    trainer.train()
    trainer.save_model(tmp_path / "saved")

    model = AutoModelForCTC.from_pretrained(tmp_path / "saved")
    processor = ASRProcessor.from_pretrained(tmp_path / "saved")
    with torch.no_grad():
        best = [model(**processor(path)).logits[0].argmax(-1) for path in paths]
    assert processor.batch_decode(best) == processor.tokenizer.batch_decode(best) == ["süß", "ja öl", "all"]
