"""Streaming: the rows of a cached build, made as they are asked for."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
from datasets import Features, Image

from polycorpus.builders.corpus.file import format_suffix
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.convert import Job, OutcomeFilter
from polycorpus.builders.engine.plan import SplitAssignment, SplitPlan
from polycorpus.builders.engine.stream_files import StreamFiles
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES
from polycorpus.digest import hash_text
from polycorpus.errors import CorpusError
from polycorpus.protocol import Row
from polycorpus.rows.cells import column_values

logger = logging.getLogger("polycorpus")
MIN_SHARDS = 48
_MANIFESTS = ("", ".csv", ".tsv", ".txt", *JSON_SUFFIXES)
_FEW_MANIFESTS = 8


class Shard(NamedTuple):
    """Every `stripes`-th record of some sources. One reader serves any set of shards in a pass."""

    given_split: str
    source_numbers: range
    stripe: int
    stripes: int


def plan_shards(plan: SplitPlan, split: str) -> tuple[Shard, ...]:
    shards = []
    for given in plan.feeding(split):
        count = len(plan.sources[given])
        # `limit` counts across sources. A few manifests are cheap for every reader to read, and may repeat each other.
        are_manifests = all(format_suffix(source.name) in _MANIFESTS for source in plan.sources[given])
        together = plan.options.limit or (are_manifests and count <= _FEW_MANIFESTS)
        runs = [range(count)] if together else [range(n, n + 1) for n in range(count)]
        stripes = -(-MIN_SHARDS // len(runs))
        shards += [Shard(given, run, stripe, stripes) for run in runs for stripe in range(stripes)]
    return tuple(shards)


class StreamReader:
    """Makes the rows of any shards of a job."""

    def __init__(self, job: Job, features: Features, array_columns: list[str]) -> None:
        self.job, self.features, self.array_columns = job, features, array_columns
        self.files = StreamFiles(job.files, job.plan)

    def examples(self, split: str, shards: tuple[Shard, ...]) -> Iterator[tuple[int, Row]]:
        """Yield the numbered rows. `datasets` takes a stream's rows as they come, so their images are decoded here."""
        rows = stream_rows(self.job, self.files, split, shards, self.array_columns)
        if any(isinstance(getattr(each, "feature", each), Image) for each in self.features.values()):
            rows = map(self.features.decode_example, rows)
        return enumerate(rows)


def stream_rows(
    job: Job, files: StreamFiles, split: str, shards: tuple[Shard, ...], array_columns: list[str]
) -> Iterator[Row]:
    outcome_filter, every_shard = OutcomeFilter(job), plan_shards(job.plan, split)
    last_skip, kept = None, 0
    listing_skips = job.files.skips if every_shard[0] in shards else []
    for skip in listing_skips:
        outcome_filter.check(skip)
        logger.warning("Skipped %s", skip)
        last_skip = skip
    for chunk in job.chunks(_in_shards(job.plan, split, shards)):
        files.check(chunk)
        converted = job(chunk)
        rows = _rows(converted.table, array_columns)
        for outcome, start in outcome_filter.judge(converted.outcomes):
            for skip in outcome.skips:
                logger.warning("Skipped %s", skip)
                last_skip = skip
            kept += outcome.rows
            yield from rows[start : start + outcome.rows]
    if len(shards) == len(every_shard):
        outcome_filter.tally.check()
    if kept or split != "train" or len(shards) < len(every_shard):
        return
    if last_skip:
        raise CorpusError(f"No rows came from {job.files.root}. The last skip: {last_skip}")
    if next(job.plan.everything(), None) is None:
        raise job.no_records()


def _rows(table: pa.Table, array_columns: list[str]) -> list[Row]:
    names = table.column_names
    columns = [column_values(table[name]) if name in array_columns else table[name].to_pylist() for name in names]
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _in_shards(plan: SplitPlan, split: str, shards: tuple[Shard, ...]) -> Iterator[SplitAssignment]:
    wanted: dict[tuple[str, range, int], set[int]] = {}
    for shard in shards:
        wanted.setdefault((shard.given_split, shard.source_numbers, shard.stripes), set()).add(shard.stripe)
    for (given, numbers, stripes), mine in wanted.items():
        for index, placed in enumerate(each for each in plan.place(given, numbers) if each.split == split):
            entry = placed.entry
            # Duplicates share a stripe, so that one reader sees them all.
            stripe = hash_text(entry.identity) if isinstance(entry, Record) and entry.identity else index
            if stripe % stripes in mine:
                yield placed
