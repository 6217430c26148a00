"""`--ray` on a real two-node cluster, which tests/support/cluster.py keeps to loopback. The data is synthetic."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest

from polycorpus import CorpusError, report
from polycorpus.builders.engine import ray as ray_engine
from polycorpus.scripts.commands.build import main
from polycorpus.scripts.demos.asr import save_tiny_whisper
from support import cluster, dna, speech, vision
from support.vision_families import save_family

pytestmark = pytest.mark.slow

pytest.importorskip("ray")
CLIPS = 60


def commands(folder, side):
    flags = {
        "variants": [folder / "calls.vcf", "--genome", folder / "genome.fa", "--window-size", 16],
        "vision": [folder / "vision", "--validation-fraction", 0.3],
        "dna": [folder / "twice.fa", "--validation-fraction", 0.3, "--near-duplicates", "drop"],
        "speech": [folder / "speech", "--on-error", "raise"],
        "whisper": [folder / "speech", "--processor", folder / "whisper", "--language", "en", "--limit", 4],
        "qwen": [folder / "vision", "--processor", folder / "qwen", "--limit", 70],  # two chunks
    }
    kinds = {"whisper": "speech", "qwen": "vision"}
    where = ["--json", "--cache-dir", folder / f"{side}-cache"]
    return {
        name: list(map(str, [kinds.get(name, name), *own, *where, "--out", folder / side / name]))
        for name, own in flags.items()
    }


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ray")
    speech.write_corpus(folder / "speech", CLIPS)
    (folder / "speech/clip7.wav").unlink()
    (folder / "speech/clip41.wav").write_bytes(b"not audio")
    bases = dna.random_bases(2000)
    dna.write_fasta(folder / "genome.fa", {"chr1": bases})
    dna.write_fasta(folder / "twice.fa", {"a": (twice := dna.random_bases(100_000)), "b": twice[300:]})
    dna.write_vcf(folder / "calls.vcf", [(1, *dna.snv(bases, pos)) for pos in range(1, 1500)] + [(2, 1, "A", "C")])
    for number in range(200):
        vision.write_picture(folder / f"vision/{number}.png", number)
    vision.write_records(folder / "vision", [vision.record(f"{number}.png") for number in range(203)])
    save_tiny_whisper(folder / "whisper", seconds=1)
    save_family("qwen2_5_vl", folder / "qwen")
    (folder / "commands.json").write_text(json.dumps(commands(folder, "ray")))
    with tempfile.TemporaryDirectory() as home:  # short, for the paths of Ray's sockets
        command = [*(cluster.ISOLATED if cluster.can_isolate() else ()), sys.executable, "-m", "support.ray_builds"]
        subprocess.run([*command, folder], env=cluster.environment(Path(home)), check=True, timeout=1200)
    return folder


@pytest.mark.parametrize("kind", ["variants", "vision", "dna", "whisper", "qwen"])
def test_the_command_writes_what_a_local_build_does(kind, built, capsys):
    main(commands(built, "local")[kind])
    local, remote = (
        json.loads(capsys.readouterr().out),
        json.loads(json.loads((built / "results.json").read_text())[kind]),
    )
    assert {**remote, "out": ""} == {**local, "out": ""}
    shards = sorted(os.listdir(built / "local" / kind / "data"))
    assert shards and shards == sorted(os.listdir(built / "ray" / kind / "data"))
    for shard in shards:
        assert ("encoding" in pq.read_schema(built / "ray" / kind / "data" / shard).names) == (
            kind in ("whisper", "qwen")
        )
        assert pq.read_table(built / "ray" / kind / "data" / shard) == pq.read_table(
            built / "local" / kind / "data" / shard
        )


def test_a_bad_record_raises_as_it_does_locally(built):
    with pytest.raises(CorpusError, match="clip7.wav: missing file") as local:
        main(commands(built, "local")["speech"])
    assert json.loads((built / "results.json").read_text())["speech"].strip() == str(local.value)


def test_no_thread_of_ray_data_outlives_the_connection(built):
    """Ray would end the process, and a user would never see the build's own error."""
    assert json.loads((built / "results.json").read_text())["still running"] == []


@pytest.mark.filterwarnings("ignore:.*rows kept")
def test_killing_a_node_loses_and_doubles_no_row(built, load):
    local = load("speech", built / "speech", processor=speech.toy_processor(), validation_fraction=0.3)
    remote = datasets.load_from_disk(built / "out")
    assert list(remote) == ["train", "validation"]
    for split in local:
        assert remote[split].data.table == local[split].data.table
    assert (report(remote).kept, report(remote).skipped) == (CLIPS - 2, report(local).skipped)
    encoded = (built / "encoded").read_text().split()[::2]
    assert encoded.count("second") == 6
    assert len(encoded) <= CLIPS  # the sound clips, and the one that each actor held when the node died


@pytest.mark.parametrize("address", ["local", "", "127.0.0.1", "127.0.0.1:port", "ray://127.0.0.1:10001"])
def test_only_a_host_and_a_port_are_an_address(address):
    with pytest.raises(CorpusError, match="HOST:PORT"):
        ray_engine._check_address(address)


def test_a_dead_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(CorpusError, match="No Ray cluster answers"):
            ray_engine._check_address(f"127.0.0.1:{unused.getsockname()[1]}")


def test_waves_keep_every_chunk_in_order(monkeypatch):
    monkeypatch.setattr(ray_engine, "_WAVE_CHUNKS", 3)
    monkeypatch.setattr(ray_engine, "_WAVE_BYTES", 1000)
    chunks = [[bytes(size)] for size in (1, 2, 3, 4, 2000, 5)]
    waves = list(ray_engine._waves(chunks))
    assert [len(wave) for wave in waves] == [3, 2, 1]
    assert [ray_engine.pickle.loads(chunk) for chunk in sum(waves, deque())] == chunks
