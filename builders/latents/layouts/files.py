"""Tensor files that no manifest speaks for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.latents.records import TENSOR_SUFFIXES, LatentsReader, is_temporary


@dataclass
class FilesLayout:
    reader: LatentsReader

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        samples = files.take(file for file in files.with_suffix(*TENSOR_SUFFIXES) if not is_temporary(file.name))
        if samples:
            read = partial(self.reader.file_records, samples)
            yield Source("", read, self.reader.columns, joins_tables=self.reader.is_transformed)
