"""`--attn-implementation`. It is set after the build, which runs a model's frozen parts outside mixed precision."""

from typing import Any

import torch

from polycorpus.checks.trial.models import stock_model
from polycorpus.errors import OptionError
from polycorpus.processors.music.acestep import import_diffusers

_DIFFUSERS_NAMES = {"flash_attention_2": "flash", "sdpa": "native"}


def set_attention(model: torch.nn.Module, name: str) -> None:
    stock: Any = stock_model(model)
    try:
        if hasattr(stock, "set_attn_implementation"):
            stock.set_attn_implementation(name)
            # Where the package is missing, transformers may choose a flash kernel from the Hub, under that one's name.
            chosen = str(stock.config._attn_implementation)
            is_set = chosen == name or ("flash" in chosen and "flash" in name)
        else:
            is_set = hasattr(getattr(stock, "transformer", None), "set_attention_backend")
            if is_set:
                _set_acestep_attention(stock.transformer, _DIFFUSERS_NAMES.get(name, name))
    except (ImportError, RuntimeError, ValueError) as error:
        raise OptionError(f"--attn-implementation {name}: {error}") from error
    if not is_set:
        raise OptionError(f"{type(stock).__name__} cannot change its attention: leave out --attn-implementation.")


def _set_acestep_attention(transformer: Any, backend: str) -> None:
    with import_diffusers().attention_backend("native"):  # on leaving, it restores the default of every other model
        transformer.set_attention_backend(backend)
    # Under autocast, norms with float32 weights would hand the kernel float32 queries and keys.
    for name, module in transformer.named_modules():
        if name.endswith((".norm_q", ".norm_k")):
            module.register_forward_hook(_in_dtype_of_input)


def _in_dtype_of_input(module: torch.nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
    return output.to(inputs[0].dtype)
