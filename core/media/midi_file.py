"""The bytes of a Standard MIDI File, made safe to parse, and parsed."""

import struct
from contextlib import suppress

import symusic
from symusic.core import ScoreTick

from polycorpus.errors import BadRecord
from polycorpus.media.lfs import refuse_lfs_pointer
from polycorpus.media.midi_events import (
    END_OF_TRACK,
    NO_EVENT,
    clamp_data_bytes,
    has_endless_note,
    pair_like_pretty_midi,
)

BROKEN = "broken MIDI file"
_MAX_WRAPPER_BYTES = 128  # RIFF and MacBinary put a header of their own before the MIDI one
_PARSER_ERRORS = (RuntimeError, ValueError, IndexError, OverflowError, MemoryError)

_LATE, _LATE_DELTA = 2**27, b"\xc0\x80\x80\x00"
_MARKER_TEXT = "polycorpus probe"
_MARKER = bytes([0xFF, 6, len(_MARKER_TEXT)]) + _MARKER_TEXT.encode()
_MOST_PROBED = 1024  # tracks
_ALL_OFF = {  # by the status of a channel's note-on
    0x90 | channel: bytes([0, 0x80 | channel]) + b"\0".join(bytes([pitch, 0]) for pitch in range(128))
    for channel in range(16)
}


def parse_midi(content: bytes) -> tuple[ScoreTick, bytes]:
    """Return the score, and the plain file that it was parsed from: a header and tracks, nothing else.

    symusic gives each note-off to the oldest note of its pitch. After a note that never ends, such as one of no
    length that was written off and then on, every later one ends too late. Such a file gets pretty_midi's notes.
    """
    header, tracks = _chunks(content)
    score = _parse_if_sound(header, tracks)
    if score is not None:
        return score, _assemble(header, tracks)
    try:
        score = _parse(header, tracks)
    except _PARSER_ERRORS as error:
        try:
            tracks = list(map(clamp_data_bytes, tracks))
            score = _parse(header, tracks)
        except _PARSER_ERRORS:
            raise BadRecord(BROKEN, str(error).removeprefix("MiniMidi: ")) from error
    with suppress(*_PARSER_ERRORS):  # symusic passes over some damage that cannot be followed
        if any(map(has_endless_note, tracks)):
            score = _parse(header, list(map(pair_like_pretty_midi, tracks)))
    return score, _assemble(header, tracks)


def _parse_if_sound(header: tuple[int, int], tracks: list[bytes]) -> ScoreTick | None:
    """Return the score, or None if a note may never end.

    Following the events in Python takes ten times a whole build, so symusic is made to show any endless note:
    long after its last event, each track gets a note-off for every pitch, which changes nothing in a sound file.
    A marker in place of the track's end shows that symusic got there without losing its place.
    """
    if len(tracks) > _MOST_PROBED or not all(track.endswith(END_OF_TRACK) for track in tracks):
        return None
    probed = []
    for track in tracks:
        offs = [events for status, events in _ALL_OFF.items() if status in track]
        probed.append(b"".join([track[:-3], _MARKER, _LATE_DELTA, NO_EVENT, *offs, b"\0", END_OF_TRACK]))
    with suppress(*_PARSER_ERRORS):
        score = _parse(header, probed)
        count = len(score.markers)
        score.markers = [each for each in score.markers if each.text != _MARKER_TEXT]
        if count - len(score.markers) == len(tracks) and score.end() < _LATE:
            return score
    return None


def _chunks(content: bytes) -> tuple[tuple[int, int], list[bytes]]:
    """Return (format, ticks a beat) and the tracks. symusic trusts a chunk's length, even past the file's end."""
    refuse_lfs_pointer(content)
    start = content.find(b"MThd", 0, _MAX_WRAPPER_BYTES + 4)
    if start < 0 or len(content) < start + 14:
        raise BadRecord(BROKEN, "it has no MIDI header" if content else "it is empty")
    size, form, declared, division = struct.unpack_from(">IHHH", content, start + 4)
    if size < 6 or not division:
        raise BadRecord(BROKEN, "its header is damaged")
    if division & 0x8000:
        raise BadRecord("SMPTE timing", "it counts film frames, not beats: export it again with ticks per beat")
    tracks: list[bytes] = []
    cursor, chunks = start + 8 + size, 0
    while len(tracks) < declared and cursor + 8 <= len(content):
        name, size = struct.unpack_from(">4sI", content, cursor)
        body = content[cursor + 8 : cursor + 8 + size]
        # Some programs overstate the last track's length. It is whole if it ends as tracks do.
        if len(body) < size and not (name == b"MTrk" and body.endswith(END_OF_TRACK) and b"MTrk" not in body):
            raise BadRecord(BROKEN, f"it is cut off in track {len(tracks) + 1} of {declared}")
        if name == b"MTrk":
            tracks.append(body)
        cursor, chunks = cursor + 8 + size, chunks + 1
    if chunks < declared:
        raise BadRecord(BROKEN, f"it is cut off after {len(tracks)} of its {declared} tracks")
    return (form, division), tracks


def _parse(header: tuple[int, int], tracks: list[bytes]) -> ScoreTick:
    return symusic.Score.from_midi(_assemble(header, tracks))


def _assemble(header: tuple[int, int], tracks: list[bytes]) -> bytes:
    chunks = (part for track in tracks for part in (struct.pack(">4sI", b"MTrk", len(track)), track))
    return b"".join([struct.pack(">4sIHHH", b"MThd", 6, header[0], len(tracks), header[1]), *chunks])
