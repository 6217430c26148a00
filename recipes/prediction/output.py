"""What `--out` names: a table, one file, or a folder of files with their table. Nothing here imports torch."""

import csv
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from polycorpus.errors import CorpusError, OptionError
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.formats import FASTA_SUFFIXES, TABLE_WRITERS, subtitles, write_fasta
from polycorpus.recipes.prediction.journal import Entry, Journal

TABLE_NAME = "predictions.jsonl"
SUBTITLES = ".srt"
_ONE_FILE = (SUBTITLES, ".wav", ".mid")
_OUR_HEADER = re.compile(r'\{"id": ".*?", "prediction": |id[,\t]prediction\b')
_UNSAFE = re.compile(r'[\x00-\x1f<>:"|?*]')
_MAX_NAME_BYTES = 200


class Output:
    """It is checked before the model is loaded, and written once every row has its prediction.

    Args:
        out: The path that the user gave.
        overwrite: Whether to replace files that are not earlier predictions.
    """

    def __init__(self, out: str, *, overwrite: bool) -> None:
        self.path = Path(out)
        self.is_folder = out.endswith(("/", os.sep)) or self.path.is_dir() or not self.path.suffix
        self.suffix = "" if self.is_folder else self.path.suffix.lower()
        self.table = self.path / TABLE_NAME if self.is_folder else self.path
        self.journal_folder = self.table.with_name(f".{self.table.name}.partial")
        self._overwrite = overwrite
        known = (*TABLE_WRITERS, *FASTA_SUFFIXES, *_ONE_FILE)
        if not out or "://" in out or self.suffix not in ("", *known):
            raise OptionError(f"--out takes a local folder, or a file that ends in {', '.join(known)}; not {out!r}.")
        if self.is_folder and self.path.is_file():
            raise OptionError(f"--out {out} is a file, but its name has none of the endings {', '.join(known)}.")
        if self.table.exists() and not _holds_predictions(self.table):
            self._refuse_replacing(self.table)

    @property
    def takes_one_row(self) -> bool:
        return self.suffix in _ONE_FILE

    def check_suffix(self, own: str) -> None:
        """Refuse a format that cannot hold these predictions. `own` is the suffix of a file that holds one."""
        is_fasta = own in FASTA_SUFFIXES and self.suffix in FASTA_SUFFIXES
        if not (is_fasta or self.suffix in ("", own, *TABLE_WRITERS)):
            fitting = ", ".join(filter(None, [own, *TABLE_WRITERS]))
            raise OptionError(f"These predictions cannot be written as {self.suffix}: give --out one of {fitting}.")

    def check_columns(self, names: Collection[str]) -> None:
        """Refuse to replace a CSV file that has other columns, which may be notes that someone added to it."""
        if self.suffix not in (".csv", ".tsv") or self._overwrite or not self.table.exists():
            return
        with self.table.open(encoding="utf-8", errors="replace", newline="") as file:
            header = next(csv.reader(file, delimiter="," if self.suffix == ".csv" else "\t"), [])
        written = {"id", "split", "subtitles", *names}
        lost = [name for name in header if written.isdisjoint((name, name.partition(".")[0], name.removeprefix("'")))]
        if lost:
            raise OptionError(
                f"{self.table} has the column {lost[0]!r}, which the new predictions lack. "
                "Give --overwrite to replace it, or choose another --out."
            )

    def write(self, journal: Journal, own: str) -> None:
        """Write the journal's predictions. A file appears under its name only once it is whole."""
        draft = journal.folder / "draft"
        if self.takes_one_row:
            (entry,) = journal
            if not _write_file(entry, journal, draft):
                raise CorpusError(f"The model made nothing for {self.path}. {entry.problem or 'Try another --seed.'}")
        elif self.suffix in FASTA_SUFFIXES:
            write_fasta(draft, lambda: (entry.columns for entry in journal))
        else:
            has_files = own in _ONE_FILE and (self.is_folder or own != SUBTITLES)
            if has_files:
                self._write_files(journal, own)
            rows = self._rows_with_files if has_files else _rows
            TABLE_WRITERS[self.table.suffix.lower()](draft, lambda: rows(journal, own))
        draft.replace(self.table)

    def _write_files(self, journal: Journal, suffix: str) -> None:
        earlier = self._earlier_files()
        for _, name in self._named(journal, suffix):
            if name is None or not (self.table.parent / name).exists():
                continue
            path = self.table.parent / name
            # The table was written last, so a newer file has been edited, as subtitles are.
            if name not in earlier or path.stat().st_mtime_ns > self.table.stat().st_mtime_ns:
                self._refuse_replacing(path)
        draft = journal.folder / "draft"
        for entry, name in self._named(journal, suffix):
            if name is not None and _write_file(entry, journal, draft):
                path = self.table.parent / name
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(path)

    def _rows_with_files(self, journal: Journal, suffix: str) -> Iterator[Row]:
        """Yield the rows, each with its file's path from the table: as `subtitles`, or as `prediction`."""
        for entry, name in self._named(journal, suffix):
            yield entry.columns | {"subtitles" if suffix == SUBTITLES else "prediction": name}

    def _named(self, journal: Journal, suffix: str) -> Iterator[tuple[Entry, str | None]]:
        """Yield each entry with its file's path from the table. Files go beside it, or in a folder of its name."""
        folder = "" if self.is_folder else f"{self.path.stem}/"
        taken: set[str] = set()
        for entry in journal:
            if entry.file is None and entry.columns.get("segments") is None:
                yield entry, None
                continue
            stem = file_stem(entry.columns["id"])
            names = (f"{folder}{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
            name = next(name for name in names if name.casefold() not in taken)
            taken.add(name.casefold())
            yield entry, name

    def _earlier_files(self) -> set[str]:
        """Return the files that an earlier table in this place lists as its own."""
        if not (self.table.exists() and self.table.suffix == ".jsonl" and _holds_predictions(self.table)):
            return set()
        with suppress(ValueError), self.table.open("rb") as lines:
            return {str(row.get("subtitles", row.get("prediction"))) for row in map(json.loads, lines)}
        return set()

    def _refuse_replacing(self, path: Path) -> None:
        if not self._overwrite:
            raise OptionError(f"{path} exists. Give --overwrite to replace it, or choose another --out.")


def file_stem(row_id: str) -> str:
    """Return a relative path for a row's file, without its suffix. It stays inside the output folder.

    >>> [file_stem(each) for each in ("talks/My talk.MP3", "../../etc/x", "/a:b", "", "v1.2")]
    ['talks/My talk', 'etc/x', 'a_b', 'row', 'v1.2']
    """
    stem, suffix = os.path.splitext(row_id)
    name = _UNSAFE.sub("_", stem if suffix.lower() in (*AUDIO_SUFFIXES, ".mid", ".midi") else row_id)
    parts = (part.strip(". ").encode()[:_MAX_NAME_BYTES].decode(errors="ignore") for part in re.split(r"[/\\]", name))
    return "/".join(filter(None, parts)) or "row"


def _rows(journal: Journal, suffix: str) -> Iterator[Row]:
    return (entry.columns for entry in journal)


def _write_file(entry: Entry, journal: Journal, path: Path) -> bool:
    """Write an entry's file or its subtitles, and return whether it has either."""
    if entry.file is not None:
        shutil.copyfile(journal.folder / entry.file, path)
    elif entry.columns.get("segments") is not None:
        path.write_text(subtitles(entry.columns["segments"]), encoding="utf-8", newline="\n")
    else:
        return False
    return True


def _holds_predictions(path: Path) -> bool:
    """Return whether a file is empty, or a table whose first columns are `id` and `prediction`."""
    if path.suffix.lower() == ".parquet" and path.stat().st_size:
        with suppress(pa.ArrowException):
            return pq.read_schema(path).names[:2] == ["id", "prediction"]
    with path.open("rb") as file:
        head = file.read(2**12).decode(errors="replace")
    return not head or _OUR_HEADER.match(head) is not None
