"""`polycorpus check`."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from polycorpus.scripts.common import command_parser
from polycorpus.scripts.run_flags import choose_recipe, parse_run, recipe_of, take_recipe_kind

if TYPE_CHECKING:
    from polycorpus.collators.base import CorpusCollator
    from polycorpus.recipes.run import Run

_DESCRIPTION = (
    "Set a run up as `polycorpus train` does, try a few real batches on its model, and list each problem with its fix."
)


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_parser("check", _DESCRIPTION, argv)
    kind = take_recipe_kind(parser)
    run = parse_run(parser, *choose_recipe(parser, kind), will_train=False)
    from polycorpus.checks.check import check
    from polycorpus.checks.problems import as_json
    from polycorpus.training.ranks.sharded import computing_as

    model, collator, rows = set_up(run)
    with computing_as(run.arguments):
        found = check(model, collator, rows)
    print(json.dumps(as_json(found)) if parser.value("json") else found)
    if found.problems:
        sys.exit(1)


def set_up(run: "Run") -> tuple[Any, "CorpusCollator", Any]:
    """Return the model, the collator and the rows that `polycorpus train` would train."""
    with redirect_stdout(sys.stderr):
        setup = recipe_of(run).dry_run()
    rows = setup.splits["train"] if run.options.streaming else setup.splits  # a held-out row may end a long stream
    return setup.model, setup.collator, rows
