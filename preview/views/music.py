"""Batches of songs, as samples or as latents: a spectrogram or a heat map, the caption and the lyrics."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from polycorpus.collators.music import DataCollatorForMusic
from polycorpus.media.audio import Waveform
from polycorpus.media.levels import measure_levels
from polycorpus.media.pcm import PCM
from polycorpus.preview.figures import PADDING, TRAINED, Figure, Pictures, Text, evenly, heat_uri, player
from polycorpus.preview.splits import Row
from polycorpus.preview.views.base import BatchSequence, Fault, View, level_faults
from polycorpus.processors.music.processor import MusicProcessor
from polycorpus.rows.song import PATH_COLUMNS
from polycorpus.rows.tensors import as_tensor

_COLUMNS, _BANDS, _FFT_SIZE = 900, 160, 2048
_LOWEST_HERTZ = 40
_RANGE_DB = 90
_FACTS = {"bpm": "{} bpm", "keyscale": "{}", "timesignature": "metre {}", "language": "language: {}"}


class _SongView(View):
    """Every real position is trained on."""

    crops = True

    def sequences(self, batch: Mapping[str, Any]) -> list[BatchSequence]:
        roles = (batch["attention_mask"] != 0).numpy().view(np.int8) * np.int8(TRAINED)
        return [BatchSequence(batch, index, slice(None), row) for index, row in enumerate(roles)]


class MusicView(_SongView):
    collator: DataCollatorForMusic
    processor: MusicProcessor
    unit = "samples"
    length_column = "num_samples"
    content_columns = ("audio", *PATH_COLUMNS)

    @property
    def limit(self) -> int:
        return min(self.collator._crop, self.processor._max_samples)

    @property
    def per_second(self) -> float:
        return self.processor.sample_rate

    def length(self, row: Row) -> int:
        return int(row["num_samples"])

    def width(self, longest: int) -> int:
        return max(longest, min(self.processor._min_samples, self.collator._crop))

    def faults(self, row: Row, sequence: BatchSequence) -> Iterator[Fault]:
        """Yield the faults of the whole song, since any crop of it may come up."""
        yield from level_faults(measure_levels(PCM.from_row(row).waveform().samples))
        if self.length(row) >= self.processor._max_samples:
            yield "cut_songs", f"cut at {self.processor.max_duration:g} s"

    def figures(self, row: Row, sequence: BatchSequence, number: int) -> Iterator[Figure]:
        audio = sequence.batch["audio"][sequence.index].numpy()
        rate = self.processor.sample_rate
        yield _spectrogram(audio, rate, sequence.roles)
        yield player(Waveform(audio[:, : sequence.count(TRAINED)], rate), "The batch's audio")
        texts = {
            "caption": sequence.batch["captions"][sequence.index],
            "lyrics": sequence.batch["lyrics"][sequence.index],
        }
        yield from _song_texts({**sequence.batch["metadata"][sequence.index], **texts})


class LatentsView(_SongView):
    unit = "frames"
    content_columns = ("target_latents",)

    @property
    def limit(self) -> int | None:
        return None if self.collator.crop == "shortest" else self.collator.crop

    def length(self, row: Row) -> int:
        return len(as_tensor(row["attention_mask"], "attention_mask"))

    def kept(self, lengths: np.ndarray) -> np.ndarray:
        return lengths.clip(max=lengths.min()) if self.collator.crop == "shortest" else super().kept(lengths)

    def figures(self, row: Row, sequence: BatchSequence, number: int) -> Iterator[Figure]:
        latents = sequence.batch["target_latents"][sequence.index]
        columns = evenly(len(sequence.roles), _COLUMNS)
        values = latents[columns].float().numpy().T[:_BANDS]
        padded = sequence.roles[columns] == PADDING
        low, high = np.percentile(values[:, ~padded], (1, 99)) if not padded.all() else (0, 1)
        conditions = int((sequence.batch["encoder_attention_mask"][sequence.index] != 0).sum())
        caption = (
            f"Latents, {latents.shape[1]} channels by {len(latents):,} frames, with {conditions:,} positions of "
            "conditioning. They hold no samples to play"
        )
        yield Pictures(caption, [heat_uri((values - low) / ((high - low) or 1), padded)], "heat")
        metadata = sequence.batch["metadata"][sequence.index]
        yield from _song_texts(metadata if isinstance(metadata, Mapping) else {})


def _song_texts(song: Mapping[str, Any]) -> Iterator[Text]:
    for name in ("caption", "lyrics"):
        if song.get(name):
            yield Text(name.capitalize(), str(song[name]))
    facts = [form.format(song[name]) for name, form in _FACTS.items() if song.get(name)]
    if facts:
        yield Text("Metadata", " · ".join(facts))


def _spectrogram(audio: np.ndarray, rate: int, roles: np.ndarray) -> Pictures:
    """Draw spectra at evenly spaced moments, so the cost is the same for any length. Pitch is on a log scale."""
    centres = evenly(audio.shape[1], _COLUMNS)
    places = (centres[:, None] + np.arange(_FFT_SIZE) - _FFT_SIZE // 2).clip(0, audio.shape[1] - 1)
    spectra = np.abs(np.fft.rfft(audio[:, places] * np.hanning(_FFT_SIZE))).mean(axis=0) / (_FFT_SIZE / 4)
    edges = np.geomspace(_LOWEST_HERTZ, rate / 2, _BANDS + 1)[:-1]
    bands = np.maximum.reduceat(spectra, (edges * _FFT_SIZE / rate).round().astype(int), axis=1)
    values = 1 + 20 * np.log10(bands.T[::-1] + 1e-9) / _RANGE_DB
    middles = np.geomspace(rate / 2, _LOWEST_HERTZ, 9)[1::2]
    axis = [f"{hertz / 1000:.1f}k" if hertz >= 1000 else f"{hertz:.0f}" for hertz in middles]
    caption = f"Spectrogram of the batch's audio, {audio.shape[1] / rate:.1f} s, in hertz"
    return Pictures(caption, [heat_uri(values, roles[centres] == PADDING)], "heat", axis)
