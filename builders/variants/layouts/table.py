"""Tables with the columns chrom, pos, ref and alt."""

from collections.abc import Callable, Set

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.dna.layouts.base import Rows
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, read_table
from polycorpus.builders.variants.alleles import VARIANT_COLUMNS


class VariantTable(ManifestLayout):
    """A table in which each row is a variant. `make_source` raises `NotThisTable` for any other."""

    SUFFIXES = (*TABLE_SUFFIXES, ".txt")
    NEEDS = "a table of variants needs the columns chrom, pos, ref and alt"

    def __init__(self, make_source: Callable[[File], Source]) -> None:
        self._make_source = make_source

    def source(self, corpus: Corpus, file: File) -> Source:
        return self._make_source(file)


def read_variant_table(file: File, wanted: Set[str]) -> Rows:
    """Yield the rows, with the `wanted` columns beside a variant's own."""
    columns = {*wanted, *(name for names in VARIANT_COLUMNS.values() for name in names)}
    return read_table(file, _is_header, columns=columns)


def _is_header(found: Set[str]) -> bool:
    return all(not found.isdisjoint(names) for names in VARIANT_COLUMNS.values())
