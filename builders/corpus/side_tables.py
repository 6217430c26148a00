"""Tables that describe loose media files, which are the records themselves. `Corpus.side_tables` is the way in."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.rows import split_cell
from polycorpus.builders.formats.tables.table import TableRow, read_table
from polycorpus.errors import BadRecord, TransientError
from polycorpus.evaluation import is_held_out, split_role
from polycorpus.reports import Skip

if TYPE_CHECKING:
    from polycorpus.builders.corpus.listing import Corpus

ReadRows = Callable[[File], Iterable[TableRow | Skip]]


class SideTables:
    """What some tables say about each file.

    Attributes:
        rows: The rows that name each file, in the order read. It may have files that are not among the media given.
        marks: What tells each file's split, or "".
        skips: For each table that was read, its rows that are faulty or name no file.
        unread: Why each other table was not read. `NotThisTable` says that it has no key column.
    """

    def __init__(self, corpus: "Corpus", media: Sequence[File], key_columns: Sequence[str], *, by_name: bool) -> None:
        self.rows: dict[File, list[TableRow]] = {}
        self.marks: dict[File, str] = {}
        self.skips: dict[File, list[Skip]] = {}
        self.unread: dict[File, BadRecord] = {}
        self._corpus, self._key_columns, self._by_name = corpus, key_columns, by_name
        self._formats: dict[str, list[File]] = defaultdict(list)  # the media, by the stem of its path
        for file in media:
            self._formats[stem(file.path)].append(file)

    @property
    def tables(self) -> list[File]:
        """The tables that were read."""
        return list(self.skips)

    def row(self, file: File, *others: TableRow) -> TableRow:
        """Return one row of all that describes a file, with its split and the columns of `path_pattern=`.

        `transform=` wins over the path, the path over the tables, an earlier row over a later one, and the tables over
        `others`, such as tags and sidecars, of which the last wins.

        Raises:
            BadRecord: The file's path does not match `path_pattern=`.
        """
        mark = strictest([self.marks.get(file, ""), *(split_mark(row, None) for row in others)])
        rows = [*others, *reversed(self.rows.get(file, []))]
        return self._corpus.path_row(file, joined(rows, file.name, mark))

    def add_table(self, table: File, read: ReadRows | None = None) -> None:
        """Read a table. Nothing of it counts unless it can be read to its end."""
        named: list[tuple[File, TableRow]] = []
        skips: list[Skip] = []
        try:
            for row in (read or self._read)(table):
                if isinstance(row, Skip):
                    skips.append(row)
                    continue
                try:
                    named += [(file, row) for file in self._files(row, table)]
                except BadRecord as error:
                    skips.append(as_skip(error, row.place))
        except TransientError:
            raise
        except BadRecord as error:
            self.unread[table] = error
            return
        self.skips[table] = skips
        for file, row in named:
            self.add_row(file, row, split_mark(row, table if self._by_name else None))

    def add_row(self, file: File, row: TableRow, mark: str = "") -> None:
        """Note that a row describes a file, and what it says of the file's split."""
        self.rows.setdefault(file, []).append(row)
        self.marks[file] = strictest([self.marks.get(file, ""), mark])

    def disagreement(self, file: File, keys: Iterable[str] | None = None) -> tuple[str, TableRow, TableRow] | None:
        """Return a column in which two rows differ about a file, and those rows. By default, any column counts."""
        stated: dict[str, TableRow] = {}
        wanted = None if keys is None else set(keys)
        for row in self.rows.get(file, ()):
            for key in row.cells:
                counts = key not in (*self._key_columns, *SPLIT_COLUMNS) if wanted is None else key in wanted
                if counts and row.get(key) is not None:
                    earlier = stated.setdefault(key, row)
                    if _differ(earlier.get(key), row.get(key)):
                        return key, earlier, row
        return None

    def _read(self, table: File) -> Iterable[TableRow | Skip]:
        return read_table(table, lambda names: not names.isdisjoint(self._key_columns), by_path=False)

    def _files(self, row: TableRow, table: File) -> list[File]:
        """Return the file that a row names. A name without a suffix means the recording in all its formats."""
        cell = row.get(*self._key_columns)
        if not isinstance(cell, str | int):
            raise BadRecord("row without a file", "its cell for the file holds no path")
        reference = str(cell).strip()
        file = self._corpus.resolve(reference, table, suffixes=self._corpus.media_suffixes, shared=True)
        if reference.lower().endswith(file.suffix):
            return [file]
        return self._formats.get(stem(file.path), [file])


def _differ(one: object, other: object) -> bool:
    """Return whether two cells differ. A CSV file's "1.50" is JSON's 1.5."""
    if str(one).strip() == str(other).strip():
        return False
    try:
        return abs(float(str(one)) - float(str(other))) > 1e-6
    except ValueError:
        return True


def split_mark(row: TableRow, table: File | None) -> str:
    """Return what tells the row's split: a cell, or else the name of `table`, if one is given, or else nothing."""
    marks = [split_cell(row, column) for column in SPLIT_COLUMNS if column in row.cells]
    if table is not None:
        name = posixpath.basename(table.name)
        marks.append(name[: name.lower().rfind(table.suffix)])
    return strictest(marks)


def strictest(marks: Sequence[str]) -> str:
    """Return the mark that counts: a file that anything holds out is held out."""
    return next(filter(is_held_out, marks), "") or next(filter(split_role, marks), "")


def joined(rows: Sequence[TableRow], place: str, mark: str = "") -> TableRow:
    """Return one row from all that describes a file. A later row wins, where its cell is not blank."""
    cells = {key: cell for row in rows for key, cell in row.cells.items() if row.get(key) is not None}
    spelling = {key: name for row in rows for key, name in row.header.items()}
    comma, is_text = any(row.decimal_comma for row in rows), any(row.is_text for row in rows)
    cells["split"] = mark or cells.get("split", "")
    returned = frozenset(key for row in rows for key in row.from_transform if row.get(key) is not None)
    return TableRow(rows[-1].place if rows else place, cells, comma, spelling, is_text, returned)
