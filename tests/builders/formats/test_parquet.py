"""Parquet is read in batches of bounded size, however little room its cells take in the file."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.parquet import read_parquet
from polycorpus.errors import BadRecord

CELL, ROWS = "ACGT" * 10_000, 2048


def batches(path):
    return read_parquet(File(path.name, str(path), path.stat().st_size, "", str(path)), list)


def repeated(cell, count=ROWS):
    return pa.DictionaryArray.from_arrays(np.zeros(count, "int32"), [cell])


def lists(values, length):
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length, dtype="int32"), values)


COLUMNS = {
    "dictionary": (lambda: repeated(CELL), {}),
    "one long among short": (lambda: pa.DictionaryArray.from_arrays([0] * ROWS + [1] * 50_000, [CELL, "A"]), {}),
    "blanks first": (lambda: pa.DictionaryArray.from_arrays([None] * 50_000 + [0] * ROWS, [CELL]), {}),
    "nested": (lambda: lists(pa.StructArray.from_arrays([repeated(CELL)], ["text"]), 4), {}),
    "fixed size": (lambda: repeated(pa.scalar(CELL.encode(), pa.binary(len(CELL)))), {}),
    "prefixes": (lambda: pa.array([CELL] * ROWS), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    "numbers": (lambda: lists(pa.array(np.zeros(ROWS * 4000, "int64")), 4000), {}),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_repeated_cells_come_in_small_batches(name, tmp_path):
    make, options = COLUMNS[name]
    pq.write_table(pa.table({"a.b": (column := make())}), tmp_path / "a.parquet", store_schema=False, **options)
    sizes = [(len(batch), batch.nbytes) for batch in batches(tmp_path / "a.parquet")]
    assert sum(rows for rows, _ in sizes) == len(column)
    assert max(size for _, size in sizes) < (2**28 if name == "prefixes" else 2**25)


@pytest.mark.parametrize("text", [pa.string(), pa.large_string(), pa.json_()])
def test_ordinary_tables_come_whole_in_large_batches(text, tmp_path):
    words = pa.array([None if number % 7 == 0 else f'"words {number}"' for number in range(20_000)], text)
    nested = lists(pa.StructArray.from_arrays([words], ["text"]), 2)
    table = pa.table({"flat": words[:10_000], "nested": nested, "pairs": pa.FixedSizeListArray.from_arrays(words, 2)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=6000)
    read = list(batches(tmp_path / "a.parquet"))
    assert [len(batch) for batch in read] == [4096, 1904, 4000]
    assert pa.Table.from_batches(read).to_pylist() == table.to_pylist()


def test_one_row_that_repeats_a_cell_too_often_is_refused(tmp_path):
    pq.write_table(pa.table({"a": lists(repeated(CELL), ROWS)}), tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(BadRecord, match="a.parquet: Parquet file expands too far"):
        next(batches(tmp_path / "a.parquet"))


@pytest.mark.parametrize("checksums, damage", [(True, b"ACGA"), (False, b"AC\xffT")])
def test_damage_is_refused(checksums, damage, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": ["ACGT"]}), path, compression="none", write_page_checksum=checksums)
    path.write_bytes(path.read_bytes().replace(b"ACGT", damage))
    with pytest.raises(BadRecord, match="a.parquet: unreadable file"):
        next(batches(path))
