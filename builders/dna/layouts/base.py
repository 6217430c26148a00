"""What the layouts of sequences, regions and variants share. In all of them, one file is one source."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Source, as_skip
from polycorpus.builders.formats.tables.memory import MemoryTable
from polycorpus.builders.formats.tables.rows import SiblingIds, TableRow, transformed_rows, with_path_columns
from polycorpus.builders.formats.tables.table import map_rows
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Skip

Entry = TypeVar("Entry")
Rows = Iterator[TableRow | Skip]
ReadRows = Callable[[File], Rows]
MakeSource = Callable[[File, ReadRows], Source]  # a builder's way to turn a file's rows into its records
_TRIED_ENTRIES = 100


def until_broken(file: File, read: Callable[[File], Iterator[Entry]]) -> Iterator[Entry | Skip]:
    """Yield what `read` gives, and then a skip if the rest of the file cannot be read."""
    try:
        yield from read(file)
    except TransientError:
        raise
    except BadRecord as error:
        yield as_skip(error, file.name)


def first_row(rows: Iterable[TableRow | Skip]) -> TableRow | None:
    """Return the first readable row near the start of a file. Reading it raises if the file has another layout."""
    return next((row for row in islice(rows, _TRIED_ENTRIES) if isinstance(row, TableRow)), None)


class RecordIds:
    """Gives the rows of one file their ids: a row's place, or its own `id`.

    Args:
        file: The rows' file. Those of a `Dataset` always keep their own ids.
        reads_ids: Whether those of a file do too.
    """

    def __init__(self, file: File, *, reads_ids: bool = False) -> None:
        self._reads_ids = reads_ids or isinstance(file, MemoryTable)
        self._is_transformed = has_transform(file)
        self._siblings = SiblingIds()

    def of(self, row: TableRow) -> str:
        own = row.text("id") if self._reads_ids else ""
        if own in ("", "."):
            return row.place
        return self._siblings.distinct(own, row.place) if self._is_transformed else own


def has_transform(file: File) -> bool:
    return file.columns is not None and file.columns.transformer is not None


def with_user_columns(rows: Rows, file: File) -> Rows:
    """Apply `transform=` and `path_pattern=` to the rows of a format that `read_table` does not read."""
    if has_transform(file):
        rows = _transformed(rows, file)
    if file.columns is not None and file.columns.pattern is not None:
        rows = map_rows(rows, lambda row: with_path_columns(row, file.name, file.columns))
    return rows


def _transformed(rows: Rows, file: File) -> Rows:
    for row in rows:
        if isinstance(row, Skip):
            yield row
            continue
        record = {name: row.cells.get(key) for key, name in row.header.items()}
        for result in transformed_rows(record, row.place, file):
            if isinstance(result, TableRow):
                result.is_text = row.is_text
            yield result
