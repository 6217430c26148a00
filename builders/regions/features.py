"""A file's features, where their windows lie, and which label its file stands for."""

import re
from collections.abc import Iterator, Sequence, Set
from functools import partial

from polycorpus.builders.corpus.file import File, format_suffix
from polycorpus.builders.dna.layouts.table import CHROMOSOME_COLUMNS, coordinate, until_broken
from polycorpus.builders.dna.spans import Span, read_features, span_of
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, NotThisTable, TableRow, read_table
from polycorpus.errors import BadRecord
from polycorpus.evaluation import split_role
from polycorpus.reports import Skip

_STRANDS = {
    "+": "+",
    "1": "+",
    "+1": "+",
    "-": "-",
    "-1": "-",
    "\N{MINUS SIGN}": "-",
    ".": "+",
    "?": "+",
    "*": "+",
    "": "+",
}


def read_rows(file: File) -> Iterator[TableRow | Skip]:
    if is_table(file):
        return until_broken(file, partial(read_table, is_header=_is_header))
    return until_broken(file, read_features)


def is_table(file: File) -> bool:
    """Whether it is a table with named columns of regions."""
    try:
        return file.suffix in TABLE_SUFFIXES and next(read_table(file, _is_header), None) is not None
    except BadRecord as error:
        return not isinstance(error, NotThisTable)  # reading it tells what else is wrong


def _is_header(names: Set[str]) -> bool:
    return {"start", "end"} <= names and not names.isdisjoint(CHROMOSOME_COLUMNS)


def strand_of(row: TableRow) -> str:
    """A feature without one is read on the forward strand."""
    if (strand := _STRANDS.get(text := row.text("strand"))) is None:
        cure = 'if that column is something else, name them all: columns=["chrom", "start", "end", ...]'
        raise BadRecord("not a strand", f"expected +, - or a dot, found {text[:20]!r}; {cure}", row.place)
    return strand


def window_span(row: TableRow, strand: str, size: int) -> Span:
    """Read along its strand, the window has the summit, or else the feature's middle, at index `size // 2`."""
    start, end = span_of(row)
    # Outside narrowPeak's columns, and unless `columns=` has named it so, `peak` may be the peak's number.
    has_summit = "signalvalue" in row.header or row.header.get("peak", "").lower() != "peak"
    if has_summit and row.text("peak") not in ("", ".", "-1"):
        if (summit := start + (coordinate(row, "peak") or 0)) > end:
            detail = f"peak={row.text('peak')} must count from the region's start, and it has {end - start} bases"
            raise BadRecord("summit outside its region", detail, row.place)
        start, end = summit, summit + 1
    first = (start + end) // 2 - size // 2 if strand == "+" else (start + end + 1) // 2 + size // 2 - size
    return first, first + size


def label_names(groups: Sequence[Sequence[File]]) -> dict[str, str]:
    """By path; empty if there is only one label. Each group is the files of one genome, in one split that was given.

    Words for a split are no part of a label: `train/ctcf.bed` and `ctcf_test.bed` are both "ctcf".
    """
    files = [file for group in groups for file in group]
    paths = {file.path: file.name[: file.name.lower().rindex(format_suffix(file.name))] for file in files}
    if len(groups) > 1 and all(len({_own(paths[file.path]) for file in each}) == len(each) for each in groups):
        paths = {path: _own(name) for path, name in paths.items()}  # each group has a folder
    words = {path: re.split(r"[/_.\s-]+", name) for path, name in paths.items()}
    if any(split_role(word) == "train" for each in words.values() for word in each):
        paths = {path: "_".join(word for word in each if not split_role(word)) for path, each in words.items()}
    return paths if any(len({paths[file.path] for file in group}) > 1 for group in groups) else {}


def _own(name: str) -> str:
    return name.rpartition("/")[2]
