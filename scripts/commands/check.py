"""Set a run up as `polycorpus train` does, try a few real batches on its model, and list each problem with its cure."""

import json
import sys
from collections.abc import Sequence

from polycorpus.scripts.commands.train import set_up


def main(argv: Sequence[str]) -> None:
    run = set_up("check", __doc__, argv)
    from polycorpus.checks.check import check
    from polycorpus.checks.problems import as_json
    from polycorpus.training.ranks.sharded import computing_as

    with computing_as(run.arguments):
        found = check(run.model, run.collator, run.data)
    print(json.dumps(as_json(found)) if "--json" in argv else found)
    if found.problems:
        sys.exit(1)
