"""A model without its weights, for the pickle of a collator that a `DataLoader` sends to each spawned worker."""

import sys
from itertools import islice
from typing import Any

import torch
import transformers


def stock_model(model: torch.nn.Module) -> torch.nn.Module:
    """The transformers model inside the wrappers of PEFT, DDP and `torch.compile`, or else `model` itself."""
    wrappers = ("peft.", "torch._dynamo.", "torch.nn.parallel.", "torch.distributed.", "deepspeed.")
    for each in islice(model.modules(), 6):
        if isinstance(each, transformers.PreTrainedModel):
            return each
        if not any(base.__module__.startswith(wrappers) for base in type(each).__mro__):
            break
    return model


def blueprint(model: torch.nn.Module, is_read: bool) -> tuple[Any, ...]:
    """The arguments of `on_meta_device`. A model that no worker reads becomes an empty module."""
    if not (is_read and isinstance(model, transformers.PreTrainedModel)):
        return (torch.nn.Module,)
    # FSDP and `WeightedLM` make their classes at run time, where pickle cannot find them.
    named = (each for each in type(model).__mro__ if getattr(sys.modules[each.__module__], each.__name__, 0) is each)
    return next(each for each in named if issubclass(each, transformers.PreTrainedModel)), model.dtype, model.config


def on_meta_device(cls: type[torch.nn.Module], dtype: torch.dtype | None = None, *config: Any) -> torch.nn.Module:
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return torch.nn.Module.to(cls(*config), dtype=dtype)
