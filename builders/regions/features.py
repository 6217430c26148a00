"""Where a feature's window lies, and which label its file stands for."""

import re
from collections.abc import Sequence

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.options import without_suffix
from polycorpus.builders.dna.spans import Span
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import InvalidRecord
from polycorpus.evaluation import split_role

_FORWARD = ("+", "1", "+1", "1.0", "plus", "forward", "fwd", "f")
_REVERSE = ("-", "-1", "-1.0", "\N{MINUS SIGN}", "minus", "reverse", "rev", "r")
_UNSTRANDED = (".", "?", "*", "", "na")
_STRANDS = dict.fromkeys((*_FORWARD, *_UNSTRANDED), "+") | dict.fromkeys(_REVERSE, "-")


def strand_of(row: TableRow) -> str:
    """Return "+" or "-". A feature without a strand is read on the forward one."""
    text = row.text("strand").lower()
    if text not in _STRANDS:
        fix = 'if that column is something else, name them all: columns=["chrom", "start", "end", ...]'
        raise InvalidRecord("not a strand", f"expected +, - or a dot, found {text[:20]!r}; {fix}", row.place)
    return _STRANDS[text]


def window_span(span: Span, summit: int | None, strand: str, size: int) -> Span:
    """Return the window that has, along its strand, the summit or else the feature's middle at index `size // 2`."""
    start, end = span if summit is None else (summit, summit + 1)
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
