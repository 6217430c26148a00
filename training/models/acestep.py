"""Flow matching for ACE-Step's transformer, under `Trainer`."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.utils import ModelOutput

from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.training.models.acestep_lora import save_lora

_TURBO_STEPS, _TURBO_SHIFT = 8, 3.0
_LOGIT_MEAN = -0.4
_CONDITION_DROPOUT = 0.15
_NULL = "pipeline.condition_encoder.null_condition_emb"


@dataclass
class FlowMatchingOutput(ModelOutput):
    loss: torch.Tensor | None = None


class AceStepForTraining(torch.nn.Module):
    """Trains a diffusers `AceStepTransformer1DModel` on the batches of `DataCollatorForLatents`.

    The transformer sees `t * noise + (1 - t) * x0` and predicts `noise - x0`; the loss is the mean squared error over
    real frames. As in ACE-Step, `t` is one of the 8 sampling steps for a turbo model. For any other it is the larger of
    two logit-normal draws, and 15% of training rows lose their conditioning, which guidance needs.

    Args:
        transformer: An ACE-Step pipeline's `transformer`.
        null_condition: What replaces dropped conditioning: the pipeline's `condition_encoder.null_condition_emb`.
    """

    accepts_loss_kwargs = False

    def __init__(self, transformer: torch.nn.Module, null_condition: torch.Tensor | None = None) -> None:
        super().__init__()
        config = getattr(transformer, "config", None)
        if not isinstance(transformer, torch.nn.Module) or not hasattr(config, "audio_acoustic_hidden_dim"):
            raise OptionError(f"AceStepForTraining takes `pipeline.transformer`, not a {type(transformer).__name__}.")
        self.transformer: Any = transformer
        self._is_turbo = getattr(config, "is_turbo", False) or getattr(config, "model_version", None) == "turbo"
        self._null: torch.Tensor | None
        self.register_buffer("_null", None, persistent=False)
        if null_condition is not None:
            width = transformer.config.encoder_hidden_size or transformer.config.hidden_size  # type: ignore[union-attr]
            if not torch.is_tensor(null_condition) or null_condition.numel() != width:
                raise OptionError(f"null_condition must be {_NULL}, a tensor of {width} numbers.")
            self._null = None if self._is_turbo else null_condition.detach().flatten().clone()
        elif not self._is_turbo:
            message = "This model generates with guidance, but its conditioning will never be dropped in training: "
            warnings.warn(f"{message}pass null_condition={_NULL}.", CorpusWarning, stacklevel=2)

    def forward(
        self,
        target_latents: torch.Tensor,
        attention_mask: torch.Tensor,
        context_latents: torch.Tensor,
        encoder_hidden_states: torch.Tensor,
        encoder_attention_mask: torch.Tensor | None = None,  # the transformer takes no masks
        metadata: Any = None,
        noise_seeds: torch.Tensor | None = None,
        return_loss: bool = True,  # tells `Trainer` that there is a loss to evaluate without labels
    ) -> FlowMatchingOutput:
        self._check_widths(target_latents, context_latents, encoder_hidden_states)
        clean = target_latents.float()
        dtype = self.transformer.dtype
        noise, time = self._draw(clean, noise_seeds)
        time = time.to(dtype)  # before mixing, so that the transformer is told the very t that was used
        share = time.float()[:, None, None]
        velocity = self.transformer(
            hidden_states=(share * noise + (1 - share) * clean).to(dtype),
            timestep=time,
            timestep_r=time,
            encoder_hidden_states=self._drop(encoder_hidden_states.to(dtype), noise_seeds),
            context_latents=context_latents.to(dtype),
            return_dict=False,
        )[0]
        errors = (velocity.float() - (noise - clean)).square().mean(dim=-1)  # [B, T]
        real = attention_mask != 0
        return FlowMatchingOutput(loss=torch.where(real, errors, 0).sum() / real.sum().clamp(min=1))

    def activation_checkpointing_enable(self, **settings: Any) -> None:
        """Recompute every layer in the backward pass. `Trainer` calls this for `activation_checkpointing=True`."""
        self.transformer.enable_gradient_checkpointing()

    def save_lora(self, folder: str | os.PathLike[str]) -> None:
        """Save the LoRA for `pipeline.load_lora_weights(folder)`, and for ACE-Step's app in `folder/adapter`.

        Args:
            folder: It is made if need be.
        """
        save_lora(self if hasattr(self, "peft_config") else self.transformer, Path(folder))

    def _drop(self, states: torch.Tensor, seeds: torch.Tensor | None) -> torch.Tensor:
        """Replace the conditioning of some training rows by the null condition."""
        if self._null is None or not self.training:
            return states
        dropped = torch.rand(len(states), device=states.device) < _CONDITION_DROPOUT
        if seeds is not None:
            dropped &= seeds < 0
        return torch.where(dropped[:, None, None], self._null.to(states), states)

    def _draw(self, clean: torch.Tensor, seeds: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        """Return noise and a time for each row: from torch's generator, or from the row's own seed."""
        own = {}
        if seeds is not None:
            own = {row: seed for row, seed in enumerate(seeds.tolist()) if seed >= 0}
        noise = torch.empty_like(clean)
        normal = clean.new_empty(len(clean), 1 if self._is_turbo else 2)
        if len(own) < len(clean):  # evaluating must not change what training draws next
            noise.normal_()
            normal.normal_()
        for row, seed in own.items():
            # NumPy fills in order, so a frame's noise is the same however far its batch is padded.
            generator = np.random.default_rng(seed)
            normal[row] = torch.from_numpy(generator.standard_normal(normal.shape[1]))
            noise[row] = torch.from_numpy(generator.standard_normal(tuple(clean.shape[1:]), np.float32))
        if not self._is_turbo:
            return noise, torch.sigmoid(normal.amax(dim=1) + _LOGIT_MEAN)
        even = (torch.special.ndtr(normal[:, 0]) * _TURBO_STEPS).ceil().clamp(min=1) / _TURBO_STEPS
        return noise, _TURBO_SHIFT * even / (1 + (_TURBO_SHIFT - 1) * even)

    def _check_widths(self, target: torch.Tensor, context: torch.Tensor, states: torch.Tensor) -> None:
        config = self.transformer.config
        width = config.audio_acoustic_hidden_dim
        wanted = [width, config.in_channels - width, config.encoder_hidden_size or config.hidden_size]
        found = [tensor.shape[-1] for tensor in (target, context, states)]
        if found != wanted:
            raise OptionError(
                f"target_latents, context_latents and encoder_hidden_states are {found} wide, but this transformer "
                f"takes {wanted}. Make the latents with the model that you train."
            )
