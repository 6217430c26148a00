"""Decoding pictures to upright 8-bit RGB."""

import base64
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, TiffImagePlugin, UnidentifiedImageError

from polycorpus.errors import BadRecord, InvalidRecord, TransientError
from polycorpus.media.read_errors import read_failure

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".gif", ".webp", ".avif", ".bmp", ".tif", ".tiff", ".ppm")
MAX_PIXELS = 80_000_000
MAX_ASPECT_RATIO = 200  # scaling the short side up to a model's size multiplies the long one too
MAX_IMAGE_BYTES = 2**29
MAX_PAGES = 100
_MAX_DOCUMENT_PIXELS = 4 * MAX_PIXELS
_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101  # a TIFF tag, and its bits
# Never EPS, which Pillow hands to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "BMP", "TIFF", "PPM")
_BASE64_STARTS = ("/9j/", "iVBORw0KGg", "R0lGOD", "UklGR", "SUkqA", "TU0AK")  # JPEG, PNG, GIF, WebP, and TIFF twice
THUMBNAIL_SIDE = 32
_DRAFT_SIDE = 48  # pixels that a JPEG is decoded to, at the least, for a thumbnail
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels; scale it down"


@dataclass
class Picture:
    """An image that is known to be sound. Its tokens depend only on its size, so it is decoded only if need be."""

    size: tuple[int, int]  # width and height, upright
    content: bytes | None = None
    converts_plainly: bool = True  # False: `convert("RGB")` on `content` would give wrong colours
    has_more_frames: bool = False  # `content` has pages or frames after this one
    preview: Image.Image | None = None  # the `thumbnail` of a JPEG, upright, if that was asked for

    @classmethod
    def of(cls, image: Image.Image, content: bytes | None = None) -> Self:
        _check_size(*image.size)
        has_more_frames = content is not None and _has_more_frames(image)
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        mended = _on_white(_to_eight_bits(image))
        picture = cls(image.size, content, mended is image, has_more_frames=has_more_frames)
        picture.rgb = mended if mended.mode == "RGB" else mended.convert("RGB")
        return picture

    @cached_property
    def rgb(self) -> Image.Image:
        return decode_image(self.content or b"").rgb

    def stored_bytes(self) -> bytes:
        """Return a file that any program reads rightly: the original, or else a PNG of the mended pixels."""
        if self.content is not None and self.converts_plainly:
            return self.content
        with io.BytesIO() as file:
            self.rgb.save(file, "PNG", compress_level=1)
            return file.getvalue()


def decode_image(content: bytes, *, for_pixels: bool = True, with_preview: bool = False) -> Picture:
    """Decode a picture, or the first frame of an animation or a multi-picture file.

    Unless it is `for_pixels`, a JPEG is decoded at an eighth of its size: that reads all of it too, in half the time.
    `with_preview` decodes a little more of it, and keeps its `thumbnail`.
    """
    with _decoding():
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if for_pixels or image.format != "JPEG":
            return Picture.of(image, content)
        size = image.size
        _check_size(*size)
        preview = None
        if with_preview:
            _, box = image.draft("YCbCr", (_DRAFT_SIDE, _DRAFT_SIDE)) or (None, None)  # the last blocks jut out
            preview = thumbnail(image, box)
        else:
            image.draft("L", (1, 1))
            image.load()
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if preview is not None and orientation != 1:
            preview = ImageOps.exif_transpose(preview)
        is_on_its_side = orientation in (5, 6, 7, 8)
        return Picture((size[1], size[0]) if is_on_its_side else size, content, preview=preview)


def thumbnail(image: Image.Image, box: tuple[float, float, float, float] | None = None) -> Image.Image:
    """Return the picture, or a box of it, squeezed into a small square of YCbCr."""
    small = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, box, reducing_gap=3)
    return small if small.mode == "YCbCr" else small.convert("RGB").convert("YCbCr")


def decode_pages(content: bytes) -> list[Picture]:
    """Decode each page of a TIFF, less its thumbnails and masks. Raises `InvalidRecord` for an animation."""
    with _decoding():
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if not isinstance(image, TiffImagePlugin.TiffImageFile):
            raise InvalidRecord("animation", "save it as a video, or pass first_frame=True")
        pages: list[Picture] = []
        pixels = 0
        for number, frame in enumerate(ImageSequence.Iterator(image)):
            if number and image.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
                continue
            pixels += frame.width * frame.height
            if len(pages) == MAX_PAGES or pixels > _MAX_DOCUMENT_PIXELS:
                limit = f"over the limit of {MAX_PAGES} pages or {_MAX_DOCUMENT_PIXELS:,} pixels"
                raise BadRecord("too many pages", f"{limit}; save each as a file, or pass first_frame=True")
            _check_size(*frame.size)
            pages.append(Picture.of(frame.copy()))
        return pages


def all_frames(image: Image.Image) -> bytes | None:
    """Return an open picture as a file with all its pages or frames, or None if only the present one is meant."""
    try:
        if image.tell() or not _has_more_frames(image):
            return None
    except (ValueError, AttributeError):  # closed or copied, so it is only the pixels that were loaded
        return None
    try:
        with io.BytesIO() as file:
            image.save(file, image.format, save_all=True)
            return file.getvalue()
    except (ValueError, OSError, AttributeError) as error:
        raise BadRecord("broken image", f"its later frames cannot be read: {error}") from error


def _has_more_frames(image: Image.Image) -> bool:
    """Return whether a picture has several pages or frames. The rest of a camera's MPO are views of one photo."""
    return image.format != "MPO" and bool(getattr(image, "is_animated", False))


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BadRecord("image too large", _TOO_LARGE) from None
    except UnidentifiedImageError:
        raise BadRecord("broken image", f"it is none of {', '.join(_FORMATS)}") from None
    except BadRecord:
        raise
    except MemoryError as error:
        raise TransientError("out of memory", "there was too little to decode the image") from error
    except Exception as error:  # Pillow's decoders meet damage with errors of almost every class
        raise BadRecord("broken image", str(error)) from error


def embedded_bytes(cell: Any) -> bytes | None:
    """Return the file that a cell holds: as bytes, as `{bytes, path}`, as a data URL or as bare base64."""
    if isinstance(cell, Mapping):
        cell = cell.get("bytes")
    is_url = isinstance(cell, str) and cell[:5].lower() == "data:"
    if is_url or (isinstance(cell, str) and _is_base64(cell)):
        try:
            return base64.b64decode((cell.partition(",")[2] if is_url else cell) + "==")
        except ValueError:
            raise BadRecord("broken image", f"its {'data URL' if is_url else 'text'} is not base64") from None
    return cell if isinstance(cell, bytes) else None


def _is_base64(cell: str) -> bool:
    return cell.startswith(_BASE64_STARTS) and len(cell) > 64 and "." not in cell  # a path may start with /9j/ too


def named_path(cell: Any) -> str:
    """Return the path or URL of a cell that holds no file."""
    path = cell.get("path") or cell.get("url") if isinstance(cell, Mapping) else cell
    if not isinstance(path, str | os.PathLike) or not str(path).strip():
        raise BadRecord("missing image", f"expected a path or embedded bytes, found {str(cell)[:80]}")
    return str(path).strip()


def read_image(cell: Any) -> Image.Image:
    """Return a row's image, upright and in RGB. Raises `BadRecord`.

    Args:
        cell: A PIL image, a uint8 array, a local path, bytes, `{bytes, path}`, a data URL, or what a builder gives.
    """
    return read_picture(cell).rgb


def read_picture(cell: Any) -> Picture:
    if isinstance(cell, Picture):
        return cell
    if isinstance(cell, Image.Image):
        frames = all_frames(cell)
        return Picture.of(cell) if frames is None else decode_image(frames)
    if hasattr(cell, "__array__") and not isinstance(cell, str | bytes):
        return Picture.of(_from_array(np.asarray(cell)))
    content = embedded_bytes(cell)
    if content is not None:
        return decode_image(content)
    path = named_path(cell)
    if path.lower().startswith(("http://", "https://")):
        raise BadRecord("URL not fetched", "load the rows with ./builders/vision and allow_urls=True")
    try:
        with open(path.removeprefix("file://"), "rb") as file:
            size = os.path.getsize(path.removeprefix("file://"))
            if size > MAX_IMAGE_BYTES:
                raise BadRecord("file too large", f"{size:,} bytes, over the limit of {MAX_IMAGE_BYTES:,}")
            return decode_image(file.read(size))
    except OSError as error:
        raise read_failure(error, path) from error
    except BadRecord as error:
        raise error.at(path) from error


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadRecord("image too large", f"{width} x {height}, {_TOO_LARGE}")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise BadRecord("image too narrow", f"{width} x {height}, over the limit of {MAX_ASPECT_RATIO} to 1")


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[-1] not in (3, 4):
        array = np.moveaxis(array, 0, -1)
    if array.dtype != np.uint8 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (3, 4))):
        raise BadRecord("broken image", f"expected uint8 pixels, grey, RGB or RGBA; found {array.dtype} {array.shape}")
    return Image.fromarray(array)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey to 8 bits. `convert` would clip it at 255."""
    if image.mode[0] not in "IF":
        return image
    values = np.asarray(image)
    peak = np.nanmax(values)
    # Floats and 32-bit integers do not say which value is white.
    white = 65535 if ";16" in image.mode else next((top for top in (1, 255, 65535) if peak <= top), peak)
    grey = np.nan_to_num(values * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    layer = image.convert("RGBA")
    if image.mode == "RGBA" and layer.getchannel("A").getextrema()[0] == 255:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer)
