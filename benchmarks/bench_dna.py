"""DNA: batches of 256 windows of 512 bases from dna/genome.fa, and the build.

A batch: both sides draw 256 random rows. Ours fetches them from the Arrow cache as `DataLoader` does, flips half of
them, masks them and marks the repeats. The peer, `DataCollatorForLanguageModeling`, gets rows that are tokenized
already and held in memory, with their `special_tokens_mask`, and only masks them. It is timed on lists and on tensors,
and its better time counts.

The build: FASTA to a tokenized Arrow cache. The peer is GPN's way, at its best: Biopython, slices, and a batched
`Dataset.map` of the fast tokenizer.
"""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import datasets
import numpy as np
import torch
from Bio import SeqIO
from timing import Comparison, race, real_data
from transformers import DataCollatorForLanguageModeling

from polycorpus import DataCollatorForDNA, DNAProcessor

BATCH, WINDOW = 256, 512


def compare(scratch: Path) -> Iterator[Comparison]:
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    genome, processor = str(real_data() / "dna" / "genome.fa"), DNAProcessor()

    def build() -> datasets.Dataset:
        cache = tempfile.mkdtemp(dir=scratch)
        return datasets.load_dataset("./builders/dna", data_files=genome, processor=processor, cache_dir=cache)["train"]

    def build_as_gpn() -> datasets.Dataset:
        chromosomes = (str(record.seq) for record in SeqIO.parse(genome, "fasta"))
        windows = [bases[at : at + WINDOW] for bases in chromosomes for at in range(0, len(bases) - WINDOW + 1, WINDOW)]
        return datasets.Dataset.from_dict({"seq": windows}).map(
            lambda rows: processor.tokenizer(rows["seq"], return_attention_mask=False, return_token_type_ids=False),
            batched=True,
            cache_file_name=f"{tempfile.mkdtemp(dir=scratch)}/rows.arrow",
            new_fingerprint="tokenized",
        )

    cached, random = build(), np.random.default_rng(0)
    lists = [{"input_ids": ids.tolist(), "special_tokens_mask": [0] * WINDOW} for ids in cached["input_ids"]]
    tensors = [{name: torch.tensor(values) for name, values in row.items()} for row in lists]
    ours, peer = DataCollatorForDNA(processor), DataCollatorForLanguageModeling(processor.tokenizer)

    def draw() -> list[int]:
        return random.choice(len(cached), BATCH, replace=False).tolist()

    times = race(
        {
            "ours": lambda: ours(cached.__getitems__(draw())),
            "lists": lambda: peer([lists[index] for index in draw()]),
            "tensors": lambda: peer([tensors[index] for index in draw()]),
        }
    )
    work = f"DNA: {BATCH} windows of {WINDOW}, cache to masked batch"
    yield Comparison(work, "DataCollatorForLanguageModeling", times.pop("ours"), min(times.values()))

    times = race({"ours": build, "peer": build_as_gpn}, rounds=3)
    yield Comparison("DNA: 2.1 Mb of FASTA to a tokenized cache", "Biopython and Dataset.map", *times.values())
