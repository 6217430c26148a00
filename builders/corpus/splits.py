"""The splits that a corpus was shipped with: by a column, by its manifests' names, or by its folders."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import join
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, NotThisTable, TableRow, read_table
from polycorpus.evaluation import is_held_out, split_role, split_words
from polycorpus.media.suffixes import MEDIA_SUFFIXES
from polycorpus.reports import Question, Skip

_FEW = 10  # split folders with under one in so many of the files may be a coincidence, such as a band called Train


@dataclass
class OfficialSplits:
    """A mark is what tells a record's split, such as the folder `dev-clean` or the cell `val`."""

    files: Corpus
    by_name: bool  # False where the user has listed the very files to read
    names: dict[str, str] = field(default_factory=dict)  # the split of each mark
    sources: dict[str, list[Source]] = field(default_factory=dict)  # by split; one source may serve several
    columns: dict[str, str] = field(default_factory=dict)  # by source: its column of marks
    doubt: Question | None = None  # where the unmarked records are taken for train

    @classmethod
    def find(cls, sources: list[Source], files: Corpus, *, by_name: bool, drawing: bool) -> "OfficialSplits | None":
        """Return the splits, or None unless some records are marked for training and others as held out.

        With `drawing`, the name "validation" is left free for the split that `validation_fraction` makes.
        """
        self = cls(files, by_name)
        counts = Counter(file.name.rpartition("/")[0] for file in files.listed.values())
        in_folders = sum(count for folder, count in counts.items() if self._folder(f"{folder}/-"))
        marks = [self._marks(source, by_folder=bool(in_folders)) for source in sources]
        every = {mark for some in marks for mark in some if mark}
        if all(map(is_held_out, every)) or not any(map(is_held_out, every)):
            return None
        self.names = _split_names(every, drawing)
        self.sources = {name: [] for name in sorted(self.names.values(), key=lambda name: name != "train")}
        for source, some in zip(sources, marks, strict=True):
            for name in {self.names.get(mark, "train") for mark in some}:
                self.sources[name].append(source)
        if not self.columns and any("" in each for each in marks):
            by_folders = all(self._own_mark(source) == self._folder(source.name) for source in sources)
            if by_folders and _FEW * in_folders < len(files.listed):
                detail = "pass official_splits=False if these are no splits, or else give each split in data_files"
                self.doubt = Question(", ".join(sorted(every)), "split folders that hold few of the files", detail)
        return self

    def plain_folders(self) -> set[str]:
        """Return `validation/` and `test/`, if beside `train/`. That is surely meant, so a stray record is a fault."""
        tops = {file.name.partition("/")[0].lower() for file in self.files.listed.values() if "/" in file.name}
        return tops & {"validation", "test"} if "train" in tops and self.files.is_whole else set()

    def entries(self, source: Source, *, strays_are_faults: bool) -> Iterator[tuple[str, Record | Skip]]:
        """Yield the source's records, each with its split. Its skips come with the first split that it serves."""
        first = self._first_splits[id(source)]
        own, column = self._own_mark(source), self.columns.get(source.name)
        for entry in source.read():
            if isinstance(entry, Skip):
                yield first, entry
                continue
            name = self.names.get(self._mark(entry, own, column))
            if name or self.doubt:
                yield name or "train", entry
            elif not entry.continued:
                fix = f"no column, manifest or folder puts it in {' or '.join(self.sources)}; see official_splits"
                reason = "outside the split folders" if strays_are_faults else "in no official split"
                yield first, Skip(entry.source, reason, fix, fault=strays_are_faults)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_first_splits"}

    @cached_property
    def _first_splits(self) -> dict[int, str]:
        """The first split that each source serves, by the source's `id`, which holds in this process only."""
        return {id(source): name for name, served in reversed(self.sources.items()) for source in served}

    def _marks(self, source: Source, *, by_folder: bool) -> set[str]:
        """Return the marks of the source's records, with "" if any has none."""
        own, cells = self._own_mark(source), set()
        if is_held_out(own):
            return {own}
        for name, cell in self._cells(source):
            if self.columns.setdefault(source.name, name) == name:
                cells.add(cell if split_role(cell) else own)
        if not any(cell != own for cell in cells):
            self.columns.pop(source.name, None)
        if own or not by_folder or (cells and "" not in cells):
            return cells or {own}
        column = self.columns.get(source.name)
        return {self._mark(entry, own, column) for entry in source.read() if isinstance(entry, Record)} or {""}

    def _cells(self, source: Source) -> Iterator[tuple[str, str]]:
        """Yield each row's split column and its cell. Only that is read, since a table may embed gigabytes."""
        rows: Iterable[TableRow | Skip] = ()
        file = self.files.listed.get(join(self.files.root, source.name))
        if source.joins_tables or not set(SPLIT_COLUMNS).isdisjoint(self.files.path_columns):
            rows = (row for entry in source.read() if isinstance(entry, Record) for row in entry.rows)
        elif file and file.suffix in TABLE_SUFFIXES:
            rows = read_table(file, _has_split_column, columns=set(), alone=True, by_path=False)
        with suppress(NotThisTable):
            column = None
            for row in rows:
                if isinstance(row, TableRow):
                    column = column or next((name for name in SPLIT_COLUMNS if name in row.cells), None)
                    if column:
                        yield column, _cell(row, column)

    def _mark(self, record: Record, own: str, column: str | None) -> str:
        """Return a record's mark. A conversation with one held-out turn is held out."""
        cells: list[str] = []
        if column:
            cells = list(filter(split_role, (_cell(row, column) for row in record.rows)))
        return next(filter(is_held_out, [own, *cells]), "") or next(iter(cells), own) or self._folder(record.source)

    def _own_mark(self, source: Source) -> str:
        folder, name = self._folder(source.name), posixpath.basename(source.name)
        counts = self.by_name and not name.lower().endswith(MEDIA_SUFFIXES) and not is_held_out(folder)
        while (suffix := posixpath.splitext(name)[1]) and not split_role(suffix) and len(suffix) <= 8:
            name = name.removesuffix(suffix)
        return name if counts and split_role(name) else folder

    def _folder(self, name: str) -> str:
        if not self.by_name:
            return ""
        linked = (link + name[len(real) :] for real, link in self.files.links.items() if name.startswith(f"{real}/"))
        return next(filter(None, (_outermost(posixpath.dirname(each)) for each in (name, *linked))), "")


@lru_cache(maxsize=4096)
def _outermost(folder: str) -> str:
    return next(filter(split_role, folder.split("/")), "")


def _has_split_column(names: Set[str]) -> bool:
    return not names.isdisjoint(SPLIT_COLUMNS)


def _cell(row: TableRow, column: str) -> str:
    return str(row.cells.get(column) or "").strip()


def _split_names(marks: set[str], drawing: bool) -> dict[str, str]:
    """All training marks make one split. Held-out ones stay apart where their words differ; numbers count shards.

    >>> _split_names({"train-clean-100", "dev-clean", "dev-other", "test-00000-of-00002"}, drawing=False)
    {'dev-clean': 'dev_clean', 'dev-other': 'dev_other', 'test-00000-of-00002': 'test', 'train-clean-100': 'train'}
    """
    by_role: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for mark in marks:
        by_role[split_role(mark) or ""][mark] = [word for word in split_words(mark) if word != "of"]
    names: dict[str, str] = {}
    for role, words in by_role.items():
        shared = set.intersection(*map(set, words.values()))
        labels = {mark: "_".join(w for w in own if split_role(w) or w not in shared) for mark, own in words.items()}
        if role == "train" or (len(set(labels.values())) == 1 and not (drawing and role == "validation")):
            labels = dict.fromkeys(labels, role)
        names |= {mark: free_name(label) if drawing else label for mark, label in labels.items()}
    return dict(sorted(names.items()))


def free_name(split: str) -> str:
    return "official_validation" if split == "validation" else split
