"""Builds that survive: kept results, a killed process, a full disk, two builds at once. The data is synthetic."""

import multiprocessing
import os
import resource
import signal
import sqlite3
import tarfile
from contextlib import closing, contextmanager
from itertools import count

import pytest
import torch

from polycorpus import CorpusError, DataCollatorForCSM, MusicProcessor
from polycorpus.errors import CorpusWarning
from support import music
from support.speech import ToyCodec, message, toy_processor, write_clip, write_corpus

FORK = multiprocessing.get_context("fork")


def store_in(cache):
    return cache / "polycorpus/results/results-1.sqlite3"


def table(data):
    return data["train"].data.table


@pytest.fixture
def build(load, tmp_path):
    """`build()`: the rows of a corpus of 12 clips, and how many of them this process encoded."""
    write_corpus(tmp_path / "corpus", 12)

    def run(processor=None, corpus="corpus", cache="cache", **options):
        processor = processor or toy_processor()
        data = load("speech", tmp_path / corpus, processor=processor, cache_dir=str(tmp_path / cache), **options)
        return table(data), processor.audio_tokenizer.calls

    return run


@pytest.mark.parametrize("num_proc", [None, 2])
def test_a_grown_corpus_encodes_only_what_is_new(num_proc, build, tmp_path):
    build(num_proc=num_proc)
    write_corpus(tmp_path / "corpus", 13)
    write_clip(tmp_path / "corpus/clip3.wav", seed=99)
    rows, calls = build()
    assert calls == 2
    assert (rows, 13) == build(cache="fresh")


@pytest.mark.slow
def test_results_follow_content_and_processor(build, tmp_path):
    build()
    write_corpus(tmp_path / "elsewhere", 12, prefix="renamed")
    assert build(corpus="elsewhere", limit=10)[1] == 0
    assert build(toy_processor(seed=1)) == build(toy_processor(seed=1), cache="fresh")
    write_clip(tmp_path / "corpus/clip0.wav", seed=0, seconds=0.05, rate=16000)  # the same samples at another rate
    assert build()[1] == 1


def test_only_a_cached_build_uses_the_store(build, load, tmp_path):
    processor = toy_processor()
    stream = load("speech", tmp_path / "corpus", processor=processor, streaming=True, cache_dir=str(tmp_path / "cache"))
    assert len(list(stream["train"])) == 12
    assert not store_in(tmp_path / "cache").exists()
    build(processor)
    before, processor.audio_tokenizer.calls = store_in(tmp_path / "cache").read_bytes(), 0
    processor([message(0, "hello")], audios=[torch.ones(800)])
    DataCollatorForCSM(processor)([load("speech", tmp_path / "corpus")["train"][0]])
    assert processor.audio_tokenizer.calls == 2
    assert store_in(tmp_path / "cache").read_bytes() == before


@pytest.mark.parametrize("num_proc", [None, 2])
def test_a_killed_build_goes_on_from_there(num_proc, build, monkeypatch, tmp_path):
    def killed_at_the_fourth_clip():
        me, pad, calls = os.getpid(), torch.nn.functional.pad, count()

        def pad_or_kill(*arguments):
            if next(calls) == 3:
                os.kill(me, signal.SIGKILL)
                signal.pause()  # a worker must end by itself, or it holds the cache's lock
            return pad(*arguments)

        # The codec pads each clip once. Its own code is part of its results' key, and so must stay as it is.
        monkeypatch.setattr(torch.nn.functional, "pad", pad_or_kill)
        build(num_proc=num_proc)

    process = FORK.Process(target=killed_at_the_fourth_clip)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert list((tmp_path / "cache").rglob("*.incomplete"))
    rows, calls = build()
    assert calls == 9 if num_proc is None else 6 <= calls <= 9, calls
    assert rows == build(cache="fresh")[0]
    assert not list((tmp_path / "cache").rglob("*.incomplete"))


@contextmanager
def files_no_larger_than(size):
    """As on a full disk, a write past `size` fails, wherever it comes from."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
@pytest.mark.parametrize("num_proc", [None, 2])
def test_a_full_disk_stops_the_build_and_the_next_goes_on(num_proc, build, tmp_path):
    write_corpus(tmp_path / "corpus", 60)
    with pytest.raises(CorpusError, match="No space left.*polycorpus cache"), files_no_larger_than(40_000):
        build(num_proc=num_proc)
    with closing(sqlite3.connect(store_in(tmp_path / "cache"))) as database:
        (kept,) = database.execute("SELECT count(*) FROM results").fetchone()
    assert 10 < kept < 60
    assert build() == (build(cache="fresh")[0], 60 - kept)


@pytest.mark.parametrize("corpus", ["corpus", "corpus.tar"])
def test_a_full_disk_is_never_a_skip(corpus, load, tmp_path):
    write_corpus(tmp_path / "corpus", 6)
    write_clip(tmp_path / "corpus/clip5.wav", seconds=5)
    with tarfile.open(tmp_path / "corpus.tar", "w") as archive:
        archive.add(tmp_path / "corpus", ".")
    with pytest.raises(CorpusError, match="No space left"), files_no_larger_than(40_000):
        load("speech", tmp_path / corpus)
    assert len(load("speech", tmp_path / corpus)["train"]) == 6


@pytest.mark.slow
def test_builds_at_once(build, tmp_path):
    """Two have one cache key, and the third shares only the store."""
    write_corpus(tmp_path / "corpus", 80)
    expected, start = build(cache="fresh")[0], FORK.Barrier(3)

    def run(limit):
        start.wait()
        assert build(limit=limit)[0] == expected.slice(0, limit)

    processes = [FORK.Process(target=run, args=(limit,)) for limit in (80, 80, 70)]
    for step in ("start", "join"):
        for process in processes:
            getattr(process, step)()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert build() == (expected, 0)


def test_a_damaged_store_is_never_served(build, tmp_path):
    expected, store = build()[0], store_in(tmp_path / "cache")
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE results SET value = zeroblob(length(value)) WHERE rowid <= 2")
    assert build(seed=1) == (expected, 2)
    store.write_bytes(b"not a database" * 1000)
    with pytest.warns(CorpusWarning, match="damaged"):
        assert build(seed=2) == (expected, 12)
    assert build(seed=3) == (expected, 0)


def test_a_store_that_cannot_be_opened_costs_only_time(build, tmp_path):
    store_in(tmp_path / "cache").mkdir(parents=True)
    with pytest.warns(CorpusWarning, match="Cannot use") as caught:
        assert build() == build(cache="fresh")
    assert len(caught) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_latents_are_kept_apart_from_captions(dtype, load, tmp_path):
    pytest.importorskip("diffusers")
    from polycorpus.scripts.demos.music import tiny_acestep

    pipeline, runs = tiny_acestep().to(dtype=dtype), []
    pipeline.vae.encoder.register_forward_hook(lambda *_: runs.append("sound"))
    pipeline.condition_encoder.register_forward_hook(lambda *_: runs.append("text"))
    processor = MusicProcessor.from_acestep(pipeline, min_duration=0)
    load("music", music.write_dataset(tmp_path / "songs", [{"caption": each} for each in "abc"]), processor=processor)
    runs.clear()
    music.write_dataset(tmp_path / "songs", [{"caption": each} for each in "aXcd"])
    grown = load("music", tmp_path / "songs", processor=processor)
    assert runs == ["text", "sound", "text"]
    assert table(grown) == table(
        load("music", tmp_path / "songs", processor=processor, cache_dir=str(tmp_path / "new"))
    )


def test_workers_and_a_gpu(build, monkeypatch):
    """No GPU is used: one processor says that it is on one, and the other fails as CUDA does after a fork."""

    def encode(codec, samples):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")

    declared = toy_processor()
    monkeypatch.setattr("polycorpus.processors.base.device_of", lambda model: torch.device("cuda"))
    with pytest.warns(CorpusWarning, match="num_proc has no effect"):  # its weights name no device to copy it to
        build(declared, num_proc=2)
    monkeypatch.undo()
    monkeypatch.setattr(ToyCodec, "encode", encode)
    with pytest.raises(CorpusError, match="Leave out num_proc"):
        build(cache="fresh", num_proc=2)
