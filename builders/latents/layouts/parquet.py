"""A table with a sample in each row, such as this builder's own rows on the Hub."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.tables.table import map_rows, read_table
from polycorpus.builders.latents.records import LatentsReader
from polycorpus.reports import Skip
from polycorpus.rows.latents import TENSORS

_has_tensors = frozenset(TENSORS).issubset


@dataclass
class ParquetLayout(ManifestLayout):
    SUFFIXES = (".parquet",)
    NEEDS = f'it needs {", ".join(TENSORS)}; name them, as in columns={{"target_latents": "latents"}}'

    reader: LatentsReader

    def source(self, corpus: Corpus, file: File) -> Source:
        next(read_table(file, _has_tensors, columns={"id"}, alone=True), None)  # raises for another table
        return Source(file.name, partial(self._records, file), self.reader.columns)

    def _records(self, table: File) -> Iterator[Record | Skip]:
        return map_rows(read_table(table, _has_tensors), self.reader.row_record)
