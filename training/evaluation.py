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
class _Evaluating:
    """Marks the rows as they are collated, which takes no pass over them and goes with them to the workers."""

    collate: Callable[[Any], Any]
    is_ours: bool  # another collator may trip over a column that the rows did not have

    def __call__(self, rows: Sequence[Any]) -> Any:
        marked = (isinstance(row, Mapping) and (self.is_ours or "split" in row) for row in rows)
        return self.collate(
            [{**row, "split": "validation"} if mark else row for row, mark in zip(rows, marked, strict=True)]
        )


@contextmanager
def evaluating_rows(trainer: "transformers.Trainer", rows: Any) -> Iterator[None]:
    """Around the making of a loader for evaluation."""
    refuse_data_parallel(trainer)
    refuse_other_classes(trainer, rows)
    keep_towers_in_root(trainer)
    if not is_sharded(trainer):  # a sharded model cannot run before `Trainer` has prepared it
        check_packing(trainer, rows)
    collate = trainer.data_collator
    trainer.data_collator = _Evaluating(collate, bool(collators_in(collate)))
    try:
        yield
    finally:
        trainer.data_collator = collate
