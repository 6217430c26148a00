"""A disk or a network that fails, at any point of any reader, is a passing failure and no fault of the file."""

import builtins
import errno
import gzip
import io
import os
import shutil
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from PIL import Image

import polycorpus
from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.layouts.genomes import read_genome
from polycorpus.builders.formats.archives import list_members
from polycorpus.builders.formats.tables.table import read_table
from polycorpus.builders.latents.tensor_files import read_sample
from polycorpus.errors import TransientError
from polycorpus.media.audio import decode_audio, read_audio
from polycorpus.media.image import read_image
from support.speech import noise, write_corpus


def fail(monkeypatch, path, number, step):
    """Makes the `step`th opening or read of `path` fail. Returns a list that holds the error once it has."""
    steps, raised, stock = count(), [], builtins.open

    def take_step():
        if next(steps) == step:
            raised.append(OSError(number, os.strerror(number)))
            raise raised[0]

    class Failing(io.FileIO):
        def readinto(self, buffer):
            take_step()
            return super().readinto(buffer)

    def opener(name, *arguments, **options):
        if str(name) != str(path):
            return stock(name, *arguments, **options)
        take_step()
        return io.BufferedReader(Failing(name))

    monkeypatch.setattr(builtins, "open", opener)
    return raised


def audio(path):
    soundfile.write(path, noise(0).repeat(20), 16000)


def packed(format):
    return lambda path: os.rename(shutil.make_archive(path, format, write_corpus(path.parent / "calls", 2)), path)


def decode(file):
    with file.open() as stream:
        return decode_audio(stream)


def members(file):
    scratch = Path(file.path).parent / "scratch"
    return [decode(each) for each in list_members(file, scratch) if each.suffix == ".wav"]


def rows(file):
    return list(read_table(file, bool))


READERS = {
    **{f"a.{suffix}": (audio, decode) for suffix in ("wav", "flac", "mp3", "ogg")},
    "cell.wav": (audio, lambda file: read_audio(file.path)),
    "cell.png": (Image.new("RGB", (9, 9)).save, lambda file: read_image(file.path)),
    "a.zip": (packed("zip"), members),
    "a.tar.xz": (packed("xztar"), members),
    "a.parquet": (lambda path: pq.write_table(pa.table({"a": ["b"]}), path), rows),
    "a.csv.zst": (lambda path: path.write_bytes(pa.compress(b"a\nb", "zstd")), rows),
    "a.fa.gz": (lambda path: path.write_bytes(gzip.compress(b">a\nACGT")), lambda file: list(read_genome(file))),
    "a.pt": (lambda path: torch.save({"a": torch.ones(9999)}, path), read_sample),
}


@pytest.mark.parametrize("name", READERS)
def test_a_failure_at_any_read_is_a_passing_one(name, tmp_path, monkeypatch):
    write, read = READERS[name]
    write(path := tmp_path / name)
    numbers = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE, errno.EACCES, errno.ENOTCONN)
    for step in count():
        with monkeypatch.context() as patch:
            raised = fail(patch, path, numbers[step % len(numbers)], step)
            try:
                read(File(name, str(path), path.stat().st_size, str(step), str(path)))
            except TransientError as error:
                assert name in error.source and error.detail == raised[0].strerror
        if not raised:
            break
    assert step > 1


@pytest.mark.filterwarnings("ignore:.*rows kept")
def test_the_next_load_reads_what_failed(load, tmp_path, monkeypatch):
    write_corpus(tmp_path, 3)
    with monkeypatch.context() as patch:
        fail(patch, tmp_path / "clip1.wav", errno.EIO, 1)
        assert polycorpus.report(load("speech", tmp_path)).reasons == {"unreadable file": 1}
    assert len(load("speech", tmp_path)["train"]) == 3


def test_a_listed_file_that_is_away_may_come_back(tmp_path):
    with pytest.raises(TransientError, match="a.wav: missing file"):
        File("a.wav", str(tmp_path / "a.wav"), 1, "1:1", str(tmp_path / "a.wav")).read_bytes()
