"""The patches of Qwen's image processor, which many families share, with fewer passes over memory."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import BaseImageProcessor, BatchFeature


class _QuickPatches:
    """Takes the image processor's place. It cuts patches from bytes, and makes floats once, in the batch itself."""

    def __init__(self, source: BaseImageProcessor) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_source"), name)  # an unpickled one starts without it

    def __call__(self, images: list[list[Image.Image]], **options: Any) -> BatchFeature:
        source = self._source
        if options.keys() - {"return_tensors"}:
            return source(images, **options)
        side = source.patch_size
        merge = source.merge_size
        times = source.temporal_patch_size
        # Pillow's memory has its channels last, which torch resizes three times faster.
        pictures = (torch.from_numpy(np.array(image)).permute(2, 0, 1) for row in images for image in row)
        resized = [source.resize(picture[None], source.size, source.resample, side * merge) for picture in pictures]
        grids = np.array([(1, picture.shape[2] // side, picture.shape[3] // side) for picture in resized])
        counts = grids.prod(1)
        # NumPy asks the system for huge pages, which makes a large batch markedly cheaper to fill.
        batch = torch.from_numpy(np.empty((counts.sum(), 3, times, side * side), np.float32))
        for picture, target in zip(resized, batch.split(counts.tolist()), strict=True):
            patches = source.patchify(picture.contiguous(), side, merge, 1)[0].view(-1, 3, 1, side * side)
            steps = source.do_rescale, source.rescale_factor, source.do_normalize, source.image_mean, source.image_std
            for part, place in zip(patches.split(256), target.split(256), strict=True):  # within the CPU's cache
                place.copy_(source.rescale_and_normalize(part, *steps))
        return BatchFeature({"pixel_values": batch.flatten(1), "image_grid_thw": torch.from_numpy(grids)})


def quick_patches(image_processor: BaseImageProcessor) -> _QuickPatches | None:
    """Return a faster stand-in for the image processor, or None unless it gives the very same result."""
    if type(image_processor).__name__ != "Qwen2VLImageProcessor" or not image_processor.do_resize:
        return None
    noise = [[Image.fromarray(np.random.default_rng(0).integers(0, 256, (75, 130, 3), dtype=np.uint8))]]
    own = image_processor(noise, return_tensors="pt")
    quick = _QuickPatches(image_processor)
    try:
        ours = quick(noise)
    except (AttributeError, TypeError):  # another version of transformers has other steps
        return None
    is_same = ours.keys() == own.keys() and all(torch.equal(ours[name], own[name]) for name in own)
    return quick if is_same else None
