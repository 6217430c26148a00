"""Noticing that a module's weights have changed in place, and telling that from a move or a cast."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch.utils.data import get_worker_info

from polycorpus.digest import digest
from polycorpus.processors.fingerprints import tensor_digests

_SAMPLED = 2**18  # values in all: a millisecond or two to compare
_HALF_PRECISION = (torch.float16, torch.bfloat16)


@dataclass
class _Weight:
    shape: torch.Size
    dtype: torch.dtype
    digest: str
    sample: torch.Tensor  # evenly spaced values, as float32 on the CPU


class WeightWatch:
    """Remembers a module's weights by a digest and a sample of each.

    Weights that are sharded or offloaded, or on a GPU that this process cannot use, are taken to be unchanged.
    """

    def __init__(self) -> None:
        self.digests: list[str] = []  # of the weights now, last; before it, those that they were cast from
        self._given: str | None = None
        self._weights: dict[str, _Weight] = {}
        self._edit_marks: list[tuple[int, int]] = []

    @property
    def has_changed(self) -> bool:
        """Whether the weights are other ones than when `digest` was last called."""
        return self._given is not None and self._given not in self.digests

    def digest(self, module: torch.nn.Module) -> str:
        """Return `weights_digest(module)`."""
        self._read(module)
        self._given = self.digests[-1]
        return self._given

    def read(self, module: torch.nn.Module) -> None:
        """Look at every value."""
        if self._comparable(module):
            self._read(module)

    def glance(self, module: torch.nn.Module) -> None:
        """Look at torch's count of in-place edits, and at the samples, since an edit of `.data` is not counted."""
        tensors = self._comparable(module)
        if not tensors:
            return
        known = torch.cat([weight.sample for weight in self._weights.values()])
        if _edit_marks(tensors) != self._edit_marks or not _same(torch.cat(_samples(tensors)), known):
            self._read(module)

    def _comparable(self, module: torch.nn.Module) -> list[torch.Tensor]:
        """Return the tensors that were read before, or none if they cannot be read now."""
        found = _tensors(module)
        tensors = [found.get(name) for name in self._weights]
        whole = [
            tensor
            for tensor, weight in zip(tensors, self._weights.values(), strict=True)
            if tensor is not None and _is_readable(tensor) and tensor.shape == weight.shape
        ]
        return whole if len(whole) == len(tensors) else []

    def _read(self, module: torch.nn.Module) -> None:
        digests = tensor_digests(module)
        tensors = {name: each for name, each in _tensors(module).items() if name in digests and _is_readable(each)}
        samples = _samples(list(tensors.values()))
        weights = {
            name: _Weight(tensor.shape, tensor.dtype, digests[name], sample)
            for (name, tensor), sample in zip(tensors.items(), samples, strict=True)
        }
        before = self._weights
        now = digest(sorted(digests.values()))
        is_cast = weights.keys() == before.keys() and all(_is_cast(before[name], weights[name]) for name in weights)
        is_same_model = (is_cast and weights) or self.digests[-1:] == [now]
        earlier = self.digests if is_same_model else []
        self.digests = [*(known for known in earlier if known != now), now]
        self._weights = weights
        self._edit_marks = _edit_marks(list(tensors.values()))


class EditCount:
    """Follows torch's count of the in-place edits to some modules' parameters, which a move or a cast leaves alone."""

    def __init__(self, modules: Iterable[object]) -> None:
        every = (each for module in modules if isinstance(module, torch.nn.Module) for each in module.parameters())
        self._parameters = [each for each in every if not each.is_inference()]
        self._count = self._total()

    def has_risen(self) -> bool:
        """Return whether there was an edit since the last call."""
        before = self._count
        self._count = self._total()
        return before != self._count

    def _total(self) -> int:
        return sum(each._version for each in self._parameters)


def _tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict([*module.named_parameters(), *module.named_buffers()])


def _is_readable(tensor: torch.Tensor) -> bool:
    if type(tensor) not in (torch.nn.Parameter, torch.Tensor) or tensor.is_meta:
        return False
    return tensor.device.type == "cpu" or get_worker_info() is None


def _edit_marks(tensors: list[torch.Tensor]) -> list[tuple[int, int]]:
    """Return each tensor's address and its count of in-place edits."""
    return [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]


def _samples(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Return some values of each tensor. A GPU is waited for only once."""
    if not tensors:
        return []
    count = max(_SAMPLED // len(tensors), 1)
    # An odd step does not stay in one column of a matrix.
    picked = [each.detach().reshape(-1)[:: each.numel() // count | 1] for each in tensors]
    joined = torch.cat([each.to(tensors[0].device, torch.float32) for each in picked])
    return list(joined.cpu().split([len(each) for each in picked]))


def _is_cast(before: _Weight, now: _Weight) -> bool:
    """Return whether a weight is the same, or has only been rounded, perhaps on a round trip through 16 bits."""
    if before.digest == now.digest:
        return True
    if before.shape != now.shape:
        return False
    if _same(before.sample, now.sample):
        return before.dtype != now.dtype  # otherwise a value outside the sample has changed
    once = [before.sample.to(dtype) for dtype in _HALF_PRECISION]
    twice = [each.to(dtype) for each, dtype in zip(once, reversed(_HALF_PRECISION), strict=True)]
    return any(_same(each.float(), now.sample) for each in (*once, *twice))


def _same(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Compare bits, so that NaN equals NaN."""
    return torch.equal(one.view(torch.int32), other.view(torch.int32))
