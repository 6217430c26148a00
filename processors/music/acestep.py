"""ACE-Step's frozen models: a song and its description to the tensors that the transformer trains on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from safetensors.torch import load, save
from transformers import AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from polycorpus.digest import digest
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.processors.base import Checkpoint, device_of
from polycorpus.processors.fingerprints import (
    model_settings,
    tensor_digests,
    tokenizer_digest,
    vocabulary_digest,
    weights_digest,
)
from polycorpus.processors.music.prompts import caption_prompt, lyrics_prompt, tokenize
from polycorpus.rows.song import Song

if TYPE_CHECKING:
    from diffusers import AceStepConditionEncoder, AceStepPipeline, AutoencoderOobleck

_TILE_SECONDS = 26  # with its margins, 30 s of ACE-Step's audio
_MARGIN_FRAMES = 50  # on each side; an Oobleck encoder sees under 45 frames either way, so tiles join exactly
_TIMBRE_SECONDS = 30  # of silence, where there is no reference recording


def import_diffusers() -> ModuleType:
    """Import diffusers, or raise a `CorpusError` that says how to install it."""
    try:
        import diffusers
    except ImportError as error:
        raise CorpusError("ACE-Step needs diffusers: install polycorpus with the extra [acestep].") from error
    return diffusers


@dataclass
class AceStepEncoder:
    """The parts of an ACE-Step pipeline that encode a song and its description."""

    vae: "AutoencoderOobleck"
    text_encoder: PreTrainedModel
    condition_encoder: "AceStepConditionEncoder"
    tokenizer: PreTrainedTokenizerBase

    @classmethod
    def of(cls, pipeline: "AceStepPipeline") -> "AceStepEncoder":
        parts = {field.name: getattr(pipeline, field.name, None) for field in fields(cls)}
        missing = [name for name, part in parts.items() if part is None]
        if missing:
            found = f"this {type(pipeline).__name__} has no {', '.join(missing)}"
            raise OptionError(f"from_acestep takes a diffusers AceStepPipeline, but {found}.")
        return cls(**parts)

    def __getstate__(self) -> dict[str, Any]:
        """Detach the weights that `weight_norm` derives at every call, which spawned workers would refuse."""
        for module in self.vae.modules():
            if hasattr(module, "weight_g"):
                module.weight = module.weight.detach()
        return vars(self)

    @property
    def sample_rate(self) -> int:
        return int(self.vae.config.sampling_rate)

    @property
    def hop(self) -> int:
        return math.prod(self.vae.config.downsampling_ratios)

    def models(self) -> dict[str, Any]:
        return {"vae": self.vae, "text_encoder": self.text_encoder, "condition_encoder": self.condition_encoder}

    @torch.no_grad()
    def encode(
        self, stereo: np.ndarray, length: int, song: Song, name: str, remembered: Callable[..., bytes]
    ) -> dict[str, torch.Tensor]:
        """Return the five tensors for `stereo` [2, time], zero-padded to `length`, in the condition encoder's dtype."""
        if length < self.hop:
            raise BadRecord("audio too short", f"under one frame of {self.hop} samples; raise min_duration")
        for model in self.models().values():
            model.eval()
        real = stereo.shape[1]
        dtype = self.condition_encoder.dtype
        padded = np.pad(stereo, ((0, 0), (0, length - real)))
        target = load(remembered(lambda: save({"0": self._latents(padded).to(dtype)}), "latents", padded))["0"]
        prompts = caption_prompt(song, real / self.sample_rate), lyrics_prompt(song)
        caption, lyrics = (np.array(tokenize(self.tokenizer, prompt, name), dtype=np.int64) for prompt in prompts)
        conditions = load(remembered(lambda: save(self._conditions(caption, lyrics)), "encoded", caption, lyrics))
        silence = self.condition_encoder.silence_latent[0].to("cpu", dtype)
        frames = torch.arange(len(target))
        return {
            "target_latents": target,
            "attention_mask": (frames * self.hop < real).to(dtype),
            # Text to music: the source is silence, and a mask of ones asks for every frame.
            "context_latents": torch.cat([silence[frames % len(silence)], torch.ones_like(target)], dim=1),
            **conditions,
        }

    def _latents(self, audio: np.ndarray) -> torch.Tensor:
        """Return [frames, width]: the posterior's mean, since a cache holds nothing random."""
        step = math.ceil(_TILE_SECONDS * self.sample_rate / self.hop)
        tiles = []
        for first in range(0, math.ceil(audio.shape[1] / self.hop), step):
            margin = min(first, _MARGIN_FRAMES)
            window = audio[None, :, (first - margin) * self.hop : (first + step + _MARGIN_FRAMES) * self.hop]
            latents = self.vae.encode(torch.from_numpy(window).to(_running_device(self.vae), self.vae.dtype))
            tiles.append(latents.latent_dist.mode()[0, :, margin : margin + step].T.cpu())
        return torch.cat(tiles).contiguous()

    def _conditions(self, caption_ids: np.ndarray, lyric_ids: np.ndarray) -> dict[str, torch.Tensor]:
        text_device = _running_device(self.text_encoder)
        caption = torch.tensor(caption_ids[None], device=text_device)
        lyrics = torch.tensor(lyric_ids[None], device=text_device)
        text_states = self.text_encoder(input_ids=caption).last_hidden_state
        lyric_states = self.text_encoder.get_input_embeddings()(lyrics)
        device = _running_device(self.condition_encoder)
        dtype = self.condition_encoder.dtype
        timbre = self.condition_encoder.silence_latent[:, : math.ceil(_TIMBRE_SECONDS * self.sample_rate / self.hop)]
        states, mask = self.condition_encoder(
            text_hidden_states=text_states.to(device, dtype),
            text_attention_mask=torch.ones(caption.shape, dtype=torch.bool, device=device),
            lyric_hidden_states=lyric_states.to(device, dtype),
            lyric_attention_mask=torch.ones(lyrics.shape, dtype=torch.bool, device=device),
            refer_audio_acoustic_hidden_states_packed=timbre.to(device, dtype),
            refer_audio_order_mask=torch.zeros(1, dtype=torch.long, device=device),
        )
        return {"encoder_hidden_states": states[0].cpu(), "encoder_attention_mask": mask[0].cpu()}

    def identity(self) -> dict[str, str]:
        encoders = digest(weights_digest(self.text_encoder), weights_digest(self.condition_encoder))
        return {"vocabulary": vocabulary_digest(self.tokenizer), "codec": weights_digest(self.vae), "encoder": encoders}

    def cache_state(self) -> Any:
        models = {name: (tensor_digests(model), model_settings(model)) for name, model in self.models().items()}
        return tokenizer_digest(self.tokenizer), models

    @classmethod
    def load(cls, checkpoint: Checkpoint, dtypes: dict[str, str]) -> "AceStepEncoder":
        diffusers = import_diffusers()

        def part(loader: Any, name: str, **arguments: Any) -> Any:
            return checkpoint.load(loader, name, dtype=getattr(torch, dtypes.get(name, "float32")), **arguments)

        return cls(
            vae=part(diffusers.AutoencoderOobleck, "vae"),
            text_encoder=part(AutoModel, "text_encoder"),
            condition_encoder=part(diffusers.AceStepConditionEncoder, "condition_encoder"),
            tokenizer=checkpoint.load(AutoTokenizer, "tokenizer"),
        )


def _running_device(model: torch.nn.Module) -> torch.device:
    """Return the device where the model runs. An offloaded model waits on the CPU, and its hook says where."""
    return getattr(getattr(model, "_hf_hook", None), "execution_device", None) or device_of(model)
