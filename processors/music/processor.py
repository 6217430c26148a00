"""Songs to stereo PCM, or to ACE-Step's latents."""

import math
import posixpath
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from datasets import Audio, Value
from transformers import BatchFeature

from polycorpus.arguments import check_whole
from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.audio import MAX_RATE, MIN_RATE, read_audio
from polycorpus.media.pcm import PCM, as_stereo
from polycorpus.processors.base import Checkpoint, CorpusProcessor
from polycorpus.processors.music.acestep import AceStepEncoder
from polycorpus.processors.resample import resample
from polycorpus.protocol import Row
from polycorpus.rows.cells import first_cell
from polycorpus.rows.latents import dump_metadata, latent_columns
from polycorpus.rows.lyrics import lyrics_within
from polycorpus.rows.song import PATH_COLUMNS, SPELLINGS, Song, audio_name, parse_song
from polycorpus.rows.tensors import finite_cell

_MAX_SAMPLES = 2**28  # a row's; 93 minutes at 48 kHz
_MAX_CHANNELS = 64
_MIN_DURATION = 5
_ACESTEP_DURATION = 600  # the longest song that it generates; lyrics without times cannot follow a cut
_FILTER_REACH = 0.05  # seconds past the cut that resampling looks at


class MusicProcessor(CorpusProcessor):
    """Makes songs stereo at `sample_rate`, cut at `max_duration` and zero-padded to `min_duration` seconds.

    Mono is doubled; of more channels, the first two are kept. See `from_acestep` for latents.

    Args:
        sample_rate: In Hz.
        max_duration: In seconds.
        min_duration: In seconds; the default gives way to a lower maximum.
    """

    kinds = ("music",)

    def __init__(
        self, sample_rate: int = 48000, max_duration: float = 240, min_duration: float = _MIN_DURATION
    ) -> None:
        super().__init__()
        check_whole("sample_rate", sample_rate, MIN_RATE, MAX_RATE)
        if not all(isinstance(seconds, Real) for seconds in (min_duration, max_duration)):
            raise OptionError(f"min_duration and max_duration are seconds, not {min_duration!r} and {max_duration!r}.")
        if not 1 <= max_duration * sample_rate <= _MAX_SAMPLES:
            limit = _MAX_SAMPLES // sample_rate
            raise OptionError(f"max_duration must be above 0 and at most {limit} s, not {max_duration}.")
        if min_duration == _MIN_DURATION:  # the default gives way to a lower maximum
            min_duration = min(min_duration, max_duration)
        if not 0 <= min_duration <= max_duration:
            raise OptionError(f"min_duration must be from 0 to max_duration ({max_duration}), not {min_duration}.")
        self.sample_rate = int(sample_rate)
        self.max_duration = float(max_duration)
        self.min_duration = float(min_duration)
        self._acestep: AceStepEncoder | None = None

    @classmethod
    def from_acestep(
        cls, pipeline: Any, max_duration: float = _ACESTEP_DURATION, min_duration: float = _MIN_DURATION
    ) -> Self:
        """Return a processor that makes `./builders/music` yield the rows of `./builders/latents`.

        It shares the VAE, text encoder, tokenizer and condition encoder of a diffusers `AceStepPipeline`, and runs
        each on its own device.

        Args:
            pipeline: That pipeline.
            max_duration: Songs are cut at so many seconds.
            min_duration: And padded to so many.
        """
        return cls._with_encoder(AceStepEncoder.of(pipeline), max_duration=max_duration, min_duration=min_duration)

    def __call__(self, audio: Any, sampling_rate: int | None = None, return_tensors: str = "pt") -> BatchFeature:
        """Return `audio [B, 2, T]` and `attention_mask [B, T]` for one song or a list of them.

        A song is a path, a file's bytes, a cell of an `Audio` column, or an array `[T]` or `[channels, T]` at
        `sampling_rate` (by default the processor's).
        """
        is_batch = isinstance(audio, list | tuple) and not (audio and isinstance(audio[0], Real))
        songs = audio if is_batch else [audio]
        if return_tensors != "pt" or not songs:
            raise OptionError('Give one or more songs, and return_tensors="pt".')
        clips = [PCM.from_floats(self._stereo(song, sampling_rate), self.sample_rate) for song in songs]
        return BatchFeature(lay_out(clips, self._min_samples))

    @property
    def model_input_names(self) -> list[str]:
        return ["audio", "attention_mask"]

    @property
    def _max_samples(self) -> int:
        return round(self.max_duration * self.sample_rate)

    @property
    def _min_samples(self) -> int:
        return round(self.min_duration * self.sample_rate)

    def _stereo(self, audio: Any, rate: int | None) -> np.ndarray:
        """Return the song as float32 [2, time], cut but not padded."""
        if isinstance(audio, torch.Tensor):
            audio = audio.detach().cpu()
            audio = (audio.float() if audio.is_floating_point() else audio).numpy()
        if isinstance(audio, np.ndarray | list):
            audio = {"array": audio, "sampling_rate": rate or self.sample_rate}
        seconds = self.max_duration + _FILTER_REACH
        waveform = read_audio(audio, end=seconds)
        if waveform.samples.ndim != 2 or len(waveform.samples) > _MAX_CHANNELS:
            raise BadRecord("malformed audio", f"expected [channels, time], found {list(waveform.samples.shape)}")
        needed = np.require(waveform.samples[:2, : math.ceil(seconds * waveform.rate)], requirements=["C", "W"])
        samples = resample(torch.from_numpy(needed), waveform.rate, self.sample_rate)
        return as_stereo(samples.numpy()[:, : self._max_samples])

    def features(self) -> dict[str, Any]:
        if self._acestep:
            return latent_columns()
        return {"audio": Audio(decode=False), "num_samples": Value("int32"), "gain": Value("float32")}

    def encode_row(self, row: Mapping[str, Any]) -> Row:
        audio = first_cell(row, ("audio", *PATH_COLUMNS))
        if audio is None:
            raise BadRecord("no audio", "a row needs `audio` or `audio_path`")
        stereo = self._stereo(audio, row.get("sampling_rate"))
        name = audio_name(row)
        real = stereo.shape[1]
        length = max(real, self._min_samples)
        duration = real / self.sample_rate
        sung = lyrics_within(row, 0, duration) if real == self._max_samples else {}
        if self._acestep is None:
            stem = posixpath.splitext(posixpath.basename(name))[0]
            pcm = PCM.from_floats(stereo, self.sample_rate).to_row(stem, length)
            return {**pcm, **_cells_of(row, sung), "duration": duration, "length": length}
        song = parse_song({name: row.get(name) for name in (*Song._fields, *SPELLINGS)} | sung)
        tensors = self._acestep.encode(stereo, length, song, name, self.remembered)
        metadata = {"audio_path": name, "filename": posixpath.basename(name), **song._asdict(), "duration": duration}
        cells = {key: finite_cell(tensor, key) for key, tensor in tensors.items()} | {"duration": duration}
        return {
            **cells,
            **_cells_of(row, sung),
            "metadata": dump_metadata(metadata),
            "length": len(tensors["target_latents"]),
        }

    def identity(self) -> dict[str, str]:
        return {"sample_rate": str(self.sample_rate), **(self._acestep.identity() if self._acestep else {})}

    def cache_state(self) -> Any:
        return self._acestep.cache_state() if self._acestep else None

    def settings(self) -> dict[str, Any]:
        limits = {"sample_rate": self.sample_rate, "max_duration": self.max_duration, "min_duration": self.min_duration}
        if self._acestep is None:
            return limits
        dtypes = {name: str(model.dtype).removeprefix("torch.") for name, model in self._acestep.models().items()}
        return {**limits, "acestep_dtypes": dtypes}

    def models(self) -> list[torch.nn.Module]:
        return list(self._acestep.models().values()) if self._acestep else []

    def save_parts(self, folder: Path) -> None:
        """Save the models in the folders that a saved pipeline has, so that both can share one folder."""
        if self._acestep is None:
            return
        for name, part in vars(self._acestep).items():
            part.save_pretrained(folder / name)

    @classmethod
    def load_saved(cls, checkpoint: Checkpoint, settings: dict[str, Any], **given: Any) -> Self:
        settings = {**settings, **given}
        dtypes = settings.pop("acestep_dtypes", None)
        return cls._with_encoder(AceStepEncoder.load(checkpoint, dtypes), **settings) if dtypes else cls(**settings)

    @classmethod
    def load_stock(cls, checkpoint: Checkpoint, **given: Any) -> Self:
        if not checkpoint.file("condition_encoder/config.json"):
            raise OptionError(f"{checkpoint.name} is neither a saved MusicProcessor nor a diffusers ACE-Step pipeline.")
        return cls._with_encoder(AceStepEncoder.load(checkpoint, {}), **given)

    @classmethod
    def _with_encoder(cls, encoder: AceStepEncoder, **settings: Any) -> Self:
        processor = cls(**{"sample_rate": encoder.sample_rate, "max_duration": _ACESTEP_DURATION, **settings})
        if processor.sample_rate != encoder.sample_rate:
            raise OptionError(f"This VAE runs at {encoder.sample_rate} Hz, not at {processor.sample_rate}.")
        processor._acestep = encoder
        return processor


def _cells_of(row: Mapping[str, Any], changed: Row) -> Row:
    """Return the changed cells whose columns the row has: a processor adds no column that it has not declared."""
    return {name: cell for name, cell in changed.items() if name in row}


def lay_out(clips: list[PCM], min_length: int) -> dict[str, torch.Tensor]:
    """Return float32 `audio [B, 2, T]` and `attention_mask [B, T]`, right-padded with zeros."""
    width = max(min_length, *(len(clip.samples) for clip in clips))
    audio = np.zeros((len(clips), 2, width), np.float32)
    mask = np.zeros((len(clips), width), np.float32)
    for row, clip in enumerate(clips):
        clip.waveform(out=audio[row, :, : len(clip.samples)])
        mask[row, : len(clip.samples)] = 1
    return {"audio": torch.from_numpy(audio), "attention_mask": torch.from_numpy(mask)}
