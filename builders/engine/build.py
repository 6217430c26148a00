"""A cached build: every split in one pass over the sources."""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
from datasets.utils import tqdm

from polycorpus.builders.engine.convert import Job, Outcome, OutcomeFilter
from polycorpus.builders.engine.near.leaks import NEAR, SAME
from polycorpus.builders.engine.near.rewrite import rewrite_splits
from polycorpus.builders.engine.near.sketch_table import SketchLog, SketchTable
from polycorpus.builders.engine.near.verdicts import settle
from polycorpus.builders.engine.reads import Reads
from polycorpus.builders.engine.workers import Executor
from polycorpus.builders.engine.writer import SplitWriter
from polycorpus.digest import digest, digest_bytes
from polycorpus.errors import CorpusError, CorpusWarning
from polycorpus.reports import INLINE_SKIPS, Skip, stored_fields


class SplitSize(NamedTuple):
    rows: int
    bytes: int


class SkipLog:
    """Every skip goes to a file; memory holds the counts, the first skips, and one example of each reason."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.reasons: Counter[str] = Counter()
        self.first: list[Skip] = []
        self.examples: dict[str, Skip] = {}
        self.digest = self.name = ""

    def add(self, skip: Skip) -> None:
        line = json.dumps(stored_fields(skip)) + "\n"
        self.file.write(line)
        self.digest = digest_bytes((self.digest + line).encode())
        self.reasons[skip.reason] += 1
        self.examples.setdefault(skip.reason, skip)
        if len(self.first) < INLINE_SKIPS:
            self.first.append(skip)


def build(
    job: Job,
    executor: Executor,
    folder: Path,
    name: str,
    review: Callable[[int, Mapping[str, int]], None],
    reads: Reads,
) -> tuple[dict[str, SplitSize], SkipLog]:
    """Write the splits that have rows, and the skips, and fill `reads`. Returns each split's rows and bytes."""
    for leftover in folder.iterdir():  # of a build that was killed
        leftover.unlink()
    outcome_filter, fraction = OutcomeFilter(job), job.plan.options.validation_fraction
    sketch_log = SketchLog(job.plan.names) if fraction or job.deduplicator else None
    with ExitStack() as stack:
        log = SkipLog(stack.enter_context((folder / "skips.part").open("w", encoding="utf-8")))
        writers = {split: SplitWriter(folder / f"{name}-{split}.arrow", job.schema) for split in job.plan.names}
        for writer in writers.values():
            stack.callback(writer.sink.close)
        for skip in job.files.skips:
            outcome_filter.check(skip)
            log.add(skip)
        progress = stack.enter_context(tqdm(desc=f"Building {job.kind}", unit=" records", delay=1))
        for converted in stack.enter_context(closing(executor(job, job.chunks(job.plan.everything())))):
            reads.add(converted)
            judged = list(outcome_filter.judge(converted.outcomes))
            for outcome, _ in judged:
                for skip in outcome.skips:
                    log.add(skip)
            if sketch_log is not None:
                sketch_log.add([outcome for outcome, _ in judged], converted.sketches)
            for split, rows in _by_split(converted.table, judged).items():
                writers[split].write(rows)
            progress.update(len(converted.outcomes))
        for writer in writers.values():
            writer.finish()

        kept = sum(writer.rows for writer in writers.values())
        outcome_filter.tally.check()
        review(kept, log.reasons)
        if not kept:
            raise _nothing_kept(job, log, "")
        if fraction and not writers["train"].rows and not writers["validation"].rows:
            raise _nothing_kept(job, log, " for the train split")
        if sketch_log is not None:
            sketches, sketch_log = sketch_log.table(), None  # which frees the log's own copy
            _settle_splits(job, sketches, writers, log)

    for split, writer in writers.items():
        if not writer.rows:
            writer.path.unlink()
            warnings.warn(f"The {split} split has no rows, and is left out.", CorpusWarning, stacklevel=2)

    reads.add_files(job.files.take_probed())
    reads.save(folder)
    log.name = f"skips-{digest(log.digest)}.jsonl"
    (folder / "skips.part").replace(folder / log.name)
    sizes = {split: SplitSize(each.rows, each.path.stat().st_size) for split, each in writers.items() if each.rows}
    return sizes, log


def _by_split(table: pa.Table, judged: list[tuple[Outcome, int]]) -> dict[str, pa.Table]:
    """Return the kept rows of each split. Neighbours share a slice, which costs as much as a simple record."""
    runs: dict[str, list[list[int]]] = defaultdict(list)  # [start, end]
    for outcome, start in judged:
        if not outcome.rows:
            continue
        own = runs[outcome.split]
        if own and own[-1][1] == start:
            own[-1][1] += outcome.rows
        else:
            own.append([start, start + outcome.rows])
    return {split: pa.concat_tables(table[start:end] for start, end in own) for split, own in runs.items()}


def _nothing_kept(job: Job, log: SkipLog, where: str) -> CorpusError:
    if not log.reasons:
        return job.no_records(where)
    start = f"No rows{where} came from {job.files.root}"
    reason, count = log.reasons.most_common(1)[0]
    return CorpusError(f"{start}. The commonest reason ({count} of {log.reasons.total()}): {log.examples[reason]}")


def _settle_splits(job: Job, sketches: SketchTable, writers: dict[str, SplitWriter], log: SkipLog) -> None:
    """Move and leave out what was written, so that no split is empty by chance and none leaks into another."""
    had_rows = [split for split, writer in writers.items() if writer.rows]
    verdicts = settle(job, sketches, fills_sides=True)
    rewrite_splits(writers, sketches.records, verdicts)
    for _, skips in sorted((verdicts.lost_records | verdicts.lost_rows).items()):
        for skip in skips:
            log.add(skip)
    example = log.examples.get(SAME) or log.examples.get(NEAR)
    if "train" in had_rows and not writers["train"].rows and example:
        raise CorpusError(
            f"No rows are left for the train split of {job.files.root}, since all their content is held out too. "
            f"One of them: {example}. Give other files, or pass check_leaks=False to train on it all the same."
        )
