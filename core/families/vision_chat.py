"""Models that answer questions about images and videos, such as Qwen-VL, Gemma, SmolVLM and LLaVA."""

from dataclasses import dataclass
from typing import Literal

from polycorpus.families.base import Family, PredictorSpec, RecipeSpec, SequenceOptions, Snippet
from polycorpus.families.prediction import GenerationOptions
from polycorpus.options import option

_MODEL, _LOADER = "HuggingFaceTB/SmolVLM-256M-Instruct", "AutoModelForImageTextToText"


@dataclass(eq=False, kw_only=True)
class VisionChatOptions(SequenceOptions):
    train_on: Literal["assistant", "all"] = option("assistant", "which text has labels")
    stacked: bool = option(False, "one image for each row")


@dataclass(eq=False, kw_only=True)
class VisionProcessorOptions:
    min_pixels: int | None = option(None, "Qwen-VL and its like: scale smaller images up to this area", minimum=1)
    max_pixels: int | None = option(None, "scale larger images down to this area", minimum=1)
    fps: float | None = option(None, "frames to take from each second of a video; by default the model's own, or 2")
    max_frames: int | None = option(None, "the most frames to take from a video; 32 by default", minimum=1)


@dataclass(eq=False, kw_only=True)
class VisionLoadOptions(VisionProcessorOptions):
    no_image_splitting: bool = option(False, "SmolVLM: one tile an image, not up to 17")


@dataclass(kw_only=True)
class VisionRecipeOptions(VisionLoadOptions, VisionChatOptions):
    cache_features: bool = option(False, "freeze the vision tower and the projector, and run them once, in the build")
    train_projector: bool = option(False, "with --cache-features: train the projector in full, and cache its inputs")
    sample_tokens: int = option(64, "the greatest length of sample.txt's answer")


_ABOUT = (
    "Fine-tune a vision-language model on conversations about images or videos, and write one answer to sample.txt."
)
RECIPE = RecipeSpec(
    "vision", "recipes.vision:VisionRecipe", "vision", _ABOUT, VisionRecipeOptions, _MODEL, without=("stacked",)
)
_PREDICTOR = PredictorSpec(
    "recipes.prediction.vision:VisionPredictor",
    GenerationOptions,
    VisionLoadOptions,
    inherited=("caption_prompt",),
    without=("cache_pixels", "keep_rejected"),
    optional_columns=("references",),
    prompt="what to ask about each picture that has no question of its own",
)
FAMILY = Family(
    name="vision_chat",
    kinds=("vision",),
    processor="processors.vision.processor:VisionChatProcessor",
    collator="collators.vision:DataCollatorForVisionChat",
    options=VisionChatOptions,
    model_types=("llava", "idefics3", "smolvlm"),
    view="preview.views.vision:VisionView",
    recipe=RECIPE,
    predictor=_PREDICTOR,
    snippet=Snippet(f"from transformers import {_LOADER}", f"model = {_LOADER}.from_pretrained(MODEL)", _MODEL),
    stand_in="scripts.demos.vision:stand_in",
)
