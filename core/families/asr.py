"""Speech recognition: Whisper, and CTC models such as wav2vec2."""

from dataclasses import dataclass
from typing import Literal

from polycorpus.families.base import Family, PredictorSpec, RecipeSpec, Snippet
from polycorpus.families.prediction import GenerationOptions
from polycorpus.options import option

_MODEL = "openai/whisper-small"
_CTC_TYPES = (
    *("wav2vec2", "wav2vec2-bert", "wav2vec2-conformer", "hubert", "wavlm", "data2vec-audio"),
    *("sew", "sew-d", "unispeech", "unispeech-sat"),
)


@dataclass(eq=False, kw_only=True)
class ASROptions:
    speed: float = option(0.0, "play each training row up to this share faster or slower", minimum=0, maximum=0.5)
    noise: float = option(0.0, "the share of training rows that get white noise", minimum=0, maximum=1)
    min_snr: float = option(10.0, "the noise is at least so many dB below the speech")
    max_snr: float = option(30.0, "and at most so many")


@dataclass(eq=False, kw_only=True)
class ASRProcessorOptions:
    language: str | None = option(None, "what is spoken in the rows that name no language, such as de; MMS's adapter")
    task: Literal["transcribe", "translate"] | None = option(None, "Whisper: translate if the texts are translations")
    timestamps: bool | None = option(None, "Whisper: train the times of the segments too")


@dataclass(kw_only=True)
class ASRRecipeOptions(ASRProcessorOptions, ASROptions):
    freeze_encoder: bool = option(False, "Whisper: train only the decoder")
    cache_features: bool = option(False, "Whisper: freeze the encoder, and run it once, in the build")


@dataclass(kw_only=True)
class ASRPredictorOptions(GenerationOptions):
    segments: bool = option(False, "add the column `segments`: each stretch of the transcript, with its start and end")


_PREDICTOR = PredictorSpec(
    "recipes.prediction.asr:ASRPredictor",
    ASRPredictorOptions,
    ASRProcessorOptions,
    inherited=("loudness",),
    without=("max_length",),
    optional_columns=("duration",),
)
_CODE = """loader = AutoModelForCTC if processor.is_ctc else AutoModelForSpeechSeq2Seq
model = loader.from_pretrained(MODEL)"""
_ABOUT = "Fine-tune Whisper or a CTC model on a folder of speech, and report its WER and CER before and after."
RECIPE = RecipeSpec("asr", "recipes.asr:ASRRecipe", "speech", _ABOUT, ASRRecipeOptions, _MODEL)
FAMILY = Family(
    name="asr",
    kinds=("speech",),
    processor="processors.speech.asr.processor:ASRProcessor",
    collator="collators.asr:DataCollatorForASR",
    options=ASROptions,
    model_types=("whisper", *_CTC_TYPES),
    view="preview.views.asr:ASRView",
    recipe=RECIPE,
    predictor=_PREDICTOR,
    snippet=Snippet("from transformers import AutoModelForCTC, AutoModelForSpeechSeq2Seq", _CODE, _MODEL),
    stand_in="scripts.demos.asr:stand_in",
)
