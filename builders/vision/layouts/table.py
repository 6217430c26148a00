"""A table with a record in each row: JSON, JSON Lines, CSV, TSV or Parquet."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import partial
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source, as_skip
from polycorpus.builders.formats.tables.table import IsHeader, NotThisTable, TableRow, read_table
from polycorpus.builders.vision.layouts.borrowed import BorrowedImages
from polycorpus.builders.vision.layouts.class_labels import (
    TARGET_COLUMNS,
    ClassNames,
    read_class_names,
    with_class_names,
)
from polycorpus.builders.vision.layouts.sources import ManifestRecords
from polycorpus.builders.vision.reader import Entry, RecordReader
from polycorpus.builders.vision.roles import names_media, roles_read
from polycorpus.errors import BadRecord
from polycorpus.reports import Question, Skip
from polycorpus.rows.vision.columns import CHAT_COLUMNS, CHOICE_COLUMNS, CHOICE_PREFIXES, QUESTION_COLUMNS

_ROWS_TRIED = 20
_LETTERED_CHOICES = [prefix + mark for prefix in CHOICE_PREFIXES for mark in "ab012"]
_TELLING_COLUMNS = {*CHAT_COLUMNS, *CHOICE_COLUMNS, *_LETTERED_CHOICES, *TARGET_COLUMNS, "label", "prompt"}


@dataclass
class TableLayout(ManifestLayout):
    NEEDS = (
        "a table needs `messages` or `conversations`, `question` and `answer`, or `image` and `caption`; "
        'or say which is which, as in columns={"image": "its name", "caption": "its name"}'
    )

    reader: RecordReader

    def source(self, corpus: Corpus, file: File) -> Source:
        try:
            first_rows = _first_rows(file, self.reader.is_header)
        except NotThisTable as error:
            return self._without_answers(file, error)
        rows = BorrowedImages(partial(read_table, file, self.reader.is_header, by_path=False))
        read = ManifestRecords(partial(_read, self.reader, file, rows, read_class_names(file, first_rows)))
        return Source(file.name, read, roles_read(first_rows, self.reader.path_columns))

    def _without_answers(self, table: File, error: NotThisTable) -> Source:
        """Return the source of a table that has only prompts, or raise what the table lacks."""
        if _has_header(table, _has_prompts):
            rows = _first_rows(table, _has_prompts)
            if not all(isinstance(row.get("prompt"), str | None) for row in rows):
                detail = "its prompts are conversations, and none has an answer"
                raise NotThisTable("table without answers", detail, table.name)
            return Source(table.name, ManifestRecords(partial(_read_prompts, self.reader, table)), roles_read(rows))
        if _has_header(table, lambda names: not names.isdisjoint(QUESTION_COLUMNS)):  # as a test set has
            fix = 'it has questions but no answers; if a column holds them, pass columns={"answer": "its name"}'
            raise NotThisTable(error.reason, f"{error.detail}; {fix}", error.source)
        raise error


def _read(
    reader: RecordReader, table: File, rows: Iterable[TableRow | Skip], class_names: ClassNames
) -> Iterator[Entry]:
    for row in rows:
        if isinstance(row, Skip):
            yield row
            continue
        try:
            cells = with_class_names(row.cells, class_names) if class_names else None
        except BadRecord as error:
            yield as_skip(error, row.place)
            continue
        yield from reader.read_row(row, table, cells=cells)


def _first_rows(table: File, is_header: IsHeader) -> list[TableRow]:
    """Return the first rows, without the media that a Parquet file may embed."""
    rows = read_table(table, is_header, columns=_TELLING_COLUMNS, by_path=False)
    return [row for row in islice(rows, _ROWS_TRIED) if isinstance(row, TableRow)]


def _has_header(table: File, is_header: IsHeader) -> bool:
    try:
        _first_rows(table, is_header)
    except NotThisTable:
        return False
    return True


def _has_prompts(names: Set[str]) -> bool:
    return "prompt" in names and names_media(names)


def _read_prompts(reader: RecordReader, table: File) -> Iterator[Entry]:
    """Ask what the prompts are, and read on as if they were captions, so that all other questions come up too."""
    fix = 'pass columns={"caption": "prompt"} if it is one, or else name the answer: columns={"answer": "its name"}'
    yield Question(table.name, "there is no answer, so `prompt` may be a caption or a question", fix)
    for row in read_table(table, _has_prompts, by_path=False):
        if isinstance(row, Skip):
            yield row
        else:
            yield from reader.read_row(row, table, cells=row.cells | {"caption": row.get("prompt"), "prompt": None})
