"""Plain rows through a processor, a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.errors import BadRecord
from polycorpus.protocol import STAMP_COLUMN, Row, RowProcessor, TableRows, encode_each, whole_rows
from polycorpus.reports import Skip
from polycorpus.rows.checksums import CHECKSUMS_COLUMN, WatchedRow, unsealed

Result: TypeAlias = Row | pa.Table | Skip
Plain: TypeAlias = tuple[Any, list[Result]]  # a record, and what it was converted to


@dataclass
class Encoder:
    processor: RowProcessor
    stamp: str
    declared: frozenset[str]  # the processor's features
    encode: Callable[[Sequence[Row]], Sequence[Any]]
    finish: Callable[[Record, Row], Iterable[Row | Skip]]
    _asked_of_tables: set[str] | None = None

    def encoded(self, records: Iterable[Plain]) -> Iterator[list[Result]]:
        """Each record's results, processed. No more than a batch of rows is held with its media decoded."""
        waiting: list[Plain] = []
        rows: list[Row] = []
        for record, results in records:
            waiting.append((record, results))
            rows += [result for result in results if isinstance(result, dict)]
            if not rows or len(rows) >= self.processor.batch_size:
                yield from self._flush(waiting, rows)
                waiting, rows = [], []
        yield from self._flush(waiting, rows)

    def _flush(self, waiting: list[Plain], rows: list[Row]) -> Iterator[list[Result]]:
        size = self.processor.batch_size
        outputs = (each for first in range(0, len(rows), size) for each in self._watched(rows[first : first + size]))
        for record, results in waiting:
            done: list[Result] = []
            for result in results:
                if isinstance(result, dict):
                    watched, output = next(outputs)
                    done += self._row(record, watched, output, set(watched.asked))
                else:
                    done += [result] if isinstance(result, Skip) else self._table(record, result)
            yield done

    def _attempt(self, rows: Sequence[Row]) -> Sequence[Any]:
        return encode_each(self.encode, rows, type(self.processor).__name__)

    def _watched(self, rows: Sequence[Row]) -> Iterator[tuple[WatchedRow, Any]]:
        watched = [WatchedRow(row) for row in rows]
        return zip(watched, self._attempt(watched), strict=True)

    def _table(self, record: Record, table: pa.Table) -> list[Result]:
        if self.processor.is_customised():
            pairs = self._watched(table.to_pylist())
            return [each for row, output in pairs for each in self._row(record, row, output, set(row.asked))]
        if self._asked_of_tables is None and len(table):  # ours take it whole and unwatched, so one row stands for all
            ((first, _),) = self._watched(table.slice(0, 1).to_pylist())
            self._asked_of_tables = set(first.asked)
        asked, rows = self._asked_of_tables or set(), TableRows(table)
        outputs = self._attempt(rows)
        if (encoded := TableRows.table_of(outputs)) is None:
            return [each for pair in zip(rows, outputs, strict=True) for each in self._row(record, *pair, asked)]
        columns = {name: part[name] for part in (table, encoded) for name in part.column_names}
        marks = {STAMP_COLUMN: self.stamp, CHECKSUMS_COLUMN: unsealed(asked, self.declared)}
        return [pa.table(columns | {name: pa.repeat(mark, len(table)) for name, mark in marks.items()})]

    def _row(self, record: Record, plain: Row, output: Any, asked: set[str]) -> list[Result]:
        try:
            if isinstance(output, BadRecord):
                raise output
            results: list[Result] = []
            for row in (rows := whole_rows(self.processor, self.declared, self.stamp, plain, output)):
                length = row["length"]
                results += (finished := list(self.finish(record, row)))
                for each in finished:
                    if isinstance(each, dict):
                        part = len(rows) > 1 or each["length"] != length
                        each[CHECKSUMS_COLUMN] = unsealed(asked, self.declared, part=part)
                if row.get("left_out") and not all(isinstance(each, Skip) for each in finished):
                    results += [Skip(record.source, part.reason, part.detail, False) for part in row["left_out"]]
            return results
        except BadRecord as error:
            return [as_skip(error, record.source, record.place)]
