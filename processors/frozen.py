"""What is common to the frozen parts of a model that a build runs once."""

import abc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch

from polycorpus.errors import OptionError
from polycorpus.processors.weight_watch import WeightWatch


class FrozenPart(abc.ABC):
    """A part of the user's model whose outputs are cached. The user may load other weights into it at any time."""

    NAME: ClassVar[str]  # in messages, and with underscores in the rows' `encoding`
    watch: WeightWatch

    @property
    @abc.abstractmethod
    def module(self) -> torch.nn.Module:
        """The layers whose outputs are cached."""

    @abc.abstractmethod
    def check(self, trained: torch.nn.Module | None = None) -> None:
        """Raise an `OptionError` if training would change the part, in its own model or in `trained`."""

    @abc.abstractmethod
    def check_weights(self, trained: torch.nn.Module) -> None:
        """Raise an `OptionError` if `trained` has other weights than those that made the cached outputs."""

    def digest(self) -> str:
        return self.watch.digest(self.module)

    def notice_changes(self) -> None:
        """Look briefly for changed weights, as a collator does for each batch."""
        self.watch.glance(self.module)

    def fitting_stamps(self, stamp: str) -> list[str]:
        """Return the stamps of the rows that fit the weights, given any stamp of the processor. The last is exact."""
        key = f"{self.NAME.replace(' ', '_')}="
        return [
            " ".join(key + each if part.startswith(key) else part for part in stamp.split(" "))
            for each in self.watch.digests
        ] or [stamp]

    def refuse_changed_weights(self) -> None:
        self.watch.read(self.module)
        if self.watch.has_changed:
            raise OptionError(
                f"The {self.NAME}'s outputs are cached, but its weights have changed since the rows were loaded. Load "
                "the weights first, and then call load_dataset with the processor again, or leave out frozen=."
            )


def refuse_trainable(weights: Iterable[tuple[str, torch.Tensor]], part: str, cure: str) -> None:
    if name := next((name for name, each in weights if each.requires_grad), None):
        raise OptionError(
            f"The {part}'s outputs are cached, but its {name} is trainable and would never change. {cure}"
        )


def is_adapted(module: torch.nn.Module) -> bool:
    return type(module).__module__.startswith("peft.")


def refuse_adapters(cached: torch.nn.Module, part: str, cure: str) -> None:
    """Even one that is frozen: it may be turned off, merged or trained later, and the cache key would not tell."""
    if name := next((name for name, each in cached.named_modules() if is_adapted(each)), None):
        raise OptionError(f"The {part}'s outputs are cached, but its {name} has an adapter. {cure}")


def refuse_other_weights(cached: torch.nn.Module, trained: torch.nn.Module, part: str) -> None:
    """The two may be in different precisions. Weights that are quantized, sharded or offloaded cannot be compared."""
    ours = dict(cached.named_parameters())
    for name, weight in trained.named_parameters():
        pair = weight, ours.get(name, weight)
        if pair[0] is pair[1] or not all(map(_is_plain, pair)):
            continue
        theirs, own = (each.detach().to("cpu", torch.float32) for each in pair)
        if theirs.shape != own.shape or not torch.allclose(theirs, own, rtol=2**-7, atol=1e-6):
            raise OptionError(
                f"The {part}'s outputs are cached from another model than the one that trains: their {name} differs. "
                "Give the processor the model that you train as frozen=."
            )


def _is_plain(weight: torch.Tensor) -> bool:
    is_whole = type(weight) is torch.nn.Parameter and not weight.is_meta and weight.numel() > 0
    return is_whole and weight.is_floating_point() and weight.dtype.itemsize > 1


def bare(model: Any) -> tuple[Any, ...]:
    """What `restored` needs. Only the tensors travel, since a model that has run holds hooks that cannot be pickled."""
    tensors = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    return type(model), model.config, tensors


def restored(cls: Any, config: Any, tensors: Iterable[tuple[str, torch.Tensor]]) -> Any:
    """Whatever `tensors` does not name is left on the meta device."""
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        model = cls(config)
    for path, tensor in tensors:
        holder, _, name = path.rpartition(".")
        setattr(model.get_submodule(holder), name, tensor)
    return model


@contextmanager
def inferring(model: torch.nn.Module) -> Iterator[None]:
    """Without dropout and gradients. Each layer gets its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def disk_cost(size: int, unit: str) -> str:
    """A build keeps each result twice: in its rows, and where `remembered` finds it.

    >>> disk_cost(1_200_000, "row")
    '2.4 MB of disk for each row, half of it to spare a rebuild'
    """
    return f"{2 * size / 1e6:.1f} MB of disk for each {unit}, half of it to spare a rebuild"
