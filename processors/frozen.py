"""What is common to the frozen parts of a model that a build runs once."""

import abc
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import torch
from transformers import PreTrainedConfig, PreTrainedModel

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
        """Return a digest of the weights as they are now."""
        return self.watch.digest(self.module)

    def notice_changes(self) -> None:
        """Look briefly for changed weights, as a collator does for each batch."""
        self.watch.glance(self.module)

    def fitting_stamps(self, stamp: str) -> list[str]:
        """Return the stamps of the rows that fit the weights, given any stamp of the processor. The last is exact."""
        key = f"{self.NAME.replace(' ', '_')}="
        stamps = []
        for digest in self.watch.digests:
            parts = [key + digest if part.startswith(key) else part for part in stamp.split(" ")]
            stamps.append(" ".join(parts))
        return stamps or [stamp]

    def refuse_changed_weights(self) -> None:
        """Raise an `OptionError` if the weights have changed since the rows were loaded."""
        self.watch.read(self.module)
        if self.watch.has_changed:
            raise OptionError(
                f"The {self.NAME}'s outputs are cached, but its weights have changed since the rows were loaded. Load "
                "the weights first, and then call load_dataset with the processor again, or leave out frozen=."
            )


def refuse_trainable(weights: Iterable[tuple[str, torch.Tensor]], part: str, fix: str) -> None:
    """Raise an `OptionError` if one of the cached part's weights is trainable."""
    for name, weight in weights:
        if weight.requires_grad:
            raise OptionError(
                f"The {part}'s outputs are cached, but its {name} is trainable and would never change. {fix}"
            )


def is_adapted(module: torch.nn.Module) -> bool:
    """Return whether PEFT has put an adapter in the module's place."""
    return type(module).__module__.startswith("peft.")


def refuse_adapters(cached: torch.nn.Module, part: str, fix: str) -> None:
    """Refuse any adapter, even a frozen one: the cache key would not tell if it were turned off, merged or trained."""
    for name, module in cached.named_modules():
        if name and is_adapted(module):
            raise OptionError(f"The {part}'s outputs are cached, but its {name} has an adapter. {fix}")


def refuse_other_weights(cached: torch.nn.Module, trained: torch.nn.Module, part: str) -> None:
    """Refuse a model whose weights are not those of the cached part, whatever the precision of each.

    Weights that are quantized, sharded or offloaded cannot be compared, and are passed over.
    """
    cached_weights = dict(cached.named_parameters())
    for name, weight in trained.named_parameters():
        cached_weight = cached_weights.get(name, weight)
        if cached_weight is weight or not (_is_plain(weight) and _is_plain(cached_weight)):
            continue
        found = weight.detach().to("cpu", torch.float32)
        expected = cached_weight.detach().to("cpu", torch.float32)
        if found.shape != expected.shape or not torch.allclose(found, expected, rtol=2**-7, atol=1e-6):
            raise OptionError(
                f"The {part}'s outputs are cached from another model than the one that trains: their {name} differs. "
                "Give the processor the model that you train as frozen=."
            )


def _is_plain(weight: torch.Tensor) -> bool:
    is_whole = type(weight) is torch.nn.Parameter and not weight.is_meta and weight.numel() > 0
    return is_whole and weight.is_floating_point() and weight.dtype.itemsize > 1


class ModelParts(NamedTuple):
    """A model in a form that can be pickled. A model that has run may hold hooks that cannot."""

    model_class: type[PreTrainedModel]
    config: PreTrainedConfig
    tensors: list[tuple[str, torch.Tensor]]


def picklable_model(model: PreTrainedModel) -> ModelParts:
    """Return what `restore_model` needs to make the model again."""
    tensors = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    return ModelParts(type(model), model.config, tensors)


def restore_model(parts: ModelParts) -> PreTrainedModel:
    """Make a model from its parts. Whatever they have no tensor for is left on the meta device."""
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        model = parts.model_class(parts.config)
    for path, tensor in parts.tensors:
        holder, _, name = path.rpartition(".")
        setattr(model.get_submodule(holder), name, tensor)
    return model


def disk_cost(size: int, unit: str) -> str:
    """Describe the disk space that results take. A build keeps each in its rows and where `remembered` finds it.

    >>> disk_cost(1_200_000, "row")
    '2.4 MB of disk for each row, half of it to spare a rebuild'
    """
    return f"{2 * size / 1e6:.1f} MB of disk for each {unit}, half of it to spare a rebuild"
