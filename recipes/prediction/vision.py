"""Answering questions about images and videos."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import OptionError
from polycorpus.families.base import Family
from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.media.video import VIDEO_SUFFIXES
from polycorpus.processors.vision.parts import first_messages
from polycorpus.processors.vision.processor import VisionChatProcessor
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.base import Piece, last_hidden_states
from polycorpus.recipes.prediction.generation import GeneratingPredictor
from polycorpus.rows.vision import Chat, read_chats


class Question(NamedTuple):
    chat: Chat
    seed: int
    room: int  # the most tokens of its answer


class VisionPredictor(GeneratingPredictor):
    processor: VisionChatProcessor

    @classmethod
    def load_processor(cls, family: Family, source: str, given: Mapping[str, Any], options: Any) -> VisionChatProcessor:
        given = dict(given)
        is_unsplit = given.pop("no_image_splitting", False)
        processor = VisionChatProcessor.from_pretrained(source, **given)
        if is_unsplit:
            stop_image_splitting(processor, source)
        return processor

    def row_for(self, prompt: str) -> Row:
        """Take a text for a question, unless it is the path of a picture or a video."""
        for column, suffixes in (("image", IMAGE_SUFFIXES), ("video", VIDEO_SUFFIXES)):
            if prompt.lower().endswith(suffixes) and os.path.isfile(prompt):
                return {"id": prompt, column: prompt}
        return {"question": prompt}

    def pieces(self, row: Row) -> Iterator[Piece]:
        chat = question_of(row)
        parts = self.processor._parts()
        length = len(parts.encode(parts.render(chat, prompt=True), chat.images, chat.videos).ids)
        room = self.room_after(length)
        # A model takes one list of tools for a batch, and some cannot mix rows with and without pictures.
        group = (room, bool(chat.images), bool(chat.videos), json.dumps(chat.tools, default=str))
        yield Piece(Question(chat, self.seed_of(row), room), length, group)

    def predict(self, contents: list[Question], trial: ModelTrial) -> list[str]:
        answers = self.generate(self._inputs(contents), [each.seed for each in contents], contents[0].room)
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return [self.processor.tokenizer.decode(answer, **options).strip() for answer in answers]

    def hidden_states(self, contents: list[Question], trial: ModelTrial) -> list[torch.Tensor]:
        """Run each prompt alone: outside `generate`, padding on the left would move its positions."""
        states = []
        for question in contents:
            inputs = self.on_device(self._inputs([question]))
            states += last_hidden_states(trial, inputs, inputs["attention_mask"])
        return states

    def _inputs(self, questions: list[Question]) -> dict[str, Any]:
        messages, images, videos, tools = zip(*(question.chat for question in questions), strict=True)
        return dict(self.processor(messages, images, videos=videos, tools=tools[0], add_generation_prompt=True))


def stop_image_splitting(processor: VisionChatProcessor, model: str) -> None:
    """Apply `--no-image-splitting` to the processor of `model`."""
    if not hasattr(processor.image_processor, "do_image_splitting"):
        raise OptionError(f"--no-image-splitting: {model} does not split images.")
    processor.image_processor.do_image_splitting = False


def question_of(row: Row) -> Chat:
    """Return a row's conversation without its last answer. The answers of earlier turns stay, as its history."""
    chat = read_chats(row, unlabelled=True)[0]
    count = len(chat.messages)
    while chat.messages[count - 1]["role"] == "assistant":
        count -= 1
    return first_messages(chat, count)
