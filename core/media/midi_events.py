"""The events of one track of a MIDI file, followed byte by byte. Only files that need mending come here."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

END_OF_TRACK = b"\xff\x2f\x00"
NO_EVENT = b"\xff\x01\x00"  # an empty text


class Event(NamedTuple):
    tick: int
    delta: bytes
    message: bytes  # with its status byte


def clamp_data_bytes(track: bytes) -> bytes:
    """Return the track with the data bytes of its channel messages held to 127. Raises where it cannot be followed.

    symusic's own `sanitize_data` finds notes in random bytes, and loses its place at a running status after SysEx.
    """
    if track and END_OF_TRACK not in (event.message for event in _events(track)):
        raise ValueError("a track with no end")
    return b"".join(event.delta + event.message for event in _events(track))


def has_endless_note(track: bytes) -> bool:
    """Return whether a note is left sounding, if each note-off ends one note."""
    sounding: Counter[tuple[int, int]] = Counter()
    for event in _events(track):
        key = _key(event.message)
        if key:
            sounding[key] = max(sounding[key] + (1 if _starts(event.message) else -1), 0)
    return any(sounding.values())


def pair_like_pretty_midi(track: bytes) -> bytes:
    """Return the track in which each note-off ends all the earlier notes of its pitch, and not only the oldest."""
    events: list[Event] = []
    sounding: dict[tuple[int, int], list[int]] = defaultdict(list)  # places in `events`
    for event in _events(track):
        key = _key(event.message)
        if key and _starts(event.message):
            sounding[key].append(len(events))
        elif key:
            places = sounding.pop(key, [])
            fresh = [place for place in places if events[place].tick == event.tick]
            ended = len(places) - len(fresh)
            if ended:
                sounding[key] = fresh
                event = event._replace(message=b"\0".join([event.message] * ended))
            else:
                for place in fresh:
                    events[place] = events[place]._replace(message=NO_EVENT)
        events.append(event)
    return b"".join(event.delta + event.message for event in events)


def _key(message: bytes) -> tuple[int, int] | None:
    """Return the channel and the pitch of a note-on or a note-off."""
    return (message[0] & 15, message[1]) if message[0] < 0xA0 else None


def _starts(message: bytes) -> bool:
    return message[0] >= 0x90 and message[2] > 0


def _events(track: bytes) -> Iterator[Event]:
    tick = cursor = running = 0
    while cursor < len(track):
        ticks, start = _variable_length(track, cursor)
        tick, delta, status = tick + ticks, track[cursor:start], track[start]
        if status in (0xF0, 0xF7, 0xFF):
            size, payload = _variable_length(track, start + 1 + (status == 0xFF))
            cursor = payload + size
            yield Event(tick, delta, bytes([0xFF if status == 0xFF else 0xF0]) + track[start + 1 : cursor])
            if track[start:cursor] == END_OF_TRACK:
                return
            continue
        if status >= 0x80:
            running, start = status, start + 1
        if not 0x80 <= running < 0xF0:
            raise ValueError("an event of no known kind")
        cursor = start + (1 if 0xC0 <= running < 0xE0 else 2)
        yield Event(tick, delta, bytes([running, *(min(byte, 127) for byte in track[start:cursor])]))


def _variable_length(track: bytes, cursor: int) -> tuple[int, int]:
    value = 0
    for index in range(cursor, cursor + 4):
        value = value << 7 | track[index] & 0x7F
        if track[index] < 0x80:
            return value, index + 1
    raise ValueError("a number of more than four bytes")
