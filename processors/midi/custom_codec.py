"""A user's own tokenizer: any object with `midi_to_tokens(PrettyMIDI, max_len=None)` and `pad_id`."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import pretty_midi

from polycorpus.digest import digest
from polycorpus.errors import BadRecord, OptionError
from polycorpus.processors.midi.miditok_codec import Encoded, Stream
from polycorpus.processors.midi.objects import as_piece, piece_to_pretty_midi
from polycorpus.user_code import code_digest


class CustomCodec:
    """Gives a user's own tokenizer the interface of `MidiTokCodec`."""

    dtype = "int32"
    drops_pedal = False  # as far as can be told: it is given the pedal
    special_ids = ()
    grammar = None

    def __init__(self, tokenizer: Any) -> None:
        if not (callable(getattr(tokenizer, "midi_to_tokens", None)) and hasattr(tokenizer, "pad_id")):
            raise OptionError(
                "MidiProcessor takes a MidiTok tokenizer, or an object with midi_to_tokens(PrettyMIDI, max_len=None) "
                f"and pad_id, not a {type(tokenizer).__name__}."
            )
        self.tokenizer = tokenizer
        self.pad_id = int(tokenizer.pad_id)
        self.bos_id = getattr(tokenizer, "bos_id", None)
        self.eos_id = getattr(tokenizer, "eos_id", None)
        sized = [len(each) for each in (tokenizer, getattr(tokenizer, "vocab", None)) if isinstance(each, Sized)]
        size: Any = getattr(tokenizer, "vocab_size", sized[0] if sized else None)
        self.vocab_size = size() if callable(size) else size

    @property
    def never_generated(self) -> set[int]:
        """The ids to suppress. The one that pads may be a note's too, since padding is masked by its position."""
        return set() if self.bos_id is None else {self.bos_id}

    def is_for(self, tokenizer: object) -> bool:
        return tokenizer is self.tokenizer

    def identity(self) -> str:
        vocabulary = getattr(self.tokenizer, "vocab", None)
        entries = sorted(map(str, vocabulary.items())) if isinstance(vocabulary, Mapping) else None
        return digest(type(self.tokenizer).__name__, self.pad_id, self.bos_id, self.eos_id, self.vocab_size, entries)

    def cache_state(self) -> object:
        return code_digest(self.tokenizer)

    def encode(self, midi: object) -> Encoded:
        if not isinstance(midi, pretty_midi.PrettyMIDI):
            midi = piece_to_pretty_midi(as_piece(midi))
        try:
            ids = np.asarray(self.tokenizer.midi_to_tokens(midi, max_len=None))
        except Exception as error:  # the user's code may raise anything, and one file must not end a build
            raise BadRecord("the tokenizer failed", repr(error)) from error
        if ids.ndim != 1 or (len(ids) and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= 2**31)):
            raise BadRecord("the tokenizer failed", "midi_to_tokens must return one flat list of ids from 0 up")
        # `prompt` starts with BOS and `generate` stops at EOS, so rows need them even if the tokenizer adds neither.
        before = [] if self.bos_id is None or self.bos_id in ids else [self.bos_id]
        after = [] if self.eos_id is None or self.eos_id in ids[-1:] else [self.eos_id]
        return Encoded([Stream(np.concatenate([before, ids, after]).astype(self.dtype), self.bar_starts(ids))])

    def bar_starts(self, ids: np.ndarray) -> np.ndarray:
        return np.zeros(0, np.int32)

    def decode(self, ids: np.ndarray) -> pretty_midi.PrettyMIDI:
        if not hasattr(self.tokenizer, "tokens_to_midi"):
            raise OptionError(f"To decode, give {type(self.tokenizer).__name__} a tokens_to_midi(ids) method.")
        known = (ids >= 0) & (ids < (self.vocab_size or np.inf))
        return self.tokenizer.tokens_to_midi(ids[known].tolist())
