"""CSM's frames, and the `[batch, frames, 33]` tensors made from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from polycorpus.processors.speech.cutting import turn_spans
from polycorpus.processors.tokens import IGNORE

CODEBOOKS = 32
TEXT, CONTEXT_AUDIO, TRAINED_AUDIO = range(3)  # stored in `frame_types`


class Frames(NamedTuple):
    """One conversation. The field names are the stored columns."""

    input_ids: np.ndarray  # [frames]: the text token; 0 in audio frames
    codes: np.ndarray  # [frames * 32]: 0 in text frames
    frame_types: np.ndarray  # [frames]

    def between(self, span: slice) -> "Frames":
        """Return the frames in `span`."""
        codes = self.codes[span.start * CODEBOOKS : span.stop * CODEBOOKS]
        return Frames(self.input_ids[span], codes, self.frame_types[span])

    def last(self, count: int | None) -> "Frames":
        """Return the last `count` frames, or all of them for None."""
        if not count:
            return self
        return Frames(self.input_ids[-count:], self.codes[-count * CODEBOOKS :], self.frame_types[-count:])


def split_frames(frames: Frames, max_length: int) -> list[Frames]:
    """Cut a conversation where text follows audio. A single turn over `max_length` stays whole."""
    is_text = frames.frame_types == TEXT
    starts = 1 + np.flatnonzero(is_text[1:] & ~is_text[:-1])
    return [frames.between(span) for span in turn_spans(starts, frames.frame_types == TRAINED_AUDIO, max_length)]


def turn_frames(ids: Sequence[int], codes: np.ndarray | None, *, trained: bool) -> Frames:
    """Return a frame for each text token, and with audio one for each row of `codes` and an all-zero end frame."""
    count = len(ids) + (0 if codes is None else len(codes) + 1)
    tokens = np.zeros(count, np.int32)
    cells = np.zeros((count, CODEBOOKS), np.int16)
    types = np.full(count, TRAINED_AUDIO if trained else CONTEXT_AUDIO, np.int8)
    tokens[: len(ids)] = ids
    types[: len(ids)] = TEXT
    if codes is not None:
        cells[len(ids) : -1] = codes
    return Frames(tokens, cells.ravel(), types)


def join_frames(parts: Sequence[Frames]) -> Frames:
    return Frames(*map(np.concatenate, zip(*parts, strict=True)))


def lay_out(
    conversations: Sequence[Frames],
    ratio: int,
    generators: Sequence[np.random.Generator],
    places: Sequence[tuple[int, int]],
    shape: tuple[int, int],
) -> dict[str, torch.Tensor]:
    """Return a batch with each conversation at its (row, first frame). One labelled frame in `ratio` has all labels."""
    ids, mask, labels = (np.full((*shape, CODEBOOKS + 1), fill, np.int64) for fill in (0, 0, IGNORE))
    for frames, generator, (row, first) in zip(conversations, generators, places, strict=True):
        span = slice(first, first + len(frames.input_ids))
        is_text = frames.frame_types == TEXT
        ids[row, span, :CODEBOOKS] = frames.codes.reshape(-1, CODEBOOKS)
        ids[row, span, CODEBOOKS] = frames.input_ids
        mask[row, span, :CODEBOOKS] = ~is_text[:, None]
        mask[row, span, CODEBOOKS] = is_text
        labelled = first + np.flatnonzero(frames.frame_types == TRAINED_AUDIO)
        labels[row, labelled, 0] = ids[row, labelled, 0]
        if ratio > 1 and len(labelled):
            labelled = generator.choice(labelled, max(1, len(labelled) // ratio), replace=False, shuffle=False)
        labels[row, labelled, :CODEBOOKS] = ids[row, labelled, :CODEBOOKS]
    arrays = {"input_ids": ids, "attention_mask": mask, "labels": labels}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
