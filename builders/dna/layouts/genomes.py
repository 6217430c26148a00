"""FASTA, 2bit and GenBank files, one chromosome at a time."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from typing import IO, NamedTuple

from Bio import SeqIO

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.dna.coordinates import MAX_BASES
from polycorpus.builders.formats.streams import read_line
from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.reports import Skip
from polycorpus.rows.dna import refuse_protein
from polycorpus.rows.kmers import merged_kmers

GENBANK_SUFFIXES = (".gb", ".gbk", ".gbff", ".genbank")
# .faa holds proteins: it is read so that it is refused by name, and not passed over.
GENOME_SUFFIXES = (".fa", ".fasta", ".fna", ".fas", ".fsa", ".ffn", ".mfa", ".faa", ".2bit", *GENBANK_SUFFIXES)
_TEXT_BLOCK = 2**20
_UNMEASURED_BASES = 2**28  # held before the length of a sequence is known; no human chromosome has more
_TOO_LONG = ("sequence too long", f"over the limit of {MAX_BASES:,} bases; cut it into parts")
_2BIT_SIGNATURE = 0x1A412743


class Chromosome(NamedTuple):
    name: str
    sequence: str


def read_genome(file: File) -> Iterator[Chromosome | Skip]:
    """Yield a file's sequences, and raise `BadRecord` where the rest cannot be read. An unknown suffix means FASTA."""
    read = _read_fasta
    if file.suffix == ".2bit":
        read = _read_2bit
    elif file.suffix in GENBANK_SUFFIXES:
        read = _read_genbank
    empty = True
    for entry in read(file):
        empty = False
        yield _checked(entry, file) if isinstance(entry, Chromosome) else entry
        del entry  # or two chromosomes are in memory while the next is read
    if empty:
        raise BadRecord("no sequences", "the file is empty, or not in the format that its name says", file.name)


def _checked(chromosome: Chromosome, file: File) -> Chromosome | Skip:
    try:
        if not chromosome.name:
            raise BadRecord("sequence without a name", "write one after the >")
        if not chromosome.sequence:
            raise BadRecord("empty sequence")
        refuse_protein(chromosome.sequence)
    except BadRecord as error:
        return as_skip(error, f"{file.name}:{chromosome.name}")
    return chromosome


def _read_fasta(file: File) -> Iterator[Chromosome | Skip]:
    too_long: set[int] | None = None
    for (number, name), runs in _fasta_records(file):
        if not number:
            stray = next((run for _, run in runs if run), "")
            if stray:
                yield Skip(file.name, "text without a FASTA header", f"no line with > comes before {stray[:40]!r}")
            continue
        held, length = [], 0
        for _, run in runs:
            held.append(run)
            length += len(run)
            if length > min(_UNMEASURED_BASES, MAX_BASES):
                too_long = _too_long_records(file) if too_long is None else too_long
                if number in too_long:
                    held.clear()
                    yield Skip(f"{file.name}:{name}", *_TOO_LONG)
                    break
        else:
            chromosome = Chromosome(name, "".join(held))
            held.clear()
            yield chromosome
            del chromosome


def _too_long_records(file: File) -> set[int]:
    return {number for (number, _), runs in _fasta_records(file) if sum(len(run) for _, run in runs) > MAX_BASES}


def _fasta_records(file: File) -> Iterator[tuple[tuple[int, str], Iterator[tuple[object, str]]]]:
    """Yield each record's number and name, with its runs of bases. Number 0 holds any text above the first header."""
    return groupby(_numbered_runs(file), key=itemgetter(0))


def _numbered_runs(file: File) -> Iterator[tuple[tuple[int, str], str]]:
    with file.open_text() as text:
        while (line := text.readline(_TEXT_BLOCK)) and not line.lstrip().startswith(">"):
            yield (0, ""), "" if line.startswith((";", "#")) else line.strip()
        record = (0, "")
        for run in filter(None, _long_lines(line.lstrip(), text)):
            if run.startswith(">"):
                record, run = (record[0] + 1, "".join(run[1:].split(maxsplit=1)[:1])), ""
            if " " in run or "\t" in run or "\ufeff" in run:  # far quicker than a `replace` that finds nothing
                run = _without_spaces(run.replace("\ufeff", ""))
            yield record, run.rstrip()


def _without_spaces(run: str) -> str:
    """Return the bases of FASTA lines. Where they are k-mers that cannot be merged, a space stays, and is reported."""
    words = run.split()
    try:
        return (merged_kmers(words) if words else None) or "".join(words)
    except InvalidRecord:
        return " ".join(words)


def _long_lines(header: str, text: IO[str]) -> Iterator[str]:
    """Yield the lines, with runs of sequence joined: a string for every 60 bases is slow, and doubles their memory."""
    block = header
    while block:
        done = 0
        for start, end in sorted({*_lines_with(">", block), *_lines_with(";", block)}):
            yield block[done:start].replace("\n", "")
            # `cat` leaves a byte order mark before each file's first header.
            line = block[start:end].lstrip(" \t\ufeff")
            if not line.startswith(";"):
                yield line
            if end == len(block) and line.startswith((">", ";")):
                read_line(text)  # the block ends inside it, and only its first word counts
            done = end
        yield block[done:].replace("\n", "")
        block = text.read(_TEXT_BLOCK) + text.readline(_TEXT_BLOCK)


def _lines_with(mark: str, block: str) -> Iterator[tuple[int, int]]:
    """Yield where each line that holds `mark` starts and ends, without its line break."""
    place = block.find(mark)
    while place >= 0:
        line_break = block.find("\n", place)
        end = len(block) if line_break < 0 else line_break
        yield block.rfind("\n", 0, place) + 1, end
        place = block.find(mark, end)


def _read_2bit(file: File) -> Iterator[Chromosome | Skip]:
    with ExitStack() as stack:
        stream = stack.enter_context(file.open_decompressed())
        if file.local_path is None or not file.path.lower().endswith(".2bit"):
            # Biopython reads 2bit with `numpy.fromfile`, which needs a file on disk.
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            stream = copy
        try:
            size, count = stream.seek(0, io.SEEK_END), _2bit_count(stream)
            if count > size // 21:  # the least that a sequence takes; Biopython would look for every one
                raise ValueError(f"{size:,} bytes cannot hold {count:,} sequences")
            records = SeqIO.parse(stream, "twobit")
            if len(records) < count:
                raise ValueError("two sequences have the same name")
            for record in records:
                if len(record) > 4 * size:
                    raise ValueError(f"it is too short for the {len(record):,} bases of {record.id}")
                if len(record) > MAX_BASES:
                    yield Skip(f"{file.name}:{record.id}", *_TOO_LONG)
                else:
                    yield Chromosome(record.id, str(record.seq))
        except (ValueError, RuntimeError, MemoryError) as error:
            raise BadRecord("broken 2bit file", str(error)) from error


def _2bit_count(stream: IO[bytes]) -> int:
    """Return the number of sequences that the header states. Rewinds `stream`."""
    stream.seek(0)
    head = stream.read(12)
    stream.seek(0)
    for order in ("little", "big"):
        if int.from_bytes(head[:4], order) == _2BIT_SIGNATURE:
            return int.from_bytes(head[8:], order)
    return 0


class _GenBankText(io.TextIOBase):
    """Biopython passes over a record whose first line it does not know, so the records' ends are counted."""

    def __init__(self, file: File) -> None:
        self.lines, self.ends = file.lines(), 0

    def read(self, size: int | None = -1) -> str:
        return "" if size == 0 else "".join(self.lines)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        line = next(self.lines, "")
        self.ends += line.startswith("//")
        return line


def _read_genbank(file: File) -> Iterator[Chromosome | Skip]:
    text, count = _GenBankText(file), 0
    try:
        for record in SeqIO.parse(text, "genbank"):
            count += 1
            if len(record) > MAX_BASES:
                yield Skip(f"{file.name}:{record.id}", *_TOO_LONG)
            elif record.seq.defined:
                yield Chromosome(record.id, str(record.seq))
            else:
                yield Skip(f"{file.name}:{record.id}", "no bases in the record", 'download it as "GenBank (full)"')
    except (ValueError, AssertionError) as error:
        raise BadRecord("broken GenBank file", str(error)[:200], file.name) from error
    if text.ends > count:
        detail = f"{text.ends - count} of {text.ends} records do not start with LOCUS and seven spaces"
        yield Skip(file.name, "broken GenBank file", detail)
