"""Builds on several devices. Without a GPU the same workers run, each with the CPU for its device."""

import os
import pickle
import threading
import warnings
from functools import partial
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from transformers import WhisperForConditionalGeneration

from polycorpus import ASRProcessor, CorpusError, CorpusProcessor, CorpusWarning, VisionChatProcessor, report
from polycorpus.builders.engine.convert import Job
from polycorpus.builders.engine.devices import pool, worker
from support import speech, vision
from support.speech_recognition import save_tiny_whisper
from support.vision_families import tiny_model, tiny_processor

GPUS = torch.cuda.device_count()


class Nearby(worker.Worker):
    """All of a worker but its process, which takes seconds to start."""

    _turn = threading.Lock()  # here they share the filters for warnings

    def __init__(self, device):
        self.device, self.job, self.is_killed = device, None, False

    def _ask(self, *request):
        with self._turn:
            if self.job is None:
                self.job, *rest = worker._attempt(partial(worker._load, *request))
                return worker.Reply(None, *rest)
            return pickle.loads(worker._packed(worker._attempt(partial(worker._convert, self.job, *request))))

    def kill(self):
        self.is_killed = True

    close = kill


@pytest.fixture
def two_devices(monkeypatch):
    """Call it, and processors count as being on the first of two GPUs. It gives the workers that start."""
    started = []

    def pretend(alone_seconds=0, make=Nearby):
        monkeypatch.setattr(CorpusProcessor, "on_accelerator", lambda self: True)
        monkeypatch.setattr(pool, "visible_devices", lambda models: [torch.device("cpu", 0), torch.device("cpu", 1)])
        monkeypatch.setattr(pool, "_ALONE_SECONDS", alone_seconds)
        monkeypatch.setattr(pool, "Worker", lambda device: started.append(make(device)) or started[-1])
        return started

    threads = torch.get_num_threads()
    yield pretend
    torch.set_num_threads(threads)
    assert all(each.is_killed if type(each) is Nearby else each._process.poll() is not None for each in started)


def with_codec(act):
    """A processor whose codec calls `act` for each clip. Like a script's own class, it cannot be imported."""

    class Codec(speech.ToyCodec):
        def encode(self, samples):
            act()
            return super().encode(samples)

    processor = speech.toy_processor()
    processor.audio_tokenizer = Codec()
    return processor


def contents(data):
    return (
        {name: split.data.table.to_pylist() for name, split in data.items()},
        str(report(data)),
        list(report(data).skipped),
    )


@pytest.mark.slow
def test_a_long_build_goes_on_in_a_worker_for_each_device_with_the_same_rows(load, tmp_path, two_devices, monkeypatch):
    folder, log, parent = speech.write_corpus(tmp_path / "calls", 30), tmp_path / "log", os.getpid()
    sorted(folder.rglob("*.wav"))[20].write_bytes(b"broken")

    def note():
        with log.open("a") as file:
            print(os.getpid(), file=file)
        if os.getpid() != parent:
            print("stdout is not the pipe")
            warnings.warn("from a worker", CorpusWarning, stacklevel=1)

    def threes(job, entries):
        entries = iter(entries)
        return iter(lambda: list(islice(entries, 3)), [])

    options = {"processor": with_codec(note), "validation_fraction": 0.3, "where": lambda record: True}
    with warnings.catch_warnings(action="ignore"):
        alone = contents(load("speech", folder, **options, cache_dir=str(tmp_path / "one")))
    log.unlink()
    monkeypatch.setattr(Job, "chunks", threes)
    monkeypatch.setattr(pool, "time", SimpleNamespace(monotonic=count().__next__))  # a chunk takes a second
    workers = two_devices(alone_seconds=2, make=worker.Worker)
    with pytest.warns(CorpusWarning, match="from a worker"):
        assert contents(load("speech", folder, **options, cache_dir=str(tmp_path / "two"))) == alone
    assert [each.device.index for each in workers] == [0, 1]
    assert set(map(int, log.read_text().split())) == {parent, *(each._process.pid for each in workers)}


def test_a_short_build_and_num_proc_1_start_no_worker(load, tmp_path, two_devices):
    folder, workers = speech.write_corpus(tmp_path / "calls", 3), two_devices(alone_seconds=60)
    assert len(load("speech", folder, processor=speech.toy_processor(), split="train")) == 3
    two_devices(alone_seconds=0)
    again = {"num_proc": 1, "download_mode": "force_redownload", "split": "train"}
    assert len(load("speech", folder, processor=speech.toy_processor(), **again)) == 3
    assert workers == []


def frozen_part(kind, folder, device="cpu"):
    """A corpus, and a processor that runs part of a real model class."""
    if kind == "speech":
        save_tiny_whisper(folder / "model")
        model = WhisperForConditionalGeneration.from_pretrained(folder / "model").to(device)
        silence = torch.zeros(1, 80, 2 * model.config.max_source_positions, device=device)
        model.model.encoder(silence, output_hidden_states=True)  # which leaves transformers' hooks on it
        processor = ASRProcessor.from_pretrained(folder / "model", language="en", frozen=model)
        return speech.write_corpus(folder / "data", 3), processor
    model = tiny_model("llava", stock := tiny_processor("llava")).to(device)
    model.model.vision_tower.requires_grad_(False)
    return vision.write_corpus(folder / "data"), VisionChatProcessor.wrap(stock, frozen=model)


@pytest.mark.parametrize("kind", ["speech", "vision"])
def test_frozen_parts_travel_to_a_worker(load, tmp_path, two_devices, kind):
    folder, processor = frozen_part(kind, tmp_path)
    alone = contents(load(kind, folder, processor=processor, cache_dir=str(tmp_path / "one")))
    workers = two_devices()
    assert contents(load(kind, folder, processor=processor, num_proc=3, cache_dir=str(tmp_path / "two"))) == alone
    assert all(each.job.encoder.processor.stamp() == processor.stamp() for each in workers)
    assert [each.device.index for each in workers] == [0, 1, 0]


def test_a_worker_that_fails_stops_the_build(load, tmp_path, two_devices):
    """One of the two cannot load the job. The other raises in its first chunk."""
    claim = tmp_path / "claim"

    class OnlyOnce:
        def __reduce__(self):
            return Path.mkdir, (claim,)

    def fail(_=OnlyOnce()):  # noqa: B008
        raise ZeroDivisionError("the codec's own")

    workers, processor = two_devices(), with_codec(fail)
    with pytest.warns(CorpusWarning, match="could not start.*FileExistsError"), pytest.raises(Exception) as caught:
        load("speech", speech.write_corpus(tmp_path / "calls", 3), processor=processor)
    assert isinstance(caught.value.__cause__ or caught.value, ZeroDivisionError) and len(workers) == 2


def test_a_worker_that_dies_is_an_error():
    (dead := worker.Worker(torch.device("cpu"))).kill()
    with pytest.raises(CorpusError, match="worker on cpu died"):
        dead.convert(b"").result()
    dead.close()


def test_a_processor_that_cannot_be_copied_builds_in_this_process(load, tmp_path, two_devices):
    two_devices()
    (processor := speech.toy_processor()).audio_tokenizer.lock = threading.Lock()
    with pytest.warns(CorpusWarning, match="cannot be copied to workers"):
        assert len(load("speech", speech.write_corpus(tmp_path / "calls", 3), processor=processor, split="train")) == 3


def test_only_models_on_one_gpu_are_copied(monkeypatch):
    class Weight:
        def __init__(self, device):
            self.device = torch.device(device)

    def devices(*places):
        (model := torch.nn.Module()).parameters = lambda: map(Weight, places)
        return list(map(str, pool.visible_devices([model, "no module"])))

    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 3)
    assert devices("cuda:1", "cpu") == ["cuda:1", "cuda:0", "cuda:2"]
    assert devices("cuda:0", "cuda:1") == devices("cuda:0", "meta") == devices("meta") == devices("cpu") == []


@pytest.mark.skipif(not GPUS, reason="needs a GPU")
@pytest.mark.parametrize("kind", ["speech", "vision"])
def test_every_gpu_gives_the_rows_of_one(load, tmp_path, kind):
    folder, processor = frozen_part(kind, tmp_path, "cuda")
    assert len(pool.visible_devices(processor.models())) == GPUS
    alone = contents(load(kind, folder, processor=processor, num_proc=1, cache_dir=str(tmp_path / "one")))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(worker|num_proc)")
        shared = load(kind, folder, processor=processor, num_proc=max(2, GPUS), cache_dir=str(tmp_path / "all"))
    assert contents(shared) == alone
