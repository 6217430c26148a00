"""A file's samples a frame at a time, from PyAV, whose wheel carries FFmpeg."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import av
import numpy as np

from polycorpus.errors import BadRecord
from polycorpus.media.audio_headers import Extent

# FFmpeg picks a demuxer by content, and some (playlists, concat scripts) would open other files or hosts.
_DEMUXERS = "wav,w64,flac,mp3,ogg,mov,aac,aiff,au,caf,nistsphere,matroska,asf,amr"
_SEEK_MARGIN = 0.5  # seconds decoded ahead of a segment, for lossy decoders to settle


class _Source:
    """The audio in a file. It keeps a failure to read, which FFmpeg would take for damage."""

    def __init__(self, file: IO[bytes], extent: Extent) -> None:
        self.file, self.end, self.header, self.position = file, extent.end, extent.header, 0
        self.name = getattr(file, "name", "")  # a suffix helps FFmpeg to tell the format
        self.failure: Exception | None = None

    def read(self, size: int) -> bytes:
        if self.failure or self.position >= self.end:
            return b""
        try:
            self.file.seek(self.position)
            content = self.file.read(min(size, self.end - self.position))
        except Exception as error:  # `open_container` raises it
            self.failure = error
            return b""
        mended = self.header[self.position : self.position + len(content)]
        if mended:
            content = mended + content[len(mended) :]
        self.position += len(content)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self.position, self.end)[whence]
        self.position = self.position if position < 0 else position
        return max(position, -1)

    def tell(self) -> int:
        return self.position


@contextmanager
def open_container(file: IO[bytes], extent: Extent, demuxers: str = _DEMUXERS, medium: str = "audio") -> Iterator[Any]:
    """Open a file in FFmpeg. An error in reading it comes out as it is, whatever FFmpeg or the block made of it."""
    source = _Source(file, extent)
    try:
        with av.open(source, "r", options={"format_whitelist": demuxers}, metadata_errors="ignore") as container:
            yield container
    except av.FFmpegError as error:
        raise BadRecord(f"unreadable {medium}", f"broken, truncated or not {medium} ({error.strerror})") from error
    finally:
        if source.failure:
            raise source.failure


def seeks_to(start: float) -> bool:
    return start > 2 * _SEEK_MARGIN


def decode_from(container: Any, stream: Any, start: float) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each frame's first position and float32 [channels, time], from `start` or a little before."""
    rate, origin = stream.codec_context.sample_rate, stream.start_time or 0
    position: int | None = 0
    if seeks_to(start):
        container.seek(origin + int((start - _SEEK_MARGIN) / stream.time_base), stream=stream)
        position = None
    channels = None
    for frame in _frames(container, stream):
        if position is None:
            position = round((frame.pts - origin) * stream.time_base * rate)
        channels = channels or frame.layout.nb_channels
        if (frame.sample_rate, frame.layout.nb_channels) != (rate, channels):
            raise BadRecord("unreadable audio", "its rate or channel count changes midway; convert it to WAV")
        yield position, _samples(frame, channels)
        position += frame.samples


def _samples(frame: Any, channels: int) -> np.ndarray:
    if channels == 1 and frame.format.name == "fltp":  # lossy speech, where `to_ndarray` costs as much as decoding
        return np.frombuffer(frame.planes[0], np.float32, frame.samples)[None]
    samples = frame.to_ndarray()
    return to_float(samples if frame.format.is_planar else samples.reshape(-1, channels).T)


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    if container.format.name == "flac":
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
    packets = container.demux(stream)
    for packet in packets:
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            # MP3 has no container, so padding and the tags between joined files arrive as if they were frames.
            content = bytes(packet)
            if container.format.name != "mp3" or content.startswith(b"\xff"):
                raise
            if not content.startswith((b"ID3", b"TAG", b"APETAGEX")) and any(later.size for later in packets):
                raise


def to_float(samples: np.ndarray) -> np.ndarray:
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    scale = np.float32(2 ** (8 * samples.itemsize - 1))
    scaled = samples.astype(np.float32) / scale
    return scaled - np.float32(1) if samples.dtype.kind == "u" else scaled
