"""A vision-language model's batches: the pixels as the model gets them, and the conversation."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from polycorpus.collators.base import CorpusCollator
from polycorpus.digest import digest
from polycorpus.preview.figures import Figure, Pictures, image_uri
from polycorpus.preview.splits import Row
from polycorpus.preview.views.base import BatchSequence, View, fingerprint
from polycorpus.processors.tokens import IGNORE
from polycorpus.processors.vision.processor import VisionChatProcessor
from polycorpus.processors.vision.tokens import ANSWER, IMAGE_START, kept_tokens
from polycorpus.rows.cells import first_cell
from polycorpus.rows.vision import IMAGE_COLUMNS, TEXT_COLUMNS

_SHOWN_TILES = 18
_SIDE, _TILE_SIDE = 384, 128  # pixels, of one picture and of each of many
_LOSSLESS_SIDE = 64


class VisionView(View):
    processor: VisionChatProcessor
    content_columns = (*IMAGE_COLUMNS, "videos", *TEXT_COLUMNS)

    def __init__(self, collator: CorpusCollator) -> None:
        twin = object.__new__(type(collator))  # without the positions and masks that a model would add
        vars(twin).update(vars(collator), model=None, _needs_no_model=True, _needs_pixels=True)
        super().__init__(twin)

    def ends(self, row: Row, sequence: BatchSequence) -> bool:
        labels = sequence["labels"][sequence["labels"] != IGNORE]
        if not self.processor._parts().turns.are_ended:
            return self.processor.tokenizer.eos_token_id in labels
        # The template's end of turn closes each answer, so one must have come through whole.
        types = np.asarray(row["token_types"])
        closing = np.flatnonzero((types == ANSWER) & (np.append(types[1:], -1) != ANSWER))
        kept = kept_tokens(types, self.limit or len(types))
        return kept is not None and bool(np.isin(closing, kept).any())

    def fingerprints(self, row: Row) -> Iterator[str]:
        """Yield a key for each picture, whatever is asked of it. Text counts only in a row with no picture."""
        images = first_cell(row, IMAGE_COLUMNS)
        media: list[Any] = []
        if images is not None:
            media += images if isinstance(images, list | tuple) else [images]
        if row.get("videos") is not None:
            media.extend(row["videos"])
        yield from map(fingerprint, media)
        texts = [row.get(name) for name in TEXT_COLUMNS]
        if not media and any(texts):
            yield digest(texts)

    def figures(self, row: Row, sequence: BatchSequence, number: int) -> Iterator[Figure]:
        if self.processor._parts().pixels is None:
            yield from self._originals(row)
        else:
            yield from self._as_given_to_model(row)
        yield from super().figures(row, sequence, number)

    def _as_given_to_model(self, row: Row) -> Iterator[Figure]:
        tiles = self._tiles(row)
        if len(tiles):
            height, width = tiles.shape[2:]
            caption = f"As the model gets it: {len(tiles)} × {width} × {height} pixels"
            yield _pictures(caption, map(self._picture, tiles), len(tiles))

    def _originals(self, row: Row) -> Iterator[Figure]:
        """Draw the pictures from their files, since each family lays its pixels out in its own way."""
        parts = self.processor._parts()
        sample = self.collator._sample(row, parts)
        frames = (frame for video in sample.videos for frame in video.frames(parts.frames.numbers(video)))
        images = [*(picture.rgb for picture in sample.images), *map(Image.fromarray, frames)]
        if images:
            batch = self.collator([row])
            shapes = ", ".join(f"{name} {list(batch[name].shape)}" for name in batch if name.startswith("pixel_values"))
            caption = f"Before scaling. The model gets {np.sum(sample.types >= IMAGE_START):,} tokens, from {shapes}"
            yield _pictures(caption, (image.copy() for image in images), len(images))

    def _tiles(self, row: Row) -> np.ndarray:
        """Return `[tiles, 3, H, W]`, from the row alone: a batch does not say whose its pictures are."""
        batch = self.collator([row])
        values = batch["images"][batch["has_images"]] if self.collator.stacked else batch.get("pixel_values")
        return np.zeros(0) if values is None else values.flatten(0, -4).numpy()

    def _picture(self, tile: np.ndarray) -> Image.Image:
        """Undo a tile's normalisation."""
        source = self.processor.image_processor
        values = tile.transpose(1, 2, 0).astype(np.float32)
        if getattr(source, "do_normalize", False):
            values = values * np.array(source.image_std) + np.array(source.image_mean)
        if getattr(source, "do_rescale", False):
            values = values / source.rescale_factor
        return Image.fromarray(np.broadcast_to(values, (*values.shape[:2], 3)).round().clip(0, 255).astype(np.uint8))


def _pictures(caption: str, images: Iterable[Image.Image], count: int) -> Pictures:
    """Return a figure of the first of `count` images, which are scaled down in place."""
    if count > _SHOWN_TILES:
        caption += f"; the first {_SHOWN_TILES} are drawn"
    side, style = (_TILE_SIDE, "tiles") if count > 2 else (_SIDE, "photos")
    return Pictures(caption, [_uri(image, side) for image in islice(images, _SHOWN_TILES)], style)


def _uri(image: Image.Image, side: int) -> str:
    image.thumbnail((side, side))
    return image_uri(image, lossy=max(image.size) > _LOSSLESS_SIDE)
