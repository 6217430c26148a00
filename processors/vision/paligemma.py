"""PaliGemma, which has no chat template: it reads its images and one question in both directions, then answers."""

from collections.abc import Sequence

import numpy as np

from polycorpus.media.image import Picture
from polycorpus.media.video import Video
from polycorpus.processors.vision.stock import EncodedChat, StockProcessor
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


class PaliGemma(StockProcessor):
    def encode(
        self, rendered: Rendered, pictures: Sequence[Picture], videos: Sequence[Video]
    ) -> tuple[np.ndarray, np.ndarray]:
        text = rendered.text
        cut = rendered.answers[-1][0] if rendered.answers else len(text)
        question = Rendered(text[:cut], [span for span in rendered.written if span[0] < cut])
        question_ids, question_types = super().encode(question, pictures, videos)
        written = [(start - cut, end - cut) for start, end in rendered.written if start >= cut]
        answer = Rendered(text[cut:], written, [(0, len(text) - cut)])
        answer_ids, answer_types = self.tokens.encode_expanded(Expanded(answer, [], add_special_tokens=False))
        return np.concatenate([question_ids, answer_ids]), np.concatenate([question_types, answer_types])

    def appended_text(self) -> str:
        return ""  # `encode` gives the processor the question alone

    def segments(self, sample: EncodedChat) -> np.ndarray:
        return sample.types == ANSWER
