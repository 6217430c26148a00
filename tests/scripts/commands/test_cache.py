"""`polycorpus cache`, on synthetic corpora."""

import json
import shutil
import tarfile
from pathlib import Path

import datasets
import pytest

from polycorpus import CorpusError, DNAProcessor
from polycorpus.scripts.commands.cache import main
from polycorpus.scripts.demos.dna import tiny_masked_lm
from support import dna, vision
from support.speech import ToyCodec, toy_processor, write_corpus


@pytest.fixture
def cache(tmp_path, capsys):
    def run(*flags):
        main(["--cache-dir", str(tmp_path / "cache"), "--json", *flags])
        return json.loads(capsys.readouterr().out)

    return run


def test_every_part_is_counted_and_cleared_and_nothing_else(cache, load, tmp_path):
    where = {"cache_dir": str(tmp_path / "cache")}
    with tarfile.open(tmp_path / "clips.tar", "w") as archive:
        archive.add(write_corpus(tmp_path / "clips"), ".")
    load("speech", tmp_path / "clips.tar", processor=toy_processor(), **where)
    genome = dna.write_fasta(tmp_path / "genome.fa", {"chr1": "ACGT" * 10})
    load("variants", dna.write_vcf(tmp_path / "calls.vcf", [(1, 1, "A", "C")]), genome=str(genome), **where)
    picture = vision.encoded(vision.picture())
    with vision.web_server(lambda *_: (200, picture)) as (address, _):
        load(
            "vision",
            vision.write_records(tmp_path / "web", [vision.record(f"{address}/a.png")]),
            allow_urls=True,
            **where,
        )
    exported = tmp_path / "train.parquet"
    load("dna", data_files=str(genome), window_size=8, processor=DNAProcessor(), split="train").to_parquet(exported)
    tiny_masked_lm().save_pretrained(tmp_path / "model")
    run_json("check", "dna", exported, "--model", tmp_path / "model", "--cache-dir", where["cache_dir"])
    shown = cache()
    assert all(shown["bytes"].values()) and shown["bytes"]["downloads"] == len(picture)
    assert shown["total_bytes"] == sum(
        path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file()
    )

    foreign = Path(shutil.copytree(tmp_path / "clips", tmp_path / "cache/polycorpus_of_another_user"))
    assert cache("--clear", "builds", "genomes")["bytes"] == {**shown["bytes"], "builds": 0, "genomes": 0}
    processor = toy_processor()
    load("speech", tmp_path / "clips.tar", processor=processor, **where)
    assert processor.audio_tokenizer.calls == 0
    before = cache()["total_bytes"]
    assert {key: value for key, value in cache("--clear").items() if "_bytes" in key} == {
        "total_bytes": 0,
        "freed_bytes": before,
    }
    assert len(list(foreign.iterdir())) == 7
    load("speech", tmp_path / "clips.tar", processor=processor, **where)
    assert processor.audio_tokenizer.calls == 6


def test_a_running_build_is_left_alone(cache, load, monkeypatch, tmp_path):
    encode = ToyCodec.encode

    def clear_then_encode(codec, samples):
        with pytest.raises(CorpusError, match="A build is running"):
            cache("--clear", "downloads")
        return encode(codec, samples)

    monkeypatch.setattr(ToyCodec, "encode", clear_then_encode)
    processor = toy_processor()
    load("speech", write_corpus(tmp_path / "clips", 2), processor=processor, cache_dir=str(tmp_path / "cache"))
    assert processor.audio_tokenizer.calls == 2


def test_the_default_folder_and_the_plain_output(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    main(["--clear"])
    assert "freed 0 B" in capsys.readouterr().out and not (tmp_path / "cache").exists()
    (tmp_path / "cache/polycorpus/downloads").mkdir(parents=True)
    (tmp_path / "cache/polycorpus/downloads/one").write_bytes(bytes(1_500_000))
    main([])
    assert ["downloads", "1.50MB"] in [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
