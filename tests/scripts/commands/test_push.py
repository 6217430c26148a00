"""`polycorpus push` and `push_to_hub`, with the real clients and the loopback stand-in."""

import re
from pathlib import Path

import datasets
import pytest

import polycorpus
from polycorpus import CorpusError
from polycorpus.hub.card import parse_card
from support import dna, speech
from support.command_line import refusal, run, run_json
from support.hub import READ_TOKEN


@pytest.fixture
def genome(tmp_path):
    dna.write_fasta(tmp_path / "genome.fa", {f"chr{n}": dna.random_bases(2048, n) for n in (1, 2)})
    return tmp_path / "genome.fa"


def sequences(repo, **arguments):
    return list(datasets.load_dataset(repo, split="train", **arguments)["seq"])


def test_a_push_is_private_and_one_commit(hub, genome):
    printed = run("push", "dna", genome, "windows", "--processor", "default")
    assert f"Pushed to {hub.url}/datasets/me/windows (private)" in printed
    assert hub.repos["me/windows"].private
    assert hub.requests.count("commit") == 1
    assert {"README.md", "data/train-00000-of-00001.parquet"} < set(hub.files("me/windows"))


@pytest.mark.parametrize("repo", ["me/windows", "windows"])
def test_rows_become_public_only_when_asked(hub, genome, repo):
    assert run_json("push", "dna", genome, repo, "--public")["private"] is hub.repos["me/windows"].private is False
    before = hub.files("me/windows")
    assert "give --public" in refusal("push", "dna", genome, repo, "--window-size=64")
    assert hub.files("me/windows") == before


def test_a_private_repository_stays_private(hub, genome):
    run("push", "dna", genome, "me/windows")
    assert run_json("push", "dna", genome, "me/windows", "--public")["private"] is True


def test_a_second_push_replaces_the_rows_and_keeps_the_owners_work(hub, genome):
    run("push", "dna", genome, "me/w", "--processor=default", "--test-chroms=chr2", "--max-shard-size=1000")
    files = hub.files("me/w")
    assert "data/train-00003-of-00004.parquet" in files
    readme = files["README.md"].replace(b"---\n", b"---\nlicense: mit\n", 1) + b"\nThanks to the lab.\n"
    hub.add("me/w", {**files, "README.md": readme, "notes.txt": b"mine"})
    run("push", "dna", genome, "me/w")
    assert set(hub.files("me/w")) == {".gitattributes", "README.md", "notes.txt", "data/train-00000-of-00001.parquet"}
    card = parse_card(hub.files("me/w")["README.md"].decode())
    assert card.data["license"] == "mit"
    assert "Thanks to the lab." in card.text
    assert card.text.count("## Splits") == 1
    assert datasets.load_dataset("me/w").num_rows == {"train": 8}


@pytest.mark.parametrize("token", ["hf_wrong", READ_TOKEN, ""])
def test_a_refused_token_is_one_message(hub, genome, monkeypatch, token):
    monkeypatch.setenv("HF_TOKEN", token)
    message = refusal("push", "dna", genome, "me/windows")
    assert re.fullmatch(r"polycorpus: Cannot push to me/windows\. .*token.*hf auth login.*", message)
    assert not token or token not in message
    assert not hub.repos


def test_a_wrong_token_or_name_is_found_before_the_build(hub, monkeypatch):
    assert "Repo id" in refusal("push", "dna", "no-such.fa", "a/b/c")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert "refused your token" in refusal("push", "dna", "no-such.fa", "me/windows")


@pytest.mark.parametrize("status", [429, 500])
@pytest.mark.parametrize("route", ["info", "create", "preupload", "batch", "upload", "tree", "validate", "commit"])
def test_a_passing_failure_is_tried_again(hub, genome, route, status):
    hub.fail(route, status, times=2, after=2 if route == "upload" else 0)
    run("push", "dna", genome, "me/windows", "--max-shard-size=1000")
    assert hub.requests.count(route) > 2
    assert sequences("me/windows") == sequences("./builders/dna", data_dir=str(genome))


def test_a_commit_whose_answer_was_lost_is_not_made_twice_over(hub, genome):
    run("push", "dna", genome, "me/windows", "--max-shard-size=1000")
    hub.fail("commit", 500, served=True)
    run("push", "dna", genome, "me/windows")
    assert len(sequences("me/windows")) == 8


@pytest.mark.parametrize(("route", "after", "status"), [("upload", 2, 500), ("commit", 0, 500), ("commit", 0, 429)])
def test_a_lasting_failure_leaves_the_earlier_rows_and_the_next_push_goes_on(hub, genome, route, after, status):
    run("push", "dna", genome, "me/windows", "--window-size=64")
    before, stored = hub.files("me/windows"), len(hub.blobs)
    hub.fail(route, status, times=1000, after=after)
    message = refusal("push", "dna", genome, "me/windows", "--max-shard-size=1000")
    assert str(status) in message
    assert "<html>" not in message
    assert hub.files("me/windows") == before

    hub.fail(route, status, times=0)
    hub.requests.clear()
    arrived = len(hub.blobs) - stored
    run("push", "dna", genome, "me/windows", "--max-shard-size=1000")
    assert arrived >= 2
    assert hub.requests.count("upload") == 8 - arrived
    assert len(sequences("me/windows")) == 8


def test_a_hub_that_is_down_is_one_message(hub, genome):
    hub.shutdown()
    hub.server_close()
    assert f"No answer came from {hub.url}" in refusal("push", "dna", genome, "me/windows")


def test_pushed_rows_are_refused_by_a_collator_with_another_codec(hub, load, tmp_path):
    load("speech", speech.write_corpus(tmp_path), processor=speech.toy_processor(0)).push_to_hub("me/calls")
    rows = list(datasets.load_dataset("me/calls", split="train", streaming=True))
    with pytest.raises(CorpusError, match="another codec"):
        polycorpus.DataCollatorForCSM(speech.toy_processor(1))(rows)


def test_pushed_rows_are_refused_by_a_collator_with_another_vocabulary(hub, genome):
    run("push", "dna", genome, "me/windows", "--processor=default")
    collator = polycorpus.DataCollatorForDNA(polycorpus.DNAProcessor(dna.single_base_tokenizer()))
    with pytest.raises(CorpusError, match="another vocabulary"):
        collator(list(datasets.load_dataset("me/windows", split="train")))


def test_push_to_hub_counts_the_splits_of_each_configuration(hub, load, genome):
    data = load("dna", genome, test_chroms="chr2", processor=polycorpus.DNAProcessor())
    data["train"].select(range(3)).push_to_hub("me/w", private=True)
    data["test"].push_to_hub("me/w")
    commit = load("dna", genome, window_size=64).push_to_hub("me/w", "short")
    default, short = hub.files("me/w", commit.oid)["README.md"].decode().split("<!-- polycorpus: ")[1:]
    assert "| train | 3 |\n| test | 4 |" in default
    assert "| train | 64 |" in short
    assert 'load_dataset("me/w", "short")' in short


@pytest.mark.parametrize(("where", "branch"), [({"revision": "v2"}, "v2"), ({"create_pr": True}, "refs/pr/1")])
def test_push_to_hub_writes_the_card_where_the_rows_go(hub, load, genome, where, branch):
    load("dna", genome).push_to_hub("me/w", **where)
    assert b"| train | 8 |" in hub.files("me/w", branch)["README.md"]
    assert "README.md" not in hub.files("me/w")


@pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
def test_what_is_derived_or_streamed_is_pushed_the_stock_way(hub, load, tmp_path):
    folder = speech.write_corpus(tmp_path)
    load("speech", folder).filter(lambda row: row["duration"] > 0.11).push_to_hub("me/filtered")
    load("speech", folder, streaming=True).push_to_hub("me/streamed", num_shards={"train": 1})
    assert [datasets.load_dataset(repo).num_rows["train"] for repo in ("me/filtered", "me/streamed")] == [4, 6]


def test_the_card_describes_a_selection_but_not_mapped_rows(hub, load, genome):
    data = load("dna", genome)
    data["train"].train_test_split(2).filter(lambda row: True).push_to_hub("me/split")
    data.map(lambda row: {"seq": row["seq"][:4]}).shuffle().push_to_hub("me/mapped")
    assert b"| train | 6 |\n| test | 2 |" in hub.files("me/split")["README.md"]
    assert b"polycorpus" not in hub.files("me/mapped")["README.md"]
    assert {len(seq) for seq in sequences("me/mapped")} == {4}


def test_names_on_the_card_stay_text(hub, tmp_path):
    folder = speech.write_corpus(tmp_path)
    with (folder / "metadata.csv").open("a") as table:
        table.write('"<img src=x>|![a](b)`\n<!-- end polycorpus -->\n# _hi_.wav",lost\n')
    for _ in range(2):
        run("push", "speech", folder, "me/calls")
    text = parse_card(hub.files("me/calls")["README.md"].decode()).text
    assert r"| missing file | 1 | &lt;img src=x&gt;\|!\[a\](b)\` &lt;!-- end polycorpus --&gt; # \_hi\_.wav |" in text
    assert text.count("<") == 2


@pytest.mark.slow
def test_the_manuals_examples_run(hub, tmp_path, monkeypatch):
    """They are fenced as `py`, which tests/test_docs.py leaves alone: it has no Hub."""
    monkeypatch.chdir(tmp_path)
    speech.stage_docs(tmp_path)
    run("push", "speech", "calls", "me/calls", "--processor", "sesame/csm-1b")
    page = (Path(__file__).parents[3] / "docs/hub.md").read_text()
    variables = {}
    for example in re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(example, variables)
    assert variables["batch"]["input_ids"].shape[0] == 2
