"""Showing on the model in hand that its tower's cached outputs give the logits that pixels do."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import PreTrainedModel

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.processors.frozen import disk_cost
from polycorpus.processors.vision.parts import Parts
from polycorpus.processors.vision.stock import EncodedChat
from polycorpus.processors.vision.tokens import IMAGE_START
from polycorpus.processors.vision.tower.frozen import Tower
from polycorpus.processors.vision.tower.outputs import with_outputs
from polycorpus.processors.vision.tower.split import on_device_of, owner_in

_SHAPES = ((64, 96, 3), (160, 64, 3))
_PHOTO_BYTES = 100_000  # of such a photo's own JPEG


def tried_tower(frozen: torch.nn.Module, parts: Parts, leaves_projector: bool) -> tuple[Tower, float]:
    """Return the model's tower, and the bytes that it stores for an image token.

    Two pictures are cached one by one and read together. An `OptionError` says if that changes the model's logits.
    """
    model = _transformers_model(frozen)
    noise = np.random.default_rng(0)
    pictures = [Image.fromarray(noise.integers(0, 256, shape, np.uint8)) for shape in _SHAPES]
    tower = None
    try:
        if not (_takes_cached_outputs(model) or _takes_cached_outputs(model.base_model)):
            raise ValueError("it takes no mm_encoder_outputs")
        tower = Tower(model, parts.picture_inputs(pictures[0]), leaves_projector)
        tower.prepare(owner_in(model))
        cells = [tower.encode(parts.picture_inputs(picture)) for picture in pictures]
        sample = parts.trial(pictures)
        batch = {"input_ids": torch.from_numpy(sample.ids).long()[None], **parts.lone_inputs(sample)}
        _compare_logits(model, batch, with_outputs(batch, cells))
    except Exception as error:  # each family fails in its own way
        cached = "cached"
        fix = "Leave out frozen="
        if leaves_projector or (tower is not None and tower.projector):
            cached = "cached before its projector"
            fix = "Freeze the projector too, or leave out frozen="
        raise OptionError(
            f"frozen cannot serve this {model.config.model_type} model: with each picture's outputs {cached}, it "
            f"does not give what it gives from pixels ({error!r}). {fix} (in the recipe, --cache-features)."
        ) from error
    tower.refuse_adapters()
    return tower, sum(map(len, cells)) / _image_tokens(sample)


def _transformers_model(frozen: object) -> PreTrainedModel:
    if isinstance(frozen, torch.nn.Module):
        for module in frozen.modules():
            if isinstance(module, PreTrainedModel):
                return module
    raise OptionError(f"frozen takes the loaded vision-language model, not a {type(frozen).__name__}.")


def _takes_cached_outputs(model: torch.nn.Module) -> bool:
    return "mm_encoder_outputs" in inspect.signature(model.forward).parameters


def tell_disk_cost(parts: Parts, token_bytes: float) -> None:
    """Warn if a photo's cached outputs take more space than the photo does."""
    size = round(token_bytes * _image_tokens(parts.trial([Image.new("RGB", (640, 480))])))
    if size >= _PHOTO_BYTES:
        cost = disk_cost(size, "photo of 640 x 480")
        warnings.warn(f"The vision tower's outputs take about {cost}.", CorpusWarning, stacklevel=1)


def _image_tokens(sample: EncodedChat) -> int:
    """Count the commonest token of the images. The others are tags, for which nothing is stored."""
    return int(np.bincount(sample.ids[sample.types >= IMAGE_START]).max())


def _compare_logits(model: PreTrainedModel, with_pixels: Mapping[str, Any], cached: Mapping[str, Any]) -> None:
    """Raise a `ValueError` if the two batches give logits that differ by more than rounding."""
    with ModelTrial(model) as trial:

        def logits(batch: Mapping[str, Any]) -> torch.Tensor:
            return trial.run({**on_device_of(model, batch), "use_cache": False}).logits

        expected = logits(with_pixels)
        gap = trial.difference(logits(cached), expected, lambda: logits(with_pixels))
    if gap:
        raise ValueError(f"its logits move by {gap:.2%}")
