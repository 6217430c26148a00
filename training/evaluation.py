"""Whatever `Trainer` evaluates gets no augmentation, whatever its `split` column says."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import transformers

from polycorpus.collators.wrappers import collators_in
from polycorpus.training.checks import check_packing, refuse_data_parallel, refuse_other_classes
from polycorpus.training.ranks.sharded import is_sharded, keep_towers_in_root


@dataclass
class Evaluating:
    """Marks the rows as they are collated, which takes no pass over them and goes with them to the workers."""

    collate: Callable[[Any], Any]
    is_ours: bool  # another collator may trip over a column that the rows did not have

    def __call__(self, rows: Sequence[Any]) -> Any:
        return self.collate([self._marked(row) for row in rows])

    def _marked(self, row: object) -> object:
        if isinstance(row, Mapping) and (self.is_ours or "split" in row):
            return {**row, "split": "validation"}
        return row


@contextmanager
def evaluating_rows(trainer: "transformers.Trainer", rows: object) -> Iterator[None]:
    """Check the rows, and make the loader that is built inside collate them for evaluation."""
    refuse_data_parallel(trainer)
    refuse_other_classes(trainer, rows)
    keep_towers_in_root(trainer)
    if not is_sharded(trainer):  # a sharded model cannot run before `Trainer` has prepared it
        check_packing(trainer, rows)
    collate = trainer.data_collator
    trainer.data_collator = Evaluating(collate, bool(collators_in(collate)))
    try:
        yield
    finally:
        trainer.data_collator = collate
