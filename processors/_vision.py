"""Conversations about images to the inputs of a vision-language model."""

import copy
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from datasets import List, Value
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoImageProcessor, AutoProcessor, AutoTokenizer, BatchFeature

from polycorpus._digest import digest
from polycorpus._errors import BadRecord, OptionError
from polycorpus._image import Picture, read_image_cell
from polycorpus._image_chat import parse_chat, parse_messages, read_chats
from polycorpus._protocol import Row
from polycorpus.processors._base import Checkpoint, CorpusProcessor
from polycorpus.processors._fingerprints import tokenizer_digest, vocabulary_digest
from polycorpus.processors._vision_pixels import Pixels
from polycorpus.processors._vision_template import HOME_MADE_TEMPLATE, Rendered, Template
from polycorpus.processors._vision_tokens import ANSWER, Tokens

_GEOMETRY = ("do_resize", "size", "resample", "do_center_crop", "crop_size", "do_image_splitting", "max_image_size")
_TOKEN_COUNTS = ("patch_size", "num_additional_image_tokens", "vision_feature_select_strategy", "image_seq_len")
_SERVED_INPUTS = {"input_ids", "attention_mask", "pixel_values", "pixel_attention_mask", "rows", "cols"}


class _Parts(NamedTuple):
    state: tuple[Any, ...]
    pixels: Pixels
    template: Template
    tokens: Tokens
    image_ids: dict[tuple[int, int], np.ndarray]  # by rows and columns of tiles


class VisionChatProcessor(CorpusProcessor):
    """Writes `<image>\\nHuman: …\\nAssistant: …` with one token an image. For a stock model, see `wrap`.

    `image_token` is added to the tokenizer if it is not there: size the embedding by `len(tokenizer)` afterwards.
    """

    _kinds = ("vision",)
    chat_template: Any

    def __init__(self, image_processor: Any, tokenizer: Any, image_token: str = "<image>") -> None:
        if not (hasattr(image_processor, "preprocess") and hasattr(tokenizer, "get_added_vocab")):
            raise OptionError("VisionChatProcessor takes a transformers image processor, then a tokenizer.")
        if not (tokenizer.eos_token or tokenizer.sep_token):
            raise OptionError("The tokenizer needs an eos_token, to end each answer with.")
        if image_token not in tokenizer.get_added_vocab():
            tokenizer.add_tokens([image_token], special_tokens=True)
        self._set_up(image_processor, tokenizer, image_token, HOME_MADE_TEMPLATE, None, False)

    @classmethod
    def wrap(cls, hf_processor: Any, *, append_eos: bool = False) -> Self:
        """Serve a model's own processor, with its chat template, its ids and its pixels.

        `append_eos` puts EOS after each answer if the template has no end-of-turn token, as LLaVA-1.5's has none.
        """
        needed = ("image_processor", "tokenizer", "image_token", "replace_image_token")
        name = type(hf_processor).__name__
        if not all(hasattr(hf_processor, each) for each in needed):
            raise OptionError(f"wrap takes the processor of a model such as LLaVA or SmolVLM, not a {name}.")
        if (
            extra := set(hf_processor.model_input_names)
            - _SERVED_INPUTS
            - set(hf_processor.tokenizer.model_input_names)
        ):
            raise OptionError(f"{name} is not served: its model also needs {', '.join(sorted(extra))}.")
        if getattr(hf_processor, "patch_size", 1) is None:
            raise OptionError(f"This {name} has no patch_size: set it to that of the model's vision tower.")
        template = hf_processor.chat_template or hf_processor.tokenizer.chat_template
        template = template.get("default") if isinstance(template, dict) else template
        if not template:
            raise OptionError(f"This {name} has no chat template: set its `chat_template`.")
        self = cls.__new__(cls)
        parts = hf_processor.image_processor, hf_processor.tokenizer, str(hf_processor.image_token)
        self._set_up(*parts, template, hf_processor, append_eos)
        return self

    def __call__(
        self,
        messages: Any = None,
        images: Any = None,
        *,
        text: str | Sequence[str] | None = None,
        add_generation_prompt: bool = False,
        padding: bool | str = True,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        """Model inputs for one conversation and its images, or for a list of each.

        With answers and no `add_generation_prompt` there are `labels`; prompts are padded on the left.
        `text` takes prompts that `apply_chat_template` has rendered, in place of `messages`.
        """
        if return_tensors != "pt" or padding not in (True, "longest") or (messages is None) == (text is None):
            raise OptionError('Give either `messages` or `text`; return_tensors must be "pt", and padding True.')
        given: Any = messages if text is None else text
        if not len(given):
            raise OptionError("There is no conversation to process.")
        if isinstance(given, str) or isinstance(given[0], Mapping):
            nested = isinstance(images, list) and len(images) == 1 and isinstance(images[0], list)
            given, images = [given], images if nested else [images]
        elif images is None:
            images = [None] * len(given)
        if len(images) != len(given):
            raise OptionError(f"{len(given)} conversations need as many lists of images, not {len(images)}.")
        parts, rows = self._parts(), []
        for conversation, cells in zip(given, images, strict=True):
            chat = parse_chat(conversation if text is None else [], cells)
            rendered = (
                Rendered(conversation, [], []) if text else parts.template.render(chat.messages, add_generation_prompt)
            )
            pictures = [read_image_cell(cell) for cell in chat.images]
            rows.append((*self._encode(rendered, pictures), [parts.pixels.tiles(each.rgb) for each in pictures]))
        ids, types, tiles = zip(*rows, strict=True)
        labelled = not add_generation_prompt and all((each == ANSWER).any() for each in types)

        def pad(sequences: Any, value: int) -> torch.Tensor:
            tensors = [torch.from_numpy(each).long() for each in sequences]
            return pad_sequence(tensors, True, value, padding_side="right" if labelled else "left")

        batch = {"input_ids": pad(ids, self._pad_id()), "attention_mask": pad(map(np.ones_like, ids), 0)}
        if labelled:
            batch["labels"] = batch["input_ids"].masked_fill(pad(types, 0) != ANSWER, -100)
        return BatchFeature(batch | parts.pixels.model_inputs(tiles))

    def apply_chat_template(
        self,
        conversation: Any,
        *,
        add_generation_prompt: bool = False,
        tokenize: bool = False,
        return_dict: bool = False,
        return_tensors: str = "pt",
    ) -> Any:
        """The prompt as text. With `tokenize`, the ids (or all inputs), for image parts that hold their images."""
        if tokenize:
            inputs = self(conversation, add_generation_prompt=add_generation_prompt, return_tensors=return_tensors)
            return inputs if return_dict else inputs["input_ids"]
        if len(conversation) and not isinstance(conversation[0], Mapping):
            return [
                self.apply_chat_template(each, add_generation_prompt=add_generation_prompt) for each in conversation
            ]
        return self._parts().template.render(parse_messages(conversation), add_generation_prompt).text

    def _set_up(
        self, image_processor: Any, tokenizer: Any, image_token: str, template: str, wrapped: Any, append_eos: bool
    ) -> None:
        super().__init__()
        self.image_processor, self.tokenizer, self.chat_template = image_processor, tokenizer, template
        self.image_token, self.image_token_id = image_token, tokenizer.convert_tokens_to_ids(image_token)
        self._wrapped, self._append_eos = wrapped, append_eos
        self._made: _Parts | None = None
        self._parts()

    def _parts(self) -> _Parts:
        """Made anew when a setting has changed, as users turn off image splitting on a loaded processor."""
        state = repr(vars(self.image_processor)), self.chat_template, self._token_counts()
        if self._made is None or self._made.state != state:
            self._made = _Parts(
                state,
                Pixels(self.image_processor),
                Template(self.tokenizer, self.chat_template, self.image_token, self._append_eos),
                Tokens(self.tokenizer, self.image_token, self.chat_template, closing_tokens=self._wrapped is not None),
                {},
            )
            if self._made.pixels.tiled and self._wrapped is None:
                raise OptionError("One token cannot stand for the tiles of this image processor: use `wrap`.")
        return self._made

    def _encode(self, rendered: Rendered, pictures: list[Picture]) -> tuple[np.ndarray, np.ndarray]:
        parts = self._parts()
        return parts.tokens.encode(rendered, [self._image_ids(parts, *picture.size) for picture in pictures])

    def _image_ids(self, parts: _Parts, width: int, height: int) -> np.ndarray:
        grid = parts.pixels.grid(width, height)
        if grid not in parts.image_ids:
            text = self.image_token
            if self._wrapped is not None:
                described = {"pixel_values": np.empty((1, *parts.pixels.shape)), "rows": [grid[:1]], "cols": [grid[1:]]}
                text = self._wrapped.replace_image_token(described, image_idx=0)
            parts.image_ids[grid] = np.array(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))
        return parts.image_ids[grid]

    def _pad_id(self) -> int:
        choices = self.tokenizer.pad_token_id, self.tokenizer.eos_token_id, 0, 1
        return next(each for each in choices if each not in (None, self.image_token_id))

    def _pixel_bytes(self) -> int:
        """About how many bytes `cache_pixels` stores for a picture."""
        pixels = self._parts().pixels
        if not pixels.cacheable:
            name = type(self.image_processor).__name__
            raise OptionError(f"cache_pixels cannot serve {name}, which does more than resize and then normalise.")
        return pixels.picture_bytes

    def _token_counts(self) -> list[Any]:
        return [getattr(self._wrapped, name, None) for name in _TOKEN_COUNTS]

    def _columns(self) -> dict[str, Any]:
        return {"input_ids": List(Value("int32")), "token_types": List(Value("int8"))}

    def _encode_row(self, row: Mapping[str, Any], *, pixels: bool = False) -> Row:
        chat, *others = read_chats(row)
        if others:
            raise BadRecord("several captions", "load it with ./builders/vision, which makes a row of each")
        parts, pictures = self._parts(), [read_image_cell(cell) for cell in chat.images]
        ids, types = self._encode(parts.template.render(chat.messages), pictures)
        if not (types[1:] == ANSWER).any():
            raise BadRecord("no assistant turn", "the chat template leaves out its answers")
        encoded = {"input_ids": ids, "token_types": types, "length": len(ids)}
        if pixels:
            return {**encoded, "pixels": [parts.pixels.tiles(picture.rgb).tobytes() for picture in pictures]}
        return encoded

    def _identity(self) -> dict[str, str]:
        settings = json.loads(self.image_processor.to_json_string())
        geometry = [settings.get(name) or None for name in _GEOMETRY]
        return {"vocabulary": vocabulary_digest(self.tokenizer), "image_size": digest(geometry, self._token_counts())}

    def _cache_state(self) -> Any:
        settings = {**json.loads(self.image_processor.to_json_string()), "processor_class": None}
        return tokenizer_digest(self.tokenizer), settings, type(self._wrapped).__name__

    def _settings(self) -> dict[str, Any]:
        own = {"append_eos": self._append_eos} if self._wrapped is not None else {"image_token": self.image_token}
        backend = getattr(self.image_processor, "backend", None)
        return {"wrapped": self._wrapped is not None, "backend": backend, "chat_template": self.chat_template, **own}

    def _save_parts(self, folder: Path) -> None:
        if self._wrapped is None:
            self.image_processor.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
        else:
            stock = copy.copy(self._wrapped)
            stock.chat_template = self.chat_template
            stock.save_pretrained(folder)

    @classmethod
    def _load(cls, checkpoint: Checkpoint, settings: dict[str, Any], **given: Any) -> Self:
        backend = {"backend": "pil"} if settings["backend"] == "pil" else {}
        if settings["wrapped"]:
            return cls._load_stock(checkpoint, **{"append_eos": settings["append_eos"], **backend, **given})
        if "image_processor" not in given:
            given["image_processor"] = checkpoint.load(AutoImageProcessor, **backend)
        if "tokenizer" not in given:
            given["tokenizer"] = checkpoint.load(AutoTokenizer)
        self = cls(**{"image_token": settings["image_token"], **given})
        self.chat_template = settings["chat_template"]
        return self

    @classmethod
    def _load_stock(cls, checkpoint: Checkpoint, **given: Any) -> Self:
        append_eos = given.pop("append_eos", False)
        try:
            stock = checkpoint.load(AutoProcessor, **given)
        except ValueError as error:
            raise OptionError(f"{checkpoint.name} holds no processor that transformers knows: {error}") from error
        return cls.wrap(stock, append_eos=append_eos)
