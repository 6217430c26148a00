"""Parquet files, in batches that are bounded by what they decode to: a few bytes can repeat a cell a million times."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from datasets import Features

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.streams import MAX_EXPANSION, allowed_bytes
from polycorpus.builders.formats.tables.class_labels import Classes, column_classes
from polycorpus.builders.formats.tables.memory import MemoryTable, Names, RowBatch
from polycorpus.errors import BadRecord

_BATCH_BYTES = 2**24
_BATCH_ROWS = 4096
_VALUE_BYTES = 8  # its place in a list
_MEASURED_BYTES = 2**25  # a larger column is not read a second time to find its largest row


def read_parquet(file: File, choose: Callable[[list[str]], list[str]]) -> Iterator[pa.RecordBatch | RowBatch]:
    """Yield a table's batches. `choose` gets the names of all the columns, and returns those to read."""
    if isinstance(file, MemoryTable) and file.rows is not None:
        yield from file.rows.batches(choose)
        return
    options = {"buffer_size": 2**20, "pre_buffer": False, "page_checksum_verification": True}
    with file.open() as stream, pq.ParquetFile(stream, **options) as table:
        wanted = choose(table.schema_arrow.names)
        classes = _stored_classes(table.schema_arrow)
        prefixes = tuple(f"{name}." for name in wanted)
        leaves = [
            leaf for leaf in range(len(table.schema)) if f"{table.schema.column(leaf).path}.".startswith(prefixes)
        ]
        for group in range(table.num_row_groups):
            rows = _batch_rows(stream, table, group, leaves)
            for batch in table.iter_batches(rows, [group], columns=wanted, use_threads=False):
                batch.validate(full=True)  # such as that text is UTF-8
                if classes.keys().isdisjoint(wanted):
                    yield batch
                else:
                    columns = [column.to_pylist() for column in batch.columns]
                    yield RowBatch(Names(batch.schema.names), columns, batch.num_rows).with_class_names(classes)


def read_features(file: File) -> Features:
    """Return the features that `datasets` has stored with a table, such as the names of a `ClassLabel`."""
    if isinstance(file, MemoryTable) and file.rows is not None:
        return file.rows.features or Features()
    with file.open() as stream:
        return Features.from_arrow_schema(pq.read_schema(stream))


def _stored_classes(schema: pa.Schema) -> dict[str, Classes]:
    if b"ClassLabel" not in (schema.metadata or {}).get(b"huggingface", b""):
        return {}
    try:
        return column_classes(Features.from_arrow_schema(schema))
    except (ValueError, TypeError, KeyError):  # features that this release of `datasets` cannot read
        return {}


def _batch_rows(stream: IO[bytes], table: pq.ParquetFile, number: int, leaves: list[int]) -> int:
    """Return how many rows of a row group to decode at a time. Raises `BadRecord` if it expands too far."""
    group = table.metadata.row_group(number)
    chunks, rows = [group.column(leaf) for leaf in leaves], max(group.num_rows, 1)
    limit = allowed_bytes(sum(chunk.total_compressed_size for chunk in chunks))
    sizes = [chunk.total_uncompressed_size + _VALUE_BYTES * max(chunk.num_values - rows, 0) for chunk in chunks]
    if sum(sizes) <= limit:
        row = sum(sizes) // rows + sum(_repeated_bytes(stream, table, number, leaf) for leaf in leaves)
        if row <= limit:
            return min(max(_BATCH_BYTES // max(row, 1), 1), _BATCH_ROWS)
    detail = f"row group {number + 1} holds over {MAX_EXPANSION} times its size; write it with smaller row groups"
    raise BadRecord("Parquet file expands too far", f"{detail}, or without compression and dictionaries")


def _repeated_bytes(stream: IO[bytes], table: pq.ParquetFile, number: int, leaf: int) -> int:
    """Return the most bytes that one row takes in a column that stores a repeated value only once."""
    group = table.metadata.row_group(number)
    chunk, rows = group.column(leaf), max(group.num_rows, 1)
    size = chunk.total_uncompressed_size
    if chunk.physical_type != "BYTE_ARRAY":
        return table.schema.column(leaf).length * chunk.num_values // rows if "FIXED" in chunk.physical_type else 0
    if "DELTA_BYTE_ARRAY" in chunk.encodings:  # each value may repeat the one before, though hardly any does
        return size // 16
    if not any(encoding.endswith("DICTIONARY") for encoding in chunk.encodings):
        return 0
    if size * chunk.num_values <= _BATCH_BYTES:
        return 0
    if size > _MEASURED_BYTES or size // chunk.num_values > _BATCH_BYTES // 256:  # media, mostly
        dictionary = chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)
        if 2 * dictionary < chunk.total_compressed_size:  # the writer found few repeats, and gave up its dictionary
            return 0
        if chunk.num_values <= 16 * rows:
            return _BATCH_BYTES  # row by row
    encoded = pq.ParquetFile(stream, metadata=table.metadata, read_dictionary=[leaf], pre_buffer=False)
    read = partial(encoded.reader.iter_batches, row_groups=[number], column_indices=[leaf], use_threads=False)
    first = next(read(1)).column(0)
    if isinstance(first, pa.DictionaryArray):  # not nested, so one value a row
        return int(_cell_bytes(first.dictionary).max(initial=0))
    return max(int(_cell_bytes(batch.column(0)).max(initial=0)) for batch in read(2**18))


def _cell_bytes(cells: pa.Array) -> np.ndarray:
    """Return the decoded size of each cell of text or bytes, however it is nested."""
    if isinstance(cells, pa.ExtensionArray):
        return _cell_bytes(cells.storage)
    if isinstance(cells, pa.DictionaryArray):
        sizes = pa.array(_cell_bytes(cells.dictionary)).take(cells.indices)
    elif isinstance(cells, pa.StructArray):
        return sum(map(_cell_bytes, cells.flatten()), np.zeros(len(cells), np.int64))
    elif isinstance(cells, pa.ListArray | pa.LargeListArray):
        return np.diff(np.concatenate([[0], _cell_bytes(cells.values).cumsum()])[cells.offsets.to_numpy()])
    elif isinstance(cells, pa.FixedSizeListArray):
        return _cell_bytes(cells.values).reshape(len(cells), -1).sum(axis=1)
    elif isinstance(cells, pa.StringArray | pa.BinaryArray | pa.LargeStringArray | pa.LargeBinaryArray):
        sizes = pc.binary_length(cells)
    else:
        return np.full(len(cells), cells.nbytes // max(len(cells), 1))
    return sizes.fill_null(0).to_numpy().astype(np.int64)
