"""Looking inside the user's model."""

from itertools import chain, islice

import torch
import transformers

_WRAPPER_PACKAGES = ("peft.", "torch._dynamo.", "torch.nn.parallel.", "torch.distributed.", "deepspeed.")
_MAX_WRAPPERS = 5


def stock_model(model: torch.nn.Module) -> torch.nn.Module:
    """Return the transformers model inside the wrappers of PEFT, DDP and `torch.compile`, or else `model` itself."""
    for module in islice(model.modules(), _MAX_WRAPPERS + 1):
        if isinstance(module, transformers.PreTrainedModel):
            return module
        is_wrapper = any(base.__module__.startswith(_WRAPPER_PACKAGES) for base in type(module).__mro__)
        if not is_wrapper:
            break
    return model


def model_device(model: torch.nn.Module) -> torch.device:
    """Return the device of the model's first weight or buffer, or the CPU if it has neither."""
    for tensor in chain(model.parameters(), model.buffers()):
        return tensor.device
    return torch.device("cpu")
