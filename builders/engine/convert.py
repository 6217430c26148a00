"""Records to Arrow rows, a chunk at a time. Cached builds, their workers, Ray and streams all run this code."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from polycorpus.builders.corpus.file import has_surrogates
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import CHUNK_BYTES, Record, as_skip
from polycorpus.builders.corpus.stamps import SeenFiles, noting_reads
from polycorpus.builders.engine.encode import Encoder, Result
from polycorpus.builders.engine.plan import SplitAssignment, SplitPlan
from polycorpus.builders.engine.questions import ValidationTally
from polycorpus.credentials import public_cell, without_credentials
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.reports import Doubt, Skip
from polycorpus.rows.checksums import seal
from polycorpus.store import Store


class Outcome(NamedTuple):
    """What became of one record."""

    source: str
    split: str
    given_split: str
    source_number: int
    draw: float | None
    identity: str | None
    rows: int
    skips: list[Skip]


@dataclass
class Converted:
    table: pa.Table  # the rows of all the outcomes, in their order
    outcomes: list[Outcome]
    probed: dict[str, str | None]
    seen: SeenFiles = field(default_factory=dict)  # the files that were opened


@dataclass
class Job:
    """All that the engine knows of a builder. Calling it converts a chunk."""

    kind: str
    reads: str
    files: Corpus
    plan: SplitPlan
    schema: pa.Schema
    chunk_records: int
    duplicates_within_source: bool
    prefetch: Callable[[list[Record]], None]
    convert: Callable[[Record], Iterable[Result]]
    encoder: Encoder | None
    store: Store | None = None  # a stream keeps nothing
    chunk_growth: int = 1  # how many times as many records a chunk may come to hold; a stream's must come steadily

    def chunks(self, entries: Iterable[SplitAssignment]) -> Iterator[list[SplitAssignment]]:
        """A chunk has a fixed cost, so a build's grow as it goes on: never to where the last one keeps it waiting."""
        least = max(self.chunk_records, self.encoder.processor.batch_size if self.encoder else 1)
        chunk: list[SplitAssignment] = []
        weight = 0
        for count, placed in enumerate(entries):
            size = least * min(1 + count // (32 * least), self.chunk_growth)
            chunk.append(placed)
            weight += placed.entry.weight if isinstance(placed.entry, Record) else 0
            if len(chunk) >= size or weight >= CHUNK_BYTES:
                yield chunk
                chunk, weight = [], 0
        if chunk:
            yield chunk

    def no_records(self, where: str = "") -> CorpusError:
        start = f"No rows{where} came from {self.files.root}"
        return CorpusError(f"{start}: it holds no records. This builder reads {self.reads}.")

    def __call__(self, chunk: list[SplitAssignment]) -> Converted:
        seen: SeenFiles = {}
        with noting_reads(seen) if self.store else nullcontext():
            converted = self._convert(chunk)
        converted.seen = seen
        return converted

    def _convert(self, chunk: list[SplitAssignment]) -> Converted:
        self.prefetch([placed.entry for placed in chunk if isinstance(placed.entry, Record)])
        converted = ((placed.entry, self._plain(placed)) for placed in chunk)
        pieces: list[Any] = []
        outcomes = []
        with self.encoder.processor.remembering_in(self.store) if self.encoder and self.store else nullcontext():
            every = self.encoder.encoded(converted) if self.encoder else (results for _, results in converted)
            for (entry, split, given, number, draw), results in zip(chunk, every, strict=True):
                skips = [result for result in results if isinstance(result, Skip)]
                kept = [result for result in results if not isinstance(result, Skip)]
                pieces += kept
                count = sum(1 if isinstance(row, dict) else len(row) for row in kept)
                identity = entry.identity if isinstance(entry, Record) else None
                outcomes.append(Outcome(entry.source, split, given, number, draw, identity, count, skips))
        return Converted(self._to_table(pieces), outcomes, self.files.take_probed())

    def _plain(self, placed: SplitAssignment) -> list[Result]:
        record = placed.entry
        if isinstance(record, Skip):
            return [record]
        shared = {"id": record.id, "source": record.source, "split": placed.split}
        if "://" in record.id or "://" in record.source:
            shared = {name: without_credentials(text) for name, text in shared.items()}
        if record.kept:
            shared |= public_cell(record.kept)
        try:
            if has_surrogates(record.source):
                raise BadRecord("file name that is not UTF-8", "rename the file")
            return [_filled(result, shared) for result in self.convert(record)]
        except BadRecord as error:
            return [as_skip(error, record.source, record.place)]

    def _to_table(self, pieces: list[Any]) -> pa.Table:
        tables = []
        try:
            for are_dicts, run in groupby(pieces, key=lambda piece: isinstance(piece, dict)):
                if are_dicts:
                    tables.append(pa.Table.from_pylist(list(run), self.schema))
                else:
                    tables += [table.select(self.schema.names).cast(self.schema) for table in run]
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
            raise OptionError(f"A {self.kind} row does not fit the features that were declared: {error}") from error
        return seal(pa.concat_tables(tables or [self.schema.empty_table()]))


def _filled(result: Result, shared: dict[str, Any]) -> Result:
    if isinstance(result, dict):
        return {**shared, **result}
    if not isinstance(result, Skip):
        for name in [name for name in shared if name not in result.column_names]:
            result = result.append_column(name, pa.repeat(shared[name], len(result)))
    return result


@dataclass
class OutcomeFilter:
    """The part of the work that must see outcomes in order: stopping at a fault, and dropping duplicates."""

    job: Job
    tally: ValidationTally = field(default_factory=ValidationTally)
    _kept: dict[tuple[str, str], tuple[int, str]] = field(default_factory=dict)

    def judge(self, converted: Converted) -> Iterator[tuple[Outcome, int]]:
        """Each outcome, and where its rows start in the table. A duplicate's outcome has no rows."""
        offset = 0
        for outcome in converted.outcomes:
            start, offset = offset, offset + outcome.rows
            if outcome.identity is not None and outcome.rows:
                key, here = (outcome.given_split, outcome.identity), (outcome.source_number, outcome.source)
                first = self._kept.setdefault(key, here)
                if first is not here and (self.job.duplicates_within_source or first[0] != outcome.source_number):
                    duplicate = Skip(outcome.source, "duplicate", f"the same as {first[1]}", fault=False)
                    outcome = outcome._replace(rows=0, skips=[duplicate])
            for skip in outcome.skips:
                self.check(skip)
            if any(isinstance(skip, Doubt) for skip in outcome.skips):
                outcome = outcome._replace(skips=[skip for skip in outcome.skips if not isinstance(skip, Doubt)])
            self.tally.add(outcome.rows, outcome.skips)
            yield outcome, start

    def check(self, skip: Skip) -> None:
        if isinstance(skip, Doubt):
            self.job.plan.accounts.doubt(skip)
        elif skip.fault and self.job.plan.options.on_error == "raise":
            raise BadRecord(skip.reason, f'{skip.detail} (on_error="skip" leaves it out)'.lstrip(), skip.source)
