"""Streaming: the rows of a cached build, made as they are asked for."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from polycorpus._digest import hash_text
from polycorpus._errors import CorpusError
from polycorpus._protocol import Row
from polycorpus._report import Skip
from polycorpus.builders._convert import Sieve, chunked, convert_chunk
from polycorpus.builders._fetch import RowFetcher
from polycorpus.builders._records import Record
from polycorpus.builders._splits import Placed, SplitPlan

if TYPE_CHECKING:
    from polycorpus.builders._base import CorpusBuilder

logger = logging.getLogger("polycorpus")
MIN_LANES = 48


class Lane(NamedTuple):
    """A shard of a stream: every `stripes`-th record of some sources. One reader serves any set of lanes in a pass."""

    given_split: str
    source_numbers: range
    stripe: int
    stripes: int


def plan_lanes(plan: SplitPlan, split: str) -> tuple[Lane, ...]:
    lanes = []
    for given in plan.feeding(split):
        count = len(plan.sources[given])
        # `limit` counts across sources, so they cannot be read apart.
        runs = [range(count)] if plan.options.limit or not count else [range(n, n + 1) for n in range(count)]
        stripes = -(-MIN_LANES // len(runs))
        lanes += [Lane(given, run, stripe, stripes) for run in runs for stripe in range(stripes)]
    return tuple(lanes)


def stream_rows(builder: "CorpusBuilder", split: str, lanes: tuple[Lane, ...]) -> Iterator[Row]:
    sieve = Sieve(builder.options.on_error, builder.DUPLICATES_WITHIN_SOURCE)
    every_lane = plan_lanes(builder.plan, split)
    array_columns = builder.array_columns()
    last_skip, kept = None, 0
    for skip in builder.files.skips if every_lane[0] in lanes else ():
        sieve.check(skip)
        logger.warning("Skipped %s", last_skip := skip)
    for chunk in chunked(_in_lanes(builder.plan, split, lanes), builder.CHUNK_RECORDS):
        converted = convert_chunk(builder, chunk)
        rows = RowFetcher(converted.table, array_columns).rows(np.arange(len(converted.table)))
        for outcome, start in sieve.judge(converted):
            for skip in outcome.skips:
                logger.warning("Skipped %s", last_skip := skip)
            kept += outcome.rows
            yield from rows[start : start + outcome.rows]
    if not kept and last_skip and split == "train" and len(lanes) == len(every_lane):
        raise CorpusError(f"No rows came from {builder.files.root}. The last skip: {last_skip}")


def _in_lanes(plan: SplitPlan, split: str, lanes: tuple[Lane, ...]) -> Iterator[Placed]:
    wanted: dict[tuple[str, range, int], set[int]] = {}
    for lane in lanes:
        wanted.setdefault((lane.given_split, lane.source_numbers, lane.stripes), set()).add(lane.stripe)
    for (given, numbers, stripes), mine in wanted.items():
        for index, placed in enumerate(each for each in plan.place(given, numbers) if each.split == split):
            entry: Record | Skip = placed.entry
            # Duplicates share a stripe, so that one reader sees them all.
            stripe = hash_text(entry.identity) if isinstance(entry, Record) and entry.identity else index
            if stripe % stripes in mine:
                yield placed
