"""The splits that a corpus was shipped with: by a column, by its manifests' names, or by its folders."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from polycorpus.builders.corpus.listing import Corpus, join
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
        """None unless some records are marked for training and others as held out.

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
        """`validation/` and `test/`, beside `train/`. That layout is surely meant, so a stray record is a fault."""
        tops = {file.name.partition("/")[0].lower() for file in self.files.listed.values() if "/" in file.name}
        return tops & {"validation", "test"} if "train" in tops and self.files.is_whole else set()

    def entries(self, split: str, source: Source, *, strays_are_faults: bool) -> Iterator[Record | Skip]:
        """The source's records of this split. Its skips come with the first split that it serves."""
        is_first = split == next(name for name, served in self.sources.items() if any(source is s for s in served))
        own, column = self._own_mark(source), self.columns.get(source.name)
        for entry in source.read():
            name = self.names.get(self._mark(entry, own, column)) if isinstance(entry, Record) else None
            if isinstance(entry, Record) and (name or self.doubt):
                if (name or "train") == split:
                    yield entry
            elif is_first and isinstance(entry, Skip):
                yield entry
            elif is_first and isinstance(entry, Record) and not entry.continued:
                cure = f"no column, manifest or folder puts it in {' or '.join(self.sources)}; see official_splits"
                reason = "outside the split folders" if strays_are_faults else "in no official split"
                yield Skip(entry.source, reason, cure, fault=strays_are_faults)

    def _marks(self, source: Source, *, by_folder: bool) -> set[str]:
        """All those of its records; "" for any that have none."""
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
        """Only that column is read, since a table may embed gigabytes of media."""
        rows: Iterable[TableRow | Skip] = ()
        if source.joins_tables:
            rows = (row for entry in source.read() if isinstance(entry, Record) for row in entry.rows)
        elif (file := self.files.listed.get(join(self.files.root, source.name))) and file.suffix in TABLE_SUFFIXES:
            rows = read_table(file, lambda names: not names.isdisjoint(SPLIT_COLUMNS), columns=set(), alone=True)
        with suppress(NotThisTable):
            column = None
            for row in rows:
                if isinstance(row, TableRow):
                    column = column or next((name for name in SPLIT_COLUMNS if name in row.cells), None)
                    yield from [(column, _cell(row, column))] if column else []

    def _mark(self, record: Record, own: str, column: str | None) -> str:
        """A conversation with one held-out turn is held out."""
        cells = [cell for row in record.rows if split_role(cell := _cell(row, column))] if column else []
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
