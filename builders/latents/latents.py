"""`./builders/latents`: the tensors that ACE-Step's preprocessing leaves, one file a song."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from datasets import Value

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.records import CHUNK_BYTES, Record, Source, as_skip
from polycorpus.builders.corpus.relocate import split_by_manifest
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import NotThisTable, TableRow, map_rows, object_row, read_table
from polycorpus.builders.latents.layouts.manifest import TENSOR_SUFFIXES, is_temporary, read_manifests
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord, TransientError
from polycorpus.protocol import Row
from polycorpus.reports import Skip
from polycorpus.rows.latents import TENSORS, check_widths, dump_metadata, latent_columns, load_metadata

_SURVEYED = 200  # samples whose commonest widths count as the corpus's
_RECORDING = " recording"  # no column has such a key

Sample = File | Mapping[str, Any]  # a tensor file, or a row of a Parquet table


class Header(NamedTuple):
    """What can be told of a sample without its values."""

    row: TableRow  # its keys, and what its metadata says
    widths: tuple[tuple[str, int], ...]  # empty for one with a fault, which `convert` reports


class Latents(CorpusBuilder):
    KIND = "latents"
    READS = '.pt or .safetensors files, with or without a manifest.json of {"samples": [paths]}, or its own Parquet'
    SUFFIXES = (*TENSOR_SUFFIXES, ".json", ".parquet")
    SCANS_FOR_QUESTIONS = False

    def configure(self) -> None:
        self._headers: dict[str, Header] = {}
        self._carried = {
            name: (name,) for name in (*TENSORS, "metadata", "id", "source", "split", "length", "encoding")
        }

    def sources(self, files: list[File]) -> list[Source]:
        samples = [file for file in files if file.suffix in TENSOR_SUFFIXES and not is_temporary(file.name)]
        listings = read_manifests(files, self.files, self.ask, official=self.options.official_splits)
        named = {key: {each.path for each in listing if isinstance(each, File)} for key, listing in listings.items()}
        loose, left_out = split_by_manifest(samples, named)
        readers = {key.name: partial(self._records, listing) for key, listing in listings.items()}
        readers |= {file.name: partial(self._table_records, file) for file in files if file.suffix == ".parquet"}
        readers |= {"": partial(self._records, [*loose, *left_out])} if loose or left_out else {}
        return [Source(name, read, self._carried) for name, read in readers.items()]

    def survey(self, records: Iterator[Record]) -> None:
        """Rows of different widths cannot share a batch, so the odd ones out are skipped."""
        widths = (self._header(record.content, record.source).widths for record in records)
        votes = Counter(islice(filter(None, widths), _SURVEYED))
        self.widths = dict(votes.most_common(1)[0][0]) if votes else {}

    def metadata(self) -> dict[str, Any]:
        return {"widths": self.widths}

    def columns(self) -> dict[str, Any]:
        return {**latent_columns(), "length": Value("int32")}

    def array_columns(self) -> list[str]:
        return list(TENSORS)

    def convert(self, record: Record[Sample]) -> Iterator[Row]:
        from polycorpus.rows.tensors import finite_cell, read_tensors  # imports torch, which --help must not

        sample = self._open(record.content).cells if isinstance(record.content, File) else record.content
        tensors, widths = read_tensors(sample)
        check_widths(widths, self.widths, "most of the corpus")
        cells = {name: finite_cell(tensor, name) for name, tensor in tensors.items()}
        metadata = dump_metadata(load_metadata(sample.get("metadata")))
        yield {**cells, "metadata": metadata, "length": len(tensors["target_latents"])}

    def _records(self, entries: list[File | Skip]) -> Iterator[Record | Skip]:
        """Opening a file costs a third of its build, so past the surveyed ones it is done only for an option."""
        options = self.options
        is_asked = options.validation_fraction or options.where or options.keep_columns or options.group_by
        for file in entries:
            if isinstance(file, Skip):
                yield file
                continue
            record = Record(file.name, file.name, stem(file.name), file, identity=file.path, weight=file.size)
            is_opened = is_asked or file.path in self._headers or len(self._headers) < _SURVEYED
            try:
                yield _described(record, self._header(file, file.name).row) if is_opened else record
            except TransientError as error:
                yield as_skip(error, file.name)

    def _table_records(self, table: File) -> Iterator[Record | Skip]:
        def record(row: TableRow) -> Record:
            name, cells = row.text("id") or row.place, [row.cells[name] for name in TENSORS]
            record = Record(name, row.place, stem(name), row.cells, weight=CHUNK_BYTES, identity=_identity(cells))
            return _described(record, self._with_metadata(row, row.cells.get("metadata")))

        try:
            yield from map_rows(read_table(table, frozenset(TENSORS).issubset), record)
        except NotThisTable as error:
            cure = f'it needs {", ".join(TENSORS)}; name them, as in columns={{"target_latents": "latents"}}'
            yield Skip(table.name, error.reason, f"{error.detail}; {cure}")

    def _open(self, file: File, *, values: bool = True) -> TableRow:
        from polycorpus.builders.latents.layouts.tensor_files import read_sample

        return object_row(read_sample(file, values=values), file.name, replace(file, columns=self.files.columns))

    def _header(self, sample: Sample, place: str) -> Header:
        from polycorpus.rows.tensors import read_tensors

        if isinstance(sample, File) and sample.path in self._headers:
            return self._headers[sample.path]
        header = Header(TableRow(place, {}), ())
        try:
            row = self._open(sample, values=False) if isinstance(sample, File) else TableRow(place, dict(sample))
            plain = {key: cell for key, cell in row.cells.items() if isinstance(cell, str | int | float)}
            header = Header(self._with_metadata(replace(row, cells=plain), row.cells.get("metadata")), ())
            header = header._replace(widths=tuple(read_tensors(row.cells)[1].items()))
        except TransientError:
            raise
        except BadRecord:
            pass  # `convert` reports it
        if isinstance(sample, File):
            self._headers[sample.path] = header
        return header

    def _with_metadata(self, row: TableRow, metadata: Any) -> TableRow:
        """Its entries count as columns. None of them is unused, since each row keeps them all."""
        with suppress(BadRecord):
            given = load_metadata(metadata)
            said = json.loads(dump_metadata(given))
            keys = {column_name(name): name for name in said if column_name(name) not in row.header}
            self._carried.update({key: (key,) for key in keys})
            cells = {key: said[name] for key, name in keys.items()}
            cells[_RECORDING] = given.get("audio_path")  # with its folders, which rows leave out
            return replace(row, cells=row.cells | cells, spelling={**row.header, **keys})
        return row


def _described(record: Record, row: TableRow) -> Record:
    """Its group is the recording: ACE-Step names its files by a random id, and may hold one song under several."""
    return replace(record, rows=(row,), group=stem(str(row.get(_RECORDING) or record.id)))


def _identity(cells: list[Any]) -> str | None:
    with suppress(KeyError, TypeError, ValueError):  # tensors that some other program stored
        return digest_bytes(b"".join(bytes(cell["data"]) for cell in cells if isinstance(cell["data"], list | bytes)))
    return None
