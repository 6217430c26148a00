"""Callbacks whose metrics go into `Trainer`'s logs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from transformers import TrainerCallback

from polycorpus.errors import CorpusError


class MetricsCallback(TrainerCallback):
    """A callback that adds metrics to a log before the loggers get it.

    The stock `Trainer` tells a callback of a log only after its loggers, so our mixin calls `_add_metrics`. A run
    without the mixin would log nothing, and is stopped.
    """

    _has_mixin = False

    def _add_metrics(self, logs: dict[str, float], model: torch.nn.Module, step: int) -> None:
        """Add to `logs` in place, if metrics are due."""
        raise NotImplementedError

    def on_train_begin(self, *_: object, **__: object) -> None:
        self._require_mixin()

    def on_log(self, *_: object, **__: object) -> None:
        self._require_mixin()

    def _require_mixin(self) -> None:
        if not self._has_mixin:
            raise CorpusError(
                f"{type(self).__name__} cannot log its scores: it was added to a Trainer that was made with nothing "
                "from polycorpus. Give it to the constructor, as Trainer(..., callbacks=[callback]), or use "
                "polycorpus.CorpusTrainer."
            )


@contextmanager
def serving_metrics(callbacks: Iterable[object]) -> Iterator[list[MetricsCallback]]:
    """Yield the `MetricsCallback`s among a run's callbacks, and let them know meanwhile that it has the mixin."""
    served = [callback for callback in callbacks if isinstance(callback, MetricsCallback)]
    newly_served = [callback for callback in served if not callback._has_mixin]
    for callback in newly_served:
        callback._has_mixin = True
    try:
        yield served
    finally:
        for callback in newly_served:
            callback._has_mixin = False
