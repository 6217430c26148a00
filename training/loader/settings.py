"""What a loader was asked for, and the defaults that follow from its rows and its process."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed
from torch.utils.data import IterableDataset

from polycorpus.arguments import check_whole
from polycorpus.errors import CorpusError, OptionError
from polycorpus.evaluation import is_held_out
from polycorpus.packing import unpack
from polycorpus.training.checks import some_rows
from polycorpus.training.ranks.group import Ranks

WORKER_SETTINGS = (
    *("num_workers", "pin_memory", "persistent_workers", "prefetch_factor"),
    *("multiprocessing_context", "timeout", "worker_init_fn"),
)
READ_ALONE = "If this process is to read all of its rows by itself, pass distributed=False."


@dataclass(frozen=True, eq=False)
class LoaderSettings:
    """The arguments of `dataloader`."""

    rows: Any
    collator: Callable[[Any], Any]
    batch_size: int
    training: bool | None
    shuffle: bool | None
    seed: int
    drop_last: bool
    group_by_length: bool
    shuffle_buffer: int | None
    model: torch.nn.Module | None
    distributed: bool
    group: "torch.distributed.ProcessGroup | None"
    ignore_data_skip: bool
    workers: Mapping[str, Any]

    def __post_init__(self) -> None:
        if isinstance(self.rows, Mapping):
            raise OptionError(f"dataloader takes one split, but got a dict of {list(self.rows)}. Pass one of them.")
        has_rows = self.is_stream or (hasattr(self.rows, "__len__") and hasattr(self.rows, "__getitem__"))
        if isinstance(self.rows, str | bytes) or not has_rows:
            raise OptionError(f"dataloader takes a Dataset, a stream or a list, not a {type(self.rows).__name__}.")
        if not callable(self.collator) or isinstance(self.collator, type):
            raise OptionError(f"collator must be a collator object or a function, not {self.collator!r}.")
        if not isinstance(self.model, torch.nn.Module | None):
            raise OptionError(f"model takes the loaded model, not a {type(self.model).__name__}.")
        check_whole("batch_size", self.batch_size)
        check_whole("seed", self.seed, least=0, most=2**62)
        check_whole("shuffle_buffer", self.shuffle_buffer, optional=True)
        check_whole("num_workers", self.workers["num_workers"], least=0)
        unknown = [name for name in self.workers if name not in WORKER_SETTINGS]
        if unknown:
            raise OptionError(
                f"dataloader has no {unknown[0]}. Of DataLoader's, it takes {', '.join(WORKER_SETTINGS)}."
            )
        if self.group_by_length and (self.shuffle is False or self.is_stream or not self._has_lengths()):
            raise OptionError("group_by_length shuffles a Dataset by its `length` column, which processed rows have.")

    def _has_lengths(self) -> bool:
        return "length" in getattr(self.rows, "column_names", ())

    @property
    def is_stream(self) -> bool:
        return isinstance(self.rows, IterableDataset)

    def is_training(self) -> bool:
        """Return `training`, which by default is True unless the rows are of a validation or test split."""
        if self.training is not None:
            return self.training
        if self.is_stream or not len(self.rows):
            return not is_held_out(getattr(self.rows, "split", None))
        sample = some_rows(self.rows)
        return not all(isinstance(row, Mapping) and is_held_out(unpack(row)[0].get("split")) for row in sample)

    def ranks(self) -> Ranks:
        """Return the ranks that share the rows. Until the process group exists, the launcher's variables tell."""
        if not self.distributed:
            return Ranks()
        if _has_process_group():
            return Ranks(distributed.get_rank(self.group), distributed.get_world_size(self.group), self.group)
        return Ranks(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))


def require_process_group(ranks: Ranks) -> None:
    """Refuse to read as one of several ranks that have not joined, and so would each train a model of their own."""
    if ranks.size > 1 and not _has_process_group():
        raise CorpusError(
            f"WORLD_SIZE is {ranks.size}, but there is no process group. Before you read the loader, call "
            "torch.distributed.init_process_group, or make the Accelerator (without a GPU, with cpu=True). "
            f"{READ_ALONE}"
        )


def refuse_model_parallelism(settings: LoaderSettings) -> None:
    """Refuse to deal rows to all ranks in a run where several ranks work on each batch."""
    if settings.distributed and settings.group is None:
        raise CorpusError(
            "With tensor or context parallelism, several ranks need the same batch. "
            "Give dataloader the process group of the data-parallel ranks, as group=."
        )


def _has_process_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()
