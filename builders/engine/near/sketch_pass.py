"""The sketches of a whole corpus, taken in a pass of their own by the workers that will build it."""

import dataclasses
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from datasets.utils import tqdm

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.convert import Job
from polycorpus.builders.engine.near.sketches import SCHEMA, TOKENS, Sketch
from polycorpus.builders.engine.plan import SplitAssignment
from polycorpus.builders.engine.reads import Reads
from polycorpus.builders.engine.workers import Executor
from polycorpus.protocol import Row
from polycorpus.reports import Skip

Address: TypeAlias = tuple[str, int, int]  # a given split, the number of a source, and that of an entry in it
_NUMBERS = ("exact", "says", "worth", "locus", "start", "end")


def addressed(entries: Iterable[SplitAssignment]) -> Iterator[tuple[Address, SplitAssignment]]:
    """Yield each entry with an address that is the same whichever sources a stream's reader takes."""
    seen: Counter[tuple[str, int]] = Counter()
    for placed in entries:
        source = placed.given_split, placed.source_number
        yield (*source, seen[source]), placed
        seen[source] += 1


@dataclass
class SketchTable:
    """Arrays have an entry for each sketch, in the corpus's order, unless they say otherwise."""

    addresses: list[Address]  # of the records that have sketches
    splits: list[str]  # of the same
    draws: np.ndarray  # of the same; NaN where no draw placed it
    failures: dict[Address, Skip]  # the entries that could not be read
    record: np.ndarray  # an index of `addresses`
    part: np.ndarray  # its number within the record
    names: pa.ChunkedArray
    numbers: dict[str, np.ndarray]  # the fields of `Sketch` that are numbers
    content: np.ndarray  # an index of the two below, which many records may share; -1 if it has no tokens
    tokens: np.ndarray  # [contents, TOKENS]
    details: np.ndarray  # [contents, bytes]


def sketch_pass(job: Job, executor: Executor, sketch: Callable[[Record], Iterable[Sketch]]) -> SketchTable:
    """Sketch every record of the job."""
    job = dataclasses.replace(job.without_steps(), convert=partial(_as_rows, sketch), schema=SCHEMA)
    addresses: list[Address] = []
    splits: list[str] = []
    draws: list[float] = []
    counts: list[int] = []  # of each record's sketches
    failures: dict[Address, Skip] = {}
    waiting: deque[Address] = deque()  # of the records that are with the workers
    reads = Reads()
    store = _Store()

    def records() -> Iterator[SplitAssignment]:
        for address, placed in addressed(job.plan.everything()):
            if isinstance(placed.entry, Record):
                waiting.append(address)
                yield placed
            elif placed.entry._passing:  # or the build might read it after all, and keep it uncompared
                failures[address] = placed.entry

    progress = tqdm(desc="Seeking near-duplicates", unit=" records", delay=1)
    with progress, closing(executor(job, job.chunks(records()))) as results:
        for converted in results:
            reads.add_files(converted.probed)
            store.add(converted.table)
            progress.update(len(converted.outcomes))
            for outcome in converted.outcomes:
                address = waiting.popleft()
                if outcome.skips:
                    failures[address] = outcome.skips[0]
                elif outcome.rows:
                    addresses.append(address)
                    splits.append(outcome.split)
                    draws.append(np.nan if outcome.draw is None else outcome.draw)
                    counts.append(outcome.rows)
    job.files.probed |= reads.files  # a dropped record's media is not opened again, yet the build depends on it
    record = np.repeat(np.arange(len(counts)), counts)
    part = np.arange(len(record)) - np.searchsorted(record, record)
    numbers = {name: np.concatenate(parts) for name, parts in store.numbers.items()}
    tokens = np.frombuffer(store.tokens, np.uint32).reshape(-1, TOKENS)
    details = tokens.view(np.uint8)
    if store.details:
        details = np.frombuffer(store.details, np.uint8).reshape(len(tokens), -1)
    names = pa.chunked_array(store.names, pa.string())
    content = np.concatenate(store.content)
    return SketchTable(
        addresses, splits, np.array(draws), failures, record, part, names, numbers, content, tokens, details
    )


def _as_rows(sketch: Callable[[Record], Iterable[Sketch]], record: Record) -> list[Row]:
    return [each._asdict() for each in sketch(record)]


class _Store:
    """Copies of the workers' tables, whose memory is used again."""

    def __init__(self) -> None:
        self.names: list[pa.Array] = []
        self.numbers: dict[str, list[np.ndarray]] = {name: [] for name in _NUMBERS}
        self.content: list[np.ndarray] = []
        self.tokens, self.details = bytearray(), bytearray()
        self._bulky: dict[int, int] = {}  # the contents that have details, by `exact`
        self.add(SCHEMA.empty_table())

    def add(self, table: pa.Table) -> None:
        self.names.append(pa.array(table["name"].to_pylist(), pa.string()))
        for name, parts in self.numbers.items():
            parts.append(table[name].to_numpy().copy())
        cells = (table[name].to_pylist() for name in ("exact", "tokens", "detail"))
        self.content.append(np.fromiter(map(self._index, *cells), np.int64, len(table)))

    def _index(self, exact: int, tokens: bytes, detail: bytes) -> int:
        if not tokens:
            return -1
        new = len(self.tokens) // len(tokens)
        index = self._bulky.setdefault(exact, new) if detail else new
        if index == new:
            self.tokens += tokens
            self.details += detail
        return index
