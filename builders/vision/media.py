"""Reading the images and videos of a record, each as a processor takes it and as a row stores it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.vision.example import MediaReference
from polycorpus.errors import BadRecord
from polycorpus.media.image import MAX_IMAGE_BYTES, Picture, decode_image
from polycorpus.media.video import Video, read_video
from polycorpus.rows.vision.pages import NamedPage, pages_of

Cell = dict[str, Any]  # no name beside the bytes: `datasets` would prefer any file of that name in the working folder
MAX_EMBEDDED_VIDEO_BYTES = 2**29
_REMEMBERED_FILES = 2**17


class MediaReader:
    """Reads and checks media. Each method raises `BadRecord`, with the file's name, for one that is unusable."""

    def __init__(self, min_image_size: int, embed: bool, *, for_pixels: bool, first_frame: bool) -> None:
        self.first_frame = first_frame
        self.min_image_size, self.embed, self.for_pixels = min_image_size, embed, for_pixels
        self.downloads: dict[str, File | BadRecord] = {}
        self.observer: Callable[[MediaReference, NamedPage | None, list[Picture]], None] | None = None  # of `pages`
        self.with_preview = False  # whether it needs the `preview` of a JPEG
        self._checked_sizes: dict[tuple[str, str], tuple[int, int]] = {}

    def picture(self, image: MediaReference, *, for_pixels: bool = False) -> Picture:
        """Return the checked picture. `for_pixels` says that its pixels will be needed."""
        file = self.file(image)
        decode = partial(decode_image, for_pixels=for_pixels or self.for_pixels, with_preview=self.with_preview)
        try:
            picture = decode(image.content or b"") if file is None else self._picture(file, decode)
            if min(picture.size) < self.min_image_size:
                sides = f"{picture.size[0]} x {picture.size[1]}"
                raise BadRecord("image too small", f"{sides}, under min_image_size={self.min_image_size}")
        except BadRecord as error:
            raise error.at(image.name) from error
        return picture

    def pages(self, image: MediaReference, page: NamedPage | None) -> list[tuple[Picture, Cell]]:
        """Return the checked picture, or each of its pages, with the cell to store."""
        pages = self._pages(image, page)
        if self.observer is not None:
            self.observer(image, page, [picture for picture, _ in pages])
        return pages

    def _pages(self, image: MediaReference, page: NamedPage | None) -> list[tuple[Picture, Cell]]:
        picture, file = self.picture(image), self.file(image)
        if picture.has_more_frames:
            try:
                pages = [Picture.of(picture.rgb.copy())] if self.first_frame else pages_of(picture, page)
            except BadRecord as error:
                raise error.at(image.name) from error
            return [(each, {"bytes": each.stored_bytes(), "path": None}) for each in pages]
        if not self.embed and picture.converts_plainly and file and file.local_path:
            return [(picture, {"bytes": None, "path": file.local_path})]
        return [(picture, {"bytes": picture.stored_bytes(), "path": None})]

    def video(self, video: MediaReference) -> tuple[Video, Cell]:
        """Return the checked video, and the cell to store."""
        file = self.file(video)
        try:
            if not self.embed and file and file.local_path:
                with file.open():  # which tells a lasting failure from a passing one
                    return read_video(file.local_path), {"bytes": None, "path": file.local_path}
            if file and file.size > MAX_EMBEDDED_VIDEO_BYTES:
                limit = f"over the limit of {MAX_EMBEDDED_VIDEO_BYTES:,} bytes for a copy in a row"
                raise BadRecord("file too large", f"{limit}; keep it as a local file, and pass embed_images=False")
            content = file.read_bytes() if file else video.content or b""
            return read_video(content), {"bytes": content, "path": None}
        except BadRecord as error:
            raise error.at(video.name) from error

    def file(self, reference: MediaReference) -> File | None:
        """Return the file or the download, or None for embedded bytes."""
        file = self.downloads[reference.url] if reference.url else reference.file
        if isinstance(file, BadRecord):
            raise file
        return file

    def _picture(self, file: File, decode: Callable[[bytes], Picture]) -> Picture:
        """Decode a file only the first time, since many conversations may share it."""
        content, key = file.read_bytes(MAX_IMAGE_BYTES), (file.path, file.stamp)
        if key in self._checked_sizes:
            return Picture(self._checked_sizes[key], content)
        picture = decode(content)
        if len(self._checked_sizes) >= _REMEMBERED_FILES:
            self._checked_sizes.clear()
        if picture.converts_plainly and not picture.has_more_frames:
            self._checked_sizes[key] = picture.size
        return picture
