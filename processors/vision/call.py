"""Model inputs from the arguments of a call of `VisionChatProcessor`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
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
from polycorpus.rows.vision import Chat, parse_chat, texts_of


@dataclass(frozen=True, kw_only=True)
class CallOptions:
    """The arguments of a call, under the names and with the meanings that transformers gives them."""

    add_generation_prompt: bool = False
    continue_final_message: bool = False
    add_special_tokens: bool = True
    padding: bool | str = True
    padding_side: str | None = None
    return_tensors: str | None = "pt"

    def __post_init__(self) -> None:
        if self.return_tensors not in ("pt", None):
            raise OptionError(f'return_tensors must be "pt" or None, not {self.return_tensors!r}.')
        if self.padding not in (True, "longest", False, "do_not_pad"):
            raise OptionError(f"padding must be True or False, not {self.padding!r}. The collator can pad to a length.")
        if self.padding_side not in ("left", "right", None):
            raise OptionError(f'padding_side must be "left" or "right", not {self.padding_side!r}.')
        if self.add_generation_prompt and self.continue_final_message:
            raise OptionError("Give add_generation_prompt for a new answer or continue_final_message, but not both.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "CallOptions":
        """Return the options of a call. One that would have no effect is refused."""
        known = [each.name for each in fields(cls)]
        for name in sorted(given.keys() - known):
            raise OptionError(
                f"VisionChatProcessor takes no {name}, only {', '.join(known)}. To set a variable of the chat "
                "template, change the processor's chat_template, so that training and generation agree."
            )
        return cls(**given)

    @property
    def pads(self) -> bool:
        return self.padding in (True, "longest")


def render(parts: Parts, chat: Chat, options: CallOptions) -> Rendered:
    """Return a conversation's text. With `continue_final_message`, it stops after the last words."""
    rendered = parts.render(chat, options.add_generation_prompt)
    if not options.continue_final_message:
        return rendered
    if not any(texts_of(chat.messages[-1:])):
        raise OptionError("continue_final_message needs a last message that has some text.")
    end = max(end for _, end in rendered.written)
    return Rendered(rendered.text[:end], rendered.written, left_out=rendered.left_out)


def model_inputs(
    parts: Parts, given: Any, images: Any, videos: Any, tools: Any, options: CallOptions, *, is_rendered: bool
) -> dict[str, Any]:
    """Return the batch for one conversation or a list of them: messages, or with `is_rendered` their text."""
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
            rendered = render(parts, chat, options)
        for fault in rendered.left_out:
            warnings.warn(f"Part of a conversation was left out: {fault}.", CorpusWarning, stacklevel=3)
        rendered = rendered._replace(add_special_tokens=options.add_special_tokens)
        samples.append(parts.encode(rendered, chat.images, chat.videos))
    is_labelled = not options.add_generation_prompt and all((sample.types == ANSWER).any() for sample in samples)
    usual_side = "right" if is_labelled else "left"  # to train, and to generate
    batch = _padded_batch(parts, samples, is_labelled, left=(options.padding_side or usual_side) == "left")
    if options.return_tensors is None:
        return _as_lists(batch, parts.token_inputs, keep_padding=options.pads)
    if not (options.pads or batch["attention_mask"].all()):
        raise OptionError("Conversations of different lengths need padding=True, or return_tensors=None.")
    return batch


def _as_lists(batch: dict[str, torch.Tensor], token_inputs: list[str], *, keep_padding: bool) -> dict[str, Any]:
    """Return the batch with a list for each row of each input that has an entry for every token."""
    kept = batch["attention_mask"].bool() | keep_padding
    names = batch.keys() & {"input_ids", "attention_mask", "labels", *token_inputs}
    lists = {name: [row[mask].tolist() for row, mask in zip(batch[name], kept, strict=True)] for name in names}
    return {**batch, **lists}


def _padded_batch(
    parts: Parts, samples: list[EncodedChat], is_labelled: bool, *, left: bool
) -> dict[str, torch.Tensor]:
    ids = pad([sample.ids for sample in samples], parts.pad_id, left=left)
    mask = pad([np.ones_like(sample.ids) for sample in samples], 0, left=left)
    batch = {"input_ids": ids, "attention_mask": mask}
    if is_labelled:
        types = pad([sample.types for sample in samples], 0, left=left)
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
