"""`push_to_hub` over an earlier push, with the real clients and the loopback stand-in."""

import fnmatch
import io

import datasets
import pyarrow.parquet as pq
import pytest

from polycorpus import CorpusError
from polycorpus.hub import upload
from polycorpus.hub.card import parse_card
from polycorpus.hub.ownership import split_patterns
from support import dna
from support.command_line import refusal, run

REPO = "me/windows"


@pytest.fixture
def windows(load, tmp_path):
    def build(seed):
        genome = {name: dna.random_bases(64 * 3, seed + number) for number, name in enumerate(("chr1", "chr2"))}
        return load("dna", dna.write_fasta(tmp_path / f"{seed}.fa", genome), window_size=64, test_chroms="chr2")

    return build


def rows_of(data):
    return {split: list(rows["seq"]) for split, rows in data.items()}


def named_rows(files):
    found = {}
    for split, (pattern,) in split_patterns(parse_card(files["README.md"].decode()), "default").items():
        shards = [pq.read_table(io.BytesIO(files[name])) for name in sorted(fnmatch.filter(files, pattern))]
        found[split] = [seq for shard in shards for seq in shard["seq"].to_pylist()]
    return found


@pytest.mark.parametrize("after", [1, 2, 4, 6, 9])
def test_a_large_push_that_is_cut_off_leaves_whole_rows(hub, windows, monkeypatch, after):
    monkeypatch.setattr(upload, "FILES_PER_COMMIT", 4)
    old, new, shards = windows(0), windows(10), {"train": 3, "test": 3}
    old.push_to_hub(REPO, num_shards=shards)
    names, start = set(hub.files(REPO)), len(hub.repos[REPO].commits)
    hub.fail("commit", 500, times=1000, after=after)
    with pytest.raises(CorpusError):
        new.push_to_hub(REPO, num_shards=shards)
    hub.fail("commit", 500, times=0)
    new.push_to_hub(REPO, num_shards=shards)
    for files in list(hub.repos[REPO].commits.values())[start:]:
        assert named_rows(files) in (rows_of(old), rows_of(new))
    assert set(hub.files(REPO)) == names and not any(name.startswith(".polycorpus") for name in names)
    assert rows_of(datasets.load_dataset(REPO)) == rows_of(new)


@pytest.mark.parametrize("way", ["dict", "split", "command"])
def test_a_push_deletes_only_what_polycorpus_wrote(hub, windows, tmp_path, way):
    windows(0).push_to_hub(REPO, num_shards={"train": 2, "test": 1}, private=True)
    theirs = dict.fromkeys(["data/notes.txt", "data/train-more.parquet", "data/x-00000-of-00001.parquet"], b"mine")
    hub.add(REPO, hub.files(REPO) | theirs)
    new = windows(10)
    if way == "command":
        run("push", "dna", tmp_path / "10.fa", REPO, "--window-size=64", "--test-chroms=chr2")
    else:
        (new if way == "dict" else new["train"]).push_to_hub(REPO)
    ours = {f"data/{split}-00000-of-00001.parquet" for split in new}
    assert set(hub.files(REPO)) == {".gitattributes", "README.md", *theirs, *ours}
    assert rows_of(datasets.load_dataset(REPO)) == rows_of(new) | (
        {"test": rows_of(windows(0))["test"]} if way == "split" else {}
    )


def test_rows_that_datasets_pushed_are_replaced_by_the_method_and_not_by_the_command(hub, windows, tmp_path):
    datasets.Dataset.from_dict({"seq": ["A"]}).push_to_hub(REPO, private=True)
    new, before = windows(0), hub.files(REPO)
    assert "will not replace" in refusal("push", "dna", tmp_path / "0.fa", REPO, "--window-size=64")
    assert hub.files(REPO) == before
    new.push_to_hub(REPO)
    assert rows_of(datasets.load_dataset(REPO)) == rows_of(new)


def test_selected_rows_arrive_in_their_order_and_a_failed_commit_is_tried_again(hub, windows):
    rows = windows(0)["train"].select([2, 0, 2])
    hub.fail("commit", 500, times=2)
    rows.push_to_hub(REPO, "some", split="dev", data_dir="parts", set_default=True, num_shards=2)
    assert rows_of(datasets.load_dataset(REPO)) == {"dev": list(rows["seq"])}
    assert "parts/dev-00001-of-00002.parquet" in hub.files(REPO)
    assert parse_card(hub.files(REPO)["README.md"].decode()).data["configs"][0]["default"] is True


def test_a_large_pull_request_is_one_pull_request(hub, windows, monkeypatch):
    monkeypatch.setattr(upload, "FILES_PER_COMMIT", 2)
    data = windows(0)
    assert data.push_to_hub(REPO, create_pr=True, num_shards={"train": 3, "test": 3}).pr_revision == "refs/pr/1"
    assert named_rows(hub.files(REPO, "refs/pr/1")) == rows_of(data)
    assert set(hub.files(REPO)) == {".gitattributes"}


def test_a_split_with_other_features_than_the_rest_is_refused(hub, windows):
    data = windows(0)
    data.push_to_hub(REPO)
    before = hub.files(REPO)
    with pytest.raises(CorpusError, match="other splits"):
        data["test"].remove_columns("chrom").push_to_hub(REPO)
    assert hub.files(REPO) == before
