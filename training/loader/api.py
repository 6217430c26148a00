"""`dataloader`, and the position in the epochs that a loop of the user's own has reached."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import wrapt
from accelerate import Accelerator
from torch.utils.data import DataLoader, IterableDataset

from polycorpus.arguments import check_whole
from polycorpus.training.loader.accelerated import Accelerated
from polycorpus.training.loader.reader import Position, Reader
from polycorpus.training.loader.settings import LoaderSettings
from polycorpus.training.ranks.stream_loader import unchanged


def dataloader(
    rows: Any,
    collator: Callable[[Any], Any],
    batch_size: int,
    *,
    training: bool | None = None,
    shuffle: bool | None = None,
    seed: int = 42,
    num_workers: int = 0,
    drop_last: bool = False,
    group_by_length: bool = False,
    shuffle_buffer: int | None = None,
    model: torch.nn.Module | None = None,
    distributed: bool = True,
    group: "torch.distributed.ProcessGroup | None" = None,
    ignore_data_skip: bool = False,
    **worker_settings: Any,
) -> "CorpusLoader":
    """Return a `DataLoader` that gives each row to one rank once an epoch, and can resume at any batch.

    It works in plain PyTorch, accelerate and Lightning, and may be made before the process group exists.

    Args:
        rows: A `Dataset`, a stream, a mix, packs or a list. Every rank passes all of them.
        collator: Makes a batch. The masks and crops of ours depend only on the seed, the epoch and the batch's rows.
        batch_size: The most rows, or packs, in one rank's batch.
        training: False collates for evaluation and leaves no row out. By default it is False for a validation or test
            split, and for what Lightning evaluates or predicts.
        shuffle: Whether each epoch has a new order. By default, training rows are shuffled.
        seed: For the order and for the collator. It must be the same on every rank.
        num_workers: The processes that make one rank's batches.
        drop_last: Leave out the rows that do not fill a batch on every rank, in place of making smaller batches.
        group_by_length: Batch rows of like length together. A stream cannot be grouped.
        shuffle_buffer: The rows that a stream is shuffled among. By default 1,000, or 10,000 of DNA, if they fit.
        model: The model to check the collator against, and to try packing on, before the first batch.
        distributed: False gives this process all of `rows`, whatever other ranks there are.
        group: The process group whose ranks share the rows, if not all of them do.
        ignore_data_skip: Resume at the start of the saved epoch, even if the rows or these arguments have changed.
        **worker_settings: `DataLoader`'s `pin_memory`, `persistent_workers`, `prefetch_factor`,
            `multiprocessing_context`, `timeout` and `worker_init_fn`.

    Returns:
        A `DataLoader` that also has `epoch`, `set_epoch`, `state_dict` and `load_state_dict`.
    """
    settings = LoaderSettings(
        rows=rows,
        collator=collator,
        batch_size=batch_size,
        training=training,
        shuffle=shuffle,
        seed=seed,
        drop_last=drop_last,
        group_by_length=group_by_length,
        shuffle_buffer=shuffle_buffer,
        model=model,
        distributed=distributed,
        group=group,
        ignore_data_skip=ignore_data_skip,
        workers={"num_workers": num_workers, **worker_settings},
    )
    return CorpusLoader(Epochs(settings), batch_size=None, collate_fn=unchanged)


class Epochs(IterableDataset):
    """Yields one epoch's batches each time it is read.

    The work is in a dataset, so that it stays right when a library makes a new loader around that dataset.
    """

    def __init__(self, settings: LoaderSettings) -> None:
        self.settings = settings
        self.position = Position()
        self.loaded: Mapping[str, Any] | None = None  # a state that the next pass goes on from
        self.accelerated: Accelerated | None = None
        self._reader: Reader | None = None

    def reader(self) -> Reader:
        """Return the reader for the ranks that there are now."""
        ranks = self.settings.ranks()
        if self._reader is None or self._reader.ranks != ranks:
            settings = self.settings if self.accelerated is None else self.accelerated.adjusted(self.settings)
            self._reader = Reader(settings, ranks)
        return self._reader

    def prepare(self, accelerated: Accelerated) -> None:
        """Serve an accelerator's loop from now on."""
        self.accelerated = accelerated
        self._reader = None

    def __iter__(self) -> Iterator[Any]:
        reader = self.reader()
        if self.loaded is not None:
            self.position = reader.resumed(self.loaded)
            self.loaded = None
        elif self.position.batches:  # the last pass was broken off
            self.position = Position(self.position.epoch + 1)
        epoch, first = self.position
        batches = reader.batches(self.position)
        if self.accelerated is not None:
            batches = self.accelerated.batches(batches, reader)
        for count, batch in enumerate(batches, first + 1):
            self.position = Position(epoch, count)
            yield batch
        self.position = Position(epoch + 1)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the reader: its workers, and its clock in shared memory, belong to one rank."""
        return {**vars(self), "_reader": None}


class CorpusLoader(DataLoader):
    """What `dataloader` returns. Each pass over it is the next epoch."""

    dataset: Epochs

    _is_accelerate_prepared = True  # so `prepare` only notes the loader, and returns it

    def __iter__(self) -> Any:
        return iter(self.dataset)

    def __len__(self) -> int:
        return len(self.dataset.reader())

    def __bool__(self) -> bool:
        """Return True. Python would otherwise ask for the length, which a stream does not have."""
        return True

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether accelerate's `save_state` includes the loader. An evaluation is begun again, and not resumed."""
        return self.dataset.reader().is_training

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next one."""
        return self.dataset.position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, from its start. If a loaded state is in that epoch, the pass resumes there."""
        check_whole("epoch", epoch, least=0)
        if self.dataset.loaded is None or epoch != self.epoch:
            self.dataset.position = Position(int(epoch))
            self.dataset.loaded = None

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was handed out. It is the same on every rank."""
        if self.dataset.loaded is not None:
            return dict(self.dataset.loaded)
        return self.dataset.reader().state(self.dataset.position)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass go on where the state was saved. Call it on every rank."""
        self.dataset.position = Position.of(state_dict)
        self.dataset.loaded = dict(state_dict)


@wrapt.patch_function_wrapper(Accelerator, "prepare_data_loader")
def _note_accelerator(prepare: Callable[..., Any], accelerator: Accelerator, given: tuple, named: dict) -> Any:
    """Tell a loader of ours which accelerator has prepared it."""
    loader = prepare(*given, **named)
    if isinstance(loader, CorpusLoader):
        device_placement = given[1] if len(given) > 1 else named.get("device_placement")
        loader.dataset.prepare(Accelerated(accelerator, device_placement))
    return loader
