"""MIDI beside MidiTok, with the default REMI tokenizer, on every real file. The ids are checked to be the same.
MidiTok leaves out the sustain pedal, so ours does too.

Building: ours is the whole `load_dataset` call into an empty cache folder, in one process: listing, reading, parsing,
tokenizing and writing Arrow. MidiTok's is `tokenizer.encode` alone, on scores that are already parsed.

Batches: 8 pieces of at most 1,024 tokens, fetched and collated. Ours are random crops of cached rows. MidiTok's come
from `DatasetMIDI(pre_tokenize=True)`, which holds the first tokens of each piece in memory, and its `DataCollator`.
"""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import datasets
from miditok.pytorch_data import DataCollator, DatasetMIDI
from symusic import Score
from timing import Comparison, race, real_data

from polycorpus import DataCollatorForMidi, MidiProcessor


def compare(scratch: Path) -> Iterator[Comparison]:
    datasets.disable_progress_bars()
    warnings.simplefilter("ignore")
    folder, processor = real_data() / "midi", MidiProcessor(sustain=False)
    tokenizer = processor.tokenizer
    scores = {path.relative_to(folder).as_posix(): Score(path) for path in sorted(folder.rglob("*.mid"))}

    def build() -> datasets.Dataset:
        cache = tempfile.mkdtemp(dir=scratch)
        return datasets.load_dataset(
            "./builders/midi", data_dir=str(folder), processor=processor, split="train", cache_dir=cache
        )

    theirs: dict[str, list[int]] = {}

    def tokenize() -> None:
        theirs.update((name, tokenizer.encode(score).ids) for name, score in scores.items())

    times = race({"ours": build, "peer": tokenize}, rounds=3, seconds=1)
    rows = build()
    assert all(row["input_ids"][1:-1].tolist() == theirs[row["source"]] for row in rows)
    yield Comparison(f"{len(scores)} MIDI files to an Arrow cache", "MidiTok, tokenizing alone", *times.values())

    chosen = [number for number, length in enumerate(rows["length"]) if length > 1024][-8:]
    paths = [folder / rows[number]["source"] for number in chosen]
    held = DatasetMIDI(paths, tokenizer, 1024, processor.bos_token_id, processor.eos_token_id, pre_tokenize=True)
    ours, peer = DataCollatorForMidi(processor), DataCollator(tokenizer.pad_token_id, copy_inputs_as_labels=True)
    times = race(
        {"ours": lambda: ours(rows.__getitems__(chosen)), "peer": lambda: peer([held[n] for n in range(len(held))])}
    )
    yield Comparison("a batch of 8 x 1,024 MIDI tokens", "MidiTok, first tokens held in memory", *times.values())
