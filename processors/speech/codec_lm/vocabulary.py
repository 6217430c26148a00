"""What a model that was saved without its processor tells of the vocabulary that it was trained on."""

import re
from typing import NamedTuple

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from polycorpus.errors import OptionError
from polycorpus.processors.speech.codecs import Codec

_CODE = re.compile(r"<\|code_(\d+)_(\d+)\|>")
_MARKERS = 4  # the default layout's tokens that are no codes
_SIZE_STEP = 64  # codebooks, and vocabularies that are padded for speed, are multiples of it
_MOST_PADDING = 4096


class Frame(NamedTuple):
    width: int  # codes a frame
    codebook_size: int

    def check_codec(self, codec: Codec, checkpoint: str) -> None:
        """Refuse a codec that cannot be the one whose codes these are."""
        fits = codec.frame_width() >= self.width if codec.is_residual else codec.frame_width() == self.width
        if not fits or codec.codebook_size() != self.codebook_size:
            raise OptionError(
                f"{checkpoint} has tokens for {self.width} codes a frame, each below {self.codebook_size:,}, which "
                "this codec does not give. Give the codec that the model was trained with as audio_tokenizer=."
            )


def stored_frame(tokenizer: PreTrainedTokenizerBase) -> Frame | None:
    """Return the shape of the default layout's codes in a tokenizer, or None if it has none."""
    codes = [match for match in map(_CODE.fullmatch, tokenizer.get_added_vocab()) if match]
    if not codes:
        return None
    return Frame(1 + max(int(code[1]) for code in codes), 1 + max(int(code[2]) for code in codes))


def check_sizes(config: PreTrainedConfig, tokenizer_size: int, processor_size: int, checkpoint: str) -> None:
    """Refuse a model that has embeddings for codes which neither its tokenizer nor the new processor explains."""
    model_size = getattr(config.get_text_config(), "vocab_size", tokenizer_size)
    unexplained = model_size - tokenizer_size
    has_shape_of_codes = unexplained > _MARKERS and unexplained % _SIZE_STEP == _MARKERS and model_size % _SIZE_STEP
    if (has_shape_of_codes or unexplained >= _MOST_PADDING) and model_size != processor_size:
        raise OptionError(
            f"The model in {checkpoint} has {model_size:,} tokens, but its tokenizer has {tokenizer_size:,}, and "
            f"{processor_size:,} with this codec's. Load the processor that the model was trained with, or give its "
            "audio_tokenizer, num_codebooks and layout. If the spare tokens are unused, give tokenizer= as well."
        )
