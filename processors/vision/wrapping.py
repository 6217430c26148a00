"""Checking a model's own processor, and the options that it is wrapped with."""

import copy
import math
from typing import NamedTuple

from transformers import BaseImageProcessor, ProcessorMixin
from transformers.image_utils import SizeDict

from polycorpus.errors import OptionError
from polycorpus.families.vision_chat import VisionProcessorOptions
from polycorpus.options import checked_type, parse_options
from polycorpus.processors.vision.paligemma import PREFIX_AND_SUFFIX

# Theirs are not decoders that answer in a chat, or their prompts are not made by a template.
_OTHER_TASKS = ("Florence2Processor", "ShieldGemma2Processor", "GotOcr2Processor", "Emu3Processor")
_EDGES = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}


class Wrapping(NamedTuple):
    """A model's own processor, and the options of `wrap`."""

    processor: ProcessorMixin
    append_eos: bool = False
    fps: float | None = None
    max_frames: int | None = None

    def state(self) -> str:
        """Return the plain settings of the processor and of its video processor, as text."""
        settings = []
        for holder in (self.processor, getattr(self.processor, "video_processor", None)):
            for name, value in sorted(getattr(holder, "__dict__", {}).items()):
                is_plain = isinstance(value, int | float | str | dict | SizeDict)
                if is_plain and name != "chat_template" and not name.startswith("_"):
                    settings.append((name, value))
        return repr(settings)


def checked_wrapping(
    processor: ProcessorMixin, append_eos: bool, fps: float | None, max_frames: int | None, **limits: int | None
) -> Wrapping:
    """Check the options of `wrap`, and return them with a processor that has the pixel `limits`."""
    parse_options(VisionProcessorOptions, {"fps": fps, "max_frames": max_frames, **limits})
    append_eos = checked_type("append_eos", bool, append_eos)
    if fps is not None and not (isinstance(fps, int | float) and 0 < fps < math.inf):
        raise OptionError(f"fps must be a number above 0, not {fps!r}.")
    if (fps or max_frames) and getattr(processor, "video_processor", None) is None:
        raise OptionError(f"fps and max_frames are for video, which {type(processor).__name__} does not take.")
    given = {name: int(value) for name, value in limits.items() if value}
    if given:
        processor = _with_pixel_limits(processor, given)
    return Wrapping(processor, append_eos, fps and float(fps), max_frames and int(max_frames))


def is_a(processor: ProcessorMixin, *names: str) -> bool:
    """Return whether the processor's class, or a base of it, has one of the names."""
    return any(each.__name__ in names for each in type(processor).__mro__)


def chat_template_of(processor: ProcessorMixin) -> str:
    """Return the processor's chat template. Raise an `OptionError` if the processor is not supported."""
    name = type(processor).__name__
    if any(getattr(processor, each, None) is None for each in ("image_processor", "tokenizer")):
        raise OptionError(f"wrap takes the processor of a model that reads images and text, not a {name}.")
    if getattr(processor, "image_token", None) is None or is_a(processor, *_OTHER_TASKS):
        raise OptionError(f"{name} is not served: it does not place images in a chat.")
    if getattr(processor, "patch_size", 1) is None:
        raise OptionError(f"This {name} has no patch_size: set it to that of the model's vision tower.")
    if is_a(processor, "PaliGemmaProcessor"):
        return PREFIX_AND_SUFFIX
    template = processor.chat_template or processor.tokenizer.chat_template
    if isinstance(template, dict):
        template = template.get("default")
    if not template:
        raise OptionError(f"This {name} has no chat template: set its `chat_template`.")
    return template


def _with_pixel_limits(processor: ProcessorMixin, limits: dict[str, int]) -> ProcessorMixin:
    """Return a copy with "min_pixels", "max_pixels" or both, for images and for frames that are limited singly."""
    processor = copy.copy(processor)
    source = processor.image_processor
    frames = getattr(processor, "video_processor", None)
    # In the families that merge patches, `size` counts pixels, whatever its keys say.
    in_size = hasattr(source, "merge_size") and all(source.size and source.size.get(key) for key in _EDGES.values())
    if not (in_size or all(getattr(source, name, None) for name in limits)):
        raise OptionError(
            f"{type(source).__name__} has no {' or '.join(limits)}: its own settings fix an image's size."
        )
    processor.image_processor = _limited(source, limits)
    if "max_pixels" in getattr(getattr(frames, "valid_kwargs", None), "__annotations__", ()):
        processor.video_processor = _limited(frames, limits)
    # `from_pretrained` leaves the limits in the tokenizer, where they would win.
    if limits.keys() & processor.tokenizer.init_kwargs.keys():
        processor.tokenizer = copy.copy(processor.tokenizer)
        processor.tokenizer.init_kwargs = processor.tokenizer.init_kwargs | limits
    return processor


def _limited(source: BaseImageProcessor, limits: dict[str, int]) -> BaseImageProcessor:
    """Return a copy of an image or video processor with the limits. A limit that is not given makes way."""
    source = copy.copy(source)
    size = dict(source.size or {})
    least, most = (getattr(source, name, None) or size.get(edge) for name, edge in _EDGES.items())
    least = limits.get("min_pixels") or min(least or 1, limits["max_pixels"])
    most = limits.get("max_pixels") or max(most or 1, least)
    if least > most:
        raise OptionError(f"min_pixels is {least}, which is over max_pixels, {most}.")
    both = {"min_pixels": least, "max_pixels": most}
    vars(source).update({name: value for name, value in both.items() if getattr(source, name, None)})
    if size.keys() >= {*_EDGES.values()}:
        source.size = SizeDict(**size | {_EDGES[name]: value for name, value in both.items()})
    return source
