"""CSM's frames, and the `[batch, frames, 33]` tensors made from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from polycorpus.processors._codec import CODEBOOKS

IGNORE = -100
TEXT, CONTEXT_AUDIO, TRAINED_AUDIO = range(3)  # stored in `frame_types`


class Frames(NamedTuple):
    """One conversation. The field names are the stored columns."""

    input_ids: np.ndarray  # [frames]: the text token; 0 in audio frames
    codes: np.ndarray  # [frames * 32]: 0 in text frames
    frame_types: np.ndarray  # [frames]

    def last(self, count: int | None) -> "Frames":
        if count is None or len(self.input_ids) <= count:
            return self
        return Frames(self.input_ids[-count:], self.codes[-count * CODEBOOKS :], self.frame_types[-count:])


def text_frames(ids: Sequence[int]) -> Frames:
    count = len(ids)
    return Frames(np.array(ids, np.int32), np.zeros(count * CODEBOOKS, np.int16), np.full(count, TEXT, np.int8))


def audio_frames(codes: np.ndarray, *, trained: bool) -> Frames:
    """A frame for each row of `codes`, then the all-zero end frame."""
    count = len(codes) + 1
    flat = np.concatenate([codes.ravel(), np.zeros(CODEBOOKS, np.int16)])
    return Frames(np.zeros(count, np.int32), flat, np.full(count, TRAINED_AUDIO if trained else CONTEXT_AUDIO, np.int8))


def join_frames(parts: Sequence[Frames]) -> Frames:
    return Frames(*map(np.concatenate, zip(text_frames([]), *parts, strict=True)))


def decoder_frames(frames: Frames, ratio: int, generator: np.random.Generator) -> np.ndarray:
    """Which of the n labelled frames keep codebooks 1-31: `max(1, n // ratio)` of them."""
    labelled = np.flatnonzero(frames.frame_types == TRAINED_AUDIO)
    if ratio == 1 or not len(labelled):
        return labelled
    return generator.permutation(labelled)[: max(1, len(labelled) // ratio)]


def lay_out(
    conversations: Sequence[Frames],
    decoded: Sequence[np.ndarray],
    places: Sequence[tuple[int, int]],
    shape: tuple[int, int],
) -> dict[str, torch.Tensor]:
    """Write each conversation at its (row, first frame) in a batch of `shape`; the rest is padding."""
    size = shape[0] * shape[1]
    ids = torch.empty(size, CODEBOOKS + 1, dtype=torch.long)
    labels = torch.full_like(ids, IGNORE)
    id_rows, label_rows = ids.numpy(), labels.numpy()
    types = np.full(size, -1, np.int8)
    chosen = [np.empty(0, np.intp)]
    for frames, frame_numbers, (row, first) in zip(conversations, decoded, places, strict=True):
        start = row * shape[1] + first
        span = slice(start, start + len(frames.input_ids))
        id_rows[span, :CODEBOOKS] = frames.codes.reshape(-1, CODEBOOKS)
        id_rows[span, CODEBOOKS] = frames.input_ids
        types[span] = frames.frame_types
        chosen.append(frame_numbers + start)
    id_rows[types < 0] = 0
    np.copyto(label_rows[:, 0], id_rows[:, 0], where=types == TRAINED_AUDIO)
    full = np.concatenate(chosen)
    label_rows[full, :CODEBOOKS] = id_rows[full, :CODEBOOKS]
    mask = _MASK_BY_TYPE.index_select(0, torch.from_numpy(types + 1).long())
    batch = {"input_ids": ids, "attention_mask": mask, "labels": labels}
    return {name: tensor.view(*shape, CODEBOOKS + 1) for name, tensor in batch.items()}


# Padding, then the three frame types.
_MASK_BY_TYPE = torch.tensor([[0] * CODEBOOKS + [0], [0] * CODEBOOKS + [1], *[[1] * CODEBOOKS + [0]] * 2])
