"""Model inputs from the arguments of a call of `VisionChatProcessor`."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.processors.tokens import IGNORE, pad
from polycorpus.processors.vision.parts import Parts
from polycorpus.processors.vision.stock import EncodedChat
from polycorpus.processors.vision.tokens import ANSWER
from polycorpus.processors.vision.turns import Rendered
from polycorpus.rows.text import check_text_size
from polycorpus.rows.vision import parse_chat


def model_inputs(
    parts: Parts, given: Any, images: Any, videos: Any, tools: Any, *, is_rendered: bool, prompt: bool
) -> dict[str, torch.Tensor]:
    """Return the batch for one conversation or a list of them: messages, or with `is_rendered` the text of a prompt."""
    if not len(given):
        raise OptionError("There is no conversation to process.")
    if isinstance(given, str) or isinstance(given[0], Mapping):
        conversations = [(given, _of_one(images), _of_one(videos))]
    else:
        each_images = _of_each("images", images, len(given))
        each_videos = _of_each("videos", videos, len(given))
        conversations = list(zip(given, each_images, each_videos, strict=True))
    samples = []
    for conversation, own_images, own_videos in conversations:
        if is_rendered:
            chat = parse_chat([], own_images, own_videos, tools)
            check_text_size(conversation)
            rendered = Rendered(conversation)
        else:
            chat = parse_chat(conversation, own_images, own_videos, tools)
            rendered = parts.render(chat, prompt)
        for fault in rendered.left_out:
            warnings.warn(f"Part of a conversation was left out: {fault}.", CorpusWarning, stacklevel=3)
        samples.append(parts.encode(rendered, chat.images, chat.videos))
    is_labelled = not prompt and all((sample.types == ANSWER).any() for sample in samples)
    return _padded_batch(parts, samples, is_labelled)


def _padded_batch(parts: Parts, samples: list[EncodedChat], is_labelled: bool) -> dict[str, torch.Tensor]:
    """Pad on the right to train, and on the left to generate."""
    ids = pad([sample.ids for sample in samples], parts.pad_id, left=not is_labelled)
    mask = pad([np.ones_like(sample.ids) for sample in samples], 0, left=not is_labelled)
    batch = {"input_ids": ids, "attention_mask": mask}
    if is_labelled:
        types = pad([sample.types for sample in samples], 0)
        batch["labels"] = np.where(types == ANSWER, ids, IGNORE)
    tensors = {name: torch.from_numpy(values) for name, values in batch.items()}
    return tensors | parts.media_inputs(samples, ids, mask)


def _of_one(cells: Any) -> Any:
    """Return the images or videos of a single conversation, which may be given as a batch of one."""
    is_batch_of_one = isinstance(cells, list) and len(cells) == 1 and isinstance(cells[0], list)
    return cells[0] if is_batch_of_one else cells


def _of_each(name: str, cells: Any, count: int) -> list[Any]:
    """Return the images or videos of each of `count` conversations."""
    if cells is None:
        return [None] * count
    if len(cells) != count:
        raise OptionError(f"{count} conversations need as many lists of {name}, not {len(cells)}.")
    return cells
