"""Rows that no layout need read: those that are a kind's plain rows already, and those that were processed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from datasets.features.features import FeatureType

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.encode import Encoder, Output, cut_to_limit
from polycorpus.builders.engine.near.sketches import Deduplicator, Sketch
from polycorpus.builders.engine.steps import BuildLog
from polycorpus.builders.formats.tables.table import TableRow, map_rows, read_table
from polycorpus.errors import BadRecord, CorpusError, TransientError
from polycorpus.protocol import STAMP_COLUMN, Row, RowProcessor
from polycorpus.reports import Skip
from polycorpus.rows.checksums import CHECKSUMS_COLUMN, Edits
from polycorpus.rows.latents import TENSORS

# What processors made before rows had `checksums` to name it.
_MADE_IN_VERSION_1 = (
    *("input_ids", "codes", "frame_types", "token_types", "pixels", "bar_starts", "notes_left_out"),
    *("soft_masked", "unknown", "audio", "num_samples", "gain", *TENSORS),
)


class PlainRows(CorpusBuilder):
    """Takes each row of a table for a plain row. The pipeline carries all of its columns."""

    KIND = "plain"
    SUFFIXES = (".parquet",)
    READS = "rows"
    SCANS_FOR_QUESTIONS = False  # it asks none

    def columns(self) -> dict[str, FeatureType]:
        return {}

    def read(self, file: File) -> Iterator[Record | Skip]:
        return map_rows(read_table(file, lambda names: True), _record)

    def finish(self, record: Record, row: Row) -> Iterable[Row | Skip]:
        assert self.processor
        return cut_to_limit(self.processor, record, row)

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: Any, processor: RowProcessor | None) -> bool:
        return True


def _record(row: TableRow) -> Record:
    row_id = row.text("id") or row.place
    return Record(row_id, row.place, row_id, {}, row.place)


def carried_sketches(deduplicator: Deduplicator, record: Record, rows: object) -> list[Sketch]:
    """Return the sketches of the row that a record carries. A row that cannot be read is the processor's to report."""
    row = {**(record.kept or {}), "id": record.id}
    try:
        return list(deduplicator.sketch(record, [row]))
    except TransientError:
        raise
    except BadRecord:
        return []


class Reencoder(Encoder):
    """Encodes rows anew from their plain columns, and keeps those for which that would be wrong or impossible."""

    def __call__(self, rows: list[Row], log: BuildLog) -> list[Row]:
        are_encoded = [not _must_stand(row) for row in rows]
        plain = [_plain(row) for row, is_encoded in zip(rows, are_encoded, strict=True) if is_encoded]
        outputs = self.encode_watched(plain)
        done: list[Row] = []
        for row, is_encoded in zip(rows, are_encoded, strict=True):
            if not is_encoded:
                done.append(self._as_it_is(row, None))
                continue
            watched, output = next(outputs)
            if row.get(STAMP_COLUMN) is None or isinstance(output, TransientError) or _is_one_row(output):
                done += self.finish_logged(row, watched, output, log)
            else:
                done.append(self._as_it_is(row, output))
        return done

    def _as_it_is(self, row: Row, output: Output | None) -> Row:
        """Return a processed row that cannot be encoded anew, or raise if it is out of date."""
        edits = Edits.of(row)
        if edits.of_plain_columns:
            problem = f"was processed before its {' and '.join(edits.of_plain_columns)} changed"
        elif row[STAMP_COLUMN] != self.stamp or any(name not in row for name in self.declared):
            problem = f"was made by another processor ({row[STAMP_COLUMN]})"
        elif "input_ids" in edits.edited:
            return row | {"length": len(row["input_ids"])}
        else:
            return row
        why = output if isinstance(output, BadRecord) else "its tokens were cut or edited"
        raise CorpusError(
            f"Row {row['id']!r} {problem}, and cannot be processed again ({why}). "
            "Load the rows without a processor, edit them, and give those to polycorpus.process."
        )


def made_columns(row: Mapping[str, Any]) -> Iterable[str]:
    """Return the columns that a processor has added to this row."""
    if row.get(STAMP_COLUMN) is None:
        return ()
    return Edits.of(row).made if row.get(CHECKSUMS_COLUMN) else _MADE_IN_VERSION_1


def _must_stand(row: Row) -> bool:
    """Encoding a part would give the whole, and encoding over tokens that were edited would undo the edit."""
    edits = Edits.of(row)
    return edits.is_part or (bool(edits.edited) and not edits.of_plain_columns)


def _plain(row: Row) -> Row:
    made = {*made_columns(row), STAMP_COLUMN, CHECKSUMS_COLUMN}
    return {name: cell for name, cell in row.items() if name not in made}


def _is_one_row(output: Output) -> bool:
    return isinstance(output, Mapping) or (isinstance(output, Sequence) and len(output) == 1)
