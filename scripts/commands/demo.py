"""`polycorpus demo`. It answers `--help` without importing the demos, which need torch."""

from collections.abc import Sequence

from polycorpus.registry import FAMILIES
from polycorpus.scripts.common import command_parser

_DESCRIPTION = "Train tiny models on small made-up corpora, with no network. KIND chooses one of the demos."


def main(argv: Sequence[str] | None = None) -> None:
    recipes = list(dict.fromkeys(family.recipe.name for family in FAMILIES.values() if family.recipe))
    parser = command_parser("demo", _DESCRIPTION, argv)
    parser.usage = "[KIND]"
    if parser.next_word() is not None:
        recipes = [parser.take_word("KIND", dict.fromkeys(recipes, ""))]
    parser.parse()
    from polycorpus.scripts.demos.run import run_demos

    run_demos(recipes)
