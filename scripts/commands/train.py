"""`polycorpus train`."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from polycorpus.scripts.common import command_parser
from polycorpus.scripts.run_flags import choose_recipe, parse_run, recipe_of, take_recipe_kind

if TYPE_CHECKING:
    from polycorpus.recipes.base import Result

_DESCRIPTION = "Fine-tune a model with the stock Trainer, and save it with its processor and a sample."


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_parser("train", _DESCRIPTION, argv)
    kind = take_recipe_kind(parser)
    family, spec = choose_recipe(parser, kind)
    parser.description = spec.description
    run = parse_run(parser, family, spec)
    as_json = parser.value("json", False)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        result = recipe_of(run).execute()
    if as_json and os.environ.get("RANK", "0") == "0":
        print(json.dumps(_summary(kind, result)))


def _summary(kind: str, result: "Result") -> dict[str, Any]:
    summary: dict[str, Any] = {"kind": kind, "output_dir": str(result.output_dir)}
    if result.report:
        summary |= {"rows": result.report.kept, "skips": result.report.reasons}
    figures = json.dumps({"losses": result.losses, "metrics": result.metrics})
    return summary | json.loads(figures, parse_constant=lambda _: None)  # JSON has no NaN, which a run may log
