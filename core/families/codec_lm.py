"""Causal language models that speak in a codec's codes, such as Orpheus and Llasa."""

from dataclasses import dataclass
from typing import Literal

from polycorpus.families.base import ANY_MODEL, Family, PredictorSpec, RecipeSpec, SequenceOptions, Snippet
from polycorpus.families.prediction import SynthesisOptions
from polycorpus.options import option

_MODEL = "HuggingFaceTB/SmolLM2-360M"


@dataclass(eq=False, kw_only=True)
class CodecLMProcessorOptions:
    num_codebooks: int | None = option(None, "how many of the codec's to use (default: up to 8)", minimum=1)
    layout: Literal["default", "orpheus", "llasa"] | None = option(None, "of the tokens (default: the tokenizer's)")
    drop_repeated_frames: bool = option(False, "leave out frames whose first code repeats, as Orpheus's data does")


@dataclass(eq=False, kw_only=True)
class CodecLMLoadOptions(CodecLMProcessorOptions):
    codec: str | None = option(
        None, "Mimi, EnCodec, DAC, XCodec2 or SNAC, by name or folder (default: the layout's)", is_path=True
    )


@dataclass(kw_only=True)
class CodecLMRecipeOptions(CodecLMLoadOptions, SequenceOptions):
    max_length: int | None = option(None, "tokens a row (default: 2048, or one whole turn)", minimum=2)
    sample_text: str = option("Hello, this is my new voice.", "what sample.wav says")
    sample_tokens: int = option(1000, "its greatest length", minimum=1)


_CODE = """model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
model.resize_token_embeddings(processor.vocab_size)"""
_ABOUT = "Teach a causal language model to speak from a folder of speech, and generate sample.wav with the result."
RECIPE = RecipeSpec("codec_lm", "recipes.codec_lm:CodecLMRecipe", "speech", _ABOUT, CodecLMRecipeOptions, _MODEL)
FAMILY = Family(
    name="codec_lm",
    kinds=("speech",),
    processor="processors.speech.codec_lm.processor:CodecLMProcessor",
    collator="collators.codec_lm:DataCollatorForCodecLM",
    options=SequenceOptions,
    model_types=(ANY_MODEL,),
    view="preview.views.codec_lm:CodecLMView",
    recipe=RECIPE,
    predictor=PredictorSpec(
        "recipes.prediction.synthesis:CodecLMPredictor",
        SynthesisOptions,
        CodecLMLoadOptions,
        without=("max_length",),
        optional_columns=("duration",),
        prompt="a text to speak, in place of PATH; repeatable",
    ),
    snippet=Snippet("from transformers import AutoModelForCausalLM", _CODE, _MODEL),
    stand_in="scripts.demos.codec_lm:stand_in",
)
