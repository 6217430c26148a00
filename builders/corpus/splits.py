"""The splits that a corpus was shipped with: by a column, by its manifests' names, by lists, or by its folders."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.tables.rows import split_cell
from polycorpus.evaluation import is_held_out, split_role, split_words
from polycorpus.media.suffixes import MEDIA_SUFFIXES
from polycorpus.reports import Question, Skip

_LONGEST_SUFFIX = 8


@dataclass
class OfficialSplits:
    """The splits that a `SplitFinder` has found.

    A mark is what tells a record's split, such as the folder `dev-clean` or the cell `val`.
    """

    files: Corpus
    by_name: bool  # False where the user has listed the very files to read
    names: dict[str, str] = field(default_factory=dict)  # the split of each mark
    sources: dict[str, list[Source]] = field(default_factory=dict)  # by split; one source may serve several
    columns: dict[str, str] = field(default_factory=dict)  # by source: its column of marks
    doubt: Question | None = None  # where the marks may mean something else
    takes_unmarked: bool = False  # whether the records without a mark are train, or are left out
    only_source: str = ""  # the name of the corpus's one source, which sets it apart from nothing
    listed: dict[str, str] = field(default_factory=dict)  # by a media file's name: the split of the list that has it

    def plain_folders(self) -> set[str]:
        """Return `validation/` and `test/`, if beside `train/`. That is surely meant, so a stray record is a fault."""
        tops = {file.name.partition("/")[0].lower() for file in self.files.listed.values() if "/" in file.name}
        return tops & {"validation", "test"} if "train" in tops and self.files.is_whole else set()

    def entries(self, source: Source, *, strays_are_faults: bool) -> Iterator[tuple[str, Record | Skip]]:
        """Yield the source's records, each with its split. Its skips come with the first split that it serves."""
        first = self._first_splits[id(source)]
        own, column = self.own_mark(source), self.columns.get(source.name)
        for entry in source.read():
            if isinstance(entry, Skip):
                yield first, entry
                continue
            name = self.names.get(self.mark(entry, own, column))
            if name or self.takes_unmarked:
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

    def mark(self, record: Record, own: str, column: str | None) -> str:
        """Return a record's mark, given its source's own. A conversation with one held-out turn is held out."""
        if column is None:
            return own or self._media_mark(record.source)
        cells = [cell for cell in (split_cell(row, column) for row in record.rows) if split_role(cell)]
        for mark in (own, *cells):
            if is_held_out(mark):
                return mark
        if cells:
            return cells[0]
        return own or self._media_mark(record.source)

    def _media_mark(self, name: str) -> str:
        """Return the mark of a file's folder, or of the list that names it."""
        folder = self.folder_mark(name)
        return folder if is_held_out(folder) else self.listed.get(name, folder)

    def own_mark(self, source: Source) -> str:
        """Return the mark in a source's name or folder, or ""."""
        folder, name = self.folder_mark(source.name), posixpath.basename(source.name)
        if not self.by_name or name.lower().endswith(MEDIA_SUFFIXES) or is_held_out(folder):
            return folder
        while True:
            rest, suffix = posixpath.splitext(name)
            if not suffix or split_role(suffix) or len(suffix) > _LONGEST_SUFFIX:
                break
            name = rest
        is_alone = source.name == self.only_source and is_held_out(name)
        return name if split_role(name) and not is_alone else folder

    def folder_mark(self, name: str) -> str:
        """Return the outermost of a file's folders that is named for a split, or ""."""
        if not self.by_name:
            return ""
        linked = (link + name[len(real) :] for real, link in self.files.links.items() if name.startswith(f"{real}/"))
        folders = (posixpath.dirname(each.removeprefix(self._wrapper)) for each in (name, *linked))
        return next(filter(None, map(_outermost, folders)), "")

    @cached_property
    def _wrapper(self) -> str:
        """The folder with a held-out name, such as `eval_corpus/`, that holds the whole corpus and so is no split."""
        folders = posixpath.commonprefix([file.name for file in self.files.listed.values()]).split("/")[:-1]
        while folders and not is_held_out(folders[-1]):
            folders.pop()
        return "".join(f"{folder}/" for folder in folders)


@lru_cache(maxsize=4096)
def _outermost(folder: str) -> str:
    return next(filter(split_role, folder.split("/")), "")


def split_names(marks: set[str], drawing: bool) -> dict[str, str]:
    """All training marks make one split. Held-out ones stay apart where their words differ; numbers count shards.

    >>> split_names({"train-clean-100", "dev-clean", "dev-other", "test-00000-of-00002"}, drawing=False)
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
