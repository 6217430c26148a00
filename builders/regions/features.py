"""Where a feature's window lies, and which label its file stands for."""

import re
from collections.abc import Sequence

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.coordinates import coordinate
from polycorpus.builders.dna.options import without_suffix
from polycorpus.builders.dna.spans import Span, span_of
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord
from polycorpus.evaluation import split_role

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


def strand_of(row: TableRow) -> str:
    """Return "+" or "-". A feature without a strand is read on the forward one."""
    text = row.text("strand")
    if text not in _STRANDS:
        fix = 'if that column is something else, name them all: columns=["chrom", "start", "end", ...]'
        raise BadRecord("not a strand", f"expected +, - or a dot, found {text[:20]!r}; {fix}", row.place)
    return _STRANDS[text]


def window_span(row: TableRow, strand: str, size: int) -> Span:
    """Return the window that has, along its strand, the summit or else the feature's middle at index `size // 2`."""
    start, end = span_of(row)
    # Outside narrowPeak's columns, and unless `columns=` has named it so, `peak` may be the peak's number.
    has_summit = "signalvalue" in row.header or row.header.get("peak", "").lower() != "peak"
    if has_summit and row.text("peak") not in ("", ".", "-1"):
        summit = start + (coordinate(row, "peak") or 0)
        if summit > end:
            detail = f"peak={row.text('peak')} must count from the region's start, and it has {end - start} bases"
            raise BadRecord("summit outside its region", detail, row.place)
        start, end = summit, summit + 1
    first = (start + end) // 2 - size // 2 if strand == "+" else (start + end + 1) // 2 + size // 2 - size
    return first, first + size


def label_names(groups: Sequence[Sequence[File]]) -> dict[str, str]:
    """Return each file's label by its path, or nothing if there is only one label.

    Each group is the files of one genome, in one split that was given.
    Words for a split are no part of a label: `train/ctcf.bed` and `ctcf_test.bed` are both "ctcf".
    """
    files = [file for group in groups for file in group]
    paths = {file.path: without_suffix(file.name) for file in files}
    if len(groups) > 1 and all(len({_base_name(paths[file.path]) for file in each}) == len(each) for each in groups):
        paths = {path: _base_name(name) for path, name in paths.items()}  # each group has a folder
    words = {path: re.split(r"[/_.\s-]+", name) for path, name in paths.items()}
    if any(split_role(word) == "train" for each in words.values() for word in each):
        paths = {path: "_".join(word for word in each if not split_role(word)) for path, each in words.items()}
    return paths if any(len({paths[file.path] for file in group}) > 1 for group in groups) else {}


def _base_name(name: str) -> str:
    return name.rpartition("/")[2]
