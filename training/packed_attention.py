"""Attention on each sample of a pack alone.

Given a pack's mask, torch's SDPA scores every pair of tokens and then drops most of them, so a step's time and memory
grow with the square of the pack. The samples are read off the mask itself, so the result is the same for any model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS


class _Block(NamedTuple):
    """One sample's square on the diagonal of a pack's mask."""

    length: int
    mask: Tensor | None  # None where `is_causal` says it all, which lets SDPA skip the masked half
    is_causal: bool


@contextmanager
def attention_by_sample() -> Iterator[None]:
    """Split SDPA by sample. Keep the backward pass inside too: checkpointing must repeat the same operations."""
    if ALL_ATTENTION_FUNCTIONS["sdpa"] is not sdpa_attention_forward:  # a user's own
        yield
        return
    ALL_ATTENTION_FUNCTIONS["sdpa"] = _BySample()
    try:
        yield
    finally:
        del ALL_ATTENTION_FUNCTIONS["sdpa"]  # the override alone


class _BySample:
    def __init__(self) -> None:
        self._masks: dict[int, tuple[Tensor, list[_Block]]] = {}  # layers share theirs; holding one keeps its id

    def __call__(
        self,
        module: torch.nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: object,
        *more: Any,
        **named: Any,
    ) -> tuple[Tensor, None]:
        # Dropout would draw other numbers, and a position bias spans the pack.
        is_plain = not (more or named.get("dropout")) and named.get("position_bias") is None
        samples = self._samples(attention_mask, query.shape[2], key.shape[2]) if is_plain else []
        if len(samples) < 2:
            return sdpa_attention_forward(module, query, key, value, attention_mask, *more, **named)
        parts = (each.split([sample.length for sample in samples], dim=2) for each in (query, key, value))
        outputs = [
            sdpa_attention_forward(module, *own, sample.mask, **named | {"is_causal": sample.is_causal})[0]
            for sample, *own in zip(samples, *parts, strict=True)
        ]
        return torch.cat(outputs, dim=1), None

    def _samples(self, mask: object, queries: int, keys: int) -> list[_Block]:
        if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
            return []
        if queries != keys or mask.shape != (1, 1, queries, keys):
            return []
        if id(mask) not in self._masks:
            self._masks[id(mask)] = mask, _blocks(mask[0, 0])
        return self._masks[id(mask)][1]


def _blocks(sees: Tensor) -> list[_Block]:
    """Return the mask's samples, each from a token that does not see the one before; or none if they overlap."""
    starts = (~sees.diagonal(-1)).nonzero()[:, 0] + 1
    blocks = [sees[start:end, start:end] for start, end in pairwise([0, *starts.tolist(), len(sees)])]
    if sum(block.count_nonzero() for block in blocks) != sees.count_nonzero():
        return []
    samples = []
    for block in blocks:
        is_causal = torch.equal(block, torch.ones_like(block).tril_())
        samples.append(_Block(len(block), None if is_causal or block.all() else block[None, None], is_causal))
    return samples
