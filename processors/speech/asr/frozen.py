"""Whisper's encoder, run once in the build."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.processors.base import Checkpoint
from polycorpus.processors.frozen import (
    FrozenPart,
    bare,
    disk_cost,
    inferring,
    refuse_adapters,
    refuse_other_weights,
    refuse_trainable,
    restored,
)
from polycorpus.processors.weight_watch import WeightWatch

_FOLDER = "frozen_encoder"
_CURE = "Call model.freeze_encoder() and keep LoRA to the decoder, or leave out frozen=."
_CLIP_BYTES = 100_000  # of a few seconds of sound


class FrozenEncoder(FrozenPart):
    """The model's own module, not a copy, so that it shows if it is made trainable later."""

    NAME = "encoder"

    def __init__(self, model: torch.nn.Module) -> None:
        if (encoder := next(iter(_encoders_in(model)), None)) is None:
            raise OptionError(f"frozen takes a loaded Whisper model, not a {type(model).__name__}.")
        refuse_adapters(encoder, "encoder", _CURE)
        self.encoder = encoder
        self.watch = WeightWatch()

    @property
    def module(self) -> torch.nn.Module:
        return self.encoder

    def check(self, trained: torch.nn.Module | None = None) -> None:
        """`trained` is the model that trains, where that is known: it may be another instance."""
        for encoder in (self.encoder, *_encoders_in(trained)):
            refuse_adapters(encoder, "encoder", _CURE)
            refuse_trainable(encoder.named_parameters(), "encoder", _CURE)
        self.refuse_spec_augment(trained)

    def refuse_spec_augment(self, trained: torch.nn.Module | None = None) -> None:
        """Given `encoder_outputs`, the model would skip it without a word."""
        if any(each.config.apply_spec_augment for each in (self.encoder, *_encoders_in(trained))):
            raise OptionError(
                "SpecAugment changes what the encoder hears, so its outputs cannot be cached. Set the model's "
                "config.apply_spec_augment to False, or leave out frozen= (in the recipe, --cache-features)."
            )

    def check_weights(self, trained: torch.nn.Module) -> None:
        self.refuse_changed_weights()
        for encoder in _encoders_in(trained):
            refuse_other_weights(self.encoder, encoder, "encoder")

    def tell_disk_cost(self) -> None:
        size = 2 * self.encoder.config.max_source_positions * self.encoder.config.d_model  # float16
        if size >= _CLIP_BYTES:
            cost = disk_cost(size, "row, however short")
            warnings.warn(f"The encoder's outputs take {cost}.", CorpusWarning, stacklevel=1)

    def encode(self, features: torch.Tensor) -> bytes:
        """float16 [positions, width] for one window."""
        with inferring(self.encoder):
            states = self.encoder(features.to(self.encoder.device, self.encoder.dtype))[0]
        return states.to("cpu", torch.float16).numpy().tobytes()

    def outputs(self, cells: Sequence[bytes]) -> tuple[torch.Tensor]:
        """The model's `encoder_outputs`."""
        states = torch.from_numpy(np.stack([np.frombuffer(cell, np.float16) for cell in cells]))
        return (states.view(len(cells), -1, self.encoder.config.d_model).to(self.encoder.dtype),)

    def settings(self) -> list[Any]:
        return [self.encoder.config.encoder_attention_heads, self.encoder.config.activation_function]

    def __getstate__(self) -> tuple[Any, ...]:
        refuse_adapters(self.encoder, "encoder", _CURE)
        return bare(self.encoder), self.watch

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.encoder, self.watch = restored(*state[0]), state[1]

    def save(self, folder: Path) -> None:
        self.encoder.save_pretrained(folder / _FOLDER)

    @staticmethod
    def load(checkpoint: Checkpoint) -> WhisperEncoder:
        return checkpoint.load(WhisperEncoder, _FOLDER).requires_grad_(False)


def _encoders_in(model: object) -> list[WhisperEncoder]:
    parts = model.modules() if isinstance(model, torch.nn.Module) else ()
    return [part for part in parts if isinstance(part, WhisperEncoder)]
