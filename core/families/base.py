"""The record of a family of models."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, make_dataclass
from importlib import import_module
from typing import Any, Literal, NamedTuple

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
    """All that serves one sort of model: a processor, a collator, a view for the preview, and a recipe."""

    name: str
    kinds: tuple[str, ...]
    processor: Target | None
    collator: Target
    options: type  # the dataclass of the collator's options
    model_types: tuple[str, ...] = ()  # as in the config.json of the checkpoints that it serves
    view: Target | None = None
    recipe: RecipeSpec | None = None  # None: the base `Recipe`
    load_model: Callable[[str, Any], Any] | None = None  # for the base `Recipe`, from a checkpoint and the processor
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
        declared = options_of(self.options)
        fields = [(each.name, hint, field(default=each.default, metadata=each.metadata)) for each, hint in declared]
        options = make_dataclass("RecipeOptions", fields, kw_only=True)
        return RecipeSpec(self.name, "recipes.base:Recipe", kind, f"Train a model of the family {self.name}.", options)


@dataclass(eq=False)
class SequenceOptions:
    """The options of every collator of token sequences."""

    max_length: int | None = option(None, "tokens a row; longer ones are cut", minimum=1)
    _: KW_ONLY
    padding: Literal["longest", "max_length"] = option("longest", "how far to pad a batch")
    pad_to_multiple_of: int | None = option(None, "round a batch's width up", minimum=1)
    padding_free: bool = option(False, "pack each batch into one row")
