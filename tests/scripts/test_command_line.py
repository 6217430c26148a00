"""The `polycorpus` command, and `build`."""

import dataclasses
import json
import subprocess
import sys

import datasets
import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest

import polycorpus
from polycorpus.registry import KINDS, builder_class
from polycorpus.scripts.cli import main
from support import dna, speech
from support.command_line import misuse, refusal, run, run_json


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def genome(tmp_path):
    dna.write_fasta(tmp_path / "genome.fa", {f"chr{n}": dna.random_bases(2048, n) for n in (1, 2)})
    return "genome.fa"


@pytest.fixture
def calls(tmp_path):
    folder = speech.write_corpus(tmp_path / "calls", 5)  # of 0.10, 0.12 ... 0.18 s
    with (folder / "metadata.csv").open("a") as table:
        table.write("lost.wav,gone\n")
    return folder


@pytest.mark.slow
def test_no_help_imports_torch_or_transformers():
    asked = [[], *([command] for command in ("build", "preview", "train", "push", "cache", "demo"))]
    asked += [[command, kind] for command in ("build", "preview", "train", "push") for kind in KINDS]
    program = f"""
import sys
from polycorpus.scripts.cli import main
for words in {asked}:
    try:
        main([*words, "--help"])
    except SystemExit as stop:
        assert stop.code == 0, words
    assert not {{"torch", "transformers"}} & set(sys.modules), words
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage: polycorpus") == len(asked)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", ["build", "push"])
def test_help_lists_every_option_of_the_builder(command, kind, capsys):
    with pytest.raises(SystemExit):
        main([command, kind, "--help"])
    shown = " ".join(capsys.readouterr().out.split())
    for option in dataclasses.fields(builder_class(kind).OPTIONS):
        assert f"--{option.name.replace('_', '-')} " in shown
        assert option.metadata["help"] in shown


def test_help_all_lists_the_flags_of_training_arguments(capsys):
    with pytest.raises(SystemExit):
        main(["train", "midi", "--help-all"])
    assert {"--transpose", "--lora-rank", "--adam-epsilon"} < set(capsys.readouterr().out.split())


def test_build_prints_rows_hours_lengths_and_skips(calls):
    assert run("build", "speech", calls).splitlines() == [
        "split  rows     hours",
        "train     5  0.000194",
        "",
        "length in seconds: min 0.1, p50 0.14, p90 0.18, p95 0.18, p99 0.18, max 0.18",
        "skipped: 1",
        "  1 x missing file (such as 'lost.wav')",
    ]


def test_json_counts_tokens_for_each_split(genome):
    summary = run_json("build", "dna", genome, "--processor=default", "--window_size=100", "--test-chroms=chr2")
    assert summary["splits"] == {"train": {"rows": 20, "tokens": 2000}, "test": {"rows": 20, "tokens": 2000}}
    assert (summary["rows"], summary["tokens"], summary["length"]["p50"]) == (40, 4000, 100)


def test_the_card_names_no_folder_of_an_option(tmp_path):
    bases = dna.random_bases(2048)
    dna.write_fasta(tmp_path / "genome.fa", {"chr1": bases})
    (tmp_path / "snvs.csv").write_text(f"chrom,pos,ref,alt\nchr1,1000,{bases[999]},{'AC'[bases[999] == 'A']}\n")
    for genome in (tmp_path / "genome.fa", f"file://{tmp_path}/genome.fa"):
        run("build", "variants", "snvs.csv", "--genome", genome, "--out", tmp_path / "out")
        assert '| genome | "genome.fa" |' in (tmp_path / "out/README.md").read_text()


@pytest.mark.slow
def test_a_real_process_prints_json_alone_and_an_error_as_one_line(calls):
    command = [sys.executable, "-m", "polycorpus.scripts", "build", "speech", "calls", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, json.loads(done.stdout)["skips"]) == (0, {"missing file": 1})
    assert "Warning" not in done.stderr
    done = subprocess.run([*command, "--on-error", "raise"], capture_output=True, text=True, timeout=120)
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, f"polycorpus: {error}")
    assert "lost.wav: missing file" in error
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("build dna nowhere", "no such folder"),
        ("build dna genome.fa --num-proc 0", "--num-proc cannot be 0"),
        ("build dna genome.fa --processor ./nowhere/at/all", "nowhere/at/all"),
        ("build speech . --processor default", "no default CSMProcessor"),
        ("build dna genome.fa --out genome.fa", "folder of its own"),
        ("build dna . --out genome.fa", "it is a file"),
        ("build dna genome.fa --out genome.fa/out", "Not a directory"),
        ("build dna genome.fa --out nothing://here", "Protocol not known"),
        ("train variants snvs.vcf --model m", "--genome"),
    ],
)
@pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
def test_errors_are_one_message(genome, words, message):
    assert message in refusal(*words.split())


@pytest.mark.parametrize(
    "words", ["", "make", "build", "build songs x", "build dna x --windw-size 3", "build dna x --max-shard-size big"]
)
def test_wrong_usage_exits_with_2(words):
    with pytest.raises(SystemExit, match="2"):
        main(words.split())


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("window_size", "many", "window_size must be"),
        ("window_size", "1.5", "window_size must be"),
        ("official_splits", "maybe", "official_splits must be bool"),
        ("on_error", "ignore", "on_error must be"),
        ("weights", "a,b", "weights must be"),
        ("transform", "fix", "transform must be"),
    ],
)
def test_a_value_of_the_wrong_type_exits_with_2_as_a_flag_and_in_a_file(flag, value, message, tmp_path):
    assert message in misuse("build", "dna", "x", f"--{flag}={value}")
    (tmp_path / "build.yaml").write_text(f"kind: dna\npath: x\n{flag}: {value}\n")
    assert f"build.yaml, line 3: {message}" in misuse("build", "--config", "build.yaml")


def test_a_file_gives_the_defaults_of_a_build(genome, tmp_path):
    (tmp_path / "build.yaml").write_text("{kind: dna, path: genome.fa, window_size: 64, test_chroms: [chr2]}")
    assert run_json("build", "--config", "build.yaml")["splits"]["test"]["rows"] == 32
    assert run_json("build", "--config", "build.yaml", "--window-size", 128)["splits"]["test"]["rows"] == 16


def test_a_switch_takes_a_truth_value_and_never_the_path(genome):
    assert run_json("build", "dna", "--official-splits", genome)["rows"] == 8
    assert run_json("build", "dna", "--official-splits", "false", genome)["rows"] == 8
    assert "maybe" in misuse("build", "dna", genome, "--official-splits", "maybe")


def test_a_transform_is_read_from_its_file_anew(tmp_path):
    (tmp_path / "table.csv").write_text("letters\nACGT\nAACC\n")
    for times in (1, 3):
        (tmp_path / "fix.py").write_text(f"def row(record):\n    return {{'seq': record['letters'] * {times}}}\n")
        assert run_json("build", "dna", "table.csv", "--transform", "fix.py:row")["bases"] == 8 * times
    assert "defines no function `other`" in refusal("build", "dna", "table.csv", "--transform", "fix.py:other")
    assert "Cannot load" in refusal("build", "dna", "table.csv", "--transform", "lost.py:row")


def test_an_interrupt_ends_quietly(monkeypatch, capsys):
    def interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr("polycorpus.recipes.corpora.load_dataset", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main(["build", "dna", "x"])
    assert capsys.readouterr().err == "polycorpus: interrupted\n"


@pytest.mark.parametrize("size", [1, 3000, 10_000, 10**9])
def test_shards_hold_every_row_once_and_in_order(genome, tmp_path, size):
    run("build", "dna", genome, "--window-size=64", "--processor=default", "--out=out", f"--max-shard-size={size}")
    shards = sorted((tmp_path / "out/data").iterdir())
    assert [path.name for path in shards] == [f"train-{n:05}-of-{len(shards):05}.parquet" for n in range(len(shards))]
    tables = [pq.read_table(path) for path in shards]
    assert all(len(table) == 1 or table.nbytes <= size * 1.1 for table in tables)
    processor = polycorpus.DNAProcessor.from_pretrained("out")
    built = datasets.load_dataset("./builders/dna", data_dir=genome, window_size=64, processor=processor)["train"]
    assert np.array_equal([ids for table in tables for ids in table["input_ids"].to_pylist()], built[:]["input_ids"])
    assert not list((tmp_path / "cache").glob("polycorpus-export-*"))


def test_out_can_be_written_again_and_read_as_a_corpus(genome, tmp_path):
    out = tmp_path / "a [b]::c"
    run("build", "dna", genome, "--out", out, "--processor=default", "--max-shard-size=1000", "--test-chroms=chr2")
    again = run_json("build", "dna", out)
    assert ({name: each["rows"] for name, each in again["splits"].items()}, again["skips"]) == (
        {"train": 4, "test": 4},
        {},
    )
    (out / "data/notes.txt").write_text("mine")
    run("build", "dna", genome, "--out", out)
    left = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert left == {"README.md", "data/notes.txt", "data/train-00000-of-00001.parquet"}


@pytest.mark.parametrize("name", ["data/train-00000-of-00001.parquet", "processor/config.json"])
def test_out_never_replaces_what_others_wrote(genome, tmp_path, name):
    (theirs := tmp_path / "out" / name).parent.mkdir(parents=True)
    theirs.write_text("precious")
    assert "will not replace" in refusal("build", "dna", genome, "--out", "out")
    assert theirs.read_text() == "precious"


def test_out_keeps_a_readme_and_is_no_part_of_the_corpus(calls):
    (calls / "out").mkdir()
    (calls / "out/README.md").write_text("My calls.\n")
    first = run_json("build", "speech", calls, "--out", calls / "out")
    assert run_json("build", "speech", calls)["rows"] == first["rows"]
    assert "\nMy calls.\n" in (calls / "out/README.md").read_text()


def test_out_may_be_an_fsspec_url(genome, tmp_path):
    url, memory = f"memory://{tmp_path.name}/windows", fsspec.filesystem("memory")
    for size in (1000, 10**6):
        assert run_json("build", "dna", genome, "--out", url, "--max-shard-size", size)["out"] == url
    assert [path.partition("/windows/")[2] for path in memory.find(url)] == [
        "README.md",
        "data/train-00000-of-00001.parquet",
    ]
    assert run_json("build", "dna", url)["rows"] == 8
    memory.rm(url, recursive=True)
