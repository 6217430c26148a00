"""Generating songs with ACE-Step, from a row's caption and lyrics."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from datasets import Audio
from datasets.features.features import FeatureType

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import BadRecord, OptionError
from polycorpus.families.base import Family
from polycorpus.families.music import MusicPredictorOptions
from polycorpus.media.audio import Waveform, encode_wav
from polycorpus.processors.music.acestep import import_diffusers
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.base import Piece, Predictor
from polycorpus.recipes.running.adapter_folder import find_adapter
from polycorpus.recipes.running.lora import merge_adapter
from polycorpus.rows.latents import load_metadata
from polycorpus.rows.song import PATH_COLUMNS, Song, parse_song, stated
from polycorpus.training.models.acestep import AceStepForTraining

_USUAL_SECONDS = 30
_MAX_SECONDS = 600  # the longest song that ACE-Step generates
_BASE_STEPS = 50  # a turbo model needs only the pipeline's 8


class Request(NamedTuple):
    song: Song
    seconds: float
    seed: int


class MusicPredictor(Predictor):
    """Takes the whole pipeline as its model, and generates one song at a time."""

    suffix = ".wav"
    takes_batches = False
    prompt_columns = ("caption", "lyrics", "prompt")
    media_columns = ("audio", *PATH_COLUMNS)

    options: MusicPredictorOptions

    def __init__(self, family: Family, model: Any, processor: Any, settings: Mapping[str, Any]) -> None:
        if not isinstance(model, import_diffusers().AceStepPipeline):
            raise OptionError(f"For songs, predict takes a whole AceStepPipeline, not a {type(model).__name__}.")
        super().__init__(family, model.transformer, processor, settings)
        self._pipeline = model

    @classmethod
    def load_processor(cls, family: Family, source: str, given: Mapping[str, Any], options: Any) -> None:
        """Load nothing: the pipeline holds all the encoders."""

    @classmethod
    def load_model(cls, family: Family, name: str, processor: Any, arguments: Mapping[str, Any]) -> Any:
        if "attn_implementation" in arguments or arguments.get("load_in_4bit"):
            raise OptionError("ACE-Step takes neither --attn-implementation nor --load-in-4bit.")
        if arguments.get("load_in_4bit"):
            raise OptionError("ACE-Step cannot be loaded in 4 bits: leave out --load-in-4bit.")
        adapter = find_adapter(name)
        dtype = getattr(torch, arguments["dtype"].replace("auto", "float32"))
        pipeline = import_diffusers().AceStepPipeline.from_pretrained(adapter.base if adapter else name, dtype=dtype)
        if adapter:
            merge_adapter(AceStepForTraining(pipeline.transformer), adapter)
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def row_for(self, prompt: str) -> Row:
        return {"caption": prompt}

    def pieces(self, row: Row) -> Iterator[Piece]:
        cells = stated(row if row.get("metadata") is None else load_metadata(row["metadata"]))
        song = parse_song({"caption": cells.get("prompt")} | cells)
        try:
            seconds = self.options.seconds or min(float(cells.get("duration", _USUAL_SECONDS)), _MAX_SECONDS)
        except ValueError:
            raise BadRecord("not a number", f"duration={cells['duration']!r}; give it in seconds") from None
        if not seconds > 0:
            raise BadRecord("no duration", f"duration={seconds:g}; give one above 0, or leave it empty")
        yield Piece(Request(song, seconds, self.seed_of(row)), round(seconds))

    def predict(self, contents: list[Request], trial: ModelTrial) -> list[dict[str, Any]]:
        self._pipeline.vae.enable_tiling()
        return [{"bytes": encode_wav(self._generate(request)), "path": None} for request in contents]

    def features(self) -> dict[str, FeatureType | None]:
        return {"prediction": Audio(decode=False)}

    def _generate(self, request: Request) -> Waveform:
        """Give the pipeline all that training's prompt holds."""
        pipeline, song, options = self._pipeline, request.song, self.options
        sampling: dict[str, Any] = (
            {"guidance_scale": 1.0} if pipeline.is_turbo else {"num_inference_steps": _BASE_STEPS}
        )
        chosen = {"guidance_scale": options.guidance_scale, "num_inference_steps": options.num_inference_steps}
        audio = pipeline(
            prompt=song.caption,
            lyrics=song.lyrics,
            vocal_language=song.vocal_language,
            bpm=song.bpm,
            keyscale=song.keyscale or None,
            timesignature=song.timesignature or None,
            audio_duration=request.seconds,
            generator=torch.Generator().manual_seed(request.seed),
            **sampling | {name: value for name, value in chosen.items() if value is not None},
        ).audios[0]
        return Waveform(audio.float().cpu().numpy(), pipeline.sample_rate)
