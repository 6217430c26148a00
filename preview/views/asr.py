"""A recogniser's batches: the labels, and the window that it hears."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from polycorpus.media.audio import Waveform
from polycorpus.media.levels import Levels, measure_levels
from polycorpus.preview.figures import PADDING, TRAINED, Figure, Pictures, Piece, Tokens, evenly, heat_uri, player, runs
from polycorpus.preview.splits import Row
from polycorpus.preview.views.base import BatchSequence, Fault, View, fingerprint, level_faults
from polycorpus.preview.views.speech import source_fingerprints, transcript_faults
from polycorpus.processors.speech.asr.features import from_cell
from polycorpus.processors.speech.asr.processor import ASRProcessor
from polycorpus.processors.tokens import IGNORE
from polycorpus.rows.speech import AUDIO_COLUMNS

_COLUMNS = 900


class ASRView(View):
    """A row's length is that of its audio, and its positions are those of its labels."""

    processor: ASRProcessor
    unit = "samples"
    content_columns = ("waveform", "audios", *AUDIO_COLUMNS)

    @property
    def per_second(self) -> float:
        return self.processor.sample_rate

    @property
    def positions_are_time(self) -> bool:
        return False

    def length(self, row: Row) -> int:
        return self._waveform(row).samples.shape[1]

    def width(self, longest: int) -> int:
        return longest if self.processor.is_ctc else self.processor.feature_extractor.n_samples

    def sequences(self, batch: Mapping[str, Any]) -> list[BatchSequence]:
        roles = np.where(batch["labels"].numpy() == IGNORE, PADDING, TRAINED)
        return [BatchSequence(batch, index, slice(None), row) for index, row in enumerate(roles)]

    def faults(self, row: Row, sequence: BatchSequence) -> Iterator[Fault]:
        window = self._waveform(row)
        stored = [row.get(name) for name in Levels._fields]
        yield from level_faults(measure_levels(window.samples) if None in stored else Levels._make(stored))
        yield from transcript_faults([(self.processor.decode(sequence["labels"], labels=True), window.duration)])

    def fingerprints(self, row: Row) -> Iterable[str]:
        return source_fingerprints(row) if row.get("waveform") is None else [fingerprint(row["waveform"])]

    def figures(self, row: Row, sequence: BatchSequence, number: int) -> Iterator[Figure]:
        yield Tokens(sequence.padded(list(self._pieces(sequence.real("labels")))))
        window = self._waveform(row)
        if not self.processor.is_ctc and "input_features" in sequence.batch:
            mels = sequence.batch["input_features"][sequence.index].numpy()[::-1]  # [bands, frames], from the top
            columns = evenly(mels.shape[1], _COLUMNS)
            padded = columns * self.processor.feature_extractor.hop_length > window.samples.shape[1]
            values = (mels[:, columns] - mels.min()) / (np.ptp(mels) or 1)
            yield Pictures("The batch's log-mel features, with their padding", [heat_uri(values, padded)], "heat")
        yield player(window, "The window, before any augmentation")

    def _pieces(self, labels: np.ndarray) -> Iterator[Piece]:
        tokenizer = self.processor.tokenizer
        if self.processor.is_ctc:
            yield Piece(self.processor.decode(labels, labels=True), "trained")
            return
        is_mark = labels >= tokenizer.eos_token_id  # Whisper's own tokens come after those of text
        for run in runs(is_mark):
            ids = labels[run].tolist()
            if is_mark[run.start]:
                yield from (Piece(str(name), "trained special") for name in tokenizer.convert_ids_to_tokens(ids))
            else:
                yield Piece(tokenizer.decode(ids, clean_up_tokenization_spaces=False), "trained")

    def _waveform(self, row: Row) -> Waveform:
        return Waveform(from_cell(row["waveform"], self.processor.sample_rate)[None], self.processor.sample_rate)
