"""A torch `DataLoader` of one of our streams under Lightning, which would give every rank all of its rows."""

from typing import Any

import datasets
from torch.utils.data import DataLoader

from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.errors import CorpusError
from polycorpus.training.checks import some_rows
from polycorpus.training.data_fingerprint import row_fingerprint
from polycorpus.training.loader.api import dataloader
from polycorpus.training.loader.settings import WORKER_SETTINGS
from polycorpus.training.ownership import is_ours
from polycorpus.training.ranks.group import Ranks
from polycorpus.training.ranks.stream_loader import is_split_by_user

_ON_PURPOSE = "If every rank is meant to read all the rows, give Lightning use_distributed_sampler=False."
_KEEP_EVERY_ROW = (  # the steps of a stream, as `datasets` names them
    *("BufferShuffledExamplesIterable", "InterleavedShardsExamplesIterable", "MappedExamplesIterable"),
    *("FormattedExamplesIterable", "RebatchedArrowExamplesIterable", "SelectColumnsIterable"),
)


def shared_among_ranks(loader: Any, runner: Any) -> Any:
    """Return our loader in place of one that gives every rank the same rows of our stream, and any other as it is.

    Args:
        loader: Every rank must pass its own.
        runner: Lightning's `Trainer`, or a `Fabric`.
    """
    stream = loader.dataset
    if not (isinstance(loader, DataLoader) and isinstance(stream, datasets.IterableDataset)):
        return loader
    if is_split_by_user(stream) or not is_ours(stream, loader.collate_fn) or has_model_parallelism(runner):
        return loader
    with same_random_numbers():
        first_rows = [row_fingerprint(row) for row in some_rows(stream)]  # ids may repeat in the ranks' own folders
    contents = _contents_if_shuffled_without_seed(stream)
    everyone = Ranks(runner.global_rank, runner.world_size).gather([(first_rows, contents)])
    if contents is not None and all(other == contents for _, other in everyone):
        raise CorpusError(
            "Lightning does not share a stream among ranks, and each has shuffled this one in its own way, so each "
            "would train on every row. Give `shuffle` a seed, or leave shuffling to polycorpus.dataloader. "
            f"{_ON_PURPOSE}"
        )
    if any(other != first_rows for other, _ in everyone):  # the user has given each rank its own rows, or its own seed
        return loader
    if type(loader) is not DataLoader or loader.batch_size is None:
        raise CorpusError(
            f"Lightning does not share a stream among ranks, so this {type(loader).__name__} would give every rank "
            f"the same rows. Use polycorpus.dataloader(rows, collator, batch_size). {_ON_PURPOSE}"
        )
    options = {name: getattr(loader, name) for name in ("drop_last", *WORKER_SETTINGS)}
    return dataloader(stream, loader.collate_fn, loader.batch_size, shuffle=False, **options)


def has_model_parallelism(runner: Any) -> bool:
    """Return whether the strategy has several ranks work on one batch."""
    sampling = getattr(runner.strategy, "distributed_sampler_kwargs", None) or {}
    return sampling.get("num_replicas", runner.world_size) != runner.world_size


def _contents_if_shuffled_without_seed(stream: datasets.IterableDataset) -> str | None:
    """Return what tells the stream's rows from others, if it has had `shuffle()` and nothing that selects rows."""
    step = getattr(stream, "_ex_iterable", None)
    lacks_seed = False
    while step is not None and type(step).__name__ in _KEEP_EVERY_ROW:
        if hasattr(step, "generator"):
            entropy = step.generator.bit_generator.seed_seq.entropy
            lacks_seed |= isinstance(entropy, int) and entropy >= 2**64  # NumPy draws 128 bits for a missing seed
        step = step.ex_iterable
    if lacks_seed and step is not None and hasattr(step, "contents"):
        return step.contents()
    return None
