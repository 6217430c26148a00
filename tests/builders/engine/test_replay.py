"""A build takes the scan's records from memory, and reads a large manifest few times. The data is synthetic."""

import io
import json
import tarfile
from unittest.mock import patch

import numpy as np
import PIL.Image
import pytest
import soundfile

from polycorpus.builders.corpus import file
from polycorpus.builders.dna import dna
from polycorpus.builders.engine import replay
from polycorpus.builders.formats.kept_content import START_BYTES
from support.opens import counting_opens

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.CorpusWarning")


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize(("room", "letters", "parses"), [(2**20, "ACGT", 1), (5000, "ACGT", 2), (2**20, "acgt", 2)])
def test_a_table_is_parsed_again_only_if_it_must_be(room, letters, parses, load, tmp_path, monkeypatch):
    write_lines(tmp_path / "a.jsonl", [{"seq": letters * (n + 1), "label": "ab"[n == 9]} for n in range(10)])
    places, stock = [], dna.parse_sequence
    monkeypatch.setattr(dna, "parse_sequence", lambda row: places.append(row.place) or stock(row))
    monkeypatch.setattr(replay, "KEPT_BYTES", room)
    rows = load("dna", tmp_path)["train"]
    assert list(rows["seq"]) == ["ACGT" * (n + 1) for n in range(10)]
    assert list(rows["label"]) == [0] * 9 + [1]
    assert places.count("a.jsonl:5") == parses


def test_shards_give_the_same_rows_from_memory(load, tmp_path, monkeypatch):
    counts, rows = [], []
    for room in (replay.KEPT_BYTES, 0):
        folder = tmp_path / f"room{room}"
        folder.mkdir()
        with tarfile.open(folder / "00000.tar", "w") as shard:
            for number in range(4):
                picture = io.BytesIO()
                PIL.Image.new("RGB", (64, 64), (number, 0, 0)).save(picture, "PNG")
                for suffix, content in (("png", picture.getvalue()), ("txt", f"cat {number}".encode())):
                    member = tarfile.TarInfo(f"{number}.{suffix}")
                    member.size = len(content)
                    shard.addfile(member, io.BytesIO(content))
        monkeypatch.setattr(replay, "KEPT_BYTES", room)
        with counting_opens() as opens:
            rows.append(load("vision", folder)["train"].data.to_pylist())
        counts.append(opens["00000.tar"])
    assert len(rows[0]) == 4 and rows[0] == rows[1]
    assert counts[0] < counts[1]


@pytest.mark.parametrize(
    ("cells", "marks", "options", "sizes"),
    [
        (lambda n: {"conversation_id": n // 2}, ["train", "train", "test", "test"], {}, [50, 50]),
        (lambda n: {"channel": 0}, ["train", "test"], {}, [100, 100]),
        (lambda n: {}, ["train", "test"], {"limit": 99}, [99, 99]),
        (lambda n: {}, ["train", "", "", "test"], {}, [50, 50]),
    ],
    ids=["conversations", "channels", "limit", "blank split cells"],
)
def test_a_speech_manifest_is_opened_at_most_three_times(cells, marks, options, sizes, load, tmp_path):
    rows = []
    for number in range(200):
        soundfile.write(tmp_path / f"{number}.wav", 0.3 * np.sin(np.arange(8000) / (3 + number)), 16000)
        row = {"audio": f"{number}.wav", "text": "hi", "speaker": "ann", "split": marks[number % len(marks)]}
        rows.append(row | cells(number) | {"note": "x" * 30_000})  # in all, more than the start that is kept
    write_lines(tmp_path / "m.jsonl", rows)
    with counting_opens(large=True) as opens, patch.object(file, "START_BYTES", START_BYTES):
        data = load("speech", tmp_path, **options)
    assert [len(data["train"]), len(data["test"])] == sizes
    assert 2 <= opens["m.jsonl"] <= 3
