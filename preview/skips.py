"""What the build left out, by reason, and what it did not read."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from polycorpus.errors import CorpusError
from polycorpus.preview.splits import Rows
from polycorpus.reports import Skip, report

_LISTED_FILES = 100  # for each reason


@contextmanager
def logged_skips() -> Iterator[dict[Skip, None]]:
    """Collect the skips that a stream logs as it is read, each once. A stream has no report."""
    skips: dict[Skip, None] = {}

    def note(record: logging.LogRecord) -> bool:
        found = [each for each in record.args or () if isinstance(each, Skip)]
        skips.update(dict.fromkeys(found))
        return not found

    logger = logging.getLogger("polycorpus")
    logger.addFilter(note)
    try:
        yield skips
    finally:
        logger.removeFilter(note)


def unused_and_doubts(dataset: Rows) -> dict[str, Any]:
    """Return the report's `unused` and `doubts`. Both are empty if the rows carry no report."""
    try:
        summary = report(dataset)
    except CorpusError:
        return {"unused": {}, "doubts": []}
    return {"unused": summary.unused, "doubts": summary.doubts}


def skips_by_reason(dataset: Rows, logged: Iterable[Skip] | None) -> list[dict[str, Any]] | None:
    """Return the skips by reason, the commonest first: a stream's `logged` ones, or the report's, or else None."""
    if logged is not None:
        skips = list(logged)
        counts = Counter(skip.reason for skip in skips)
    else:
        try:
            summary = report(dataset)
        except CorpusError:
            return None
        skips = summary.skipped
        counts = Counter(summary.reasons)
    files: dict[str, list[dict[str, str]]] = {reason: [] for reason in counts}
    for skip in skips:
        if len(files[skip.reason]) < _LISTED_FILES:
            files[skip.reason].append({"source": skip.source, "detail": skip.detail})
    return [{"reason": reason, "count": count, "files": files[reason]} for reason, count in counts.most_common()]
