"""A genome file as a source of records: one for each of its sequences."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.dna.coordinates import CHROMOSOME_COLUMNS, coordinate
from polycorpus.builders.dna.layouts.base import has_transform, with_user_columns
from polycorpus.builders.dna.layouts.genomes import Chromosome, read_genome
from polycorpus.builders.dna.layouts.text import TEXT_SUFFIX
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip
from polycorpus.rows.dna import SEQUENCE_COLUMNS, sequence_text


class GenomeSequence(NamedTuple):
    name: str
    sequence: str
    row: TableRow  # its columns, without the bases; `place` is its id


class GenomeFile(ManifestLayout):
    """A FASTA, 2bit or GenBank file. One of an unknown suffix, which the user has named, is taken as FASTA."""

    def __init__(self, make_source: Callable[[File], Source]) -> None:
        self._make_source = make_source

    def candidates(self, files: Unclaimed) -> list[File]:
        return [file for file in files if file.suffix not in (*TABLE_SUFFIXES, TEXT_SUFFIX)]

    def source(self, corpus: Corpus, file: File) -> Source:
        return self._make_source(file)


def read_genome_sequences(file: File) -> Iterator[GenomeSequence | Skip]:
    """Yield a genome's sequences after `transform=`, which gets records with `chrom` and `seq`."""
    names: Counter[str] = Counter()
    for entry in read_genome(file):
        if isinstance(entry, Skip):
            yield entry
        else:
            yield from _sequences(entry, file, names)
        del entry  # or two chromosomes are in memory while the next is read


def _sequences(chromosome: Chromosome, file: File, names: Counter[str]) -> Iterator[GenomeSequence | Skip]:
    """Yield what the user's options make of one chromosome. `names` counts those so far, to keep their ids apart."""
    is_transformed = has_transform(file)
    record = {"chrom": chromosome.name}
    if is_transformed:
        record["seq"] = chromosome.sequence
    for row in with_user_columns(iter([TableRow(f"{file.name}:{chromosome.name}", record)]), file):
        if isinstance(row, Skip):
            yield row
            continue
        try:
            name = row.text(*CHROMOSOME_COLUMNS) or chromosome.name
            sequence = _transformed_sequence(row) if is_transformed else chromosome.sequence
        except BadRecord as error:
            yield Skip(row.place, error.reason, error.detail)
            continue
        names[name] += 1
        row.place = f"{file.name}:{name}"
        if names[name] > 1:
            row.place += f"#{names[name]}"
        yield GenomeSequence(name, sequence, row)


def _transformed_sequence(row: TableRow) -> str:
    """Take the bases out of a row that `transform=` has made."""
    if coordinate(row, "start"):
        raise BadRecord("not a position", "a genome's sequence starts at 0; choose parts of it with regions=")
    sequence = sequence_text(row.get(*SEQUENCE_COLUMNS))
    row.cells = {key: cell for key, cell in row.cells.items() if key not in SEQUENCE_COLUMNS}
    return sequence
