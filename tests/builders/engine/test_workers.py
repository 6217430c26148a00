"""Records and rows on their way between a build and its workers. The data is synthetic."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine import shared_memory
from polycorpus.builders.engine.writer import SplitWriter
from polycorpus.reports import Skip
from support.speech import write_clip, write_corpus


def test_packed_records_come_back_whole():
    file = File("a.wav", "s3://b/a.wav", 3, "3:1", "s3://b/a.wav", storage={"s3": {"anon": True}})
    chunk = [Record("a", "a.wav", "group", (file, {"x": [1]}), "a.csv:2", weight=3), Skip("b", "why", fault=False)]
    back = pickle.loads(shared_memory.pack(chunk))
    assert back == chunk and back[0].content[0].storage == file.storage


@pytest.mark.parametrize("size", [100, 2**22])
def test_the_writer_keeps_no_hold_on_a_table(size, tmp_path):
    memory = np.ones(size, np.int8)
    table = pa.table({"values": pa.ListArray.from_arrays([0, size], pa.array(memory))})
    writer = SplitWriter(tmp_path / "train.arrow", table.schema)
    writer.write(table)
    memory[:] = 2
    writer.write(table)
    memory[:] = 3
    writer.finish()
    assert [set(row.values.unique().to_pylist()) for row in pa.concat_tables(writer.read_back())["values"]] == [
        {1},
        {2},
    ]


def test_rows_of_every_size_pass_through_workers(load, monkeypatch, tmp_path):
    """Chunks too small for a slot, fitting one and too large, in more chunks than there are slots."""
    monkeypatch.setattr(shared_memory, "_LARGEST", 2**20)
    write_corpus(tmp_path / "corpus", 80)
    for number in range(80):
        write_clip(tmp_path / f"corpus/clip{number}.wav", number, seconds=(0.1, 5, 5, 12, 20)[number // 4 % 5])
    one, two = (
        load("speech", tmp_path / "corpus", validation_fraction=0.3, num_proc=count, cache_dir=tmp_path / str(count))
        for count in (1, 2)
    )
    assert [two[split].data.table == one[split].data.table for split in one] == [True, True]
    assert sum(one.num_rows.values()) == 80
