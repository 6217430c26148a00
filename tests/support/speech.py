"""Synthetic speech corpora, and a codec that is quick and easy to predict."""

import io
import json

import numpy as np
import soundfile
import torch

from polycorpus import CSMProcessor, report
from polycorpus.scripts.demos.speech import save_tiny_csm
from polycorpus.scripts.demos.tokenizer import byte_tokenizer

RATE = 8000
HOP = 80


class ToyCodec(torch.nn.Module):
    """A frame for each 80 samples, with codes from 1 to 63 that follow from its loudness. Random weights."""

    sample_rate = RATE

    def __init__(self, seed=0):
        super().__init__()
        self.scale = torch.nn.Parameter(1000 * torch.rand(32, 1, generator=torch.Generator().manual_seed(seed)))
        self.calls = 0

    def encode(self, samples):
        self.calls += 1
        frames = torch.nn.functional.pad(samples[0, 0], (0, -samples.shape[-1] % HOP)).view(-1, HOP)
        return ((frames.abs().mean(dim=1) * self.scale).long() % 63 + 1)[None]

    def decode(self, codes):
        return codes[:, :1].float().repeat_interleave(HOP, dim=-1)


def toy_processor(seed=0):
    return CSMProcessor(byte_tokenizer("<|AUDIO|>", "<|audio_eos|>"), ToyCodec(seed))


def noise(seed, seconds=0.1, rate=RATE):
    """Samples that 16 bits hold exactly."""
    return np.random.default_rng(seed).integers(-16000, 16000, round(seconds * rate)).astype(np.float32) / 32768


def write_clip(path, seed=0, seconds=0.1, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, noise(seed, seconds, rate), rate)
    return path


def samples_of(cell):
    return soundfile.read(io.BytesIO(cell["bytes"]), dtype="float32")[0]


def write_corpus(folder, count=6, prefix="clip", first_seed=0):
    """`count` clips of differing length, and a metadata.csv."""
    for number in range(count):
        write_clip(folder / f"{prefix}{number}.wav", first_seed + number, 0.1 + number % 5 / 50)
    rows = "".join(f"{prefix}{number}.wav,words {number}\n" for number in range(count))
    (folder / "metadata.csv").write_text("file_name,text\n" + rows)
    return folder


def message(speaker, text, audio=True):
    part = {"type": "audio", **({"url": audio} if isinstance(audio, str) else {})}
    return {"role": f"speaker_{speaker}", "content": [{"type": "text", "text": text}, *([part] if audio else [])]}


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def texts(dataset):
    return [[each["content"][0]["text"] for each in row["messages"]] for row in dataset]


def roles(dataset):
    return [[int(each["role"].removeprefix("speaker_")) for each in row["messages"]] for row in dataset]


def skips(data):
    return [(skip.source, skip.reason) for skip in report(data).skipped]


def write_files(folder, files):
    """A number is the seconds of a clip, a list or a dict is JSON Lines, and text is text."""
    for seed, (name, content) in enumerate(files.items()):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int | float):
            write_clip(path, seed, content)
        elif isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        else:
            write_jsonl(path, content if isinstance(content, list) else [content])
    return folder


def srt(*cues):
    """Each cue is (start, end, text)."""

    def clock(seconds):
        minutes, rest = divmod(round(1000 * seconds), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02},{rest % 1000:03}"

    return "".join(f"{n}\n{clock(start)} --> {clock(end)}\n{text}\n\n" for n, (start, end, text) in enumerate(cues, 1))


def stage_docs(folder):
    save_tiny_csm(folder / "sesame/csm-1b")
    write_corpus(folder / "calls", 8)
