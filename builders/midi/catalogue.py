"""What is said of loose MIDI files: by tables such as MAESTRO's and MidiCaps', and by a .json of a file's own name."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.corpus.side_tables import split_mark, strictest
from polycorpus.builders.corpus.sidecars import sidecar_rows
from polycorpus.builders.corpus.split_columns import tells_splits
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS, flagged_split
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.rows import LEFT_OUT, TableRow, transformed_rows
from polycorpus.builders.formats.tables.table import (
    NOT_THIS_TABLE,
    AllLeftOut,
    NotForTransform,
    NotThisTable,
    RawRecord,
    read_table,
    source_records,
)
from polycorpus.builders.formats.tables.transform import MissingColumn
from polycorpus.builders.midi.columns import FILE_COLUMNS, MIDI_SUFFIXES, TEST_FLAG, has_file_column, is_midi_path
from polycorpus.errors import BadRecord
from polycorpus.evaluation import split_role
from polycorpus.reports import Invalid, Skip

_SPLIT_OF_FLAG = {"true": "test", "1": "test", "false": "train", "0": "train"}
_VALID_FLAG = "is_valid"
_NOT_COMPARED = {*FILE_COLUMNS, *SPLIT_COLUMNS, TEST_FLAG, _VALID_FLAG}
_ROWS_TRIED = 3  # of a table that is not read
_NO_ROW = TableRow("", {})


class Catalogue:
    """The pieces to read, and the row that describes each.

    Args:
        corpus: Finds the files.
        given: The MIDI files of the split. If there are none, the pieces are those that the tables name.
        tables: The tables and sidecars of the split.
        wanted: The columns to hold beyond those that options name.
        by_name: Whether a table's name, such as test.csv, tells a split.

    Attributes:
        used: The tables and sidecars that were read.
        unread: The tables without a column that names MIDI files.
        skips: The faults of the tables.
    """

    def __init__(
        self, corpus: Corpus, given: list[File], tables: list[File], wanted: Set[str], *, by_name: bool
    ) -> None:
        self.used: list[File] = []
        self.unread: dict[File, NotThisTable] = {}
        self.skips: list[Skip] = []
        self._corpus, self._given, self._wanted, self._by_name = corpus, set(given), wanted, by_name
        self._is_transformed = corpus.columns is not None and corpus.columns.transformer is not None
        self._left_out: dict[File, Skip] = {}
        self._rows_by_table: dict[File, list[TableRow]] = {}

        sidecars = corpus.sidecars(given, [".json"], among=tables) if tables else {}
        paired = {sidecar for several in sidecars.values() for sidecar in several}
        others = [table for table in tables if table not in paired]
        self._tables = corpus.side_tables(given, FILE_COLUMNS, others, by_name=by_name, read=self._read_table)
        self._account_for_tables()
        for piece, several in sidecars.items():
            for sidecar in several:
                self._read_sidecar(sidecar, piece)
        self.pieces = given or list(self._tables.rows)
        if self._is_transformed and not self.used:
            for piece in self.pieces:
                self._transform_path(piece)
        for piece, rows in self._tables.rows.items():
            flags = (_SPLIT_OF_FLAG.get(str(row.cells.get(TEST_FLAG, "")).strip().lower(), "") for row in rows)
            self._tables.marks[piece] = strictest([self._tables.marks[piece], *flags])
        if not self.tells_splits:
            self._mark_by_valid_flag()

    def _mark_by_valid_flag(self) -> None:
        described = self._tables.rows.items()
        marks = {piece: flagged_split(_VALID_FLAG, rows[0].cells.get(_VALID_FLAG)) for piece, rows in described if rows}
        if tells_splits(_VALID_FLAG, marks.values()):
            self._tables.marks.update(marks)

    @property
    def tells_splits(self) -> bool:
        return any(self._tables.marks.values())

    def row(self, piece: File) -> TableRow | Skip:
        """Return all that is said of a piece, or why it is left out."""
        if piece in self._left_out:
            return self._left_out[piece]
        rows = self._tables.rows.get(piece, ())
        if self._is_transformed and not rows:
            return Skip(piece.name, LEFT_OUT, "no record that transform returns names this file", fault=False)
        if len(rows) > 1:
            conflict = self._tables.disagreement(piece, {key for row in rows for key in row.cells} - _NOT_COMPARED)
            if conflict is not None:
                key, earlier, later = conflict
                fix = f"{earlier.place} and {later.place} differ in {later.header[key]}; give it one row"
                return Invalid(piece.name, "rows disagree", fix)
        try:
            return self._tables.row(piece) if self._tables.rows else self._corpus.path_row(piece, _NO_ROW)
        except BadRecord as error:
            return as_skip(error, piece.name)

    def fix_for(self, table: File) -> str:
        """Return how to have an unread table read."""
        column = _column_of_paths(_first_rows(table)) or "..."
        return f'name the column of its MIDI files, as in columns={{"midi": "{column}"}}'

    def seems_to_describe(self, table: File) -> bool:
        """Return whether an unread table seems to hold the pieces' splits or conditions."""
        if is_note(table):
            return False
        rows = _first_rows(table)
        if self._by_name and split_role(posixpath.basename(table.name)):
            return True
        if any(split_mark(row, None) for row in rows):
            return True
        other_cells = [str(cell) for row in rows for cell in row.cells.values() if not is_midi_path(cell)]
        return _column_of_paths(rows) is not None and (bool(self._wanted) or any(map(split_role, other_cells)))

    def _read_table(self, table: File) -> Iterator[TableRow | Skip]:
        rows = _rows_by_column(table)
        if rows is None:
            rows = read_table(table, has_file_column, columns={*FILE_COLUMNS, *self._wanted, TEST_FLAG}, by_path=False)
        kept = self._rows_by_table[table] = []
        for row in rows:
            if isinstance(row, TableRow):
                row = self._pruned(row)
                kept.append(row)
            yield row

    def _account_for_tables(self) -> None:
        """Sort the tables into `used` and `unread`, and collect their faults."""
        for table, error in self._tables.unread.items():
            if isinstance(error, AllLeftOut):
                self.used.append(table)
                self._note(Skip(table.name, error.reason, error.detail, fault=False))
            elif isinstance(error, NotThisTable):
                self.unread[table] = error
            else:
                self._note(as_skip(error, table.name))
        found: set[str] = set()  # the places of the rows that name a MIDI file
        for file, rows in list(self._tables.rows.items()):
            if not self._given or file in self._given or file.suffix in MIDI_SUFFIXES:
                found.update(row.place for row in rows)
            if self._given and file not in self._given:
                if file.suffix in MIDI_SUFFIXES:
                    self._note(Skip(file.name, "not among the files given", f"named in {rows[0].place}"))
                del self._tables.rows[file], self._tables.marks[file]
        for table, skips in self._tables.skips.items():
            rows = self._rows_by_table[table]
            if self._given and not any(row.place in found or is_midi_path(row.get(*FILE_COLUMNS)) for row in rows):
                self.unread[table] = NotThisTable("table that names no MIDI file", source=table.name)
                continue
            self.used.append(table)
            for skip in skips:
                self._note(skip)
        self._rows_by_table.clear()

    def _note(self, skip: Skip) -> None:
        """Report a table's flaw. Beside files that load without the table, it is no fault."""
        if not self._given:
            self.skips.append(skip)
        elif not is_note(skip.source):
            self.skips.append(replace(skip, fault=False))

    def _read_sidecar(self, sidecar: File, piece: File) -> None:
        try:
            values = read_document(sidecar)
            if len(values) == 1 and isinstance(values[0], Mapping):
                self._add(piece, sidecar_rows(sidecar, values[0]))
                self.used.append(sidecar)
        except BadRecord as error:
            self._note(as_skip(error, sidecar.name))

    def _transform_path(self, piece: File) -> None:
        """Give `transform=` a piece of which nothing is known but its path."""
        try:
            record = {"midi": piece.name, **self._corpus.path_row(piece).cells}
        except BadRecord as error:
            self._left_out[piece] = as_skip(error, piece.name)
            return
        self._add(piece, transformed_rows(record, piece.name, replace(piece, columns=self._corpus.columns)))

    def _add(self, piece: File, rows: Sequence[TableRow | Skip]) -> None:
        for row in rows:
            if isinstance(row, Skip):
                self._left_out[piece] = row
            else:
                self._tables.add_row(piece, self._pruned(row), split_mark(row, None))

    def _pruned(self, row: TableRow) -> TableRow:
        """Return the row with only the cells that something reads. MidiCaps' rows would take a gigabyte."""
        options = self._corpus.columns
        if options is None or options.wanted is None:
            return row
        keys = {*options.wanted, *self._wanted, *_NOT_COMPARED}
        cells = {key: cell for key, cell in row.cells.items() if key in keys or is_midi_path(cell)}
        return replace(row, cells=cells, spelling=row.header)


def _rows_by_column(table: File) -> Iterator[TableRow | Skip] | None:
    """Return the rows of JSON with a mapping for each column, as pandas and so MAESTRO 3 write it; or else None."""
    first = next(source_records(table), None) if table.suffix == ".json" else None
    if not isinstance(first, RawRecord) or not first.cells:
        return None
    columns = first.cells
    if not all(isinstance(cells, Mapping) and all(map(str.isdigit, cells)) for cells in columns.values()):
        return None
    labels = dict.fromkeys(label for cells in columns.values() for label in cells)
    rows: list[TableRow | Skip] = []
    for number, label in enumerate(labels, 1):
        record = {name: cells.get(label) for name, cells in columns.items()}
        try:
            rows += transformed_rows(record, f"{table.name}#{number}", table)
        except MissingColumn as error:
            raise NotForTransform("table that transform cannot read", str(error), table.name) from error
    described = [row for row in rows if isinstance(row, TableRow)]
    if described and not has_file_column(described[0].cells):
        raise NotThisTable(NOT_THIS_TABLE, f"it has {', '.join(described[0].cells)}", table.name)
    return iter(rows)


def _first_rows(table: File) -> list[TableRow]:
    rows = []
    with suppress(BadRecord):
        for row in islice(read_table(table, bool, by_path=False), _ROWS_TRIED):
            if isinstance(row, TableRow):
                rows.append(row)
    return rows


def _column_of_paths(rows: list[TableRow]) -> str | None:
    return next((row.header[key] for row in rows for key, cell in row.cells.items() if is_midi_path(cell)), None)
