"""The template, the tokens and the pixels of a `VisionChatProcessor`, put together."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import BaseImageProcessor, PreTrainedTokenizerBase

from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.image import Picture, read_picture
from polycorpus.media.video import read_video
from polycorpus.processors.vision.continuations import Continuations
from polycorpus.processors.vision.frames import FrameSampler
from polycorpus.processors.vision.marks import TemplateInput
from polycorpus.processors.vision.paligemma import PaliGemma
from polycorpus.processors.vision.pixels import Pixels
from polycorpus.processors.vision.stock import TRIAL_SIZE, EncodedChat, StockProcessor
from polycorpus.processors.vision.template import Template, say
from polycorpus.processors.vision.tokens import ChatTokenizer
from polycorpus.processors.vision.turns import Rendered, Turns
from polycorpus.processors.vision.wrapping import Wrapping, is_a
from polycorpus.rows.text import check_text_size
from polycorpus.rows.vision import Chat, texts_of

_TILING_PROCESSORS = ("LlavaProcessor", "Idefics3Processor", "SmolVLMProcessor")


class Parts:
    """Encodes conversations with the processor's settings as they are now.

    With `pixels`, an image's ids follow from its size and its tiles can be cached. Otherwise `stock` does the work.
    """

    def __init__(
        self,
        image_processor: BaseImageProcessor,
        tokenizer: PreTrainedTokenizerBase,
        image_token: str,
        source: str,
        wrapping: Wrapping,
    ) -> None:
        wrapped = wrapping.processor
        self._wrapped = wrapped
        self._image_processor = image_processor
        placeholders = {"image": image_token}
        if getattr(wrapped, "video_processor", None) is not None and getattr(wrapped, "video_token", None):
            placeholders["video"] = str(wrapped.video_token)
        self.frames = FrameSampler(getattr(wrapped, "video_processor", None), wrapping.fps, wrapping.max_frames)
        self.template = Template(tokenizer, source, placeholders)
        media_ids = getattr(wrapped, "image_token_ids", ())
        self._tokens = ChatTokenizer(self.template, media_ids, closing_tokens=wrapped is not None)
        self.turns = Turns(self.template, self._tokens.controls, wrapping.append_eos)
        self._continuations = Continuations(self.turns, self._tokens)
        pad_ids = (tokenizer.pad_token_id, tokenizer.eos_token_id, 0, 1)
        self.pad_id = next(token for token in pad_ids if token not in (None, self._tokens.image_id))
        self._ids_by_grid: dict[tuple[int, int], np.ndarray] = {}
        self.pixels = Pixels(image_processor) if wrapped is None else None
        if self.pixels and self.pixels.tiled:
            raise OptionError("One token cannot stand for the tiles of this image processor: use `wrap`.")
        if is_a(wrapped, *_TILING_PROCESSORS):
            with suppress(OptionError):
                self.pixels = Pixels(image_processor)
        self.token_inputs: list[str] = []
        if not self.pixels:
            self.token_inputs = self._token_inputs()
            self._tokens.prompt_suffix = self.stock.appended_text()

    @cached_property
    def stock(self) -> StockProcessor:
        path = PaliGemma if is_a(self._wrapped, "PaliGemmaProcessor") else StockProcessor
        return path(self._wrapped, self._image_processor, self.template, self._tokens, self.frames)

    def render(self, chat: Chat, prompt: bool = False) -> Rendered:
        """Return the conversation as one sequence."""
        return self._continuations.whole(self._script(chat, prompt))

    def split(self, chat: Chat) -> Iterator[tuple[Chat, Rendered]]:
        """Yield the sequences to train on, each with the start of the conversation that it holds."""
        alone = []
        if len(chat.images) > 1 and self.lone_image_differs:
            alone = [turn for turn in range(len(chat.messages)) if len(first_messages(chat, turn).images) == 1]
        for count, rendered in self._continuations.split(self._script(chat), alone):
            yield first_messages(chat, count), rendered

    def _script(self, chat: Chat, prompt: bool = False) -> TemplateInput:
        if chat.videos and "video" not in self.template.placeholders:
            name = "this processor" if self._wrapped is None else type(self._wrapped).__name__
            raise BadRecord("unsupported media", f"it has a video, and {name} takes none")
        fields = [{key: value for key, value in message.items() if key != "content"} for message in chat.messages]
        check_text_size(*texts_of(chat.messages), json.dumps([fields, chat.tools], ensure_ascii=False, default=str))
        return TemplateInput(chat.messages, chat.tools, prompt)

    def encode(self, rendered: Rendered, images: Sequence[Any], videos: Sequence[Any] = ()) -> EncodedChat:
        """Return the tokens of a rendered conversation. `images` and `videos` are the cells of its row."""
        pictures = [read_picture(cell) for cell in images]
        clips = [read_video(cell) for cell in videos]
        if self.pixels and not clips:
            encoded = self._tokens.encode(rendered, [self._image_ids(self.pixels, each) for each in pictures])
        else:
            encoded = self.stock.encode(rendered, pictures, clips)
        return EncodedChat(*encoded, pictures, clips)

    def media_inputs(
        self, samples: Sequence[EncodedChat], ids: np.ndarray, real: np.ndarray
    ) -> dict[str, torch.Tensor]:
        """Return all that the model needs beside the samples' padded `ids` and their attention mask, `real`."""
        if self.pixels is None:
            return self.stock.inputs(samples, ids, real)
        inputs = self.pixels.model_inputs([self.tiles(sample) for sample in samples])
        if "pixel_attention_mask" in inputs and not any(sample.images for sample in samples):
            inputs["pixel_attention_mask"].fill_(1)  # as the video processor has it, on the frames that fill up too
        return inputs

    def tiles(self, sample: EncodedChat) -> list[np.ndarray]:
        """Return `[tiles, 3, H, W]` for each image and video, in their order. It needs `pixels`."""
        assert self.pixels is not None
        images = (
            self.pixels.tiles(each.rgb) if isinstance(each, Picture) else self.pixels.from_bytes(each)
            for each in sample.images
        )
        media = {"image": images, "video": map(self.frames.tiles, sample.videos)}
        return [next(media[kind]) for kind in sample.kinds]

    @cached_property
    def lone_image_differs(self) -> bool:
        """Whether an image has other tokens when it is alone in its row, as in OneVision."""
        if self.pixels:
            return False
        blank = Image.new("RGB", TRIAL_SIZE)
        alone, together = (np.sum(self.trial([blank] * count).ids == self._tokens.image_id) for count in (1, 2))
        return bool(2 * alone != together)

    def trial(self, images: Sequence[Any], question: str = "Why?") -> EncodedChat:
        """Encode a short exchange about these images."""
        script = TemplateInput([say("user", question, *["image"] * len(images)), say("assistant", "So.")])
        return self.encode(self._continuations.whole(script), images)

    def lone_inputs(self, sample: EncodedChat) -> dict[str, torch.Tensor]:
        """Return `media_inputs` for a batch of one."""
        return self.media_inputs([sample], sample.ids[None], np.ones_like(sample.ids)[None])

    def picture_inputs(self, image: Image.Image) -> dict[str, torch.Tensor]:
        """Return the model's media inputs for one picture."""
        return self.lone_inputs(self.trial([image]))

    def _token_inputs(self) -> list[str]:
        """Return the inputs that have an entry for each token. Finding them shows that the processor is supported."""
        try:
            blank = Image.new("RGB", TRIAL_SIZE)
            short = self.lone_inputs(self.trial([blank], "Why?"))
            long = self.lone_inputs(self.trial([blank], "Why is it so, if at all?"))
        except Exception as error:  # a processor of another sort fails in its own way
            raise OptionError(f"{type(self._wrapped).__name__} is not served: {error}") from error
        return [name for name, value in short.items() if torch.is_tensor(value) and value.shape != long[name].shape]

    def _image_ids(self, pixels: Pixels, picture: Picture) -> np.ndarray:
        """Return the ids that stand for a picture, which depend only on its grid of tiles."""
        grid = pixels.grid(*picture.size)
        if grid not in self._ids_by_grid:
            text = self.template.placeholders["image"]
            if self._wrapped is not None:
                described = {"pixel_values": np.empty((1, *pixels.shape)), "rows": [grid[:1]], "cols": [grid[1:]]}
                text = self._wrapped.replace_image_token(described, image_idx=0)
            ids = self.template.tokenizer.encode(text, add_special_tokens=False, verbose=False)
            self._ids_by_grid[grid] = np.array(ids)
        return self._ids_by_grid[grid]


def first_messages(chat: Chat, count: int) -> Chat:
    """Return the start of a conversation, with the images and videos that it shows."""
    messages = chat.messages[:count]
    kinds = [part["type"] for message in messages for part in message["content"]]
    return Chat(messages, chat.images[: kinds.count("image")], chat.videos[: kinds.count("video")], chat.tools)
