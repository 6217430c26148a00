"""What an audio file's header says of its length. FFmpeg forgives a cut file in silence, and guesses by bit rate."""

import io
import math
import re
from typing import IO, Literal, NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.media.audio_tags import end_before_tags, head_after_tags, read_at
from polycorpus.media.lfs import refuse_lfs_pointer

_LARGEST_OGG_PAGE = 27 + 255 + 255 * 255
_FLOAT_SUBFORMAT = bytes.fromhex("0300000000001000800000aa00389b71")
_MP3_DELAY = 1105  # samples that a decoder drops at the start
_MAX_PADDING = 2**24  # around the samples
_PROBE = 2048  # bytes, in which sound differs from padding
_MAX_CHUNKS = 10_000  # before the samples


class Extent(NamedTuple):
    end: int  # of the audio in the file, before any tags that follow it
    seconds: float = 0.0  # FFmpeg's duration holds up to this many; 0 where it is a guess, or bytes were counted
    header: bytes = b""  # what FFmpeg must read in place of the first bytes


def read_extent(file: IO[bytes]) -> Extent:
    """Return where a file's audio ends. Refuse an empty file, and one with fewer samples than its header states."""
    size = file.seek(0, io.SEEK_END)
    head = read_at(file, 0, 64)
    if not head:
        raise BadRecord("empty audio", "the file has 0 bytes")
    refuse_lfs_pointer(head)
    if head[:4] == b"RIFX":
        raise BadRecord("unreadable audio", "FFmpeg misreads big-endian WAV (RIFX); convert it with sox")
    end = end_before_tags(file, size)
    if head[4:8] == b"ftyp":
        return Extent(size, 0.0 if _boxes_are_whole(file, end) else math.inf)
    if head[:4] == b"OggS":
        return Extent(_end_of_last_page(file, head[14:18], end))
    found = _sample_bytes(file, head, size)
    if found:
        start, length = found
        # Some recorders count their header too.
        counts_header = head[:4] in (b"RIFF", b"FORM") and length in (size, size - 8)
        is_unknown = _is_placeholder(length) or _is_a_guess(length, end - start)
        if is_unknown or counts_header or (head[:4] == b"RIFF" and _goes_on(file, start, length, end)):
            return Extent(end, header=_with_true_length(file, head, start, end))
        if start + length != size:  # or what looks like a tag is sound
            _refuse_missing(start + length - end)
        return Extent(size)
    head = head_after_tags(file)
    return Extent(end, _flac_seconds(head) if head[:4] == b"fLaC" else _mp3_seconds(head))


def plain_wav_samples(file: IO[bytes]) -> tuple[int, int, int] | None:
    """Return the rate, first byte and count of the samples of a 16-bit mono WAV file that ends where its header says.

    Mono, since a stereo file with such a header may hold DTS or AC-3.
    """
    head = read_at(file, 0, 36)
    if (head[:4], head[8:16], head[20:24], head[32:]) != (b"RIFF", b"WAVEfmt ", b"\1\0\1\0", b"\2\0\x10\0"):
        return None
    size = file.seek(0, io.SEEK_END)
    start, length = _chunk(file, size, 12, b"data", "little") or (0, 0)
    is_whole = length and start + length == size and not length % 2
    return (int.from_bytes(head[24:28], "little"), start, length // 2) if is_whole else None


def float_wav_samples(file: IO[bytes]) -> tuple[int, int, int] | None:
    """Return the same of a mono WAV file of 32-bit floats, such as `encode_wav` makes of a decoded clip."""
    head = read_at(file, 0, 60)
    is_float = head[20:22] == b"\3\0" or (head[20:22] == b"\xfe\xff" and head[44:] == _FLOAT_SUBFORMAT)
    if not is_float or (head[:4], head[8:16], head[22:24], head[32:36]) != (b"RIFF", b"WAVEfmt ", b"\1\0", b"\4\0 \0"):
        return None
    if head[20:22] == b"\xfe\xff" and head[38:40] != b" \0":  # FFmpeg rescales those with fewer valid bits
        return None
    size = file.seek(0, io.SEEK_END)
    start, length = _chunk(file, size, 12, b"data", "little") or (0, 0)
    is_whole = length and start + length == size and not length % 4
    return (int.from_bytes(head[24:28], "little"), start, length // 4) if is_whole else None


def _is_placeholder(length: int) -> bool:
    """Return whether a length is 0 or the most possible, as from a program that wrote to a pipe."""
    return length == 0 or any(abs(length - most) <= 2**16 for most in (0x7F000000, 2**31, 2**32)) or length >= 2**62


def _is_a_guess(length: int, present: int) -> bool:
    """Return whether a program that streams has stated a huge length: a round one, or one far beyond any cut file's."""
    if length <= present or length < 10**8 - 64:
        return False
    is_round = any(min(length % step, -length % step) <= 64 for step in (10**8, 2**27))
    return is_round or (length >= 2**29 and 100 * present < length)


def _goes_on(file: IO[bytes], start: int, length: int, end: int) -> bool:
    """Return whether a WAV file's samples go on past their stated length, as when only the first buffer was counted.

    Raises:
        BadRecord: A second file follows, or something that may be samples and may not.
    """
    after = start + length + length % 2
    rest = end - after
    if rest < _PROBE:
        return False
    probes = [read_at(file, place, _PROBE) for place in (after, after + (rest - _PROBE) // 2, end - _PROBE)]
    first = probes[0].lstrip(b"\0")
    if first[:4] == b"RIFF" and first[8:12] == b"WAVE":
        raise BadRecord("joined audio files", "a second WAV file follows the first; join them with sox or ffmpeg")
    is_chunk = re.match(rb"[A-Za-z_][\w ]{3}", first) and int.from_bytes(first[4:8], "little") <= rest
    if is_chunk or first.startswith(b"ID3") or all(len(set(probe)) <= 1 for probe in probes) or 10 * rest < length:
        return False
    if rest < length:
        detail = f"{rest} bytes follow the {length} that its header states; write it again with sox --ignore-length"
        raise BadRecord("audio longer than its header states", detail)
    return True


def _refuse_missing(count: int) -> None:
    if count > 0:
        raise BadRecord("truncated audio", f"the file ends at least {count} bytes early; copy it again")


def _with_true_length(file: IO[bytes], head: bytes, start: int, end: int) -> bytes:
    """Return the header of a WAV, AIFF or Wave64 file. FFmpeg reads the other formats to their end by itself."""
    if start > min(end, _MAX_PADDING):
        return b""
    if head[:4] == b"RIFF" and end < 2**32:
        sizes = [size.to_bytes(4, "little") for size in (end - 8, end - start)]
        return b"RIFF" + sizes[0] + read_at(file, 8, start - 12) + sizes[1]
    if head[:4] == b"FORM" and end < 2**32:
        return b"FORM" + (end - 8).to_bytes(4) + read_at(file, 8, start - 12) + (end - start).to_bytes(4)
    return read_at(file, 0, start - 8) + (end - start + 24).to_bytes(8, "little") if head[:4] == b"riff" else b""


def _sample_bytes(file: IO[bytes], head: bytes, size: int) -> tuple[int, int] | None:
    """Return where the samples start and their length, in the formats whose header gives that in bytes."""
    match head[:4]:
        case b"RIFF":
            return _chunk(file, size, 12, b"data", "little")
        case b"FORM":
            return _chunk(file, size, 12, b"SSND", "big")
        case b"RF64" | b"BW64":
            found = _chunk(file, size, 12, b"data", "little")
            return found and (found[0], int.from_bytes(head[28:36], "little"))
        case b"riff":  # Wave64, whose chunks have names of 16 bytes and count their own headers
            return _chunk(file, size, 40, b"data", "little", name_bytes=16, width=8, align=8, counted=24)
        case b"caff":
            return _chunk(file, size, 8, b"data", "big", width=8, align=1)
        case b".snd":
            return int.from_bytes(head[4:8]), int.from_bytes(head[8:12])
        case b"NIST":
            text = read_at(file, 0, 1024)
            fields = dict(re.findall(rb"(sample_count|sample_n_bytes|channel_count) -(?:i|s\d) (\d{1,18})", text))
            is_plain = len(fields) == 3 and b"shorten" not in text and head[8:16].strip().isdigit()
            return (int(head[8:16]), math.prod(map(int, fields.values()))) if is_plain else None
        case b"\x1a\x45\xdf\xa3":  # Matroska: the segment's length is as wide as its leading zeros say
            place = head.find(b"\x18\x53\x80\x67", 0, 56) + 4
            width = 9 - head[place].bit_length() if 4 <= place < len(head) else 0
            unknown = 2 ** (7 * width) - 1
            length = int.from_bytes(head[place : place + width]) & unknown
            return None if length == unknown else (place + width, length)
    return None


def _chunk(
    file: IO[bytes],
    size: int,
    position: int,
    wanted: bytes,
    order: Literal["little", "big"],
    *,
    name_bytes: int = 4,
    width: int = 4,
    align: int = 2,
    counted: int = 0,
) -> tuple[int, int] | None:
    """Return where the content of the `wanted` chunk starts, and its stated length."""
    for _ in range(_MAX_CHUNKS):
        if position + name_bytes + width > size:
            break
        header = read_at(file, position, name_bytes + width)
        position, length = position + len(header), max(int.from_bytes(header[name_bytes:], order) - counted, 0)
        if header.startswith(wanted):
            return position, length
        position += length + -length % align
    return None


def _end_of_last_page(file: IO[bytes], serial: bytes, end: int) -> int:
    for reach in (_LARGEST_OGG_PAGE, _MAX_PADDING):
        tail = read_at(file, end - reach, min(end, reach))
        place = tail.rfind(b"OggS\0")
        if place >= 0:
            page = tail[place:]
            _refuse_missing(27 - len(page))
            if page[14:18] != serial:
                break
            after = len(page) - 27 - page[26] - sum(page[27 : 27 + page[26]])
            # A recorded stream has no page that is marked as the last, but then nothing follows its pages either.
            _refuse_missing(1 if after > 0 and not page[5] & 4 else -after)
            return end - after
    return end


def _boxes_are_whole(file: IO[bytes], end: int) -> bool:
    """Return whether an MP4 file is whole, even if a recorder that paused states more seconds than it holds."""
    position = 0
    for _ in range(_MAX_CHUNKS):
        box = read_at(file, position, 16)
        length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        position += length
        if length < 8 or position >= end:
            break
    return position == end


def _flac_seconds(head: bytes) -> float:
    fields = int.from_bytes(head[18:26])
    channels, bits, samples = (fields >> 41 & 7) + 1, (fields >> 36 & 31) + 1, fields & 2**36 - 1
    # An encoder between two pipes passes on the placeholder of the WAV that it reads, and writes no MD5.
    streamed = not any(head[26:42]) and _is_placeholder(samples * channels * math.ceil(bits / 8))
    return 0.0 if streamed or not samples or samples == 2**36 - 1 else math.inf


def _mp3_seconds(head: bytes) -> float:
    """Return the duration by the count of frames that an encoder leaves in the first one."""
    if len(head) < 64 or head[0] != 0xFF or head[1] & 0xE6 != 0xE2 or head[2] & 0x0C == 0x0C:
        return 0.0
    divisor = {3: 1, 2: 2}.get(head[1] >> 3 & 3, 4)  # MPEG 1, 2 and 2.5
    rate = (44_100, 48_000, 32_000)[head[2] >> 2 & 3] / divisor
    frame = 1152 if divisor == 1 else 576  # samples
    count = re.search(rb"(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f](.{4})|VBRI.{10}(.{4})", head, re.DOTALL)
    frames = int.from_bytes(count[1] or count[2]) if count else 0
    return 0.0 if frames >= 2**31 - 1 else max((frames - 1) * frame - _MP3_DELAY, 0) / rate
