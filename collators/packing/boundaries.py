"""The ways to tell a model where the samples of a packed row meet, beyond `position_ids` that restart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from polycorpus.collators.packing.precision import has_flash_attention


class SequenceBoundaries(NamedTuple):
    indices: bool = False  # `seq_idx` and `cu_seq_lens`, for the kernels of convolutions and recurrent layers
    mask: torch.dtype | None = None  # of a 4-D attention mask, for attention that does not read `position_ids`

    def inputs(self, lengths: Sequence[int]) -> dict[str, Any]:
        """
        >>> SequenceBoundaries(indices=True).inputs([2, 1])["seq_idx"].tolist()
        [[0, 0, 1]]
        """
        inputs: dict[str, Any] = {}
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


def seams_to_try(model: torch.nn.Module) -> list[SequenceBoundaries]:
    """The cheapest first."""
    configs = (getattr(module, "config", None) for module in model.modules())
    # One mask for all layers would undo a sliding window, which a tiny batch is too short to show.
    windowed = any(getattr(each, name, None) for each in configs for name in ("sliding_window", "attention_chunk_size"))
    dtype = getattr(model, "dtype", torch.float32)
    masked = (
        []
        if windowed or has_flash_attention(model)
        else [SequenceBoundaries(mask=dtype), SequenceBoundaries(indices=True, mask=dtype)]
    )
    return [SequenceBoundaries(), SequenceBoundaries(indices=True), *masked]
