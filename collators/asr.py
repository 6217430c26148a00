"""Batches for Whisper and for CTC models."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from polycorpus.collators.base import CorpusCollator, Row
from polycorpus.collators.draws import Draws
from polycorpus.errors import OptionError
from polycorpus.families.asr import ASROptions
from polycorpus.processors.resample import resample
from polycorpus.processors.speech.asr.ctc import ctc_seconds
from polycorpus.processors.speech.asr.features import from_cell, model_inputs
from polycorpus.processors.speech.asr.labels import TIMESTAMPS_A_SECOND
from polycorpus.processors.speech.asr.processor import ASRProcessor
from polycorpus.processors.tokens import IGNORE, pad
from polycorpus.rows.speech import AUDIO_COLUMNS

_Example = tuple[np.ndarray, np.ndarray]  # samples and labels
_MIN_CTC_SECONDS = 0.25  # in training, wav2vec2 raises on a batch that is shorter than its masks of 10 frames


@dataclass(eq=False)
class DataCollatorForASR(ASROptions, CorpusCollator):
    """What the model's feature extractor gives, and `labels [B, S]`. Evaluation rows are never augmented.

    Args:
        processor: The one that made the rows.
        speed: With 0.1, each row plays at 0.9 to 1.1 times its speed, in steps of 0.01. Timestamps move with it.
        noise: The share of the rows that get white noise.
        min_snr: The noise is at least so many dB below the speech.
        max_snr: And at most so many.
    """

    kind = "speech"
    processed_columns = ("waveform", "labels")
    plain_columns = ("messages", *AUDIO_COLUMNS)

    processor: ASRProcessor

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.processor, ASRProcessor):
            raise OptionError(f"{type(self).__name__} takes an ASRProcessor, not a {type(self.processor).__name__}.")
        if not -math.inf < self.min_snr <= self.max_snr:
            raise OptionError(f"min_snr must be a number of at most max_snr, which is {self.max_snr:g}.")
        frozen = self.processor.frozen_part()
        if frozen is None:
            return
        if self.speed or self.noise:
            raise OptionError("speed and noise change what the encoder hears, so its outputs cannot be cached.")
        frozen.refuse_spec_augment()

    def collate(self, rows: list[Row], draws: Draws) -> dict[str, Any]:
        labels = [np.asarray(row["labels"]) for row in rows]
        frozen = self.processor.frozen_part()
        if frozen is not None:
            frozen.check()
            inputs: dict[str, Any] = {"encoder_outputs": frozen.outputs([row["encoder_states"] for row in rows])}
        else:
            clips = [from_cell(row["waveform"], self.processor.sample_rate) for row in rows]
            for index in np.flatnonzero(draws.training):
                clips[index], labels[index] = self._augmented(clips[index], labels[index], draws.shared)
            min_samples = round(_MIN_CTC_SECONDS * self.processor.sample_rate)
            if self.processor.is_ctc and max(map(len, clips)) < min_samples and draws.training.any():
                clips = [np.pad(clip, (0, min_samples - len(clip))) for clip in clips]
            inputs = model_inputs(self.processor.feature_extractor, clips)
        return {**inputs, "labels": torch.from_numpy(pad(labels, IGNORE))}

    def _augmented(self, clip: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> _Example:
        if self.speed:
            clip, labels = self._at_another_speed(clip, labels, generator)
        if self.noise and generator.random() < self.noise:
            snr = generator.uniform(self.min_snr, self.max_snr)
            level = float(np.sqrt(np.square(clip).mean())) * 10 ** (-snr / 20)
            clip = clip + level * generator.standard_normal(len(clip), np.float32)
        return clip, labels

    def _at_another_speed(self, clip: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> _Example:
        """Change the speed, but never so that the clip leaves Whisper's window or has too few frames for CTC."""
        processor = self.processor
        reach = round(100 * self.speed)
        percent = 100 + int(generator.integers(-reach, reach + 1))
        if processor.is_ctc:
            spare = len(clip) / processor.sample_rate / ctc_seconds(labels.tolist())
            percent = min(percent, max(100, int(100 * spare)))
        else:
            percent = max(percent, math.ceil(100 * len(clip) / processor.feature_extractor.n_samples))
            if processor.timestamps:
                labels = self._with_scaled_timestamps(labels, len(clip), percent)
        return resample(torch.from_numpy(clip), percent, 100).numpy(), labels

    def _with_scaled_timestamps(self, labels: np.ndarray, samples: int, percent: int) -> np.ndarray:
        """Return the labels of a clip of so many samples that plays at `percent` of its speed."""
        first = self.processor.tokenizer.convert_tokens_to_ids("<|notimestamps|>") + 1
        last = math.ceil(samples * 100 / percent * TIMESTAMPS_A_SECOND / self.processor.sample_rate)
        moved = first + np.rint((labels - first) * 100 / percent).astype(labels.dtype).clip(max=last)
        return np.where(labels >= first, moved, labels)
