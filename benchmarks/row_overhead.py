"""What a speech build costs beside its codec: `python benchmarks/row_overhead.py`.

The corpus is synthetic: 50,000 WAV clips of a second, by 20 speakers, with a CSV table or a .txt each. The codec does
no work, and the tokenizer is byte-level. A row's cost is the CPU time of a whole build of 5,000 clips into an empty
cache, over its rows. A stream's is the CPU time from `load_dataset` to its first row. Each is the median of three,
after one that warms up.

Beside each stands a bare loop that checks and writes nothing. For a row, it reads the clip with soundfile, calls the
codec and tokenizes the text. For a stream, it takes each file's size and reads the transcripts, as numbering the
speakers needs.
"""

import csv
import os
import tempfile
import wave
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import soundfile
import torch
from timing import one_thread, race

from polycorpus import CSMProcessor
from polycorpus.scripts.demos.tokenizer import byte_tokenizer

RATE, BUILT, STREAMED = 24_000, 5_000, 50_000


class FreeCodec(torch.nn.Module):
    sample_rate = RATE

    def encode(self, samples: torch.Tensor) -> tuple[torch.Tensor]:
        return (torch.ones(32, samples.shape[-1] // 1920, dtype=torch.long),)


def write_corpus(folder: Path, count: int, *, table: bool) -> str:
    folder.mkdir()
    noise = np.random.default_rng(0).integers(-9000, 9000, RATE + count).astype("<i2")
    texts = [f"A line of about the length that a transcript has, number {number}" for number in range(count)]
    for number, text in enumerate(texts):
        with wave.open(str(folder / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(noise[number : number + RATE].data)
        if not table:
            (folder / f"{number}.txt").write_text(text)
    if table:
        lines = (f'{number}.wav,"{text}",voice{number % 20}\n' for number, text in enumerate(texts))
        (folder / "metadata.csv").write_text("file_name,text,speaker\n" + "".join(lines))
    return str(folder)


def first_row(folder: str, processor: CSMProcessor, **options: Any) -> None:
    with tempfile.TemporaryDirectory() as options["cache_dir"]:
        data = datasets.load_dataset("./builders/speech", data_dir=folder, processor=processor, **options)
        next(iter(data["train"]))


def transcripts(folder: str) -> list[tuple[str, str]]:
    sizes = {entry.name: entry.stat().st_size for entry in os.scandir(folder)}
    if "metadata.csv" not in sizes:
        return [(f"{name[:-4]}.wav", Path(folder, name).read_text()) for name in sizes if name.endswith(".txt")]
    with Path(folder, "metadata.csv").open(newline="") as file:
        return [(row["file_name"], row["text"]) for row in csv.DictReader(file)]


def bare_build(folder: str, processor: CSMProcessor) -> None:
    for name, text in transcripts(folder):
        processor.audio_tokenizer.encode(torch.from_numpy(soundfile.read(Path(folder, name), dtype="float32")[0]))
        processor.tokenizer.encode(text)


def seconds(ours: Callable[[], object], bare: Callable[[], object]) -> list[float]:
    return list(race({"ours": ours, "bare": bare}, rounds=3).values())


def main() -> None:
    one_thread()
    datasets.disable_progress_bars()
    processor = CSMProcessor(byte_tokenizer(), FreeCodec())
    print("| transcripts | a row of a build | bare loop | a stream's first row | bare loop |\n|---|--:|--:|--:|--:|")
    for name, table in (("in a table", True), ("a .txt each", False)):
        with tempfile.TemporaryDirectory() as scratch:
            built = write_corpus(Path(scratch, "built"), BUILT, table=table)
            row = seconds(partial(first_row, built, processor), partial(bare_build, built, processor))
            streamed = write_corpus(Path(scratch, "streamed"), STREAMED, table=table)
            first = seconds(partial(first_row, streamed, processor, streaming=True), partial(transcripts, streamed))
        cells = [f"{1000 * each / BUILT:.2f} ms" for each in row] + [f"{each:.2f} s" for each in first]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
