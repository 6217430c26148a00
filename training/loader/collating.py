"""Making a collator's randomness depend on a loader's seed and epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from polycorpus.collators.base import CorpusCollator
from polycorpus.collators.draws import RunClock
from polycorpus.collators.wrappers import collators_in


@dataclass
class SeededCollator:
    """Lends its clock to our collators for each call alone, so that several loaders can share one collator."""

    collate: Callable[[Any], Any]
    clock: RunClock

    def __call__(self, rows: Sequence[Any]) -> Any:
        own_clocks = [collator._clock for collator in self._collators]
        for collator in self._collators:
            collator._clock = self.clock
        try:
            return self.collate(rows)
        finally:
            for collator, clock in zip(self._collators, own_clocks, strict=True):
                collator._clock = clock

    @cached_property
    def _collators(self) -> list[CorpusCollator]:
        return collators_in(self.collate)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the collators: in a spawned worker, a user's function may refer to others."""
        return {"collate": self.collate, "clock": self.clock}
