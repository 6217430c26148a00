"""Loading a model with its layers in 4 bits, through bitsandbytes, as QLoRA does."""

from importlib.util import find_spec
from typing import Any

import torch
from transformers import BitsAndBytesConfig, PreTrainedModel

from polycorpus.errors import CorpusError, OptionError

# Patterns of module names. Only the numbered blocks of a model are quantised, and so no head or pooler, which a run may
# train in full. Neither are CSM's codec, which made the rows, and MMS's adapters, which are replaced after loading.
_KEPT_WHOLE = [r"(?!.*\.\d+\.).*", r"codec_model", r".*\.adapter_layer"]


def require_bitsandbytes() -> None:
    if find_spec("bitsandbytes") is None:
        raise CorpusError("Loading in 4 bits needs bitsandbytes: install polycorpus with the extra [qlora].")


def from_pretrained(loader: Any, name: str, *, load_in_4bit: bool = False, **arguments: Any) -> Any:
    """Call `loader.from_pretrained`. With `load_in_4bit`, linear layers are NF4, and compute in the model's type."""
    if not load_in_4bit:
        return loader.from_pretrained(name, **arguments)
    require_bitsandbytes()
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", llm_int8_skip_modules=list(_KEPT_WHOLE))
    model = loader.from_pretrained(name, quantization_config=config, **arguments)
    from bitsandbytes.nn import Linear4bit

    layers = [module for module in model.modules() if isinstance(module, Linear4bit)]
    if not layers:
        raise OptionError(f"{name} has no linear layers to load in 4 bits: leave out --load-in-4bit.")
    for layer in layers:
        layer.compute_dtype = model.dtype
        # On such a CPU, the first evaluation would repack the weights into a form that gives no gradients.
        layer.support_avx512bf16_for_cpu = False
    return model


def is_quantized(model: torch.nn.Module) -> bool:
    return bool(getattr(model, "is_quantized", False))


def was_loaded_in_4bit(model: PreTrainedModel) -> bool:
    """Return whether `from_pretrained` above has quantised the model, so that it can do the same again."""
    config = getattr(getattr(model, "hf_quantizer", None), "quantization_config", None)
    return getattr(config, "llm_int8_skip_modules", None) == _KEPT_WHOLE
