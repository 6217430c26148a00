"""What some options need to know of the whole corpus before its first row is made."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from polycorpus.builders.corpus.file import File, is_url
from polycorpus.builders.dna.layouts.genomes import Chromosome, read_genome
from polycorpus.builders.dna.layouts.table import Listed, read_sequences, until_broken
from polycorpus.builders.dna.options import HeldOut
from polycorpus.builders.dna.spans import Span
from polycorpus.builders.dna.windows import block_at, block_size
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow
from polycorpus.digest import digest_bytes
from polycorpus.errors import OptionError
from polycorpus.reports import Skip
from polycorpus.rows.dna import chromosome_key

_NAMES_SHOWN = 10
_FIRST_ROWS = 100
_COMPARED_BYTES = 2**28


class Regions(NamedTuple):
    """The `regions=` of some files."""

    bed: File
    spans: dict[str, list[Span]]
    first: File  # of those that it cuts, which reports `unknown`
    unknown: list[Skip]


def read_entries(file: File, more: Iterable[str] = ()) -> Iterator[Chromosome | Listed | Skip]:
    """`more` names further columns to read."""
    if file.suffix in TABLE_SUFFIXES:
        return until_broken(file, lambda file: read_sequences(file, more))
    return until_broken(file, read_genome)


def _readable(file: File, more: Iterable[str] = ()) -> Iterator[Chromosome | Listed]:
    for entry in read_entries(file, more):
        if not isinstance(entry, Skip):  # the build reports those
            yield entry
        del entry  # or two chromosomes are in memory while the next is read


def first_rows(tables: Sequence[File], more: Iterable[str]) -> Iterator[tuple[TableRow, File]]:
    """Of each table on disk. Of remote ones, which may be thousands of shards, only the first is opened."""
    for file in [*tables[:1], *(file for file in tables[1:] if not is_url(file.stored))]:
        entries = islice(_readable(file, more), _FIRST_ROWS)
        yield from ((entry.row, file) for entry in entries if isinstance(entry, Listed))


def are_compared(tables: Sequence[File]) -> bool:
    """Whether to look for rows that two tables or splits share. That remembers each, which a stream would outgrow."""
    patterns = {re.sub(r"\d+", "", file.name.rpartition("/")[2]) for file in tables}
    return sum(file.size for file in tables) <= _COMPARED_BYTES or 1 < len(patterns) == len(tables)


def missing_chromosomes(files: Iterable[File], keys: Iterable[str]) -> tuple[set[str], str]:
    """Those of `keys` that no file has, and words for some that they do have. It reads no further than it must."""
    missing, seen = set(keys), dict[str, None]()
    names = (name for file in files for name in map(attrgetter("name"), _readable(file)) if name)
    while missing and (name := next(names, None)):
        missing.discard(chromosome_key(name))
        if len(seen) < _NAMES_SHOWN:
            seen[name] = None
    return missing, f"the corpus has {', '.join(seen)}" if seen else "the corpus names no chromosomes"


def check_held_out(held_out: HeldOut, missing: set[str], known: str) -> None:
    for key, (split, name) in held_out.items():
        if key in missing:
            raise OptionError(f"{split}_chroms names {name!r}, which is not among the sequences: {known}.")


def rival_genomes(files: Iterable[File], keys: Iterable[str]) -> str | None:
    """Words for two files that each have one of these chromosomes, with different bases."""
    genomes, keys = [file for file in files if file.suffix not in TABLE_SUFFIXES], set(keys)
    seen: dict[str, tuple[File, str]] = {}
    for file in genomes if len(genomes) > 1 else ():
        for entry in _readable(file):
            if (key := chromosome_key(entry.name)) in keys:
                content = digest_bytes(entry.sequence.upper().encode())
                first, theirs = seen.setdefault(key, (file, content))
                if first is not file and theirs != content:
                    return f"{first.name} and {file.name} each have a chromosome {entry.name}"
            del entry
    return None


class TableBlocks:
    """Where the first row of each block starts, in tables with coordinates, whose rows may overlap in any order."""

    def __init__(self, files: Iterable[File] = ()) -> None:
        self.first: dict[str, dict[int, int]] = defaultdict(dict)
        for file in files:
            rows = _readable(file) if file.suffix in TABLE_SUFFIXES else iter(())
            top = next(rows, None)
            for row in chain([top], rows) if isinstance(top, Listed) and top.located else ():
                if isinstance(row, Listed) and row.located:
                    blocks, block = self.first[chromosome_key(row.name)], block_at(row.start)
                    blocks[block] = min(row.start, blocks.get(block, row.start))

    def overlaps_next(self, row: Listed) -> bool:
        blocks, block = self.first.get(chromosome_key(row.name), {}), block_at(row.start)
        while blocks and (block := block + block_size(block)) < row.end:
            if blocks.get(block, row.end) < row.end:
                return True
        return False
