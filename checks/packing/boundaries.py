"""The ways to tell a model where the samples of a packed row meet, beyond `position_ids` that restart."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from polycorpus.checks.trial.precision import has_flash_attention


class SequenceBoundaries(NamedTuple):
    """Which inputs mark the boundaries between packed samples."""

    indices: bool = False  # `seq_idx` and `cu_seq_lens`, for the kernels of convolutions and recurrent layers
    mask: torch.dtype | None = None  # of a 4-D attention mask, for attention that does not read `position_ids`

    def inputs(self, lengths: Sequence[int]) -> dict[str, torch.Tensor | int]:
        """Return those inputs for a row that holds samples of these lengths.

        >>> SequenceBoundaries(indices=True).inputs([2, 1])["seq_idx"].tolist()
        [[0, 0, 1]]
        """
        inputs: dict[str, torch.Tensor | int] = {}
        sample = torch.repeat_interleave(torch.tensor(lengths))  # of each position
        if self.indices:
            ends = torch.tensor([0, *lengths]).cumsum(0).int()
            inputs |= {"seq_idx": sample[None].int(), "cu_seq_lens_q": ends, "cu_seq_lens_k": ends}
            inputs |= {"max_length_q": max(lengths), "max_length_k": max(lengths)}
        if self.mask is not None:
            hidden = ~(sample[:, None] == sample).tril()
            mask = torch.zeros(hidden.shape, dtype=self.mask).masked_fill_(hidden, torch.finfo(self.mask).min)
            inputs["attention_mask"] = mask[None, None]  # added to the attention's scores
        return inputs


def boundaries_to_try(model: torch.nn.Module) -> list[SequenceBoundaries]:
    """Return the kinds of boundary that could suit the model, the cheapest first."""
    candidates = [SequenceBoundaries(), SequenceBoundaries(indices=True)]
    # One mask for all layers would undo a sliding window, which a tiny batch is too short to show.
    if _has_local_attention(model) or has_flash_attention(model):
        return candidates
    dtype = getattr(model, "dtype", torch.float32)
    return [*candidates, SequenceBoundaries(mask=dtype), SequenceBoundaries(indices=True, mask=dtype)]


def _has_local_attention(model: torch.nn.Module) -> bool:
    for module in model.modules():
        config = getattr(module, "config", None)
        if getattr(config, "sliding_window", None) or getattr(config, "attention_chunk_size", None):
            return True
    return False
