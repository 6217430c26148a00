"""Decoding chosen frames of a video with PyAV, upright and in RGB."""

import io
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from polycorpus.errors import BadRecord
from polycorpus.media.audio_frames import open_container
from polycorpus.media.audio_headers import Extent
from polycorpus.media.image import embedded_bytes, named_path
from polycorpus.media.read_errors import read_failure

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".flv", ".wmv", ".ogv", ".3gp")
MAX_FRAME_PIXELS = 7680 * 4320
# FFmpeg picks a demuxer by content, and some (playlists, concat scripts) would open other files or hosts.
_DEMUXERS = "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,gif"
_INDEXED = ("mov", "matroska")  # they give each frame its time, and seek exactly
_END_TOLERANCE = 0.5  # seconds by which a stated duration may overshoot


@dataclass(frozen=True)
class Video:
    """A video whose packets are all there. Frames are counted at its mean rate, `fps`, even if the true rate varies."""

    source: bytes | str  # the file, or its local path
    size: tuple[int, int]  # width and height, upright
    count: int  # of frames
    fps: float
    ticks: Sequence[int]  # each frame's time, in order; none where the container does not tell them
    keyframes: Sequence[int]  # their ticks

    @property
    def duration(self) -> float:
        return self.count / self.fps

    def spread(self, count: int) -> list[int]:
        """Return the numbers of so many frames, evenly from the first to the last. A short video repeats some."""
        return np.linspace(0, self.count - 1, count).round().astype(int).tolist()

    def frames(self, numbers: Sequence[int]) -> np.ndarray:
        """Return uint8 `[frames, H, W, 3]`, for numbers that do not fall. Raises `BadRecord`."""
        frames = np.empty((len(numbers), self.size[1], self.size[0], 3), np.uint8)
        # A frame's own scaler is shared and keeps threads, which a forked worker waits for forever.
        scaler = VideoReformatter()
        with _opened(self.source) as (container, stream):
            decoded, reached, frame = container.decode(stream), -np.inf, None
            for place, number in enumerate(numbers):
                wanted = self._tick(number) if self.ticks else number
                before = bisect_right(self.keyframes, wanted)
                if before > 1 and self.keyframes[before - 1] > reached:
                    container.seek(self.keyframes[before - 1], stream=stream)
                    decoded = container.decode(stream)
                while reached < wanted:
                    frame = next(decoded, None)
                    if frame is None or frame.is_corrupt:
                        raise BadRecord("unreadable video", f"frame {number} of {self.count} cannot be decoded")
                    reached = frame.pts if self.ticks else max(reached, -1) + 1
                frames[place] = _upright(frame, self.size, scaler)
        return frames

    def _tick(self, number: int) -> int:
        """Return the tick of the frame that is on show at that time, or about to be: containers round their times."""
        step = (self.ticks[-1] - self.ticks[0]) / max(self.count - 1, 1)
        now = self.ticks[0] + number * step
        place = bisect_right(self.ticks, now) - 1
        shown, coming = self.ticks[place], self.ticks[min(place + 1, self.count - 1)]
        return coming if coming - now < min(now - shown, step / 2) else shown


def read_video(cell: Any) -> Video:
    """Check a file without holding it in memory: all its packets are read, and its first frame is decoded.

    Args:
        cell: A local path, bytes, `{bytes, path}`, a data URL, or a `Video`.

    Raises:
        BadRecord: It is missing, cut off, too large or no video.
    """
    if isinstance(cell, Video):
        return cell
    source: bytes | str | None = embedded_bytes(cell)
    if source is None:
        try:
            source = named_path(cell).removeprefix("file://")
        except BadRecord as error:
            raise BadRecord("missing video", error.detail) from None
        if source.lower().startswith(("http://", "https://")):
            raise BadRecord("URL not fetched", "load the rows with ./builders/vision and allow_urls=True")
    with _opened(source) as (container, stream):
        first = next(container.decode(stream), None)
        if first is None:
            raise BadRecord("unreadable video", "it has no frame that can be decoded")
        size = (first.height, first.width) if first.rotation % 180 else (first.width, first.height)
    with _opened(source) as (container, stream):
        packets = _packets(container, stream)
        fps, ticks, keyframes = float(stream.guessed_rate or stream.average_rate or 0), [], []
        if container.format.name.startswith(_INDEXED) and all(tick is not None for tick, _ in packets):
            ticks, keyframes = sorted(tick for tick, _ in packets), sorted(tick for tick, is_key in packets if is_key)
            seconds = float((ticks[-1] - ticks[0]) * stream.time_base)
            if seconds and abs(seconds * fps - (len(ticks) - 1)) > 0.5:  # the stated rate is not the mean one
                fps = (len(ticks) - 1) / seconds
        if not fps:
            raise BadRecord("unreadable video", "it does not tell its frame rate")
    return Video(source, size, len(packets), fps, ticks, keyframes)


@contextmanager
def _opened(source: bytes | str) -> Iterator[tuple[Any, Any]]:
    """Open the container and its video stream. FFmpeg never gets a path, which it could take for a URL."""
    name = source if isinstance(source, str) else ""
    try:
        with (
            open(source, "rb") if isinstance(source, str) else io.BytesIO(source) as file,
            open_container(file, Extent(file.seek(0, io.SEEK_END)), _DEMUXERS, "video") as container,
        ):
            cover = av.stream.Disposition.attached_pic
            stream = next((each for each in container.streams.video if not each.disposition & cover), None)
            if stream is None or stream.codec_context is None:
                raise BadRecord("unreadable video", "the file has no video track that can be decoded")
            if stream.width * stream.height > MAX_FRAME_PIXELS:
                raise BadRecord("video too large", f"{stream.width} x {stream.height}, over 8K; scale it down")
            stream.thread_count = 1  # builds and loaders have their own workers
            yield container, stream
    except OSError as error:
        raise read_failure(error, name) from error
    except BadRecord as error:
        raise error.at(name) from error


def _packets(container: Any, stream: Any) -> list[tuple[Any, bool]]:
    """Return the time of each frame, and whether it is a keyframe."""
    packets, seen, end = [], 0, 0.0
    for packet in container.demux():
        if not packet.size:
            continue
        tick = packet.dts if packet.pts is None else packet.pts
        if tick is not None:
            end = max(end, float((tick + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            if packet.is_corrupt:
                raise BadRecord("truncated video", f"frame {seen} is incomplete")
            seen += 1
            if not packet.is_discard:  # an edit list hides these
                packets.append((packet.pts, packet.is_keyframe))
    stated = (container.duration or 0) / av.time_base
    if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file; its header counts ticks
        stated = float(stream.frames * stream.time_base)
    if seen != stream.frames and end < stated - _END_TOLERANCE:
        raise BadRecord("truncated video", f"{end:.2f} s of the {stated:.2f} s in its header")
    return packets


def _upright(frame: Any, size: tuple[int, int], scaler: VideoReformatter) -> np.ndarray:
    """Return a frame's pixels upright. A phone stores its frames as the sensor lies, with the angle to turn them by."""
    turns = round(frame.rotation / 90)
    width, height = size[::-1] if turns % 2 else size
    return np.rot90(scaler.reformat(frame, width, height, "rgb24", threads=1).to_ndarray(), turns)
