"""The check that a recipe runs before its first step."""

import sys
import warnings
from typing import Any

from accelerate.utils import gather_object
from transformers import Trainer

from polycorpus.checks.check import examine
from polycorpus.checks.problems import describe_error
from polycorpus.errors import CorpusError, CorpusWarning
from polycorpus.training.ranks.sharded import computing_as, is_sharded

_RUINS_ANY_RUN = {"sees_labels", "label_shift", "labels_disagree_with_generation", "frozen_new_tokens"}
_RUINS_A_STEP = {"ids_beyond_embedding", "loss_not_finite"}  # which a short run may never come to


def check_first(trainer: Trainer, collator: Any, data: Any, *, is_stream: bool) -> None:
    """Check the run. Each rank does so by itself, so none waits long for another; then all stop or go on together."""
    arguments = trainer.args
    rows = data["train"] if is_stream else data  # a stream may have to be read to its end for a held-out row
    try:
        with computing_as(arguments):
            problems = examine(trainer.model, collator, rows, will_be_sharded=is_sharded(trainer)).problems
    except Exception as error:  # whether the run can go on is then for training to show
        warnings.warn(
            f"The check before training could not be run ({describe_error(error)}).", CorpusWarning, stacklevel=2
        )
        problems = None
    if arguments.max_steps > 0:
        step = arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
        sees_all = not is_stream and arguments.max_steps * step >= len(trainer.train_dataset)
    else:
        sees_all = arguments.num_train_epochs >= 1
    stopping = _RUINS_ANY_RUN | (_RUINS_A_STEP if sees_all else set())
    grave = gather_object([str(each) for each in problems or () if each.code in stopping])
    if grave:
        raise CorpusError(f"{' '.join(dict.fromkeys(grave))} To train all the same, give --no-check.")
    if arguments.process_index == 0:
        for each in problems or ():
            warnings.warn(str(each), CorpusWarning, stacklevel=2)
        if problems == []:
            unrun = " It ran no sharded model: `polycorpus check` runs it whole." if is_sharded(trainer) else ""
            print(f"The check before training found no problem.{unrun}", file=sys.stderr)
