"""Stopping a run that would resume on other rows than those of its checkpoint."""

import datasets
import transformers
from accelerate.utils import gather_object

from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.errors import CorpusError
from polycorpus.training.data_fingerprint import data_fingerprint

_FINGERPRINT = "polycorpus_data_fingerprint"  # in a checkpoint's trainer_state.json


def refuse_other_rows(trainer: "transformers.Trainer") -> None:
    """Compare the training rows with those in the trainer's state, and keep their fingerprint there."""
    saved = trainer.state.stateful_callbacks
    arguments = trainer.args
    rows = trainer.train_dataset
    expected = saved.pop(_FINGERPRINT, None)
    if arguments.ignore_data_skip:  # the user does not ask to go on from the same place
        expected = None
    if expected is None and arguments.save_strategy == "no":
        return
    found = None
    if arguments.process_index == 0 and isinstance(rows, datasets.Dataset | datasets.IterableDataset):
        with same_random_numbers():
            found = data_fingerprint({"train": rows})
    found = gather_object([found])[0]  # the first rank's
    saved[_FINGERPRINT] = found
    if expected is not None and found != expected:
        raise CorpusError(
            f"Cannot resume: the training rows differ from those of the checkpoint (their fingerprint is {found}, not "
            f"{expected}). The files, the split, the order or the processor have changed, so rows would be skipped or "
            "repeated. Restore the data, or start a new run from the checkpoint's weights. To keep its optimizer "
            "state and go on with these rows, set ignore_data_skip=True."
        )
