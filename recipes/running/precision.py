"""`--dtype`, and the mixed precision that it calls for."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from transformers import PreTrainedConfig, TrainingArguments

from polycorpus.errors import OptionError
from polycorpus.recipes.options import RunOptions
from polycorpus.recipes.running.adapter_folder import find_adapter

MIXED_PRECISION = {"bfloat16": "bf16", "float16": "fp16"}  # the field of `TrainingArguments` for each 16-bit type


def implied_precision(options: RunOptions, given: Mapping[str, Any]) -> dict[str, bool]:
    """Return `bf16` or `fp16` if `--dtype` is of 16 bits. Only autocast can mix such weights with those that train.

    Args:
        options: The run's.
        given: The `TrainingArguments` that the user gave.
    """
    dtype = _stored_dtype(options.model) if options.dtype == "auto" else options.dtype
    switch = MIXED_PRECISION.get(dtype or "")
    if switch is None or given.get("bf16") or given.get("fp16"):
        return {}
    if switch not in given:
        return {switch: True}
    if options.dtype == "auto":
        return {}
    raise OptionError(f"--dtype {dtype} trains in mixed precision, which --{switch} false turns off. Leave one out.")


def loading_dtype(options: RunOptions, arguments: TrainingArguments, lora_rank: int) -> torch.dtype | str:
    """Return the type to load the model in. Weights that will train are never rounded to 16 bits on the way."""
    if not (lora_rank and (arguments.bf16 or arguments.fp16)):
        return torch.float32
    return "auto" if options.dtype in (None, "auto") else getattr(torch, str(options.dtype))


def _stored_dtype(model: str) -> str | None:
    """Return the type that a checkpoint's config states, if it does."""
    adapter = find_adapter(model)
    config = {}
    if model:
        with suppress(OSError):  # loading the model tells why
            config = PreTrainedConfig.get_config_dict(adapter.base if adapter else model)[0]
    return config.get("dtype") or config.get("torch_dtype")
