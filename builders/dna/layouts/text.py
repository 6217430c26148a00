"""Files named .txt: a sequence on each line, as Genomic Benchmarks and DNABERT write them, a table, or FASTA."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats.tables.table import NotThisTable, TableRow, object_row
from polycorpus.rows.kmers import FASTA_WIDTHS

TEXT_SUFFIX = ".txt"
_LINES_TRIED = 3
_KMER_LINE = re.compile(r"[ACGTN]{3,6}(?: [ACGTN]{3,6})++ ?\t\d++")


class TextFile(ManifestLayout):
    """A .txt file. In a folder it is tried only where there are no other sequences.

    Args:
        table_source: Makes the source of a table or of lines, and raises `NotThisTable` for any other file.
        genome_source: Makes the source of a FASTA file.
        are_named: Whether the user has named the files one by one.
    """

    def __init__(
        self, table_source: Callable[[File], Source], genome_source: Callable[[File], Source], *, are_named: bool
    ) -> None:
        self._table_source, self._genome_source = table_source, genome_source
        self._are_named = are_named

    def candidates(self, files: Unclaimed) -> list[File]:
        if files.sources and not self._are_named:
            return []
        return [file for file in files.with_suffix(TEXT_SUFFIX) if not is_note(file)]

    def source(self, corpus: Corpus, file: File) -> Source:
        if any(line.startswith(">") for line in _first_lines(file)):
            return self._genome_source(file)
        try:
            return self._table_source(file)
        except NotThisTable:
            if self._are_named:  # the FASTA reader says what is wrong with it
                return self._genome_source(file)
            raise


def has_sequence_lines(file: File) -> bool:
    """Return whether each line of a .txt file is a sequence, and not a part of one that was wrapped."""
    lines = _first_lines(file) if file.suffix == TEXT_SUFFIX else []
    if len(lines) > 1 and len(lines[0]) in FASTA_WIDTHS and " " not in lines[0]:
        return False
    return bool(lines) and not any(line.strip("ACGTUNacgtun ") for line in lines)


def read_sequence_lines(file: File) -> Iterator[TableRow]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            yield object_row({"seq": line.strip()}, f"{file.name}:{number}", file)


def has_kmer_lines(file: File) -> bool:
    """Return whether a file has DNABERT's k-mers, a tab and a label, below no header or one that lacks the tab."""
    lines = _first_lines(file) if file.suffix in (TEXT_SUFFIX, ".tsv") else []
    rows = [line for line in lines if not _is_spaced_header(line)]
    return bool(rows) and all(map(_KMER_LINE.fullmatch, rows))


def read_kmer_lines(file: File) -> Iterator[TableRow]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip() and not _is_spaced_header(line):
            kmers, _, label = line.partition("\t")
            yield object_row({"seq": kmers, "label": label.strip()}, f"{file.name}:{number}", file)


def _is_spaced_header(line: str) -> bool:
    return line.lower().split(maxsplit=2) == ["sequence", "label"]


def _first_lines(file: File) -> list[str]:
    with file.open_text() as text:
        lines = iter(lambda: text.readline(2**16), "")  # a chromosome may be one line
        return list(islice(filter(None, map(str.strip, lines)), _LINES_TRIED))
