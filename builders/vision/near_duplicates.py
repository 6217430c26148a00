"""Telling the same picture in another file, and a near one at another size, in another format or of another quality."""

import struct
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from PIL import Image

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.near.sketches import (
    TOKENS,
    Deduplicator,
    PlainRows,
    Sketch,
    as_dicts,
    content_hash,
    mixed,
    number_of,
    stream_hash,
)
from polycorpus.builders.vision.example import Example, MediaReference
from polycorpus.builders.vision.media import MediaReader
from polycorpus.digest import digest
from polycorpus.media.image import THUMBNAIL_SIDE, Picture, decode_image, embedded_bytes, read_picture, thumbnail
from polycorpus.media.read_errors import read_failure
from polycorpus.rows.vision import Message
from polycorpus.rows.vision.pages import NamedPage

_SIDE = THUMBNAIL_SIDE  # of the grey thumbnail; its colours are kept at half of that
_GREYS = _SIDE**2
_FLAT = 1.5  # grey levels: where a thumbnail varies less, only the very same pixels match
_NEVER_FLAT = 68  # levels between two spots, which by themselves give more variation than that
_WAVES = 12  # a token's bits are signs of sums of the lowest waves, so many each way
_BITS = np.linspace(18, 48, TOKENS).astype(int)  # short tokens survive damage; long ones part look-alikes
_FIRST_BITS = np.cumsum(_BITS) - _BITS
_BIT_VALUES = np.array([1 << bit for count in _BITS.tolist() for bit in range(count)], np.uint64)
_PLAIN_GAP, _SPOT_GAP = 11, 36  # levels by which one spot may differ: on a plain background, and anywhere
_EDGE_NOISE, _EDGE_ERROR = 0.9, 0.3  # in levels, and as a share of the edges' strength
# Two plain drawings of one size and format were not resized, so a copy differs only by what the encoder lost.
_LOSSLESS, _JPEG, _OTHER = 1, 2, 0
_ENCODER_GAPS = np.array([255, 2, 4])  # in levels, by format
_FORM = struct.Struct("<iii")  # a picture's format, width and height, which follow its thumbnail
_TRIMMED = 0.04  # the share by which sizes vary where a program trims its margins
_SMALLEST_DRAWING = 4 * _SIDE  # in a smaller JPEG, the encoder's errors do not average out
_STAMP_SPOTS = 6  # so many spots may differ in a copy, where a cursor or a small mark lies
_PLAIN_SHARE = 0.4  # of a drawing's edges, at least so many are none
_REMEMBERED = 2**16
_JPEG_START = b"\xff\xd8"
_PNG_START, _PNG_COLOUR_TYPE, _PNG_PALETTE = b"\x89PNG", 25, 3  # the second is a place in the file
_JPEG_METADATA = {*range(0xE0, 0xF0), 0xFE}  # the markers of application segments and comments
_CONVERSATIONS = ("messages", "prompt", "chosen", "rejected")


def record_deduplicator(media: MediaReader, *, near: bool, drop: bool) -> Deduplicator:
    """Return the deduplicator of a build, which sketches each picture as `media` checks it."""
    sketcher = _RecordSketcher(media, near, drop)
    media.observer, media.with_preview = sketcher.observe, near
    return Deduplicator(sketcher.sketches, compare_pictures if near else None, tokenize=picture_tokens)


def row_deduplicator(near: bool) -> Deduplicator:
    return Deduplicator(partial(_row_sketches, near=near), compare_pictures if near else None, tokenize=picture_tokens)


class _RecordSketcher:
    def __init__(self, media: MediaReader, near: bool, drop: bool) -> None:
        self.media, self.near, self.drop = media, near, drop
        self._known: dict[tuple[str, object], list[Sketch]] = {}  # many conversations share a picture

    def observe(self, reference: MediaReference, page: NamedPage | None, pictures: list[Picture]) -> None:
        key = _location(reference), page
        if key not in self._known:
            self._remember(key, [picture_sketch(picture, self.near) for picture in pictures])

    def sketches(self, record: Record[Example], rows: PlainRows) -> Iterator[Sketch]:
        example, says = record.content, 0
        if self.drop or not example.media:
            says = number_of(digest(example.conversations, example.tools, example.pairs))
        if not example.media:
            yield Sketch(record.place, content=says, exact=says, says=says)
            return
        asks = _questions_hash(example.conversations[0])
        for number, reference in enumerate(example.media):
            key = _location(reference), example.page
            if key not in self._known and number < len(example.images):
                self.media.pages(reference, example.page)  # it was forgotten, and is observed again
            elif key not in self._known:
                self._remember(key, [self._video(reference)])
            name, file = reference.name or record.place, number_of(reference.identity)
            for each in self._known[key]:
                yield Sketch(name, each.tokens, each.content, each.exact, file, asks, says, each.worth)

    def _remember(self, key: tuple[str, object], sketches: list[Sketch]) -> None:
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[key] = sketches

    def _video(self, reference: MediaReference) -> Sketch:
        file = self.media.file(reference)
        if file is None:
            return _video_sketch(content_hash(reference.content or b""))
        with file.open() as stream:
            return _video_sketch(stream_hash(stream))


def _location(reference: MediaReference) -> str:
    return reference.file.path if reference.file else reference.key


def _row_sketches(record: Record, rows: PlainRows, *, near: bool) -> Iterator[Sketch]:
    """Yield the sketches of stored rows. Their pictures have no names, so the same content counts as one file."""
    for row in as_dicts(rows):
        sketches = [picture_sketch(_stored_picture(cell), near) for cell in row.get("images") or ()]
        sketches += map(_stored_video, row.get("videos") or ())
        asks = _questions_hash(row.get("messages") or row.get("prompt") or [])
        yield from (each._replace(name=record.source, file=each.content, asks=asks) for each in sketches)
        texts = [_texts(row[name]) for name in _CONVERSATIONS if row.get(name)]
        if texts and not sketches:
            yield Sketch(record.source, content=number_of(digest(texts)))


def _stored_picture(cell: Any) -> Picture:
    content = embedded_bytes(cell)
    return read_picture(cell) if content is None else Picture((0, 0), content)  # decoded only if need be


def _stored_video(cell: Mapping[str, Any]) -> Sketch:
    if cell.get("bytes"):
        return _video_sketch(content_hash(cell["bytes"]))
    try:
        with open(cell["path"], "rb") as stream:
            return _video_sketch(stream_hash(stream))
    except OSError as error:
        raise read_failure(error, cell["path"]) from error


def _video_sketch(content: int) -> Sketch:
    return Sketch("", content=content, exact=content)


def _texts(messages: list[Message]) -> list[str]:
    parts = (part for message in messages for part in message["content"] or ())
    return [part.get("text") or "" if isinstance(part, Mapping) else part for part in parts]


def _questions_hash(messages: list[Message]) -> int:
    """Return a hash of what the user says, whatever its letter case and spacing."""
    text = "".join(_texts([message for message in messages if message["role"] == "user"]))
    return number_of("".join(text.casefold().split()))


def picture_sketch(picture: Picture, near: bool) -> Sketch:
    """Return a hash of the picture without its metadata. If `near`, add a thumbnail, also in place of the tokens."""
    encoded = picture.content or b""
    is_jpeg = encoded.startswith(_JPEG_START)
    if is_jpeg:
        content = content_hash(_after_metadata(encoded))
    else:
        content = content_hash(picture.rgb.tobytes(), seed=picture.rgb.width)
    if not near:
        return Sketch("", content=content)
    if is_jpeg and picture.preview is None:  # so that the thumbnail is the same, however the picture was first read
        picture = decode_image(encoded, for_pixels=False, with_preview=True)
    pixels = (picture.preview or thumbnail(picture.rgb)).tobytes()
    if _is_flat(pixels):
        is_blank = np.ptp(np.asarray(picture.rgb), axis=(0, 1)).max() <= _SPOT_GAP
        return Sketch("", content=content, exact=0 if is_blank else content)
    width, height = picture.size
    form = _FORM.pack(_format_of(encoded, min(width, height)), width, height)
    return Sketch("", pixels + form, content, content_hash(pixels), worth=width * height)


def _format_of(encoded: bytes, shorter_side: int) -> int:
    if encoded.startswith(_PNG_START) and encoded[_PNG_COLOUR_TYPE] != _PNG_PALETTE:
        return _LOSSLESS
    return _JPEG if encoded.startswith(_JPEG_START) and shorter_side >= _SMALLEST_DRAWING else _OTHER


def _is_flat(pixels: bytes) -> bool:
    greys = pixels[::3]
    some = greys[:: _SIDE - 3]
    return max(some) - min(some) < _NEVER_FLAT and bool(np.frombuffer(greys, np.uint8).std() < _FLAT)


def _after_metadata(jpeg: bytes) -> memoryview:
    """Return a JPEG file from its first segment that is not EXIF, a colour profile, a comment or the like."""
    start = len(_JPEG_START)
    while start + 4 <= len(jpeg) and jpeg[start] == 0xFF and jpeg[start + 1] in _JPEG_METADATA:
        start += 2 + int.from_bytes(jpeg[start + 2 : start + 4], "big")
    return memoryview(jpeg)[start:]


def picture_tokens(thumbnails: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """Return each thumbnail's tokens, which similar pictures share, and its detail. An empty one gets neither."""
    numbers = [number for number, each in enumerate(thumbnails) if each]
    stacked = Image.frombytes(
        "YCbCr", (_SIDE, _SIDE * len(numbers)), b"".join(each[: -_FORM.size] for each in thumbnails)
    )
    greys = np.asarray(stacked.getchannel("Y")).reshape(-1, _SIDE, _SIDE)
    colours = np.asarray(stacked.reduce(2))[..., 1:]
    planes = np.hstack([each.reshape(len(numbers), -1) for each in (greys, colours)])

    waves, hyperplanes = _projections()
    signs = (waves @ greys @ waves.T).reshape(len(greys), -1) @ hyperplanes > 0  # [pictures, all tokens' bits]
    bits = np.add.reduceat(signs * _BIT_VALUES, _FIRST_BITS, axis=1)
    hashes = mixed(bits << np.uint64(8) | np.arange(TOKENS, dtype=np.uint64)).astype(np.uint32)
    tokens, details = [b""] * len(thumbnails), [b""] * len(thumbnails)
    for number, own, detail in zip(numbers, hashes, planes, strict=True):
        tokens[number], details[number] = own.tobytes(), detail.tobytes() + thumbnails[number][-_FORM.size :]
    return tokens, details


def compare_pictures(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return which pairs are near: no spot differs much, and the edges agree, which tells pages of text apart."""
    near = np.zeros((len(ours), TOKENS), bool)
    gaps = _encoder_gaps(ours, theirs)
    ours, theirs = ours[:, : -_FORM.size], theirs[:, : -_FORM.size]
    close = np.flatnonzero(np.abs(ours.astype(np.int16) - theirs).max(1) <= _SPOT_GAP)
    close = close[~_are_other_drawings(_planes(ours[close])[0], _planes(theirs[close])[0], gaps[close])]
    first, second = (_edges(_planes(each[close])[0]) for each in (ours, theirs))
    close = close[_rms(first - second) <= _EDGE_NOISE + _EDGE_ERROR * np.minimum(_rms(first), _rms(second))]
    near[close] = True
    for first, second in zip(_planes(ours[close]), _planes(theirs[close]), strict=True):
        # Resizing moves edges a little, but puts nothing on a plain background.
        allowed = _PLAIN_GAP + _EDGE_ERROR * np.minimum(_contrast(first), _contrast(second))
        near[close[(np.abs(first - second) > allowed).any((1, 2))]] = False
    return near


def _encoder_gaps(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return by how many levels each pair may differ, by the formats and the sizes that end their details."""
    first, second = (np.ascontiguousarray(each[:, -_FORM.size :]).view("<i4") for each in (ours, theirs))
    is_one_size = (np.abs(first - second) <= _TRIMMED * first)[:, 1:].all(1)
    return _ENCODER_GAPS[np.where(is_one_size & (first[:, 0] == second[:, 0]), first[:, 0], _OTHER)]


def _are_other_drawings(ours: np.ndarray, theirs: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return which pairs are mostly plain, as charts and forms are, and differ in many spots by more than `gaps`."""
    is_plain = (np.abs(_edges(ours)) <= 1).mean(1) >= _PLAIN_SHARE
    differences = (ours - theirs).reshape(len(ours), _GREYS)
    differences = differences - np.median(differences, axis=1, keepdims=True)  # the whole may be a little brighter
    return is_plain & ((np.abs(differences) > gaps[:, None]).sum(1) > _STAMP_SPOTS)


def _planes(details: np.ndarray) -> list[np.ndarray]:
    """Return the grey plane and the two colour planes, each [pictures, side, side]."""
    greys, colours = details[:, :_GREYS].reshape(-1, _SIDE, _SIDE), details[:, _GREYS:]
    blues, reds = (colours[:, first::2].reshape(-1, _SIDE // 2, _SIDE // 2) for first in (0, 1))
    return [plane.astype(np.int16) for plane in (greys, blues, reds)]


def _edges(greys: np.ndarray) -> np.ndarray:
    return np.hstack([np.diff(greys, axis=axis).reshape(len(greys), _GREYS - _SIDE) for axis in (1, 2)])


def _contrast(planes: np.ndarray) -> np.ndarray:
    """Return the range of the levels around each spot."""
    low = high = np.pad(planes, ((0, 0), (1, 1), (1, 1)), "edge")
    for _ in range(2):  # down the columns, and then along the rows
        low = np.minimum(np.minimum(low[:, :-2], low[:, 1:-1]), low[:, 2:]).swapaxes(1, 2)
        high = np.maximum(np.maximum(high[:, :-2], high[:, 1:-1]), high[:, 2:]).swapaxes(1, 2)
    return high - low


def _rms(values: np.ndarray) -> np.ndarray:
    floats = values.astype(np.float64)
    return np.sqrt(np.einsum("ij,ij->i", floats, floats) / floats.shape[1])


@cache
def _projections() -> tuple[np.ndarray, np.ndarray]:
    """Return the waves and the hyperplanes, as whole numbers, so that their products are exact on every machine."""
    steps = np.arange(_WAVES)
    waves = np.rint(64 * np.cos(np.pi * np.outer(steps, np.arange(_SIDE) + 0.5) / _SIDE))
    weights = np.add.outer(steps, steps).ravel()  # photos' waves weaken as they shorten; the mean gets none
    noise = mixed(np.arange(1, len(_BIT_VALUES) * _WAVES**2 + 1, dtype=np.uint64)) % np.uint64(255)
    return waves, ((noise.astype(np.float64).reshape(len(_BIT_VALUES), -1) - 127) * weights).T
