"""Transcribing the 8 real LJSpeech clips with the real openai/whisper-tiny, in float32, greedily and in English.

Ours is `polycorpus.predict` with its default batch size. The peer is transformers' `pipeline`, which is timed at each
batch size and shown at its best. Its default of 5 beams is turned off. Both get the same samples, at 16 kHz and in
memory, and must write the same transcripts.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import datasets
import torch
from timing import Comparison, race, real_data
from transformers import pipeline

import polycorpus
from polycorpus.processors.resample import resample
from polycorpus.processors.speech.asr.features import from_cell, to_cell

_MODEL = "openai/whisper-tiny"
_RATE = 16_000
_BATCH_SIZES = (1, 2, 4, 8)


def compare(scratch: Path) -> Iterator[Comparison]:
    datasets.disable_progress_bars()
    clips = []
    for path in sorted((real_data() / "speech/ljspeech/wavs").glob("*.wav")):
        clip = polycorpus.read_audio(str(path))
        samples = resample(torch.from_numpy(clip.samples[0]), clip.rate, _RATE).numpy()
        clips.append(from_cell(to_cell(samples, _RATE), _RATE))
    recogniser = pipeline("automatic-speech-recognition", _MODEL, device="cpu", dtype=torch.float32)
    model, processor = polycorpus.load_model(_MODEL), polycorpus.ASRProcessor.from_pretrained(_MODEL, language="en")

    def ours() -> list[str]:
        rows = [{"audio": {"array": clip, "sampling_rate": _RATE}} for clip in clips]
        return list(polycorpus.predict(model, processor, rows)["prediction"])

    def peer(batch_size: int) -> list[str]:
        settings = {"num_beams": 1, "language": "en", "task": "transcribe"}
        return [each["text"].strip() for each in recogniser(clips, batch_size=batch_size, generate_kwargs=settings)]

    assert ours() == peer(len(clips))
    peers = {f"`pipeline`, `batch_size={size}`": partial(peer, size) for size in _BATCH_SIZES}
    seconds = race({"ours": ours, **peers}, rounds=3)
    best = min(peers, key=seconds.__getitem__)
    work = f"whisper-tiny transcribes {len(clips)} clips, {sum(map(len, clips)) / _RATE:.0f} s in all"
    yield Comparison(work, f"{best} (its best)", seconds["ours"], seconds[best])
