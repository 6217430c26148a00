"""What the builder of sequences must know of the whole corpus before it makes a row."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.layouts.table import TableSequence
from polycorpus.builders.dna.windows import block_at, block_size
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.digest import digest_bytes
from polycorpus.rows.dna import BASES, chromosome_key

_NAMES_SHOWN = 10
_NAMES_KEPT = 100_000  # a table without coordinates has a name for each row
_COMPARED_BYTES = 2**28
_SECOND_SEQUENCE = re.compile(r"(?:source_)?(?:seq|sequence)(?:_?2|_b)")

ReadSequences = Callable[[File], Iterator[tuple[str | None, str]]]  # yields each sequence's name and bases


def are_compared(tables: Sequence[File]) -> bool:
    """Return whether to look for rows that tables or splits share. That keeps each row's digest in memory."""
    if sum(file.size for file in tables) <= _COMPARED_BYTES:
        return True
    patterns = {re.sub(r"\d+", "", file.name.rpartition("/")[2]) for file in tables}
    are_shards = len(patterns) < len(tables)
    return len(tables) > 1 and not are_shards


def has_split_column(row: TableRow) -> bool:
    """Return whether a table may name its splits. One scan then finds those and the held-out rows together."""
    return any(name in row.header for name in SPLIT_COLUMNS)


def second_sequence_column(row: TableRow) -> str | None:
    """Return the table's own name for a column that holds the other sequence of a pair."""
    return next((name for key, name in row.header.items() if _SECOND_SEQUENCE.fullmatch(key)), None)


class ChromosomeNames:
    """The names in each file. A file that the scan has not covered is read only until the wanted names are found."""

    def __init__(self, read: ReadSequences) -> None:
        self._read = read
        self._names: dict[str, dict[str, None]] = defaultdict(dict)  # by the file's path
        self._complete: set[str] = set()

    def observe(self, file: File, name: str | None) -> None:
        names = self._names[file.path]
        if name and len(names) < _NAMES_KEPT:
            names[name] = None

    def mark_complete(self, file: File) -> None:
        """Note that all of a file's names were observed."""
        if len(self._names[file.path]) < _NAMES_KEPT:
            self._complete.add(file.path)

    def missing(self, files: Sequence[File], keys: Iterable[str]) -> tuple[set[str], str]:
        """Return those of the `chromosome_key`s that no file has, and a phrase with some names that they do have."""
        missing = set(keys)
        for file in files:
            missing -= set(map(chromosome_key, self._names[file.path]))
        for file in files:
            if missing and file.path not in self._complete:
                self._search(file, missing)
        names = list(dict.fromkeys(name for file in files for name in self._names[file.path]))
        if not names:
            return missing, "the corpus names no chromosomes"
        return missing, f"the corpus has {', '.join(names[:_NAMES_SHOWN])}"

    def _search(self, file: File, missing: set[str]) -> None:
        for name, sequence in self._read(file):
            del sequence  # or two chromosomes are in memory while the next is read
            self.observe(file, name)
            if name:
                missing.discard(chromosome_key(name))
            if not missing:
                return
        self.mark_complete(file)


class LetterCase:
    """Tells the files without an uppercase base. Those are not soft-masked, or every base would be a repeat."""

    def __init__(self, read: ReadSequences) -> None:
        self._read = read
        self._is_unmasked: dict[str, bool] = {}  # by the file's path, once it is known
        self._has_lowercase: set[str] = set()

    def observe(self, file: File, sequence: str) -> None:
        if file.path in self._is_unmasked:
            return
        if has_uppercase_base(sequence):
            self._is_unmasked[file.path] = False
        elif not sequence.isupper():
            self._has_lowercase.add(file.path)

    def is_known(self, file: File) -> bool:
        return file.path in self._is_unmasked

    def stays_as_it_is(self, file: File) -> bool:
        """Return whether it is known that none of the file's sequences will be made uppercase."""
        return self._is_unmasked.get(file.path) is False

    def mark_complete(self, file: File) -> None:
        """Note that all of a file's sequences were observed."""
        self._is_unmasked.setdefault(file.path, file.path in self._has_lowercase)

    def is_unmasked(self, file: File, sequence: str) -> bool:
        """Return whether to make this sequence uppercase. If the scan has not settled that, the file is read, once."""
        self.observe(file, sequence)
        if file.path in self._has_lowercase and not self.is_known(file):
            self._is_unmasked[file.path] = not any(has_uppercase_base(bases) for _, bases in self._read(file))
        return self._is_unmasked.get(file.path, False)


def has_uppercase_base(sequence: str) -> bool:
    return any(base in sequence for base in BASES)


def rival_genomes(genomes: Sequence[File], keys: Iterable[str], read: ReadSequences) -> str | None:
    """Return a phrase that names two genomes which have different bases under one of these chromosome names."""
    if len(genomes) < 2:
        return None
    wanted = set(keys)
    seen: dict[str, tuple[File, str]] = {}
    for file in genomes:
        for name, sequence in read(file):
            key = chromosome_key(name)
            if key in wanted:
                content = digest_bytes(sequence.upper().encode())
                first, first_content = seen.setdefault(key, (file, content))
                if first is not file and first_content != content:
                    return f"{first.name} and {file.name} each have a chromosome {name}"
            del sequence
    return None


class TableBlocks:
    """Where the first row of each block starts, in tables with coordinates, whose rows may overlap in any order."""

    def __init__(self) -> None:
        self._first_starts: dict[str, dict[int, int]] = {}  # by chromosome and block

    def __bool__(self) -> bool:
        return bool(self._first_starts)

    def observe(self, row: TableSequence) -> None:
        if row.is_located:
            starts = self._first_starts.setdefault(chromosome_key(row.name), {})
            block = block_at(row.start)
            starts[block] = min(row.start, starts.get(block, row.start))

    def overlaps_next(self, row: TableSequence) -> bool:
        """Return whether the row overlaps a row of a later block, which may land in another split."""
        starts = self._first_starts.get(chromosome_key(row.name))
        if not starts:
            return False
        block = block_at(row.start)
        while True:
            block += block_size(block)
            if block >= row.end:
                return False
            if starts.get(block, row.end) < row.end:
                return True
