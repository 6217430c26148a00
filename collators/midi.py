"""Batches of MIDI tokens for any causal language model."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from polycorpus.collators.base import Row
from polycorpus.collators.draws import Draws
from polycorpus.collators.midi_augment import Augmenter
from polycorpus.collators.sequences import SequenceCollator
from polycorpus.errors import CorpusError
from polycorpus.families.midi import MidiOptions
from polycorpus.media.midi import MIDI_COLUMNS
from polycorpus.processors.midi.excerpts import Excerpts
from polycorpus.processors.midi.miditok_codec import MidiTokCodec
from polycorpus.processors.midi.processor import MidiProcessor
from polycorpus.processors.tokens import IGNORE
from polycorpus.protocol import STAMP_COLUMN
from polycorpus.rows.checksums import CHECKSUMS_COLUMN


@dataclass(eq=False)
class DataCollatorForMidi(MidiOptions, SequenceCollator):
    """`input_ids`, `attention_mask` and `labels`, each `[B, S]`, right-padded. A long row gives a fresh random crop.

    Control tokens start every crop, and have no labels. The metre and the tempo in force follow them.

    Args:
        transpose: Training rows move by up to so many semitones, either way, and their key with them.
        velocity_shift: Their velocities move by up to so much of MIDI's 127.
        shifted: Labels are the next tokens. Without it they equal the inputs, for models that shift them.
    """

    kind = "midi"
    processed_columns = ("input_ids",)
    plain_columns = MIDI_COLUMNS

    processor: MidiProcessor

    def __post_init__(self) -> None:
        super().__post_init__()
        self._codec = self.processor._codec
        self._carried = set(self._codec.special_ids) - {self._codec.eos_id, self._codec.pad_id}
        self._read_conditions()

    def check_row(self, row: Row) -> None:
        """Also take the rows that the processor made before a later corpus added conditions to it."""
        if row.get(STAMP_COLUMN) not in self._earlier_stamps:
            super().check_row(row)

    def prepare(self, row: Row) -> list[Row]:
        if self._additions != len(self.processor._controls.added):  # a corpus was loaded after this collator was made
            vars(self).pop("_first_stamp", None)
            self._read_conditions()
        return super().prepare(row)

    def _read_conditions(self) -> None:
        self._additions = len(self.processor._controls.added)
        self._earlier_stamps = self.processor.earlier_stamps()
        self._augment = None
        if self.transpose or self.velocity_shift:
            self._augment = Augmenter(self._codec, self._conditions(), self.transpose, self.velocity_shift)

    def _conditions(self) -> dict[int, tuple[str, str]]:
        """Return the column and value of each control token, and of each special token such as `Key_Am`."""
        conditions = {self._codec.vocab_size + n: token for token, n in self.processor._controls.tokens.items()}
        names = self._codec.names if isinstance(self._codec, MidiTokCodec) else {}
        for number in self._carried & names.keys():
            kind, _, value = names[number].partition("_")
            conditions[number] = (kind, value)
        return conditions

    def collate(self, rows: list[Row], draws: Draws) -> dict[str, Any]:
        sequences = [self._sequence(row, draws.row(n), draws.training[n]) for n, row in enumerate(rows)]
        labels = sequences
        if self.processor._controls.values:
            labels = [np.where(each < self._codec.vocab_size, each, IGNORE) for each in sequences]
        if not self.shifted:
            return self.token_batch(sequences, labels, self._codec.pad_id)
        inputs = [sequence[:-1] for sequence in sequences]
        batch = self.token_batch(inputs, pad_id=self._codec.pad_id)
        # Each sequence is shifted on its own, so no target lies across a boundary.
        return batch | {"labels": self._layout(list(map(len, inputs))).fill([each[1:] for each in labels], IGNORE)}

    def _sequence(self, row: Row, generator: np.random.Generator, training: bool) -> np.ndarray:
        """Return a crop that starts with the row's control tokens, and any special ones that stand by its BOS."""
        whole = np.asarray(row["input_ids"])
        lead = self.processor._count_controls(whole)
        while lead < len(whole) and whole[lead] in self._carried:
            lead += 1
        head = whole[:lead]
        carried = head[head != self._codec.bos_id]
        ids = np.concatenate([head[head == self._codec.bos_id], whole[lead:]]) if len(carried) else whole
        size = self._crop_size(len(carried))
        if size < 1:
            raise CorpusError(f"Row {row.get('id')!r} starts with {len(carried)} control tokens: raise max_length.")
        crop = ids
        if len(ids) > size:
            crop = self._crop(ids, size, self._bar_starts(row, ids, len(carried)), generator)
        if self._augment is not None and training:
            head, crop = self._augment(head, crop, generator)
            if len(crop) > size:  # with BPE, the changed notes may take more tokens
                crop = self._crop(crop, size, self._codec.bar_starts(crop), generator)
        if not len(carried):
            return crop
        if lead > len(carried) and crop[0] == self._codec.bos_id:
            return np.concatenate([head, crop[lead - len(carried) :]])
        return np.concatenate([head[head != self._codec.bos_id], crop])

    def _crop_size(self, carried: int) -> int:
        """Return how many tokens a crop may have, beside the `carried` ones that start it."""
        if self.max_length is None:
            return 2**31
        last_label = 1 if self.shifted else 0  # which is no input
        return self.max_length + last_label - carried

    def _bar_starts(self, row: Row, ids: np.ndarray, carried: int) -> np.ndarray:
        """Return the stored bar starts, unless an edit to `input_ids` has outdated them."""
        stored = row.get("bar_starts")  # `prepare` has dropped them if the row's checksums tell of an edit
        if stored is not None and (CHECKSUMS_COLUMN in row or row.get("length") in (None, len(ids) + carried)):
            return np.asarray(stored) - carried
        if isinstance(self._codec, MidiTokCodec) and not self._codec.has_bar_tokens and STAMP_COLUMN in row:
            self.warn_once(
                "These rows' `input_ids` were edited, or their `bar_starts` removed, and this tokenizer has no token "
                "for a bar line, so crops start anywhere. Mend `bar_starts` in the same `map`."
            )
        return self._codec.bar_starts(ids)

    def _crop(self, ids: np.ndarray, size: int, bar_starts: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Return at most `size` tokens of a longer row. Every token is in some crop."""
        grammar = self._codec.grammar
        if grammar is None:
            start = int(generator.integers(len(ids) - size + 1))
            return ids[start : start + size]
        room = size - grammar.longest_opening
        if room < 2:
            raise CorpusError(f"max_length={self.max_length} leaves no room beside a crop's metre and tempo: raise it.")
        bars = bar_starts.tolist()
        bars = bars[bisect_left(bars, 2) : bisect_left(bars, len(ids) - 1)]  # the first bar starts at 0, with its BOS
        # The last choice is the first bar from which the end is in reach: without it, EOS would never be trained.
        last = bisect_left(bars, len(ids) - room)
        starts = [0, *bars[: last + 1]]
        edges = starts if last < len(bars) else [*starts, len(ids) - 1]
        inner = _inner_starts(edges, room)
        choice = int(generator.integers(len(starts) + len(inner)))
        excerpts = Excerpts(ids, grammar)
        if choice < len(starts):
            start = starts[choice]
        else:
            latest = inner[choice - len(starts)]
            start = excerpts.event_start(latest - room // 2 + 1, latest)
        return excerpts.cut(start, start + size)[:size]


def _inner_starts(edges: list[int], room: int) -> list[int]:
    """Return starts inside each bar whose end is out of its own crop's reach. Any may move back by under half a crop.

    >>> _inner_starts([0, 4, 20], 8)
    [8, 12, 16]
    """
    long_bars = ((start, end) for start, end in pairwise(edges) if end - start >= room)
    return [inner for start, end in long_bars for inner in range(start + room // 2, end, room // 2)]
