"""Running a user's model on a batch, and leaving the model and the run's random numbers as they were."""

import inspect
import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from typing import Any

import numpy as np
import torch

from polycorpus.collators.model_inputs import accepted_inputs

_FOR_THE_LOSS = ("labels", "shift_labels", "logits_to_keep")
_KEPT_LOGITS = 1024  # of a position: a large vocabulary's would fill the memory


@contextmanager
def same_random_numbers() -> Iterator[None]:
    """What is drawn inside, from the generators of Python, NumPy and torch, will be drawn again afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices, device_type="cuda"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def evaluating(model: torch.nn.Module, batch: Mapping[str, Any]) -> Iterator[set[torch.dtype]]:
    """Yields the types in which the layers have computed so far: under autocast, the weights do not tell."""
    precisions: set[Any] = set()
    modes = [(module, module.training) for module in model.modules()]
    versions = [(weight, weight._version) for weight in model.parameters()]
    layers = (module for module in model.modules() if next(module.children(), None) is None)
    hooks = [each.register_forward_hook(lambda _, __, out: precisions.add(getattr(out, "dtype", 0))) for each in layers]
    try:
        model.eval()
        yield precisions
    finally:
        for hook in hooks:
            hook.remove()
        if any(weight._version != version for weight, version in versions):
            logits_of(model.train(), batch)  # RWKV scales its weights down to evaluate, and back when it next trains
        for module, training in modes:
            module.training = training


@torch.no_grad()
def logits_of(model: torch.nn.Module, batch: Mapping[str, Any]) -> torch.Tensor:
    """[rows, positions, part of the vocabulary], on the CPU."""
    taken = inspect.signature(model.forward).parameters
    needed = {name for name, each in taken.items() if each.default is each.empty}
    inputs = {name: value for name, value in batch.items() if name not in _FOR_THE_LOSS or name in needed}
    outputs = model(**accepted_inputs(model, _moved(inputs, next(model.parameters()).device)))
    if isinstance(outputs, Mapping):
        outputs = outputs["logits"]
    logits = outputs if torch.is_tensor(outputs) else next(each for each in outputs if each.ndim == 3)
    return logits[..., :: -(-logits.shape[-1] // _KEPT_LOGITS)].float().cpu()


def layer_outputs(model: torch.nn.Module, batch: Mapping[str, Any], place: int) -> tuple[torch.Tensor, ...]:
    """The logits of a one-row batch, then what each linear layer gives at `place`, up to the first experts.

    A leak that rounding hides in the logits shows here. From the experts on, any token changes how all are rounded.
    """
    outputs: list[torch.Tensor | None] = []

    def note(layer: torch.nn.Module, _: Any, output: Any) -> None:
        if layer in experts:
            outputs.append(None)
        elif torch.is_tensor(output) and output.shape[:-1] == batch["input_ids"].shape[:2]:
            outputs.append(output[0, place].float().cpu())

    experts = {layer for name, layer in model.named_modules() if "expert" in name}
    layers = (layer for layer in model.modules() if isinstance(layer, torch.nn.Linear) or layer in experts)
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(note))
        logits = logits_of(model, batch)[0]
    return logits, *takewhile(torch.is_tensor, outputs)  # type: ignore[arg-type]


def _moved(value: Any, device: torch.device) -> Any:
    if type(value) is dict:
        return {name: _moved(each, device) for name, each in value.items()}
    return value.to(device) if torch.is_tensor(value) else value
