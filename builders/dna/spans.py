"""The stretches of chromosomes that a file of regions covers."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.conventions import REGION_COLUMNS
from polycorpus.builders.dna.coordinates import coordinate
from polycorpus.builders.dna.layouts.bed import read_bed
from polycorpus.builders.dna.layouts.gff import is_gff, read_gff
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord, OptionError
from polycorpus.reports import Skip
from polycorpus.rows.dna import chromosome_key

Span = tuple[int, int]  # 0-based, half-open


def read_features(file: File) -> Iterator[TableRow | Skip]:
    """Yield rows with `chrom`, `start` and `end`. A file that is neither GFF nor GTF is taken as BED."""
    read = read_gff if is_gff(file) else read_bed
    empty = True
    for row in read(file):
        empty = False
        yield row
    if empty:
        raise BadRecord("no regions", "expected BED (a chromosome, a start and an end), GFF or GTF", file.name)


def span_of(row: TableRow) -> Span:
    start, end = coordinate(row, *REGION_COLUMNS["start"]), coordinate(row, *REGION_COLUMNS["end"])
    if start is None or end is None or start > end:
        raise BadRecord("malformed record", "it needs a start, and an end that is not before it", row.place)
    return start, end


def read_spans(file: File) -> dict[str, list[Span]]:
    """Return the merged spans by `chromosome_key`. A bad line raises, since it would change every split."""
    spans: dict[str, list[Span]] = defaultdict(list)
    types: set[str] = set()
    has_types = is_gff(file)
    for row in read_features(file):
        if isinstance(row, Skip):
            raise BadRecord(row.reason, row.detail, row.source)
        spans[chromosome_key(row.text("chrom"))].append(span_of(row))
        if has_types:
            types.add(row.text("type"))
        if len(types) > 1:
            raise OptionError(
                f"regions: {file.name} is a GFF or GTF file with several types of feature, such as "
                f"{' and '.join(sorted(types))}. Give it the lines of one type, or read it with ./builders/regions "
                'and where={"type": ...}.'
            )
    return {key: merged(each) for key, each in spans.items()}


def clipped(spans: list[Span] | None, start: int, end: int) -> list[Span]:
    """Return the parts of merged `spans` between `start` and `end`; for None, all of that."""
    if spans is None:
        return [(start, end)]
    spans = spans[bisect_right(spans, start, key=itemgetter(1)) : bisect_left(spans, end, key=itemgetter(0))]
    return [(max(first, start), min(last, end)) for first, last in spans]


def merged(spans: Iterable[Span]) -> list[Span]:
    """Return the spans sorted, with those that overlap made one.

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
