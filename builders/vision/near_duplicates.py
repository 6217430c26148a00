"""Telling the same picture at another size, in another format or of another quality."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import xxhash
from PIL import Image

from polycorpus.builders.engine.near.sketches import TOKENS, Sketch, mixed, number_of
from polycorpus.builders.vision.example import Example, MediaReference
from polycorpus.builders.vision.media import MediaReader
from polycorpus.digest import digest, digest_bytes

_SIDE = 32  # of the grey thumbnail; its colours are kept at half of that
_GREYS = _SIDE**2
_FLAT = 1.5  # grey levels: where a thumbnail varies less, only the very same pixels match
_WAVES = 12  # a token's bits are signs of sums of the lowest waves, so many each way
_BITS = np.linspace(18, 48, TOKENS).astype(np.uint64)  # short tokens survive damage; long ones part look-alikes
_PLAIN_GAP, _SPOT_GAP = 11, 36  # levels by which one spot may differ: on a plain background, and anywhere
_EDGE_NOISE, _EDGE_ERROR = 0.9, 0.3  # in levels, and as a share of the edges' strength
_REMEMBERED = 2**16


class PictureSketcher:
    def __init__(self, media: MediaReader) -> None:
        self.media = media
        self._known: dict[str, Sketch] = {}  # many conversations share a picture

    def sketches(self, place: str, example: Example) -> Iterator[Sketch]:
        says = number_of(digest(example.conversations, example.tools, example.pair))
        if not example.media:
            yield Sketch(place, says, says=says)
        for reference in example.images:
            yield self._remembered(reference, self._picture)._replace(name=reference.name or place, says=says)
        for reference in example.videos:
            yield self._remembered(reference, self._video)._replace(name=reference.name or place, says=says)

    def _remembered(self, reference: MediaReference, sketch: Callable[[MediaReference], Sketch]) -> Sketch:
        key = reference.file.path if reference.file else reference.key
        if key not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[key] = sketch(reference)
        return self._known[key]

    def _picture(self, reference: MediaReference) -> Sketch:
        return picture_sketch(self.media.picture(reference, for_pixels=True).rgb)

    def _video(self, reference: MediaReference) -> Sketch:
        """Return a sketch that only the same bytes match."""
        content = xxhash.xxh3_128(reference.content or b"")
        file = self.media.file(reference)
        if file:
            with file.open() as stream:
                while block := stream.read(2**20):
                    content.update(block)
        return Sketch("", number_of(content.hexdigest()))


def picture_sketch(image: Image.Image) -> Sketch:
    """Return a thumbnail to compare, and tokens that similar pictures share."""
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=4).convert("YCbCr")
    grey = np.asarray(small)[..., 0]
    if grey.std() < _FLAT:
        is_blank = np.ptp(np.asarray(image), axis=(0, 1)).max() <= _SPOT_GAP
        return Sketch("", 0 if is_blank else number_of(digest_bytes(image.tobytes())))
    detail = grey.tobytes() + np.asarray(small.reduce(2))[..., 1:].tobytes()
    waves, planes = _projections()
    signs = planes @ (waves @ grey.astype(np.int64) @ waves.T).ravel() > 0  # [TOKENS, 64]
    bits = np.packbits(signs, axis=1).view("<u8")[:, 0] >> (np.uint64(64) - _BITS)
    tokens = mixed(bits << np.uint64(8) | np.arange(TOKENS, dtype=np.uint64)).astype(np.uint32)
    return Sketch("", number_of(digest_bytes(detail)), tokens.tobytes(), detail, worth=image.width * image.height)


def compare_pictures(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return which pairs are near: no spot differs much, and the edges agree, which tells pages of text apart."""
    near = np.zeros((len(ours), TOKENS), bool)
    close = np.flatnonzero(np.abs(ours.astype(np.int16) - theirs).max(1) <= _SPOT_GAP)
    first, second = (_edges(_planes(each[close])[0]) for each in (ours, theirs))
    close = close[_rms(first - second) <= _EDGE_NOISE + _EDGE_ERROR * np.minimum(_rms(first), _rms(second))]
    near[close] = True
    for first, second in zip(_planes(ours[close]), _planes(theirs[close]), strict=True):
        # Resizing moves edges a little, but puts nothing on a plain background.
        allowed = _PLAIN_GAP + _EDGE_ERROR * np.minimum(_contrast(first), _contrast(second))
        near[close[(np.abs(first - second) > allowed).any((1, 2))]] = False
    return near


def _planes(details: np.ndarray) -> list[np.ndarray]:
    """Return the grey plane and the two colour planes, each [pictures, side, side]."""
    greys, colours = details[:, :_GREYS].reshape(-1, _SIDE, _SIDE), details[:, _GREYS:]
    blues, reds = (colours[:, first::2].reshape(-1, _SIDE // 2, _SIDE // 2) for first in (0, 1))
    return [plane.astype(np.int32) for plane in (greys, blues, reds)]


def _edges(greys: np.ndarray) -> np.ndarray:
    return np.hstack([np.diff(greys, axis=axis).reshape(len(greys), _GREYS - _SIDE) for axis in (1, 2)])


def _contrast(planes: np.ndarray) -> np.ndarray:
    """Return the range of the levels around each spot."""
    padded, side = np.pad(planes, ((0, 0), (1, 1), (1, 1)), "edge"), planes.shape[1]
    return np.ptp([padded[:, y : y + side, x : x + side] for y in range(3) for x in range(3)], axis=0)


def _rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt((values**2).mean(1))


@cache
def _projections() -> tuple[np.ndarray, np.ndarray]:
    """Return the waves and the hyperplanes, as whole numbers that are the same on every machine and release."""
    steps = np.arange(_WAVES)
    waves = np.rint(64 * np.cos(np.pi * np.outer(steps, np.arange(_SIDE) + 0.5) / _SIDE)).astype(np.int64)
    weights = np.add.outer(steps, steps).ravel()  # photos' waves weaken as they shorten; the mean gets none
    noise = mixed(np.arange(1, TOKENS * 64 * _WAVES**2 + 1, dtype=np.uint64)) % np.uint64(255)
    return waves, (noise.astype(np.int64).reshape(TOKENS, 64, -1) - 127) * weights
