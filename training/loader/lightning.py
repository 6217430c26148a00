"""Our loaders under Lightning's `Trainer`.

Lightning reads a stream one batch ahead, and begins to read before it has restored its own counters. So the position
is taken from the batches that Lightning has trained on, and a resumed run is positioned in `on_train_start`.
"""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from polycorpus.errors import CorpusError
from polycorpus.training.loader.api import CorpusLoader
from polycorpus.training.loader.plain_loaders import has_model_parallelism, shared_among_ranks
from polycorpus.training.loader.reader import Position, Reader
from polycorpus.training.loader.settings import refuse_model_parallelism

LightningTrainer = Any  # of `lightning` or of `pytorch_lightning`, and neither need be installed


def served(loader: Any, trainer: LightningTrainer, *, is_fitted: bool) -> "LightningLoader | None":
    """Return what Lightning should read in place of `loader`, or None to leave the loader to Lightning."""
    if trainer._accelerator_connector.use_distributed_sampler:
        loader = shared_among_ranks(loader, trainer)
    if not isinstance(loader, CorpusLoader):
        return None
    if is_fitted and loader.dataset.loaded is not None and trainer.ckpt_path is None:
        raise CorpusError(
            "Lightning keeps the loader's position in its own checkpoints. Resume with fit(ckpt_path=...)."
        )
    settings = loader.dataset.settings
    if settings.training is None:
        settings = replace(settings, training=is_fitted)
    if trainer.world_size == 1:  # perhaps one rank of a launch, which tests alone
        settings = replace(settings, distributed=False)
    elif has_model_parallelism(trainer):
        refuse_model_parallelism(settings)
    reader = Reader(settings, settings.ranks())
    return FitLoader(reader, trainer) if is_fitted else LightningLoader(reader)


class LightningLoader:
    """The batches of a loader, as an iterable that Lightning gives no sampler."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.dataset = None if reader.settings.is_stream else reader.settings.rows  # Lightning warns of a stream here
        self.batch_size = reader.settings.batch_size

    def __iter__(self) -> Iterator[Any]:
        return self.reader.batches(Position())

    def __len__(self) -> int:
        return len(self.reader)

    def __bool__(self) -> bool:
        """Return True. Python would otherwise ask for the length, which a stream does not have."""
        return True


class FitLoader(LightningLoader):
    """The training batches. Lightning keeps `state_dict` in its checkpoints."""

    def __init__(self, reader: Reader, trainer: LightningTrainer) -> None:
        super().__init__(reader)
        self._trainer = trainer
        self._epoch = trainer.current_epoch
        self._epochs_behind = 0  # Lightning counts an epoch twice if a run stopped in it and then went on
        self._loaded: Mapping[str, Any] | None = None
        self._resumed: Iterator[Any] | None = None
        _add_callback(trainer)

    def __iter__(self) -> Iterator[Any]:
        if self._loaded is not None:  # `resume` starts the reading again
            return iter(())
        if self._resumed is not None:
            batches, self._resumed = self._resumed, None
            return batches
        self._epoch = self._trainer.current_epoch - self._epochs_behind
        return self.reader.batches(Position(0 if self._trainer.overfit_batches else self._epoch))

    def state_dict(self) -> dict[str, Any]:
        trained = self._trainer.fit_loop.epoch_loop.batch_progress.current.processed
        return self.reader.state(Position(self._epoch, trained))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._loaded = state_dict

    def resume(self, *, begins_epoch: bool, has_finished_epoch: bool) -> None:
        """Choose the batches of the first pass after a checkpoint.

        Args:
            begins_epoch: Whether Lightning goes on with the next epoch, and not with the saved one.
            has_finished_epoch: Whether the saved epoch has no batch left.
        """
        state, self._loaded = self._loaded, None
        if state is None:  # the checkpoint was made with another loader
            return
        self._epoch = Position.of(state).epoch
        if begins_epoch:
            self._epoch += 1
        elif has_finished_epoch:
            self._resumed = iter(())
        else:
            self._resumed = self.reader.batches(self.reader.resumed(state))
        self._epochs_behind = self._trainer.current_epoch - self._epoch


def _add_callback(trainer: LightningTrainer) -> None:
    if any(getattr(callback, "on_train_start", None) is _resume for callback in trainer.callbacks):
        return
    package = type(trainer.fit_loop).__module__.partition(".loops.")[0]
    trainer.callbacks.append(sys.modules[package].callbacks.LambdaCallback(on_train_start=_resume))


def _resume(trainer: LightningTrainer, module: object) -> None:
    """Put our loaders where the checkpoint was made, now that Lightning has restored its counters."""
    loop = trainer.fit_loop
    loaders = [loader for loader in loop._combined_loader.flattened if isinstance(loader, FitLoader)]
    if not (loop.is_resuming and loaders):
        return
    # Lightning has not loaded these if the epoch had ended, or if `estimated_stepping_batches` made the loaders early.
    loop._combined_loader._load_state_dicts(loop._combined_loader_states_to_load)
    loop._combined_loader_states_to_load = []
    progress = loop.epoch_loop.batch_progress
    has_finished_epoch = progress.is_last_batch and progress.current.processed == progress.current.ready
    was_saved_on_last_batch = has_finished_epoch and loop.epoch_loop.restarted_on_train_batch_end
    for loader in loaders:
        loader.resume(
            begins_epoch=was_saved_on_last_batch or not loop.restarting, has_finished_epoch=has_finished_epoch
        )
    if was_saved_on_last_batch and progress.current.processed < trainer.num_training_batches:
        # Lightning begins the next epoch of a stream without counting its batches from 0 again.
        progress.increment_completed()
        progress.reset_on_run()
        loop.epoch_loop.reset_restart_stage()
    iter(loop._data_fetcher)
