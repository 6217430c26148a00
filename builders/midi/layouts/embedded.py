"""A table in which each row is a piece: Parquet with the files' bytes, or rows in memory with bytes or paths."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.tables.memory import MemoryTable
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow, map_rows, read_table
from polycorpus.builders.midi.columns import FILE_COLUMNS, MIDI_SUFFIXES, has_file_column
from polycorpus.builders.midi.records import MidiContent, MidiReader, MidiSource, time_questions
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Skip


@dataclass
class EmbeddedLayout:
    reader: MidiReader

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        tables = files.take(table for table in files.with_suffix(".parquet") if self._holds_pieces(table))
        if any(file.suffix not in TABLE_SUFFIXES for file in files.given):
            return  # beside MIDI files, such a table is a copy of them
        columns = {"midi": FILE_COLUMNS, "id": ("id",), **self.reader.conditions}
        for table in tables:
            read = partial(self._records, corpus, table)
            descriptions = partial(self._descriptions, table)
            yield MidiSource(table.name, read, columns, descriptions=descriptions, is_in_memory=False)

    def _holds_pieces(self, table: File) -> bool:
        """Return whether the table's first row with a file holds the file itself."""
        try:
            for row in self._rows(table, *FILE_COLUMNS):
                if isinstance(row, TableRow) and row.get(*FILE_COLUMNS) is not None:
                    return isinstance(table, MemoryTable) or isinstance(midi_in(row.cells), bytes)
        except BadRecord as error:  # whichever layout takes the table meets the error again, and reports it
            return isinstance(error, TransientError)
        return False

    def _records(self, corpus: Corpus, table: File) -> Iterator[Record | Skip]:
        try:
            entries = map_rows(self._rows(table, "id", *FILE_COLUMNS), partial(self._record, corpus, table))
            for number, entry in enumerate(entries):
                if isinstance(entry, Record) and not number:  # the rows share their columns
                    yield from time_questions(entry.rows[0])
                yield entry
        except BadRecord as error:
            yield as_skip(error, table.name)

    def _record(self, corpus: Corpus, table: File, row: TableRow) -> Record[MidiContent]:
        midi = midi_in(row.cells) or _written(row.get(*FILE_COLUMNS))
        record_id = row.text("id") or row.place
        if isinstance(midi, bytes):
            return self.reader.record(record_id, row.place, midi, row)
        file = corpus.resolve(midi, table, suffixes=MIDI_SUFFIXES)
        record = self.reader.record(record_id, file.name, file, row)
        record.place = row.place
        return record

    def _descriptions(self, table: File) -> Iterator[TableRow]:
        return (row for row in self._rows(table) if isinstance(row, TableRow))

    def _rows(self, table: File, *columns: str) -> Iterator[TableRow | Skip]:
        """Yield the rows with these columns and those of the conditions."""
        return read_table(table, has_file_column, columns={*columns, *self.reader.condition_keys})


def midi_in(cells: Mapping[str, Any]) -> bytes | str | None:
    """Return the file's bytes that a row holds, or else its path, or else None."""
    paths = []
    for cell in map(cells.get, FILE_COLUMNS):
        if isinstance(cell, Mapping):
            cell = cell.get("path") if cell.get("bytes") is None else cell["bytes"]
        if isinstance(cell, bytes):
            return cell
        if isinstance(cell, str) and cell.strip():
            paths.append(cell.strip())
        elif cell is not None and not isinstance(cell, str) and not paths:
            return None  # the piece is an object, and a later column only says where it came from
    return paths[0] if paths else None


def _written(cell: Any) -> bytes:
    """Return the file for a symusic `Score` or a `PrettyMIDI`."""
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell)
    if hasattr(cell, "dumps_midi"):
        return bytes(cell.dumps_midi())
    if hasattr(cell, "instruments") and hasattr(cell, "write"):
        content = io.BytesIO()
        cell.write(content)
        return content.getvalue()
    raise BadRecord("not MIDI", "the row holds neither a file's bytes nor its path")
