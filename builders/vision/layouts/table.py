"""A table with a record in each row: JSON, JSON Lines, CSV, TSV or Parquet."""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import partial
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source, as_skip
from polycorpus.builders.formats.tables.class_labels import CLASS_CELLS, as_names, as_numbers
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, IsHeader, NotThisTable, TableRow, read_table
from polycorpus.builders.vision.layouts.borrowed import BorrowedImages
from polycorpus.builders.vision.layouts.sources import ManifestRecords
from polycorpus.builders.vision.reader import Cells, Entry, RecordReader
from polycorpus.builders.vision.roles import names_media, roles_read
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Question, Skip
from polycorpus.rows.literals import as_literal
from polycorpus.rows.vision.columns import (
    ANSWER_COLUMNS,
    CAPTION_COLUMNS,
    CHAT_COLUMNS,
    CHOICE_COLUMNS,
    CHOICE_PREFIXES,
    GEMINI_CHAT,
    QUESTION_COLUMNS,
    REPLY_COLUMNS,
    SYSTEM_COLUMNS,
)
from polycorpus.rows.vision.messages import as_conversation
from polycorpus.rows.vision.questions import is_listing, read_choices

_ROWS_TRIED = 20
_BYTES_IN_MEMORY = 6  # about what a record's objects take for each byte of its table
_LETTERED_CHOICES = [prefix + mark for prefix in (*CHOICE_PREFIXES, "a") for mark in "ab012"]
_ANSWER_COLUMNS = (*ANSWER_COLUMNS, *REPLY_COLUMNS)
_TEXT_COLUMNS = {*_ANSWER_COLUMNS, *CAPTION_COLUMNS, *QUESTION_COLUMNS, *SYSTEM_COLUMNS, *CHOICE_COLUMNS, "hint"}
_TELLING_COLUMNS = {
    *CHAT_COLUMNS,
    *CHOICE_COLUMNS,
    *_LETTERED_CHOICES,
    *_ANSWER_COLUMNS,
    *CAPTION_COLUMNS,
    GEMINI_CHAT,
    "label",
    "prompt",
}


@dataclass
class TableLayout(ManifestLayout):
    SUFFIXES = (*TABLE_SUFFIXES, ".txt")
    NEEDS = (
        "a table needs `messages` or `conversations`, `question` and `answer`, or `image` and `caption`; "
        'or say which is which, as in columns={"image": "its name", "caption": "its name"}'
    )

    reader: RecordReader

    def source(self, corpus: Corpus, file: File) -> Source | None:
        if file.suffix == ".txt" and not _begins_with_header(file):
            return None
        try:
            is_header = self.reader.is_header
            first_rows = _first_rows(file, is_header)
        except NotThisTable as error:
            is_header = _has_gemini_chat
            first_rows = _first_rows(file, is_header) if _has_header(file, is_header) else []
            if not any(as_conversation(as_literal(row.get(GEMINI_CHAT))) for row in first_rows):
                return self._without_answers(file, error)
        rows = BorrowedImages(partial(read_table, file, is_header, by_path=False))
        read = ManifestRecords(partial(_read, self.reader, file, rows))
        size = None if file.content_size is None else _BYTES_IN_MEMORY * file.content_size
        return Source(file.name, read, roles_read(first_rows, self.reader.path_columns), content_bytes=size)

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
            fix += "; to predict them, pass unlabelled=True"
            raise NotThisTable(error.reason, f"{error.detail}; {fix}", error.source)
        raise error


def _read(reader: RecordReader, table: File, rows: Iterable[TableRow | Skip]) -> Iterator[Entry]:
    for row in rows:
        if isinstance(row, Skip):
            yield row
            continue
        try:
            cells = _with_class_names(row.cells)
        except BadRecord as error:
            yield as_skip(error, row.place)
            continue
        yield from reader.read_row(row, table, cells=cells)


def _with_class_names(cells: Cells) -> Cells:
    """Return the cells with classes as names where they are text. Beside choices, an answer is the index of one."""
    classes = {key: cell for key, cell in cells.items() if type(cell) in CLASS_CELLS}
    if not classes:
        return cells
    named = _TEXT_COLUMNS.difference(_ANSWER_COLUMNS) if is_listing(read_choices(cells)) else _TEXT_COLUMNS
    return {**cells, **{key: as_names(cell) if key in named else as_numbers(cell) for key, cell in classes.items()}}


def _begins_with_header(text: File) -> bool:
    """Return whether a `.txt` is a table, as Flickr8k's captions are: its first line names a column of media."""
    try:
        line = next(text.lines(), "")
    except TransientError:
        raise
    except BadRecord:
        return False
    names = [column_name(name.strip(' "\n')) for name in re.split(r"[,;|\t]", line)]
    return len(names) > 1 and names_media({*(text.columns or Columns()).keys(names)})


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


def _has_gemini_chat(names: Set[str]) -> bool:
    return GEMINI_CHAT in names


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
