"""`polycorpus train`: finds the recipe for a kind of corpus, and answers `--help` without importing it."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from polycorpus.errors import OptionError
from polycorpus.families.base import Family, Recipe
from polycorpus.registry import KINDS, choose_family, families_of
from polycorpus.scripts.cli import import_plugins
from polycorpus.scripts.flags import HelpFormatter, add_flag, family_of
from polycorpus.scripts.running.adapter_folder import find_adapter
from polycorpus.scripts.running.config import Config
from polycorpus.scripts.running.recipe_flags import recipe_parser

if TYPE_CHECKING:
    from polycorpus.scripts.running.first_check import SetUp
    from polycorpus.scripts.running.recipe import Result

_TRAINING_FLAGS = (
    "Every field of transformers' TrainingArguments is a flag too: --output-dir, --learning-rate, --max-steps, "
    "--num-train-epochs, --per-device-train-batch-size, --gradient-accumulation-steps, --bf16, --seed, "
    "--resume-from-checkpoint and so on. On several devices, run `torchrun --nproc-per-node N -m polycorpus.scripts "
    "train ...` or `accelerate launch -m polycorpus.scripts train ...`."
)


_ABOUT = "Fine-tune a model with the stock Trainer, and save it with its processor and a sample."


def main(argv: Sequence[str]) -> None:
    kind, run = _recipe_call("train", _ABOUT, argv)
    as_json = "--json" in argv
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        result = run()
    if as_json and os.environ.get("RANK", "0") == "0":
        built = result.report
        # JSON has no NaN, and a run that diverged logs it.
        figures = json.loads(
            json.dumps({"losses": result.losses, "metrics": result.metrics}), parse_constant=lambda _: None
        )
        counts = {"rows": built.kept, "skips": built.reasons} if built else {}
        print(json.dumps({"kind": kind, "output_dir": str(result.output_dir), **counts, **figures}))


def set_up(command: str, description: str, argv: Sequence[str]) -> "SetUp":
    """The model, the collator and the rows that `polycorpus train` would train with these flags."""
    run = _recipe_call(command, description, argv, "--set-up-only")[1]
    from polycorpus.scripts.running.first_check import SetUp

    try:
        with redirect_stdout(sys.stderr):
            run()
    except SetUp as ready:
        return ready
    raise OptionError(f"This recipe trains by itself, so `polycorpus {command}` cannot take its model.")


def _recipe_call(command: str, description: str, argv: Sequence[str], *more: str) -> tuple[str, Callable[[], "Result"]]:
    """The kind of corpus, and its recipe with all its flags."""
    parser = argparse.ArgumentParser(prog=f"polycorpus {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--family")
    own, flags = parser.parse_known_args(argv)
    if len(own.config) > 1:
        raise OptionError("Give --config once.")
    config = Config(own.config[0]) if own.config else None
    models = []
    if config:
        import_plugins(plugins := config.texts("plugin"))
        flags += [flag for each in plugins if (flag := f"--plugin={each}") not in flags]
        if not (flags and flags[0] in KINDS):
            if len(kinds := config.texts("kind")) != 1:
                raise OptionError(f"Give KIND, first on the command line or as `kind` in {config.path}.")
            flags[:0] = kinds
        own.family = own.family or next(iter(config.texts("family")), None)
        models = [f"--model={each}" for each in config.texts("model")]
    kind, flags = _kind(command, description, flags[:1]), flags[1:]
    named = [f"--family={own.family}"] if own.family else []
    if (family := _family(kind, [*models, *flags, *named])) is None:
        raise OptionError(f"No family of models is registered for {kind}: give `register` a collator.")
    recipe = _recipe(family, kind)
    if {"-h", "--help"} & set(flags):
        _print_help(command, recipe if command == "train" else recipe._replace(description=description), kind)
    if config:
        flags = config.added_to(flags, import_module("polycorpus.scripts.running.recipe").training_parser(recipe))
    flags = [*recipe.rewrite(flags), *named * (recipe.kind == kind), *more] if "--help-all" not in flags else ["--help"]

    def run() -> "Result":
        script = import_module(f"polycorpus.scripts.train_{recipe.script}")
        return script.main(flags) if recipe is family.recipe else script.train(family, recipe, flags)

    return kind, run


def _kind(command: str, description: str, argv: Sequence[str]) -> str:
    parser = argparse.ArgumentParser(
        prog=f"polycorpus {command}",
        usage="%(prog)s KIND PATH [flags]\n       %(prog)s --config run.yaml [flags]",
        description=description,
        epilog=f"For a recipe's flags, see `polycorpus {command} KIND --help`. {_TRAINING_FLAGS}",
        formatter_class=HelpFormatter,
    )
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND", title="kinds of corpus")
    for name in KINDS:
        default = choose_family(name)
        kinds.add_parser(name, help=_recipe(default, name).description if default else None)
    return parser.parse_args(argv).kind


def _family(kind: str, argv: Sequence[str]) -> Family | None:
    """Choose the family of `--model`. An adapter that was saved without our processor has the family of its base."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--model")
    model = parser.parse_known_args(argv)[0].model
    adapter = find_adapter(model) if len(families_of(kind)) > 1 else None
    if adapter and not os.path.isfile(os.path.join(adapter.source, "polycorpus_processor.json")):
        argv = [*argv, f"--model={adapter.base}"]
    return family_of(kind, argv, "--model")[0]


def _recipe(family: Family, kind: str) -> Recipe:
    plain = Recipe("plain", kind, f"Train a model of the family {family.name}.", family.options)
    return family.recipe if isinstance(family.recipe, Recipe) else plain


def _print_help(command: str, recipe: Recipe, kind: str) -> None:
    parser = recipe_parser(recipe, partial(argparse.ArgumentParser, formatter_class=HelpFormatter))
    parser.prog, parser.epilog = f"polycorpus {command} {kind}", _TRAINING_FLAGS
    add_flag(parser, "config", metavar="FILE", help="YAML of any flags, KIND and PATH; the command line wins")
    parser.add_argument("--help-all", action="store_true", help="list the flags of TrainingArguments too (slower)")
    add_flag(parser, "json", action="store_true", help="print the result as one JSON object")
    parser.print_help()
    parser.exit()
