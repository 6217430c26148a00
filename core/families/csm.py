"""Sesame's CSM."""

from dataclasses import KW_ONLY, dataclass

from polycorpus.families.base import Family, PredictorSpec, RecipeSpec, SequenceOptions, Snippet
from polycorpus.families.prediction import SynthesisOptions
from polycorpus.options import option

_MODEL = "sesame/csm-1b"


@dataclass(eq=False)
class CSMOptions(SequenceOptions):
    max_length: int | None = option(2048, "frames a row; longer ones are cut between turns", minimum=1)
    _: KW_ONLY
    amortization_ratio: int = option(16, "train the depth decoder on 1 frame in N", minimum=1)


@dataclass
class CSMRecipeOptions(CSMOptions):
    sample_text: str = option("Hello, this is my new voice.", "what sample.wav says")
    sample_frames: int = option(125, "its greatest length, at 12.5 frames a second")


_ABOUT = (
    "Fine-tune Sesame's CSM on a folder of speech, and generate sample.wav with the result. It is gated: accept its "
    "terms on the Hub, and run `hf auth login`. With Whisper, a CTC model or a causal LM as --model, those are trained."
)
RECIPE = RecipeSpec("speech", "recipes.csm:CSMRecipe", "speech", _ABOUT, CSMRecipeOptions, _MODEL)
FAMILY = Family(
    name="csm",
    kinds=("speech",),
    processor="processors.speech.csm.processor:CSMProcessor",
    collator="collators.csm:DataCollatorForCSM",
    options=CSMOptions,
    model_types=("csm",),
    view="preview.views.csm:CSMView",
    recipe=RECIPE,
    predictor=PredictorSpec(
        "recipes.prediction.synthesis:CSMPredictor",
        SynthesisOptions,
        without=("max_length",),
        optional_columns=("duration",),
        prompt="a text to speak, in place of PATH; repeatable",
    ),
    snippet=Snippet("", "model = polycorpus.CSMForTraining.from_pretrained(MODEL)", _MODEL),
    stand_in="scripts.demos.speech:stand_in",
)
