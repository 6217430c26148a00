"""The record of a family of models."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, make_dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, Literal, NamedTuple

from polycorpus.families.prediction import GenerationOptions
from polycorpus.options import option, options_of

Target = str | type  # a class; ours are named as "module:Class", so that listing them imports nothing

ANY_MODEL = "*"  # in `model_types`: the checkpoints that no other family of its kind names
SMALL_CONFIG = """vocab_size=processor.vocab_size, hidden_size=256, intermediate_size=768,
    num_hidden_layers=4, num_attention_heads=4"""


def resolve(target: Target) -> Any:
    """Return the class or the function that a target names, and import its module if need be."""
    if not isinstance(target, str):
        return target
    module, name = target.split(":")
    return getattr(import_module(f"polycorpus.{module}"), name)


def class_name(target: Target) -> str:
    return target.partition(":")[2] if isinstance(target, str) else target.__name__


class RecipeSpec(NamedTuple):
    """What the command must know of a recipe before it imports it, and torch with it."""

    name: str  # of scripts/train_<name>.py and scripts/demos/<name>.py
    recipe: Target  # the subclass of `Recipe`
    kind: str  # of the corpus that it trains on
    description: str
    options: type  # a dataclass of the collator's options, the processor's and its own
    default_model: str | None = None  # None makes --model required; "" stands for random weights
    without: tuple[str, ...] = ()  # options of the collator that its model cannot take
    # For a family that borrows the recipe of another: changes what was typed for each flag, in place.
    rewrite: Callable[[dict[str, list[str]]], None] | None = None


class PredictorSpec(NamedTuple):
    """What the commands must know of a predictor before they import it, and torch with it."""

    predictor: Target  # the subclass of `Predictor`
    options: type  # a dataclass that extends `PredictorOptions`
    processor_options: type | None = None  # a dataclass of what the command may change in the processor
    inherited: tuple[str, ...] = ()  # flags that shape the inputs, whose defaults come from the model's run.yaml
    without: tuple[str, ...] = ()  # options of the builder that only training has a use for
    columns: tuple[str, ...] = ()  # columns of the rows that the command always writes, where the rows have them
    optional_columns: tuple[
        str, ...
    ] = ()  # more columns of the rows, which `--keep-columns` need not find in the source
    prompt: str = ""  # what `--prompt` is, for `--help`; with none, there is no such flag
    # Gives more defaults for the builder of `polycorpus predict`, from the builder's options that were given.
    reading: Callable[[Mapping[str, Any]], dict[str, Any]] | None = None


class Snippet(NamedTuple):
    """A family's part of the code on a dataset card."""

    imports: str = "from transformers import AutoModel"
    model: str = "model = AutoModel.from_pretrained(MODEL)"
    checkpoint: str | None = "your/model"  # the usual MODEL, where the code needs one
    collator: str | None = None  # where training takes another than the family's own
    after: str = ""  # what to do with the trained model and `{rows}`
    encoded: str | None = None  # a column that only a build can make: rows without it are built again


@dataclass(frozen=True, kw_only=True)
class Family:
    """All that serves one sort of model: a processor, a collator, a view for the preview, a recipe, a predictor."""

    name: str
    kinds: tuple[str, ...]
    processor: Target | None
    collator: Target
    options: type  # the dataclass of the collator's options
    model_types: tuple[str, ...] = ()  # as in the config.json of the checkpoints that it serves
    view: Target | None = None
    recipe: RecipeSpec | None = None  # None: the base `Recipe`
    load_model: Callable[[str, Any], Any] | None = None  # for the base `Recipe`, from a checkpoint and the processor
    predictor: PredictorSpec | None = None  # None: the predictor for any collator
    predict: Callable[[Any, Any, dict[str, Any]], Any] | None = None  # for that one, from model, processor and batch
    snippet: Snippet = Snippet()
    stand_in: str | None = None  # a function that gives a preview a processor and a note, with no model's files

    def make_collator(self, processor: Any, **options: Any) -> Any:
        """Return the family's collator. A family that has no processor gives its collator none."""
        collator = resolve(self.collator)
        return collator(processor, **options) if self.processor else collator(**options)

    def recipe_for(self, kind: str) -> RecipeSpec:
        """Return the family's recipe. Without one of its own, it gets the base class and its collator's options."""
        if self.recipe is not None:
            return self.recipe
        options = make_dataclass("RecipeOptions", self._collator_fields(), kw_only=True)
        return RecipeSpec(self.name, "recipes.base:Recipe", kind, f"Train a model of the family {self.name}.", options)

    def predictor_spec(self) -> PredictorSpec:
        """Return the family's predictor. Without one of its own, it gets one that works through its collator."""
        return self.predictor or self._collated_predictor

    @cached_property
    def _collated_predictor(self) -> PredictorSpec:
        fields = self._collator_fields()
        options = make_dataclass("PredictorOptions", fields, bases=(GenerationOptions,), kw_only=True)
        inherited = tuple(name for name, _, _ in fields)
        return PredictorSpec("recipes.prediction.registered:RegisteredPredictor", options, inherited=inherited)

    def _collator_fields(self) -> list[tuple[str, Any, Any]]:
        declared = options_of(self.options)
        return [(each.name, hint, field(default=each.default, metadata=each.metadata)) for each, hint in declared]


@dataclass(eq=False)
class SequenceOptions:
    """The options of every collator of token sequences."""

    max_length: int | None = option(None, "tokens a row; longer ones are cut", minimum=1)
    _: KW_ONLY
    padding: Literal["longest", "max_length"] = option("longest", "how far to pad a batch")
    pad_to_multiple_of: int | None = option(None, "round a batch's width up", minimum=1)
    padding_free: bool = option(False, "pack each batch into one row")
