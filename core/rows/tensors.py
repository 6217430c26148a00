"""Tensors to stored cells and back, bit for bit."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from polycorpus.errors import BadRecord
from polycorpus.rows.latents import TENSORS, check_shapes

MAX_SAMPLE_BYTES = 2**30  # ten minutes of ACE-Step in float32 take about 2**25
_NAMES = ("bfloat16", "float16", "float32", "float64", "bool", "uint8", "int8", "int16", "int32", "int64")
_DTYPES = {name: getattr(torch, name) for name in _NAMES}


def as_tensor(cell: Any, name: str) -> torch.Tensor:
    """Return the tensor for a stored cell in any format of `datasets`, a tensor, an array or nested lists."""
    try:
        if isinstance(cell, Mapping):
            cell = _from_stored(cell)
        tensor = cell if torch.is_tensor(cell) else torch.tensor(cell)
        if tensor.dtype not in _DTYPES.values() or tensor.layout != torch.strided:
            raise TypeError(f"it must be dense and one of {', '.join(_NAMES)}, not {tensor.dtype}")
        if tensor.nbytes > MAX_SAMPLE_BYTES:
            raise ValueError(f"its {tensor.nbytes:,} bytes are over the limit of {MAX_SAMPLE_BYTES:,}")
        return tensor.detach()
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise BadRecord("not a usable tensor", f"{name}: {error}") from error


def _from_stored(cell: Mapping[str, Any]) -> torch.Tensor:
    dtype, shape, data = _DTYPES[str(cell["dtype"])], list(map(int, cell["shape"])), cell["data"]
    data = np.frombuffer(bytes(data), np.uint8) if isinstance(data, list | bytes) else np.asarray(data)
    if data.size != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{data.size} bytes cannot be {dtype} of shape {shape}")
    try:  # a view of the cache, which nothing writes to; `from_numpy` would warn that it is read-only
        flat = torch.from_dlpack(np.ascontiguousarray(data, np.uint8))
    except BufferError:  # older versions cannot pass on such an array
        flat = torch.from_numpy(np.array(data, np.uint8))
    return flat.view(dtype).view(shape)


def read_tensors(sample: Mapping[str, Any]) -> tuple[dict[str, torch.Tensor], dict[str, int]]:
    """Return the five tensors of a sample, which fit each other, and their widths."""
    missing = [name for name in TENSORS if sample.get(name) is None]
    if missing:
        fix = "preprocess the song again, or give its own name for each with columns="
        raise BadRecord("missing key", f"it has no {', '.join(missing)}; {fix}")
    tensors = {name: as_tensor(sample[name], name) for name in TENSORS}
    return tensors, check_shapes({name: tensor.shape for name, tensor in tensors.items()})


def finite_cell(tensor: torch.Tensor, name: str) -> dict[str, Any]:
    """Return what a row stores. Raises `BadRecord` for NaN and infinity."""
    # NaN and infinity both show in the extremes, which are far quicker to find than a mask of every value.
    if tensor.is_floating_point() and not all(map(math.isfinite, tensor.aminmax())):
        raise BadRecord("NaN or infinity", f"in {name}; preprocess the song again, in bfloat16 or float32")
    # A tensor of one element counts as contiguous whatever its stride, and then cannot be viewed.
    data = tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
    return {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape), "data": data}
