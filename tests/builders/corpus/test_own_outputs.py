"""What polycorpus writes inside a corpus is no part of it. The corpora are synthetic."""

import shutil

import fsspec
import pytest

import polycorpus
from polycorpus import CorpusError
from support import dna
from support.command_line import run

RUN = "# Written by polycorpus 0.3.0.\nkind: dna\n"


def genome(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    dna.write_fasta(path, {f"chr{seed}": dna.random_bases(512, seed)})


@pytest.fixture
def corpus(tmp_path):
    genome(tmp_path / "corpus/own/genome.fa", 0)
    (tmp_path / "corpus/own/run.yaml").write_text("kind: dna\n")  # the user's own settings
    return tmp_path / "corpus"


def add_outputs(corpus):
    genome(corpus / "runs/first/sample.fa", 1)
    (corpus / "runs/first/run.yaml").write_text(RUN)
    for name in ("saved", "trainer/checkpoint-5"):
        polycorpus.DNAProcessor().save_pretrained(corpus / name)
        genome(corpus / name.partition("/")[0] / "generated.fa", 2)
    run("build", "dna", corpus, "--processor=default", "--out", corpus / "export", "--cache-dir", corpus / "cache")
    genome(corpus / "cache/polycorpus/unpacked/x/stray.fa", 3)


def test_outputs_change_neither_the_rows_nor_the_build(corpus, load):
    before = load("dna", corpus)["train"]
    add_outputs(corpus)
    run("preview", "dna", corpus, "--processor=default", "--out", corpus / "page.html", "--cache-dir", corpus / "cache")
    assert load("dna", corpus)["train"].cache_files == before.cache_files
    unused = polycorpus.report(load("dna", corpus, seed=1)).unused
    assert {"runs/first/", "saved/", "trainer/", "export/"} <= unused.keys() and "page.html" not in unused
    assert load("dna", corpus / "export")["train"]["seq"] == before["seq"]


@pytest.mark.parametrize("way", ["glob", "zip", "tar", "remote"])
def test_outputs_are_left_out_however_the_corpus_is_given(corpus, load, tmp_path, way):
    expected = load("dna", corpus)["train"]["seq"]
    add_outputs(corpus)
    if way == "glob":
        given = {"data_files": f"{corpus}/**/*"}
    elif way == "remote":
        given = {"data_dir": f"memory://{tmp_path.name}"}
        fsspec.filesystem("memory").put(str(corpus), given["data_dir"], recursive=True)
    else:
        given = {"data_dir": shutil.make_archive(str(tmp_path / "all"), way, tmp_path, "corpus")}
    assert load("dna", **given)["train"]["seq"] == expected


def test_a_run_in_the_corpus_folder_itself_adds_nothing(corpus, load):
    genome(corpus / "top.fa", 4)
    before = load("dna", corpus)["train"]
    polycorpus.DNAProcessor().save_pretrained(corpus)
    genome(corpus / "sample.fa", 1)
    (corpus / "run.yaml").write_text(RUN)
    (corpus / "scores_test.tsv").write_text("id\tscore\n")
    assert load("dna", corpus)["train"].cache_files == before.cache_files


def test_a_folder_of_only_outputs_says_why_it_is_empty(corpus, load):
    add_outputs(corpus)
    with pytest.raises(CorpusError, match="polycorpus wrote first/"):
        load("dna", corpus / "runs")
