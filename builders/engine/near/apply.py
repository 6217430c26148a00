"""A job with its near-duplicates settled. All is decided before the first row, so every reader of it agrees."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.convert import Job
from polycorpus.builders.engine.encode import Result
from polycorpus.builders.engine.near.duplicates import Loss, Losses, leading_draws
from polycorpus.builders.engine.near.index import Index
from polycorpus.builders.engine.near.sketch_pass import Address, addressed, sketch_pass
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.plan import SplitAssignment
from polycorpus.builders.engine.workers import Executor
from polycorpus.reports import Skip


class Thinned(NamedTuple):
    """The content of a record that loses some of its rows."""

    content: Any
    losses: dict[int, Loss]  # by the number of the row


@dataclass
class Arrangement:
    """An arranger that moves groups between train and validation, and leaves out the near-duplicates."""

    inner: Callable[[Iterator[SplitAssignment]], Iterator[SplitAssignment]]
    by_row: bool
    failures: dict[Address, Skip]
    sides: dict[float, str] = field(default_factory=dict)  # of the groups that do not follow their own draw
    losses: dict[Address, dict[int, Loss]] = field(default_factory=dict)
    is_one_group: bool = False

    def __call__(self, entries: Iterator[SplitAssignment]) -> Iterator[SplitAssignment]:
        for address, placed in addressed(self.inner(entries)):
            entry = self.failures.get(address, placed.entry)
            losses = self.losses.get(address)
            if losses and isinstance(entry, Record) and self.by_row:
                entry = dataclasses.replace(entry, content=Thinned(entry.content, losses))
            elif losses and isinstance(entry, Record):
                reason, detail = losses[0]
                place = f" (in {entry.place})" if entry.place not in ("", entry.source) else ""
                entry = Skip(entry.source, reason, detail + place, fault=False)
            split = placed.split if placed.draw is None else self.sides.get(placed.draw, placed.split)
            # With no draw, the build moves no group to fill an empty side. With one for all, it says why it cannot.
            yield placed._replace(entry=entry, split=split, draw=0.0 if self.is_one_group else None)


def resolve_duplicates(job: Job, executor: Executor, deduplicator: Deduplicator, *, drop: bool) -> Job:
    """Return the job with no near-copies across its splits, and with `drop` none within a split either."""
    if len(job.plan.names) == 1 and not drop:
        return job
    sketches = sketch_pass(job, executor, deduplicator.sketch)
    index = Index(sketches, deduplicator.compare)
    arrangement = Arrangement(job.plan.arrange, deduplicator.by_row, sketches.failures)
    draws = np.unique(sketches.draws[~np.isnan(sketches.draws)]).tolist()
    if draws:
        leaders = dict(zip(draws, draws, strict=True)) | leading_draws(index)
        arrangement.sides = _sides(leaders, job.plan.options.validation_fraction)
        arrangement.is_one_group = len(set(leaders.values())) == 1
    if sketches.addresses:
        splits = list(map(arrangement.sides.get, sketches.draws.tolist(), sketches.splits))
        losses = Losses(index, splits, by_row=deduplicator.by_row)
        losses.leave_out_leaks()
        if drop:
            losses.leave_out_copies()
        arrangement.losses = {sketches.addresses[record]: parts for record, parts in losses.by_record()}
    plan = dataclasses.replace(job.plan, arrange=arrangement)
    return dataclasses.replace(job, plan=plan, convert=partial(_thinned_rows, job.convert))


def _sides(leaders: dict[float, float], fraction: float) -> dict[float, str]:
    """Return the split of each group that does not follow its own draw.

    Where the leaders' draws would leave a side empty, the one that came closest moves to it.

    >>> _sides({0.05: 0.9, 0.9: 0.9, 0.4: 0.4, 0.7: 0.4}, fraction=0.1)
    {0.05: 'train', 0.4: 'validation', 0.7: 'validation'}
    """
    low, high = min(leaders.values()), max(leaders.values())
    held = {draw: leader == low or leader < min(fraction, high) for draw, leader in leaders.items()}
    return {
        draw: "validation" if is_held else "train" for draw, is_held in held.items() if is_held != (draw < fraction)
    }


def _thinned_rows(convert: Callable[[Record], Iterable[Result]], record: Record) -> Iterable[Result]:
    if not isinstance(record.content, Thinned):
        return convert(record)
    content, losses = record.content
    results: list[Result] = []
    first = 0  # the number of the next row
    for result in convert(dataclasses.replace(record, content=content)):
        if isinstance(result, Skip):
            results.append(result)
            continue
        ids = [result.get("id", record.source)] if isinstance(result, dict) else result["id"].to_pylist()
        kept = [number not in losses for number in range(first, first + len(ids))]
        if any(kept):
            results.append(result if isinstance(result, dict) else result.filter(kept))
        results += [Skip(id, *losses[number], fault=False) for number, id in enumerate(ids, first) if number in losses]
        first += len(ids)
    return results
