"""The tags around the sound in an audio file. Taggers add them to any format, and FFmpeg takes some for sound."""

from typing import IO


def read_at(file: IO[bytes], position: int, count: int) -> bytes:
    file.seek(max(position, 0))
    return file.read(count)


def head_after_tags(file: IO[bytes]) -> bytes:
    """Return the first 64 bytes that are no ID3 tag."""
    start = 0
    while (head := read_at(file, start, 64))[:3] == b"ID3" and len(head) > 10:
        start += _id3_size(head)
    return head


def _id3_size(header: bytes) -> int:
    has_footer = header[5] & 0x10
    return (20 if has_footer else 10) + sum(byte << 7 * place for place, byte in enumerate(header[9:5:-1]))


def end_before_tags(file: IO[bytes], end: int) -> int:
    """Return where the ID3, APE and Lyrics3 tags at the end of a file start."""
    for _ in range(8):
        tail = read_at(file, end - 355, min(end, 355)).rjust(355, b"\0")
        if tail[-32:-24] == b"APETAGEX":
            length = int.from_bytes(tail[-20:-16], "little") + (32 if tail[-9] & 0x80 else 0)
        elif tail[-128:-125] == b"TAG":
            length = 355 if tail.startswith(b"TAG+") else 128
        elif tail.endswith(b"LYRICS200") and tail[-15:-9].isdigit():
            length = int(tail[-15:-9]) + 15
        elif tail[-10:-6] == b"3DI\x04":
            length = _id3_size(tail[-10:])
        else:
            break
        if length >= end:
            break
        end -= length
    return end
