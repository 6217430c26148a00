"""What a packed batch needs beyond positions that restart. The model's own methods work it out for each sample."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from polycorpus.collators.packing.precision import has_flash_attention
from polycorpus.errors import CorpusError

_TOKEN_TYPES = ("mm_token_type_ids", "token_type_ids")
# They keep samples apart by themselves, and the masks that they make for `generate` do not fit their `forward`.
_NEED_NO_MASKS = ("paligemma", "gemma4_unified")


def rope_positions(model: torch.nn.Module, batch: Mapping[str, Any], lengths: list[int]) -> dict[str, Any]:
    """For M-RoPE, as in Qwen-VL: `[4, 1, S]`, the restarting positions and then time, height and width."""
    owner: Any = next((module for module in model.modules() if hasattr(module, "get_rope_index")), None)
    if owner is None:
        return {}
    taken = inspect.signature(owner.get_rope_index).parameters
    inputs = {name: value for name, value in batch.items() if name in taken}
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]  # [samples, longest]
    for name in inputs.keys() & {"input_ids", *_TOKEN_TYPES}:
        inputs[name] = pad_sequence(list(inputs[name][0].split(lengths)), batch_first=True)
    positions, _ = owner.get_rope_index(**inputs | {"attention_mask": real.long()})
    return {"position_ids": torch.cat([batch["position_ids"], positions[:, real]])[:, None]}


def image_attention(model: Any, batch: Mapping[str, Any], lengths: list[int]) -> dict[str, Any]:
    """For models that read an image in both directions, as Gemma does: `[1, 1, S, S]` for each type of layer."""
    make = getattr(model, "create_masks_for_generate", None)
    taken = inspect.signature(make).parameters if make else {}
    name = next((name for name in _TOKEN_TYPES if name in taken and name in batch), None)
    if name is None or model.config.model_type in _NEED_NO_MASKS or not _looks_ahead(model, name):
        return {}
    if has_flash_attention(model):
        raise CorpusError(
            f"{type(model).__name__} reads an image in both directions, which flash attention cannot do in a packed "
            'batch. Give the model attn_implementation="sdpa".'
        )
    samples = _masks(model, name, batch[name][0].split(lengths))

    def joined(masks: list[torch.Tensor]) -> torch.Tensor:
        seen = torch.block_diag(*masks)[None, None]
        if model.config.get_text_config()._attn_implementation == "sdpa":
            return seen
        return torch.zeros(seen.shape, dtype=model.dtype).masked_fill_(~seen, torch.finfo(model.dtype).min)

    masks = {layers: joined([sample[layers] for sample in samples]) for layers in samples[0]}
    return {"attention_mask": masks.get(None, masks)}


def _masks(model: Any, name: str, samples: Any) -> list[dict[str | None, torch.Tensor]]:
    """For each sample's token types and each type of layer, `[length, length]`: whether a token sees another."""
    config = copy.deepcopy(model.config)
    config.get_text_config()._attn_implementation = "eager"  # whose masks are always written out
    made = (
        model.create_masks_for_generate(config, torch.empty(1, len(types), 0), None, None, None, **{name: types[None]})
        for types in samples
    )
    by_layers = (masks if isinstance(masks, dict) else {None: masks} for masks in made)
    return [{layers: mask[0, 0] == 0 for layers, mask in masks.items()} for masks in by_layers]


def _looks_ahead(model: Any, name: str) -> bool:
    """Small Gemma 4 models do not, and so need no masks, and can use flash attention."""
    (masks,) = _masks(model, name, [torch.tensor([0, 1, 1])])
    return any(mask[1, 2] for mask in masks.values())
