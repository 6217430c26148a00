"""Finding files: globs, archives, odd names, remote folders. The audio is synthetic."""

import gc
import io
import itertools
import posixpath
import shutil
import tarfile
import unicodedata
import zipfile

import fsspec
import pytest
from PIL import Image

import polycorpus
from polycorpus import CorpusError
from polycorpus.builders.corpus.file import format_suffix
from support.speech import noise, samples_of, write_clip, write_corpus, write_jsonl

pytestmark = pytest.mark.filterwarnings("ignore:.*rows kept")


def skips(data):
    return [(skip.source, skip.reason) for skip in polycorpus.report(data).skipped]


def test_data_files_as_a_file_a_glob_and_a_dict(load, tmp_path):
    write_corpus(tmp_path / "[a]", 1)
    write_corpus(tmp_path / "b", 2, first_seed=1)
    assert len(load("speech", data_files=str(tmp_path / "[a]/metadata.csv"))["train"]) == 1
    assert len(load("speech", data_files=str(tmp_path / "[a]/*.csv"))["train"]) == 1
    assert load("speech", data_files=str(tmp_path / "**/*.csv"))["train"]["source"][0] == "[a]/clip0.wav"
    data = load("speech", tmp_path, data_files={"train": ["b/*"], "dev": tmp_path / "[a]"})
    assert {name: rows["split"][:] for name, rows in data.items()} == {"train": ["train"] * 2, "dev": ["dev"]}


@pytest.mark.slow
@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("options", [{"num_proc": 2}, {"streaming": True}])
def test_archives_read_as_folders(format, options, load, tmp_path):
    folder = write_corpus(tmp_path / "plain/calls", 9)
    (tmp_path / "packed").mkdir()
    archive = shutil.make_archive(tmp_path / "packed/calls", format, folder.parent)
    expected = [row["audios"] for row in load("speech", folder)["train"]]
    for where in ({"data_dir": archive}, {"data_files": archive}, {"data_dir": tmp_path / "packed"}):
        assert [row["audios"] for row in load("speech", **where, **options)["train"]] == expected


def test_a_replaced_archive_gives_fresh_rows(load, tmp_path):
    for count in (2, 3):
        archive = shutil.make_archive(tmp_path / "calls", "zip", write_corpus(tmp_path / str(count), count))
        assert len(load("speech", archive)["train"]) == count


def test_an_archive_beside_its_unpacked_folder_is_not_read_twice(load, tmp_path):
    shutil.make_archive(tmp_path / "calls", "zip", write_corpus(tmp_path / "calls", 2))
    (tmp_path / "broken.zip").write_bytes(b"PK nothing")
    data = load("speech", tmp_path)
    assert len(data["train"]) == 2
    assert skips(data) == [("broken.zip", "unreadable file"), ("calls.zip", "archive beside a folder of its name")]


def test_tar_members_are_never_written_under_their_own_names(load, tmp_path):
    folder = write_corpus(tmp_path / "calls", 1)
    with tarfile.open(tmp_path / "calls.tar", "w") as archive:
        for path in folder.iterdir():
            archive.add(path, f"../../../../{path.name}")
    cache = tmp_path / "deep/er/cache"
    assert len(load("speech", tmp_path / "calls.tar", cache_dir=str(cache))["train"]) == 1
    assert list(tmp_path.rglob("*.wav")) == [folder / "clip0.wav"]


def test_many_archives_named_in_any_order_are_each_indexed_once(load, tmp_path, monkeypatch):
    picture = io.BytesIO()
    Image.new("RGB", (12, 12)).save(picture, "PNG")
    names = [[f"images/{shard}-{number}.png" for shard in range(40)] for number in range(5)]
    for shard, members in enumerate(zip(*names, strict=True)):
        with zipfile.ZipFile(tmp_path / f"{shard}.zip", "w") as archive:
            for name in members:
                archive.writestr(name, picture.getvalue())
    write_jsonl(tmp_path / "list.jsonl", [{"image": name, "caption": "black"} for row in names for name in row])
    opened, open_zip = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda file: opened.append(1) or open_zip(file))
    assert len(load("vision", tmp_path)["train"]) == 200
    assert len(opened) == 2 * 40  # to list, and to read


def test_references_resolve_beside_the_manifest_then_in_its_parents(load, tmp_path):
    root = tmp_path / "corpus"
    for seed, name in enumerate(["lists/a.wav", "a.wav", "wavs/b.wav", unicodedata.normalize("NFD", "é.wav")]):
        write_clip(root / name, seed)
    write_clip(tmp_path / "above.wav")
    references = ["a.wav", "wavs\\b.wav", "WAVS/B.WAV", "./é.wav", "above.wav"]
    write_jsonl(root / "lists/list.jsonl", [{"audio": reference, "text": "hi"} for reference in references])
    data = load("speech", root)
    for row, seed in zip(data["train"], [0, 2, 2, 3], strict=True):
        assert (samples_of(row["audios"][0]) == noise(seed)).all()
    assert skips(data) == [("above.wav", "missing file")]


def test_a_folder_that_links_to_itself_is_read_once(load, tmp_path):
    (write_corpus(tmp_path, 2) / "again").symlink_to(tmp_path)
    assert len(load("speech", tmp_path)["train"]) == 2


def test_a_remote_manifest_cannot_reach_local_files(load, tmp_path):
    private = write_clip(tmp_path / "private.wav")
    references = ["wavs/a.wav", str(private), f"file://{private}", f"../../../..{private}", f"local://{private}"]
    write_jsonl(tmp_path / "list.jsonl", [{"audio": reference, "text": "hi"} for reference in references])
    remote = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(
        {f"{remote}/list.jsonl": (tmp_path / "list.jsonl").read_bytes(), f"{remote}/wavs/a.wav": private.read_bytes()}
    )
    data = load("speech", remote)
    assert data["train"]["source"] == ["wavs/a.wav"] and len(skips(data)) == 4


def test_a_dataset_repository_keeps_its_splits_and_configurations(load, tmp_path):
    rows = load("speech", write_corpus(tmp_path / "calls", 3))["train"]
    rows.select([0, 1]).to_parquet(tmp_path / "repo/en/one.parquet")
    rows.select([2]).to_parquet(tmp_path / "repo/en/two.parquet")
    files = "  - {split: train, path: en/one.parquet}\n  - {split: test, path: en/two.parquet}"
    (tmp_path / "repo/README.md").write_text(f"---\nconfigs:\n- config_name: en\n  data_files:\n{files}\n---\n")
    data = load("speech", repo_id=str(tmp_path / "repo"), repo_config="en")
    assert {name: each["id"][:] for name, each in data.items()} == {"train": ["clip0", "clip1"], "test": ["clip2"]}
    with pytest.raises(CorpusError, match="no configuration 'de'"):
        load("speech", repo_id=str(tmp_path / "repo"), repo_config="de")


def test_a_suffix_is_that_of_splitext():
    for parts in itertools.product(["", "a", ".", "/", ".WAV", ".gz"], repeat=4):
        rest, last = posixpath.splitext("".join(parts).lower())
        assert format_suffix("".join(parts)) == (posixpath.splitext(rest)[1] if last == ".gz" else last), parts


@pytest.mark.parametrize("is_on", [True, False])
def test_a_load_leaves_the_garbage_collector_as_it_was(load, tmp_path, is_on):
    write_corpus(tmp_path / "good", 1)
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/metadata.csv").write_text("a,b\n1,2\n")
    (gc.enable if is_on else gc.disable)()
    try:
        load("speech", tmp_path / "good")
        for folder in ("absent", "bad"):  # one fails as it is listed, the other as its layout is told
            with pytest.raises(CorpusError):
                load("speech", tmp_path / folder)
        assert gc.isenabled() == is_on
    finally:
        gc.enable()
