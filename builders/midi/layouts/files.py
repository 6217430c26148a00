"""MIDI files, with any tables and sidecars that describe them. Where only tables are given, they name the files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.corpus.split_lists import LIST_SUFFIX
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow
from polycorpus.builders.midi.catalogue import Catalogue
from polycorpus.builders.midi.columns import FILE_COLUMNS, TEST_FLAG
from polycorpus.builders.midi.records import MidiReader, MidiSource, time_questions
from polycorpus.builders.midi.versions import PIECE_COLUMN, piece_names
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip


@dataclass
class FilesLayout:
    reader: MidiReader
    ask: Callable[[str, str, str], None]
    by_name: bool  # whether a table's name, such as test.csv, tells a split
    official_splits: bool
    group_by: str | None = None

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        pieces = [file for file in files if file.suffix not in (*TABLE_SUFFIXES, LIST_SUFFIX)]
        # What else a Hub dataset holds beside its Parquet files is not about their rows.
        tables = files.with_suffix(".parquet") if files.sources else files.with_suffix(*TABLE_SUFFIXES)
        catalogue = Catalogue(corpus, pieces, tables, self.reader.condition_keys, by_name=self.by_name)
        for table, error in catalogue.unread.items():
            fix = catalogue.fix_for(table)
            if pieces:
                if catalogue.seems_to_describe(table):
                    fix += '; if it is not about these pieces, leave it out, as in data_files="**/*.mid*"'
                    self.ask(table.name, "a table that is not read, nor any splits in it", fix)
            elif catalogue.used or files.sources:
                files.report(Skip(table.name, error.reason, f"{error.detail}; {fix}", table.suffix != ".parquet"))
            else:
                files.reject(table, error, fix)
        if not catalogue.pieces and not catalogue.skips:
            return
        columns = {"midi": FILE_COLUMNS, **self.reader.conditions}
        tells_splits = catalogue.tells_splits
        if not catalogue.used or (tells_splits and self.official_splits):
            columns |= {"split": SPLIT_COLUMNS, TEST_FLAG: (TEST_FLAG,)}
        read = partial(self._records, catalogue)
        descriptions = partial(_descriptions, catalogue)
        yield MidiSource("", read, columns, catalogue.used, tells_splits, descriptions=descriptions, is_in_memory=True)

    def _records(self, catalogue: Catalogue) -> Iterator[Record | Skip]:
        pieces = piece_names(file.name for file in catalogue.pieces) if self.group_by == PIECE_COLUMN else {}
        for file in catalogue.pieces:
            row = catalogue.row(file)
            if isinstance(row, Skip):
                yield row
                continue
            if pieces and PIECE_COLUMN not in row.header:
                cells = row.cells | {PIECE_COLUMN: pieces[file.name]}
                row = replace(row, cells=cells, spelling={**row.header, PIECE_COLUMN: PIECE_COLUMN})
            try:
                record = self.reader.record(file.name, file.name, file, row)
            except BadRecord as error:
                yield as_skip(error, file.name)
                continue
            record.rows = (row,) if row.cells else ()
            if row.cells:
                yield from time_questions(row)
            yield record
        yield from catalogue.skips


def _descriptions(catalogue: Catalogue) -> Iterator[TableRow]:
    return (row for row in map(catalogue.row, catalogue.pieces) if isinstance(row, TableRow))
