"""Damage to the cache, files that change under a build, and records that fail for now. The corpora are synthetic."""

import os
import shutil
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest

from polycorpus import CorpusError, report
from polycorpus.builders.corpus.file import File
from polycorpus.builders.engine import writer
from support import dna, speech, vision

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


@pytest.fixture
def load(load, tmp_path):
    return partial(load, cache_dir=str(tmp_path / "cache"))


def builds(tmp_path):
    return list((tmp_path / "cache").rglob("*.arrow"))


def cut_at_a_batch(path):
    with pa.OSFile(str(path)) as file:
        pa.ipc.open_stream(file).read_next_batch()
        os.truncate(path, file.tell())


def alter(path):
    """One bit, with the size and the modification time as they were."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 2
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


HARMS = {
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: path.write_bytes(b""),
    "other JSON": lambda path: path.write_text("{}"),
    "altered": alter,
    "deleted": Path.unlink,
}


@pytest.mark.parametrize("mode", [None, "force_redownload"])
@pytest.mark.parametrize("name", ["*.arrow", "reads.json", "dataset_info.json", "skips-*", "seal.json", "outside.json"])
def test_a_damaged_build_is_made_anew(load, tmp_path, monkeypatch, name, mode):
    monkeypatch.setattr(writer, "_BATCH_PIECES", 1)
    folder = speech.write_corpus(tmp_path / "calls", 20)
    (folder / "clip3.wav").unlink()
    first = load("speech", folder)["train"]
    rows, skipped = list(first), report(first).skipped
    harms = [*HARMS.values(), *([cut_at_a_batch] if name == "*.arrow" else [])]
    for harm in harms[:2] if mode else harms:
        harm(path := next((tmp_path / "cache").rglob(name)))
        again = load("speech", folder, download_mode=mode)["train"]
        assert (list(again), report(again).skipped) == (rows, skipped)
        assert not path.exists() or path.stat().st_size
        assert len(builds(tmp_path)) == 1


def test_a_copied_cache_is_served_and_a_forced_build_adds_no_copy(load, tmp_path):
    folder = speech.write_corpus(tmp_path / "calls", 2)
    load("speech", folder)
    shutil.copytree(tmp_path / "cache", tmp_path / "copy", copy_function=shutil.copy)
    (arrow,) = (tmp_path / "copy").rglob("*.arrow")
    written = arrow.stat().st_mtime_ns
    assert load("speech", folder, cache_dir=str(tmp_path / "copy"))["train"].cache_files == [{"filename": str(arrow)}]
    assert arrow.stat().st_mtime_ns == written
    load("speech", folder, cache_dir=str(tmp_path / "copy"), download_mode="force_redownload")
    assert list((tmp_path / "copy").rglob("*.arrow")) == [arrow]
    assert arrow.stat().st_mtime_ns > written


@pytest.mark.parametrize("name", ["bases", "index.json"])
def test_a_damaged_copy_of_a_genome_is_made_anew(load, tmp_path, name):
    genome = dna.write_fasta(tmp_path / "genome.fa", {"chr1": "ACGT" * 100})
    calls = dna.write_vcf(tmp_path / "calls.vcf", [(1, 201, "A", "C")])
    rows = list(load("variants", calls, genome=str(genome))["train"])
    for harm in HARMS.values():
        harm(next((tmp_path / "cache/polycorpus/genomes").rglob(name)))
        assert list(load("variants", calls, genome=str(genome), download_mode="force_redownload")["train"]) == rows


def test_loads_at_the_same_time_share_one_build(load, tmp_path):
    folder = speech.write_corpus(tmp_path / "calls", 4)
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(lambda _: load("speech", folder)["train"], range(4)))
    assert [each.cache_files for each in loaded] == [[{"filename": str(*builds(tmp_path))}]] * 4


@pytest.fixture
def meanwhile(monkeypatch):
    """Has something happen once, as the build opens its first clip."""

    def arrange(event):
        stock, events = File.open, [event]

        def opening(file):
            if file.suffix == ".wav" and events:
                events.pop()()
            return stock(file)

        monkeypatch.setattr(File, "open", opening)

    return arrange


def manifest(word, clip="a.wav"):
    return "file_name,text\n" + f"{clip},{word} line\n" * 40


def texts(data):
    return {messages[0]["content"][0]["text"].rpartition(" ")[0] for messages in data["train"]["messages"]}


@pytest.mark.parametrize("on_error", ["skip", "raise"])
@pytest.mark.parametrize("changed", ["m.csv", "a.wav", "../elsewhere/a.wav"])
def test_a_file_saved_during_a_build_stops_it(load, tmp_path, meanwhile, changed, on_error):
    clip = "a.wav" if changed == "m.csv" else changed
    (folder := tmp_path / "calls").mkdir()
    (tmp_path / "elsewhere").mkdir()
    speech.write_clip(folder / clip)
    (folder / "m.csv").write_text(manifest("old", clip))
    if changed == "m.csv":
        meanwhile(lambda: (folder / "m.csv").write_text(manifest("a new")))
    else:
        meanwhile(lambda: speech.write_clip(folder / clip, seed=5))
    with pytest.raises(CorpusError, match=f"^{Path(changed).name} changed during the build"):
        load("speech", folder, on_error=on_error)
    assert not builds(tmp_path)
    assert texts(load("speech", folder, on_error=on_error)) == {"a new" if changed == "m.csv" else "old"}


def test_a_file_that_is_away_for_a_while_is_skipped_for_that_while(load, tmp_path, meanwhile):
    folder = speech.write_corpus(tmp_path / "calls", 20)
    meanwhile(lambda: (folder / "clip19.wav").rename(tmp_path / "away"))
    assert report(load("speech", folder)).reasons == {"missing file": 1}
    (tmp_path / "away").rename(folder / "clip19.wav")
    assert load("speech", folder).num_rows == {"train": 20}


@pytest.mark.parametrize("name", ["calls.zip", "calls.tar"])
def test_an_archive_saved_during_a_build_stops_it(load, tmp_path, meanwhile, name):
    folder = speech.write_corpus(tmp_path / "calls", 2)
    with (zipfile.ZipFile if name.endswith("zip") else tarfile.open)(tmp_path / name, "w") as archive:
        for path in folder.iterdir():
            (archive.write if name.endswith("zip") else archive.add)(path, f"inner/{path.name}")
    meanwhile(lambda: os.utime(tmp_path / name, (1, 1)))
    with pytest.raises(CorpusError, match=f"^{name} changed"):
        load("speech", tmp_path / name)
    assert load("speech", tmp_path / name).num_rows == {"train": 2}


def test_a_remote_manifest_saved_during_a_build_stops_it(load, tmp_path, meanwhile):
    remote, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    speech.write_clip(tmp_path / "a.wav")
    remote.pipe({f"{url}/a.wav": (tmp_path / "a.wav").read_bytes(), f"{url}/m.csv": manifest("old").encode()})
    meanwhile(lambda: remote.pipe(f"{url}/m.csv", manifest("a new").encode()))
    with pytest.raises(CorpusError, match="^m.csv changed"):
        load("speech", url)
    assert texts(load("speech", url)) == {"a new"}


@pytest.mark.slow
def test_a_dead_url_is_tried_alone_and_adds_no_build_until_it_answers(load, tmp_path):
    picture, dead = vision.encoded(vision.picture()), {"/17.png"}
    vision.write_records(tmp_path / "data", [vision.record(f"{number}.png") for number in range(20)])
    with vision.web_server(lambda path, _: (503, b"") if path in dead else (200, picture)) as (address, asked):
        again = partial(load, "vision", tmp_path / "data", image_base_url=address, retry_attempts=1)
        first = again()["train"]
        shutil.rmtree(tmp_path / "cache/polycorpus/downloads")  # a whole build would now ask for them all
        asked.clear()
        assert [again()["train"].cache_files for _ in range(3)] == [first.cache_files] * 3
        assert (asked, len(first), len(builds(tmp_path))) == (["/17.png"] * 3, 19, 1)
        dead.clear()
        assert [len(again()["train"]) for _ in range(2)] == [20, 20]
    assert len(builds(tmp_path)) == 2
    assert len(first.to_list()) == 19


def test_a_url_that_answers_now_and_then_adds_no_equal_build(load, tmp_path):
    vision.write_records(tmp_path / "data", [vision.record("a.png"), vision.record(None, "Hi")])
    with vision.web_server(lambda _, before: (404 if before % 2 else 503, b"")) as (address, asked):
        for _ in range(3):
            load("vision", tmp_path / "data", image_base_url=address, retry_attempts=1)
    assert (len(asked), len(builds(tmp_path))) == (5, 1)
