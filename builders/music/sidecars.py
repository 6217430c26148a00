"""What lies with a song: the small files that share its name, and its own tags."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.tables.table import TableRow, object_row
from polycorpus.builders.music.tags import read_tags
from polycorpus.errors import BadRecord
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.rows.song import SPELLINGS, Song, parse_flag, stated

SIDECAR_SUFFIXES = (".txt", ".lrc", ".json")
Endings = tuple[str, ...]
LYRICS = (".lyrics.txt", "_lyrics.txt", ".txt", ".lrc")
CAPTIONS = (".caption.txt", "_prompt.txt")
JSON = (".json",)

_FIELDS = "|".join((*Song._fields, *SPELLINGS, "genre", "title", "duration", "custom_tag", "prompt_override"))
_KNOWN_TAG = re.compile(rf"</?(?:{_FIELDS})>", re.IGNORECASE)
_NOT_LYRICS = re.compile(r"(readme|licen[cs]e|copying)\.txt", re.IGNORECASE)
_OPENING = re.compile(r"\s*<(\w{1,40})>")
_LABEL = re.compile(rf"^({_FIELDS})[ \t]*:", re.IGNORECASE | re.MULTILINE)


class Sidecars:
    """Reads the tags and the text sidecars of the songs of all splits."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._paired: dict[Endings, dict[File, list[File]]] = {}
        self._tags: dict[str, TableRow] = {}  # by path, since a build passes over the songs again

    @cached_property
    def listed_songs(self) -> list[File]:
        return [file for file in self._corpus.listed.values() if file.suffix in AUDIO_SUFFIXES]

    def paired(self, endings: Endings) -> dict[File, list[File]]:
        """Return the listed songs' sidecars with these endings."""
        if endings not in self._paired:
            self._paired[endings] = self._corpus.sidecars(self.listed_songs, endings)
        return self._paired[endings]

    def find(self, audio: File, endings: Endings) -> list[File]:
        if audio.path in self._corpus.listed and audio.suffix in AUDIO_SUFFIXES:
            return self.paired(endings).get(audio, [])
        return self._corpus.sidecars([audio], endings, among=()).get(audio, [])

    def tags(self, audio: File) -> TableRow:
        if audio.path not in self._tags:
            with_options = replace(audio, columns=self._corpus.columns)
            self._tags[audio.path] = object_row(read_tags(audio), audio.name, with_options)
        return self._tags[audio.path]

    def caption(self, audio: File) -> dict[File, TableRow]:
        """Return the first caption file that is not empty, if there is one."""
        for file in self.find(audio, CAPTIONS):
            row = _text_row(file, "caption")
            if row.cells:
                return {file: row}
        return {}

    def lyrics(self, audio: File) -> dict[File, TableRow]:
        """Return the lyrics files up to the first that has lyrics, in rising precedence."""
        rows: dict[File, TableRow] = {}
        for file in self.find(audio, LYRICS):
            if not _NOT_LYRICS.fullmatch(posixpath.basename(file.name)):
                rows = {file: _text_row(file, "lyrics"), **rows}
                if "lyrics" in rows[file].cells:
                    break
        return rows

    def with_lyrics(self, record: Record, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Return a sample's cells with the lyrics of its song's tags or sidecars, if it has none and may be sung."""
        audio, cells = record.content.audio, dict(cells)
        if isinstance(audio, File) and "lyrics" not in cells and not parse_flag(cells, "is_instrumental"):
            beside = self.lyrics(audio)
            for row in (self.tags(audio), *beside.values()):
                cells |= stated({"lyrics": row.cells.get("lyrics")})
            record.files = list(beside)
        return cells


def _text_row(file: File, field: str) -> TableRow:
    return object_row({name: cell for name, cell in _cells(file, field).items() if cell}, file.name, file)


def _cells(file: File, field: str) -> dict[str, str]:
    """Return the fields that a text file names, or else all of its text as `field`."""
    text = "\n".join(map(str.rstrip, file.read_text().strip().split("\n")))
    if _KNOWN_TAG.search(text):
        return _tagged(text, file.name)
    if _LABEL.match(text):
        cells = _labelled(text, file.name)
        if "caption" in cells or "lyrics" in cells:
            return cells
    return {field: text}


def _tagged(text: str, name: str) -> dict[str, str]:
    """Return the fields of a text in tags.

    >>> _tagged("<CAPTION>\\nslow blues\\n</CAPTION>\\n<bpm>90</bpm>", "a.txt")
    {'caption': 'slow blues', 'bpm': '90'}
    """
    cells: dict[str, str] = {}
    cursor = 0
    while opening := _OPENING.match(text, cursor):
        tag = opening[1]
        closing = re.compile(f"</{tag}>", re.IGNORECASE).search(text, opening.end())
        if closing is None:
            raise BadRecord("malformed sidecar", f"<{tag}> is not closed", name)
        if tag.lower() in cells:
            raise BadRecord("malformed sidecar", f"<{tag}> comes twice", name)
        cells[tag.lower()] = text[opening.end() : closing.start()].strip()
        cursor = closing.end()
    if cursor < len(text):
        detail = f"{text[cursor:].strip()[:40]!r} is outside any tag; put it in <CAPTION> or <LYRICS>"
        raise BadRecord("malformed sidecar", detail, name)
    return cells


def _labelled(text: str, name: str) -> dict[str, str]:
    """Return the fields of a text whose lines start with their names.

    >>> _labelled("caption: slow blues\\nlyrics:\\n[Verse]\\nrain again\\nBPM: 90", "a.txt")
    {'caption': 'slow blues', 'lyrics': '[Verse]\\nrain again', 'bpm': '90'}
    """
    _, *parts = _LABEL.split(text)
    cells = {label.lower(): value.strip() for label, value in zip(parts[::2], parts[1::2], strict=True)}
    if 2 * len(cells) < len(parts):
        raise BadRecord("malformed sidecar", "two lines have one label; write tags such as <LYRICS> instead", name)
    return cells
