"""Steps, which work on plain rows, and the loop that runs them a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

import pyarrow as pa
from datasets.features.features import FeatureType

from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.errors import BadRecord
from polycorpus.protocol import Row
from polycorpus.reports import Skip
from polycorpus.store import Store

if TYPE_CHECKING:
    from torch.nn import Module

Result: TypeAlias = Row | pa.Table | Skip
Conversion: TypeAlias = tuple[Record | Skip, list[Result]]  # a record, and what it was converted to
TableEncoder: TypeAlias = Callable[[Record, pa.Table], list[Result]]
RECORD_KEY = "_record"  # in each row that a step gets: which record of the batch the row came from


class BuildLog:
    """Where a step reports the rows that it leaves out."""

    def __init__(self, records: Sequence[Record | Skip], store: Store | None) -> None:
        self.store = store  # keeps costly results from one build to the next; a stream has none
        self.results: list[list[Result]] = [[] for _ in records]
        self._records = records

    def record_of(self, row: Row) -> Record:
        """Return the record that a row came from."""
        record = self._records[row[RECORD_KEY]]
        assert isinstance(record, Record)
        return record

    def skip(self, row: Row, error: BadRecord) -> None:
        """Report a faulty row. With `on_error="raise"`, the build stops at it."""
        record = self.record_of(row)
        self.add(row, as_skip(error, record.source, record.place))

    def add(self, row: Row, skip: Skip) -> None:
        """Report any `Skip`, such as one for a row that an option leaves out."""
        self.results[row[RECORD_KEY]].append(skip)


class Step(Protocol):
    """One stage between plain rows and stored rows. It is pickled to workers, so it keeps no state between calls.

    A step may also have a `batch_size`: the number of rows that it would like to get at once.
    """

    def features(self) -> dict[str, FeatureType]:
        """Return the columns that the step adds."""

    def fingerprint(self) -> str:
        """Return a cache key that changes whenever the step's results could."""

    def models(self) -> list["Module"]:
        """Return the torch modules that the step holds, for a build to copy to each GPU."""

    def __call__(self, rows: list[Row], log: BuildLog) -> list[Row]:
        """Return the rows that go on, in order. Make each from its input, as in `row | {...}`, and log the others."""


def batch_size_of(steps: Iterable[Step]) -> int:
    return max((getattr(step, "batch_size", 1) for step in steps), default=1)


def run_steps(
    steps: Sequence[Step], conversions: Iterable[Conversion], store: Store | None, encode_table: TableEncoder | None
) -> Iterator[list[Result]]:
    """Yield each record's results after all the steps. Only about one batch of rows is held with its media decoded.

    `encode_table` stands in for all the steps where a record's rows come as an Arrow table, which then stays whole.
    """
    size = batch_size_of(steps)
    batch: list[Conversion] = []
    rows = 0
    for record, results in conversions:
        batch.append((record, results))
        rows += sum(isinstance(result, dict) for result in results)
        if not rows or rows >= size:
            yield from _run_batch(steps, batch, store, encode_table)
            batch, rows = [], 0
    if batch:
        yield from _run_batch(steps, batch, store, encode_table)


def _run_batch(
    steps: Sequence[Step], batch: list[Conversion], store: Store | None, encode_table: TableEncoder | None
) -> list[list[Result]]:
    log = BuildLog([record for record, _ in batch], store)
    rows: list[Row] = []
    for number, (record, results) in enumerate(batch):
        has_dicts = any(isinstance(result, dict) for result in results)
        for result in results:
            if isinstance(result, Skip):
                log.results[number].append(result)
            elif isinstance(result, dict):
                result[RECORD_KEY] = number
                rows.append(result)
            elif encode_table and isinstance(record, Record) and not has_dicts:
                log.results[number] += encode_table(record, result)
            else:
                rows += [row | {RECORD_KEY: number} for row in result.to_pylist()]
    for step in steps:
        if rows:
            rows = step(rows, log)
    for row in rows:
        log.results[row.pop(RECORD_KEY)].append(row)
    return log.results
