"""Tables with the columns chrom, start and end."""

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.dna.conventions import as_bed, is_region_header
from polycorpus.builders.dna.layouts.base import MakeSource, Rows, first_row
from polycorpus.builders.formats.tables.table import AllLeftOut, NotForTransform, NotThisTable, map_rows, read_table


class RegionTable(ManifestLayout):
    """A table in which each row is a region. A table of anything else, such as ENCODE's metadata.tsv, is no fault."""

    NEEDS = "a table of regions needs the columns chrom, start and end"

    def __init__(self, make_source: MakeSource) -> None:
        self._make_source = make_source

    def source(self, corpus: Corpus, file: File) -> Source | None:
        try:
            first_row(read_region_table(file))
        except (AllLeftOut, NotForTransform):
            raise
        except NotThisTable:
            return None
        return self._make_source(file, read_region_table)


def read_region_table(file: File) -> Rows:
    return map_rows(read_table(file, is_region_header), as_bed)
