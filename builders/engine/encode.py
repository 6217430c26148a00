"""The last step: plain rows through a processor. Builds, streams, `process` and collators all encode here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa
from datasets.features.features import FeatureType

from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.engine.steps import RECORD_KEY, BuildLog, Result
from polycorpus.errors import BadRecord, OptionError
from polycorpus.protocol import STAMP_COLUMN, Row, RowProcessor, TableRows, length_limits, processed_features
from polycorpus.reports import Skip
from polycorpus.rows.checksums import CHECKSUMS_COLUMN, WatchedRow, unsealed

if TYPE_CHECKING:
    from torch.nn import Module

__all__ = ["Encoder", "Output", "Result", "cut_to_limit"]

Output: TypeAlias = Row | Sequence[Row] | BadRecord  # what a processor makes of one row
_UNDECLARED = {"length", "left_out", "duration"}  # columns that a processor may return without declaring them


class Encoder:
    """Runs a processor as a step. `encode` and `finish` are the builder's hooks of those names."""

    def __init__(
        self,
        processor: RowProcessor,
        stamp: str,
        encode: Callable[[Sequence[Row]], Sequence[Output]],
        finish: Callable[[Record, Row], Iterable[Row | Skip]],
    ) -> None:
        self.processor, self.stamp = processor, stamp
        self.encode, self.finish = encode, finish
        self.batch_size = processor.batch_size
        self.declared = frozenset(processor.features())
        self._required = self.declared | {"length"}
        self._allowed = self.declared | _UNDECLARED
        self._asked_of_tables: set[str] | None = None

    def features(self) -> dict[str, FeatureType]:
        return processed_features(self.processor)

    def fingerprint(self) -> str:
        return self.processor.fingerprint()

    def models(self) -> list["Module"]:
        return self.processor.models()

    def __call__(self, rows: list[Row], log: BuildLog) -> list[Row]:
        done: list[Row] = []
        for row, (watched, output) in zip(rows, self.encode_watched(rows), strict=True):
            done += self.finish_logged(row, watched, output, log)
        return done

    def encode_watched(self, rows: Sequence[Row]) -> Iterator[tuple[WatchedRow, Output]]:
        """Yield the processor's output for each row, with a copy of the row that knows which columns were read."""
        for first in range(0, len(rows), self.batch_size):
            batch = [WatchedRow(row) for row in rows[first : first + self.batch_size]]
            for row in batch:
                row.pop(RECORD_KEY, None)
            yield from zip(batch, self._encode_each(batch), strict=True)

    def finish_logged(self, row: Row, watched: WatchedRow, output: Output, log: BuildLog) -> Iterator[Row]:
        """Yield the finished rows that come of one output, and log what is left out."""
        for result in self._finish_or_skip(log.record_of(row), watched, output, set(watched.asked)):
            if isinstance(result, Skip):
                log.add(row, result)
            else:
                result[RECORD_KEY] = row[RECORD_KEY]
                yield result

    def encode_table(self, record: Record, table: pa.Table) -> list[Result]:
        """Encode the rows of a table. Where the processor can take them together, they never become dicts."""
        results: list[Result] = []
        if self.processor.is_customised():
            for watched, output in self.encode_watched(table.to_pylist()):
                results += self._finish_or_skip(record, watched, output, set(watched.asked))
            return results
        if self._asked_of_tables is None and len(table):  # ours take it whole and unwatched, so one row stands for all
            ((first, _),) = self.encode_watched(table.slice(0, 1).to_pylist())
            self._asked_of_tables = set(first.asked)
        asked = self._asked_of_tables or set()
        rows = TableRows(table)
        outputs = self._encode_each(rows)
        encoded = TableRows.table_of(outputs)
        if encoded is None:
            for row, output in zip(rows, outputs, strict=True):
                results += self._finish_or_skip(record, row, output, asked)
            return results
        columns = {name: part[name] for part in (table, encoded) for name in part.column_names}
        marks = {STAMP_COLUMN: self.stamp, CHECKSUMS_COLUMN: unsealed(asked, self.declared)}
        return [pa.table(columns | {name: pa.repeat(mark, len(table)) for name, mark in marks.items()})]

    def _encode_each(self, rows: Sequence[Row]) -> Sequence[Output]:
        """Return an output for each row. After a `BadRecord`, the rows are tried one by one."""
        try:
            outputs = self.encode(rows)
        except BadRecord as error:
            if len(rows) == 1:
                return [error]
            return [self._encode_each([row])[0] for row in rows]
        if not isinstance(outputs, Sequence) or len(outputs) != len(rows):
            raise TypeError(f"{type(self.processor).__name__}.encode_rows must return a list, one entry for each row.")
        return outputs

    def _finish_or_skip(self, record: Record, plain: Row, output: Output, asked: set[str]) -> list[Row | Skip]:
        try:
            return self.finish_output(record, plain, output, asked)
        except BadRecord as error:
            return [as_skip(error, record.source, record.place)]

    def finish_output(self, record: Record, plain: Row, output: Output, asked: set[str]) -> list[Row | Skip]:
        """Return the finished rows that come of one output, and skips for its parts. Raises `BadRecord`."""
        if isinstance(output, BadRecord):
            raise output
        results: list[Row | Skip] = []
        rows = self._merge(plain, output)
        for row in rows:
            length = row["length"]
            finished = list(self.finish(record, row))
            results += finished
            kept = [each for each in finished if isinstance(each, dict)]
            for each in kept:
                is_part = len(rows) > 1 or each["length"] != length
                each[CHECKSUMS_COLUMN] = unsealed(asked, self.declared, part=is_part)
            if kept and row.get("left_out"):
                results += [Skip(record.source, part.reason, part.detail, fault=False) for part in row["left_out"]]
        return results

    def _merge(self, plain: Row, output: Row | Sequence[Row]) -> list[Row]:
        """Lay each part of an output over the plain row."""
        parts = [output] if isinstance(output, (dict, Mapping)) else output
        rows = []
        for number, encoded in enumerate(parts):
            row = dict(dict.items(plain))  # past a `WatchedRow`, which would note every column as read
            if len(parts) > 1:
                row["id"] = f"{plain.get('id')}#{number}"
            row.update(encoded)
            if "length" not in encoded and "input_ids" in encoded:
                row["length"] = len(encoded["input_ids"])
            if not (self._required <= row.keys() and self._allowed >= encoded.keys()):
                self._check_columns(plain, encoded, row)
            row[STAMP_COLUMN] = self.stamp
            rows.append(row)
        return rows

    def _check_columns(self, plain: Row, encoded: Row, row: Row) -> None:
        missing = self._required - row.keys()
        extra = {name for name in encoded.keys() - self._allowed if name not in plain and name[0] != "_"}
        if missing or extra:
            raise OptionError(
                f"{type(self.processor).__name__} must return `length` and the columns of its features(): "
                f"see {', '.join(sorted(missing or extra))}."
            )


def cut_to_limit(processor: RowProcessor, record: Record, row: Row) -> Iterator[Row | Skip]:
    """Cut a processed row to the processor's own limit, if it has one."""
    limit = length_limits(processor).row
    if limit is None or row["length"] <= limit:
        yield row
        return
    pieces = list(processor.cut_row(row | {"left_out": []}, limit))
    for number, piece in enumerate(pieces):
        for part in piece.get("left_out", ()):
            yield Skip(record.source, part.reason, part.detail, fault=False)
        yield piece | {"id": f"{row.get('id')}#{number}"} if len(pieces) > 1 else piece
