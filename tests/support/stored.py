"""Writes tests/stored/<release>: `PYTHONPATH=tests python -m support.stored`. Synthetic data, random weights.

Run it when a stored format gets a new version. What earlier releases wrote is never changed.
"""

import tempfile
from pathlib import Path

import datasets

import polycorpus
from polycorpus.hub.export import forget_folders
from polycorpus.recipes.corpora import load_processor
from polycorpus.registry import KINDS
from support.command_line import write_corpus

STORED = Path(__file__).parents[1] / "stored"
TINY = {"dna": {"window_size": 32}, "variants": {"window_size": 32}}


def store(kind, scratch, folder):
    corpus = write_corpus(kind, scratch)
    options = {
        "data_dir": str(corpus.path),
        "cache_dir": str(scratch / "cache"),
        **corpus.options,
        **TINY.get(kind, {}),
    }
    if kind == "music":
        processor = polycorpus.MusicProcessor(sample_rate=2000, max_duration=1, min_duration=0.5)
        load_processor(kind, str(corpus.model)).save_pretrained(folder / "acestep")
    else:
        processor = load_processor(kind, str(corpus.model) if kind in ("speech", "vision") else "default")
    for name, each in {"plain": None, **({"processed": processor} if processor else {})}.items():
        rows = datasets.load_dataset(f"./builders/{kind}", processor=each, limit=2, split="train", **options)
        rows.select(range(min(2, len(rows)))).save_to_disk(folder / name)
    if processor:
        processor.save_pretrained(folder / "processor")


if __name__ == "__main__":
    release = STORED / polycorpus.__version__
    release.mkdir(parents=True)
    for kind in KINDS:
        with tempfile.TemporaryDirectory() as scratch:
            store(kind, Path(scratch), release / kind)
    forget_folders(release)
