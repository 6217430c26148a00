"""Tables and sidecars that describe loose files, which are the records themselves."""

import posixpath
from collections.abc import Iterable, Sequence

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.listing import is_within
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.evaluation import is_held_out, split_role


class FilesByName:
    """Tables leave out a file's upper folders or its archive, and some its suffix."""

    def __init__(self, files: Iterable[File]) -> None:
        self._files: dict[str, list[File]] = {}
        for file in files:
            name = fold(posixpath.basename(file.path))
            for key in {name, stem(name)}:
                self._files.setdefault(key, []).append(file)

    def matches(self, reference: str, table: File) -> list[File]:
        """The files whose paths end in all of `reference`: those in the table's folder, if any are."""
        tail = "/" + fold(reference.replace("\\", "/")).removeprefix("./")
        named = self._files.get(posixpath.basename(tail), ())
        found = [file for file in named if fold(file.path).endswith(tail) or fold(stem(file.path)).endswith(tail)]
        return [file for file in found if is_within(file.path, posixpath.dirname(table.path))] or found


def split_mark(row: TableRow, table: File | None) -> str:
    """What tells the row's split: a cell, or else the name of `table`, if one is given. "" where nothing does."""
    marks = [str(row.get(column) or "").strip() for column in SPLIT_COLUMNS]
    if table is not None:
        name = posixpath.basename(table.name)
        marks.append(name[: name.lower().rfind(table.suffix)])
    return strictest(marks)


def strictest(marks: Sequence[str]) -> str:
    """A file that anything holds out is held out."""
    return next(filter(is_held_out, marks), "") or next(filter(split_role, marks), "")


def joined(rows: Sequence[TableRow], place: str, mark: str = "") -> TableRow:
    """One source record from all that describes a file. A later row wins, where its cell is not blank."""
    cells = {key: cell for row in rows for key, cell in row.cells.items() if row.get(key) is not None}
    spelling = {key: name for row in rows for key, name in row.header.items()} or {"split": "split"}
    comma, is_text = any(row.decimal_comma for row in rows), any(row.is_text for row in rows)
    cells["split"] = mark or cells.get("split", "")
    return TableRow(rows[-1].place if rows else place, cells, comma, spelling, is_text)
