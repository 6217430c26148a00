"""Causal language models of MIDI tokens."""

from dataclasses import KW_ONLY, dataclass

from polycorpus.families.base import SMALL_CONFIG, Family, PredictorSpec, RecipeSpec, SequenceOptions, Snippet
from polycorpus.families.prediction import GenerationOptions
from polycorpus.options import option


@dataclass(eq=False)
class MidiOptions(SequenceOptions):
    max_length: int | None = option(1024, "tokens a crop", minimum=1)
    _: KW_ONLY
    transpose: int = option(0, "move each crop by up to so many semitones", minimum=0, maximum=127)
    velocity_shift: int = option(0, "move its velocities by up to so much, out of 127", minimum=0, maximum=127)
    shifted: bool = option(False, "labels are the next tokens")


@dataclass(eq=False, kw_only=True)
class MidiLoadOptions:
    tokenizer: str | None = option(
        None, "a saved MidiProcessor or MidiTok tokenizer, or REMI (default: the model's)", is_path=True
    )


@dataclass(kw_only=True)
class MidiPredictorOptions(GenerationOptions):
    prompt_tokens: int = option(128, "go on from so many tokens of a row's piece; with 0, start a new one", minimum=0)


@dataclass
class MidiRecipeOptions(MidiLoadOptions, MidiOptions):
    max_length: int | None = option(None, "tokens a crop (default: the window or 1024, if the model can)", minimum=1)
    sustain: bool | None = option(
        None, "lengthen the notes that the sustain pedal holds (default: as the tokenizer does)"
    )
    random_crops: bool = option(False, "train on one random crop of each piece an epoch, not on all its windows")
    condition_on: list[str] | None = option(None, "columns of the table whose values start each crop as control tokens")
    sample_conditions: dict[str, str] | None = option(None, "their values for sample.mid (default: none stated)")
    sample_tokens: int = option(512, "the length of sample.mid (0: no sample)")


_ABOUT = "Train a causal language model on a folder of MIDI, and generate sample.mid with the result. "
_ABOUT += "Without --model, a small Llama starts from random weights."
_CODE = f"config = LlamaConfig(\n    {SMALL_CONFIG},\n)\nmodel = LlamaForCausalLM(config)"
RECIPE = RecipeSpec("midi", "recipes.midi:MidiRecipe", "midi", _ABOUT, MidiRecipeOptions, "", without=("shifted",))
FAMILY = Family(
    name="midi",
    kinds=("midi",),
    processor="processors.midi.processor:MidiProcessor",
    collator="collators.midi:DataCollatorForMidi",
    options=MidiOptions,
    view="preview.views.midi:MidiView",
    recipe=RECIPE,
    predictor=PredictorSpec(
        "recipes.prediction.midi:MidiPredictor",
        MidiPredictorOptions,
        MidiLoadOptions,
        without=("window",),
        optional_columns=("duration", "num_notes", "programs"),
        prompt='a MIDI file to go on from, conditions such as composer=Bach, or ""; in place of PATH; repeatable',
    ),
    snippet=Snippet("from transformers import LlamaConfig, LlamaForCausalLM", _CODE, None),
)
