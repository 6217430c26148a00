"""Score the real whisper-tiny on folders of English clips: by `evaluate`, and by transformers and jiwer alone.

Usage: python benchmarks/error_rates.py FOLDER...
"""

import sys
import tempfile

import jiwer
import torch
import torchaudio
from datasets import load_dataset
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

from polycorpus import ASRProcessor, evaluate, read_audio

MODEL = "openai/whisper-tiny"


def main(folders: list[str], cache: str) -> None:
    model, stock = AutoModelForSpeechSeq2Seq.from_pretrained(MODEL), AutoProcessor.from_pretrained(MODEL)
    processor = ASRProcessor.from_pretrained(MODEL, language="en")
    for folder in folders:
        rows = load_dataset("./builders/speech", data_dir=folder, split="train", cache_dir=cache)
        references, predictions = [], []
        for row in rows:
            clip = read_audio(row["audios"][0]).mono()
            samples = torchaudio.functional.resample(torch.tensor(clip.samples[0]), clip.rate, 16_000)
            ids = model.generate(**stock(samples.numpy(), sampling_rate=16_000, return_tensors="pt"), language="en")
            predictions.append(stock.tokenizer.normalize(stock.decode(ids[0], skip_special_tokens=True)))
            references.append(stock.tokenizer.normalize(row["messages"][0]["content"][0]["text"]))
        ours = evaluate(model, processor, rows)
        print(f"{folder}, {len(rows)} clips")
        print(f"  evaluate: WER {ours['wer']:.2%}, CER {ours['cer']:.2%}")
        print(f"  jiwer:    WER {jiwer.wer(references, predictions):.2%}, CER {jiwer.cer(references, predictions):.2%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1:], name)
