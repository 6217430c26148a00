"""Settling copies before the first row, for rows that are not written to files: those of a stream or a list.

A build sketches its records as it converts them, and mends its files afterwards. Both give the same rows.
"""

import dataclasses
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from datasets.utils import tqdm

from polycorpus.builders.corpus.file import is_url
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.convert import Job, OutcomeFilter
from polycorpus.builders.engine.near.sketch_table import SketchLog
from polycorpus.builders.engine.near.verdicts import settle
from polycorpus.builders.engine.plan import SplitAssignment
from polycorpus.builders.engine.steps import Result
from polycorpus.builders.engine.workers import Executor
from polycorpus.reports import Skip

Address: TypeAlias = tuple[str, int, int]  # a given split, the number of a source, and that of an entry in it

# A stream that stays within these is read through at its load, without being asked.
SMALL_BYTES = 2**26
SMALL_RECORDS = 10_000
_SMALL_WEIGHT = 2**30


class Thinned(NamedTuple):
    """The content of a record that loses some of its rows."""

    content: Any
    skips: list[Skip]  # the source of each is a row's id
    keeps_rows: bool


@dataclass
class Arrangement:
    """An arranger that moves records between train and validation, and leaves out the copies."""

    inner: Callable[[Iterator[SplitAssignment]], Iterator[SplitAssignment]]
    failures: dict[Address, Skip] = field(default_factory=dict)
    moves: dict[Address, str] = field(default_factory=dict)
    losses: dict[Address, tuple[list[Skip], bool]] = field(default_factory=dict)  # as in `Thinned`

    def __call__(self, entries: Iterator[SplitAssignment]) -> Iterator[SplitAssignment]:
        for address, placed in _addressed(self.inner(entries)):
            entry = self.failures.get(address, placed.entry)
            if address in self.losses and isinstance(entry, Record):
                entry = dataclasses.replace(entry, content=Thinned(entry.content, *self.losses[address]))
            yield placed._replace(entry=entry, split=self.moves.get(address, placed.split))


def small_corpus(job: Job) -> list[SplitAssignment] | None:
    """Return all the entries if the corpus is local and small, and else None."""
    files = job.files.listed.values()
    if sum(file.size for file in files) > SMALL_BYTES or any(is_url(file.stored) for file in files):
        return None
    entries, weight = [], 0
    for placed in job.plan.everything():
        entries.append(placed)
        weight += placed.entry.weight if isinstance(placed.entry, Record) else 0
        if len(entries) > SMALL_RECORDS or weight > _SMALL_WEIGHT:
            return None
    return entries


def settled_job(job: Job, executor: Executor, entries: Iterable[SplitAssignment]) -> Job:
    """Convert all the job's entries once, only to sketch them, and return a job that yields no leak."""
    trial = dataclasses.replace(job.without_steps(), exclusion=job.exclusion, deduplicator=job.deduplicator)
    arrangement, log = Arrangement(job.plan.arrange), SketchLog(job.plan.names)
    outcome_filter = OutcomeFilter(trial)
    addresses: list[Address] = []
    waiting: deque[Address] = deque()  # of the entries that are with the workers

    def noted() -> Iterator[SplitAssignment]:
        for address, placed in _addressed(entries):
            waiting.append(address)
            yield placed

    progress = tqdm(desc="Seeking copies", unit=" records", delay=1)
    with progress, closing(executor(trial, trial.chunks(noted()))) as results:
        for converted in results:
            job.files.probed |= converted.probed
            outcomes = list(map(outcome_filter.unless_duplicate, converted.outcomes))
            log.add(outcomes, converted.sketches)
            progress.update(len(outcomes))
            for outcome in outcomes:
                addresses.append(waiting.popleft())
                # Read again, such a record could come through without having been compared.
                failures = [skip for skip in outcome.skips if skip._passing or outcome.is_duplicate]
                if failures and not outcome.rows:
                    arrangement.failures[addresses[-1]] = failures[0]

    sketches = log.table()
    verdicts = settle(job, sketches, fills_sides=bool(job.plan.options.near_mode))
    for record in (verdicts.splits != sketches.records["split"]).nonzero()[0]:
        arrangement.moves[addresses[record]] = sketches.split_names[verdicts.splits[record]]
    for record, skips in chain(verdicts.lost_records.items(), verdicts.lost_rows.items()):
        arrangement.losses[addresses[record]] = skips, record in verdicts.lost_rows
    if not (arrangement.failures or arrangement.moves or arrangement.losses):
        return dataclasses.replace(job, deduplicator=None)
    return dataclasses.replace(
        job,
        plan=dataclasses.replace(job.plan, arrange=arrangement),
        prefetch=partial(_prefetch, job.prefetch),
        convert=partial(_thinned_rows, job.convert),
        deduplicator=None,
    )


def _addressed(entries: Iterable[SplitAssignment]) -> Iterator[tuple[Address, SplitAssignment]]:
    """Yield each entry with an address that is the same whichever sources a stream's reader takes."""
    seen: Counter[tuple[str, int]] = Counter()
    for placed in entries:
        source = placed.given_split, placed.source_number
        yield (*source, seen[source]), placed
        seen[source] += 1


def _prefetch(prefetch: Callable[[list[Record]], None], records: list[Record]) -> None:
    kept = (each for each in records if not isinstance(each.content, Thinned) or each.content.keeps_rows)
    prefetch(list(map(_unwrapped, kept)))


def _unwrapped(record: Record) -> Record:
    if isinstance(record.content, Thinned):
        return dataclasses.replace(record, content=record.content.content)
    return record


def _thinned_rows(convert: Callable[[Record], Iterable[Result]], record: Record) -> Iterable[Result]:
    if not isinstance(record.content, Thinned):
        return convert(record)
    _, skips, keeps_rows = record.content
    results: list[Result] = []
    lost_ids = {skip.source for skip in skips}
    for result in convert(_unwrapped(record)) if keeps_rows else ():
        if isinstance(result, Skip):
            results.append(result)
        elif isinstance(result, dict):
            if result.get("id", record.id) not in lost_ids:
                results.append(result)
        else:
            ids = result["id"].to_pylist() if "id" in result.column_names else [record.id] * len(result)
            if not lost_ids.issuperset(ids):
                results.append(result.filter([id not in lost_ids for id in ids]))
    return [*results, *skips]
