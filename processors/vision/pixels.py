"""An image processor's work in two steps: resizing to uint8 tiles, which can be cached, and normalising them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import BaseImageProcessor

from polycorpus.errors import OptionError


class Pixels:
    """Runs an image processor as it is set now. Each short cut is taken only if it gives the very same result.

    A picture becomes one tile, or several where the processor cuts it up (`tiled`), as SmolVLM's does.
    """

    def __init__(self, image_processor: BaseImageProcessor) -> None:
        self.image_processor = image_processor
        self._is_torch = getattr(image_processor, "backend", "") == "torchvision"
        noise = np.random.default_rng(0).integers(0, 256, (45, 70, 3), dtype=np.uint8)
        wide = Image.fromarray(noise)
        tall = Image.fromarray(noise.swapaxes(0, 1))
        output = image_processor(wide, return_tensors="pt")
        own = output["pixel_values"]
        self.tiled = own.ndim == 5
        self.masked = "pixel_attention_mask" in output
        self.shape: tuple[int, ...] = tuple(own.shape[-3:])
        if own.ndim > 3:
            own = own.flatten(0, -4)
        self.picture_bytes = own.numel()
        if (
            own.ndim != 4
            or set(output) - {"pixel_values", "pixel_attention_mask", "rows", "cols"}
            or (self.tiled and not hasattr(image_processor, "max_image_size"))
            or (not self.tiled and self._stock_pixels(tall).shape != own.shape)
        ):
            raise OptionError(
                f"This {type(image_processor).__name__} is not served: every picture must come out at one size, as "
                "with CLIP, SigLIP and LLaVA, or as SmolVLM's tiles."
            )
        self.cacheable = True
        self._resizes_directly = False
        try:
            tiles = self.tiles(wide)
            self.cacheable = torch.equal(self.normalise([tiles]), own)
        except TypeError:  # it goes on computing with the pixels, as EfficientNet's does
            self.cacheable = False
        if self.cacheable and self._is_torch and not self.tiled:
            self._resizes_directly = np.array_equal(self._resize_directly(wide), tiles)

    def tiles(self, image: Image.Image) -> np.ndarray:
        """Return `[tiles, 3, H, W]`: uint8, or normalised floats where the two steps cannot be taken apart."""
        if self._resizes_directly:
            return self._resize_directly(image)
        if self.cacheable:
            return self._stock_pixels(image, do_rescale=False, do_normalize=False).to(torch.uint8).numpy()
        return self._stock_pixels(image).float().numpy()

    def grid(self, width: int, height: int) -> tuple[int, int]:
        """Return the rows and columns of tiles that a picture is cut into, or zeros if it stays whole."""
        source = self.image_processor
        if not (self.tiled and source.do_image_splitting):
            return 0, 0
        # The processor's arithmetic matches its own cutting only where the long side is scaled to whole tiles.
        side = self.shape[-1]
        if source.do_resize and (source.size.longest_edge or 1) % side == 0 and side % 2 == 0:
            return source.get_number_of_image_patches(height, width, {})[1:]
        cut = source(Image.new("RGB", (width, height)), return_row_col_info=True)
        return cut["rows"][0][0], cut["cols"][0][0]

    def from_bytes(self, stored: bytes) -> np.ndarray:
        """Return the tiles that a row has cached."""
        return np.frombuffer(stored, np.uint8 if self.cacheable else np.float32).reshape(-1, *self.shape)

    def normalise(
        self, pictures: Sequence[np.ndarray], places: Sequence[int] | None = None, slots: int = 0
    ) -> torch.Tensor:
        """Return `[all tiles, 3, H, W]`, or `[slots, 3, H, W]` with the tiles at `places` and zeros in between.

        Tiles of floats, as a video's frames are, are finished already.
        """
        tiles = [tile for picture in pictures for tile in picture]
        # NumPy asks the system for huge pages, which makes a large batch markedly cheaper to fill.
        allocate = np.zeros if slots > len(tiles) else np.empty
        batch = allocate((max(slots, len(tiles)), *self.shape), np.float32)
        if places is None:
            places = range(len(tiles))
        for place, tile in zip(places, tiles, strict=True):
            self._normalise(tile, batch[place])
        return torch.from_numpy(batch)

    def model_inputs(self, rows: Sequence[Sequence[np.ndarray]]) -> dict[str, torch.Tensor]:
        """Return what the wrapped processor gives for the pictures of these rows, or nothing if they have none."""
        pictures = [picture for row in rows for picture in row]
        if not pictures:
            return {}
        if not self.tiled:
            return {"pixel_values": self.normalise(pictures)}
        counts = np.array([sum(map(len, row)) for row in rows])
        real = np.arange(counts.max()) < counts[:, None]  # [B, most tiles]
        values = self.normalise(pictures, np.flatnonzero(real).tolist(), real.size).view(*real.shape, *self.shape)
        if not self.masked:
            return {"pixel_values": values}
        mask = np.zeros((*real.shape, *self.shape[1:]), np.int64)
        mask[real] = 1
        return {"pixel_values": values, "pixel_attention_mask": torch.from_numpy(mask)}

    def _stock_pixels(self, image: Image.Image, **overrides: Any) -> torch.Tensor:
        return self.image_processor(image, return_tensors="pt", **overrides)["pixel_values"].flatten(0, -4)

    def _resize_directly(self, image: Image.Image) -> np.ndarray:
        """Run the processor's own steps on Pillow's channels-last memory, which torch resizes three times faster."""
        source = self.image_processor
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)
        if source.do_resize:
            pixels = source.resize(pixels, size=source.size, resample=source.resample)
        if source.do_center_crop:
            pixels = source.center_crop(pixels, source.crop_size)
        return np.ascontiguousarray(pixels.numpy())[None]

    def _normalise(self, tile: np.ndarray, target: np.ndarray) -> None:
        source = self.image_processor
        if tile.dtype != np.uint8:
            target[...] = tile
        elif self._is_torch and source.do_rescale and source.do_normalize:
            scale = np.float32(1 / source.rescale_factor)
            means, stds = (np.resize(np.float32(each) * scale, 3) for each in (source.image_mean, source.image_std))
            for channel, values, mean, std in zip(target, tile, means, stds, strict=False):  # within the CPU's cache
                channel[...] = values
                channel -= mean
                channel /= std
        else:
            whole: Any = torch.tensor(tile) if self._is_torch else tile
            if source.do_rescale:
                whole = source.rescale(whole, source.rescale_factor)
            if source.do_normalize:
                if self._is_torch:
                    whole = whole.float()
                whole = source.normalize(whole, source.image_mean, source.image_std)
            target[...] = whole
