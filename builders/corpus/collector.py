"""Pausing Python's garbage collector while a corpus is listed."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that keeps an object for each file, and leaves few cycles.

    So many new objects set off full collections, each of which walks all of torch and transformers. For a folder of
    clips with a .txt each, they would take a third of the time to the first row.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
