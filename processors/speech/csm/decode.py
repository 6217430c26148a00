"""CSM's frames back to text and audio."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from polycorpus.errors import OptionError
from polycorpus.processors.speech.codecs import Codec
from polycorpus.processors.speech.csm.frames import CODEBOOKS, TEXT

_SPEAKER_TAG = re.compile(r"\s*\[\s*(\d+)\s*\]")


def decode_turns(
    tokenizer: PreTrainedTokenizerBase, codec: Codec, conversation: Any, attention_mask: Any
) -> list[dict[str, Any]]:
    """Return the turns of a conversation that is given as frames, as model inputs or as a processed row."""
    if not isinstance(conversation, Mapping):
        frames, is_text = _unpadded(conversation, attention_mask)
    elif "codes" in conversation:
        frames = np.column_stack([np.reshape(conversation["codes"], (-1, CODEBOOKS)), conversation["input_ids"]])
        is_text = np.asarray(conversation["frame_types"]) == TEXT
    else:
        frames, is_text = _unpadded(conversation["input_ids"], conversation.get("attention_mask"))
    turns: list[dict[str, Any]] = []
    for of_text, run in groupby(range(len(frames)), key=is_text.__getitem__):
        span = frames[list(run)]
        if of_text:
            turns += _text_turns(tokenizer, span[:, CODEBOOKS].tolist())
            continue
        # A clip is a run of frames between all-zero end frames.
        for is_clip, codes in groupby(span[:, :CODEBOOKS], key=np.any):
            if not is_clip:
                continue
            if not turns or turns[-1]["audio"] is not None:
                turns.append({"speaker": None, "text": None, "audio": None})
            turns[-1]["audio"] = codec.decode(np.stack(list(codes)))
    return turns


def _text_turns(tokenizer: PreTrainedTokenizerBase, ids: list[int]) -> Iterator[dict[str, Any]]:
    # Nothing lies between two messages of text only but the tokenizer's special tokens.
    specials = tokenizer.encode("", add_special_tokens=True)
    for special, run in groupby(ids, key=specials.__contains__):
        if special:
            continue
        text = tokenizer.decode(list(run), clean_up_tokenization_spaces=False)
        tag = _SPEAKER_TAG.match(text)
        if tag:
            yield {"speaker": int(tag[1]), "text": text[tag.end() :], "audio": None}
        else:
            yield {"speaker": None, "text": text, "audio": None}


def _unpadded(input_ids: Any, attention_mask: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the [S, 33] frames of one conversation without padding, and which of them are text."""
    frames = torch.as_tensor(input_ids).cpu().numpy()
    if frames.ndim == 3 and len(frames) == 1:
        frames = frames[0]
    if frames.ndim != 2 or frames.shape[1] not in (CODEBOOKS, CODEBOOKS + 1):
        raise OptionError(f"decode takes one conversation of shape [S, 33] or [S, 32], not {list(frames.shape)}.")
    if frames.shape[1] == CODEBOOKS:
        frames = frames[np.cumsum(~frames.any(axis=1)) == 0]  # a batch is padded after each end frame
        return frames, np.zeros(len(frames), bool)
    if attention_mask is not None:
        mask = torch.as_tensor(attention_mask).cpu().numpy().reshape(frames.shape).astype(bool)
        return frames[mask.any(axis=1)], mask[mask.any(axis=1), CODEBOOKS]
    # With no mask, an all-zero frame is token 0 (Llama's "!") after text, an end frame after audio, else padding.
    marked = np.maximum.accumulate(np.where(frames.any(axis=1), np.arange(len(frames)), -1))
    return frames[marked >= 0], frames[marked[marked >= 0], CODEBOOKS] != 0
