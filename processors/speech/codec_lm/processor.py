"""Conversations to one stream of text tokens and codes, for any causal language model."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from datasets import List, Value
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    BatchFeature,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
)

from polycorpus.arguments import check_whole
from polycorpus.errors import BadRecord, OptionError
from polycorpus.families.codec_lm import CodecLMProcessorOptions
from polycorpus.options import parse_options
from polycorpus.processors.base import CONFIG_NAME, Checkpoint
from polycorpus.processors.speech.base import CodecProcessor, load_tokenizer
from polycorpus.processors.speech.codec_files import named_codec
from polycorpus.processors.speech.codec_lm.decode import DecodedTurn, one_sequence, split_turns
from polycorpus.processors.speech.codec_lm.layouts import LAYOUTS, layout_name
from polycorpus.processors.speech.codec_lm.vocabulary import check_sizes, stored_frame
from polycorpus.processors.speech.codecs import Codec, codec_of
from polycorpus.processors.speech.cutting import cut_between_turns
from polycorpus.processors.speech.turns import Turn, row_turns, turn_columns
from polycorpus.processors.speech.voices import retagged
from polycorpus.processors.tokens import pad
from polycorpus.protocol import Row

_USUAL_CODEBOOKS = 8


class CodecLMProcessor(CodecProcessor):
    """Turns text and speech into tokens. Resize the model's embeddings to its `vocab_size`.

    Args:
        tokenizer: The model's own. The processor adds the layout's tokens to a copy of it.
        audio_tokenizer: A `MimiModel`, `EncodecModel`, `DacModel`, `Xcodec2Model` or `SNAC`; or any module with
            `sample_rate` and `codebook_size` whose `encode([1, 1, T])[0]` is `[codebooks, frames]`.
        num_codebooks: How many of the codec's to use. By default 8, or all of them if it has fewer or is SNAC.
        layout: "default", "orpheus" or "llasa". Unless given, that whose tokens the tokenizer has, or "default".
        drop_repeated_frames: Leave out each frame whose first code repeats the one before, which shortens pauses.
    """

    kinds = ("speech",)
    with_speakers = retagged  # for `mix`

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        audio_tokenizer: Any,
        num_codebooks: int | None = None,
        layout: str | None = None,
        drop_repeated_frames: bool = False,
    ) -> None:
        super().__init__(copy.deepcopy(tokenizer), audio_tokenizer)
        codec = codec_of(audio_tokenizer)
        self.layout = layout_name(tokenizer, layout)
        self.num_codebooks, width = _codebooks(codec, num_codebooks)
        given = {"num_codebooks": num_codebooks, "layout": layout, "drop_repeated_frames": drop_repeated_frames}
        self.drop_repeated_frames = parse_options(CodecLMProcessorOptions, given).drop_repeated_frames
        self._layout = LAYOUTS[self.layout](self.tokenizer, width, codec.codebook_size())
        self.vocab_size = self._layout.vocab_size
        self.eos_token_id = self._layout.speech_end
        pad_ids = (tokenizer.pad_token_id, tokenizer.eos_token_id, self.eos_token_id)
        self.pad_token_id = next(token for token in pad_ids if token is not None)

    def __call__(
        self, text: str | Sequence[str], speaker: int | str | Sequence[int | str] | None = None
    ) -> BatchFeature:
        """Return the prompt from which a model speaks: `input_ids` and `attention_mask`, `[B, S]` and left-padded.

        Args:
            text: What to say, or a list for a batch.
            speaker: Who says it: a number, or for "orpheus" a name. "llasa" has no speakers.
        """
        texts = [text] if isinstance(text, str) else list(text)
        speakers = speaker if isinstance(speaker, list | tuple) else [speaker] * len(texts)
        if not texts or len(speakers) != len(texts):
            raise OptionError(f"Got {len(texts)} texts and {len(speakers)} speakers.")
        prompts = []
        for who, said in zip(speakers, texts, strict=True):
            role, name = (0, "") if who is None else (who, str(who))
            prompts.append(np.array(self._layout.prompt(Turn(role, name, said, audio=None, trained=True))))
        mask = pad([np.ones_like(prompt) for prompt in prompts], 0, left=True)
        return BatchFeature({"input_ids": pad(prompts, self.pad_token_id, left=True), "attention_mask": mask}, "pt")

    def configure_generation(self, config: GenerationConfig) -> None:
        config.eos_token_id = self.eos_token_id
        config.pad_token_id = self.pad_token_id

    def allowed_tokens(self, batch_id: int, input_ids: torch.Tensor) -> list[int]:
        """Return the tokens that keep a model to whole frames, for `generate(prefix_allowed_tokens_fn=...)`."""
        code_ids = self._layout.code_ids
        last = int(input_ids[-1])
        if last == self._layout.speech_start:
            return code_ids[0].tolist()
        (place,), _ = self._layout.codes_of(np.array([last]))
        if place < 0:
            return [self.eos_token_id]
        if place + 1 < len(code_ids):
            return code_ids[place + 1].tolist()
        return [*code_ids[0].tolist(), self.eos_token_id]

    def decode(self, input_ids: Any, attention_mask: Any = None) -> list[dict[str, Any]]:
        """Return the turns of one sequence, as `{"speaker", "text", "audio"}` with 1-D audio at `sample_rate`.

        What a turn lacks is None. Frames that a model has got wrong are left out.

        Args:
            input_ids: What a model generated, with or without its prompt; or a processed row.
            attention_mask: 0 for padding.
        """
        return [self._decoded(turn) for turn in split_turns(self._layout, one_sequence(input_ids, attention_mask))]

    def batch_decode(self, input_ids: Any, attention_mask: Any = None) -> list[list[dict[str, Any]]]:
        """Decode each sequence of a batch."""
        masks = [None] * len(input_ids) if attention_mask is None else attention_mask
        return [self.decode(*each) for each in zip(input_ids, masks, strict=True)]

    def _decoded(self, turn: DecodedTurn) -> dict[str, Any]:
        speaker, text = None, None
        if turn.text_ids is not None:
            tagged = self.tokenizer.decode(turn.text_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            speaker, text = self._layout.untagged(tagged)
        audio = codec_of(self.audio_tokenizer).decode(np.array(turn.frames)) if turn.frames else None
        return {"speaker": speaker, "text": text, "audio": audio}

    def features(self) -> dict[str, Any]:
        return {"input_ids": List(Value("int32")), "label_mask": List(Value("int8"))}

    def encode_row(self, row: Mapping[str, Any]) -> Row | list[Row]:
        turns = row_turns(row)
        if all(turn.audio is None for turn in turns):
            raise BadRecord("no audio", "none of its messages has an audio part")
        if self._layout.has_conversations:
            return self._encode_turns(turns)
        alone = [number for number, turn in enumerate(turns) if turn.audio is not None and turn.trained]
        if not alone:
            raise BadRecord("no trained audio", "its training_mask leaves none")
        rows = [turn_columns(row, slice(at, at + 1)) | self._encode_turns(turns[at : at + 1]) for at in alone]
        if len(alone) < len(turns):
            rows[0]["left_out"] = [BadRecord("context turn", f'layout="{self.layout}" has one turn a row')]
        return rows

    def encode_rows(self, rows: Sequence[Mapping[str, Any]]) -> list[Row | list[Row]]:
        with self._encoding_ahead(rows):
            return [CodecLMProcessor.encode_row(self, row) for row in rows]

    def _audios_of(self, row: Mapping[str, Any]) -> list[Any]:
        turns = (turn for turn in row_turns(row) if turn.trained or self._layout.has_conversations)
        return [turn.audio for turn in turns if turn.audio is not None]

    def _encode_turns(self, turns: Sequence[Turn]) -> Row:
        layout = self._layout
        ids = []
        marks = []  # 1 on the speech of trained turns, and on its end
        for turn in turns:
            if turn.audio is None:
                parts = [layout.text(turn), [], []]
            else:
                parts = [layout.prompt(turn), [*self._code_ids(turn.audio), layout.speech_end], layout.closing]
            ids.append(np.array([token for part in parts for token in part], np.int32))
            marks.append(np.repeat(np.array([0, turn.trained, 0], np.int8), list(map(len, parts))))
        lengths = list(map(len, ids))
        columns = {"input_ids": np.concatenate(ids), "label_mask": np.concatenate(marks)}
        return {**columns, "length": sum(lengths), "_turn_lengths": lengths}

    def _text_ids(self, turn: Turn) -> np.ndarray:
        return self._encode_turns([turn])["input_ids"]

    def _code_ids(self, audio: Any) -> list[int]:
        width, size = self._layout.code_ids.shape
        codes = self._all_codes(audio)[:, :width]
        if not len(codes):
            raise BadRecord("audio too short", "the codec gives no frame for it")
        if codes.shape[1] < width or codes.max() >= size:
            raise OptionError(f"The codec must give {width} codes a frame, all below its codebook_size of {size:,}.")
        if self.drop_repeated_frames:
            codes = codes[np.append(True, codes[1:, 0] != codes[:-1, 0])]
        return self._layout.code_ids[np.arange(width), codes].ravel().tolist()

    def cut_row(self, row: Row, max_length: int) -> Iterator[Row]:
        """Cut the row between its turns."""
        labelled = np.asarray(row["label_mask"], bool)
        return cut_between_turns(row, max_length, {"input_ids": 1, "label_mask": 1}, labelled)

    def identity(self) -> dict[str, str]:
        return {**super().identity(), "layout": self._layout.digest()}

    def settings(self) -> dict[str, Any]:
        own = ("num_codebooks", "layout", "drop_repeated_frames")
        return super().settings() | {name: getattr(self, name) for name in own}

    @classmethod
    def load_stock(cls, checkpoint: Checkpoint, **given: Any) -> Self:
        """`audio_tokenizer` may be a codec's name or folder. By default it is the layout's usual one."""
        is_saved = checkpoint.file(CONFIG_NAME) is not None
        config = None
        if not is_saved and checkpoint.file("config.json"):
            config = checkpoint.load(AutoConfig)
            _refuse_non_causal(config, checkpoint.name)
        has_own_tokenizer = given.get("tokenizer") is None
        tokenizer = given.pop("tokenizer", None) or load_tokenizer(checkpoint)
        layout = layout_name(tokenizer, given.get("layout"))
        frame = stored_frame(tokenizer) if layout == "default" and not is_saved else None
        codec = given.pop("audio_tokenizer", None)
        if codec is None and frame:
            raise OptionError(
                f"{checkpoint.name} has tokens for codes, but no {CONFIG_NAME} to say which codec made them. "
                "Give that codec as audio_tokenizer= (--codec)."
            )
        if codec is None:
            codec = LAYOUTS[layout].codec
        if isinstance(codec, str | os.PathLike):
            codec = named_codec(codec, checkpoint)
        if frame:
            frame.check_codec(codec_of(codec), checkpoint.name)
            if codec_of(codec).is_residual:
                given["num_codebooks"] = given.get("num_codebooks") or frame.width
        processor = cls(tokenizer, codec, **given)
        if config is not None and has_own_tokenizer:
            check_sizes(config, len(tokenizer), processor.vocab_size, checkpoint.name)
        return processor


def _refuse_non_causal(config: PreTrainedConfig, checkpoint: str) -> None:
    # BERT and its relatives load under a causal head too, and would then see their targets.
    sees_ahead = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", True)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder or sees_ahead:
        found = f"{checkpoint} is a {config.model_type} checkpoint"
        raise OptionError(f"{found}. Speech trains CSM, Whisper, a CTC model or a causal language model.")


def _codebooks(codec: Codec, asked: int | None) -> tuple[int, int]:
    """Return how many codebooks are used, and how many codes a frame then has."""
    width = codec.frame_width()
    if asked is not None:
        check_whole("num_codebooks", asked)
    if not codec.is_residual:
        needed = codec.model.n_codebooks
        if asked not in (None, needed):
            raise OptionError(f"For this codec, num_codebooks must be {needed}, not {asked}.")
        return int(needed), width
    if asked is None:
        asked = min(width, _USUAL_CODEBOOKS)
    if asked > width:
        raise OptionError(f"For this codec, num_codebooks must be at most {width}, not {asked}.")
    return int(asked), int(asked)
