"""Decoding and writing audio."""

import io
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import av
import numpy as np

from polycorpus.errors import BadRecord
from polycorpus.media.audio_frames import to_float
from polycorpus.media.audio_headers import float_wav_samples, plain_wav_samples
from polycorpus.media.audio_tags import read_at
from polycorpus.media.audio_track import EMPTY, UNCOUNTED_SAMPLES, Waveform, checked, open_track
from polycorpus.media.audio_track import MAX_RATE as MAX_RATE
from polycorpus.media.audio_track import MIN_RATE as MIN_RATE
from polycorpus.media.read_errors import read_failure

AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac"),
    *(".aif", ".aiff", ".au", ".caf", ".sph", ".w64", ".webm", ".mka", ".wma", ".amr"),
)
MAX_SAMPLES = 2**28  # held at once, over all channels: 1 GiB
_SAMPLES_A_SECOND = 96_000  # are allowed beyond that for each second that the caller asks for: stereo at 48 kHz


class LazyAudio(NamedTuple):
    """A builder's cell for audio that is too long to hold decoded."""

    decode: Callable[[float | None], Waveform]  # up to so many seconds


def decode_audio(
    file: IO[bytes],
    *,
    start: float = 0.0,
    end: float | None = None,
    may_end_early: bool = False,
    max_duration: float | None = None,
) -> Waveform:
    """Return the samples from `start` to `end` seconds, at the file's own rate. Nothing else is decoded.

    Raises `BadRecord` for a file that is empty, cut off or not audio, for more than `max_duration` seconds, and
    for a file that ends before `end`, unless `may_end_early`.
    """
    limit = max(MAX_SAMPLES, _SAMPLES_A_SECOND * (max_duration or (end or 0) - start))
    if not start and end is None:
        plain = _plain_wav(file, max_duration)
        if plain:
            return plain
    read = partial(_pieces, file, start, end, may_end_early, max_duration, limit)
    held: list[np.ndarray] = []  # a long file is counted first, and then decoded again into one array
    count, channels, rate = 0, 1, 1
    for piece in read():
        held.append(piece.samples)
        count, channels, rate = count + piece.samples.size, len(piece.samples), piece.rate
        if count > UNCOUNTED_SAMPLES:
            held.clear()
    if not count:
        raise BadRecord(*EMPTY)
    if held:
        return checked(np.concatenate(held, axis=1), rate)
    whole, position = np.empty((channels, count // channels), np.float32), 0
    for samples, _ in read():
        whole[:, position : position + samples.shape[1]] = samples
        position += samples.shape[1]
    return checked(whole[:, :position], rate)


def _plain_wav(file: IO[bytes], max_duration: float | None) -> Waveform | None:
    """Read a plain WAV clip, several times sooner than FFmpeg opens it. Return None for any other file."""
    whole_numbers = plain_wav_samples(file)
    rate, start, count = whole_numbers or float_wav_samples(file) or (0, 0, 0)
    if not MIN_RATE <= rate <= MAX_RATE or count > min(UNCOUNTED_SAMPLES, rate * (max_duration or math.inf)):
        return None
    size = count * (2 if whole_numbers else 4)
    content = read_at(file, start, size)
    if len(content) != size:
        return None
    if not whole_numbers:
        return checked(np.frombuffer(content, "<f4")[None].astype(np.float32), rate)
    return Waveform(np.multiply(np.frombuffer(content, "<i2")[None], np.float32(2**-15)), rate)


def measure_audio(file: IO[bytes], *, max_duration: float | None = None) -> float:
    """Return the seconds that `decode_audio` would give, with its checks, holding one frame at a time."""
    count, rate = 0, 1
    for piece in _pieces(file, 0.0, None, False, max_duration, math.inf):
        count, rate = count + checked(*piece).samples.shape[1], piece.rate
    if not count:
        raise BadRecord(*EMPTY)
    return count / rate


def audio_seconds(file: IO[bytes], max_duration: float) -> float:
    """Return the duration: by the header where that is true, which is quick; else as `measure_audio`."""
    with open_track(file) as track:
        seconds = track.stated
        if track.stream.codec_context.name.startswith("pcm_"):
            seconds = float((track.stream.duration or 0) * track.stream.time_base)
        if seconds:
            return seconds
    return measure_audio(file, max_duration=max_duration)


def _pieces(
    file: IO[bytes], start: float, end: float | None, may_end_early: bool, max_duration: float | None, limit: float
) -> Iterator[Waveform]:
    with open_track(file) as track:
        yield from track.pieces(start, end, may_end_early, max_duration, limit)


def read_audio(cell: Any, *, end: float | None = None) -> Waveform:
    """Return a row's audio, as `samples` (float32 [channels, time]) and their `rate`. Raises `BadRecord`.

    Args:
        cell: A path, bytes, `{bytes, path}`, `{array, sampling_rate}`, a torchcodec decoder, or what a builder gives.
        end: A file is decoded only up to so many seconds.
    """
    if isinstance(cell, LazyAudio):
        return cell.decode(end)
    if isinstance(cell, Waveform):
        return cell
    if hasattr(cell, "get_all_samples"):
        decoded = cell.get_all_samples()
        return checked(decoded.data.numpy(), decoded.sample_rate)
    if not isinstance(cell, Mapping):
        cell = {"bytes" if isinstance(cell, bytes) else "path": cell}
    if cell.get("array") is not None:
        if not cell.get("sampling_rate"):
            raise BadRecord("audio without a rate", "give `sampling_rate` beside `array`")
        samples = np.asarray(cell["array"])
        return checked(np.atleast_2d(to_float(samples)), int(cell["sampling_rate"]))
    with _opened(cell) as file:
        return decode_audio(file, end=end, may_end_early=True)


def read_audio_pieces(cell: Any) -> Iterator[Waveform]:
    """Yield a row's audio a stretch at a time, so that a file of any length fits in memory. Raises `BadRecord`."""
    if not isinstance(cell, Mapping) or cell.get("array") is not None:
        yield read_audio(cell)
        return
    with _opened(cell) as file:
        clip = _plain_wav(file, None)
        pieces = [clip] if clip else _pieces(file, 0.0, None, True, None, math.inf)
        is_empty = True
        for piece in pieces:
            if piece.samples.size:
                is_empty = False
                yield checked(*piece)
        if is_empty:
            raise BadRecord(*EMPTY)


@contextmanager
def _opened(cell: Mapping[str, Any]) -> Iterator[IO[bytes]]:
    """Open a cell's bytes or its file. A fault in reading it is laid to its name."""
    name = str(cell.get("path") or "")
    try:
        with io.BytesIO(cell["bytes"]) if cell.get("bytes") is not None else open(name, "rb") as file:
            yield file
    except OSError as error:
        raise read_failure(error, name) from error
    except BadRecord as error:
        raise error.at(name) from error


def encode_wav(waveform: Waveform) -> bytes:
    """Return a WAV file that decodes to exactly these samples: 16-bit where that is lossless, else float."""
    interleaved = np.ascontiguousarray(waveform.samples.T).reshape(1, -1)
    narrow = (interleaved * 32768).clip(-32768, 32767).astype(np.int16)
    lossless = np.array_equal(to_float(narrow), interleaved)
    samples, sample_format, codec = (narrow, "s16", "pcm_s16le") if lossless else (interleaved, "flt", "pcm_f32le")
    layout = f"{len(waveform.samples)}c"
    frame = av.AudioFrame.from_ndarray(samples, format=sample_format, layout=layout)
    frame.sample_rate = waveform.rate
    buffer = io.BytesIO()
    with av.open(buffer, mode="w", format="wav", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream(codec, rate=waveform.rate, layout=layout)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()
