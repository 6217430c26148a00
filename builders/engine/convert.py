"""Records to Arrow rows, a chunk at a time. Cached builds, their workers, Ray and streams all run this code."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from polycorpus.builders.corpus.file import has_surrogates
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import CHUNK_BYTES, Record, as_skip
from polycorpus.builders.corpus.stamps import SeenFiles, noting_reads
from polycorpus.builders.engine.encode import Encoder
from polycorpus.builders.engine.exclusion import Exclusion, excluded
from polycorpus.builders.engine.near.sketches import Deduplicator, Sketch, SketchBatch
from polycorpus.builders.engine.plan import SplitAssignment, SplitPlan
from polycorpus.builders.engine.questions import ValidationTally
from polycorpus.builders.engine.steps import Result, Step, batch_size_of, run_steps
from polycorpus.credentials import public_cell, without_credentials
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.protocol import Row
from polycorpus.reports import Doubt, Skip
from polycorpus.rows.checksums import add_checksums
from polycorpus.store import Store

if TYPE_CHECKING:
    from torch.nn import Module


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
    is_duplicate: bool = False  # of an earlier record of its split


@dataclass
class Converted:
    table: pa.Table  # the rows of all the outcomes, in their order
    outcomes: list[Outcome]
    probed: dict[str, str | None]
    seen: SeenFiles = field(default_factory=dict)  # the files that were opened
    sketches: SketchBatch | None = None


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
    steps: tuple[Step, ...]  # the builder's
    encoder: Encoder | None  # the last step
    exclusion: Exclusion
    store: Store | None = None  # a stream keeps nothing
    chunk_growth: int = 1  # how many times as many records a chunk may come to hold; a stream's must come steadily
    deduplicator: Deduplicator | None = None  # if given, each record is sketched as it is converted

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return self.steps if self.encoder is None else (*self.steps, self.encoder)

    def models(self) -> list["Module"]:
        return [model for step in self.all_steps for model in step.models()]

    def on_accelerator(self) -> bool:
        """Return whether a step holds a model that forked workers cannot use."""
        if self.encoder is not None and self.encoder.processor.on_accelerator():
            return True
        weights = (weight for step in self.steps for model in step.models() for weight in model.parameters())
        return any(weight.device.type != "cpu" for weight in weights)

    def without_steps(self) -> "Job":
        """Return a job that only converts records, to see what becomes of them. It stores no column."""
        return replace(self, steps=(), encoder=None, exclusion=Exclusion(), schema=pa.schema([]), deduplicator=None)

    def chunks(self, entries: Iterable[SplitAssignment]) -> Iterator[list[SplitAssignment]]:
        """Yield the entries in chunks. Each has a fixed cost, so a build's chunks grow as it goes on."""
        least = max(self.chunk_records, batch_size_of(self.all_steps))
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
        sketches: list[list[Sketch]] = []
        with noting_reads(seen) if self.store else nullcontext():
            pieces, outcomes = self.run(chunk, sketches)
        converted = Converted(self._to_table(pieces), outcomes, self.files.take_probed(), seen)
        if self.deduplicator is not None:
            places = [placed.entry.place if isinstance(placed.entry, Record) else "" for placed in chunk]
            converted.sketches = SketchBatch.of(sketches, places, self.deduplicator)
        return converted

    def run(
        self, chunk: list[SplitAssignment], sketches: list[list[Sketch]] | None = None
    ) -> tuple[list[Row | pa.Table], list[Outcome]]:
        """Return a chunk's rows, as dicts or tables whose checksums are still to come, and each record's outcome.

        If the job has a deduplicator, each record's sketches are added to `sketches`.
        """
        plain: Callable[[SplitAssignment], list[Result]] = self._plain
        if sketches is not None and self.deduplicator is not None:
            plain = partial(self._sketched, sketches=sketches)
        self.prefetch([placed.entry for placed in chunk if isinstance(placed.entry, Record)])
        pieces: list[Row | pa.Table] = []
        outcomes = []
        with self._remembering():
            for (entry, split, given, number, draw), results in zip(chunk, self._results(chunk, plain), strict=True):
                if self.exclusion.ids:
                    results = list(self.exclusion.apply(results, entry.source))
                skips = [result for result in results if isinstance(result, Skip)]
                kept = [result for result in results if not isinstance(result, Skip)]
                pieces += kept
                count = sum(1 if isinstance(row, dict) else len(row) for row in kept)
                identity = entry.identity if isinstance(entry, Record) else None
                outcomes.append(Outcome(entry.source, split, given, number, draw, identity, count, skips))
        return pieces, outcomes

    def _remembering(self) -> AbstractContextManager[object]:
        if self.store is None:
            return nullcontext()
        if self.encoder is None:
            return closing(self.store)
        return self.encoder.processor.remembering_in(self.store)

    def _results(
        self, chunk: list[SplitAssignment], plain: Callable[[SplitAssignment], list[Result]]
    ) -> Iterator[list[Result]]:
        if not self.all_steps:
            return map(plain, chunk)
        encode_table = None
        if self.encoder is not None and not self.steps:
            encode_table = self.encoder.encode_table
        conversions = ((placed.entry, plain(placed)) for placed in chunk)
        return run_steps(self.all_steps, conversions, self.store, encode_table)

    def _sketched(self, placed: SplitAssignment, sketches: list[list[Sketch]]) -> list[Result]:
        sketches.append([])
        return self._plain(placed, sketches[-1])

    def _plain(self, placed: SplitAssignment, sketches: list[Sketch] | None = None) -> list[Result]:
        record = placed.entry
        if isinstance(record, Skip):
            return [record]
        shared = {"id": record.id, "source": record.source, "split": placed.split}
        if "://" in record.id or "://" in record.source:
            shared = {name: without_credentials(text) for name, text in shared.items()}
        if self.exclusion.ids and self.exclusion.matches(shared["id"]):
            return [excluded(record.source, shared["id"])]
        if record.kept:
            shared |= public_cell(record.kept)
        try:
            if has_surrogates(record.source):
                raise BadRecord("file name that is not UTF-8", "rename the file")
            results = self.convert(record)
            if sketches is not None and self.deduplicator is not None:
                results = list(results)
                rows = [result for result in results if not isinstance(result, Skip)]
                if rows:
                    sketches += list(self.deduplicator.sketch(record, rows))
            return [_filled(result, shared) for result in results]
        except BadRecord as error:
            return [as_skip(error, record.source, record.place)]

    def _to_table(self, pieces: list[Row | pa.Table]) -> pa.Table:
        tables = []
        try:
            for are_dicts, run in groupby(pieces, key=lambda piece: isinstance(piece, dict)):
                if are_dicts:
                    tables.append(pa.Table.from_pylist(list(run), self.schema))
                else:
                    tables += [_as_schema(table, self.schema) for table in run]
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
            raise OptionError(f"A {self.kind} row does not fit the features that were declared: {error}") from error
        return add_checksums(pa.concat_tables(tables or [self.schema.empty_table()]))


def _as_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    return table.select(schema.names).cast(schema)


def _filled(result: Result, shared: dict[str, Any]) -> Result:
    if isinstance(result, dict):
        return {**shared, **result}
    if not isinstance(result, Skip):
        for name in [name for name in shared if name not in result.column_names]:
            result = result.append_column(name, pa.repeat(shared[name], len(result)))
    return result


FirstCopies = dict[tuple[str, str], tuple[int, str]]  # by split and identity: the source's number, and the record


@dataclass
class OutcomeFilter:
    """The part of the work that must see outcomes in order: stopping at a fault, and dropping duplicates."""

    job: Job
    tally: ValidationTally = field(default_factory=ValidationTally)
    first_copies: FirstCopies = field(default_factory=dict)

    def judge(self, outcomes: list[Outcome]) -> Iterator[tuple[Outcome, int]]:
        """Yield each outcome, and where its rows start in the table. A duplicate's outcome has no rows."""
        offset = 0
        for outcome in outcomes:
            start, offset = offset, offset + outcome.rows
            if outcome.identity is not None:
                outcome = self.unless_duplicate(outcome)
            for skip in outcome.skips:
                self.check(skip)
            if any(isinstance(skip, Doubt) for skip in outcome.skips):
                outcome = outcome._replace(skips=[skip for skip in outcome.skips if not isinstance(skip, Doubt)])
            self.tally.add(outcome.rows, outcome.skips)
            yield outcome, start

    def unless_duplicate(self, outcome: Outcome) -> Outcome:
        """Return the outcome, or one without rows if its split has had a record of the same identity."""
        if outcome.identity is None or not outcome.rows:
            return outcome
        key, here = (outcome.given_split, outcome.identity), (outcome.source_number, outcome.source)
        first = self.first_copies.setdefault(key, here)
        if first is here or (not self.job.duplicates_within_source and first[0] == outcome.source_number):
            return outcome
        duplicate = Skip(outcome.source, "duplicate", f"the same as {first[1]}", fault=False)
        return outcome._replace(rows=0, skips=[duplicate], is_duplicate=True)

    def check(self, skip: Skip) -> None:
        if isinstance(skip, Doubt):
            self.job.plan.usage.doubt(skip)
        elif skip.fault and self.job.plan.options.on_error == "raise":
            raise BadRecord(skip.reason, f'{skip.detail} (on_error="skip" leaves it out)'.lstrip(), skip.source)
