"""Finding the same content in two splits."""

import time
from collections.abc import Callable, Sequence
from itertools import islice

from polycorpus.preview.findings import Findings
from polycorpus.preview.splits import Split, in_turns
from polycorpus.preview.views.base import View

MAX_ROWS = 500_000  # each takes about 300 bytes


def find_duplicates(
    splits: Sequence[Split], view: View, findings: Findings, seconds: float, side: Callable[[str], object] = str
) -> tuple[int, bool]:
    """Add duplicates to `findings`, and return how many rows were compared and whether those were all.

    In a single dataset, the rows' own `split` column tells the splits apart. Splits on the same `side` may
    share content.
    """
    deadline = time.monotonic() + seconds
    compared = 0
    first_seen: dict[str, tuple[str, str]] = {}
    scans = in_turns([split.scan(("id", "split", *view.content_columns)) for split in splits])
    for number, row in islice(scans, MAX_ROWS):
        split = splits[number].name if len(splits) > 1 else str(row.get("split"))
        name = str(row.get("id") or "a row with no id")
        earlier = [first_seen.setdefault(key, (split, name)) for key in view.fingerprints(row)]
        for other_split, other_name in earlier:
            if side(other_split) != side(split):
                findings.add("duplicates", split, name, f"the same as {other_name} in {other_split}")
                break
        compared += 1
        if time.monotonic() > deadline:
            break
    return compared, next(scans, None) is None
