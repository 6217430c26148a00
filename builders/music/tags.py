"""What a song's own file says of it: ID3 tags, Vorbis comments, MP4 atoms and their like."""

import io
import re
from contextlib import suppress
from typing import IO, Any

import av
from tinytag import TinyTag, TinyTagException

from polycorpus.builders.corpus.file import File
from polycorpus.errors import BadRecord
from polycorpus.media.audio_tags import read_at
from polycorpus.rows.song import parse_bpm, stated

Tags = dict[str, list[str]]

# FFmpeg picks a demuxer by content, and some would open other files or hosts.
_TAGGED_FORMATS = "wav,w64,flac,mp3,ogg,mov,aac,aiff,caf,matroska,asf"
_NAMES = dict.fromkeys(("unsyncedlyrics", "unsynced lyrics", "syncedlyrics", "synced lyrics", "uslt"), "lyrics")
_NAMES |= {"tbpm": "bpm", "tmpo": "bpm"}
_NO_GENRE = re.compile(r"other|unknown(?: genre)?|genre|none|default|\(?255\)?|.*(?:://|www\.).*", re.IGNORECASE)
_HEAD_BYTES = 2**14
_UNSYNCHRONISED_OR_EXTENDED = 0xC0  # flags of an ID3 tag
_NUMBERED_GENRES = re.compile(rb"TCON\0\0\0(.)\0\0[\0\3](?=\(\d{1,3}\)[^\0])", re.DOTALL)
_TIMED_ENTRY = re.compile(r"^(\[\d+:\d\d\.\d\d\])(.*)$", re.MULTILINE)


def read_tags(audio: File) -> dict[str, Any]:
    """Return the tags that describe a song. A file that is not audio has none, and decoding it reports that."""
    with audio.open() as stream:
        found = _all_tags(stream)
    tags: Tags = {}
    for key, values in found.items():
        name = key.lower().partition("-")[0]  # FFmpeg writes "lyrics-eng"
        tags.setdefault(_NAMES.get(name, name), []).extend(value for value in values if value.strip())
    cells: dict[str, Any] = {name: ", ".join(tags.get(name, ())) for name in ("artist", "album")}
    cells["genre"] = ", ".join(genre for genre in tags.get("genre", ()) if not _NO_GENRE.fullmatch(genre.strip()))
    cells["title"] = next(iter(tags.get("title", ())), None)
    cells["lyrics"] = _best_lyrics(tags.get("lyrics", []))
    with suppress(BadRecord):  # programs write tags unasked, so a bad one must not cost the song
        cells["bpm"] = parse_bpm(next(iter(tags.get("bpm", ())), None))
    return stated(cells)


def _all_tags(stream: IO[bytes]) -> Tags:
    """Return every tag. FFmpeg reads those that tinytag does not: Matroska's, CAF's and two rare forms of ID3."""
    head = read_at(stream, 0, _HEAD_BYTES)
    is_id3 = head.startswith(b"ID3") and len(head) > 10
    if not (is_id3 and head[5] & _UNSYNCHRONISED_OR_EXTENDED):
        with suppress(TinyTagException):
            tags = _tinytag(stream)
            return tags | _numbered_genres(head) if is_id3 else tags
    stream.seek(0)
    settings: dict[str, Any] = {"options": {"format_whitelist": _TAGGED_FORMATS}, "metadata_errors": "replace"}
    with suppress(av.FFmpegError), av.open(stream, "r", **settings) as song:
        return {key: [value] for part in (*song.streams.audio[:1], song) for key, value in part.metadata.items()}
    return {}


def _tinytag(stream: Any) -> Tags:
    stream.seek(0)
    fields = TinyTag.get(file_obj=stream, duration=False).as_dict()
    return {name: values for name, values in fields.items() if isinstance(values, list)}


def _numbered_genres(head: bytes) -> Tags:
    """Return the genres of ID3v2.3's "(17)(13)Surf". tinytag names only the first, so it is given them as a list."""
    frame = _NUMBERED_GENRES.search(head)
    if frame is None:
        return {}
    text = head[frame.end() - 1 :][: frame[1][0]]
    listed = re.sub(rb"\((\d{1,3})\)", rb"\1\0", text)[:100]
    body = b"TCON" + len(listed).to_bytes(4, "big") + b"\0\0" + listed + bytes(10)
    return _tinytag(io.BytesIO(b"ID3\4\0\0" + len(body).to_bytes(4, "big") + body))


def _best_lyrics(versions: list[str]) -> str | None:
    """Return the lyrics that have times for whole lines, or else the first that have none."""
    timed = [text for text in versions if _TIMED_ENTRY.search(text)]
    plain = [text for text in versions if text not in timed]
    if not timed or (plain and _is_by_syllable(timed[0])):
        return next(iter(plain), None)
    return _joined_syllables(timed[0]) if _is_by_syllable(timed[0]) else timed[0]


def _is_by_syllable(text: str) -> bool:
    """Return whether each entry holds one word at most, as in karaoke, with spaces to show where words part."""
    entries = [words for _, words in _TIMED_ENTRY.findall(text)]
    are_spaced = {entry != entry.strip() for entry in entries if entry.strip()}
    return are_spaced == {True, False} and all(len(entry.split()) <= 1 for entry in entries)


def _joined_syllables(text: str) -> str:
    """Return LRC lines. tinytag drops the breaks between them, so a capital that follows no space starts one."""
    lines: list[str] = []
    for stamp, entry in _TIMED_ENTRY.findall(text):
        if not lines or (entry[:1].isupper() and not lines[-1].endswith(" ")):
            lines.append(stamp)
        lines[-1] += entry
    return "\n".join(lines)
