"""A GPU that is only a label: tensors compute on the CPU, but say "cuda:0" and keep CUDA's rules about devices.

The label is on a tensor's storage, so views share it. Autocast, TF32 and speed are not modelled.
"""

import os
from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
# Fused optimisers and pinned memory would call CUDA itself.
FLAGS = ("--use-cpu", "false", "--optim", "sgd", "--dataloader-pin-memory", "false")

_MAY_MIX = {"copy_", "__setitem__", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "ctc_loss"}
_PROPERTIES = {"device": GPU, "is_cuda": True, "is_cpu": False}


@contextmanager
def pretend_gpu():
    """Within it, give a recipe `FLAGS`, or `TrainingArguments` the same."""
    with (
        mock.patch.dict(os.environ, ACCELERATE_TORCH_DEVICE="cuda:0", USE_HUB_KERNELS="NO"),
        mock.patch("torch.cuda.set_device"),
        mock.patch("torch.cuda.is_current_stream_capturing", lambda: False),
        mock.patch("torch.accelerator.device_count", lambda: 1),
        _CudaRules(),
    ):
        yield


def on_gpu(value):
    return getattr(_storage(value), "is_on_pretend_gpu", False)


def _storage(value):
    if not torch.is_tensor(value):
        return None
    while torch._C._functorch.is_functorch_wrapped_tensor(value):
        value = torch._C._functorch.get_unwrapped(value)
    return None if value.is_sparse or value.is_meta or value.is_mkldnn else value.untyped_storage()


def _label(result):
    for each in tree_leaves(tuple(result) if isinstance(result, tuple) else result):
        storage = _storage(each)
        if storage is not None:
            storage.is_on_pretend_gpu = True
    return result


def _destination(name, tensor, arguments):
    """Return the type of the device that `to`, `cpu`, `cuda` or `type_as` moves a tensor to."""
    if name in ("cpu", "cuda"):
        return name
    place = next((each for each in arguments if isinstance(each, str | torch.device | torch.Tensor)), tensor)
    if not torch.is_tensor(place):
        return torch.device(place).type
    return "cuda" if on_gpu(place) else place.device.type


def _refuse_mixed_devices(name, first, tensors):
    """One of `tensors` is on the GPU. CUDA lets scalars mix, and a tensor on the GPU take indices from the CPU."""
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
    arrays = [each for each in tensors if each.ndim and not each.is_meta]
    if name == "__getitem__":
        if not on_gpu(first) and any(map(on_gpu, arrays)):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
    elif name not in _MAY_MIX and not all(map(on_gpu, arrays)):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu, in {name}")


class _CudaRules(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.pid = os.getpid()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        uses_gpu = any(map(on_gpu, tensors))
        if name == "_parse_to":
            return func(*args, **kwargs)
        if name == "__get__":
            return self._property(func, args) if uses_gpu else func(*args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, args[0], [*args[1:], *kwargs.values()], kwargs.get("copy", False))
        if kwargs.get("device") is not None:
            return self._make(func, args, kwargs, uses_gpu)
        if not uses_gpu:
            return func(*args, **kwargs)
        _refuse_mixed_devices(name, args[0] if args else None, tensors)
        result = func(*args, **kwargs)
        if name == "__getitem__" and not on_gpu(args[0]):
            return result
        self._refuse_fork(result)
        return result if name == "copy_" else _label(result)

    def _property(self, getter, args):
        name = getter.__self__.__name__
        return _PROPERTIES[name] if name in _PROPERTIES else _label(getter(*args))

    def _move(self, name, tensor, arguments, copies):
        typed = (each for each in arguments if isinstance(each, torch.dtype | torch.Tensor))
        dtype = next((getattr(each, "dtype", each) for each in typed), None)
        device = _destination(name, tensor, arguments)
        crosses = (device == "cuda") != on_gpu(tensor)
        result = tensor.to(CPU if device == "cuda" else device, dtype, copy=crosses or copies)
        if crosses:
            self._refuse_fork(result)
        return _label(result) if device == "cuda" else result

    def _make(self, func, args, kwargs, uses_gpu):
        """Run a function that is given `device=`."""
        wants_gpu = torch.device(kwargs["device"]).type == "cuda"
        result = func(*args, **kwargs | ({"device": CPU} if wants_gpu else {}))
        if func.__name__ == "as_tensor" and wants_gpu != uses_gpu:
            result = result.clone()
        if wants_gpu:
            self._refuse_fork(result)
        return _label(result) if wants_gpu else result

    def _refuse_fork(self, result):
        if os.getpid() != self.pid and torch.is_tensor(result):
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
