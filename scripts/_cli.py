"""The `polycorpus` command."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from polycorpus._errors import CorpusError
from polycorpus._registry import KINDS


def main(argv: Sequence[str] | None = None) -> None:
    recipes = list(dict.fromkeys(kind.recipe for kind in KINDS.values()))
    parser = argparse.ArgumentParser(prog="polycorpus", description="From a folder of files to a running Trainer.")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="train tiny models on small made-up corpora, with no network")
    demo.add_argument("kind", nargs="?", choices=recipes, help="only this kind of corpus")
    train = commands.add_parser("train", help="fine-tune a model; see `polycorpus train KIND --help`")
    train.add_argument("kind", choices=recipes)
    train.add_argument("flags", nargs=argparse.REMAINDER, help="PATH and the recipe's flags")
    given = parser.parse_args(argv)
    if given.command == "demo":
        exit_on_error(import_module("polycorpus.scripts._demo").run_demos, [given.kind] if given.kind else recipes)
    else:
        exit_on_error(import_module(f"polycorpus.scripts.train_{given.kind}").main, given.flags)


def exit_on_error(function: Callable[..., Any], *arguments: Any) -> None:
    """Our own errors say all there is to say, so they end the program without a traceback."""
    try:
        function(*arguments)
    except CorpusError as error:
        sys.exit(f"polycorpus: {error}")
