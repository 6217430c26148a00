"""One song as its files describe it, whatever the layout, and the prompt that it is trained with."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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
_NO_CAPTION = (
    "give it one in the dataset JSON, a .caption.txt, a .json or a CSV; "
    'name its column, as in columns={"caption": "title"}; or pass custom_tag'
)

Audio = File | str | Mapping[str, Any]  # a file, a web URL, or a table's row with the audio inside it


class Entry(NamedTuple):
    song: Row  # its columns, without the audio
    audio: Audio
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

    def with_metadata(self, metadata: Any) -> "Prompting":
        cells = cells_of({} if metadata is None else metadata)
        position = parse_text(cells, "tag_position").lower() or "prepend"
        if position not in _TAG_POSITIONS:
            raise BadRecord("malformed metadata", f"tag_position must be prepend, append or replace, not {position!r}")
        ratio = TableRow("", cells).number("genre_ratio") or 0.0
        if not 0 <= ratio <= 100:
            raise BadRecord("malformed metadata", f"genre_ratio is a percentage from 0 to 100, not {ratio:g}")
        tag, instrumental = parse_text(cells, "custom_tag"), parse_flag(cells, "all_instrumental")
        return Prompting(self.given_tag, self.tag_position or position, self.instrumental, tag, ratio, instrumental)

    def records(self, record: Record[Entry], cells: Mapping[str, Any]) -> Iterator[Record | Skip]:
        """`record` with the song that the `stated` cells describe, or why it is left out."""
        if parse_flag(cells, "labeled") is False:
            yield Skip(record.source, "not labeled", "ACE-Step trains only on songs with `labeled: true`", fault=False)
            return
        says_nothing = "lyrics" not in cells and "is_instrumental" not in cells and not self.all_instrumental
        if says_nothing and self.instrumental is not None:
            cells, says_nothing = {**cells, "is_instrumental": self.instrumental}, False
        song, invalid = self._song(cells, record.source), None
        if says_nothing and _VOICE.search(song["caption"]) and not _NO_VOICE.search(song["caption"]):
            fix = "give it lyrics, or pass instrumental=False if such songs are sung, or instrumental=True if not"
            invalid = Invalid(record.source, "a caption speaks of singing, but the song has no lyrics", fix)
        yield replace(record, content=record.content._replace(song=song, invalid=invalid))

    def _song(self, cells: Mapping[str, Any], name: str) -> Row:
        """Its caption is its whole prompt. `name` is hashed, so the choice of genre holds as songs come."""
        cells = {**(timed := parse_lrc(parse_text(cells, "lyrics"))), **cells, "lyrics": timed["lyrics"]}
        song, genre = parse_song(cells, self.all_instrumental), _label(cells, "genre")
        override = parse_text(cells, "prompt_override").lower()
        if override not in ("", "caption", "genre"):
            raise BadRecord("malformed record", f"prompt_override must be caption, genre or null, not {override!r}")
        by_genre = override == "genre" if override else hash_text(f"genre:{name}") % 10_000 < 100 * self.genre_ratio
        tag = (parse_text(cells, "custom_tag") or self.custom_tag) if self.given_tag is None else self.given_tag.strip()
        text = (genre if by_genre else "") or song.caption
        parts = {"append": (text, tag), "replace": (tag or text,)}.get(self.tag_position or "", (tag, text))
        if not any(parts):
            raise BadRecord("no caption", _NO_CAPTION)
        times = cells.get(TIMES_COLUMN)
        if not (times is None or (isinstance(times, list) and all(isinstance(each, int | float) for each in times))):
            raise BadRecord("malformed record", f"`{TIMES_COLUMN}` must list a second for each line of the lyrics")
        more = {"title": _label(cells, "title"), "genre": genre, TIMES_COLUMN: times}
        return song._asdict() | {"caption": ", ".join(filter(None, parts))} | more


def cells_of(value: Any) -> dict[str, Any]:
    """What a JSON object states, whatever the letter case of its keys."""
    if not isinstance(value, Mapping):
        raise BadRecord("malformed record", f"expected an object, found {type(value).__name__}")
    return stated(by_column_name(value))


def bare_record(audio: Audio, name: str, row: TableRow, manifest: File | None = None) -> Record:
    """`Prompting.records` gives it its song."""
    return Record(
        id=name,
        source=name,
        group=stem(name),  # a song kept as both WAV and MP3 is one recording
        content=Entry({}, audio, manifest),
        identity=audio.path if isinstance(audio, File) else audio if isinstance(audio, str) else None,
        weight=CHUNK_BYTES,  # a small file may decode to a large row, so each song travels alone
        rows=(row,),
    )


def _label(cells: Mapping[str, Any], name: str) -> str:
    """Some corpora list a song's genres."""
    cell = cells.get(name, "")
    return ", ".join(str(each).strip() for each in cell) if isinstance(cell, list) else str(cell).strip()
