"""A codec LM's tokens back to text and codes. A model's output may break any rule of the layout."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from polycorpus.errors import OptionError
from polycorpus.processors.speech.codec_lm.layouts import TokenLayout


@dataclass
class DecodedTurn:
    text_ids: list[int] | None = None
    frames: list[list[int]] = field(default_factory=list)


def one_sequence(input_ids: Any, attention_mask: Any) -> np.ndarray:
    """Return the ids of one sequence, without its padding."""
    if isinstance(input_ids, Mapping):
        input_ids, attention_mask = input_ids["input_ids"], input_ids.get("attention_mask")
    ids = np.asarray(input_ids.cpu() if isinstance(input_ids, torch.Tensor) else input_ids, np.int64)
    if ids.shape[:-1] not in ((), (1,)):
        raise OptionError(f"decode takes one sequence, not {list(ids.shape)}: use batch_decode.")
    if attention_mask is None:
        return ids.ravel()
    is_real = np.ravel(torch.as_tensor(attention_mask).cpu()) != 0
    return ids.ravel()[is_real]


def split_turns(layout: TokenLayout, ids: np.ndarray) -> list[DecodedTurn]:
    """Return the turns in the ids. A code that is out of place costs its own frame, and other tokens are skipped."""
    turns = [DecodedTurn()]
    frame: list[int] = []
    text: list[int] | None = None  # while it is being read
    places, codes = layout.codes_of(ids)
    for token, place, code in zip(ids.tolist(), places.tolist(), codes.tolist(), strict=True):
        if place >= 0:
            text = None
            if place != len(frame):  # the frame is broken, and only a first code starts another
                frame = []
            if place == len(frame):
                frame.append(code)
            if len(frame) == len(layout.code_ids):
                turns[-1].frames.append(frame)
                frame = []
        elif token == layout.text_start:
            text = []
            turns.append(DecodedTurn(text))
            frame = []
        elif token == layout.speech_end or (token == layout.speech_start and turns[-1].frames):
            turns.append(DecodedTurn())
            text = None
            frame = []
        elif token in layout.reserved:
            text = None
        elif text is not None and 0 <= token < layout.vocab_size:
            text.append(token)
    return [turn for turn in turns if turn.text_ids is not None or turn.frames]
