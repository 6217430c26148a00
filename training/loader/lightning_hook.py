"""The wraps of Lightning's `Trainer` and of Fabric, where each would give a loader a distributed sampler.

`import polycorpus` has them made when Lightning is imported. Other people's loaders go through unchanged.
"""

import functools
import inspect
import warnings
from types import ModuleType
from typing import Any

import datasets

from polycorpus.errors import CorpusWarning


def wrap_trainer(module: ModuleType) -> None:
    """Wrap the method that every loader of Lightning's `Trainer` goes through."""
    prepare = _method(module, "_DataConnector", "_prepare_dataloader", ["dataloader", "shuffle", "mode"])
    if prepare is None:
        return

    @functools.wraps(prepare)
    def wrapped(connector: Any, dataloader: object, shuffle: bool, mode: str) -> object:
        if _is_our_loader(dataloader) or _reads_stream_on_ranks(dataloader, connector.trainer.world_size):
            from polycorpus.training.loader.lightning import served

            ours = served(dataloader, connector.trainer, is_fitted=mode == "train")
            if ours is not None:
                return ours
        return prepare(connector, dataloader, shuffle, mode)

    module._DataConnector._prepare_dataloader = wrapped


def wrap_fabric(module: ModuleType) -> None:
    """Wrap the method that every loader of Fabric goes through."""
    setup = _method(module, "Fabric", "_setup_dataloader", ["dataloader", "use_distributed_sampler"])
    if setup is None:
        return

    @functools.wraps(setup)
    def wrapped(fabric: Any, dataloader: Any, use_distributed_sampler: bool = True, *more: Any, **named: Any) -> Any:
        if use_distributed_sampler and _reads_stream_on_ranks(dataloader, fabric.world_size):
            from polycorpus.training.loader.plain_loaders import shared_among_ranks

            dataloader = shared_among_ranks(dataloader, fabric)
        return setup(fabric, dataloader, use_distributed_sampler, *more, **named)

    module.Fabric._setup_dataloader = wrapped


def _method(module: ModuleType, owner: str, name: str, parameters: list[str]) -> Any:
    """Return the method, or warn and return None if it has changed: importing Lightning must still work."""
    method = getattr(getattr(module, owner, None), name, None)
    if method is not None and list(inspect.signature(method).parameters)[1 : 1 + len(parameters)] == parameters:
        return method
    warnings.warn(
        f"Lightning's {owner}.{name} has changed, so polycorpus cannot resume its loaders exactly, nor notice ranks "
        "that read the same stream. Upgrade polycorpus, or install lightning 2.6.",
        CorpusWarning,
        stacklevel=2,
    )
    return None


def _is_our_loader(loader: object) -> bool:
    return type(loader).__module__ == "polycorpus.training.loader.api"  # without importing that


def _reads_stream_on_ranks(loader: object, world_size: int) -> bool:
    return world_size > 1 and isinstance(getattr(loader, "dataset", None), datasets.IterableDataset)
