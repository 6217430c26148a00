"""Conversations to the frames of Sesame's CSM."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from datasets import List, Value
from transformers import AutoConfig, BatchFeature

from polycorpus.errors import BadRecord, OptionError
from polycorpus.processors.base import Checkpoint
from polycorpus.processors.speech.base import CodecProcessor, load_tokenizer
from polycorpus.processors.speech.codecs import codec_of
from polycorpus.processors.speech.csm.decode import decode_turns
from polycorpus.processors.speech.csm.frames import CODEBOOKS, TRAINED_AUDIO, Frames, join_frames, lay_out, turn_frames
from polycorpus.processors.speech.cutting import cut_between_turns
from polycorpus.processors.speech.turns import (
    Turn,
    called_conversations,
    conversation_turns,
    row_turns,
)
from polycorpus.processors.speech.voices import retagged
from polycorpus.processors.tokens import fresh_generator
from polycorpus.protocol import LengthLimits, Row

_AUDIO_TOKEN = "<|AUDIO|>"


class CSMProcessor(CodecProcessor):
    """Turns text and speech into frames of 33 columns: 32 codebooks, then a text token.

    Args:
        tokenizer: The model's own.
        audio_tokenizer: A transformers `MimiModel`, or any module with `sample_rate` whose `encode([1, 1, T])[0]`
            is `[32, frames]`. It runs on its own device.
    """

    kinds = ("speech",)
    with_speakers = retagged  # for `mix`
    length_limits = LengthLimits(row=2048, turn=2048)  # the model's positions

    def __call__(
        self,
        messages: Any = None,
        text: str | Sequence[str] | None = None,
        audios: Any = None,
        speaker_id: int | Sequence[int] | None = None,
        return_tensors: str = "pt",
        padding: bool | str = True,
        truncation: bool = True,
        max_length: int | None = 2048,
        amortize_decoder_training: bool = True,
        amortization_ratio: int = 16,
        messages_training_mask: Any = None,
    ) -> BatchFeature:
        """Return `input_ids`, `attention_mask` and `labels`, each `[B, S, 33]` and left-padded.

        Give one conversation or a list of them as `messages`, or `text` with `speaker_id`. `audios` are 1-D
        tensors at `sample_rate`, one for each message with an audio part; None leaves that message as text.
        With `padding=False`, conversations of unequal length come back as lists of `[S, 33]` tensors.
        """
        if return_tensors != "pt" or padding not in (True, False, "longest", "max_length"):
            raise OptionError('return_tensors must be "pt", and padding True, False, "longest" or "max_length".')
        if amortization_ratio < 1 or (max_length is not None and max_length < 1):
            raise OptionError("amortization_ratio and max_length must be at least 1.")
        conversations = []
        for called in called_conversations(messages, text, speaker_id, audios, messages_training_mask):
            frames = join_frames(self._encode_turns(conversation_turns(*called)))
            conversations.append(frames.last(max_length) if truncation else frames)
        ratio = amortization_ratio if amortize_decoder_training else 1
        lengths = [len(frames.input_ids) for frames in conversations]
        width = max(*lengths, max_length or 0) if padding == "max_length" else max(lengths)
        places = [(row, width - length) for row, length in enumerate(lengths)]
        batch = lay_out(conversations, ratio, [fresh_generator()] * len(lengths), places, (len(lengths), width))
        if padding or min(lengths) == width:
            return BatchFeature(batch)
        return BatchFeature({name: [tensor[row, first:] for row, first in places] for name, tensor in batch.items()})

    def decode(self, input_ids: Any, attention_mask: Any = None) -> list[dict[str, Any]]:
        """Return the turns of one conversation, as `{"speaker", "text", "audio"}` with 1-D audio at `sample_rate`.

        Takes `[S, 33]` frames, a processed row, or the `[S, 32]` codes that the model generates.
        What a turn lacks (truncation may have cut off its start) is None.
        """
        return decode_turns(self.tokenizer, codec_of(self.audio_tokenizer), input_ids, attention_mask)

    def batch_decode(self, input_ids: Any, attention_mask: Any = None) -> list[list[dict[str, Any]]]:
        """Decode each conversation of a batch."""
        masks = [None] * len(input_ids) if attention_mask is None else attention_mask
        return [self.decode(*each) for each in zip(input_ids, masks, strict=True)]

    def _encode_turns(self, turns: Iterable[Turn]) -> list[Frames]:
        encoded = []
        for turn in turns:
            prompt = f"[{turn.number}]{turn.text}"
            ids = self.tokenizer.encode(prompt, add_special_tokens=True, split_special_tokens=True) if turn.text else []
            codes = None if turn.audio is None else self._codes(turn.audio)
            encoded.append(turn_frames(ids, codes, trained=turn.trained))
        if not any(len(frames.input_ids) for frames in encoded):
            raise BadRecord("empty conversation", "it has neither text nor audio")
        return encoded

    def _text_ids(self, turn: Turn) -> np.ndarray:
        if not turn.text:
            return np.zeros(0, np.int32)
        return self._encode_turns([turn])[0].input_ids

    def _codes(self, audio: Any) -> np.ndarray:
        codes = self._all_codes(audio)
        if codes.shape[1] != CODEBOOKS:
            raise OptionError(
                f"For CSM the codec must give [{CODEBOOKS}, frames] codes for a clip, not {list(codes.T.shape)}. "
                "CodecLMProcessor takes any codec."
            )
        if codes.max(initial=0) > np.iinfo(np.int16).max:
            raise OptionError("The codec's codes must lie between 0 and 32,767.")
        return codes.astype(np.int16)

    def features(self) -> dict[str, Any]:
        return {"input_ids": List(Value("int32")), "codes": List(Value("int16")), "frame_types": List(Value("int8"))}

    def encode_row(self, row: Mapping[str, Any]) -> Row:
        turns = self._encode_turns(row_turns(row))
        lengths = [len(frames.input_ids) for frames in turns]
        return {**join_frames(turns)._asdict(), "length": sum(lengths), "_turn_lengths": lengths}

    def encode_rows(self, rows: Sequence[Mapping[str, Any]]) -> list[Row]:
        with self._encoding_ahead(rows):
            return [CSMProcessor.encode_row(self, row) for row in rows]

    def cut_row(self, row: Row, max_length: int) -> Iterator[Row]:
        """Cut the row between its turns."""
        labelled = np.asarray(row["frame_types"]) == TRAINED_AUDIO
        return cut_between_turns(row, max_length, {"input_ids": 1, "codes": CODEBOOKS, "frame_types": 1}, labelled)

    def save_parts(self, folder: Path) -> None:
        super().save_parts(folder)
        if _AUDIO_TOKEN in self.tokenizer.get_added_vocab():  # so that `AutoProcessor` can load the folder too
            from transformers import CsmProcessor, EncodecFeatureExtractor

            extractor = EncodecFeatureExtractor(sampling_rate=self.sample_rate)
            CsmProcessor(extractor, self.tokenizer, self.tokenizer.chat_template).save_pretrained(folder)

    @classmethod
    def load_stock(cls, checkpoint: Checkpoint, **given: Any) -> Self:
        if "audio_tokenizer" not in given:
            if not checkpoint.file("config.json") or checkpoint.load(AutoConfig).model_type != "csm":
                raise OptionError(f"{checkpoint.name} is neither a saved CSMProcessor nor a CSM checkpoint.")
            from transformers import CsmForConditionalGeneration

            given["audio_tokenizer"] = checkpoint.load(CsmForConditionalGeneration).codec_model.float()
        if "tokenizer" not in given:
            given["tokenizer"] = load_tokenizer(checkpoint)
        return cls(**given)
