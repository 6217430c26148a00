"""The sound in an open file, a stretch at a time, with the checks of its length."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np

from polycorpus.errors import BadRecord
from polycorpus.media.audio_frames import decode_from, open_container, seeks_to
from polycorpus.media.audio_headers import Extent, read_extent

_END_TOLERANCE = 0.1  # seconds by which a stated end may overshoot: manifests round, and encoders pad
_NEAR = 1.0  # seconds that are quicker to decode than to seek over
PAST_THE_END = "segment past the end of the audio"
EMPTY = ("empty audio", "it holds no samples")
MIN_RATE, MAX_RATE = 1_000, 768_000
UNCOUNTED_SAMPLES = 2**26  # held before it is known how many follow


class Waveform(NamedTuple):
    samples: np.ndarray  # float32 [channels, time]
    rate: int

    @property
    def duration(self) -> float:
        return self.samples.shape[1] / self.rate

    def mono(self) -> "Waveform":
        return self if len(self.samples) == 1 else Waveform(self.samples.mean(axis=0, keepdims=True), self.rate)


@contextmanager
def open_track(file: IO[bytes]) -> Iterator["Track"]:
    extent = read_extent(file)
    with open_container(file, extent) as container:
        yield Track(container, extent)


class Track:
    """The sound in an open file. A segment that begins shortly after the last one is reached by decoding on."""

    def __init__(self, container: Any, extent: Extent) -> None:
        self.container = container
        self.stream: Any = next(iter(container.streams.audio), None)
        if self.stream is None or self.stream.codec_context is None:
            raise BadRecord("unreadable audio", "the file has no audio track that FFmpeg decodes")
        self.rate, self.channels = self.stream.codec_context.sample_rate, self.stream.codec_context.channels
        if not MIN_RATE <= self.rate <= MAX_RATE:
            raise BadRecord("unreadable audio", f"the file claims {self.rate} samples a second")
        self.stated = min(float((self.stream.duration or 0) * self.stream.time_base), extent.seconds)
        self.ended = False
        self._frames: Iterator[tuple[int, np.ndarray]] = iter(())
        self._last: tuple[int, np.ndarray] | None = None  # the next segment may begin inside this frame

    def can_reach(self, start: float) -> bool:
        """Return whether this track can decode from `start`. A decoder drops its delay only when it is new."""
        return self._last is None or self._is_near(start) or seeks_to(start)

    def pieces(
        self, start: float, end: float | None, may_end_early: bool, max_duration: float | None, limit: float
    ) -> Iterator[Waveform]:
        """Yield the frames from `start` to `end` seconds. `limit` is the most samples allowed, over all channels."""
        rate, channels, stated = self.rate, self.channels, self.stated

        def check_length(seconds: float) -> None:
            if max_duration is not None and seconds > max_duration:
                raise BadRecord("audio too long", f"over the limit of {max_duration:g} s; cut it into parts")
            if seconds * rate * channels > limit:
                detail = f"{channels} channels at {rate:,} Hz give over the limit of {limit:,.0f} samples"
                raise BadRecord("audio too large", f"{detail}; cut it into parts, mix it down or resample it")

        check_length(min(stated, end or stated) - start - 1)  # less a second, as encoders pad
        first = round(start * rate)
        last = None if end is None else round(end * rate)
        again = [self._last] if self._last and self._is_near(start) else []
        if not again:
            self._frames = decode_from(self.container, self.stream, start)
        reached = 0
        for position, piece in chain(again, self._frames):
            self._last = position, piece
            reached = position + piece.shape[1]
            if reached > first:
                stop = None if last is None else max(last - position, 0)
                yield Waveform(piece[:, max(first - position, 0) : stop], rate)
            check_length((min(reached, last or reached) - first) / rate)
            if last is not None and reached >= last:
                return
        self.ended = True
        padding = 0 if self.container.format.name == "flac" else _END_TOLERANCE
        if first < reached < round((stated - padding) * rate):
            raise BadRecord("truncated audio", f"{reached / rate:.2f} s of the {stated:.2f} s in its header")
        overshoots = end is not None and not may_end_early and reached / rate < end - _END_TOLERANCE
        if overshoots or (start and reached <= first):
            raise past_the_end(start, end)

    def segment(self, start: float, end: float, max_duration: float) -> Waveform:
        pieces = [piece.samples for piece in self.pieces(start, end, False, max_duration, UNCOUNTED_SAMPLES)]
        return checked(np.concatenate(pieces, axis=1) if pieces else np.empty(0), self.rate)

    def holds(self, seconds: float) -> bool:
        """Return whether a `segment` may be so long."""
        return seconds * self.rate * self.channels < UNCOUNTED_SAMPLES

    def _is_near(self, start: float) -> bool:
        return self._last is not None and 0 <= round(start * self.rate) - self._last[0] <= _NEAR * self.rate


def past_the_end(start: float, end: float | None) -> BadRecord:
    return BadRecord(PAST_THE_END, f"start={start:g} s, end={end} s")


def checked(samples: np.ndarray, rate: int) -> Waveform:
    if not samples.size:
        raise BadRecord(*EMPTY)
    if not np.isfinite(samples).all():
        raise BadRecord("unreadable audio", "it holds NaN or infinite samples")
    return Waveform(samples, rate)
