"""Models of songs: any that takes raw audio, and ACE-Step, which takes latents."""

from dataclasses import dataclass
from typing import Any, Literal

from polycorpus.families.base import Family, PredictorSpec, RecipeSpec, Snippet
from polycorpus.families.prediction import PredictorOptions
from polycorpus.options import option


@dataclass(eq=False)
class MusicOptions:
    crop_seconds: float | None = option(None, "take a window of each longer song")


@dataclass(eq=False)
class LatentsOptions:
    crop: int | Literal["shortest"] | None = option(None, "take windows of so many frames (25 a second)", minimum=1)


@dataclass
class MusicRecipeOptions(LatentsOptions):
    latents: bool = option(False, "PATH holds ACE-Step's tensor files, not songs")
    max_duration: float = option(600, "cut songs at so many seconds")
    min_duration: float = option(5, "pad songs to so many seconds")
    sample_prompt: str | None = option(None, "the caption for sample.wav (default: the first song's, with its lyrics)")
    sample_seconds: float = option(10, "its length")


@dataclass(kw_only=True)
class MusicPredictorOptions(PredictorOptions):
    seconds: float | None = option(None, "a song's length (default: the row's duration, or 30)", minimum=0.04)
    num_inference_steps: int | None = option(None, "steps of denoising (default: 8 for turbo, else 50)", minimum=1)
    guidance_scale: float | None = option(None, "how closely to follow the caption (default: the pipeline's)")
    seed: int = option(0, "decides, with a row's id, what is drawn for that row")


def _on_latents(given: dict[str, list[str]]) -> None:
    given["latents"] = ["true"]


class MusicFamily(Family):
    def make_collator(self, processor: Any, **options: Any) -> Any:
        """Return the collator for latents if the processor holds ACE-Step's encoders, and else that for raw audio."""
        if not processor.models():
            return super().make_collator(processor, **options)
        seconds = options.get("crop_seconds")
        return LATENTS.make_collator(None, crop=None if seconds is None else round(25 * seconds))


_MODEL = "ACE-Step/acestep-v15-xl-turbo-diffusers"
_ABOUT = "Fine-tune ACE-Step 1.5 on a folder of songs or of latents, and generate sample.wav with the result."
_CODE = "pipeline = AceStepPipeline.from_pretrained(MODEL)\n"
_CODE += "model = polycorpus.AceStepForTraining(pipeline.transformer, pipeline.condition_encoder.null_condition_emb)"
_SNIPPET = Snippet("from diffusers import AceStepPipeline", _CODE, _MODEL, "polycorpus.DataCollatorForLatents()")
RECIPE = RecipeSpec("music", "recipes.music:MusicRecipe", "music", _ABOUT, MusicRecipeOptions, _MODEL)
_PREDICTOR = PredictorSpec(
    "recipes.prediction.music:MusicPredictor",
    MusicPredictorOptions,
    inherited=("custom_tag", "tag_position"),
    optional_columns=("bpm", "keyscale", "timesignature", "duration", "language", "title", "genre", "metadata"),
    prompt="the caption of an instrumental, in place of PATH; repeatable",
)
FAMILY = MusicFamily(
    name="music",
    kinds=("music",),
    processor="processors.music.processor:MusicProcessor",
    collator="collators.music:DataCollatorForMusic",
    options=MusicOptions,
    view="preview.views.music:MusicView",
    recipe=RECIPE,
    predictor=_PREDICTOR,
    snippet=_SNIPPET._replace(encoded="target_latents"),
)
LATENTS = Family(
    name="latents",
    kinds=("latents",),
    processor=None,
    collator="collators.latents:DataCollatorForLatents",
    options=LatentsOptions,
    view="preview.views.music:LatentsView",
    recipe=RECIPE._replace(description="The music recipe, on ACE-Step's tensor files.", rewrite=_on_latents),
    predictor=_PREDICTOR,
    snippet=_SNIPPET,
)
