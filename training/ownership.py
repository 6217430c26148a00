"""Telling our runs from others, and saying which feature a change upstream has taken away."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING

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

    # False where the wrap of `Trainer.__init__` gave the mixin. Perhaps only one evaluation set of that run is ours.
    _was_requested = True

    def _is_ours(self, dataset: object = None) -> bool:
        """Return whether the mixin should act on `dataset`, which by default is the training rows."""
        if self._was_requested:
            return True
        rows = self.train_dataset if dataset is None else dataset
        return is_ours(rows, self.data_collator, self.model, self.callback_handler.callbacks)


def is_ours(*parts: object) -> bool:
    """Return whether any of a run's rows, collator, model or callbacks come from polycorpus."""
    return any(map(_is_ours, parts))


def _is_ours(part: object) -> bool:
    if isinstance(part, datasets.Dataset | datasets.IterableDataset):
        is_processed = {"id", "source", "split", STAMP_COLUMN} <= set(part.column_names or ())
        return is_processed or (part.info.dataset_name or "").startswith("polycorpus_")
    if isinstance(part, dict | list):  # sets by name, or callbacks; not the cells of a list of rows
        members = part.values() if isinstance(part, dict) else part
        return any(_is_ours(member) for member in islice(members, 100) if not isinstance(member, dict | list))
    if isinstance(part, torch.nn.Module):
        return any(map(_has_our_class, outer_modules(part)))
    return _has_our_class(part) or bool(collators_in(part))


def _has_our_class(instance: object) -> bool:
    return any(str(base.__module__).startswith("polycorpus.") for base in type(instance).__mro__)


def outer_modules(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Return the model's first few modules, which reach inside the wrappers of PEFT and of `torch.compile`."""
    return islice(model.modules(), 4)


def is_compiled(trainer: Trainer) -> bool:
    """Return whether the run's model goes through `torch.compile`."""
    return trainer.args.torch_compile or any(map(_is_compiled, outer_modules(trainer.model)))


def _is_compiled(module: torch.nn.Module) -> bool:
    calls = (inspect.unwrap(module.forward, stop=_is_dynamo), getattr(module, "_compiled_call_impl", None))
    return any(map(_is_dynamo, calls))


def _is_dynamo(call: object) -> bool:
    return hasattr(call, "_torchdynamo_orig_callable")


@contextmanager
def needing(feature: str) -> Iterator[None]:
    """Turn the failure of a private name of transformers or accelerate into an error that names `feature`."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        fix = "Upgrade polycorpus, or install transformers 5.27 and accelerate 1.16."
        raise CorpusError(f"{feature} relies on a name that has moved ({error}). {fix}") from error
