"""What lies with a song: the small files that share its name, and its own tags."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.table import TableRow, object_row
from polycorpus.builders.music.tags import read_tags
from polycorpus.errors import BadRecord
from polycorpus.rows.song import SPELLINGS, Song

SIDECAR_SUFFIXES = (".txt", ".lrc", ".json")
LYRICS = (".lyrics.txt", "_lyrics.txt", ".txt", ".lrc")
CAPTIONS = (".caption.txt", "_prompt.txt")

_FIELDS = "|".join((*Song._fields, *SPELLINGS, "genre", "title", "duration", "custom_tag", "prompt_override"))
_KNOWN_TAG = re.compile(rf"</?(?:{_FIELDS})>", re.IGNORECASE)
_NO_SONGS = re.compile(r"(readme|licen[cs]e|copying)\.txt", re.IGNORECASE)
_OPENING = re.compile(r"\s*<(\w{1,40})>")
_LABEL = re.compile(rf"^({_FIELDS})[ \t]*:", re.IGNORECASE | re.MULTILINE)


class Sidecars:
    def __init__(self, files: Corpus) -> None:
        self.files = files
        self._by_path = {fold(path): file for path, file in files.listed.items() if file.suffix in SIDECAR_SUFFIXES}
        self._tags: dict[str, TableRow] = {}  # each split reads them all

    def tags(self, audio: File) -> TableRow:
        if audio.path not in self._tags:
            named = replace(audio, columns=self.files.columns)
            self._tags[audio.path] = object_row(read_tags(audio), audio.name, named)
        return self._tags[audio.path]

    def read(self, audio: File) -> tuple[dict[File, TableRow], dict[File, TableRow]]:
        """In rising precedence: those that describe the song, and those up to the first that has its lyrics."""
        rows = ((file, _row(file, "caption")) for file in self._find(audio, CAPTIONS))
        described = dict(islice(((file, row) for file, row in rows if row.cells), 1))
        for file in self._find(audio, (".json",)):
            values = read_document(file)
            if len(values) > 1 or not all(isinstance(value, dict) for value in values):
                raise BadRecord("malformed record", "a song's .json must hold one object", file.name)
            described[file] = object_row(values[0] if values else {}, file.name, file)
        return described, self.lyrics(audio)

    def lyrics(self, audio: File) -> dict[File, TableRow]:
        rows: dict[File, TableRow] = {}
        for file in self._find(audio, LYRICS):
            if not _NO_SONGS.fullmatch(posixpath.basename(file.name)):
                rows = {file: _row(file, "lyrics"), **rows}
                if "lyrics" in rows[file].cells:
                    break
        return rows

    def _find(self, audio: File, endings: Iterable[str]) -> Iterator[File]:
        for path in (stem(audio.path) + ending for ending in endings):
            # `find` also looks beside a song that lies outside the listed folders.
            look = self.files.listed.get if audio.path in self.files.listed else self.files.find
            if file := look(path) or self._by_path.get(fold(path)):
                yield file


def _row(file: File, field: str) -> TableRow:
    return object_row({name: cell for name, cell in _cells(file, field).items() if cell}, file.name, file)


def _cells(file: File, field: str) -> dict[str, str]:
    """A text file is all one `field`, unless it names its fields."""
    text = "\n".join(map(str.rstrip, file.read_text().strip().split("\n")))
    if _KNOWN_TAG.search(text):
        return _tagged(text, file.name)
    if _LABEL.match(text) and {"caption", "lyrics"} & (cells := _labelled(text, file.name)).keys():
        return cells
    return {field: text}


def _tagged(text: str, name: str) -> dict[str, str]:
    """
    >>> _tagged("<CAPTION>\\nslow blues\\n</CAPTION>\\n<bpm>90</bpm>", "a.txt")
    {'caption': 'slow blues', 'bpm': '90'}
    """
    cells, cursor = {}, 0
    while opening := _OPENING.match(text, cursor):
        closing = re.compile(f"</{opening[1]}>", re.IGNORECASE).search(text, opening.end())
        if closing is None or opening[1].lower() in cells:
            raise BadRecord(
                "malformed sidecar", f"<{opening[1]}> {'comes twice' if closing else 'is not closed'}", name
            )
        cells[opening[1].lower()], cursor = text[opening.end() : closing.start()].strip(), closing.end()
    if cursor < len(text):
        detail = f"{text[cursor:].strip()[:40]!r} is outside any tag; put it in <CAPTION> or <LYRICS>"
        raise BadRecord("malformed sidecar", detail, name)
    return cells


def _labelled(text: str, name: str) -> dict[str, str]:
    """
    >>> _labelled("caption: slow blues\\nlyrics:\\n[Verse]\\nrain again\\nBPM: 90", "a.txt")
    {'caption': 'slow blues', 'lyrics': '[Verse]\\nrain again', 'bpm': '90'}
    """
    _, *parts = _LABEL.split(text)
    cells = {label.lower(): value.strip() for label, value in zip(parts[::2], parts[1::2], strict=True)}
    if 2 * len(cells) < len(parts):
        raise BadRecord("malformed sidecar", "two lines have one label; write tags such as <LYRICS> instead", name)
    return cells
