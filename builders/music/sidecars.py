"""What lies with a song: the small files that share its name, and its own tags."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.subtitles import SUBTITLE_SUFFIXES
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.table import TableRow, object_row
from polycorpus.builders.music.fields import WHOLE_LYRICS, song_cells
from polycorpus.builders.music.tags import read_tags
from polycorpus.builders.music.voice import describes_music
from polycorpus.errors import BadRecord
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.rows.languages import language_code
from polycorpus.rows.song import SPELLINGS, Song, parse_flag, stated

_TIMED = (".lrc", ".elrc", ".lrcx", *SUBTITLE_SUFFIXES, ".yrc", ".qrc", ".krc")
SIDECAR_SUFFIXES = (".txt", ".lyrics", ".caption", *_TIMED, ".json")
Endings = tuple[str, ...]
LYRICS = (".lyrics.txt", "_lyrics.txt", ".lyrics", ".txt", *_TIMED)
CAPTIONS = (".caption.txt", "_prompt.txt", "_caption.txt", ".prompt.txt", ".caption")
JSON = (".json", ".info.json")  # the second is yt-dlp's

_FIELDS = "|".join((*Song._fields, *SPELLINGS, "genre", "title", "duration", "custom_tag", "prompt_override"))
_KNOWN_TAG = re.compile(rf"</?(?:{_FIELDS})>", re.IGNORECASE)
_NOT_LYRICS = re.compile(r"(readme|licen[cs]e|copying)\.txt", re.IGNORECASE)
_TEXT_FILE = re.compile(r"(?!\w+://)[^\n]{1,1000}\.(?:txt|lrc)", re.IGNORECASE)
_FOLDER_OF_A_FORMAT = re.compile(r"/(?:lyrics?|lrcs?|audios?|songs?|mp3s?|wavs?|flacs?)(?=/[^/]*$)", re.IGNORECASE)
_LANGUAGE_TAG = re.compile(r"\.([a-z]{2}(?:[-_][A-Za-z0-9]{2,8}){0,3})$")  # as in a.en.vtt and a.pt-BR-orig.srt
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
            self._paired[endings] = self._corpus.sidecars(
                self.listed_songs, endings, sidecar_stems=_without_language, folder_key=_without_format_folder
            )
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
        for file in _in_sung_language(self.find(audio, LYRICS), audio):
            if not _NOT_LYRICS.fullmatch(posixpath.basename(file.name)):
                rows = {file: _text_row(file, "lyrics"), **rows}
                if "lyrics" in rows[file].cells:
                    break
        return rows

    @cached_property
    def has_lyrics(self) -> bool:
        """Whether any song has a file of lyrics."""
        return bool(self.paired(LYRICS))

    def completed(self, record: Record, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Return a sample's `song_cells`, with the description or lyrics that it lacks from what lies with its song."""
        audio, cells = record.content.audio, self.with_named_texts(record, cells, record.content.manifest)
        if not isinstance(audio, File):
            return cells
        if cells.keys().isdisjoint(("caption", "description", "tags", "genre")):
            described = self.caption(audio) | {file: _json_row(file) for file in self.find(audio, JSON)[:1]}
            for row in reversed(described.values()):
                cells = song_cells(row.cells) | cells
            record.files = [*record.files, *described]
        if "lyrics" not in cells and not parse_flag(cells, "is_instrumental"):
            beside = self.lyrics(audio)
            for row in (self.tags(audio), *beside.values()):
                cells |= stated({"lyrics": row.cells.get("lyrics")})
            cells[WHOLE_LYRICS] = True
            record.files = [*record.files, *beside]
        return cells

    def with_named_texts(self, record: Record, cells: Mapping[str, Any], origin: File | None) -> dict[str, Any]:
        """Return the cells with the text of any file that `caption` or `lyrics` names, from the folder of `origin`."""
        cells = dict(cells)
        for field in ("caption", "lyrics"):
            path = cells.get(field)
            if origin is not None and isinstance(path, str) and _TEXT_FILE.fullmatch(path.strip()):
                file = self._corpus.resolve(path.strip(), origin, shared=True)
                del cells[field]
                cells |= stated({field: _cells(file, field).get(field)})
                record.files = [*record.files, file]
        return cells


def read_object(sidecar: File) -> dict[str, Any]:
    """Return the one object of a song's JSON file."""
    values = read_document(sidecar) or [{}]
    if len(values) > 1 or not isinstance(values[0], dict):
        raise BadRecord("malformed record", "a song's .json must hold one object", sidecar.name)
    return values[0]


def _json_row(file: File) -> TableRow:
    return object_row(read_object(file), file.name, file)


def _language_tag(file: File) -> str:
    tag = _LANGUAGE_TAG.search(stem(file.name)) if file.suffix in _TIMED else None
    return tag[1] if tag else ""


def _without_language(file: File) -> list[str]:
    return [stem(stem(file.path))] if _language_tag(file) else []


def _in_sung_language(files: list[File], audio: File) -> Iterator[File]:
    """Yield the files of lyrics, those with a language in their name last. YouTube marks the sung one as `-orig`.

    Raises:
        BadRecord: Those are needed, and all but one of them must be translations.
    """
    tags = {file: "" if stem(audio.name).endswith(f".{_language_tag(file)}") else _language_tag(file) for file in files}
    yield from (file for file in files if not tags[file])
    tagged = [file for file in files if tags[file].endswith("-orig")] or [file for file in files if tags[file]]
    languages = sorted({language_code(tags[file]) for file in tagged})
    if len(languages) > 1:
        detail = f"it has {', '.join(languages)}; take the language out of the name of the file that is sung"
        raise BadRecord("lyrics in several languages", detail, audio.name)
    yield from tagged


def _without_format_folder(path: str) -> str:
    """Return what `mp3/a` and `lyrics/a` share."""
    return _FOLDER_OF_A_FORMAT.sub("", path)


def _text_row(file: File, field: str) -> TableRow:
    return object_row({name: cell for name, cell in _cells(file, field).items() if cell}, file.name, file)


def _cells(file: File, field: str) -> dict[str, str]:
    """Return the fields that a text file names, or else all of its text as `field`."""
    text = file.read_text().strip()
    if not text.startswith(("#", "WEBVTT")):  # in UltraStar and WebVTT, a space at the end of a line counts
        text = "\n".join(map(str.rstrip, text.split("\n")))
    if _KNOWN_TAG.search(text) and not text.lower().startswith(("<html", "<!doctype", "<?xml", "<tt")):
        return _tagged(text, file.name)
    if _LABEL.match(text):
        cells = _labelled(text, file.name)
        if "caption" in cells or "lyrics" in cells:
            return cells
    may_be_caption = file.suffix == ".txt" and "lyric" not in file.name.lower()  # as other trainers name it
    return {"caption" if may_be_caption and describes_music(text) else field: text}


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
