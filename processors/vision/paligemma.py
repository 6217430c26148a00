"""PaliGemma, which has no chat template: it reads its images and one question in both directions, then answers."""

from collections.abc import Sequence

import numpy as np

from polycorpus.media.image import Picture
from polycorpus.media.video import Video
from polycorpus.processors.vision.stock import Sample, Stock
from polycorpus.processors.vision.tokens import ANSWER, Expanded
from polycorpus.processors.vision.turns import Rendered

# The processor adds BOS after the images, and a line break after the question.
PREFIX_AND_SUFFIX = (
    "{% if messages | map(attribute='role') | list not in (['user'], ['user', 'assistant']) %}"
    "{{ raise_exception('PaliGemma takes one question and one answer, with no system prompt') }}{% endif %}"
    "{% for message in messages %}"
    "{% for part in message.content if part.type == 'image' %}{{ image_token }}{% endfor %}"
    "{% for part in message.content if part.type == 'text' %}{{ part.text }}{% endfor %}"
    "{% if message.role == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"
)


class PaliGemma(Stock):
    def encode(
        self, rendered: Rendered, pictures: Sequence[Picture], videos: Sequence[Video]
    ) -> tuple[np.ndarray, np.ndarray]:
        text, cut = rendered.text, rendered.answers[-1][0] if rendered.answers else len(rendered.text)
        prefix = Rendered(text[:cut], [span for span in rendered.written if span[0] < cut])
        written = [(start - cut, end - cut) for start, end in rendered.written if start >= cut]
        suffix = Expanded(Rendered(text[cut:], written, [(0, len(text) - cut)]), [], add_special_tokens=False)
        ids, types = zip(super().encode(prefix, pictures, videos), self.tokens.encode_expanded(suffix), strict=True)
        return np.concatenate(ids), np.concatenate(types)

    def appended_text(self) -> str:
        return ""  # `encode` gives the processor the question alone

    def segments(self, sample: Sample) -> np.ndarray:
        return sample.types == ANSWER
