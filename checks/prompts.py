"""The prompts from which each family generates, as a user gets them from the processor: not from the labels' code."""

import copy
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from transformers import GenerationConfig

from polycorpus.checks.rows import Batch
from polycorpus.collators.base import CorpusCollator
from polycorpus.errors import BadRecord, OptionError
from polycorpus.preview.splits import Row
from polycorpus.processors.speech.turns import Turn, row_turns
from polycorpus.processors.tokens import IGNORE
from polycorpus.processors.vision.parts import first_messages
from polycorpus.processors.vision.tokens import IMAGE_START, UNTRAINED
from polycorpus.rows.checksums import Edits
from polycorpus.rows.speech import parse_message
from polycorpus.rows.vision import read_chats

if TYPE_CHECKING:  # importing a processor needs its family's optional packages
    from polycorpus.processors.dna.processor import DNAProcessor
    from polycorpus.processors.midi.processor import MidiProcessor
    from polycorpus.processors.vision.processor import VisionChatProcessor

_TURNS_AT_EACH_END = 2  # of a long conversation, since each prompt has its pictures processed again
_AUDIO_FRAME, _END_FRAME = -1, -2  # stand for CSM's frames among its text tokens


class Prompt(NamedTuple):
    """What `generate` is given before one answer."""

    choices: list[list[int]]  # its ids, in each form that the user may ask for
    is_trained: bool = True
    is_optional: bool = False  # whether the answer may be in another of the rows that were cut from one


class Targets(NamedTuple):
    """One sequence of a batch, without padding. Each label stands at its own token."""

    tokens: list[int]
    labels: list[int]


class Prompts:
    """How one family generates."""

    start_the_row: ClassVar[bool] = True  # otherwise each follows the answer before it
    answers_fill_the_row: ClassVar[bool] = False

    def __init__(self, collator: CorpusCollator) -> None:
        self.processor: Any = collator.processor
        self.config = GenerationConfig()
        self.processor.configure_generation(self.config)
        ends = self.config.eos_token_id
        self.stops: set[int] = set() if ends is None else set(torch.tensor(ends).flatten().tolist())

    def of(self, row: Row) -> Iterator[Prompt]:
        """Yield the prompt of each answer in a row that has been through the processor."""
        raise NotImplementedError

    def targets(self, batch: Batch, index: int) -> Iterator[Targets]:
        """Yield each way to read a sequence: its labels may be left for the model to shift, or be shifted."""
        tokens = batch["input_ids"][index]
        labels = batch["labels"][index]
        mask = batch.get("attention_mask")
        if mask is not None:
            is_real = mask[index] != 0
            tokens = tokens[is_real]
            labels = labels[is_real]
        unshifted = Targets(tokens.tolist(), labels.tolist())
        shifted = Targets([*unshifted.tokens, *unshifted.labels[-1:]], [IGNORE, *unshifted.labels])
        is_shifted = (labels[:-1] == tokens[1:]).sum() > (labels == tokens).sum()
        if is_shifted:
            yield from (shifted, unshifted)
        else:
            yield from (unshifted, shifted)

    def needs_no_label(self, row: Row, token: int) -> bool:
        """Return whether the token is never the model's to write."""
        return False

    def is_answered_here(self, row: Row, targets: Targets, start: int) -> bool:
        """Return whether this row is the one to train the answer whose prompt ends at `start`."""
        return True


class VisionPrompts(Prompts):
    processor: "VisionChatProcessor"

    def of(self, row: Row) -> Iterator[Prompt]:
        chat = read_chats(row)[0]
        roles = [message["role"] if message.get("train", True) else None for message in chat.messages]
        turns = [turn for turn, role in enumerate(roles) if turn and role == "assistant"]
        if not _is_part(row):
            turns = sorted({*turns[:_TURNS_AT_EACH_END], *turns[-_TURNS_AT_EACH_END:]})
        if roles[0] == "assistant":  # a greeting has no prompt, and may be all that this row trains
            yield Prompt([[]], is_trained=False)
        for turn in turns:
            messages, images, videos, tools = first_messages(chat, turn)
            options: dict[str, Any] = {"videos": videos, "tools": tools, "add_generation_prompt": True}
            with suppress(BadRecord):  # the template has no prompt for this turn
                processors = self._processors(chat.messages[turn])
                choices = [processor(messages, images, **options)["input_ids"][0].tolist() for processor in processors]
                yield Prompt(choices, is_optional=_is_part(row))

    def _processors(self, answer: dict[str, Any]) -> Iterator["VisionChatProcessor"]:
        """Yield the processor, and for an answer that reasons also one whose template asks for reasoning."""
        yield self.processor
        if "reasoning_content" in answer or "</think>" in str(answer["content"]):
            thinking = copy.copy(self.processor)
            thinking.chat_template = "{% set enable_thinking = true %}" + thinking.chat_template
            yield thinking

    def needs_no_label(self, row: Row, token: int) -> bool:
        stored = zip(row["input_ids"], row["token_types"], strict=True)
        return any(stored_id == token and kind >= IMAGE_START for stored_id, kind in stored)

    def is_answered_here(self, row: Row, targets: Targets, start: int) -> bool:
        return not (_is_part(row) and UNTRAINED in row["token_types"][start : start + 1])


class WhisperPrompts(Prompts):
    start_the_row = False  # the text of the window before may lead it

    def __init__(self, collator: CorpusCollator) -> None:
        super().__init__(collator)
        self._start = self.processor.tokenizer.convert_tokens_to_ids("<|startoftranscript|>")
        self._end = self.processor.tokenizer.eos_token_id
        self.stops = {self._end}

    def of(self, row: Row) -> Iterator[Prompt]:
        config = self.config
        ending = [] if config.return_timestamps else [config.no_timestamps_token_id]
        if not config.is_multilingual:
            yield Prompt([[self._start, *ending]])
            return
        stated = []
        if row.get("language"):
            stated.append(self.processor._labels.language_code(row["language"]))
        if config.language and (not stated or config.task == "translate"):
            stated.append(config.language)
        languages = [config.lang_to_id[f"<|{code}|>"] for code in stated] or config.lang_to_id.values()
        yield Prompt([[self._start, language, config.task_to_id[config.task], *ending] for language in languages])

    def targets(self, batch: Batch, index: int) -> Iterator[Targets]:
        labels = batch["labels"][index].tolist()
        tokens = [self._start, *(self._end if label == IGNORE else label for label in labels)]
        given = batch.get("decoder_input_ids")
        if given is not None:
            tokens[:-1] = given[index].tolist()
        yield Targets(tokens, [IGNORE, *labels])


class SpeechPrompts(Prompts):
    """A processed row has no audio to make a whole conversation's prompt from, so each turn's own is looked for."""

    start_the_row = False

    def of(self, row: Row) -> Iterator[Prompt]:
        clips: dict[str, Any] = {"audio": True}
        if row.get("messages") is not None and row.get("audios") is None:
            clips["audios"] = [True for each in row["messages"] if parse_message(each).audio_part is not None]
        for turn in row_turns({**row, **clips}):
            if turn.text and turn.audio is not None:
                yield Prompt([self._ids(turn)], turn.trained, is_optional=True)

    def _ids(self, turn: Turn) -> list[int]:
        speaker = (turn.name or None) if self.processor.layout == "orpheus" else turn.role
        return self.processor(turn.text, speaker)["input_ids"][0].tolist()


class CSMPrompts(SpeechPrompts):
    def __init__(self, collator: CorpusCollator) -> None:
        super().__init__(collator)
        self.stops = {_END_FRAME}

    def _ids(self, turn: Turn) -> list[int]:
        return self.processor(text=turn.text, speaker_id=turn.number, truncation=False)["input_ids"][0, :, -1].tolist()

    def targets(self, batch: Batch, index: int) -> Iterator[Targets]:
        frames, mask, labels = (batch[name][index] for name in ("input_ids", "attention_mask", "labels"))
        tokens = torch.where(frames[:, :-1].any(-1), _AUDIO_FRAME, _END_FRAME)
        tokens = torch.where(mask[:, -1] != 0, frames[:, -1], tokens)
        labels = torch.where(labels[:, 0] == frames[:, 0], tokens, IGNORE)  # the other codebooks are amortized
        is_real = mask.any(-1).bool()
        yield Targets(tokens[is_real].tolist(), labels[is_real].tolist())

    def is_answered_here(self, row: Row, targets: Targets, start: int) -> bool:
        return bool({_AUDIO_FRAME, _END_FRAME}.intersection(targets.tokens[start : start + 1]))


class MidiPrompts(Prompts):
    processor: "MidiProcessor"
    answers_fill_the_row = True

    def of(self, row: Row) -> Iterator[Prompt]:
        columns = self.processor.condition_on
        starts_the_piece = not row.get("offset")
        if starts_the_piece and self.processor.bos_token_id is not None and all(name in row for name in columns):
            yield Prompt([self.processor.prompt({name: row[name] for name in columns})["input_ids"][0].tolist()])


class DNAPrompts(Prompts):
    processor: "DNAProcessor"
    answers_fill_the_row = True

    def of(self, row: Row) -> Iterator[Prompt]:
        try:
            yield Prompt([self.processor.prompt()["input_ids"][0].tolist()])
        except OptionError:  # with no start token, the first base is the prompt
            yield Prompt([[]])

    def needs_no_label(self, row: Row, token: int) -> bool:
        return not set(self.processor.decode([token]).upper()) <= set("ACGT")


def prompts_of(collator: CorpusCollator) -> Prompts | None:
    """Return how the collator's family generates, or None if it does not or is the user's own."""
    names = {cls.__name__ for cls in type(collator).__mro__ if cls.__module__.startswith("polycorpus.")}
    if "DataCollatorForASR" in names and collator.processor.is_ctc:
        return None
    if getattr(collator, "objective", "clm") != "clm":
        return None
    return next((family(collator) for name, family in _BY_COLLATOR.items() if name in names), None)


def _is_part(row: Row) -> bool:
    """Return whether the row may be one of several that were made from one conversation."""
    return Edits.of(row).is_part or re.search(r"#\d+$", str(row.get("id"))) is not None


# By name, since importing a collator needs its family's optional packages.
_BY_COLLATOR: dict[str, type[Prompts]] = {
    "DataCollatorForVisionChat": VisionPrompts,
    "DataCollatorForASR": WhisperPrompts,
    "DataCollatorForCSM": CSMPrompts,
    "DataCollatorForCodecLM": SpeechPrompts,
    "DataCollatorForMidi": MidiPrompts,
    "DataCollatorForDNA": DNAPrompts,
}
