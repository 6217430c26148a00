"""What `near_duplicates="drop"` finds, what it joins falsely, and how its time grows.

`python benchmarks/near_duplicates.py [pictures tunes genome cost growth]`. Every figure comes from a whole build.
Copies are made of the real files. Real photos are few, so their tiles count as photos too. The corpora for cost and
growth are synthetic.
"""

import json
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import count
from pathlib import Path

import datasets
import near_corpora as corpora
import numpy as np
from Bio import SeqIO
from PIL import Image
from symusic import Note, Score, Track
from timing import cpu_seconds, one_thread, real_data

import polycorpus

_NUMBERS = count()
LEAKS = ("near a held-out row", "also held out")


def written(scratch: Path, files: Mapping[str, bytes]) -> Path:
    folder = scratch / f"corpus{next(_NUMBERS)}"
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def built(kind: str, folder: Path, **options: object) -> datasets.DatasetDict:
    cache = folder.parent / f"cache{next(_NUMBERS)}"
    return datasets.load_dataset(f"./builders/{kind}", data_dir=str(folder), cache_dir=str(cache), **options)


def captioned(pictures: Iterable[bytes], folder: str = "train") -> dict[str, bytes]:
    files = {f"{folder}/{number}.png": content for number, content in enumerate(pictures)}
    lines = (json.dumps({"file_name": name.partition("/")[2], "caption": "A picture."}) for name in files)
    return files | {f"{folder}/metadata.jsonl": "\n".join(lines).encode()}


def print_found(kind: str, folder: Path, what: str) -> None:
    """The originals are in test, and the copies in a split that is not called train, which may then lose all."""
    files = {"training": str(next(folder.glob("train*"))), "test": str(next(folder.glob("test*")))}
    summary = polycorpus.report(built(kind, folder, data_files=files, near_duplicates="group"))
    found, kept = sum(summary.reasons.get(each, 0) for each in LEAKS), summary.splits.get("training", 0)
    print(f"| {what} | {found:,} of {found + kept:,} | {found / (found + kept):.1%} |", flush=True)


def print_dropped(kind: str, folder: Path, what: str, show: bool = False) -> None:
    summary = polycorpus.report(built(kind, folder, near_duplicates="drop"))
    dropped = summary.reasons.get("near-duplicate", 0)
    print(f"| {what}, with no copies added | {dropped:,} of {dropped + summary.kept:,} dropped | |", flush=True)
    for skip in summary.skipped if show else ():
        if skip.reason == "near-duplicate":
            print("   ", skip)


def pictures(scratch: Path) -> None:
    photos = list(corpora.photos(real_data()))
    originals = captioned((corpora.saved(photo, compress_level=1) for photo in photos), "test")
    for name, copy in corpora.PICTURE_COPIES.items():
        print_found("vision", written(scratch, originals | captioned(map(copy, photos))), f"photos, {name}")
    print_dropped("vision", written(scratch, originals), "photos")
    for name, draw in (("pages of text", corpora.page), ("bar charts", corpora.chart)):
        print_dropped("vision", written(scratch, captioned(corpora.saved(draw(seed)) for seed in range(300))), name)


def tunes(scratch: Path) -> None:
    for sets in (("freedoom", "pop909"), ("conformance",)):
        paths = [path for name in sets for path in sorted((real_data() / "midi" / name).iterdir())]
        originals, what = {f"test/{path.name}": path.read_bytes() for path in paths}, " and ".join(sets)
        readable = built("midi", folder := written(scratch, originals))["train"]
        for name, copy in corpora.TUNE_COPIES.items():
            copies = {f"train/{number}.mid": copy(midi) for number, midi in enumerate(readable["midi"])}
            print_found("midi", written(scratch, originals | copies), f"{what}, {name}")
        print_dropped("midi", folder, what, show=True)


def genome(scratch: Path) -> None:
    path = real_data() / "dna/genome.fa"
    chromosomes = [str(record.seq) for record in SeqIO.parse(path, "fasta")]
    for name, copy in corpora.GENOME_COPIES.items():
        text = "".join(f">copy{number}\n{copy(bases)}\n" for number, bases in enumerate(chromosomes))
        folder = written(scratch, {"test.fa": path.read_bytes(), "train.fa": text.encode()})
        print_found("dna", folder, f"windows of 512, {name}")
    print_dropped("dna", written(scratch, {"genome.fa": path.read_bytes()}), "windows of 512", show=True)


def _picture(seed: int, is_copy: bool) -> bytes:
    image = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8))
    return corpora.saved(image.resize((160, 120) if is_copy else (320, 240)), "JPEG")


def _tune(seed: int, is_copy: bool) -> bytes:
    score, pitches = Score(480), np.random.default_rng(seed).integers(48, 84, 1000).tolist()
    score.tracks.append(Track(notes=[Note(240 * at, 240, pitch + is_copy, 80) for at, pitch in enumerate(pitches)]))
    return score.dumps_midi()


def _chromosome(seed: int, is_copy: bool) -> bytes:
    bases = np.random.default_rng(seed).choice(np.frombuffer(b"ACGT", np.uint8), 500_000).tobytes()
    return f">chr{seed}{'b' * is_copy}\n".encode() + bases[100 * is_copy :] + b"\n"


def _fifth_copied(make: Callable[[int, bool], bytes], size: int) -> Iterable[bytes]:
    return (make(number - (number % 5 == 4), number % 5 == 4) for number in range(size))


def _versions(size: int) -> dict[str, bytes]:
    """The worst case for an index: every sequence is near every other."""
    random = np.random.default_rng(0)
    rows = np.tile(random.choice(np.frombuffer(b"ACGT", np.uint8), 512), (size, 1))
    rows[np.arange(size)[:, None], random.integers(0, 512, (size, 3))] = ord("A")
    return {"rows.csv": b"\n".join([b"seq", *map(bytes, rows)])}


CASES: list[tuple[str, str, int, Callable[[int], dict[str, bytes]]]] = [
    ("vision", "photos", 1000, lambda size: captioned(_fifth_copied(_picture, size), "photos")),
    ("midi", "tunes", 1000, lambda size: {f"{n}.mid": x for n, x in enumerate(_fifth_copied(_tune, size))}),
    ("dna", "chromosomes of 500 kb", 20, lambda size: {"genome.fa": b"".join(_fifth_copied(_chromosome, size))}),
    ("dna", "versions of one sequence", 5000, _versions),
]


def cost(scratch: Path) -> None:
    """Time a build that draws a validation split: unchecked, with only identical content sought, and by default."""
    print("| corpus | `check_leaks=False` | `near_duplicates=False` | by default | ratio |\n|---|--:|--:|--:|--:|")
    for kind, what, size, make in CASES[:3]:
        build = partial(built, kind, written(scratch, make(size)), validation_fraction=0.1)
        builds = (partial(build, check_leaks=False), partial(build, near_duplicates=False), build)
        plain, identical, near = np.min([list(map(cpu_seconds, builds)) for _ in range(9)], axis=0)
        print(
            f"| {size:,} {what} | {plain:.2f} s | {identical:.2f} s | {near:.2f} s | {near / plain:.2f} |", flush=True
        )


def growth(scratch: Path) -> None:
    print('| corpus | with `"drop"` | at 10 times | growth |\n|---|--:|--:|--:|')
    for kind, what, size, make in CASES:
        small, large = written(scratch, make(size)), written(scratch, make(10 * size))

        def seconds(folder: Path, kind: str = kind) -> float:
            fraction = 0 if folder.joinpath("rows.csv").exists() else 0.1  # one group cannot be split
            return cpu_seconds(lambda: built(kind, folder, near_duplicates="drop", validation_fraction=fraction))

        usual, tenfold = np.median([(seconds(small), seconds(large)) for _ in range(3)], axis=0)
        print(f"| {size:,} {what} | {usual:.2f} s | {tenfold:.1f} s | {tenfold / usual:.1f} |", flush=True)


if __name__ == "__main__":
    one_thread()
    datasets.disable_progress_bars()
    warnings.simplefilter("ignore", polycorpus.CorpusWarning)
    for part in sys.argv[1:] or ["pictures", "tunes", "genome", "cost", "growth"]:
        with tempfile.TemporaryDirectory() as temporary:
            {each.__name__: each for each in (pictures, tunes, genome, cost, growth)}[part](Path(temporary))
