"""Tables with a `seq` column."""

from collections.abc import Callable, Set
from itertools import chain, islice
from typing import NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.dna.coordinates import CHROMOSOME_COLUMNS, MAX_BASES, coordinate
from polycorpus.builders.dna.labels import OTHER_LABEL_COLUMNS, Labels
from polycorpus.builders.dna.layouts.base import Rows, with_user_columns
from polycorpus.builders.dna.layouts.text import (
    has_kmer_lines,
    has_sequence_lines,
    read_kmer_lines,
    read_sequence_lines,
)
from polycorpus.builders.formats.tables.table import NOT_THIS_TABLE, NotThisTable, TableRow, read_table
from polycorpus.errors import BadRecord
from polycorpus.rows.dna import LABEL_COLUMNS, SEQUENCE_COLUMNS, sequence_text

_OTHER_COLUMNS = ("dna_sequence", "dna_seq", "nucleotide_sequence", "dna", "sequences", "text")  # if they hold bases
_ANY_SEQUENCE = (*SEQUENCE_COLUMNS, *_OTHER_COLUMNS)
_ROWS_TRIED = 20
COLUMNS = {"seq": _ANY_SEQUENCE, "chrom": CHROMOSOME_COLUMNS, "start": ("start",), "end": ("end",), "id": ("id",)}
_PLACE_COLUMNS = frozenset((*CHROMOSOME_COLUMNS, "start", "end", "id"))
_PLAIN_ROW_COLUMNS = {"id", "source", "split", "chrom", "start", "end", "seq"}  # those of the builder's own rows


class TableSequence(NamedTuple):
    """One row of a table. Without coordinates, it counts as a sequence of its own that starts at 0."""

    name: str | None  # of its chromosome
    start: int
    end: int
    is_located: bool  # whether the table gives its chromosome and its start
    sequence: str
    is_reverse: bool = False  # whether its bases are those of the minus strand


class SequenceTable(ManifestLayout):
    """A table in which each row is a sequence. `make_source` raises `NotThisTable` for any other."""

    NEEDS = "a table of sequences needs a `seq` or `sequence` column"

    def __init__(self, make_source: Callable[[File], Source]) -> None:
        self._make_source = make_source

    def source(self, corpus: Corpus, file: File) -> Source:
        return self._make_source(file)


def read_sequence_rows(file: File, labels: Labels) -> Rows:
    if has_sequence_lines(file):
        return with_user_columns(read_sequence_lines(file), file)
    columns = {"strand", *labels.named, *LABEL_COLUMNS, *(name for names in COLUMNS.values() for name in names)}
    try:
        rows = read_table(file, _is_header, columns=columns.union(OTHER_LABEL_COLUMNS))
        top = list(islice(rows, 1))
        if not (top and isinstance(top[0], TableRow) and _sequence_column(top[0]) in SEQUENCE_COLUMNS):
            top += islice(rows, _ROWS_TRIED)
            _check_holds_bases([row for row in top if isinstance(row, TableRow)], file)
    except NotThisTable:
        if has_kmer_lines(file):
            return with_user_columns(read_kmer_lines(file), file)
        raise
    return chain(top, rows)


def _sequence_column(row: TableRow) -> str:
    for name in _ANY_SEQUENCE:
        if name in row.cells:
            return name
    return "seq"


def _check_holds_bases(rows: list[TableRow], file: File) -> None:
    """Raise `NotThisTable` if a column of a common name, such as `text`, holds something other than sequences."""
    if not rows or any(_sequence_column(row) in SEQUENCE_COLUMNS for row in rows):
        return
    cells = (row.get(_sequence_column(row)) for row in rows)
    if not any(isinstance(cell, str) and not cell.upper().strip("ACGTUN \n") for cell in cells):
        raise NotThisTable(NOT_THIS_TABLE, f"it has {', '.join(rows[0].header)[:200]}", file.name)


def _is_header(names: Set[str]) -> bool:
    return not names.isdisjoint(_ANY_SEQUENCE)


def parse_sequence(row: TableRow) -> TableSequence:
    """Return a row's sequence and where it lies. Raises `BadRecord`."""
    sequence = sequence_text(row.get(*SEQUENCE_COLUMNS) or row.get(_sequence_column(row)))
    if _PLACE_COLUMNS.isdisjoint(row.cells) and len(sequence) <= MAX_BASES:  # as in most tables of labels
        return TableSequence(None, 0, len(sequence), False, sequence)
    chrom = row.text(*CHROMOSOME_COLUMNS)
    start, end = coordinate(row, "start"), coordinate(row, "end")
    is_located = bool(chrom) and start is not None
    if start is None:
        start = max(0, (end or 0) - len(sequence))
    elif start and end == start + len(sequence) - 1:  # counted from 1, with the end included
        start -= 1
    if start + len(sequence) > MAX_BASES:
        raise BadRecord("not a position", f"the sequence ends past {MAX_BASES}", row.place)
    name = chrom or row.text("id")
    if row.header.keys() >= _PLAIN_ROW_COLUMNS:  # a build gave a sequence without coordinates these, and no real place
        name = chrom
        is_located = is_located and not (chrom == row.text("id") and start == 0)
    is_reverse = is_located and row.cells.get("strand") in ("-", "-1", -1)
    return TableSequence(name or None, start, end or start + len(sequence), is_located, sequence, is_reverse)
