"""One song as its files describe it, whatever the layout, and the prompt that it is trained with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.records import CHUNK_BYTES, Record
from polycorpus.builders.formats.tables.table import TableRow, by_column_name
from polycorpus.digest import hash_text
from polycorpus.errors import BadRecord
from polycorpus.protocol import Row
from polycorpus.reports import Invalid, Skip
from polycorpus.rows.lyrics import TIMES_COLUMN, parse_lrc
from polycorpus.rows.song import PATH_COLUMNS, SPELLINGS, Song, parse_flag, parse_song, parse_text, stated

AUDIO_COLUMNS = (*PATH_COLUMNS, "audio")
_FIELDS = (*Song._fields, "title", "genre", "custom_tag", "prompt_override", "labeled", TIMES_COLUMN)
COLUMNS = {
    "audio": AUDIO_COLUMNS,
    **{field: (field, *(name for name, meant in SPELLINGS.items() if meant == field)) for field in _FIELDS},
}

_TAG_POSITIONS = ("prepend", "append", "replace")
_VOICE = re.compile(r"\b(vocals?|vocalists?|singers?|singing|sung|rapping|rapper)\b", re.IGNORECASE)
_NO_VOICE = re.compile(r"instrumental|wordless|\b(no|non|without)\W(\w+ )?(vocal|sing|lyric)", re.IGNORECASE)
_NO_LYRICS_FIX = "give it lyrics, or pass instrumental=False if such songs are sung, or instrumental=True if not"
_NO_CAPTION_FIX = (
    "give it one in the dataset JSON, a .caption.txt, a .json or a CSV; "
    'name its column, as in columns={"caption": "title"}; or pass custom_tag'
)

SongAudio = File | str | Mapping[str, Any]  # a file, a web URL, or a table's row with the audio inside it


class NoCaption(BadRecord):
    """Nothing gives the song a prompt."""


class SongContent(NamedTuple):
    song: Row  # its columns, without the audio
    audio: SongAudio
    manifest: File | None = None
    invalid: Invalid | None = None


@dataclass(frozen=True)
class Prompting:
    """The builder's options, which win, and the `metadata` of a dataset JSON."""

    given_tag: str | None = None
    tag_position: str | None = None
    instrumental: bool | None = None  # for the songs that do not say
    custom_tag: str = ""
    genre_ratio: float = 0.0
    all_instrumental: bool | None = None

    def with_metadata(self, metadata: object) -> Self:
        cells = cells_of({} if metadata is None else metadata)
        position = parse_text(cells, "tag_position").lower() or "prepend"
        if position not in _TAG_POSITIONS:
            raise BadRecord("malformed metadata", f"tag_position must be prepend, append or replace, not {position!r}")
        ratio = TableRow("", cells).number("genre_ratio") or 0.0
        if not 0 <= ratio <= 100:
            raise BadRecord("malformed metadata", f"genre_ratio is a percentage from 0 to 100, not {ratio:g}")
        return replace(
            self,
            tag_position=self.tag_position or position,
            custom_tag=parse_text(cells, "custom_tag"),
            genre_ratio=ratio,
            all_instrumental=parse_flag(cells, "all_instrumental"),
        )

    def describe(self, record: Record[SongContent], cells: Mapping[str, Any]) -> Record[SongContent] | Skip:
        """Return the record with the song that the `stated` cells describe, or why it is left out."""
        if parse_flag(cells, "labeled") is False:
            return Skip(record.source, "not labeled", "ACE-Step trains only on songs with `labeled: true`", fault=False)
        is_unstated = "lyrics" not in cells and "is_instrumental" not in cells and not self.all_instrumental
        if is_unstated and self.instrumental is not None:
            cells = {**cells, "is_instrumental": self.instrumental}
        song = self._song(cells, record.source)
        invalid = None
        if is_unstated and self.instrumental is None and _speaks_of_singing(song["caption"]):
            invalid = Invalid(record.source, "a caption speaks of singing, but the song has no lyrics", _NO_LYRICS_FIX)
        return replace(record, content=record.content._replace(song=song, invalid=invalid))

    def _song(self, cells: Mapping[str, Any], name: str) -> Row:
        """Return the song's columns. Its caption is its whole prompt."""
        timed = parse_lrc(parse_text(cells, "lyrics"))
        cells = {**timed, **cells, "lyrics": timed["lyrics"]}
        song = parse_song(cells, self.all_instrumental)
        genre = _label(cells, "genre")
        is_by_genre = self._is_by_genre(cells, name)
        caption = self._with_tag(genre if is_by_genre and genre else song.caption, cells)
        if not caption:
            raise NoCaption("no caption", _NO_CAPTION_FIX)
        times = cells.get(TIMES_COLUMN)
        if not (times is None or (isinstance(times, list) and all(isinstance(each, int | float) for each in times))):
            raise BadRecord("malformed record", f"`{TIMES_COLUMN}` must list a second for each line of the lyrics")
        labels = {"caption": caption, "title": _label(cells, "title"), "genre": genre}
        return song._asdict() | labels | {TIMES_COLUMN: times}

    def _is_by_genre(self, cells: Mapping[str, Any], name: str) -> bool:
        """Return whether the genre is the prompt. The song's name is hashed, so the choice holds as songs are added."""
        override = parse_text(cells, "prompt_override").lower()
        if override not in ("", "caption", "genre"):
            raise BadRecord("malformed record", f"prompt_override must be caption, genre or null, not {override!r}")
        if override:
            return override == "genre"
        return hash_text(f"genre:{name}") % 10_000 < 100 * self.genre_ratio

    def _with_tag(self, text: str, cells: Mapping[str, Any]) -> str:
        own_tag = parse_text(cells, "custom_tag") or self.custom_tag
        tag = own_tag if self.given_tag is None else self.given_tag.strip()
        if self.tag_position == "replace":
            return tag or text
        parts = (text, tag) if self.tag_position == "append" else (tag, text)
        return ", ".join(filter(None, parts))


def cells_of(value: object) -> dict[str, Any]:
    """Return what a JSON object states, whatever the letter case of its keys."""
    if not isinstance(value, Mapping):
        raise BadRecord("malformed record", f"expected an object, found {type(value).__name__}")
    return stated(by_column_name(value))


def audio_reference(cells: Mapping[str, Any]) -> str:
    """Return the path or URL that a row gives for its song, or ""."""
    for cell in map(cells.get, AUDIO_COLUMNS):
        path = cell.get("path") if isinstance(cell, Mapping) else cell
        if isinstance(path, str) and path.strip():
            return path.strip()
    return ""


def bare_record(audio: SongAudio, name: str, row: TableRow, manifest: File | None = None) -> Record[SongContent]:
    """Return a record that has only its audio. `Prompting.describe` gives it its song."""
    identity = audio.path if isinstance(audio, File) else audio
    return Record(
        id=name,
        source=name,
        group=stem(name),  # a song kept as both WAV and MP3 is one recording
        content=SongContent({}, audio, manifest),
        identity=identity if isinstance(identity, str) else None,
        weight=CHUNK_BYTES,  # a small file may decode to a large row, so each song travels alone
        rows=(row,),
    )


def _speaks_of_singing(caption: str) -> bool:
    return bool(_VOICE.search(caption)) and not _NO_VOICE.search(caption)


def _label(cells: Mapping[str, Any], name: str) -> str:
    """Return a title or a genre as text. Some corpora list a song's genres."""
    cell = cells.get(name, "")
    return ", ".join(str(each).strip() for each in cell) if isinstance(cell, list) else str(cell).strip()
