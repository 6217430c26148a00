"""The parts of a vision-language model that run once, in the build."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers import PreTrainedModel

from polycorpus.processors.fingerprints import model_settings
from polycorpus.processors.frozen import (
    FrozenPart,
    is_adapted,
    picklable_model,
    refuse_adapters,
    refuse_other_weights,
    refuse_trainable,
    restore_model,
)
from polycorpus.processors.vision.tower.outputs import project_in_step, projected_cell, recorded_cell
from polycorpus.processors.vision.tower.replay import record, replaced
from polycorpus.processors.vision.tower.split import find_entries, find_split, image_features, is_within, owner_in
from polycorpus.processors.weight_watch import WeightWatch

_PART = "vision tower"


class Tower(FrozenPart):
    """A vision tower. It holds the model's own modules, not copies, so that it shows if they become trainable.

    Args:
        model: The transformers model, outside any wrapper.
        inputs: Those of some picture. The parts that it passes through are the ones that are cached.
        leaves_projector: Leave the projector to the step. It is left anyway if it trains and the tower does not.
    """

    NAME = _PART

    def __init__(self, model: PreTrainedModel, inputs: Mapping[str, Any], leaves_projector: bool = False) -> None:
        self.watch = WeightWatch()
        owner = owner_in(model)
        split = find_split(owner, inputs)
        self._owner = owner
        self._split = split
        self._config = {name: value for name, value in model_settings(owner).items() if name != "text_config"}
        trained = [name for name, weight in owner.named_parameters() if weight.requires_grad]
        trained += [name for name, module in owner.named_modules() if is_adapted(module)]
        trained = [name for name in trained if is_within(name, split.parts)]
        only_projector_trains = bool(trained) and all(is_within(name, split.projector) for name in trained)
        self.projector: list[str] = []  # the modules that the training step runs
        self._entries: list[str] = []  # those of them that the tower feeds
        if leaves_projector or only_projector_trains:
            self.projector = split.projector
            self._entries = find_entries(owner, inputs, split)

    @property
    def module(self) -> PreTrainedModel:
        """The model with only what is cached."""
        return self._cached_in(self._owner)

    def _cached_in(self, owner: PreTrainedModel) -> PreTrainedModel:
        """Return a shallow copy of `owner` without the weights that are not cached."""
        with_weights = {name for name, child in owner.named_children() if next(child.parameters(), None) is not None}
        uncached = {*with_weights, *owner._parameters} - set(self._split.parts)
        placeholders = {path: self._placeholder(path) for path in self.projector}
        return replaced(owner, dict.fromkeys(uncached) | placeholders)

    def _placeholder(self, path: str) -> torch.nn.Module | None:
        return torch.nn.Identity() if path in self._entries else None

    def check(self, trained: torch.nn.Module | None = None) -> None:
        for owner in self._owners(trained):
            cached = self._cached_in(owner)
            refuse_adapters(cached, _PART, self._fix)
            weights = ((name, weight) for name, weight in cached.named_parameters() if not weight.is_meta)
            refuse_trainable(weights, _PART, self._fix)
            self.prepare(owner)

    def check_weights(self, trained: torch.nn.Module) -> None:
        self.refuse_changed_weights()
        for owner in self._owners(trained):
            refuse_other_weights(self.module, self._cached_in(owner), _PART)

    def prepare(self, owner: torch.nn.Module) -> None:
        """Set a model up to take batches of cached outputs."""
        if self.projector:
            project_in_step(owner)

    def refuse_adapters(self) -> None:
        refuse_adapters(self.module, _PART, self._fix)

    def _owners(self, trained: torch.nn.Module | None) -> Iterator[PreTrainedModel]:
        yield self._owner
        if isinstance(trained, PreTrainedModel) and owner_in(trained) is not self._owner:
            yield owner_in(trained)

    @property
    def _fix(self) -> str:
        parts = self._split.parts
        projector = self._split.projector
        frozen = " and ".join(name for name in parts if name not in self.projector)
        exceptions = " and ".join(path for path in self.projector if path not in parts)
        if exceptions:
            frozen += f", but for {exceptions},"
        fix = f"Freeze {frozen} with requires_grad_(False) and keep LoRA off it"
        if self.projector or not projector:
            return f"{fix}, or leave out frozen=."
        return (
            f"{fix}, or leave out frozen=. For {' and '.join(projector)} to train, freeze the rest of the tower and "
            "add any LoRA before you give the model as frozen=."
        )

    def encode(self, inputs: Mapping[str, Any]) -> bytes:
        """Return the cell to cache for one picture's inputs, in the model's own precision."""
        if self.projector:
            return recorded_cell(*record(self.module, inputs, self._split.tower, self._entries))
        return projected_cell(image_features(self.module, inputs))

    def settings(self) -> dict[str, Any]:
        return self._config

    def __getstate__(self) -> dict[str, Any]:
        self.refuse_adapters()
        return {**vars(self), "_owner": picklable_model(self.module)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _owner=restore_model(state["_owner"]))
        self._owner = self.module
