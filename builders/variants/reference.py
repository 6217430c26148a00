"""Random access to a reference genome, through a copy of its bases in the cache.

FASTA and gzip can only be read from the start. The copy is made once, and serves every set of variants or regions.
"""

import json
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from polycorpus.builders.corpus.copies import kept_copy
from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.layouts.genomes import read_genome
from polycorpus.errors import BadRecord, CorpusError
from polycorpus.reports import Skip
from polycorpus.rows.dna import chromosome_key

OUTSIDE = "position outside the chromosome"
_FORMAT_VERSION = 2
_WRITE_BASES = 2**22


class Window(NamedTuple):
    chrom: str  # as the genome names it
    start: int
    end: int
    strand: str = "+"


class Reference:
    def __init__(self, file: File, scratch: Path) -> None:
        self.name = file.name
        folder = kept_copy(file, scratch / "genomes", partial(_copy, file), _FORMAT_VERSION)
        self.bases = folder / "bases"
        self.places: dict[str, list[int]] = json.loads((folder / "index.json").read_bytes())  # offset and length
        self.by_key = {chromosome_key(name): name for name in reversed(self.places)}

    def own_name(self, chrom: str) -> str:
        """Return the genome's name for a chromosome, such as "1" for "chr1". Raises `BadRecord`."""
        name = chrom if chrom in self.places else self.by_key.get(chromosome_key(chrom))
        if name:
            return name
        known = ", ".join(name for name, _ in zip(self.places, range(5), strict=False))
        raise BadRecord("chromosome not in the genome", f"{self.name} has no {chrom!r}, but names such as {known}")

    def length(self, name: str) -> int:
        return self.places[name][1]

    def letters(self, window: Window) -> bytes:
        """Return the forward strand's bases, in their letter case. The window lies inside its chromosome."""
        with self.bases.open("rb") as bases:
            bases.seek(self.places[window.chrom][0] + window.start)
            return bases.read(window.end - window.start)

    def window(self, chrom: str, pos: int, size: int) -> str:
        """Return `size` bases with the 1-based `pos` at index `size // 2`, with N past the chromosome's ends."""
        name = self.own_name(chrom)
        length = self.length(name)
        if not 1 <= pos <= length:
            raise BadRecord(OUTSIDE, f"{chrom}:{pos}, but it has {length} bases, counted from 1")
        start = pos - 1 - size // 2
        inside = Window(name, max(start, 0), min(start + size, length))
        return ("N" * (inside.start - start) + self.letters(inside).decode().upper()).ljust(size, "N")


def _copy(file: File, folder: Path) -> None:
    with (folder / "bases").open("wb") as bases:
        places = _write_bases(file, bases)
    (folder / "index.json").write_text(json.dumps(places))


def _write_bases(file: File, bases: IO[bytes]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    first_skip = None
    for entry in read_genome(file):
        if isinstance(entry, Skip):
            first_skip = first_skip or entry  # a variant on such a sequence is reported in its turn
            continue
        if entry.name in places:
            raise CorpusError(f"genome: {file.name} has two sequences named {entry.name!r}. Remove or rename one.")
        places[entry.name] = [bases.tell(), len(entry.sequence)]
        for start in range(0, len(entry.sequence), _WRITE_BASES):
            bases.write(entry.sequence[start : start + _WRITE_BASES].encode("ascii", "replace"))
        del entry  # or two chromosomes are in memory while the next is read
    if not places:
        raise CorpusError(f"genome: no DNA in {first_skip}")
    return places
