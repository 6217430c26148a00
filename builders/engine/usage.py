"""Accounting for all that the user brought: the columns and files that nothing read, and the doubts that they raise."""

import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import join
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.engine.questions import Questions
from polycorpus.builders.formats.tables.columns import Roles, first_present
from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.builders.options import Options
from polycorpus.errors import BadRecord, CorpusWarning
from polycorpus.media.suffixes import MEDIA_SUFFIXES, VIDEO_SUFFIXES
from polycorpus.reports import Doubt, Question, Skip

MAX_UNUSED = 1000  # columns, and files, that a report names
_CELLS_TRIED = 100  # of an unread column, to see whether it names media


class UsageTracker:
    """Notes what the records have used, and collects the doubts and the questions of one load."""

    def __init__(self, files: Corpus, roles: Roles, options: Options, idle_media_columns: Collection[str] = ()) -> None:
        self.questions = Questions(options)
        self.files, self.roles = files, roles
        self.doubts: dict[str, Doubt] = {}  # the first for each reason
        self.warns = False  # at once, since a stream has no report
        self._media = tuple(set(files.suffixes) & set(MEDIA_SUFFIXES))
        self._media += VIDEO_SUFFIXES if ".jpg" in self._media else ()
        self._idle_media_columns = idle_media_columns
        self._used: set[str] = set()  # files, by name
        self._unread: dict[tuple[str, str], str] = {}  # by key and own name: the first table that has it
        self._tried: Counter[tuple[str, str]] = Counter()
        self._header: Mapping[str, str] | None = None  # the last one seen
        self._unread_keys: list[str] = []

    def doubt(self, doubt: Doubt) -> None:
        if isinstance(doubt, Question):
            self.questions.add(doubt)
        elif self.doubts.setdefault(doubt.reason, doubt) is doubt and self.warns:
            warnings.warn(str(doubt), CorpusWarning, stacklevel=2)

    def skipped(self, skip: Skip) -> None:
        self._used.add(skip.source)

    def read(self, source: Source, record: Record) -> None:
        """Note the files that a record uses, and the columns that it leaves unread."""
        self._used.add(source.name)
        if record.source != record.place:
            self._used.add(record.source)
        for file in record.files:
            self._used.add(file.name)
        for row in record.rows:
            if row.spelling is not self._header or not row.spelling:
                self._note_header(source, row)
            if self._media and self._unread_keys:
                self._look_for_media(source, record, row)

    def seek_questions(self, source: Source, record: Record) -> bool:
        """Observe a record for the scan, and have the scan go on until a reader asks a question."""
        self.read(source, record)
        return not self.questions.are_open

    def _note_header(self, source: Source, row: TableRow) -> None:
        self._header, header = row.spelling, row.header
        roles = source.columns or self.roles
        read = {first_present(names, header) for names in roles.values()}
        self._unread_keys = [key for key in header if key not in read] if roles else []
        if len(self._unread) < MAX_UNUSED:
            for key in self._unread_keys:
                self._unread.setdefault((key, header[key]), _file_of(row.place))

    def _look_for_media(self, source: Source, record: Record, row: TableRow) -> None:
        for key in self._unread_keys:
            if key in self._idle_media_columns:
                continue
            cell = row.cells.get(key)
            if self._tried[source.name, key] < _CELLS_TRIED and isinstance(cell, str | list | dict) and cell:
                self._tried[source.name, key] += 1
                self._check_media(cell, row.header[key], source, record)

    def unused(self, sources: list[Source], looked_at: Set[str], *, is_whole: bool) -> dict[str, str]:
        """Return what each unused thing is, by its name. Unless `is_whole`, listed files may yet have been used."""
        unread = self._unread.items()
        columns = {name: f"a column of {table}" for (key, name), table in unread if key not in looked_at}
        used = self._used.union(self.files.split_lists, (file.name for source in sources for file in source.files))
        used |= {_file_of(name) for name in used if ":" in name or "#" in name}
        listed = (file.name for path, file in self.files.listed.items() if path not in self.files.named)
        names = sorted({*self.files.others, *(listed if is_whole else ())} - used, key=lambda n: (n.count("/"), n))
        more = {f"{len(names) - MAX_UNUSED:,} more files": "not listed"} if len(names) > MAX_UNUSED else {}
        outputs = {f"{name}/": "an output of polycorpus" for name in self.files.outputs[:MAX_UNUSED]}
        return columns | outputs | dict.fromkeys(names[:MAX_UNUSED], "a file") | more

    def _check_media(self, cell: Any, name: str, source: Source, record: Record) -> None:
        cell = cell[0] if isinstance(cell, list) else cell
        is_embedded = isinstance(cell, dict) and isinstance(cell.get("bytes"), bytes)
        path = cell.get("path") if isinstance(cell, dict) else cell
        if is_embedded or (isinstance(path, str) and self._is_other_media(path.strip(), source, record)):
            role = next(iter(self.roles), "media")
            fix = f'to read it as the {role}, pass columns={{"{role}": "{name}"}}'
            fix += f'; to leave it unread, pass keep_columns=["{name}"]'
            reason = f"the column {name!r} holds media that is not read"
            self.doubt(Question(record.place or source.name, reason, fix, columns=(name,), role=role))

    def _is_other_media(self, path: str, source: Source, record: Record) -> bool:
        if not path.lower().endswith(self._media):
            return False
        own = [record.source, *(file.name for file in record.files)]
        base_name = path.replace("\\", "/").rpartition("/")[2].casefold()
        if any(name.rpartition("/")[2].casefold() == base_name for name in own):
            return False
        if self.files.has_name(path):
            return True
        manifest = File(source.name, join(self.files.root, source.name or "-"), 0, "", "")
        with suppress(BadRecord):  # the file may lie outside the listing
            return bool(self.files.resolve(path, manifest))
        return False


def _file_of(place: str) -> str:
    """Return the file's name in a place such as "a.csv:3" or "a.json#3"."""
    return place.rsplit(":", 1)[0].rsplit("#", 1)[0]
