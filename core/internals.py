"""Saying so when a private name of `datasets` has moved."""

from typing import Any

import datasets

from polycorpus.errors import CorpusError


def require(owner: Any, *names: str) -> None:
    """Refuse to go on without these private names of `datasets`."""
    missing = [name for name in names if not hasattr(owner, name)]
    if missing:
        raise moved(", ".join(missing))


def moved(what: str) -> CorpusError:
    fix = "Upgrade polycorpus, or install datasets 5.2."
    return CorpusError(f"datasets {datasets.__version__} no longer has {what}, which polycorpus relies on. {fix}")
