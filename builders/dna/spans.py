"""The stretches of chromosomes that a file of regions covers."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import itemgetter

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.layouts.bed import read_bed
from polycorpus.builders.dna.layouts.gff import is_gff, read_gff
from polycorpus.builders.dna.layouts.table import coordinate
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord, OptionError
from polycorpus.reports import Skip
from polycorpus.rows.dna import chromosome_key

Span = tuple[int, int]  # 0-based, half-open


def read_features(file: File) -> Iterator[TableRow | Skip]:
    """Each row has `chrom`, `start` and `end`. A file of any other format than GFF or GTF is taken as BED."""
    empty = True
    for row in read_gff(file) if is_gff(file) else read_bed(file):
        empty = False
        yield row
    if empty:
        raise BadRecord("no regions", "expected BED (a chromosome, a start and an end), GFF or GTF", file.name)


def span_of(row: TableRow) -> Span:
    start, end = coordinate(row, "start"), coordinate(row, "end")
    if start is None or end is None or start > end:
        raise BadRecord("malformed record", "it needs a start, and an end that is not before it", row.place)
    return start, end


def read_spans(file: File) -> dict[str, list[Span]]:
    """By `chromosome_key`, merged. A bad line raises: it would change every split."""
    spans: dict[str, list[Span]] = defaultdict(list)
    types, gff = set[str](), is_gff(file)
    for row in read_features(replace(file, columns=None)):  # `columns=` is for the corpus's own tables
        if isinstance(row, Skip):
            raise BadRecord(row.reason, row.detail, row.source)
        spans[chromosome_key(row.text("chrom"))].append(span_of(row))
        if gff and len(types := types | {row.text("type")}) > 1:
            raise OptionError(
                f"regions: {file.name} is a GFF or GTF file with several types of feature, such as "
                f"{' and '.join(sorted(types))}. Give it the lines of one type, or read it with ./builders/regions "
                'and where={"type": ...}.'
            )
    return {key: merged(each) for key, each in spans.items()}


def clipped(spans: list[Span] | None, start: int, end: int) -> list[Span]:
    """The parts of merged `spans` between `start` and `end`; for None, all of that."""
    if spans is None:
        return [(start, end)]
    spans = spans[bisect_right(spans, start, key=itemgetter(1)) : bisect_left(spans, end, key=itemgetter(0))]
    return [(max(first, start), min(last, end)) for first, last in spans]


def merged(spans: Iterable[Span]) -> list[Span]:
    """Sorted, with those that overlap made one.

    >>> merged([(5, 9), (0, 6), (9, 12)])
    [(0, 9), (9, 12)]
    """
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined
