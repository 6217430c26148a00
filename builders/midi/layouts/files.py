"""MIDI files, loose or in the cells of a Parquet table, as records."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.formats.tables.table import TableRow, map_rows, read_table
from polycorpus.builders.midi.columns import FILE_COLUMNS, condition_cells
from polycorpus.builders.midi.layouts.tables import Catalogue
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord, TransientError
from polycorpus.media.midi import Piece
from polycorpus.reports import Question, Skip

_ONSETS_PER_BEAT = 12
_NO_ROW = TableRow("", {})


class Entry(NamedTuple):
    midi: bytes | File
    conditions: dict[str, Any]


@dataclass
class Reader:
    max_size: int
    by_notes: bool  # files of the same notes share a group, which costs a parse
    conditions: dict[str, tuple[str, ...]]  # the columns of each
    _known: dict[str, tuple[str, str]] = field(default_factory=dict)  # identity and group: each split reads them all

    def loose(self, catalogue: Catalogue) -> Iterator[Record | Skip]:
        yield from (note for note in catalogue.notes if isinstance(note, Question))
        for file in catalogue.pieces.values():
            row = catalogue.row(file) if catalogue.rows else _NO_ROW
            if file.path in catalogue.conflicts:
                yield catalogue.conflicts[file.path]
                continue
            try:
                midi = file if file.path in self._known else self.content(file)
                record = self._record(file.name, file.name, file.path, midi, row)
                record.rows = (row,) if catalogue.rows else ()
                yield record
            except BadRecord as error:
                yield as_skip(error, file.name)
        yield from (note for note in catalogue.notes if not isinstance(note, Question))

    def embedded(self, table: File) -> Iterator[Record | Skip]:
        def record(row: TableRow) -> Record[Entry]:
            if (content := _bytes_in(row)) is None:
                raise BadRecord("not MIDI", "the row holds no file's bytes")
            self._check_size(len(content))
            return self._record(row.text("id") or row.place, row.place, f"{table.path} {row.place}", content, row)

        try:
            yield from map_rows(self.table_rows(table, "id", *FILE_COLUMNS), record)
        except BadRecord as error:
            yield as_skip(error, table.name)

    def table_rows(self, table: File, *columns: str) -> Iterator[TableRow | Skip]:
        """With these columns, and those of the conditions."""
        wanted = set(columns).union(*self.conditions.values())
        return read_table(table, lambda names: not names.isdisjoint(FILE_COLUMNS), columns=wanted)

    def embeds_midi(self, table: File) -> bool:
        """As far as its first row with a file tells."""
        try:
            for row in self.table_rows(table, *FILE_COLUMNS) if table.suffix == ".parquet" else ():
                if isinstance(row, TableRow) and row.get(*FILE_COLUMNS) is not None:
                    return _bytes_in(row) is not None
        except BadRecord as error:  # a reader meets it again, and reports it
            return isinstance(error, TransientError)
        return False

    def content(self, midi: bytes | File) -> bytes:
        if isinstance(midi, bytes):
            return midi
        self._check_size(midi.size)
        with midi.open_decompressed() as stream:
            content = bytearray()
            while block := stream.read(2**16):  # a .gz may hold far more than its size
                content += block
                self._check_size(len(content))
        return bytes(content)

    def _check_size(self, size: int) -> None:
        if size > self.max_size:
            raise BadRecord("file too large", f"over max_file_size={self.max_size}")

    def _record(self, name: str, source: str, key: str, midi: bytes | File, row: TableRow) -> Record[Entry]:
        if isinstance(midi, bytes) and key not in self._known:
            identity = digest_bytes(midi)
            self._known[key] = identity, (self.by_notes and _tune(midi)) or identity
        (identity, group), weight = self._known[key], len(midi) if isinstance(midi, bytes) else midi.size
        entry = Entry(midi, condition_cells(row, self.conditions))
        return Record(name, source, group, entry, identity=identity, weight=weight)


def _bytes_in(row: TableRow) -> bytes | None:
    cells = (cell.get("bytes") if isinstance(cell, dict) else cell for cell in map(row.cells.get, FILE_COLUMNS))
    return next((cell for cell in cells if isinstance(cell, bytes)), None)


def _tune(content: bytes) -> str | None:
    """The same for files that differ only in names, instruments, dynamics, tempo, tracks or resolution."""
    try:
        piece = Piece.from_bytes(content)
    except BadRecord:
        return None  # `convert` reports it
    ticks = piece.score.ticks_per_quarter
    onsets = (2 * _ONSETS_PER_BEAT * piece.notes.time + ticks) // (2 * ticks)
    return digest_bytes(np.sort(onsets * 128 + piece.notes.pitch).astype("<i8"))
