"""BED, peak, GFF and GTF files."""

from collections.abc import Iterator

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.dna.layouts.base import MakeSource, Rows, first_row, with_user_columns
from polycorpus.builders.dna.layouts.bed import read_bed
from polycorpus.builders.dna.layouts.gff import is_gff
from polycorpus.builders.dna.spans import read_features
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES
from polycorpus.builders.regions.layouts.table import RegionTable, read_region_table
from polycorpus.errors import BadRecord


class AnnotationFile(ManifestLayout):
    """A file of features. One of an unknown suffix, which the user has named, is told by its lines."""

    def __init__(self, make_source: MakeSource) -> None:
        self._make_source = make_source

    def candidates(self, files: Unclaimed) -> list[File]:
        return [file for file in files if file.suffix not in TABLE_SUFFIXES]

    def source(self, corpus: Corpus, file: File) -> Source:
        return self._make_source(file, read_annotation)


class AnnotationSavedAsTable:
    """BED or GFF lines in a .tsv or .csv file. It is tried only where there are no other regions."""

    def __init__(self, make_source: MakeSource) -> None:
        self._make_source = make_source

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        if files.sources:
            return
        for file in files:
            try:
                if file.suffix in (".tsv", ".csv") and (is_gff(file) or first_row(read_bed(file))):
                    yield self._make_source(file, read_annotation)
                else:
                    first_row(read_region_table(file))  # raises, and says which columns it has
            except BadRecord as error:
                files.reject(file, error, RegionTable.NEEDS)


def read_annotation(file: File) -> Rows:
    return with_user_columns(read_features(file), file)
