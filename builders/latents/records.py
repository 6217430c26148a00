"""Making records of tensor files and of table rows, whatever the layout."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import CHUNK_BYTES, Record, as_skip
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.rows import TableRow, transformed_rows
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Skip
from polycorpus.rows.latents import TENSORS, dump_metadata, load_metadata

TENSOR_SUFFIXES = (".pt", ".safetensors")
SURVEYED = 200  # samples whose widths count as the corpus's, if they agree
_RECORDING = " recording"  # no column has such a key

Widths = tuple[tuple[str, int], ...]


class LatentsContent(NamedTuple):
    tensors: File | Mapping[str, Any]  # a tensor file, or the cells of a table's row
    part: int = 0  # which of the records that `transform=` makes of the file
    widths: Widths = ()  # empty if the file is not opened yet, or has a fault that `convert` reports


class Header(NamedTuple):
    """What is known of a sample without its values."""

    row: TableRow  # its keys, and what its metadata says
    widths: Widths


def is_temporary(name: str) -> bool:
    return name.strip().lower().endswith(tuple(f".tmp{suffix}" for suffix in TENSOR_SUFFIXES))


class LatentsReader:
    """Makes the records. Opening a file costs a third of its build, so past the first few it is done only if needed.

    Attributes:
        opens_all: Whether every file's header is needed.
        is_surveying: Whether the survey still wants each record's widths.
        columns: Those that rows keep, for `Source.columns`. The keys of the metadata are added as they are met.
    """

    def __init__(self, corpus: Corpus, *, opens_all: bool) -> None:
        self.is_transformed = corpus.columns is not None and corpus.columns.transformer is not None
        self.opens_all = opens_all or self.is_transformed
        self.is_surveying = False
        self.columns = {name: (name,) for name in (*TENSORS, "metadata", "id", "source", "split", "length", "encoding")}
        self._corpus = corpus
        self._headers: dict[str, list[Header | Skip]] = {}  # by path

    def file_records(self, entries: Iterable[File | Skip]) -> Iterator[Record | Skip]:
        for entry in entries:
            if isinstance(entry, Skip):
                yield entry
                continue
            try:
                yield from self._records_of(entry)
            except BadRecord as error:
                yield as_skip(error, entry.name)

    def row_record(self, row: TableRow) -> Record[LatentsContent]:
        name = row.text("id") or row.place
        content = LatentsContent(row.cells, widths=_widths(row.cells) if self.is_surveying else ())
        described = self._with_metadata(row, row.cells.get("metadata"))
        identity = _identity([row.cells.get(name) for name in TENSORS])
        group = _recording(described, name)
        return Record(name, row.place, group, content, identity=identity, weight=CHUNK_BYTES, rows=(described,))

    def cells(self, content: LatentsContent) -> Mapping[str, Any]:
        """Return a record's tensors and metadata."""
        if not isinstance(content.tensors, File):
            return content.tensors
        row = self._open(content.tensors, values=True)[content.part]
        if isinstance(row, Skip):
            raise BadRecord(row.reason, row.detail)
        return row.cells

    def _records_of(self, file: File) -> Iterator[Record | Skip]:
        is_needed = self.opens_all or self.is_surveying or len(self._headers) < SURVEYED
        if is_needed and file.path not in self._headers:
            self._headers[file.path] = self._read_headers(file)
        headers = self._headers.get(file.path) or [Header(TableRow(file.name, {}), ())]
        for part, header in enumerate(headers):
            if isinstance(header, Skip):
                yield header
                continue
            row = self._corpus.path_row(file, header.row)
            content = LatentsContent(file, part, header.widths)
            identity = f"{file.path}/{part}" if part else file.path
            group = _recording(row, file.name)
            yield Record(row.place, file.name, group, content, identity=identity, weight=file.size, rows=(row,))

    def _open(self, file: File, *, values: bool) -> list[TableRow | Skip]:
        from polycorpus.builders.latents.tensor_files import read_sample  # imports torch, which --help must not

        sample = read_sample(file, values=values)
        return transformed_rows(sample, file.name, replace(file, columns=self._corpus.columns))

    def _read_headers(self, file: File) -> list[Header | Skip]:
        try:
            rows = self._open(file, values=self.is_transformed)  # the function may look at the values
        except TransientError:
            raise
        except BadRecord:  # `convert` reports it
            return [Header(TableRow(file.name, {}), ())]
        return [row if isinstance(row, Skip) else self._header(row) for row in rows]

    def _header(self, row: TableRow) -> Header:
        plain = {key: cell for key, cell in row.cells.items() if isinstance(cell, str | int | float)}
        return Header(self._with_metadata(replace(row, cells=plain), row.cells.get("metadata")), _widths(row.cells))

    def _with_metadata(self, row: TableRow, metadata: object) -> TableRow:
        """Return the row with the metadata's entries as columns. None is unused, since each row keeps them all."""
        try:
            given = load_metadata(metadata)
            stored = json.loads(dump_metadata(given))
        except BadRecord:  # `convert` reports it
            return row
        spelling = {column_name(name): name for name in stored if column_name(name) not in row.header}
        self.columns.update({key: (key,) for key in spelling})
        cells = {key: stored[name] for key, name in spelling.items()}
        cells[_RECORDING] = given.get("audio_path")  # with its folders, which rows leave out
        return replace(row, cells=row.cells | cells, spelling={**row.header, **spelling})


def _recording(row: TableRow, name: str) -> str:
    """Return a sample's group. ACE-Step names its files by a random id, and may hold one song under several."""
    return stem(str(row.get(_RECORDING) or name))


def _widths(cells: Mapping[str, Any]) -> Widths:
    from polycorpus.rows.tensors import read_tensors

    try:
        _, widths = read_tensors(cells)
    except BadRecord:
        return ()
    return tuple(widths.items())


def _identity(cells: list[Any]) -> str | None:
    """Return a digest of stored tensors, or None for those that some other program wrote."""
    try:
        parts = [cell["data"] for cell in cells if isinstance(cell, Mapping)]
        content = b"".join(bytes(part if isinstance(part, list | bytes) else np.asarray(part, "u1")) for part in parts)
    except (KeyError, TypeError, ValueError):
        return None
    return digest_bytes(content) if len(parts) == len(cells) else None
