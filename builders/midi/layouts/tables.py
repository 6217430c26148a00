"""Tables that name MIDI files, such as MAESTRO's and MidiCaps', and a .json of each file's own name."""

import posixpath
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.paths import join
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.corpus.relocate import relocate
from polycorpus.builders.corpus.side_tables import joined, split_mark, strictest
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.side_tables import FilesByName
from polycorpus.builders.formats.tables.table import NotThisTable, TableRow, object_row, read_table
from polycorpus.builders.midi.columns import FILE_COLUMNS, MIDI_SUFFIXES
from polycorpus.errors import BadRecord
from polycorpus.evaluation import split_role
from polycorpus.reports import Invalid, Question, Skip

TEST_FLAG = "test_set"  # MidiCaps has one table, train.json, in which this is true or false
_CURE = 'name the column of its MIDI files, as in columns={{"midi": "{}"}}'


class Catalogue:
    """The pieces to read, and what is said of each. Where no MIDI file is given, they are those that tables name."""

    def __init__(self, pieces: list[File], tables: list[File], files: Corpus, wanted: Set[str], by_name: bool) -> None:
        """`wanted` are columns to hold beyond those that options name. `by_name` lets train.csv tell a split."""
        self.pieces = {file.path: file for file in pieces}
        self.rows: dict[str, list[TableRow]] = {}
        self.marks: dict[str, str] = {}
        self.conflicts: dict[str, Invalid] = {}  # by path: the pieces of which two rows disagree
        self.used: list[File] = []
        self.notes: list[Skip] = []
        self._files, self._wanted, self._by_name, self._is_given = files, wanted, by_name, bool(pieces)
        self._index = FilesByName(pieces if tables else ())
        owners = {fold(stem(file.path)): file for file in pieces} if tables else {}
        for table in tables:
            try:
                if table.suffix == ".json" and (piece := owners.get(fold(stem(table.path)))):
                    self._read_sidecar(table, piece)
                else:
                    self._read_table(table)
            except NotThisTable as error:
                self._explain(table, error)
            except BadRecord as error:
                self._note(as_skip(error, table.name))

    def row(self, piece: File) -> TableRow:
        """The first table has the last word."""
        return joined(self.rows.get(piece.path, [])[::-1], piece.name, self.marks.get(piece.path, ""))

    def _note(self, skip: Skip) -> None:
        """Beside files that load without it, a table's flaw is no fault."""
        if not (self._is_given and is_note(skip.source)):
            self.notes.append(replace(skip, fault=skip.fault and not self._is_given))

    def _read_sidecar(self, sidecar: File, piece: File) -> None:
        values = read_document(sidecar)
        if len(values) == 1 and isinstance(values[0], Mapping):
            self.used.append(sidecar)
            self._add(piece, self._pruned(object_row(values[0], sidecar.name, sidecar), sidecar), None)

    def _read_table(self, table: File) -> None:
        rows: list[tuple[str, TableRow]] = []
        skips = []
        for row in _rows(table, self._wanted):
            if isinstance(row, Skip):
                skips.append(row)
            elif isinstance(reference := row.get(*FILE_COLUMNS), str | int):
                rows.append((str(reference).strip(), self._pruned(row, table)))
            else:
                skips.append(Skip(row.place, "row without a file", "its cell for the MIDI file holds no path"))
        found = self._find({reference for reference, _ in rows}, table)
        if self._is_given and not any(isinstance(file, File) or _is_midi(name) for name, file in found.items()):
            raise NotThisTable("table that names no MIDI file", source=table.name)
        self.used.append(table)
        for reference, row in rows:
            if isinstance(file := found[reference], BadRecord):
                skips.append(as_skip(file, row.place))
            elif self._is_given and file.path not in self.pieces:
                skips.append(Skip(file.name, "not among the files given", f"named in {row.place}"))
            else:
                self._add(self.pieces.setdefault(file.path, file), row, table if self._by_name else None)
        for skip in skips:
            self._note(skip)

    def _find(self, references: set[str], table: File) -> dict[str, File | BadRecord]:
        found: dict[str, File | BadRecord] = {}
        for reference in references:
            beside = self.pieces.get(join(posixpath.dirname(table.path), reference))
            if len(matches := [beside] if beside else self._index.matches(reference, table)) > 1:
                found[reference] = BadRecord("ambiguous file name", f"several folders hold {reference}; give its path")
            elif matches:
                found[reference] = matches[0]
        rest = relocate(sorted(references - found.keys()), table, self._files)
        taken = {file.path for file in found.values() if isinstance(file, File)}
        for reference, file in rest.items():
            if isinstance(file, File) and (file.path in taken or (self._is_given and not _is_midi(file.name))):
                file = BadRecord("missing file", "correct the path, or restore the file", self._files.shown(reference))
            found[reference] = file
        return found

    def _add(self, piece: File, row: TableRow, table: File | None) -> None:
        flag = str(row.cells.get(TEST_FLAG, "")).strip().lower()
        by_flag = {"true": "test", "1": "test", "false": "train", "0": "train"}.get(flag, "")
        self.marks[piece.path] = strictest([self.marks.get(piece.path, ""), split_mark(row, table), by_flag])
        for earlier in self.rows.setdefault(piece.path, [])[:1]:
            keys = (row.cells.keys() & earlier.cells.keys()) - {*FILE_COLUMNS, *SPLIT_COLUMNS, TEST_FLAG}
            if key := next((key for key in sorted(keys) if _disagree(earlier.get(key), row.get(key))), None):
                fix = f"{earlier.place} and {row.place} differ in {row.header[key]}; give it one row"
                self.conflicts.setdefault(piece.path, Invalid(piece.name, "rows disagree", fix))
        self.rows[piece.path].append(row)

    def _pruned(self, row: TableRow, table: File) -> TableRow:
        """MidiCaps' rows would take a gigabyte, so only the cells that something reads are held."""
        if table.columns is None or (asked := table.columns.wanted) is None:
            return row
        keys = {*asked, *self._wanted, *SPLIT_COLUMNS, TEST_FLAG}
        cells = {key: cell for key, cell in row.cells.items() if key in keys or _is_midi(cell)}
        return replace(row, cells=cells, spelling=row.header)

    def _explain(self, table: File, error: NotThisTable) -> None:
        """A table that seems to be about the pieces, though none of its columns is known to name them."""
        column, tells_split = None, bool(self._by_name and split_role(posixpath.basename(table.name)))
        with suppress(BadRecord):
            for row in islice(read_table(table, bool), 3):
                if isinstance(row, TableRow):
                    column = column or next(
                        (row.header[key] for key, cell in row.cells.items() if _is_midi(cell)), None
                    )
                    tells_split |= bool(split_mark(row, None))
                    others = [str(cell) for cell in row.cells.values() if not _is_midi(cell)]
                    tells_split |= bool(column) and any(map(split_role, others))
        cure = _CURE.format(column or "...")
        if not self._is_given:
            self._note(Skip(table.name, error.reason, f"{error.detail}; {cure}", fault=table.suffix != ".parquet"))
        elif (tells_split or (column and self._wanted)) and not is_note(table):
            cure += '; if it is not about these pieces, leave it out, as in data_files="**/*.mid*"'
            self.notes.append(Question(table.name, "a table that is not read, nor any splits in it", cure))


def _rows(table: File, wanted: Set[str]) -> Iterator[TableRow | Skip]:
    columns = {*FILE_COLUMNS, *wanted, TEST_FLAG}
    for row in read_table(table, lambda names: not names.isdisjoint(FILE_COLUMNS), columns=columns):
        paths = row.get(*FILE_COLUMNS) if isinstance(row, TableRow) else None
        if isinstance(row, Skip) or not isinstance(paths, Mapping) or not all(map(str.isdigit, paths)):
            yield row
            continue
        # A mapping for each column, as pandas writes JSON, and so MAESTRO 3.
        by_column = {key: cells for key, cells in row.cells.items() if isinstance(cells, Mapping)}
        for number, label in enumerate(paths, 1):
            cells = {key: column.get(label) for key, column in by_column.items()}
            yield TableRow(f"{table.name}#{number}", cells, spelling=row.spelling)


def _is_midi(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower().removesuffix(".gz").endswith(MIDI_SUFFIXES)


def _disagree(one: object, other: object) -> bool:
    """A CSV file's "1.50" is JSON's 1.5."""
    if one is None or other is None or str(one).strip() == str(other).strip():
        return False
    try:
        return abs(float(str(one)) - float(str(other))) > 1e-6
    except ValueError:
        return True
