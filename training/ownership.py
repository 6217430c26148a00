"""Telling our runs from others, and saying which feature a change upstream has taken away."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import datasets
import torch

from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import CorpusError
from polycorpus.protocol import STAMP_COLUMN

if TYPE_CHECKING:
    from transformers import Trainer
else:
    Trainer = object


class TrainerMixin(Trainer):
    """The base of our mixins for `Trainer`, which leave a run alone if nothing in it is ours."""

    _chosen = True  # False where the wrap of `Trainer.__init__` gave it, perhaps to a run that has nothing of ours

    def _is_ours(self, dataset: object = None) -> bool:
        rows = self.train_dataset if dataset is None else dataset
        return self._chosen or is_ours(rows, self.data_collator, self.model, self.callback_handler.callbacks)


def is_ours(*parts: object) -> bool:
    """Whether any of a run's rows, collator, model or callbacks come from polycorpus."""
    return any(map(_is_ours, parts))


def _is_ours(part: object) -> bool:
    if isinstance(part, datasets.Dataset | datasets.IterableDataset):
        is_processed = {"id", "source", "split", STAMP_COLUMN} <= set(part.column_names or ())
        return is_processed or (part.info.dataset_name or "").startswith("polycorpus_")
    if isinstance(part, dict | list):  # sets by name, or callbacks; not the cells of a list of rows
        members = part.values() if isinstance(part, dict) else part
        return is_ours(*(each for each in islice(members, 100) if not isinstance(each, dict | list)))
    inside = outer_modules(part) if isinstance(part, torch.nn.Module) else [part, *collators_in(part)]
    return any(str(base.__module__).startswith("polycorpus.") for each in inside for base in type(each).__mro__)


def outer_modules(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The model may be inside the wrappers of PEFT and of `torch.compile`."""
    return islice(model.modules(), 4)


def is_compiled(trainer: Any) -> bool:
    return trainer.args.torch_compile or any(map(_is_compiled, outer_modules(trainer.model)))


def _is_compiled(module: torch.nn.Module) -> bool:
    calls = (inspect.unwrap(module.forward, stop=_is_dynamo), getattr(module, "_compiled_call_impl", None))
    return any(map(_is_dynamo, calls))


def _is_dynamo(call: object) -> bool:
    return hasattr(call, "_torchdynamo_orig_callable")


@contextmanager
def needing(feature: str) -> Iterator[None]:
    """Around the use of a private name of transformers or accelerate."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        cure = "Upgrade polycorpus, or install transformers 5.27 and accelerate 1.16."
        raise CorpusError(f"{feature} relies on a name that has moved ({error}). {cure}") from error
