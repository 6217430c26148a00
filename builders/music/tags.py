"""What a song's own file says of it: ID3 tags, Vorbis comments, MP4 atoms and their like."""

from contextlib import suppress
from typing import Any

import av

from polycorpus.builders.corpus.file import File
from polycorpus.errors import BadRecord
from polycorpus.rows.song import parse_bpm, stated

# FFmpeg picks a demuxer by content, and some would open other files or hosts.
_TAGGED_FORMATS = "wav,w64,flac,mp3,ogg,mov,aac,aiff,caf,matroska,asf"
_NAMES = {"tbpm": "bpm", "tmpo": "bpm", "unsyncedlyrics": "lyrics", "unsynced lyrics": "lyrics", "uslt": "lyrics"}
_WANTED = ("title", "artist", "album", "genre", "bpm", "lyrics")


def read_tags(audio: File) -> dict[str, Any]:
    """Return the tags that describe a song. A file that is not audio has none, and decoding it reports that."""
    found: list[tuple[str, str]] = []
    settings: dict[str, Any] = {"options": {"format_whitelist": _TAGGED_FORMATS}, "metadata_errors": "replace"}
    with audio.open() as stream, suppress(av.FFmpegError), av.open(stream, "r", **settings) as song:
        found = [pair for part in (*song.streams.audio[:1], song) for pair in part.metadata.items()]
    tags: dict[str, Any] = {}
    for key, value in found:
        name = key.lower().partition("-")[0]  # ID3's lyrics come as "lyrics-eng"
        name = _NAMES.get(name, name)
        if name in _WANTED:
            tags |= stated({name: value})
    try:
        return stated(tags | {"bpm": parse_bpm(tags.get("bpm"))})
    except BadRecord:  # programs write tags unasked, so a bad one must not cost the song
        return stated(tags | {"bpm": None})
