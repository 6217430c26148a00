"""Large pushes and the Hub's rate limit, with the real clients and the loopback stand-in."""

import fnmatch
import io

import datasets
import pyarrow.parquet as pq
import pytest

from polycorpus.hub import upload
from polycorpus.hub.card import parse_card
from support import dna
from support.command_line import refusal, run, run_json

REPO = "me/windows"


@pytest.fixture
def push(tmp_path):
    """The arguments that push so many random windows, a shard for each, and those windows."""

    def arguments(count, seed):
        bases = dna.random_bases(64 * count, seed)
        dna.write_fasta(path := tmp_path / f"{count}-{seed}.fa", {"chr1": bases})
        windows = [bases[start : start + 64] for start in range(0, len(bases), 64)]
        return ("push", "dna", path, REPO, "--window-size=64", "--max-shard-size=1"), windows

    return arguments


@pytest.fixture
def small_commits(monkeypatch):
    monkeypatch.setattr(upload, "FILES_PER_COMMIT", 3)


def matching(files, pattern):
    shards = [files[name] for name in sorted(fnmatch.filter(files, pattern))]
    return [seq for shard in shards for seq in pq.read_table(io.BytesIO(shard))["seq"].to_pylist()]


def history(hub):
    """The rows that the card names, at each commit that has one."""
    cards = [(files, files["README.md"].decode()) for files in hub.repos[REPO].commits.values() if "README.md" in files]
    return [matching(files, parse_card(card).data["configs"][0]["data_files"][0]["path"]) for files, card in cards]


def names(count):
    return {".gitattributes", "README.md", *(f"data/train-{n:05d}-of-{count:05d}.parquet" for n in range(count))}


@pytest.mark.slow
def test_a_large_push_is_in_small_commits_and_ends_in_the_usual_layout(hub, push):
    arguments, windows = push(70, 0)
    assert run_json(*arguments)["commit"] == hub.repos[REPO].branches["main"]
    assert max(hub.commit_sizes) == 50
    assert hub.requests.count("upload") == 70
    assert set(hub.files(REPO)) == names(70)
    assert b"path: data/train-*\n" in hub.files(REPO)["README.md"]
    assert all(rows == windows for rows in history(hub))
    hub.requests.clear()
    run(*arguments)
    assert "commit" not in hub.requests


@pytest.mark.slow
@pytest.mark.parametrize("count", [4, 5])  # with 4, the new shards have the names of the old
def test_real_readers_get_the_old_rows_or_the_new_at_every_commit(hub, push, load, small_commits, count):
    (first, old), (second, new) = push(4, 0), push(count, 1)
    run(*first)
    start = len(hub.repos[REPO].commits) - 1
    run(*second)
    commits = list(hub.repos[REPO].commits)[start:]
    seen = [list(datasets.load_dataset(REPO, revision=sha, split="train")["seq"]) for sha in commits]
    assert seen == [old] * 3 + [new] * (len(commits) - 3)
    assert list(load("dna", repo_id=REPO, revision=commits[4], window_size=64)["train"]["seq"]) == new
    for sha in commits:
        by_glob = set(matching(hub.files(REPO, sha), "data/train-*"))
        assert by_glob <= set(old) or by_glob <= set(new)


@pytest.mark.slow
@pytest.mark.parametrize("after", [1, 2, 3, 4, 6, 7, 8])
def test_a_push_that_is_cut_off_leaves_whole_rows_and_the_next_tidies_up(hub, push, small_commits, after):
    (first, old), (second, new) = push(4, 0), push(4, 1)
    third, last = (second, new) if after % 2 else push(4, 2)
    run(*first)
    hub.fail("commit", 500, times=1000, after=after)
    assert "500" in refusal(*second)
    hub.fail("commit", 500, times=0)
    run(*third)
    assert all(rows in (old, new, last) for rows in history(hub))
    assert history(hub)[-1] == last
    assert set(hub.files(REPO)) == names(4)


def test_lost_answers_do_not_end_a_large_push(hub, push, small_commits):
    arguments, windows = push(4, 0)
    hub.fail("commit", 500, times=3, after=2, served=True)
    run(*arguments)
    assert all(rows == windows for rows in history(hub))
    assert set(hub.files(REPO)) == names(4)


@pytest.mark.slow
def test_the_processor_changes_in_the_same_commit_as_the_rows(hub, push, small_commits):
    run(*push(4, 0)[0])
    run(*push(4, 1)[0], "--processor=default")
    for files in hub.repos[REPO].commits.values():
        assert ("processor/polycorpus_processor.json" in files) == (b"input_ids" in files.get("README.md", b""))


@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [
        (429, {"RateLimit": '"api";r=0;t=120', "RateLimit-Policy": '"fixed window";"api";q=500;w=300'}, 121),
        (429, {"RateLimit": '"api";r=400;t=120', "Retry-After": "900"}, 900),
        (500, {"RateLimit": '"api";r=400;t=120'}, 1),
    ],
)
@pytest.mark.parametrize("route", ["info", "commit"])
def test_the_hub_is_given_the_time_that_it_asks_for(hub, push, route, status, headers, wait):
    hub.fail(route, status, headers=headers)
    run(*push(1, 0)[0])
    assert hub.waits == [wait]


def test_a_wait_of_hours_is_told_and_not_sat_out(hub, push):
    hub.fail("commit", 429, headers={"RateLimit": '"api";r=0;t=86399'})
    assert "a wait of 86400 s" in refusal(*push(1, 0)[0])
    assert hub.waits == []
