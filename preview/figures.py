"""What a row can be drawn as. Each figure has a macro of its `macro` name in figures.jinja.

Figures hold plain text and numbers, never markup.
"""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar, NamedTuple

import av
import numpy as np
from PIL import Image

from polycorpus.media.audio import Waveform

PADDING, CONTEXT, TRAINED = range(3)  # the role of a position in a batch
ROLE_NAMES = ("padding", "context", "trained")
ROLE_COLOURS = np.array([(226, 229, 234), (112, 146, 204), (16, 150, 112)], np.uint8)  # as in page.css

PLAYER_SECONDS = 15
_HEAT = np.array([(8, 8, 28), (66, 16, 110), (160, 44, 116), (240, 104, 74), (252, 236, 170)])
_STRIP_WIDTH = 1024
_LOSSLESS_COLUMNS = 256  # a narrower picture is stretched so far that JPEG's blur would show


class Piece(NamedTuple):
    """A stretch of tokens that look alike."""

    text: str
    style: str  # CSS classes


@dataclass
class Tokens:
    macro: ClassVar[str] = "tokens"
    pieces: list[Piece]
    style: str = "prose"


@dataclass
class Pictures:
    macro: ClassVar[str] = "pictures"
    caption: str
    sources: list[str]
    style: str
    axis: Sequence[str] = ()  # labels of equal bands, from the top down


@dataclass
class Player:
    macro: ClassVar[str] = "player"
    caption: str
    source: str


@dataclass
class Text:
    macro: ClassVar[str] = "text"
    caption: str
    body: str


@dataclass
class PianoRoll:
    macro: ClassVar[str] = "piano_roll"
    caption: str
    notes: list[tuple[float, float, int, int]]  # start and length as shares of the width, pitch, voice
    pitches: range
    voices: list[str]


Figure = Tokens | Pictures | Player | Text | PianoRoll


def shortened(count: int, limit: int, pieces_of: Callable[[slice], Iterator[Piece]]) -> list[Piece]:
    """Return the pieces of `count` tokens. Past `limit`, the middle is left out: the end token matters."""
    if count <= limit:
        return list(pieces_of(slice(0, count)))
    head = slice(0, limit - limit // 4)
    tail = slice(count - limit // 4, count)
    return [*pieces_of(head), Piece(f"{count - limit:,} more", "gap"), *pieces_of(tail)]


def runs(keys: Sequence[object] | np.ndarray) -> Iterator[slice]:
    """Yield the stretches of equal neighbours.

    >>> [(run.start, run.stop) for run in runs("aab")]
    [(0, 2), (2, 3)]
    """
    start = 0
    for _, group in groupby(keys):
        stop = start + sum(1 for _ in group)
        yield slice(start, stop)
        start = stop


def evenly(count: int, limit: int) -> np.ndarray:
    """Return at most `limit` of `count` positions, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(np.intp)


def image_uri(pixels: np.ndarray | Image.Image, *, lossy: bool = False) -> str:
    """Return a data URI of a picture, or of uint8 `[H, W, 3]`."""
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG" if lossy else "PNG", quality=85)
    return _uri("image/jpeg" if lossy else "image/png", buffer)


def strip_uri(roles: np.ndarray) -> str:
    """Return a data URI of a strip that shows each position's role by its colour."""
    return image_uri(ROLE_COLOURS[roles[evenly(len(roles), _STRIP_WIDTH)]][None])


def heat_uri(values: np.ndarray, padded: np.ndarray) -> str:
    """Return a data URI of a heat map. `values [H, W]` run from 0 to 1, and `padded [W]` marks the padding."""
    stops = np.linspace(0, 1, len(_HEAT))
    pixels = np.stack([np.interp(np.nan_to_num(values), stops, channel) for channel in _HEAT.T], -1).astype(np.uint8)
    pixels[:, padded] = ROLE_COLOURS[PADDING]
    return image_uri(pixels, lossy=len(padded) > _LOSSLESS_COLUMNS)


def player(waveform: Waveform, caption: str, whole_seconds: float = 0.0) -> Player:
    """Return a player for the start of the audio, as MP3. `whole_seconds` is for audio that was cut already."""
    samples = np.nan_to_num(waveform.samples[:2, : PLAYER_SECONDS * waveform.rate])
    samples = np.ascontiguousarray(samples / max(1.0, float(np.abs(samples).max())), np.float32)
    layout = "mono" if len(samples) == 1 else "stereo"
    buffer = io.BytesIO()
    frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout=layout)
    frame.sample_rate = waveform.rate
    with av.open(buffer, mode="w", format="mp3", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libmp3lame", rate=24_000 if waveform.rate <= 24_000 else 44_100, layout=layout)
        stream.bit_rate = 48_000 * len(samples)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    played = samples.shape[1] / waveform.rate
    whole = max(whole_seconds, waveform.duration)
    length = f"{played:.1f} s" if whole - played < 0.05 else f"the first {played:.1f} s of {whole:.1f} s"
    return Player(f"{caption}, {length}", _uri("audio/mpeg", buffer))


def _uri(media_type: str, buffer: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
