"""Input just past each stated limit. Run as a program, it loads each under caps and prints what came of it."""

import bz2
import gzip
import json
import resource
import sys
import tarfile
import time
import warnings
import zipfile
from pathlib import Path

import datasets
import numpy as np
import soundfile
from PIL import Image

import polycorpus

MEMORY_BYTES = 2**31
CPU_SECONDS = 120
MIB = b"x" * 2**20


def text(content):
    return lambda path: path.write_text(content)


def sparse(size, start=b""):
    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(size)

    return write


def repeated(compress, start, block, count):
    return lambda path: path.write_bytes(compress(start) + compress(block) * count)


def picture(width, height):
    return lambda path: Image.new("1", (width, height)).save(path)


def silence(seconds):
    return lambda path: soundfile.write(path, np.zeros(1000 * seconds, np.int16), 1000)


def zip_of(size):
    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.wav", MIB)
            archive.getinfo("a.wav").file_size = size  # all that a reader sees of it before it unpacks

    return write


def tar_of(size):
    entry = tarfile.TarInfo("a.wav")
    entry.size = size
    return lambda path: path.write_bytes(gzip.compress(entry.tobuf() + MIB))


def endless_note(path):
    events = b"\x00\x90\x3c\x40\x82\x80\x00\x80\x3c\x00\x00\xff\x2f\x00"  # 32,768 beats
    path.write_bytes(b"MThd\0\0\0\6\0\0\0\1\0\1MTrk" + len(events).to_bytes(4, "big") + events)


CAPTIONED = {"a.txt": text("words")}
SONG = {"a.caption.txt": text("words")}
NESTED = "[" * 100_000 + "]" * 100_000

# By name: the builder, the files, what the refusal says, and the page and the words that state the limit.
CASES = {
    "line": ("dna", {"a.csv": sparse(2**28 + 1)}, "a.csv: line too long", "builders", "268 million characters"),
    "JSON value": (
        "vision",
        {"a.json": sparse(2**28 + 2, b'["')},
        "a.json: JSON value too large",
        "builders",
        "268 million characters",
    ),
    "nesting": ("speech", {"a.json": text(NESTED)}, "a.json: JSON nested too deeply", "builders", "100 levels"),
    "nesting in a line": (
        "vision",
        {"a.jsonl": text('{"messages": ' + "[" * 100 + "]" * 100 + "}")},
        "a.jsonl:1: JSON nested too deeply",
        "builders",
        "100 levels",
    ),
    "sidecar": (
        "speech",
        {"a.wav": silence(1), "a.txt": sparse(2**24 + 1)},
        "a.txt: file too large",
        "builders",
        "16 million characters",
    ),
    "media file": ("music", SONG | {"a.wav": sparse(2**31)}, "a.wav: file too large", "builders", "2 GiB"),
    "zip": ("speech", {"a.zip": zip_of(2**30 + 1)}, "a.zip: archive expands too far", "builders", "200 times"),
    "tar": ("speech", {"a.tgz": tar_of(2**30 + 1)}, "a.tgz: archive expands too far", "builders", "or 1 GiB"),
    "gzip": (
        "dna",
        {"a.fa.gz": repeated(gzip.compress, b">chr1\n", b"N" * 2**20, 4096)},
        "a.fa.gz: compressed file expands too far",
        "builders",
        "200 times its size or 64 MiB",
    ),
    "bzip2": (
        "vision",
        {"a.json.bz2": repeated(bz2.compress, b"[", b" " * 2**20, 4096)},
        "a.json.bz2: compressed file expands too far",
        "builders",
        "200 times its size or 64 MiB",
    ),
    "pixels": (
        "vision",
        CAPTIONED | {"a.png": picture(10_000, 8001)},
        "a.png: image too large",
        "vision",
        "80 million",
    ),
    "sides": ("vision", CAPTIONED | {"a.png": picture(2001, 10)}, "a.png: image too narrow", "vision", "200 to 1"),
    "image file": ("vision", CAPTIONED | {"a.png": sparse(2**29 + 1)}, "a.png: file too large", "vision", "512 MiB"),
    "clip": ("speech", CAPTIONED | {"a.flac": silence(601)}, "a.flac: audio too long", "speech", "| 600 |"),
    "song": ("music", SONG | {"a.flac": silence(3 * 3600 + 1)}, "a.flac: audio too long", "music", "3 hours"),
    "MIDI file": ("midi", {"a.mid": sparse(2**24 + 1)}, "a.mid: file too large", "midi", "16 MiB"),
    "piece": ("midi", {"a.mid": endless_note}, "a.mid: piece too long", "midi", "4,096 quarter notes"),
    "position": ("dna", {"a.csv": text(f"start,seq\n{2**31},A")}, "a.csv:2: not a position", "dna", "2³¹−1"),
    # Last, since reading tensors imports torch.
    "tensor file": ("latents", {"a.pt": sparse(2**30 + 1)}, "a.pt: file too large", "music", "a tensor file 1 GiB"),
}


def main(scratch):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    for name, (kind, files, *_) in CASES.items():
        (folder := scratch / name).mkdir()
        for file, write in files.items():
            write(folder / file)
        start, outcome = time.process_time(), "loaded"
        try:
            datasets.load_dataset(f"./builders/{kind}", data_dir=str(folder), cache_dir=str(scratch / "cache"))
        except polycorpus.CorpusError as error:
            outcome = str(error)
        except MemoryError:
            outcome = "out of memory"
        print(json.dumps([name, outcome, time.process_time() - start]), flush=True)
        for file in files:
            (folder / file).unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
