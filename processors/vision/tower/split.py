"""Telling a model's vision tower from its projector, by the order in which one picture reaches their weights."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import BatchFeature, PreTrainedModel

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.checks.trial.models import model_device


class TowerSplit(NamedTuple):
    """Paths from the module that has `get_image_features`."""

    parts: list[str]  # its own modules and weights that a picture passes through
    tower: list[str]  # the modules that come before the projector, or beside it
    projector: list[str]  # modules, and loose weights such as LLaVA-NeXT's `image_newline`


def owner_in(model: PreTrainedModel) -> PreTrainedModel:
    """Return the module that has `get_image_features`."""
    return model.base_model if hasattr(model.base_model, "get_image_features") else model


def on_device_of(model: PreTrainedModel, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs on the model's device, with the floating-point ones in its type."""
    return dict(BatchFeature(dict(inputs)).to(device=model_device(model), dtype=model.dtype))


def image_inputs(owner: PreTrainedModel, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs that `get_image_features` takes, on the model's device."""
    taken = inspect.signature(owner.get_image_features).parameters
    return on_device_of(owner, {name: value for name, value in inputs.items() if name in taken})


def image_features(owner: PreTrainedModel, inputs: Mapping[str, Any]) -> Any:
    """Return what `get_image_features` gives for the inputs."""
    with ModelTrial(owner):
        return owner.get_image_features(**image_inputs(owner, inputs), return_dict=True)


def is_within(path: str, paths: Iterable[str]) -> bool:
    """Return whether `path` is one of `paths`, or lies below one.

    >>> is_within("visual.merger.mlp", ["visual.merger"]), is_within("visual.merger_norm", ["visual.merger"])
    (True, False)
    """
    return any(f"{path}.".startswith(f"{each}.") for each in paths)


def find_split(owner: PreTrainedModel, inputs: Mapping[str, Any]) -> TowerSplit:
    """Find the projector: what a picture reaches after the first stack of layers, beside the tower or inside it."""
    weights = _weights_read(owner, inputs)
    parts = sorted({name.split(".")[0] for name in weights})
    tower: list[str] = []
    holder = owner
    prefix = ""  # the path of `holder`
    while True:
        inside = [name.removeprefix(prefix) for name in weights if name.startswith(prefix)]
        members = list(dict.fromkeys(name.split(".")[0] for name in inside))
        modules = [name for name in members if name in holder._modules]
        if not modules:
            return TowerSplit(parts, parts, [])
        body = next((name for name in modules if _has_layers(holder._modules[name])), modules[0])
        before = modules[: modules.index(body)]
        after = modules[modules.index(body) + 1 :]
        tower += _called_modules(owner, [prefix + name for name in before])
        if after:
            tower += _called_modules(owner, [prefix + body])
            projector = [prefix + name for name in members[members.index(after[0]) :]]
            return TowerSplit(parts, tower, _called_modules(owner, projector))
        holder = holder._modules[body]
        prefix = f"{prefix}{body}."
        if isinstance(holder, torch.nn.ModuleList):
            return TowerSplit(parts, parts, [])


def _weights_read(owner: PreTrainedModel, inputs: Mapping[str, Any]) -> list[str]:
    """Return the names of the weights that a picture passes through, in that order."""
    with ModelTrial(owner), _WeightReads() as reads:
        owner.get_image_features(**image_inputs(owner, inputs), return_dict=True)
    names = {id(weight): name for name, weight in owner.named_parameters()}
    return [names[weight_id] for weight_id in reads.ids if weight_id in names]


def find_entries(owner: PreTrainedModel, inputs: Mapping[str, Any], split: TowerSplit) -> list[str]:
    """Return the projector's modules that the tower feeds. Each gives NaN here, which marks the ones after it."""
    entries = []

    def spoil(path: str, _: torch.nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
        if not any(each.isnan().any() for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)):
            entries.append(path)
        return tree_map_only(torch.Tensor, lambda each: each * torch.nan if each.is_floating_point() else each, output)

    with ExitStack() as hooks:
        for path, module in owner.named_modules():
            if path in split.projector:
                hooks.enter_context(module.register_forward_hook(partial(spoil, path), with_kwargs=True))
        image_features(owner, inputs)
    if not entries or len(entries) > len(set(entries)):
        raise ValueError("no projector takes what its tower gives, in one call")
    return entries


def _has_layers(module: torch.nn.Module) -> bool:
    return any(isinstance(each, torch.nn.ModuleList) for each in module.modules())


def _called_modules(owner: torch.nn.Module, paths: list[str]) -> list[str]:
    """Return the paths, with each `ModuleList` replaced by its members: the list itself is never called."""
    sizes = {path: len(module) for path, module in owner.named_modules() if isinstance(module, torch.nn.ModuleList)}
    called = []
    for path in paths:
        members = [f"{path}.{index}" for index in range(sizes.get(path, 0))]
        called += members or [path]
    return called


class _WeightReads(TorchFunctionMode):
    """Notes the weights from which tensors are computed, in the order of their first use."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: dict[int, None] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Iterable[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.is_tensor(result):
            for given in (*args, *(kwargs or {}).values()):
                members = given if isinstance(given, list | tuple) else [given]
                self.ids.update((id(each), None) for each in members if isinstance(each, torch.nn.Parameter))
        return result
