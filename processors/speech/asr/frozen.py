"""Whisper's encoder, run once in the build."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.processors.base import Checkpoint
from polycorpus.processors.frozen import (
    FrozenPart,
    ModelParts,
    disk_cost,
    picklable_model,
    refuse_adapters,
    refuse_other_weights,
    refuse_trainable,
    restore_model,
)
from polycorpus.processors.weight_watch import WeightWatch

_FOLDER = "frozen_encoder"
_FIX = "Call model.freeze_encoder() and keep LoRA to the decoder, or leave out frozen=."
_CLIP_BYTES = 100_000  # of a few seconds of sound


class FrozenEncoder(FrozenPart):
    """Whisper's encoder. It is the model's own module, not a copy, so that it shows if it is made trainable later."""

    NAME = "encoder"

    def __init__(self, model: torch.nn.Module) -> None:
        encoder = next(iter(_encoders_in(model)), None)
        if encoder is None:
            raise OptionError(f"frozen takes a loaded Whisper model, not a {type(model).__name__}.")
        refuse_adapters(encoder, "encoder", _FIX)
        self.encoder = encoder
        self.watch = WeightWatch()

    @property
    def module(self) -> torch.nn.Module:
        return self.encoder

    def check(self, trained: torch.nn.Module | None = None) -> None:
        for encoder in (self.encoder, *_encoders_in(trained)):
            refuse_adapters(encoder, "encoder", _FIX)
            refuse_trainable(encoder.named_parameters(), "encoder", _FIX)
        self.refuse_spec_augment(trained)

    def refuse_spec_augment(self, trained: torch.nn.Module | None = None) -> None:
        """Refuse a model with SpecAugment, which it would skip without a word when given `encoder_outputs`."""
        if any(encoder.config.apply_spec_augment for encoder in (self.encoder, *_encoders_in(trained))):
            raise OptionError(
                "SpecAugment changes what the encoder hears, so its outputs cannot be cached. Set the model's "
                "config.apply_spec_augment to False, or leave out frozen= (in the recipe, --cache-features)."
            )

    def check_weights(self, trained: torch.nn.Module) -> None:
        self.refuse_changed_weights()
        for encoder in _encoders_in(trained):
            refuse_other_weights(self.encoder, encoder, "encoder")

    def tell_disk_cost(self) -> None:
        """Warn if the cached outputs take more space than the audio does."""
        size = 2 * self.encoder.config.max_source_positions * self.encoder.config.d_model  # float16
        if size >= _CLIP_BYTES:
            cost = disk_cost(size, "row, however short")
            warnings.warn(f"The encoder's outputs take {cost}.", CorpusWarning, stacklevel=1)

    def encode(self, features: torch.Tensor) -> bytes:
        """Return the encoder's output for one window, as the bytes of float16 [positions, width]."""
        with ModelTrial(self.encoder):
            states = self.encoder(features.to(self.encoder.device, self.encoder.dtype))[0]
        return states.to("cpu", torch.float16).numpy().tobytes()

    def outputs(self, cells: Sequence[bytes]) -> tuple[torch.Tensor]:
        """Return the model's `encoder_outputs` for a batch of cached cells."""
        states = torch.from_numpy(np.stack([np.frombuffer(cell, np.float16) for cell in cells]))
        return (states.view(len(cells), -1, self.encoder.config.d_model).to(self.encoder.dtype),)

    def settings(self) -> list[object]:
        """Return the settings that change the outputs but not the weights, for the cache key."""
        return [self.encoder.config.encoder_attention_heads, self.encoder.config.activation_function]

    def __getstate__(self) -> tuple[ModelParts, WeightWatch]:
        refuse_adapters(self.encoder, "encoder", _FIX)
        return picklable_model(self.encoder), self.watch

    def __setstate__(self, state: tuple[ModelParts, WeightWatch]) -> None:
        parts, self.watch = state
        self.encoder = restore_model(parts)

    def save(self, folder: Path) -> None:
        self.encoder.save_pretrained(folder / _FOLDER)

    @staticmethod
    def load(checkpoint: Checkpoint) -> WhisperEncoder:
        return checkpoint.load(WhisperEncoder, _FOLDER).requires_grad_(False)


def _encoders_in(model: object) -> list[WhisperEncoder]:
    if not isinstance(model, torch.nn.Module):
        return []
    return [module for module in model.modules() if isinstance(module, WhisperEncoder)]
