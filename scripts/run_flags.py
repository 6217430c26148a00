"""The flags of a recipe, and the `Run` that they ask for. `--help` is answered before torch is imported."""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from polycorpus.errors import OptionError
from polycorpus.families.base import Family, RecipeSpec, resolve
from polycorpus.hub.ownership import PROCESSOR_NAME
from polycorpus.options import alternatives, options_of
from polycorpus.recipes.options import RunOptions
from polycorpus.recipes.running.adapter_folder import find_adapter
from polycorpus.recipes.running.locations import Location
from polycorpus.recipes.scoring.options import unused_options
from polycorpus.registry import KINDS, choose_family, families_of
from polycorpus.scripts.common import add_corpus_flags, command_parser, corpora_of, last, take_kind
from polycorpus.scripts.flags import Flag, Form
from polycorpus.scripts.parser import Parser
from polycorpus.scripts.training_fields import training_field_names

if TYPE_CHECKING:
    from polycorpus.recipes.base import Recipe, Result
    from polycorpus.recipes.run import Run

_RECIPE = "the recipe"
_TRAINING_PATHS = ("output_dir", "resume_from_checkpoint", "deepspeed", "fsdp_config", "accelerator_config")
_NOT_SAVED = ("config", "json")
_TRAINING_HELP = (
    "Every field of transformers' TrainingArguments is a flag too, and --help-all lists them: --output-dir, "
    "--learning-rate, --max-steps, --num-train-epochs, --per-device-train-batch-size, --gradient-accumulation-steps, "
    "--bf16, --seed, --resume-from-checkpoint and so on. On several devices, run `torchrun --nproc-per-node N -m "
    "polycorpus.scripts train ...` or `accelerate launch -m polycorpus.scripts train ...`."
)


def train_family(family: Family, argv: Sequence[str] | None) -> "Result":
    """Run one family's recipe, for a command line that has neither `train` nor KIND."""
    spec = family.recipe_for(family.kinds[0])
    parser = command_parser(f"train {spec.kind}", spec.description, argv)
    parser.add(Flag("family", help=family.name))
    return recipe_of(parse_run(parser, family, spec)).execute()


def take_recipe_kind(parser: Parser) -> str:
    """Return KIND. `--help` describes each kind by its usual recipe."""
    families = {kind: choose_family(kind) for kind in KINDS}
    parser.epilog = _TRAINING_HELP
    return take_kind(
        parser, {kind: each.recipe_for(kind).description if each else "" for kind, each in families.items()}
    )


def choose_recipe(parser: Parser, kind: str) -> tuple[Family, RecipeSpec]:
    """Choose the family of `--model`. An adapter that was saved without our processor has the family of its base."""
    model = last(parser.peek("model"))
    adapter = find_adapter(model) if len(families_of(kind)) > 1 else None
    if adapter and not os.path.isfile(os.path.join(adapter.source, PROCESSOR_NAME)):
        model = adapter.base
    family = choose_family(kind, model, last(parser.peek("family")))
    if family is None:
        raise OptionError(f"No family of models is registered for {kind}: give `register` a collator.")
    return family, family.recipe_for(kind)


def parse_run(parser: Parser, family: Family, spec: RecipeSpec, *, will_train: bool = True) -> "Run":
    """Add a recipe's flags to the parser, read the command line, and return the run that it asks for."""
    _add_recipe_flags(parser, family, spec)
    if parser.wants_help:
        parser.parse()  # which prints the help, and exits
    training_names = training_field_names()
    if training_names and "--help-all" not in parser.argv:
        parser.refuse_unknown(training_names)  # before the imports below, which take many seconds
    from transformers import TrainingArguments

    from polycorpus.recipes.run import Run, training_defaults
    from polycorpus.recipes.running.precision import implied_precision

    _add_training_flags(parser)
    parser.argv = ["--help" if word == "--help-all" else word for word in parser.argv]
    parser.read_texts()
    if spec.default_model is None:
        parser.require("model")
    parser.given.setdefault("model", [spec.default_model or ""])
    if spec.rewrite is not None:
        spec.rewrite(parser.given)
        parser.given.pop("family", None)  # run.yaml names the kind whose recipe it is
    parser.read_values()

    options, given = parser.options(RunOptions), parser.values(TrainingArguments)
    try:
        arguments = TrainingArguments(**training_defaults() | given | implied_precision(options, given))
    except ValueError as error:
        raise OptionError(str(error)) from error
    return Run(
        family,
        corpora_of(parser, spec.kind),
        arguments,
        options,
        parser.options(spec.options),
        _settings(parser, spec.kind),
        will_train=will_train,
    )


def recipe_of(run: "Run") -> "Recipe":
    """Return the recipe that serves a run."""
    return resolve(run.family.recipe_for(run.kind).recipe).for_run(run)


def _add_recipe_flags(parser: Parser, family: Family, spec: RecipeSpec) -> None:
    own = {field.name for field, _ in options_of(spec.options)}
    parser.usage = "PATH --model MODEL [flags]" if spec.default_model is None else "PATH [--model MODEL] [flags]"
    parser.epilog = _TRAINING_HELP
    add_corpus_flags(parser, spec.kind, without={"seed", *own})  # --seed is the run's, and decides the split too
    unused = unused_options(family.name) + ([] if "padding_free" in own else ["pack"])
    parser.add_options(RunOptions, _RECIPE, without=unused)
    parser.add(dataclasses.replace(parser.flags["lora_target_modules"], form=Form.SEVERAL))  # as in TRL
    if spec.default_model:
        parser.describe("model", f"{parser.flags['model'].help} (default: {spec.default_model})")
    parser.add_options(spec.options, _RECIPE, without=spec.without, list_form=Form.REPEATED)


def _add_training_flags(parser: Parser) -> None:
    """Add a flag for each field of `TrainingArguments`, with the type that transformers' own parser gives it."""
    from transformers import HfArgumentParser, TrainingArguments
    from transformers.hf_argparser import string_to_bool

    names = {field.name for field in dataclasses.fields(TrainingArguments)}
    for action in HfArgumentParser(TrainingArguments)._actions:
        if action.dest not in names or action.nargs == 0:  # --help, or the opposite of a switch
            continue
        hint: Any = action.type if action.type in (int, float, dict) else str
        form = Form.VALUE
        if action.type is string_to_bool:
            hint, form = bool, Form.SWITCH
        elif action.choices:
            hint = Literal[tuple(choice for choice in action.choices if choice is not None)]
        elif action.nargs == "+":
            hint, form = list[str], Form.SEVERAL
        elif action.nargs == "?":
            hint, form = bool | str, Form.OPTIONAL
        help, is_path = (action.help or "").replace("%%", "%"), action.dest in _TRAINING_PATHS
        parser.add(Flag(action.dest, hint, help, form, TrainingArguments, title="TrainingArguments", is_path=is_path))


def _settings(parser: Parser, kind: str) -> dict[str, Any]:
    """Return the flags that were given, as run.yaml holds them and `--config` reads them."""
    names = dict.fromkeys(["path", "model", *parser.given])
    settings = {name: _setting(parser.flags[name], parser.given[name], parser.value(name)) for name in names}
    if not settings["model"]:
        del settings["model"]
    return {"kind": kind} | {name: setting for name, setting in settings.items() if name not in _NOT_SAVED}


def _setting(flag: Flag, texts: list[str], value: Any) -> Any:
    if isinstance(value, bool):
        return value
    if isinstance(value, dict) and len(texts) > 1:  # the pairs of several flags
        texts = [json.dumps(value)]
    if _names_files(flag, value):
        texts = [Location(text) for text in texts]
    is_one_path = flag.is_positional and len(texts) == 1
    return texts if flag.is_list and not is_one_path else texts[-1]


def _names_files(flag: Flag, value: Any) -> bool:
    """Return whether a flag's text names files. A list that may hold numbers holds ids, which may look like paths."""
    if callable(value):
        return True
    item_types = [
        each for choice in alternatives(flag.hint) for item in get_args(choice) for each in alternatives(item)
    ]
    holds_ids = isinstance(value, list) and int in item_types
    return flag.is_path and not holds_ids
