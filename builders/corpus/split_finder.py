"""Finding a corpus's official splits, if possible in the pass that the scan makes anyway."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import join
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.corpus.split_columns import tells_splits
from polycorpus.builders.corpus.split_lists import listed_splits
from polycorpus.builders.corpus.splits import OfficialSplits, split_names
from polycorpus.builders.formats.tables.columns import POSSIBLE_SPLIT_COLUMNS, SPLIT_COLUMNS, SPLIT_HINTS, first_present
from polycorpus.builders.formats.tables.rows import split_cell
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, NotThisTable, TableRow, read_table
from polycorpus.evaluation import is_held_out, is_surely_held_out, split_role, split_words
from polycorpus.reports import Question, Skip

_CELLS_SHOWN = 5
_ROWS_TRIED = 50
_FEW = 10  # split folders with under one in so many of the files may be a coincidence, such as a band called Train


@dataclass
class _SourceMarks:
    """What one source has shown of its splits. "" stands for a row or a record without a mark."""

    own: str  # the mark in its name or its folder
    find_column: Callable[[TableRow], str | None] | None  # tries the first row's other columns, once
    column: str | None = None
    of_rows: set[str] = field(default_factory=set)
    of_records: set[str] = field(default_factory=set)
    unknown: set[str] = field(default_factory=set)  # the first cells that name no split which we know
    lacks_rows: bool = False  # whether some rows of its table were skipped, so that their cells were not seen

    def add_rows(self, rows: Iterable[TableRow | Skip]) -> None:
        for row in rows:
            if isinstance(row, Skip):
                continue
            self.column = self.column or first_present(SPLIT_COLUMNS, row.cells)
            if self.find_column is not None:
                self.column = self.column or self.find_column(row)
                self.find_column = None
            if self.column:
                cell = split_cell(row, self.column)
                self.of_rows.add(cell if split_role(cell) else self.own)
                if cell and not (split_role(cell) or self.own) and len(self.unknown) < _CELLS_SHOWN:
                    self.unknown.add(cell)


class SplitFinder:
    """Collects the marks of all the sources, and makes `OfficialSplits` of them.

    Args:
        sources: All those of the corpus.
        files: The corpus.
        by_name: Whether the names of files and folders count as marks.
        drawing: Whether the name "validation" must be left free for the split that `validation_fraction` makes.
    """

    def __init__(self, sources: list[Source], files: Corpus, *, by_name: bool, drawing: bool) -> None:
        self._sources, self._files, self._drawing = sources, files, drawing
        self._splits = OfficialSplits(files, by_name, only_source=sources[0].name if len(sources) == 1 else "")
        self._is_finished = False
        self._seen: dict[int, _SourceMarks] = {}  # by the `id` of each source whose marks are known
        counts = Counter(file.name.rpartition("/")[0] for file in files.listed.values())
        self._files_in_split_folders = sum(
            count for folder, count in counts.items() if self._splits.folder_mark(f"{folder}/-")
        )
        if by_name:
            manifests = {file.name for source in sources for file in source.files}
            self._splits.listed = listed_splits(files, manifests.union(source.name for source in sources))

    def entries(self, source: Source) -> Iterator[tuple[str, Record | Skip]]:
        """Yield a source's entries with their marks, less the records that the official splits leave out.

        A marked record is sure to be kept. Only an unmarked one needs the splits to be known first.
        """
        splits = self._splits
        marks = self._new_marks(source)
        reads_cells = not is_held_out(marks.own) and (self._joins_tables(source) or self._is_table(source))
        for entry in source.read():
            if isinstance(entry, Skip):
                marks.lacks_rows = True
                yield "", entry
                continue
            if not self._is_finished:
                if reads_cells:
                    marks.add_rows(entry.rows)
                mark = splits.mark(entry, marks.own, marks.column)
                marks.of_records.add(mark)
                if mark:
                    yield mark, entry
                    continue
                self.find()
            if not splits.names:
                yield "", entry
                continue
            mark = splits.mark(entry, marks.own, splits.columns.get(source.name))
            if mark in splits.names or splits.takes_unmarked:
                yield mark, entry
        self._seen[id(source)] = marks

    def has_text_table_of_splits(self) -> bool:
        """Return whether the corpus is one text table with a split column, so that only a whole pass finds them."""
        first, *others = self._sources
        if others or first.joins_tables or not self._is_table(first) or self._splits.own_mark(first):
            return False
        table = self._files.listed[join(self._files.root, first.name)]
        if table.suffix == ".parquet":
            return False
        with suppress(NotThisTable):
            return isinstance(next(read_table(table, _has_split_column, by_path=False), None), TableRow)
        return False

    def find(self) -> OfficialSplits | None:
        """Return the splits, or None unless some records are held out and others are not, or are in another way."""
        if not self._is_finished:
            self._finish()
            self._is_finished = True
        return self._splits if self._splits.names else None

    def _finish(self) -> None:
        splits = self._splits
        marks = [self._marks(source) for source in self._sources]
        if self._forget_incomplete_marks(set().union(*marks) - {""}):
            marks = [self._marks(source) for source in self._sources]
        every = set().union(*marks) - {""}
        has_both_sides = _has_both_sides(every)
        if not has_both_sides:
            every = self._sure_marks(every)
            splits.takes_unmarked = bool(every) and self._has_other_records(marks, every)
            if not splits.takes_unmarked and len(set(map(split_role, every))) < 2:
                return
        splits.names = split_names(every, self._drawing)
        names = ["train"] if has_both_sides or splits.takes_unmarked else []
        splits.sources = {name: [] for name in [*names, *splits.names.values()]}
        first = next(iter(splits.sources))
        for source, some in zip(self._sources, marks, strict=True):
            for name in {splits.names.get(mark, first) for mark in some}:
                splits.sources[name].append(source)
            seen = self._seen.get(id(source))
            if seen and seen.column and seen.of_rows != {seen.own}:
                splits.columns.setdefault(source.name, seen.column)
                if seen.unknown and not has_both_sides and not every.isdisjoint(seen.of_rows):
                    splits.doubt = _unknown_values(source.name, seen.column, seen.unknown)
        if has_both_sides and not splits.columns and any("" in some for some in marks) and self._may_be_coincidence():
            fix = "pass official_splits=False if these are no splits, or else give each split in data_files"
            splits.doubt = Question(", ".join(sorted(every)), "split folders that hold few of the files", fix)
            splits.takes_unmarked = True

    def _sure_marks(self, marks: set[str]) -> set[str]:
        """Return those of the marks that hold records out by themselves, with no training mark beside them."""
        if not any(map(is_held_out, marks)):
            return set()
        splits = self._splits
        of_manifests = {splits.own_mark(source) for source in self._sources if not splits.folder_mark(source.name)}
        return {mark for mark in marks if is_surely_held_out(mark, is_manifest=mark in of_manifests)}

    def _has_other_records(self, marks: list[set[str]], held_out: set[str]) -> bool:
        """Return whether some record has none of the `held_out` marks. A source may hold nothing but skips."""
        for source, some in zip(self._sources, marks, strict=True):
            seen = self._seen[id(source)]
            if some <= held_out:
                continue
            if seen.column or seen.of_records or any(isinstance(entry, Record) for entry in source.read()):
                return True
        return False

    def _forget_incomplete_marks(self, every: set[str]) -> bool:
        """Forget the tables whose skipped rows could change whether there are splits, or what those are called."""
        if _has_both_sides(every) and all(len(split_words(mark)) == 1 for mark in every if is_held_out(mark)):
            return False
        tables = (source for source in self._sources if not self._joins_tables(source))
        seen = ((id(source), self._seen.get(id(source))) for source in tables)
        incomplete = [key for key, marks in seen if marks and marks.lacks_rows]
        for key in incomplete:
            del self._seen[key]
        return bool(incomplete)

    def _may_be_coincidence(self) -> bool:
        splits = self._splits
        by_folders = all(splits.own_mark(source) == splits.folder_mark(source.name) for source in self._sources)
        return by_folders and not splits.listed and _FEW * self._files_in_split_folders < len(self._files.listed)

    def _marks(self, source: Source) -> set[str]:
        """Return the marks of a source's records, with "" if any has none. It is read unless the scan has done so."""
        if id(source) not in self._seen:
            self._seen[id(source)] = self._read_marks(source)
        marks = self._seen[id(source)]
        if self._needs_folders(marks):
            return marks.of_records or {""}
        return marks.of_rows or {marks.own}

    def _needs_folders(self, marks: _SourceMarks) -> bool:
        """Return whether the folders or the lists of the records' media must tell some of their splits."""
        is_every_row_marked = bool(marks.of_rows) and "" not in marks.of_rows
        return bool(self._files_in_split_folders or self._splits.listed) and not marks.own and not is_every_row_marked

    def _new_marks(self, source: Source) -> _SourceMarks:
        return _SourceMarks(self._splits.own_mark(source), partial(self._column_by_cells, source))

    def _column_by_cells(self, source: Source, first: TableRow) -> str | None:
        """Return a column that tells the source's splits, although its name leaves that open."""
        for column in filter(first.cells.__contains__, POSSIBLE_SPLIT_COLUMNS):
            mark = split_cell(first, column)
            if mark and not split_role(mark):
                continue
            if tells_splits(column, (split_cell(row, column) for row in self._rows(source))):
                return column
        return None

    def _rows(self, source: Source) -> Iterator[TableRow]:
        """Yield a source's rows. Of a table, which may embed gigabytes, only columns that may tell splits are read."""
        if self._joins_tables(source):
            yield from chain.from_iterable(entry.rows for entry in source.read() if isinstance(entry, Record))
            return
        table = self._files.listed[join(self._files.root, source.name)]
        with suppress(NotThisTable):
            rows = read_table(table, _may_tell_splits, columns=set(), alone=True, by_path=False)
            yield from (row for row in rows if isinstance(row, TableRow))

    def _read_marks(self, source: Source) -> _SourceMarks:
        marks = self._new_marks(source)
        if is_held_out(marks.own):
            return marks
        joins_tables = self._joins_tables(source)
        if not joins_tables and self._is_table(source):
            rows = self._rows(source)
            marks.add_rows(islice(rows, _ROWS_TRIED))
            if marks.column:
                marks.add_rows(rows)
        if joins_tables or self._needs_folders(marks):
            for entry in source.read():
                if isinstance(entry, Record):
                    if joins_tables:
                        marks.add_rows(entry.rows)
                    marks.of_records.add(self._splits.mark(entry, marks.own, marks.column))
        return marks

    def _joins_tables(self, source: Source) -> bool:
        """Return whether only the source's records can show its split column."""
        if not set(SPLIT_COLUMNS).isdisjoint(self._files.path_columns):
            return True
        return source.joins_tables and source.may_have_split_column

    def _is_table(self, source: Source) -> bool:
        """Return whether the source is a table that may have a split column."""
        file = self._files.listed.get(join(self._files.root, source.name))
        return source.may_have_split_column and file is not None and file.suffix in TABLE_SUFFIXES


def _unknown_values(table: str, column: str, values: set[str]) -> Question:
    listed = ", ".join(map(repr, sorted(values)))
    example = f'transform=lambda row: row | {{"{column}": "train"}} if row["{column}"] == "{min(values)}" else row'
    fix = (
        f"`{column}` holds some rows out, and has {listed} for others, which may or may not be for training. Name "
        f"their split, as in {example}; or pass official_splits=False if the column tells no splits"
    )
    return Question(table, "a split column with unknown values", fix)


def _has_both_sides(marks: set[str]) -> bool:
    return {is_held_out(mark) for mark in marks} == {True, False}


def _has_split_column(names: Set[str]) -> bool:
    return not names.isdisjoint(SPLIT_COLUMNS)


def _may_tell_splits(names: Set[str]) -> bool:
    return not SPLIT_HINTS.isdisjoint(names)
