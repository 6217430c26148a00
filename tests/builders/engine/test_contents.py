"""Files that change, or only seem to, between loads. The corpora are synthetic."""

import io
import os
import shutil
import tarfile
import zipfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from polycorpus import CorpusError
from polycorpus.builders.corpus import stamps
from polycorpus.builders.engine import contents
from support import dna, speech

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


@pytest.fixture
def load(load, tmp_path):
    return partial(load, cache_dir=str(tmp_path / "cache"))


@pytest.fixture
def hashed(monkeypatch):
    """The names of the files that are read for their hash alone."""
    names, stock = [], stamps.read_hash
    monkeypatch.setattr(stamps, "read_hash", lambda path: (names.append(Path(path).name), stock(path))[1])
    return names


def write(path, content):
    """With the same modification time on each call, as a reproducible archive unpacks."""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (1e9, 1e9))


def table(base):
    return f"sequence,label\n{base * 40},1\n".encode()


def packed(name, content):
    stream = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(zipfile.ZipInfo("rows.csv"), content)
    elif name.endswith(".tar"):
        with tarfile.open(fileobj=stream, mode="w") as archive:
            entry = tarfile.TarInfo("rows.csv")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue() or content


@pytest.fixture(params=["rows.csv", "rows.zip", "rows.tar", "clip", "clip outside", "genome"])
def corpus(request, load, tmp_path):
    """A file, two contents for it of one size, and a load that returns the rows and what they took from the file."""
    folder, name = tmp_path / "corpus", request.param
    if name.startswith("rows"):
        path, versions = folder / name, [packed(name, table(base)) for base in "AC"]
        kind, column, options = "dna", "seq", {}
    elif name == "genome":
        path, versions = tmp_path / "genome.fa", [f">1\n{base * 99}G{base * 99}\n".encode() for base in "AC"]
        write(folder / "calls.csv", b"chrom,pos,ref,alt\n1,100,G,T\n")
        kind, column, options = "variants", "seq", {"genome": str(path), "window_size": 8}
    else:
        path = tmp_path / ("corpus" if name == "clip" else "elsewhere") / "a.wav"
        versions = [speech.write_clip(tmp_path / "source.wav", seed).read_bytes() for seed in (0, 1)]
        write(folder / "m.csv", f"file_name,text\n{path},Hello\n".encode())
        kind, column, options = "speech", "audios", {}

    def loaded(**more):
        rows = load(kind, folder, split="train", **options, **more)
        return rows, next(iter(rows))[column]

    assert len(versions[0]) == len(versions[1])
    return SimpleNamespace(path=path, versions=versions, load=loaded)


def test_other_content_with_the_same_size_and_time_is_noticed(corpus, tmp_path):
    write(corpus.path, corpus.versions[0])
    first, old = corpus.load()
    write(corpus.path, corpus.versions[1])
    second, new = corpus.load()
    assert old != new == corpus.load(cache_dir=str(tmp_path / "fresh"))[1] == corpus.load(streaming=True)[1]
    write(corpus.path, corpus.versions[0])
    assert corpus.load()[0].cache_files == first.cache_files != second.cache_files


def test_a_touch_or_a_copy_builds_nothing_and_is_hashed_once(corpus, tmp_path, hashed):
    write(corpus.path, corpus.versions[0])
    first, _ = corpus.load()
    for disturb in (Path.touch, lambda path: shutil.copy(path, tmp_path / "copy").replace(path)):
        disturb(corpus.path)
        again, _ = corpus.load()
        assert (again.cache_files, again._fingerprint) == (first.cache_files, first._fingerprint)
    hashed.clear()
    corpus.load()
    assert not hashed
    assert len(list(tmp_path.glob("cache/polycorpus/unpacked/*/"))) <= 1


def test_other_rows_in_a_cleared_cache_have_another_fingerprint(load, tmp_path):
    fingerprints = set()
    for base in "AC":
        write(tmp_path / "corpus/rows.csv", table(base))
        fingerprints.add(load("dna", tmp_path / "corpus")["train"]._fingerprint)
        shutil.rmtree(tmp_path / "cache")
    assert len(fingerprints) == 2


@pytest.mark.parametrize(
    ("tick", "now"), [(4 * 10**6, 10**18 + 4_100_000), (10**9, 10**18 + 10**8), (2 * 10**9, 10**18)]
)
def test_a_write_straight_after_a_stamp_gives_another_stamp(monkeypatch, tmp_path, tick, now):
    """On a file system whose clock moves in ticks."""
    clock, file = SimpleNamespace(now=now), SimpleNamespace(st_mode=0o100644, st_size=1, st_mtime_ns=0, st_ino=1)

    def sleep(seconds):
        clock.now += round(seconds * 1e9)

    monkeypatch.setattr(stamps, "time", SimpleNamespace(time_ns=lambda: clock.now, sleep=sleep))
    monkeypatch.setattr(stamps, "os", SimpleNamespace(stat=lambda path: file))
    seen = set()
    for _ in range(2):
        file.st_ctime_ns = clock.now - clock.now % tick
        seen.add(stamps.local_stamp("any"))
    assert len(seen) == 2


@pytest.mark.slow
def test_media_is_read_once_by_a_build_and_not_hashed_for_a_stream(load, tmp_path, hashed):
    folder = speech.write_corpus(tmp_path / "calls", 4)
    next(iter(load("speech", folder, streaming=True)["train"]))
    load("speech", folder, num_proc=2)
    assert set(hashed) == {"metadata.csv"}


def test_a_large_file_is_hashed_once_for_all_builds(load, tmp_path, hashed, monkeypatch):
    monkeypatch.setattr(stamps, "_REMEMBERED_BYTES", 0)
    genome = dna.write_fasta(tmp_path / "genome.fa", {"chr1": dna.random_bases(256)})
    for size in (32, 64):
        load("dna", genome, window_size=size)
    assert hashed == ["genome.fa"]


def test_a_build_with_a_limit_does_not_hash_the_corpus_and_is_never_stale(load, tmp_path, hashed, monkeypatch):
    monkeypatch.setattr(contents, "_SPARE_BYTES", 0)
    for base in "AC":
        write(tmp_path / "corpus/rows.csv", table(base))
        assert load("dna", tmp_path / "corpus", limit=1)["train"][0]["seq"] == base * 40
        assert base == "C" or not hashed


def test_a_stream_stops_at_a_changed_manifest_but_not_at_a_touch(load, tmp_path):
    write(path := tmp_path / "corpus/rows.csv", table("A"))
    stream = load("dna", path.parent, streaming=True)["train"]
    path.touch()
    assert len(list(stream)) == 1
    write(path, table("C"))
    with pytest.raises(CorpusError, match="^rows.csv changed after the stream"):
        list(stream)
