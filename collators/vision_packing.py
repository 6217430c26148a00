"""What a packed batch needs beyond positions that restart. The model's own methods work it out for each sample."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from polycorpus.checks.packing.trial import USE_SDPA, PackingError
from polycorpus.checks.trial.precision import has_flash_attention

Masks = dict[str | None, torch.Tensor]  # by type of layer, or under None where all layers share one

_TOKEN_TYPES = ("mm_token_type_ids", "token_type_ids")
# They keep samples apart by themselves, and the masks that they make for `generate` do not fit their `forward`.
_NEED_NO_MASKS = ("paligemma", "gemma4_unified")


def rope_positions(model: torch.nn.Module, batch: Mapping[str, Any], lengths: list[int]) -> dict[str, Any]:
    """Return M-RoPE's `position_ids`, as in Qwen-VL: `[4, 1, S]`, the restarting ones, then time, height and width."""
    owner: PreTrainedModel = next((module for module in model.modules() if hasattr(module, "get_rope_index")), None)
    if owner is None:
        return {}
    parameters = inspect.signature(owner.get_rope_index).parameters
    inputs = {name: value for name, value in batch.items() if name in parameters}
    for name in inputs.keys() & {"input_ids", *_TOKEN_TYPES}:
        inputs[name] = pad_sequence(list(inputs[name][0].split(lengths)), batch_first=True)
    is_real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]  # [samples, longest]
    inputs["attention_mask"] = is_real.long()
    positions, _ = owner.get_rope_index(**inputs)
    return {"position_ids": torch.cat([batch["position_ids"], positions[:, is_real]])[:, None]}


def image_attention(model: PreTrainedModel, batch: Mapping[str, Any], lengths: list[int]) -> dict[str, Any]:
    """Return a `[1, 1, S, S]` mask for each type of layer, if the model reads images both ways, as Gemma does."""
    if not hasattr(model, "create_masks_for_generate"):
        return {}
    parameters = inspect.signature(model.create_masks_for_generate).parameters
    types_input = next((name for name in _TOKEN_TYPES if name in parameters and name in batch), None)
    if types_input is None or model.config.model_type in _NEED_NO_MASKS or not _looks_ahead(model, types_input):
        return {}
    if has_flash_attention(model):
        raise PackingError(
            f"{type(model).__name__} reads an image in both directions, which flash attention cannot do in a packed "
            "batch",
            USE_SDPA,
        )
    samples = _sample_masks(model, types_input, batch[types_input][0].split(lengths))
    masks = {layers: _block_diagonal(model, [sample[layers] for sample in samples]) for layers in samples[0]}
    return {"attention_mask": masks.get(None, masks)}


def _block_diagonal(model: PreTrainedModel, masks: list[torch.Tensor]) -> torch.Tensor:
    """Join the samples' masks, in the form that the model's attention takes."""
    sees = torch.block_diag(*masks)[None, None]
    if model.config.get_text_config()._attn_implementation == "sdpa":
        return sees
    return torch.zeros(sees.shape, dtype=model.dtype).masked_fill_(~sees, torch.finfo(model.dtype).min)


def _sample_masks(model: PreTrainedModel, types_input: str, samples: Iterable[torch.Tensor]) -> list[Masks]:
    """Return bool `[length, length]` masks for each sample's token types: whether one token sees another."""
    config = copy.deepcopy(model.config)
    config.get_text_config()._attn_implementation = "eager"  # whose masks are always written out
    by_sample = []
    for types in samples:
        embeddings = torch.empty(1, len(types), 0)
        masks = model.create_masks_for_generate(config, embeddings, None, None, None, **{types_input: types[None]})
        if not isinstance(masks, dict):
            masks = {None: masks}
        by_sample.append({layers: mask[0, 0] == 0 for layers, mask in masks.items()})
    return by_sample


def _looks_ahead(model: PreTrainedModel, types_input: str) -> bool:
    """Return whether an image token sees later ones. In small Gemma 4 models it does not, so they need no masks."""
    (masks,) = _sample_masks(model, types_input, [torch.tensor([0, 1, 1])])
    return any(mask[1, 2] for mask in masks.values())
