"""MIDI to token ids, and back."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import miditok
import numpy as np
from datasets import List, Value
from pretty_midi import PrettyMIDI
from transformers import BatchFeature, GenerationConfig

from polycorpus.errors import BadRecord, CorpusError, CorpusWarning, OptionError
from polycorpus.media.midi import MIDI_COLUMNS
from polycorpus.processors.base import Checkpoint, CorpusProcessor
from polycorpus.processors.midi.controls import Controls
from polycorpus.processors.midi.custom_codec import CustomCodec
from polycorpus.processors.midi.default_tokenizer import default_tokenizer
from polycorpus.processors.midi.miditok_codec import MidiTokCodec
from polycorpus.processors.midi.objects import as_piece
from polycorpus.processors.midi.saving import is_stock, read_tokenizer, write_tokenizer
from polycorpus.processors.midi.sustain import sustained
from polycorpus.processors.midi.windows import cut_at_bars
from polycorpus.processors.tokens import as_tokenizer_output
from polycorpus.protocol import Row
from polycorpus.rows.cells import first_cell

_TOKENIZER_FILE = "miditok.json"  # MidiTok's own tokenizer.json would pass for a text tokenizer in a model's folder
Conditions = Sequence[str] | Mapping[str, Sequence[Any]]


class MidiProcessor(CorpusProcessor):
    """Wraps a MidiTok tokenizer, by default REMI with programs, tempos and metres.

    Args:
        tokenizer: That, or any object with `midi_to_tokens(PrettyMIDI, max_len=None)` and `pad_id`.
        sustain: Lengthen the notes that the sustain pedal holds. That is the default with the default tokenizer.
            With another, the default is that tokenizer's own ids, and a build warns of a pedal that they leave out.
        condition_on: The columns whose values start each row as control tokens. Each corpus that is loaded with
            this processor adds its values, unless this is a dict that lists them.
    """

    kinds = ("midi",)

    def __init__(self, tokenizer: Any = None, *, sustain: bool | None = None, condition_on: Conditions = ()) -> None:
        super().__init__()
        if not isinstance(sustain, bool | None):
            raise OptionError(f"sustain must be True or False, not {sustain!r}.")
        if tokenizer is None:
            tokenizer = default_tokenizer()
            if sustain is None:
                sustain = True
        self.tokenizer = tokenizer
        self.sustain = sustain
        self._last_codec = _codec_for(tokenizer)
        self.condition_on = condition_on

    @property
    def condition_on(self) -> dict[str, list[str]]:
        """Each column's values, in the order of their tokens. A list is empty until a corpus has been loaded."""
        return {name: list(values) for name, values in self._controls.values.items()}

    @condition_on.setter
    def condition_on(self, given: Conditions) -> None:
        self._controls = Controls(given)
        if self._controls.values and self._codec.vocab_size is None:
            raise OptionError("Control tokens follow the vocabulary, so the tokenizer needs a vocab_size.")

    @property
    def open_conditions(self) -> list[str]:
        """The columns of `condition_on` whose values were not listed, and so come from the corpora."""
        return list(self._controls.open_columns)

    def add_conditions(self, values: Mapping[str, Iterable[str]]) -> None:
        """Give a control token to each new value of the `open_conditions`. No other token changes its number.

        Args:
            values: A corpus's values, by column.
        """
        self._controls.learn(values)

    def earlier_stamps(self) -> list[str]:
        """Return the stamps of the rows that were made before conditions were added. Those rows are still right."""
        if not self._controls.added:
            return []
        stamp = self.stamp()
        *earlier, current = self._controls.digests()
        return [stamp.replace(f"controls={current}", f"controls={each}") for each in earlier]

    @property
    def vocab_size(self) -> int | None:
        size = self._codec.vocab_size
        return size and size + len(self._controls.tokens)

    @property
    def pad_token_id(self) -> int:
        return self._codec.pad_id

    @property
    def bos_token_id(self) -> int | None:
        return self._codec.bos_id

    @property
    def eos_token_id(self) -> int | None:
        return self._codec.eos_id

    def __call__(
        self, midi: Any, *, return_tensors: str | None = None, conditions: Mapping[str, Any] | None = None
    ) -> BatchFeature:
        """Return `input_ids` and `attention_mask`. A tokenizer without programs gives a sequence for each track.

        As with a text tokenizer, one sequence gives flat lists, and tensors are `[sequences, tokens]`, right-padded.

        Args:
            midi: A path, bytes, a `PrettyMIDI` or a `symusic.Score`, or a list of them.
            return_tensors: "pt" or "np".
            conditions: Values for the columns of `condition_on`.
        """
        several = isinstance(midi, list | tuple)
        pieces = midi if several else [midi]
        controls = self._chosen_controls(conditions)
        rows = []
        for piece in pieces:
            encoded = self._codec.encode(sustained(as_piece(piece)) if self.sustain else piece)
            if encoded.tracks_left_out:
                warnings.warn(f"Tracks were left out: {encoded.tracks_left_out}.", CorpusWarning, stacklevel=2)
            rows += [np.concatenate([controls, stream.input_ids]) for stream in encoded.streams]
        single = not several and len(rows) == 1
        return as_tokenizer_output(rows, {}, self.pad_token_id, single=single, return_tensors=return_tensors)

    def prompt(self, conditions: Mapping[str, Any] | None = None) -> BatchFeature:
        """Return the start of a new piece, for `model.generate(**prompt)`: its control tokens and BOS.

        Args:
            conditions: Values for the columns of `condition_on`. One that is left out counts as not stated.
        """
        bos = [] if self.bos_token_id is None else [self.bos_token_id]
        ids = np.array([*self._chosen_controls(conditions), *bos])
        if not len(ids):
            raise OptionError(f"To start a piece, give {type(self.tokenizer).__name__} a bos_id.")
        return as_tokenizer_output([ids], {}, self.pad_token_id, single=True, return_tensors="pt")

    def configure_generation(self, config: GenerationConfig) -> None:
        """Let `generate` stop at EOS, and write no padding, BOS or control token."""
        config.bos_token_id = self.bos_token_id
        config.eos_token_id = self.eos_token_id
        config.pad_token_id = self.pad_token_id
        no_music = self._codec.never_generated - {self.eos_token_id}
        if self.vocab_size is not None:
            no_music.update(range(self._codec.vocab_size, self.vocab_size))
            no_music.update(number for number in config.suppress_tokens or () if number >= self.vocab_size)
        config.suppress_tokens = sorted(no_music) or None

    def decode(self, ids: Any) -> PrettyMIDI:
        """Return the music of one sequence, up to its EOS. Unknown ids and unfinished notes are skipped."""
        array = np.asarray(ids.tolist() if hasattr(ids, "tolist") else ids, np.int64)
        if array.ndim > 1 and array.size != array.shape[-1]:
            raise OptionError(f"decode takes one sequence, not {len(array)}: use batch_decode.")
        return self._codec.decode(array.ravel())

    def batch_decode(self, sequences: Any) -> list[PrettyMIDI]:
        """Decode each sequence of a batch."""
        return [self.decode(ids) for ids in sequences]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.tokenizer!r})"

    @property
    def _codec(self) -> MidiTokCodec | CustomCodec:
        if not self._last_codec.is_for(self.tokenizer):
            self._last_codec = _codec_for(self.tokenizer)
        return self._last_codec

    def _chosen_controls(self, conditions: Mapping[str, Any] | None) -> np.ndarray:
        unknown = [name for name in conditions or () if name not in self._controls.values]
        if unknown:
            raise OptionError(f"{unknown[0]!r} is not among this processor's condition_on: {list(self.condition_on)}.")
        return self._control_ids(conditions or {})

    def _control_ids(self, cells: Mapping[str, Any]) -> np.ndarray:
        return np.array([self._codec.vocab_size + number for number in self._controls.encode(cells)], self._dtype)

    def _count_controls(self, ids: np.ndarray) -> int:
        """Return how many control tokens start the row."""
        return int(np.argmax(ids < self._codec.vocab_size)) if self._controls.values else 0

    @property
    def _dtype(self) -> str:
        return "int32" if self._controls.values and (self.vocab_size or 0) > 2**15 else self._codec.dtype

    def features(self) -> dict[str, Any]:
        ids = List(Value(self._dtype))
        return {"input_ids": ids, "bar_starts": List(Value("int32")), "notes_left_out": Value("int32")}

    def encode_row(self, row: Mapping[str, Any]) -> Row | list[Row]:
        """Return the piece's row, or a row for each track if the tokenizer has no programs."""
        midi = first_cell(row, MIDI_COLUMNS)
        if midi is None:
            raise BadRecord("not MIDI", f"the row has none of the columns {', '.join(MIDI_COLUMNS)}")
        lacking = [name for name in self._controls.values if name not in row]
        if lacking:
            raise OptionError(f"condition_on needs more columns: load the rows with keep_columns={lacking}.")
        codec = self._codec
        controls = self._control_ids(row) if self._controls.values else ()
        if codec.drops_pedal or self.sustain:
            midi = as_piece(midi)
        streams, notes_left_out, tracks_left_out = codec.encode(sustained(midi) if self.sustain else midi)
        rows: list[Row] = []
        for ids, bars, program in streams:
            if len(controls):
                ids = np.concatenate([controls, ids])
            rows.append({"input_ids": ids, "bar_starts": bars + len(controls), "length": len(ids), "notes_left_out": 0})
            if program is not None and "programs" in row:
                rows[-1]["programs"] = [program]
        rows[0]["notes_left_out"] = notes_left_out
        rows[0]["left_out"] = [BadRecord("track left out", tracks_left_out)] if tracks_left_out else []
        rows[0]["_pedal_left_out"] = codec.drops_pedal and self.sustain is None and midi.has_pedal
        return rows if len(rows) > 1 else rows[0]

    def cut_row(self, row: Row, max_length: int) -> Iterator[Row]:
        """Cut at bar lines. Each part starts with the row's control tokens, and with the metre and tempo in force."""
        return cut_at_bars(row, self._count_controls(np.asarray(row["input_ids"])), max_length, self._codec.grammar)

    def identity(self) -> dict[str, str]:
        identity = {"vocabulary": self._codec.identity()}
        if self._controls.values:
            identity["controls"] = self._controls.digests()[-1]
        if self.sustain:
            identity["sustain"] = "on"
        return identity

    def cache_state(self) -> Any:
        return self._codec.cache_state()

    def settings(self) -> dict[str, Any]:
        kind = {"tokenizer_class": type(self.tokenizer).__name__, "own_class": not is_stock(self.tokenizer)}
        # As pairs, since the file's keys are sorted, and the columns' order numbers the tokens.
        chosen: dict[str, Any] = {"sustain": self.sustain, "condition_on": list(self._controls.first.items()) or None}
        chosen["added_conditions"] = self._controls.added or None
        return kind | {name: value for name, value in chosen.items() if value is not None}

    def save_parts(self, folder: Path) -> None:
        if isinstance(self.tokenizer, miditok.MusicTokenizer):
            write_tokenizer(self.tokenizer, folder / _TOKENIZER_FILE)

    @classmethod
    def load_saved(cls, checkpoint: Checkpoint, settings: dict[str, Any], **given: Any) -> Self:
        processor = cls._load_saved(checkpoint, settings, **given)
        if "condition_on" not in given:
            for pairs in settings.get("added_conditions", ()):
                processor._controls.add(pairs)
        return processor

    @classmethod
    def _load_saved(cls, checkpoint: Checkpoint, settings: dict[str, Any], **given: Any) -> Self:
        saved = {"sustain": settings.get("sustain"), "condition_on": dict(settings.get("condition_on", ()))}
        given = {name: value for name, value in saved.items() if value not in (None, {})} | given
        if given.get("tokenizer") is not None:
            return cls(**given)
        if settings["own_class"]:
            raise OptionError(
                f"{checkpoint.name} was saved with a {settings['tokenizer_class']}, and code is neither saved nor "
                "loaded: pass one, as from_pretrained(..., tokenizer=...)."
            )
        path = checkpoint.file(_TOKENIZER_FILE)
        if path is None:
            raise CorpusError(f"{checkpoint.name} has lost its {_TOKENIZER_FILE}.")
        return cls(**{**given, "tokenizer": read_tokenizer(Path(path))})

    @classmethod
    def load_stock(cls, checkpoint: Checkpoint, **given: Any) -> Self:
        """Load what MidiTok's own `save_pretrained` wrote."""
        path = checkpoint.file("tokenizer.json")
        if path is None:
            return super().load_stock(checkpoint)
        return cls(**{"tokenizer": read_tokenizer(Path(path)), **given})


def _codec_for(tokenizer: Any) -> MidiTokCodec | CustomCodec:
    return MidiTokCodec(tokenizer) if isinstance(tokenizer, miditok.MusicTokenizer) else CustomCodec(tokenizer)
