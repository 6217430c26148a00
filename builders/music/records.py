"""One song as its files describe it, whatever the layout, and the prompt that it is trained with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from polycorpus.builders.corpus.file import File, format_suffix, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import CHUNK_BYTES, Record, as_skip
from polycorpus.builders.formats.spans import END, START
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.music.clips import Span, span_of, unread_times
from polycorpus.builders.music.fields import (
    ALIASES,
    DESCRIPTION_COLUMNS,
    TAG_COLUMNS,
    alternatives,
    cells_of,
    labels,
    scalar_cells,
    unread_texts,
)
from polycorpus.builders.music.lrc import read_lyrics
from polycorpus.builders.music.voice import Voice, voice_in
from polycorpus.digest import hash_text
from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.protocol import Row
from polycorpus.reports import Invalid, Question, Skip
from polycorpus.rows.literals import as_collection
from polycorpus.rows.lyrics import TIMES_COLUMN
from polycorpus.rows.song import (
    PATH_COLUMNS,
    SPELLINGS,
    Song,
    check_caption,
    check_is_prose,
    parse_flag,
    parse_song,
    parse_text,
)

AUDIO_COLUMNS = (*PATH_COLUMNS, "audio", "file_path", "filepath", "mp3_path", "ytid")
ID_COLUMNS = ("ytid", "youtube_id", "track_id")  # in a folder's table, which is matched with the files' names
CAPTION_COLUMNS = ("caption", *DESCRIPTION_COLUMNS, *TAG_COLUMNS)
_FIELDS = (*Song._fields, "title", "genre", "custom_tag", "prompt_override", "labeled", TIMES_COLUMN)
COLUMNS = {
    "audio": (*AUDIO_COLUMNS, *ID_COLUMNS[1:]),
    **{
        field: (field, *(name for name, meant in SPELLINGS.items() if meant == field), *ALIASES.get(field, ()))
        for field in _FIELDS
    },
    "caption": CAPTION_COLUMNS,
    "start": START,
    "end": END,
}
DESCRIBING_COLUMNS = frozenset(name for field in (*Song._fields, "genre") for name in COLUMNS[field])

_LYRICS_COLUMNS = frozenset(COLUMNS["lyrics"])
_TAG_POSITIONS = ("prepend", "append", "replace")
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
    span: Span | None = None


class Context(NamedTuple):
    """What a layout knows of a song beyond its cells."""

    expects_lyrics: bool  # whether the corpus has a place for them, so that a sung song without any has lost them
    has_other_clips: bool = False  # whether other records name other stretches of its file
    is_acestep_json: bool = False  # in which, by ACE-Step's rule, a captioned song without lyrics is instrumental


Entry = Record[SongContent] | Skip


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

    def describe(self, record: Record[SongContent], cells: dict[str, Any], context: Context) -> list[Entry]:
        """Return the records that the `song_cells` describe, with any questions, or why the song is left out.

        Every layout's songs are read and validated here.
        """
        if parse_flag(cells, "labeled") is False:
            detail = "ACE-Step trains only on songs with `labeled: true`"
            return [Skip(record.source, "not labeled", detail, fault=False)]
        place = record.place or record.source
        entries: list[Entry] = [*unread_times(cells, place), *unread_texts(cells, place)]
        versions = alternatives(cells)
        spans = [span_of(version, place) for version in versions]
        may_be_cut = not context.has_other_clips and len(set(spans)) == 1
        for number, (version, span) in enumerate(zip(versions, spans, strict=True), 1):
            try:
                entry = self._entry(record, scalar_cells(version), context)
            except BadRecord as error:
                if not any(isinstance(each, Question) for each in entries):
                    raise
                entry = as_skip(error, record.source, record.place)  # an answer may give what the song lacks
            if isinstance(entry, Record) and len(versions) > 1:
                entry.id = f"{record.id}/{number}"
            if isinstance(entry, Record) and span is not None:
                entry.content = entry.content._replace(span=span._replace(may_be_cut=may_be_cut))
                entry.identity = record.identity and f"{record.identity} {span.start} {span.end}"
            entries.append(entry)
        return entries

    def _entry(self, record: Record[SongContent], cells: dict[str, Any], context: Context) -> Entry:
        had_lyrics = "lyrics" in cells
        cells = _with_sung_lyrics(cells)
        caption = parse_text(cells, "caption")
        check_caption(caption)
        genres = labels(cells, "genre")
        tags = [] if caption else labels(cells, "tags")
        prompt = self._prompt(cells, record.source, genres, tags)
        invalid = None
        if not cells["lyrics"] and parse_flag(cells, "is_instrumental") is None and not self.all_instrumental:
            voice = voice_in(", ".join(dict.fromkeys(filter(None, [prompt, caption, *genres]))))
            if self.instrumental is None and voice == "unstated" and not (caption or genres or tags):
                return Question(record.source, "nothing says whether the song is sung", _NO_LYRICS_FIX)
            omits_lyrics = bool(caption) and (context.expects_lyrics or context.is_acestep_json)
            cells["is_instrumental"] = self._is_instrumental(voice, omits_lyrics=omits_lyrics)
            if self.instrumental is None:
                invalid = _lost_lyrics(record.source, voice, context, had_lyrics=had_lyrics)
        song = parse_song(cells, self.all_instrumental)._asdict()
        song |= {"caption": prompt, "title": parse_text(cells, "title"), "genre": ", ".join(genres)}
        song[TIMES_COLUMN] = cells[TIMES_COLUMN]
        return replace(record, content=record.content._replace(song=song, invalid=invalid))

    def _is_instrumental(self, voice: Voice, *, omits_lyrics: bool) -> bool | None:
        """Return the flag of a song without lyrics, or None for its corpus's.

        A genre or a caption alone makes no instrumental. `omits_lyrics` does: the corpus describes the song and has a
        place for lyrics, but gives it none.
        """
        if voice == "none":
            return True
        if self.instrumental is not None:
            return self.instrumental
        return None if voice == "unstated" and omits_lyrics else False

    def _prompt(self, cells: Mapping[str, Any], name: str, genres: list[str], tags: list[str]) -> str:
        """Return the caption, or else the genres and tags, with the custom tag."""
        text = parse_text(cells, "caption")
        is_by_genre = self._is_by_genre(cells, name) and bool(genres)
        if is_by_genre or (not text and (tags or not self._with_tag("", cells))):
            names = list(dict.fromkeys([*genres, *tags]))
            if names and all(len(each) < 4 and each.isdecimal() for each in names):
                raise InvalidRecord("genres that are only numbers", f"{', '.join(names)}; give their names")
            text = ", ".join(names)
        prompt = self._with_tag(text, cells)
        if not prompt:
            raise NoCaption("no caption", _NO_CAPTION_FIX)
        return prompt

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


def _lost_lyrics(name: str, voice: Voice, context: Context, *, had_lyrics: bool) -> Invalid | None:
    """Return why a song without lyrics should have had some, if it should."""
    if had_lyrics and voice != "none":
        return Invalid(name, "lyrics that hold only credits or notices", _NO_LYRICS_FIX)
    if voice == "singing" and context.expects_lyrics:
        return Invalid(name, "a caption speaks of singing, but the song has no lyrics", _NO_LYRICS_FIX)
    return None


def _with_sung_lyrics(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return the cells with only the sung lines as `lyrics`, and with the times and title that those came with."""
    text = parse_text(cells, "lyrics")
    if not text:
        return {**cells, "lyrics": "", TIMES_COLUMN: None}
    times = as_collection(cells.get(TIMES_COLUMN))
    if not (times is None or (isinstance(times, list) and all(isinstance(each, int | float) for each in times))):
        raise BadRecord("malformed record", f"`{TIMES_COLUMN}` must list a second for each line of the lyrics")
    names = [cells[name] for name in ("title", "artist") if isinstance(cells.get(name), str)]
    sung = read_lyrics(text, times or None, names)
    check_is_prose(sung["lyrics"], "lyrics")
    return {**sung, **cells, "lyrics": sung["lyrics"], TIMES_COLUMN: sung.get(TIMES_COLUMN)}


def audio_reference(cells: Mapping[str, Any]) -> str:
    """Return the path or URL that a row gives for its song, or ""."""
    for cell in map(cells.get, AUDIO_COLUMNS):
        path = cell.get("path") if isinstance(cell, Mapping) else cell
        if isinstance(path, str) and path.strip():
            return path.strip()
    return ""


def has_lyrics_column(names: Iterable[str]) -> bool:
    return not _LYRICS_COLUMNS.isdisjoint(names)


def find_song(corpus: Corpus, reference: str, manifest: File) -> File:
    """Return the file that a manifest names, with or without its suffix."""
    return corpus.resolve(reference, manifest, suffixes=() if format_suffix(reference) else AUDIO_SUFFIXES)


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
