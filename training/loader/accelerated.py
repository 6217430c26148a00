"""What `accelerator.prepare` adds to a loader, without sharing its rows among the ranks a second time."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import recursively_apply, send_to_device

from polycorpus.errors import OptionError
from polycorpus.training.loader.reader import Reader
from polycorpus.training.loader.settings import LoaderSettings, refuse_model_parallelism
from polycorpus.training.ranks.group import Ranks

_END = object()


class Accelerated(DataLoaderStateMixin):
    """Moves batches to the device, and tells `accelerator.accumulate` which batch is an epoch's last."""

    def __init__(self, accelerator: Accelerator, device_placement: bool | None) -> None:
        self._accelerator = accelerator
        self._moves = accelerator.device_placement if device_placement is None else device_placement
        self.gradient_state = accelerator.gradient_state

    def adjusted(self, settings: LoaderSettings) -> LoaderSettings:
        """Return the settings as the accelerator's own options read them."""
        if getattr(self._accelerator.parallelism_config, "non_data_parallel_size", 1) > 1:
            refuse_model_parallelism(settings)
        if not self._accelerator.split_batches:
            return settings
        ranks = settings.ranks().size
        if settings.batch_size % ranks:
            raise OptionError(f"With split_batches, batch_size={settings.batch_size} must be a multiple of {ranks}.")
        return replace(settings, batch_size=settings.batch_size // ranks)

    def batches(self, batches: Iterator[Any], reader: Reader) -> Iterator[Any]:
        """Yield the batches, reading one ahead."""
        self.begin()
        self.remainder = 0  # `gather_for_metrics` has no repeated rows to drop
        try:
            with self._gathering_unequal_batches(reader.ranks) if reader.ranks.size > 1 else nullcontext():
                batch = next(batches, _END)
                while batch is not _END:
                    if self._moves:
                        batch = send_to_device(batch, self._accelerator.device, self._accelerator.non_blocking)
                    following = next(batches, _END)
                    self.end_of_dataloader = following is _END
                    yield batch
                    batch = following
        finally:
            self.end()

    @contextmanager
    def _gathering_unequal_batches(self, ranks: Ranks) -> Iterator[None]:
        """Let `accelerator.gather` join tensors with unequal numbers of rows, as the last batches have."""
        attributes = vars(self._accelerator)
        if "gather" in attributes or ranks.group is not None:  # an outer loop's loader has seen to it
            yield
            return
        attributes["gather"] = partial(recursively_apply, self._gather_rows, error_on_other_type=True)
        try:
            yield
        finally:
            del attributes["gather"]

    def _gather_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        gather = partial(type(self._accelerator).gather, self._accelerator)
        if not tensor.ndim:
            return gather(tensor)
        counts = gather(torch.tensor(len(tensor), device=tensor.device)).tolist()
        padding = tensor.new_zeros((max(counts) - len(tensor), *tensor.shape[1:]))
        padded = gather(torch.cat([tensor, padding])).chunk(len(counts))
        return torch.cat([rows[:count] for rows, count in zip(padded, counts, strict=True)])
