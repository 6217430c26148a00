"""How long each speaker talks."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from datasets import Dataset

from polycorpus.packing import LENGTHS_COLUMN, unpack
from polycorpus.rows.speech import seconds_by_speaker

_COLUMNS = ("speakers", "messages", "duration", "durations", LENGTHS_COLUMN)


def hours_by_speaker(splits: Iterable[Any]) -> dict[str, Any] | None:
    """Return `hours`, the longest first, and whether they are `exact`; or None for streams or unnamed speakers."""
    total: Counter[str] = Counter()
    exact = True
    for rows in splits:
        if not isinstance(rows, Dataset | list):
            return None
        if isinstance(rows, Dataset) and LENGTHS_COLUMN in rows.column_names:
            rows = list(rows.with_format(None).select_columns([name for name in _COLUMNS if name in rows.features]))
        if isinstance(rows, list):
            rows = [each for row in rows for each in unpack(row)]
        seconds, is_exact = seconds_by_speaker(rows)
        total.update(seconds)
        exact &= is_exact
    hours = {name: seconds / 3600 for name, seconds in total.most_common() if seconds}
    return {"hours": hours, "exact": exact} if any(hours) else None
