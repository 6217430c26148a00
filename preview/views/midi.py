"""Batches of MIDI tokens: a piano roll of the crop, and the tokens by name."""

from collections.abc import Iterator

import numpy as np
import pretty_midi

from polycorpus.collators.midi import DataCollatorForMidi
from polycorpus.errors import OptionError
from polycorpus.media.midi import MIDI_COLUMNS
from polycorpus.preview.figures import ROLE_NAMES, Figure, PianoRoll, Piece, Text, Tokens, shortened
from polycorpus.preview.splits import Row
from polycorpus.preview.views.base import BatchSequence, View
from polycorpus.processors.midi.processor import MidiProcessor

_SHOWN_TOKENS = 64
_SHOWN_NOTES = 1500
_MIN_PITCHES = 25


class MidiView(View):
    collator: DataCollatorForMidi
    processor: MidiProcessor
    content_columns = ("input_ids", *MIDI_COLUMNS)
    crops = True

    def kept(self, lengths: np.ndarray) -> np.ndarray:
        return super().kept(lengths - self.collator.shifted) + self.collator.shifted

    def width(self, longest: int) -> int:
        return super().width(longest - self.collator.shifted) + self.collator.shifted

    def ends(self, row: Row, sequence: BatchSequence) -> bool | None:
        """Look at the whole row: one crop may miss the end, but every token is in some crop."""
        end = self.processor.eos_token_id
        if end is None:
            return False
        if end in sequence["labels"] or row["input_ids"][-1] == end:
            return True
        return None if "offset" in row else False  # of a piece's windows, only the last has the end

    def figures(self, row: Row, sequence: BatchSequence, number: int) -> Iterator[Figure]:
        ids = sequence.real("input_ids")
        roles = sequence.real_roles
        try:
            yield _piano_roll(self.processor.decode(ids))
        except OptionError as error:  # a custom tokenizer that cannot decode
            yield Text("Piano roll", str(error))

        def pieces_of(part: slice) -> Iterator[Piece]:
            return map(Piece, map(self._name, ids[part].tolist()), (ROLE_NAMES[role] for role in roles[part]))

        yield Tokens(sequence.padded(shortened(len(ids), _SHOWN_TOKENS, pieces_of)), "chips")

    def _name(self, number: int) -> str:
        codec = self.processor._codec
        if number in (codec.bos_id, codec.eos_id):
            return "BOS" if number == codec.bos_id else "EOS"
        if self.processor.condition_on and number >= codec.vocab_size:
            column, value = list(self.processor._controls.tokens)[number - codec.vocab_size]
            return f"{column}: {value or 'not stated'}"
        subwords = getattr(codec, "subwords", None)
        names = getattr(codec, "names", {})
        base = subwords.expand(np.array([number])).tolist() if subwords else [number]
        return " ".join(names.get(each, str(each)).removesuffix("_None") for each in base) or str(number)


def _piano_roll(midi: pretty_midi.PrettyMIDI) -> PianoRoll:
    voices: dict[str, int] = {}
    notes = []
    for track in midi.instruments:
        name = "Drums" if track.is_drum else pretty_midi.program_to_instrument_name(track.program)
        notes += [(note.start, note.end, note.pitch, voices.setdefault(name, len(voices))) for note in track.notes]
    caption = f"Piano roll of the crop: {len(notes):,} notes"
    if len(notes) > _SHOWN_NOTES:
        caption += f", of which the first {_SHOWN_NOTES:,} are drawn"
    notes = sorted(notes)[:_SHOWN_NOTES]
    seconds = max((end for _, end, _, _ in notes), default=0) or 1
    pitches = [pitch for _, _, pitch, _ in notes] or [60]
    margin = max(2, (_MIN_PITCHES - max(pitches) + min(pitches)) // 2)
    return PianoRoll(
        f"{caption}, {seconds:.1f} s" if notes else caption,
        [(start / seconds, (end - start) / seconds, pitch, voice) for start, end, pitch, voice in notes],
        range(min(pitches) - margin, max(pitches) + margin + 1),
        list(voices),
    )
