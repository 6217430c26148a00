"""The general path: a model's own processor says what stands for each image, and makes each batch's other inputs.

It runs unchanged, but for its tokenizer. In a build we hear the text that it would tokenize, and tokenize that
ourselves, to know which tokens are answers. In a step we hand it the stored ids, from which it derives the rest.
"""

import copy
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from transformers import BatchEncoding

from polycorpus.errors import BadRecord
from polycorpus.media.image import Picture
from polycorpus.media.video import Video
from polycorpus.processors.vision.frames import Frames
from polycorpus.processors.vision.marks import OPEN, Span
from polycorpus.processors.vision.patches import quick_patches
from polycorpus.processors.vision.template import Template
from polycorpus.processors.vision.tokens import STARTS, Expanded, Tokens
from polycorpus.processors.vision.turns import Rendered

TRIAL_SIZE = (96, 64)
_REMEMBERED = 1024
_OURS = ("input_ids", "attention_mask", "labels")


class Sample(NamedTuple):
    ids: np.ndarray
    types: np.ndarray
    images: Sequence[Any]  # each a `Picture`; or the bytes of its tiles, with `cache_pixels`
    videos: Sequence[Video] = ()
    features: Sequence[bytes] | None = None  # a frozen tower's outputs for each image

    @property
    def kinds(self) -> list[str]:
        """Of its images and videos, in their order."""
        names = {start: kind for kind, start in STARTS.items()}
        return [names[start] for start in self.types[np.isin(self.types, list(names))].tolist()]


class _Relay:
    """Takes the tokenizer's place for one call of a processor. It notes what it is asked, and gives `answer`."""

    def __init__(self, tokenizer: Any, answer: dict[str, Any] | None = None) -> None:
        self._tokenizer, self._answer = tokenizer, answer
        self.texts: list[str] = []
        self.add_special_tokens = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)

    def __call__(self, text: list[str], **options: Any) -> Any:
        self.texts, self.add_special_tokens = text, options.get("add_special_tokens", True)
        if self._answer is None:
            return self._tokenizer(text, **options | {"verbose": False})
        typed = options.get("return_token_type_ids")
        typed = "token_type_ids" in self._tokenizer.model_input_names if typed is None else typed
        answer = {name: values.tolist() for name, values in self._answer.items() if typed or name != "token_type_ids"}
        return BatchEncoding(answer, tensor_type=options.get("return_tensors"))


class Stock:
    def __init__(
        self, processor: Any, image_processor: Any, template: Template, tokens: Tokens, frames: Frames
    ) -> None:
        self.processor, self.template, self.tokens, self.frames = processor, template, tokens, frames
        self._image_processor = quick_patches(image_processor) or image_processor
        self._heard: dict[Any, tuple[str, list[tuple[str, Span]], bool]] = {}

    def encode(
        self, rendered: Rendered, pictures: Sequence[Picture], videos: Sequence[Video]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids, and the type of each."""
        return self.tokens.encode_expanded(self._expand(rendered, pictures, videos))

    def inputs(self, samples: Sequence[Sample], ids: np.ndarray, real: np.ndarray) -> dict[str, torch.Tensor]:
        """All but ids, mask and labels, for the padded `ids` of these samples and their attention mask."""
        segments = np.zeros_like(ids)
        segments[real != 0] = np.concatenate([self.segments(sample) for sample in samples])
        relay = _Relay(self.processor.tokenizer, {"input_ids": ids, "attention_mask": real, "token_type_ids": segments})
        texts = ["".join(self.template.shown[kind] for kind in sample.kinds) for sample in samples]
        images = [[picture.rgb for picture in sample.images] for sample in samples]
        output = self._run(self._twin(relay), texts, images, [sample.videos for sample in samples])
        return {name: value for name, value in output.items() if name not in _OURS}

    def appended_text(self) -> str:
        """Return what the processor puts after any text, and so between a prompt and its answer."""
        heard, _, _ = self._hear(self.template.shown["image"] + OPEN, [TRIAL_SIZE], [])
        return heard.rpartition(OPEN)[2]

    def segments(self, sample: Sample) -> np.ndarray:
        """The tokenizer's own `token_type_ids`."""
        return np.zeros_like(sample.ids)

    def _expand(self, rendered: Rendered, pictures: Sequence[Picture], videos: Sequence[Video]) -> Expanded:
        """The processor gets the template's text alone, with a mark at each span's edge: no placeholder of a user's."""
        text, groups = rendered.text, (rendered.written, rendered.answers, rendered.untrained)
        edges = sorted({edge for spans in groups for span in spans for edge in span})
        bounds = list(pairwise([0, *edges, len(text)]))
        written = [edge for span in rendered.written for edge in span]
        hidden = [text[start:end] if bisect_right(written, start) % 2 else "" for start, end in bounds]
        outline = OPEN.join("" if words else text[slice(*span)] for span, words in zip(bounds, hidden, strict=True))
        key = outline, tuple(picture.size for picture in pictures)
        if videos or (found := self._heard.get(key)) is None:
            found = self._hear(outline, key[1], videos)
        if not videos:
            if len(self._heard) >= _REMEMBERED:
                self._heard.clear()
            self._heard[key] = found
        heard, media, add_special_tokens = found
        pieces = heard.split(OPEN, len(edges))
        whole = [words + piece for words, piece in zip(hidden, pieces, strict=True)]
        moved = dict(zip(edges, accumulate(map(len, whole)), strict=False))
        marks = list(accumulate(len(piece) + 1 for piece in pieces))
        shifts = [total - number for number, total in enumerate(accumulate(map(len, hidden)))]
        shifted = ((kind, start, end, shifts[bisect_right(marks, start)]) for kind, (start, end) in media)
        own, answers, untrained = ([(moved[start], moved[end]) for start, end in spans] for spans in groups)
        spans = [(kind, (start + shift, end + shift)) for kind, start, end, shift in shifted]
        prompt_end = rendered.prompt_end and moved[rendered.prompt_end]
        expanded = Rendered("".join(whole), own, answers, untrained, prompt_end=prompt_end)
        return Expanded(expanded, spans, add_special_tokens)

    def _hear(
        self, outline: str, sizes: Sequence[tuple[int, int]], videos: Sequence[Video]
    ) -> tuple[str, list[tuple[str, Span]], bool]:
        """The text that it tokenizes, the media in that, and whether the tokenizer adds its own tokens."""
        relay = _Relay(self.processor.tokenizer)
        twin, replaced = self._twin(relay), []
        replace = twin.get_text_with_replacements

        def noting(*arguments: Any, **options: Any) -> Any:
            texts, offsets = replace(*arguments, **options)
            replaced.append((texts[0], [(each["type"], each["new_span"]) for row in offsets for each in row]))
            return texts, offsets

        twin.get_text_with_replacements = noting
        options = {"add_special_tokens": False} if self.tokens.has_bos(outline) else {}
        self._run(twin, [outline], [[Image.new("RGB", size) for size in sizes]], [videos], **options)
        (heard,), token = relay.texts, self.template.placeholders["image"]
        if not replaced and "cross_attention_mask" in self.processor.model_input_names:  # one token an image
            ends = list(accumulate(len(piece) + len(token) for piece in heard.split(token)))[:-1]
            replaced.append((heard, [("image", (end - len(token), end)) for end in ends]))
        text, media = replaced[-1] if replaced else ("", [])
        if text != heard or len(media) != len(sizes) + len(videos) or heard.count(OPEN) != outline.count(OPEN):
            raise BadRecord("images do not match the prompt", "its processor does not tell where it puts them")
        return heard, media, relay.add_special_tokens

    def _twin(self, relay: _Relay) -> Any:
        twin = copy.copy(self.processor)
        twin.tokenizer, twin.image_processor = relay, self._image_processor
        return twin

    def _run(
        self,
        twin: Any,
        texts: list[str],
        images: list[list[Image.Image]],
        videos: list[Sequence[Video]],
        **options: Any,
    ) -> Any:
        if any(images):
            options["images"] = images
        if any(videos):
            options |= self.frames.arguments(videos)
        try:
            return twin(text=texts, return_tensors="pt", **options)
        except (ValueError, RuntimeError, IndexError) as error:
            raise BadRecord(f"refused by {type(self.processor).__name__}", str(error)) from error
