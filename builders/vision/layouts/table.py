"""A table with a record in each row: JSON, JSON Lines, CSV, TSV or Parquet."""

from collections.abc import Callable, Set
from functools import partial
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats.tables.table import NotThisTable, TableRow, read_table
from polycorpus.builders.vision.layouts.borrowed import with_borrowed_images
from polycorpus.builders.vision.reader import Entries, Reader
from polycorpus.builders.vision.roles import is_chat_table, names_media, roles_read
from polycorpus.builders.vision.skim import Skimmed, is_plain_table
from polycorpus.errors import BadRecord
from polycorpus.reports import Question, Skip
from polycorpus.rows.vision.columns import CHAT_COLUMNS, CHOICE_COLUMNS, CHOICE_PREFIXES, QUESTION_COLUMNS

_ROWS_TRIED = 20


def source(reader: Reader, table: File) -> Source:
    try:
        roles, is_plain = roles_read(_top(table, is_chat_table)), partial(is_plain_table, reader, table)
        return Skimmed(table.name, partial(_read, reader, table), roles, is_plain=is_plain)
    except NotThisTable as error:
        try:
            top = _top(table, _has_prompts)
        except NotThisTable:
            raise _with_cure(table, error) from None
    if not all(isinstance(row.get("prompt"), str | None) for row in top):
        raise NotThisTable("table without answers", "its prompts are conversations, and none has an answer", table.name)
    return Source(table.name, partial(_read_prompts, reader, table), roles_read(top))


def _top(table: File, is_header: Callable[[Set[str]], bool]) -> list[TableRow]:
    """Without the media that a Parquet file may embed."""
    choices = (*CHOICE_COLUMNS, *(prefix + mark for prefix in CHOICE_PREFIXES for mark in "ab012"))
    rows = read_table(table, is_header, columns={*CHAT_COLUMNS, *choices, "label", "prompt"})
    return [row for row in islice(rows, _ROWS_TRIED) if isinstance(row, TableRow)]


def _read(reader: Reader, table: File) -> Entries:
    return reader.table(with_borrowed_images(partial(read_table, table, is_chat_table)), table)


def _has_prompts(header: Set[str]) -> bool:
    return "prompt" in header and names_media(header)


def _read_prompts(reader: Reader, table: File) -> Entries:
    """In a corpus for image generation, the prompt is the picture's caption."""
    cure = 'pass columns={"caption": "prompt"} if it is one, or else name the answer: columns={"answer": "its name"}'
    yield Question(table.name, "there is no answer, so `prompt` may be a caption or a question", cure)
    for row in read_table(table, _has_prompts):
        if isinstance(row, Skip):
            yield row
        else:
            yield from reader.entries(row, table, cells=row.cells | {"caption": row.get("prompt"), "prompt": None})


def _with_cure(table: File, error: NotThisTable) -> BadRecord:
    """Questions without answers, as in a test set, lack no more than that."""
    try:
        _top(table, lambda header: not header.isdisjoint(QUESTION_COLUMNS))
    except NotThisTable:
        return error
    cure = 'it has questions but no answers; if a column holds them, pass columns={"answer": "its name"}'
    return NotThisTable(error.reason, f"{error.detail}; {cure}", error.source)
