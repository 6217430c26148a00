"""Runs that end the same whether or not they were interrupted."""

import transformers
from torch.utils.data import IterableDataset
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments, set_seed

from polycorpus.collators.base import CorpusCollator
from polycorpus.collators.draws import RunClock
from polycorpus.digest import hash_text
from polycorpus.errors import OptionError

_POSITION = "polycorpus_stream_position"  # in a checkpoint's trainer_state.json


class ExactResume(TrainerCallback):
    """Makes `collator`'s randomness depend only on the run's seed, the epoch and a batch's rows.

    The model's own randomness, such as dropout, then depends only on the seed, the step and the rank. A run resumed
    from a checkpoint ends with the same weights as an unbroken one.

    Args:
        collator: The run's polycorpus collator.
    """

    def __init__(self, collator: CorpusCollator) -> None:
        if not isinstance(collator, CorpusCollator):
            raise OptionError(f"ExactResume takes the run's polycorpus collator, not a {type(collator).__name__}.")
        if collator._clock is None:
            collator._clock = RunClock()
        self._clock = collator._clock

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        position = state.stateful_callbacks.get(_POSITION)
        self._clock.set(args.seed, position["epoch"] if position else int(state.epoch or 0))

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        # Restoring the generators is not enough: starting workers draws from them, and a resumed run starts more.
        set_seed(hash_text(f"{args.seed} {state.global_step} {args.process_index}") % 2**32)

    def on_substep_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        position = state.stateful_callbacks.get(_POSITION)
        if position:
            position["batches"] += 1

    on_step_end = on_substep_end

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        position = state.stateful_callbacks.get(_POSITION)
        if position and not control.should_training_stop:  # a stop comes in the middle of an epoch
            position.update(epoch=position["epoch"] + 1, batches=0)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._clock.stop()


def find_place(trainer: "transformers.Trainer", epoch: int, batches: int) -> tuple[int, int]:
    """Return the epoch to begin in, and its batches to skip. `Trainer` takes a stream to be in its first epoch."""
    saved = trainer.state.stateful_callbacks
    dataset = trainer.train_dataset
    is_stream = isinstance(dataset, IterableDataset) and not hasattr(dataset, "__len__")
    if not (is_stream and any(isinstance(each, ExactResume) for each in trainer.callback_handler.callbacks)):
        saved.pop(_POSITION, None)
        return epoch, batches
    position = saved.setdefault(_POSITION, {"version": 1, "epoch": epoch, "batches": batches})
    if trainer.args.ignore_data_skip:
        position["batches"] = 0
    return position["epoch"], position["batches"]
