"""Counting how often a build opens each input file."""

import os
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

from polycorpus.builders.corpus import file as file_module
from polycorpus.builders.engine import replay


@contextmanager
def counting_opens(*, large=False):
    """Yield a `Counter` of the input files opened in this process, by their base names.

    Args:
        large: Treat every text file as too large to keep in memory but for its start, so that each pass over its
            records is an open. The manifest must then be over 64 KiB, which is the least that is read. No scan's
            records are kept either.
    """
    opens, stock = Counter(), file_module.open_stored

    def counted(location, storage):
        opens[os.path.basename(location)] += 1
        return stock(location, storage)

    whole, start = (0, 1) if large else (file_module.WHOLE_BYTES, file_module.START_BYTES)
    with (
        patch.multiple(file_module, open_stored=counted, WHOLE_BYTES=whole, START_BYTES=start),
        patch.object(replay, "KEPT_BYTES", 0 if large else replay.KEPT_BYTES),
    ):
        yield opens
