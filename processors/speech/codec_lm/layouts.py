"""Where a turn's text and codes go among a language model's tokens."""

import re
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from tokenizers import AddedToken
from transformers import PreTrainedTokenizerBase

from polycorpus.digest import digest
from polycorpus.errors import OptionError
from polycorpus.processors.speech.plain_text import plain_ids
from polycorpus.processors.speech.turns import Turn


class TokenLayout:
    """A turn is `before`, its text, `after`; then `speech_start`, the codes, `speech_end`, `closing`.

    Each place in a frame has its own range of tokens. Making a layout adds those that the tokenizer lacks.
    """

    codec: ClassVar[str] = "kyutai/mimi"  # its usual one
    has_conversations: ClassVar[bool] = True
    _stored_name: ClassVar[str] = "Layout"  # in the digest that processed rows hold, so it never changes
    _markers: ClassVar[tuple[str, ...]] = ("<|text_start|>", "<|text_end|>", "<|speech_start|>", "<|speech_end|>")
    _speaker_tag: ClassVar[re.Pattern[str] | None] = re.compile(r"\s*\[(\d{1,18})\]")

    def __init__(self, tokenizer: PreTrainedTokenizerBase, width: int, size: int) -> None:
        self.tokenizer = tokenizer
        names, codes = self._names(width, size)
        vocabulary = tokenizer.get_vocab()
        missing = [name for name in names if name not in vocabulary]
        if missing:
            tokenizer.add_tokens([AddedToken(name, normalized=False) for name in missing])
            vocabulary = tokenizer.get_vocab()
        self.vocab_size: int = max(vocabulary.values()) + 1
        self.reserved = frozenset(vocabulary[name] for name in names)
        self.code_ids = np.array([vocabulary[name] for name in codes], np.int32).reshape(width, size)
        self.text_start, self.text_end, self.speech_start, self.speech_end = (
            vocabulary[each] for each in self._markers
        )
        self.before, self.after, self.opening, self.closing = self._surroundings(vocabulary)
        self._numbers = np.full(self.vocab_size, -1)
        self._numbers[self.code_ids.ravel()] = np.arange(width * size)

    def prompt(self, turn: Turn) -> list[int]:
        """Return a turn's ids up to its first code."""
        return [*self.text(turn), *self.opening, self.speech_start]

    def text(self, turn: Turn) -> list[int]:
        """Return the ids of a turn's text, with the tokens around it."""
        return [*self.before, *plain_ids(self.tokenizer, self._tagged(turn), self.reserved), *self.after]

    def untagged(self, text: str) -> tuple[int | str | None, str]:
        """Split a turn's text into its speaker and what they say."""
        tag = self._speaker_tag.match(text) if self._speaker_tag else None
        if tag is None:
            return None, text
        speaker = int(tag[1]) if tag[1].isdecimal() else tag[1]
        return speaker, text[tag.end() :]

    def codes_of(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the place in a frame and the code of each id. The place is -1 for an id that is no code."""
        is_known = (ids >= 0) & (ids < self.vocab_size)
        numbers = np.where(is_known, self._numbers.take(ids, mode="clip"), -1)
        return np.divmod(numbers, self.code_ids.shape[1])

    def turn_starts(self, ids: np.ndarray) -> np.ndarray:
        """Return the positions at which a turn follows one with speech."""
        ends = np.flatnonzero(ids == self.speech_end) + 1 + len(self.closing)
        return ends[ends < len(ids)]

    def digest(self) -> str:
        return digest(self._stored_name, self.code_ids.shape, self.before, self.after, self.opening, self.closing)

    def _names(self, width: int, size: int) -> tuple[list[str], list[str]]:
        """Return all of the layout's tokens, in the order in which they are added, and those of the codes."""
        codes = [f"<|code_{place}_{code}|>" for place in range(width) for code in range(size)]
        return [*self._markers, *codes], codes

    def _surroundings(self, vocabulary: Mapping[str, int]) -> tuple[list[int], ...]:
        """Return `before`, `after`, `opening` and `closing`."""
        return [*self._bos(), self.text_start], [self.text_end], [], []

    def _tagged(self, turn: Turn) -> str:
        return f"[{turn.number}]{turn.text}"

    def _bos(self) -> list[int]:
        """Return BOS if the tokenizer starts a text with it."""
        return [each for each in self.tokenizer.encode("a")[:1] if each == self.tokenizer.bos_token_id]


class Orpheus(TokenLayout):
    _stored_name = "Orpheus"
    codec = "hubertsiuzdak/snac_24khz"
    _markers = ("<custom_token_3>", "<custom_token_4>", "<custom_token_1>", "<custom_token_2>")
    _speaker_tag = re.compile(r"\s*([^\s:]{1,64}): ")
    _WIDTH, _SIZE, _FIRST_CODE = 7, 4096, 10
    _LLAMA_TOKENS, _LLAMA_END_OF_TURN = 128_256, 128_009

    def _names(self, width: int, size: int) -> tuple[list[str], list[str]]:
        if width != self._WIDTH or size > self._SIZE:
            raise _misfit("orpheus", self.codec, "7 codes below 4,096", width, size)
        names = [f"<custom_token_{number}>" for number in range(self._FIRST_CODE + self._WIDTH * self._SIZE + 1)]
        first_codes = (self._FIRST_CODE + place * self._SIZE for place in range(width))
        return names, [names[first + code] for first in first_codes for code in range(size)]

    def _surroundings(self, vocabulary: Mapping[str, int]) -> tuple[list[int], ...]:
        # Llama 3's base models have another EOS than the token with which Orpheus ends its text.
        is_llama = vocabulary["<custom_token_0>"] == self._LLAMA_TOKENS
        end = self._LLAMA_END_OF_TURN if is_llama else self.tokenizer.eos_token_id
        if end is None:
            raise OptionError('layout="orpheus" needs a tokenizer with an EOS token.')
        answer = [vocabulary["<custom_token_5>"]], [vocabulary["<custom_token_6>"]]
        return [self.text_start, *self._bos()], [end, self.text_end], *answer

    def _tagged(self, turn: Turn) -> str:
        return f"{turn.name}: {turn.text}" if turn.name else turn.text


class Llasa(TokenLayout):
    _stored_name = "Llasa"
    codec = "HKUSTAudio/xcodec2-hf"
    has_conversations = False
    _markers = tuple(
        f"<|{part}_{edge}|>" for part in ("TEXT_UNDERSTANDING", "SPEECH_GENERATION") for edge in ("START", "END")
    )
    _speaker_tag = None
    _SIZE = 65_536
    # Llama 3.1's template has this date. 3.2's would put today's in every row, and so outdate them overnight.
    _FIXED_DATE = "{% macro strftime_now(format) %}26 Jul 2024{% endmacro %}"

    def _names(self, width: int, size: int) -> tuple[list[str], list[str]]:
        if width != 1:
            raise _misfit("llasa", self.codec, "one code", width, size)
        parts = ("TEXT_GENERATION", "TEXT_UNDERSTANDING", "SPEECH_GENERATION", "SPEECH_UNDERSTANDING")
        codes = [f"<|s_{code}|>" for code in range(self._SIZE)]
        return [*(f"<|{part}_{edge}|>" for part in parts for edge in ("START", "END")), *codes], codes[:size]

    def _surroundings(self, vocabulary: Mapping[str, int]) -> tuple[list[int], ...]:
        if not self.tokenizer.chat_template:
            raise OptionError('layout="llasa" needs a tokenizer with a chat template: take an instruct model.')
        chat = [
            {"role": "user", "content": f"Convert the text to speech:{self._markers[0]}"},
            {"role": "assistant", "content": self._markers[2]},
        ]
        template = self._FIXED_DATE + self.tokenizer.get_chat_template()
        ids = self.tokenizer.apply_chat_template(chat, chat_template=template, return_dict=False)
        text = ids.index(self.text_start) + 1
        speech = ids.index(self.speech_start)
        return ids[:text], [self.text_end], ids[text:speech], ids[speech + 1 :]

    def _tagged(self, turn: Turn) -> str:
        return turn.text


LAYOUTS: dict[str, type[TokenLayout]] = {"default": TokenLayout, "orpheus": Orpheus, "llasa": Llasa}


def layout_name(tokenizer: PreTrainedTokenizerBase, asked: str | None) -> str:
    """Return the layout that is asked for, or else the one whose tokens the tokenizer has."""
    if asked is None:
        vocabulary = tokenizer.get_vocab()
        signs = {"default": "<|code_0_0|>", "orpheus": "<custom_token_28681>", "llasa": "<|s_65535|>"}
        return next((name for name, token in signs.items() if token in vocabulary), "default")
    if asked not in LAYOUTS:
        raise OptionError(f"layout must be one of {', '.join(LAYOUTS)}, not {asked!r}.")
    return asked


def _misfit(layout: str, codec: str, needs: str, width: int, size: int) -> OptionError:
    return OptionError(f'layout="{layout}" needs {needs} a frame, as {codec} gives, not {width} below {size:,}.')
