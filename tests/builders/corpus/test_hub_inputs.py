"""Corpora on the Hub, which here is the loopback stand-in."""

import io
import zipfile

import pytest

import polycorpus
from polycorpus import CorpusError
from support import dna, midi, speech
from support.command_line import run_json
from support.hub import TOKEN


@pytest.fixture
def calls(hub, tmp_path):
    """More files than one page of a listing holds."""
    folder = speech.write_corpus(tmp_path / "calls", 22)
    hub.add("me/calls", folder, private=True)
    return folder


def card(configs):
    return f"---\nconfigs:\n{configs}\n---\n".encode()


def fasta(seed, windows=1):
    return dna.fasta_text({f"chr{seed}": dna.random_bases(512 * windows, seed)}).encode()


@pytest.mark.parametrize("how", [{}, {"streaming": True}, {"num_proc": 2}], ids=str)
@pytest.mark.parametrize(
    "where",
    [
        {"repo_id": "me/calls"},
        {"data_dir": "hf://datasets/me/calls"},
        {"data_files": "hf://datasets/me/calls/*.csv"},
        {"repo_id": "me/calls", "data_files": "metadata.csv"},
    ],
    ids=str,
)
def test_the_rows_are_those_of_a_local_copy(calls, load, where, how):
    assert list(load("speech", **where, **how)["train"]) == list(load("speech", calls)["train"])


@pytest.mark.parametrize("where", [{"repo_id": "me/calls"}, {"data_dir": "hf://datasets/me/calls"}], ids=str)
def test_the_cache_is_served_until_a_file_changes(hub, calls, load, where):
    first = load("speech", **where)["train"]
    hub.requests.clear()
    assert load("speech", **where)["train"].cache_files == first.cache_files
    assert hub.requests.count("download") < 10  # the card, not the clips
    speech.write_clip(calls / "clip0.wav", seed=99)
    hub.add("me/calls", calls)
    assert load("speech", **where)["train"][0]["audios"][0]["bytes"] == (calls / "clip0.wav").read_bytes()


def test_a_revision_is_a_branch_or_a_commit(hub, load):
    old = hub.add("me/genome", {"a.fa": fasta(1)})
    hub.add("me/genome", {"a.fa": fasta(1, 2)})
    hub.add("me/genome", {"a.fa": fasta(1, 3)}, branch="refs/pr/1")
    counts = [load("dna", repo_id="me/genome", revision=each).num_rows["train"] for each in (old, None, "refs/pr/1")]
    assert counts == [1, 2, 3]
    assert load("dna", data_files=f"hf://datasets/me/genome@{old}/*.fa").num_rows["train"] == 1
    assert load("dna", data_files="hf://datasets/me/genome@refs/pr/1/*.fa").num_rows["train"] == 3
    assert run_json("build", "dna", f"hf://datasets/me/genome@{old}")["rows"] == 1
    assert run_json("build", "dna", "hf://datasets/me/genome", "--revision", "refs/pr/1")["rows"] == 3


def test_a_card_tells_configurations_and_splits_in_any_format(hub, load):
    configs = """
- {config_name: small, data_files: [{split: train, path: "a/*.fa"}, {split: test, path: [b.fa]}]}
- {config_name: folder, data_dir: a}"""
    hub.add("me/genome", {"README.md": card(configs), "a/1.fa": fasta(1), "a/2.fa": fasta(2), "b.fa": fasta(3, 3)})
    assert load("dna", repo_id="me/genome", repo_config="small").num_rows == {"train": 2, "test": 3}
    assert load("dna", repo_id="me/genome", repo_config="folder").num_rows == {"train": 2}
    assert load("dna", repo_id="me/genome", data_dir="a").num_rows == {"train": 2}
    for config in (None, "big"):
        with pytest.raises(CorpusError, match="Give repo_config, one of: small, folder"):
            load("dna", repo_id="me/genome", repo_config=config)


@pytest.mark.parametrize("outside", ["{genome}", "file://{genome}", "../other/a.fa"])
def test_a_card_cannot_name_files_outside_its_dataset(hub, load, tmp_path, outside):
    (genome := tmp_path / "private.fa").write_bytes(fasta(1))
    hub.add(
        "me/genome", {"README.md": card(f"- {{config_name: default, data_files: '{outside.format(genome=genome)}'}}")}
    )
    with pytest.raises(CorpusError, match="outside the dataset"):
        load("dna", repo_id="me/genome")


def test_without_a_card_names_split_tables_but_not_media(hub, load):
    hub.add("me/tables", {"train.csv": b"seq\nACGT\nTTGA\n", "test.csv": b"seq\nGGCA\n"})
    assert load("dna", repo_id="me/tables").num_rows == {"train": 2, "test": 1}
    hub.add("me/tunes", {"test-scale.mid": midi.song(1), "waltz.mid": midi.song(2)})
    assert load("midi", repo_id="me/tunes").num_rows == {"train": 2}
    hub.add("me/folders", {"train/a.fa": fasta(1, 2), "test/b.fa": fasta(2)})
    assert load("dna", repo_id="me/folders").num_rows == {"train": 2, "test": 1}


@pytest.mark.parametrize("how", [{}, {"streaming": True}, {"num_proc": 2}], ids=str)
def test_an_archive_and_odd_names(hub, load, how):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("one.mid", midi.song(1))
    hub.add("me/tunes", {"set.zip": packed.getvalue(), "café [live] #2 100%.mid": midi.song(2)})
    rows = load("midi", repo_id="me/tunes", **how)["train"]
    assert sorted(row["source"] for row in rows) == ["café [live] #2 100%.mid", "set.zip/one.mid"]


WAYS = [{"repo_id": "me/calls"}, {"data_dir": "hf://datasets/me/calls"}, {"data_files": "hf://datasets/me/calls/*.csv"}]


@pytest.mark.parametrize("where", WAYS, ids=str)
def test_a_token_is_needed_for_a_private_dataset_and_is_never_stored(calls, load, monkeypatch, where):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(CorpusError, match="Cannot read .*me/calls.*no such dataset.*hf auth login"):
        load("speech", **where)
    with pytest.raises(CorpusError, match="refused your token"):
        load("speech", **where, token="hf_wrong")
    rows = load("speech", **where, token=TOKEN, num_proc=2)["train"]
    assert len(rows) == 22
    assert TOKEN not in str(rows.info)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"repo_id": "me/calls", "revision": "v9"}, "no such revision"),
        ({"data_dir": "hf://datasets/me/calls@v9"}, "no such revision"),
        ({"repo_id": "me/calls", "data_dir": "nope"}, "no such folder"),
        ({"repo_id": "me/calls", "repo_config": "nope"}, "no configuration 'nope'"),
        ({"repo_id": "a/b/c"}, "Repo id"),
        ({"data_dir": "hf://me/calls"}, "no such dataset"),
        ({"data_dir": "hf://datasets"}, "hf://datasets"),
        ({"data_files": "hf://datasets/me/calls/*.jsonl"}, "no file"),
    ],
    ids=str,
)
def test_a_wrong_place_is_named(calls, load, where, message):
    with pytest.raises(CorpusError, match=message):
        load("speech", **where)


@pytest.mark.parametrize("where", WAYS, ids=str)
@pytest.mark.parametrize(("route", "status", "after"), [("info", 429, 0), ("tree", 500, 1), ("download", 500, 1)])
def test_a_passing_failure_loses_nothing(hub, calls, load, where, route, status, after):
    hub.fail(route, status, times=2, after=after)
    data = load("speech", **where)
    assert (data.num_rows, polycorpus.report(data).skipped) == ({"train": 22}, [])


@pytest.mark.parametrize("where", WAYS, ids=str)
@pytest.mark.parametrize("route", ["info", "tree"])
def test_a_lasting_failure_is_not_taken_for_an_empty_folder(hub, calls, load, where, route):
    hub.fail(route, 500, times=1000)
    with pytest.raises(CorpusError, match="Cannot read .* 500"):
        load("speech", **where)


def test_clips_that_did_not_arrive_are_reported_and_fetched_the_next_time(hub, calls, load):
    hub.fail("download", 500, after=12, times=6)
    with pytest.warns(Warning, match="unreadable file"):
        assert load("speech", "hf://datasets/me/calls").num_rows == {"train": 21}
    assert load("speech", "hf://datasets/me/calls").num_rows == {"train": 22}
