import json

import pytest

from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.formats.archives.shards import read_shard
from polycorpus.builders.formats.tables.json_members import read_members
from polycorpus.errors import BadRecord
from support.shards import write_shard

SAMPLES = {f"v1.0/{n}.{suffix}": f"{n} {suffix}".encode() * 300 for n in range(5) for suffix in ("left.jpg", "json")}


def listed(path, suffixes=(".tar", ".jpg", ".json")):
    return Corpus(str(path.parent), suffixes, {}, path.parent / ".cache").add(str(path))


@pytest.mark.parametrize("name", ["000.tar", "part-1.tar.gz"])
def test_a_shard_is_read_in_place_sample_by_sample(tmp_path, name):
    (shard,) = listed(write_shard(tmp_path / name, {"__meta__/x": b"", "v1.0/._0.json": b"", **SAMPLES}))
    samples = list(read_shard(shard))
    assert [len(files) for files in samples] == [2] * 5
    assert {file.member: file.read_bytes() for files in samples for file in files} == SAMPLES
    assert not (tmp_path / ".cache").exists()


@pytest.mark.parametrize(
    ("name", "members", "suffixes"),
    [
        ("photos.tar", SAMPLES, (".tar", ".jpg")),
        ("000.tar", SAMPLES, (".jpg",)),
        ("000.tar", {f"cat.{n}.{suffix}": b"" for n in range(5) for suffix in ("jpg", "txt")}, (".tar", ".jpg")),
        ("000.tar", dict(sorted(SAMPLES.items(), key=lambda item: item[0][-4:])), (".tar", ".jpg")),
        ("000.tar", {f"test/{name}": content for name, content in SAMPLES.items()}, (".tar", ".jpg")),
    ],
)
def test_any_other_tar_is_a_folder(tmp_path, name, members, suffixes):
    assert [file.suffix for file in listed(write_shard(tmp_path / name, members), suffixes)] == [".jpg"] * 5


def test_a_cut_shard_gives_whole_samples_and_then_a_skip(tmp_path):
    whole = write_shard(tmp_path / "000.tar", SAMPLES).read_bytes()
    for size in range(512, whole.rindex(b"json") + 4, 700):
        (tmp_path / "001.tar").write_bytes(whole[:size])
        *samples, last = read_shard(Corpus(str(tmp_path), (".tar",), {}, tmp_path / ".cache").add(str(tmp_path))[1])
        assert (last.source, last.reason) == ("001.tar", "unreadable archive")
        assert all(
            [file.read_bytes() for file in files] == [SAMPLES[each.member] for each in files] for files in samples
        )
        assert all(len(files) == 2 for files in samples)


def test_the_members_of_a_json_object(tmp_path):
    document = {"info": {"a": [1]}, "none": [], "items": [{"id": number} for number in range(100_000)], "last": 3}
    (tmp_path / "a.json").write_text(json.dumps(document, indent=1))
    members = list(read_members(*listed(tmp_path / "a.json")))
    assert [each.value for each in members] == [document["info"], *document["items"], 3]
    assert [each.place for each in members[:2]] == ["a.json#info", "a.json#items/1"]
    (tmp_path / "a.json").write_text('{"items": [1, 2')
    with pytest.raises(BadRecord, match="a.json: broken JSON"):
        list(read_members(*listed(tmp_path / "a.json")))
