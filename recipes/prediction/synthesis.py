"""Speaking a row's text, with CSM or with a language model of a codec's codes."""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from datasets import Audio
from datasets.features.features import FeatureType
from transformers import CsmForConditionalGeneration

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import BadRecord, CorpusWarning, OptionError
from polycorpus.families.base import Family
from polycorpus.families.prediction import SynthesisOptions
from polycorpus.media.audio import Waveform, encode_wav
from polycorpus.processors.speech.base import CodecProcessor
from polycorpus.processors.speech.codec_lm.processor import CodecLMProcessor
from polycorpus.processors.speech.csm.frames import CODEBOOKS, TEXT, Frames, join_frames
from polycorpus.processors.speech.csm.processor import CSMProcessor
from polycorpus.processors.speech.turns import Turn, conversation_turns, row_turns
from polycorpus.processors.tokens import pad
from polycorpus.protocol import STAMP_COLUMN, Row
from polycorpus.recipes.prediction.base import Piece
from polycorpus.recipes.prediction.generation import WARPERS, GeneratingPredictor
from polycorpus.rows.cells import first_cell
from polycorpus.rows.speech import AUDIO_COLUMNS, SPEAKER_COLUMNS, TEXT_COLUMNS, speaker_number

_SLOWEST_BYTES_A_SECOND = 6  # of text in UTF-8; English is read at about 15
_LOST = "lost"  # stands for a clip of a processed row, which holds only its codes
_NAMES_SHOWN = 10


class Utterance(NamedTuple):
    """One turn to speak."""

    prompt: Any  # its context and its text, as the model takes them
    seed: int
    room: int  # the most tokens or frames of its speech


class SynthesisPredictor(GeneratingPredictor):
    """Speaks each turn that training would have learned, and joins them. The turns' own audio is never used."""

    suffix = ".wav"
    prompt_columns = TEXT_COLUMNS
    media_columns = (*AUDIO_COLUMNS, "audios", "messages")

    options: SynthesisOptions
    processor: CodecProcessor

    def row_for(self, prompt: str) -> Row:
        return {"text": prompt}

    def pieces(self, row: Row) -> Iterator[Piece]:
        requests = list(_requests(_turns_of(row)))
        if not requests:
            raise BadRecord("no text", f"nothing is there to speak; it needs `{TEXT_COLUMNS[0]}` or `messages`")
        for number, (context, turn) in enumerate(requests):
            spoken = self._voiced(turn._replace(audio=None), self.options.speaker)
            prompt, length = self.prompt([self._voiced(each, None) for each in context], spoken)
            room = self.room_after(length, self._usual_room(turn.text))
            yield Piece(Utterance(prompt, self.seed_of(row) + number, room), length, room)

    def columns(self, outputs: list[torch.Tensor | None]) -> Row:
        """Return a WAV file, or None if the model ended every turn at once."""
        clips = [clip.float().cpu().numpy() for clip in outputs if clip is not None]
        if not clips:
            return {"prediction": None}
        speech = Waveform(np.concatenate(clips)[None], self.processor.sample_rate)
        return {"prediction": {"bytes": encode_wav(speech), "path": None}}

    def features(self) -> dict[str, FeatureType | None]:
        return {"prediction": Audio(decode=False)}

    def prompt(self, context: Sequence[Turn], turn: Turn) -> tuple[Any, int]:
        """Return what the model is given in order to speak a turn, and its length."""
        raise NotImplementedError

    @cached_property
    def steps_a_second(self) -> float:
        """How many steps of `generate` make a second of speech."""
        return len(self.processor._all_codes(np.zeros(self.processor.sample_rate, np.float32)))

    def _usual_room(self, text: str) -> int:
        """Return enough steps for slow speech. It is a power of two, so that texts of similar length share a batch."""
        if "max_new_tokens" in self.given:
            return self.given["max_new_tokens"]
        seconds = 2 + len(text.encode()) / _SLOWEST_BYTES_A_SECOND
        return 2 ** math.ceil(math.log2(seconds * self.steps_a_second))

    def _voiced(self, turn: Turn, chosen: str | int | None) -> Turn:
        """Give a turn the number that its speaker had in training, which another corpus may number otherwise."""
        if chosen is not None:
            turn = turn._replace(role=chosen, name=str(chosen))
        if getattr(self.processor, "layout", None) in ("orpheus", "llasa"):  # they have names, or no speakers
            return turn
        voices = self.processor._voices
        if turn.name in voices:
            return turn._replace(role=voices[turn.name])
        if speaker_number(turn.role) is None:
            known = f"one of {', '.join(list(voices)[:_NAMES_SHOWN])}, or a number" if voices else "a number, such as 0"
            raise BadRecord("speaker unknown to the model", f"{turn.name!r}; give {known}")
        return turn


class CodecLMPredictor(SynthesisPredictor):
    # Codes are far less certain than words: among the best 50, the end would be drawn too soon.
    defaults = {"do_sample": True, "top_k": 0}

    processor: CodecLMProcessor

    @classmethod
    def load_processor(cls, family: Family, source: str, given: Mapping[str, Any], options: Any) -> CodecLMProcessor:
        settings = {"audio_tokenizer" if name == "codec" else name: value for name, value in given.items()}
        return CodecLMProcessor.from_pretrained(source, **settings)

    def model_settings(self) -> dict[str, Any]:
        size = self.model.get_input_embeddings().num_embeddings
        if size < self.processor.vocab_size:
            raise OptionError(
                f"The model has {size:,} tokens, and speech needs {self.processor.vocab_size:,}. "
                "It has not learned to speak: train it first."
            )
        return super().model_settings()

    @cached_property
    def steps_a_second(self) -> float:
        return super().steps_a_second * len(self.processor._layout.code_ids)

    def prompt(self, context: Sequence[Turn], turn: Turn) -> tuple[np.ndarray, int]:
        layout = self.processor._layout
        before = self.processor._encode_turns(context)["input_ids"] if context and layout.has_conversations else []
        ids = np.array([*before, *layout.prompt(turn)], np.int64)
        return ids, len(ids)

    def predict(self, contents: list[Utterance], trial: ModelTrial) -> list[torch.Tensor | None]:
        prompts = [utterance.prompt for utterance in contents]
        inputs = {
            "input_ids": torch.from_numpy(pad(prompts, self.processor.pad_token_id, left=True)),
            "attention_mask": torch.from_numpy(pad([np.ones_like(each) for each in prompts], 0, left=True)),
        }
        seeds = [utterance.seed for utterance in contents]
        spoken = self.generate(inputs, seeds, contents[0].room, prefix_allowed_tokens_fn=self.processor.allowed_tokens)
        return [_first_clip(self.processor.decode(ids)) for ids in spoken]


class CSMPredictor(SynthesisPredictor):
    """Speaks one turn at a time: CSM's depth decoder draws from torch's own generator, which a batch would share."""

    defaults = {"do_sample": True}
    takes_batches = False

    processor: CSMProcessor

    @classmethod
    def load_processor(cls, family: Family, source: str, given: Mapping[str, Any], options: Any) -> CSMProcessor:
        return CSMProcessor.from_pretrained(source, **given)

    def model_settings(self) -> dict[str, Any]:
        if not isinstance(self.model, CsmForConditionalGeneration):
            raise OptionError(f"A CSMProcessor is for CSM, but the model is a {type(self.model).__name__}.")
        if self.given.get("num_beams", 1) > 1:
            raise OptionError("CSM has no beam search: leave out num_beams.")
        config = self.model.config
        # The heads have a few more outputs than the codec has codes, and a model early in training may pick them.
        no_codes = list(range(config.codec_config.codebook_size, config.vocab_size)) or None
        return {**self.defaults, "suppress_tokens": no_codes, "use_cache": True}

    def prompt(self, context: Sequence[Turn], turn: Turn) -> tuple[Frames, int]:
        frames = join_frames(self.processor._encode_turns([*context, turn]))
        return frames, len(frames.input_ids)

    def predict(self, contents: list[Utterance], trial: ModelTrial) -> list[torch.Tensor | None]:
        decoder = self.model.depth_decoder
        own_config = decoder.generation_config
        decoder.generation_config = copy.deepcopy(own_config)  # `generate` writes the settings into it
        try:
            return [_first_clip(self.processor.decode(self._codes(utterance))) for utterance in contents]
        finally:
            decoder.generation_config = own_config

    def _codes(self, utterance: Utterance) -> torch.Tensor:
        settings = {
            name: value for name, value in self.settings.items() if self.settings["do_sample"] or name not in WARPERS
        }
        shared = settings.keys() & {"do_sample", "suppress_tokens", *WARPERS}
        settings |= {f"depth_decoder_{name}": settings[name] for name in shared}
        settings |= {"max_new_tokens": utterance.room, "max_length": None}
        torch.manual_seed(utterance.seed)
        return self.model.generate(**self._inputs(utterance.prompt), **settings)[0]

    def _inputs(self, frames: Frames) -> dict[str, torch.Tensor]:
        """Embed the frames as `CSMForTraining` does. The stock `input_ids` could hold only their text."""
        ids, codes, types = (torch.tensor(each, device=self.device).long()[None] for each in frames)
        text = self.model.embed_text_tokens(ids)
        audio = self.model.backbone_model.embed_tokens(codes.view(1, -1, CODEBOOKS))
        embeddings = torch.where(types[..., None] == TEXT, text, audio)
        return {"inputs_embeds": embeddings, "attention_mask": torch.ones_like(ids)}


def spoken_text(row: Row) -> str:
    """Return all that a model is asked to say for a row."""
    return " ".join(turn.text.strip() for _, turn in _requests(_turns_of(row)))


def _first_clip(turns: list[dict[str, Any]]) -> torch.Tensor | None:
    return turns[0]["audio"] if turns else None


def _turns_of(row: Row) -> list[Turn]:
    """Return the turns of a conversation, or the one of a table's row, whose audio is not needed."""
    if row.get("messages") is None:
        text = first_cell(row, TEXT_COLUMNS)
        speaker = first_cell(row, tuple(name for name in SPEAKER_COLUMNS if name != "source"))
        name = "" if speaker is None else str(speaker).strip()
        return [Turn(name or 0, name, "" if text is None else str(text).strip(), None, trained=True)]
    if row.get(STAMP_COLUMN) is None or row.get("audios") is not None:
        return row_turns(row)
    spoken = sum(any(part["type"] == "audio" for part in message["content"]) for message in row["messages"])
    return conversation_turns(row["messages"], [_LOST] * spoken, row.get("training_mask"), row.get("speakers"))


def _requests(turns: list[Turn]) -> Iterator[tuple[list[Turn], Turn]]:
    """Yield each turn to speak, with the turns that the model hears or reads before it.

    Text after the last clip asks to be spoken, and all before it is context. In any other row, the trained clips are
    the answers, and only the other turns are context.
    """
    after_clips = max((number + 1 for number, turn in enumerate(turns) if turn.audio is not None), default=0)
    is_request = any(turn.text for turn in turns[after_clips:])
    context: list[Turn] = []
    for number, turn in enumerate(turns):
        is_wanted = number >= after_clips if is_request else turn.audio is not None and turn.trained
        if is_wanted:
            if turn.text.strip():
                yield list(context), turn
        elif turn.audio is _LOST:
            message = "Processed rows hold no audio, so their context turns are left out. Plain rows keep them."
            warnings.warn(message, CorpusWarning, stacklevel=1)
        elif turn.text or turn.audio is not None:
            context.append(turn)
