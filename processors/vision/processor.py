"""Conversations about images to the inputs of a vision-language model."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from datasets import List, Value
from PIL import Image
from transformers import (
    AutoImageProcessor,
    AutoProcessor,
    AutoTokenizer,
    BaseImageProcessor,
    BatchFeature,
    GenerationConfig,
    PreTrainedTokenizerBase,
    ProcessorMixin,
)

from polycorpus.digest import digest
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.processors.base import Checkpoint, CorpusProcessor
from polycorpus.processors.fingerprints import tokenizer_digest, vocabulary_digest
from polycorpus.processors.vision.call import CallOptions, model_inputs, render
from polycorpus.processors.vision.parts import Parts
from polycorpus.processors.vision.template import DEFAULT_TEMPLATE
from polycorpus.processors.vision.tokens import ANSWER
from polycorpus.processors.vision.tower.frozen import Tower
from polycorpus.processors.vision.tower.trial import tell_disk_cost, tried_tower
from polycorpus.processors.vision.turns import Rendered
from polycorpus.processors.vision.wrapping import Wrapping, chat_template_of, checked_wrapping
from polycorpus.protocol import Row
from polycorpus.rows.vision import Chat, parse_messages, read_chats_with_pages
from polycorpus.rows.vision.tools import parse_tools
from polycorpus.store import Store

_GEOMETRY = ("do_resize", "size", "resample", "do_center_crop", "crop_size", "do_image_splitting", "max_image_size")
_TOKEN_COUNTS = ("patch_size", "num_additional_image_tokens", "vision_feature_select_strategy", "image_seq_len")
_PIXEL_LIMITS = ("min_pixels", "max_pixels")
_WRAP_OPTIONS = Wrapping._fields[1:]


class VisionChatProcessor(CorpusProcessor):
    """Writes `<image>\\nHuman: …\\nAssistant: …` with one token an image. For a stock model, see `wrap`.

    Args:
        image_processor: BaseImageProcessor of transformers' that gives every picture one size.
        tokenizer: It needs an EOS token.
        image_token: Added to the tokenizer if need be: size the embedding by `len(tokenizer)` afterwards.
    """

    kinds = ("vision",)
    format_version = 2  # in version 1, an answer's labels began at its first word, and not at the end of its prompt
    _keeps_pixels = False
    _tower: Tower | None = None

    def __init__(
        self, image_processor: BaseImageProcessor, tokenizer: PreTrainedTokenizerBase, image_token: str = "<image>"
    ) -> None:
        if not (hasattr(image_processor, "preprocess") and hasattr(tokenizer, "get_added_vocab")):
            raise OptionError("VisionChatProcessor takes a transformers image processor, then a tokenizer.")
        if not (tokenizer.eos_token or tokenizer.sep_token):
            raise OptionError("The tokenizer needs an eos_token, to end each answer with.")
        if image_token not in tokenizer.get_added_vocab():
            tokenizer.add_tokens([image_token], special_tokens=True)
        self._set_up(image_processor, tokenizer, image_token, DEFAULT_TEMPLATE, Wrapping(None))

    @classmethod
    def wrap(
        cls,
        hf_processor: ProcessorMixin,
        *,
        append_eos: bool = True,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        fps: float | None = None,
        max_frames: int | None = None,
        frozen: torch.nn.Module | None = None,
    ) -> Self:
        """Wrap a model's own processor, with its chat template, its ids and its pixels.

        Args:
            hf_processor: What `AutoProcessor.from_pretrained` gives.
            append_eos: Put EOS after each answer if the template has no end-of-turn token, as LLaVA-1.5's has none.
            min_pixels: Scale smaller images up to this area, in a family such as Qwen-VL.
            max_pixels: Scale larger ones down to this area.
            fps: The frames to take from each second of a video. By default the family's own rate, or else 2.
            max_frames: The most to take from a video; 32 by default.
            frozen: The model, whose vision tower then runs in the build, once for each picture. So does its projector,
                unless that trains and the tower is frozen already.
        """
        template = chat_template_of(hf_processor)
        wrapping = checked_wrapping(
            hf_processor, append_eos, fps, max_frames, min_pixels=min_pixels, max_pixels=max_pixels
        )
        stock = wrapping.processor
        self = cls.__new__(cls)
        self._set_up(stock.image_processor, stock.tokenizer, str(stock.image_token), template, wrapping)
        if frozen is not None:
            self.freeze(frozen)
        return self

    def __call__(
        self,
        messages: Any = None,
        images: Any = None,
        *,
        text: str | Sequence[str] | None = None,
        videos: Any = None,
        tools: list[dict[str, Any]] | None = None,
        **options: Any,
    ) -> BatchFeature:
        """Return model inputs for one conversation and its images and videos, or for a list of each.

        With answers and no `add_generation_prompt` there are `labels`; prompts are padded on the left.
        `text` takes prompts that `apply_chat_template` has rendered, in place of `messages`. The options are
        `add_generation_prompt`, `continue_final_message`, `add_special_tokens`, `padding`, `padding_side` and
        `return_tensors`, as in transformers. By default the result is padded, and holds tensors.
        """
        if (messages is None) == (text is None):
            raise OptionError("Give either `messages` or `text`.")
        given = messages if text is None else text
        call = CallOptions.of(options)
        return BatchFeature(
            model_inputs(self._parts(), given, images, videos, tools, call, is_rendered=text is not None)
        )

    def apply_chat_template(
        self,
        conversation: Any,
        *,
        tokenize: bool = False,
        return_dict: bool = False,
        tools: list[dict[str, Any]] | None = None,
        chat_template: str | None = None,
        processor_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Any:
        """Return the prompt as text. With `tokenize`, return its ids or all inputs: image parts then hold images.

        The options, and `processor_kwargs`, are those of calling the processor.
        """
        if chat_template not in (None, self.chat_template):
            raise OptionError("To use another template, set the processor's chat_template before building the rows.")
        options |= processor_kwargs or {}
        if tokenize:
            inputs = self(conversation, tools=tools, **options)
            return inputs if return_dict else inputs["input_ids"]
        call = CallOptions.of(options)
        is_batch = len(conversation) and not isinstance(conversation[0], Mapping)
        conversations = conversation if is_batch else [conversation]
        chats = (Chat(parse_messages(messages), [], [], parse_tools(tools)) for messages in conversations)
        texts = [render(self._parts(), chat, call).text for chat in chats]
        return texts if is_batch else texts[0]

    def _set_up(
        self,
        image_processor: BaseImageProcessor,
        tokenizer: PreTrainedTokenizerBase,
        image_token: str,
        template: str,
        wrapping: Wrapping,
    ) -> None:
        super().__init__()
        self.image_processor = image_processor
        self.tokenizer = tokenizer
        self.chat_template = template
        self.image_token = image_token
        self.image_token_id = tokenizer.convert_tokens_to_ids(image_token)
        self._wrapped = wrapping.processor
        self._wrapping = wrapping
        self._made_from: tuple[Any, ...] | None = None
        self._parts()

    def freeze(self, model: torch.nn.Module, *, train_projector: bool = False) -> None:
        """Have builds run the model's vision tower, once for each picture, as `wrap(..., frozen=model)` does.

        Args:
            model: The model that will be trained.
            train_projector: Cache the projector's inputs and not its outputs, so that it can train.
        """
        tried = copy.copy(self)
        pixels = self._parts().pixels
        if pixels and pixels.tiled:  # one tile a picture shows as much as 17
            tried.image_processor = copy.copy(self.image_processor)
            tried.image_processor.do_image_splitting = False
        self._tower, self._token_bytes = tried_tower(model, tried._parts(), train_projector)

    @contextmanager
    def remembering_in(self, store: Store) -> Iterator[None]:
        if self._tower:  # a build is about to begin
            tell_disk_cost(self._parts(), self._token_bytes)
        with super().remembering_in(store):
            yield

    def _image_features(self, tower: Tower, image: Image.Image) -> bytes:
        return self.remembered(lambda: tower.encode(self._parts().picture_inputs(image)), np.asarray(image))

    def _parts(self) -> Parts:
        """Return the parts, made anew if a setting has changed: users turn image splitting off after loading."""
        state = repr(vars(self.image_processor)), self.chat_template, self._wrapping.state()
        if self._made_from != state:
            self._made = Parts(
                self.image_processor, self.tokenizer, self.image_token, self.chat_template, self._wrapping
            )
            self._made_from = state
        return self._made

    def with_pixels(self) -> Self:
        """Return a copy whose rows also hold `pixels`: each picture resized, so that a step only normalises it."""
        twin = copy.copy(self)
        twin._keeps_pixels = True
        return twin

    def picture_bytes(self) -> int:
        """Return about how many bytes `with_pixels` stores for a picture. Raise if pixels cannot be cached."""
        if self._tower:
            raise OptionError("With frozen=, a step needs no pixels: leave out cache_pixels.")
        pixels = self._parts().pixels
        if pixels is None or not pixels.cacheable:
            name = type(self.image_processor).__name__
            raise OptionError(f"cache_pixels cannot serve {name}, which does more than resize and then normalise.")
        return pixels.picture_bytes

    def features(self) -> dict[str, Any]:
        features = {"input_ids": List(Value("int32")), "token_types": List(Value("int8"))}
        if self._keeps_pixels and self._parts().pixels:
            features["pixels"] = List(Value("binary"))
        if self._tower and not self._keeps_pixels:
            features["image_features"] = List(Value("binary"))
        return features

    def configure_generation(self, config: GenerationConfig) -> None:
        known = [] if config.eos_token_id is None else np.ravel(config.eos_token_id).tolist()
        missing = [token for token in self._parts().turns.stop_token_ids() if token not in known]
        if missing:
            config.eos_token_id = [*known, *missing]
        if config.pad_token_id is None:
            config.pad_token_id = self._parts().pad_id

    def encode_row(self, row: Mapping[str, Any]) -> Row | list[Row]:
        """Return the encoded row, or one for each caption and for each part that a conversation is cut into."""
        rows = [encoded for chat in read_chats_with_pages(row) for encoded in self._encode_chat(chat)]
        return rows if len(rows) > 1 else rows[0]

    def _encode_chat(self, chat: Chat) -> list[Row]:
        """Return several rows where the template writes an answer otherwise once the conversation has gone on."""
        rows = [self._encode(part, rendered) for part, rendered in self._parts().split(chat)]
        if not rows:
            raise BadRecord("no assistant turn", "the chat template leaves out its answers")
        for later in rows[1:]:
            later.pop("left_out", None)  # the first row holds all their messages, and reports for them
        return rows

    def _encode(self, chat: Chat, rendered: Rendered) -> Row:
        parts = self._parts()
        sample = parts.encode(rendered, chat.images, chat.videos)
        if not (sample.types[1:] == ANSWER).any():
            raise BadRecord("no assistant turn", "the chat template leaves out its answers")
        encoded: Row = {"input_ids": sample.ids, "token_types": sample.types, "length": len(sample.ids)}
        if self._keeps_pixels and parts.pixels:
            encoded["pixels"] = [parts.pixels.tiles(picture.rgb).tobytes() for picture in sample.images]
        if self._keeps_pixels:  # a collator that encodes a plain row need not open them again
            encoded |= {"_images": sample.images, "_videos": sample.videos}
        elif self._tower:
            encoded["image_features"] = [self._image_features(self._tower, picture.rgb) for picture in sample.images]
        if rendered.left_out:
            encoded["left_out"] = rendered.left_out
        return encoded

    def identity(self) -> dict[str, str]:
        settings = json.loads(self.image_processor.to_json_string())
        geometry = [settings.get(name) or None for name in _GEOMETRY]
        geometry += filter(None, map(self.tokenizer.init_kwargs.get, _PIXEL_LIMITS))
        counts = [getattr(self._wrapped, name, None) for name in _TOKEN_COUNTS]
        identity = {"vocabulary": vocabulary_digest(self.tokenizer), "image_size": digest(geometry, counts)}
        sampling = [self._wrapping.fps, self._wrapping.max_frames]
        if any(sampling):
            identity["frame_sampling"] = digest(sampling)
        identity["chat_template"] = digest(self.chat_template, self._parts().turns.eos)
        if self._tower:
            identity["vision_tower"] = self._tower.digest()
        return identity

    def cache_state(self) -> Any:
        settings = {**json.loads(self.image_processor.to_json_string()), "processor_class": None}
        state = tokenizer_digest(self.tokenizer), settings, type(self._wrapped).__name__, self._wrapping.state()
        return (*state, self._tower.settings()) if self._tower else state

    def frozen_part(self) -> Tower | None:
        return self._tower

    def models(self) -> list[torch.nn.Module]:
        return [self._tower.module] if self._tower else []

    def settings(self) -> dict[str, Any]:
        settings = {
            "wrapped": self._wrapped is not None,
            "backend": getattr(self.image_processor, "backend", None),
            "chat_template": self.chat_template,
        }
        if self._wrapped is None:
            return {**settings, "image_token": self.image_token}
        options = {name: getattr(self._wrapping, name) for name in _WRAP_OPTIONS}
        return settings | {name: value for name, value in options.items() if value is not None}

    def save_parts(self, folder: Path) -> None:
        if self._wrapped is None:
            self.image_processor.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
        else:
            stock = copy.copy(self._wrapped)
            stock.chat_template = self.chat_template
            stock.image_processor = self.image_processor
            stock.save_pretrained(folder)

    @classmethod
    def load_saved(cls, checkpoint: Checkpoint, settings: dict[str, Any], **given: Any) -> Self:
        backend = {"backend": "pil"} if settings["backend"] == "pil" else {}
        if settings["wrapped"]:
            options = {name: settings[name] for name in _WRAP_OPTIONS if name in settings}
            return cls.load_stock(checkpoint, **options | backend | given)
        if "image_processor" not in given:
            given["image_processor"] = checkpoint.load(AutoImageProcessor, **backend)
        if "tokenizer" not in given:
            given["tokenizer"] = checkpoint.load(AutoTokenizer)
        self = cls(**{"image_token": settings["image_token"], **given})
        self.chat_template = settings["chat_template"]
        return self

    @classmethod
    def load_stock(cls, checkpoint: Checkpoint, **given: Any) -> Self:
        options = {name: given.pop(name) for name in (*_WRAP_OPTIONS, *_PIXEL_LIMITS, "frozen") if name in given}
        try:
            stock = checkpoint.load(AutoProcessor, **given)
        except ValueError as error:
            raise OptionError(f"{checkpoint.name} holds no processor that transformers knows: {error}") from error
        except ImportError as error:  # a family's own optional package
            raise CorpusError(f"Cannot load the processor of {checkpoint.name}: {error}") from error
        return cls.wrap(stock, **options)
