"""The one loop that tries a builder's layouts on the files of a split, and accounts for what none of them takes."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import ClassVar, Protocol, TypeGuard

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Source, as_skip
from polycorpus.builders.corpus.suggestion import suggest_columns
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX
from polycorpus.builders.formats.tables.table import (
    NOT_THIS_TABLE,
    TABLE_SUFFIXES,
    AllLeftOut,
    NotForTransform,
    NotThisTable,
    RawRecord,
    source_records,
)
from polycorpus.credentials import without_credentials
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Skip

_TABLES_SHOWN_FROM = 20
_COLUMNS_SHOWN = 12
_CHARACTERS_SHOWN = 60  # of a cell


class Layout(Protocol):
    """One way in which a corpus may be laid out."""

    def claim(self, corpus: Corpus, files: "Unclaimed") -> Iterable[Source]:
        """Yield a source for whatever has this layout. The files that a source names are taken for it."""
        ...


class Reserving(Protocol):
    """A layout whose sources come late, but whose files no earlier layout may try, such as sidecars."""

    def reserve(self, corpus: Corpus, files: "Unclaimed") -> None:
        """Take files before any layout claims. It runs anew for each split, so it replaces what it kept before."""
        ...


def _is_reserving(layout: object) -> TypeGuard[Reserving]:
    return hasattr(layout, "reserve")  # `isinstance` with a protocol is slow, and a collator asks for each row


class Skips(Source):
    """A source that yields no records, only the skips for files that no layout reads."""


class Unclaimed:
    """The files of one split that no layout has taken yet, in their order.

    Attributes:
        given: All the files of the split, taken or not.
        sources: Those that earlier layouts have yielded.
        manifests: The sources of `ManifestLayout`s. A layout may add one of its own that names media files.
    """

    def __init__(self, files: Sequence[File]) -> None:
        self.given = list(files)
        self.sources: list[Source] = []
        self.manifests: list[Source] = []
        self._left = {file.path: file for file in files}
        self._skips: list[Skip] = []
        self._rejections: dict[File, Skip] = {}

    def __iter__(self) -> Iterator[File]:
        return iter(list(self._left.values()))

    def __len__(self) -> int:
        return len(self._left)

    def __contains__(self, file: File) -> bool:
        return file.path in self._left

    def with_suffix(self, *suffixes: str) -> list[File]:
        wanted = frozenset(suffixes)
        return [file for file in self._left.values() if file.suffix in wanted]

    def take(self, files: Iterable[File]) -> list[File]:
        """Keep these files from later layouts, and return them."""
        taken = list(files)
        for file in taken:
            self._left.pop(file.path, None)
        return taken

    def report(self, *skips: Skip) -> None:
        """Have these reported after the split's records."""
        self._skips += skips

    def reject(self, file: File, error: BadRecord, needs: str = "") -> None:
        """Note why a layout cannot read a file. That is reported unless a later layout takes the file.

        Args:
            file: The would-be manifest.
            error: `NotThisTable` if it has other columns, or any other fault.
            needs: Which columns a table needs. Of several rejections, the last that says so is reported.
        """
        if isinstance(error, TransientError):
            raise error
        if not isinstance(error, NotThisTable):
            if not (file.suffix == ".txt" and is_note(file)):
                self._rejections[file] = as_skip(error, file.name)
        elif isinstance(error, AllLeftOut):
            self.take([file])
            self.report(Skip(file.name, error.reason, error.detail, fault=False))
        elif file.suffix != ".txt" and not is_note(file) and (needs or file not in self._rejections):
            # A .txt or .json of another shape is more likely a note or some program's settings than a faulty manifest.
            is_transformed = isinstance(error, NotForTransform)
            detail = f"{error.detail}; {needs}" if needs and not is_transformed else error.detail
            is_fault = file.suffix != ".json" or is_transformed
            self._rejections[file] = Skip(error.source or file.name, error.reason, detail, is_fault)

    def require_source(self) -> None:
        """Raise if no layout has yielded a source and a would-be manifest was rejected: its fault is then the cause.

        The loop calls it last. A layout calls it before it yields media that lack the text which they need.
        """
        rejected = [(file, skip) for file, skip in self._rejections.items() if file in self]
        if rejected and not self.sources:
            file, skip = max(rejected, key=lambda each: each[1].fault)
            hint = transform_hint([file]) if skip.reason == NOT_THIS_TABLE else ""
            raise BadRecord(skip.reason, skip.detail + hint, skip.source)

    def skips(self) -> list[Skip]:
        """Return the faults of the files that no layout took, and what layouts have reported."""
        return [skip for file, skip in self._rejections.items() if skip.fault and file in self] + self._skips


class ManifestLayout:
    """A layout in which one file lists the records. A subclass defines `source`.

    The sources of all such layouts come in the order of their files, whichever layout reads each.
    """

    SUFFIXES: ClassVar[tuple[str, ...]] = TABLE_SUFFIXES
    NEEDS: ClassVar[str] = ""  # for the report on a table that no layout reads: the columns that it would need

    def source(self, corpus: Corpus, file: File) -> Source | None:
        """Return the file's source. If it has another layout, return None, or raise `NotThisTable` to say why."""
        raise NotImplementedError

    def candidates(self, files: Unclaimed) -> list[File]:
        """Return the files to try."""
        return files.with_suffix(*self.SUFFIXES)

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        for file in self.candidates(files):
            if file not in files:  # an earlier source reads it
                continue
            try:
                source = self.source(corpus, file)
            except BadRecord as error:
                files.reject(file, error, self.NEEDS)
                continue
            if source is not None:
                files.take([file])
                files.manifests.append(source)
                yield source


def claim_sources(corpus: Corpus, files: Sequence[File], layouts: Iterable[Layout]) -> list[Source]:
    """Return the sources that the layouts, tried in order, make of one split's files.

    Raises:
        BadRecord: There are none, and a file that might have been a manifest could not be read as one.
    """
    layouts = list(layouts)
    unclaimed = Unclaimed(files)
    by_name = {file.name: file for file in files}
    for layout in layouts:
        if _is_reserving(layout):
            layout.reserve(corpus, unclaimed)
    shards = [file for file in files if file.suffix == SHARD_SUFFIX]
    for layout in layouts:
        for source in layout.claim(corpus, unclaimed):
            unclaimed.sources.append(source)
            unclaimed.take(source.files)
            if source.name in by_name:
                unclaimed.take([by_name[source.name]])
        if shards and unclaimed.manifests:  # a manifest may name their members, in any order
            members = [member for shard in shards for member in corpus.add(shard.path, unpack=True)]
            others = [file for file in files if file.suffix != SHARD_SUFFIX]
            return claim_sources(corpus, others + members, layouts)
    unclaimed.require_source()
    sources = _manifests_in_file_order(unclaimed)
    skips = unclaimed.skips()
    if skips:
        sources.append(Skips("", partial(iter, skips)))
    return sources


def transform_hint(files: Iterable[File]) -> str:
    """Return lines that show the first record of the first table among `files`, and a `transform` to start from."""
    tables = (file for file in files if file.suffix in TABLE_SUFFIXES and not is_note(file))
    for table in islice(tables, _TABLES_SHOWN_FROM):
        with suppress(BadRecord):
            record = next(source_records(table), None)
            if isinstance(record, RawRecord) and record.cells:
                return _hint(record, table)
    return ""


def _hint(record: RawRecord, table: File) -> str:
    cells = dict(islice(record.cells.items(), _COLUMNS_SHOWN))
    shown = ", ".join(f"{_quoted(name)}: {_shortened(cell)}" for name, cell in cells.items())
    lines = f"\nThe first record, at {record.place}, is {{{shown}}}."
    roles = table.columns.roles if table.columns else {}
    if not roles or (table.columns and table.columns.transformer):
        return lines
    chosen = suggest_columns(record.cells, roles)
    values = {ours: "..." if theirs is None else f"record[{_quoted(theirs)}]" for ours, theirs in chosen.items()}
    body = ", ".join(f"{_quoted(ours)}: {value}" for ours, value in values.items())
    start = f"transform=lambda record: {{{body}}}"
    return f"{lines}\nTo read it, adapt this: {start}\nOur column names are {', '.join(roles)}."


def _quoted(name: object) -> str:
    return json.dumps(str(name)[:_CHARACTERS_SHOWN], ensure_ascii=False)


def _shortened(cell: object) -> str:
    """Return a cell as an error may show it: short, and without a URL's secrets."""
    if isinstance(cell, Mapping):
        return "{" + ", ".join(f"{_quoted(name)}: ..." for name in islice(cell, _COLUMNS_SHOWN)) + "}"
    if isinstance(cell, list):
        return f"[{_shortened(cell[0])}, ...]" if cell else "[]"
    if isinstance(cell, bytes):
        return f"<{len(cell):,} bytes>"
    text = repr(without_credentials(cell) if isinstance(cell, str) else cell)
    return text if len(text) <= _CHARACTERS_SHOWN else text[:_CHARACTERS_SHOWN] + "..."


def _manifests_in_file_order(files: Unclaimed) -> list[Source]:
    positions = {file.name: position for position, file in enumerate(files.given)}
    ordered = iter(sorted(files.manifests, key=lambda source: positions.get(source.name, len(positions))))
    manifests = set(map(id, files.manifests))
    return [next(ordered) if id(source) in manifests else source for source in files.sources]
