"""Saving and restoring what a forward or backward pass changes."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def same_random_numbers() -> Iterator[None]:
    """Restore the generators of Python, NumPy and torch on exit, so that what is drawn inside is drawn again."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices, device_type="cuda"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class ModelState:
    """A snapshot of a model's modes and buffers.

    What a first call sets up is left alone, such as caches and transformers' hooks: half of that cannot be undone.

    Args:
        model: The model.
        all_buffers: Also save the buffers that are not persistent. In evaluation mode those are only caches.
    """

    def __init__(self, model: torch.nn.Module, *, all_buffers: bool) -> None:
        self._attributes: list[tuple[torch.nn.Module, str, object]] = []
        self._buffers: list[tuple[torch.Tensor, torch.Tensor]] = []  # each buffer, and a copy of its values
        self._persistent: list[tuple[torch.nn.Module, str, torch.Tensor]] = []
        self._versions: list[tuple[torch.Tensor, int]] = []
        for module in model.modules():
            self._save(module, all_buffers)

    def _save(self, module: torch.nn.Module, all_buffers: bool) -> None:
        self._attributes.append((module, "training", module.training))
        if "rope_deltas" in vars(module):  # Qwen-VL keeps its last batch's positions
            self._attributes.append((module, "rope_deltas", module.rope_deltas))
        for weight in module._parameters.values():
            if weight is not None and not weight.is_inference():  # an inference tensor has no version
                self._versions.append((weight, weight._version))
        for name, buffer in module._buffers.items():
            if buffer is None or buffer.is_meta:
                continue
            is_persistent = name not in module._non_persistent_buffers_set
            if is_persistent:
                self._persistent.append((module, name, buffer))
            if is_persistent or all_buffers:
                self._buffers.append((buffer, buffer.detach().clone()))

    def weights_have_changed(self) -> bool:
        """Return whether a weight has been changed in place since the snapshot."""
        return any(weight._version != version for weight, version in self._versions)

    def restore(self) -> None:
        """Put the modes and the buffers back."""
        for module, name, value in self._attributes:
            setattr(module, name, value)
        for module, name, buffer in self._persistent:
            module._buffers[name] = buffer
        for buffer, values in self._buffers:
            if not torch.equal(buffer, values):
                buffer.detach().copy_(values)


@contextmanager
def gradients_set_aside(model: torch.nn.Module) -> Iterator[None]:
    """Start with no gradients, and put the model's own back on exit."""
    saved = [(weight, weight.grad) for weight in model.parameters()]
    try:
        model.zero_grad()
        yield
    finally:
        for weight, gradient in saved:
            weight.grad = gradient
