"""The general path: a model's own processor says what stands for each image, and makes each batch's other inputs.

It runs unchanged, but for its tokenizer. In a build we capture the text that it would tokenize, and tokenize that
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
from transformers import BaseImageProcessor, BatchEncoding, BatchFeature, PreTrainedTokenizerBase, ProcessorMixin

from polycorpus.errors import BadRecord
from polycorpus.media.image import Picture
from polycorpus.media.video import Video
from polycorpus.processors.vision.frames import FrameSampler
from polycorpus.processors.vision.marks import OPEN, Span
from polycorpus.processors.vision.patches import quick_patches
from polycorpus.processors.vision.template import Template
from polycorpus.processors.vision.tokens import STARTS, ChatTokenizer, Expanded
from polycorpus.processors.vision.turns import Rendered

TRIAL_SIZE = (96, 64)
_MAX_CACHED_PROMPTS = 1024
_OUR_INPUTS = ("input_ids", "attention_mask", "labels")


class _Prompt(NamedTuple):
    """What the model's processor hands to its tokenizer."""

    text: str
    media: list[tuple[str, Span]]  # "image" or "video", and what stands for it in the text
    add_special_tokens: bool


class EncodedChat(NamedTuple):
    """A conversation's token ids and their types, with its media."""

    ids: np.ndarray
    types: np.ndarray
    images: Sequence[Any]  # each a `Picture`; or the bytes of its tiles, with `cache_pixels`
    videos: Sequence[Video] = ()
    features: Sequence[bytes] | None = None  # a frozen tower's outputs for each image

    @property
    def kinds(self) -> list[str]:
        """Whether each of its media is an "image" or a "video", in their order."""
        names = {start: kind for kind, start in STARTS.items()}
        return [names[start] for start in self.types[np.isin(self.types, list(names))].tolist()]


class _TokenizerProxy:
    """Takes the tokenizer's place for one call of a processor. It notes what it is asked, and gives `answer`."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, answer: dict[str, Any] | None = None) -> None:
        self._tokenizer = tokenizer
        self._answer = answer
        self.texts: list[str] = []
        self.add_special_tokens = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)

    def __call__(self, text: list[str], **options: Any) -> BatchEncoding:
        self.texts = text
        self.add_special_tokens = options.get("add_special_tokens", True)
        if self._answer is None:
            return self._tokenizer(text, **options | {"verbose": False})
        wants_types = options.get("return_token_type_ids")
        if wants_types is None:
            wants_types = "token_type_ids" in self._tokenizer.model_input_names
        names = [name for name in self._answer if wants_types or name != "token_type_ids"]
        answer = {name: self._answer[name].tolist() for name in names}
        return BatchEncoding(answer, tensor_type=options.get("return_tensors"))


class StockProcessor:
    """Encodes and batches conversations by running the model's own processor."""

    def __init__(
        self,
        processor: ProcessorMixin,
        image_processor: BaseImageProcessor,
        template: Template,
        tokens: ChatTokenizer,
        frames: FrameSampler,
    ) -> None:
        self.processor = processor
        self.template = template
        self.tokens = tokens
        self.frames = frames
        self._image_processor = quick_patches(image_processor) or image_processor
        self._prompts: dict[tuple[object, ...], _Prompt] = {}  # by the outline and the pictures' sizes

    def encode(
        self, rendered: Rendered, pictures: Sequence[Picture], videos: Sequence[Video]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids, and the type of each."""
        return self.tokens.encode_expanded(self._expand(rendered, pictures, videos))

    def inputs(self, samples: Sequence[EncodedChat], ids: np.ndarray, real: np.ndarray) -> dict[str, torch.Tensor]:
        """Return every input but ids, mask and labels, given the samples' padded `ids` and their mask, `real`."""
        segments = np.zeros_like(ids)
        segments[real != 0] = np.concatenate([self.segments(sample) for sample in samples])
        proxy = _TokenizerProxy(
            self.processor.tokenizer, {"input_ids": ids, "attention_mask": real, "token_type_ids": segments}
        )
        texts = ["".join(self.template.shown[kind] for kind in sample.kinds) for sample in samples]
        images = [[picture.rgb for picture in sample.images] for sample in samples]
        output = self._run(self._twin(proxy), texts, images, [sample.videos for sample in samples])
        return {name: value for name, value in output.items() if name not in _OUR_INPUTS}

    def appended_text(self) -> str:
        """Return what the processor puts after any text, and so between a prompt and its answer."""
        prompt = self._capture_prompt(self.template.shown["image"] + OPEN, [TRIAL_SIZE], [])
        return prompt.text.rpartition(OPEN)[2]

    def segments(self, sample: EncodedChat) -> np.ndarray:
        """Return the tokenizer's own `token_type_ids`."""
        return np.zeros_like(sample.ids)

    def _expand(self, rendered: Rendered, pictures: Sequence[Picture], videos: Sequence[Video]) -> Expanded:
        """Return the conversation with each placeholder replaced as the processor replaces it.

        The processor gets an outline: the template's text alone, with a mark at each span's edge. So it never sees a
        placeholder that the corpus wrote. The corpus's words are then put back at the marks.
        """
        text = rendered.text
        edges = sorted({edge for span in (*rendered.written, *rendered.answers, *rendered.untrained) for edge in span})
        written_edges = [edge for span in rendered.written for edge in span]
        hidden = []  # for each stretch between two edges: its text if the corpus wrote it
        shown = []  # and its text if the template did
        for start, end in pairwise([0, *edges, len(text)]):
            is_written = bisect_right(written_edges, start) % 2 == 1
            hidden.append(text[start:end] if is_written else "")
            shown.append("" if is_written else text[start:end])
        prompt = self._cached_prompt(OPEN.join(shown), pictures, videos)

        pieces = prompt.text.split(OPEN, len(edges))
        stretches = [words + piece for words, piece in zip(hidden, pieces, strict=True)]
        new_edges = dict(zip(edges, accumulate(map(len, stretches)), strict=False))

        def moved(spans: Sequence[Span]) -> list[Span]:
            return [(new_edges[start], new_edges[end]) for start, end in spans]

        piece_ends = list(accumulate(len(piece) + 1 for piece in pieces))
        # A piece moves on by the words that are put back before it, and back by the marks that are taken out.
        shifts = [restored - marks for marks, restored in enumerate(accumulate(map(len, hidden)))]
        media = []
        for kind, (start, end) in prompt.media:
            shift = shifts[bisect_right(piece_ends, start)]
            media.append((kind, (start + shift, end + shift)))
        expanded = Rendered(
            "".join(stretches),
            moved(rendered.written),
            moved(rendered.answers),
            moved(rendered.untrained),
            prompt_end=new_edges[rendered.prompt_end] if rendered.prompt_end else 0,
        )
        return Expanded(expanded, media, prompt.add_special_tokens and rendered.add_special_tokens)

    def _cached_prompt(self, outline: str, pictures: Sequence[Picture], videos: Sequence[Video]) -> _Prompt:
        sizes = tuple(picture.size for picture in pictures)
        if videos:
            return self._capture_prompt(outline, sizes, videos)
        key = (outline, sizes)
        if key not in self._prompts:
            if len(self._prompts) >= _MAX_CACHED_PROMPTS:
                self._prompts.clear()
            self._prompts[key] = self._capture_prompt(outline, sizes, videos)
        return self._prompts[key]

    def _capture_prompt(self, outline: str, sizes: Sequence[tuple[int, int]], videos: Sequence[Video]) -> _Prompt:
        """Run the processor on blank pictures of these sizes, and return what it asks its tokenizer for."""
        proxy = _TokenizerProxy(self.processor.tokenizer)
        twin = self._twin(proxy)
        replaced = []
        replace = twin.get_text_with_replacements

        def recording(*arguments: Any, **options: Any) -> Any:
            texts, offsets = replace(*arguments, **options)
            replaced.append((texts[0], [(each["type"], each["new_span"]) for row in offsets for each in row]))
            return texts, offsets

        twin.get_text_with_replacements = recording
        options = {"add_special_tokens": False} if self.tokens.has_bos(outline) else {}
        self._run(twin, [outline], [[Image.new("RGB", size) for size in sizes]], [videos], **options)
        (captured,) = proxy.texts
        token = self.template.placeholders["image"]
        if not replaced and "cross_attention_mask" in self.processor.model_input_names:  # one token an image
            ends = list(accumulate(len(piece) + len(token) for piece in captured.split(token)))[:-1]
            replaced.append((captured, [("image", (end - len(token), end)) for end in ends]))
        text, media = replaced[-1] if replaced else ("", [])
        if text != captured or len(media) != len(sizes) + len(videos) or captured.count(OPEN) != outline.count(OPEN):
            raise BadRecord("images do not match the prompt", "its processor does not tell where it puts them")
        return _Prompt(captured, media, proxy.add_special_tokens)

    def _twin(self, proxy: _TokenizerProxy) -> ProcessorMixin:
        """Return a shallow copy of the processor that calls `proxy` in place of its tokenizer."""
        twin = copy.copy(self.processor)
        twin.tokenizer = proxy
        twin.image_processor = self._image_processor
        return twin

    def _run(
        self,
        twin: ProcessorMixin,
        texts: list[str],
        images: list[list[Image.Image]],
        videos: list[Sequence[Video]],
        **options: Any,
    ) -> BatchFeature:
        if any(images):
            options["images"] = images
        if any(videos):
            options |= self.frames.arguments(videos)
        try:
            return twin(text=texts, return_tensors="pt", **options)
        except (ValueError, RuntimeError, IndexError) as error:
            raise BadRecord(f"refused by {type(self.processor).__name__}", str(error)) from error
