"""The parts of a vision-language model that run once, in the build."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers import PreTrainedModel

from polycorpus.processors.fingerprints import model_settings
from polycorpus.processors.frozen import (
    FrozenPart,
    bare,
    is_adapted,
    refuse_adapters,
    refuse_other_weights,
    refuse_trainable,
    restored,
)
from polycorpus.processors.vision.tower.outputs import project_in_step, projected_cell, recorded_cell
from polycorpus.processors.vision.tower.replay import record, replaced
from polycorpus.processors.vision.tower.split import find_entries, find_split, image_features, is_within, owner_in
from polycorpus.processors.weight_watch import WeightWatch

_PART = "vision tower"


class Tower(FrozenPart):
    """The model's own modules, not copies, so that it shows if they are made trainable later.

    Args:
        model: The transformers model, outside any wrapper.
        inputs: Those of some picture. The parts that it passes through are the ones that are cached.
        leaves_projector: Leave the projector to the step. It is left anyway if it trains and the tower does not.
    """

    NAME = _PART

    def __init__(self, model: PreTrainedModel, inputs: Mapping[str, Any], leaves_projector: bool = False) -> None:
        self.watch = WeightWatch()
        self._owner = owner = owner_in(model)
        self._split = split = find_split(owner, inputs)
        self._config = {name: value for name, value in model_settings(owner).items() if name != "text_config"}
        training = [name for name, each in owner.named_parameters() if each.requires_grad]
        training += [name for name, each in owner.named_modules() if is_adapted(each)]
        in_projector = {is_within(name, split.projector) for name in training if is_within(name, split.parts)}
        self.projector = split.projector if leaves_projector or in_projector == {True} else []  # what the step runs
        self._entries = find_entries(owner, inputs, split) if leaves_projector or self.projector else []

    @property
    def module(self) -> Any:
        """The model with only what is cached."""
        return self._cached_in(self._owner)

    def _cached_in(self, owner: Any) -> Any:
        weighty = {name for name, each in owner.named_children() if next(each.parameters(), None) is not None}
        others = dict.fromkeys({*weighty, *owner._parameters} - {*self._split.parts})
        return replaced(owner, others | {path: self._placeholder(path) for path in self.projector})

    def _placeholder(self, path: str) -> torch.nn.Module | None:
        return torch.nn.Identity() if path in self._entries else None

    def check(self, trained: torch.nn.Module | None = None) -> None:
        """`trained` is the model that trains, where that is known: it may be another instance."""
        for owner in self._owners(trained):
            refuse_adapters(module := self._cached_in(owner), _PART, self._cure)
            refuse_trainable((each for each in module.named_parameters() if not each[1].is_meta), _PART, self._cure)
            self.prepare(owner)

    def check_weights(self, trained: torch.nn.Module) -> None:
        self.refuse_changed_weights()
        for owner in self._owners(trained):
            refuse_other_weights(self.module, self._cached_in(owner), _PART)

    def prepare(self, owner: torch.nn.Module) -> None:
        """Have it take the batches."""
        if self.projector:
            project_in_step(owner)

    def refuse_adapters(self) -> None:
        refuse_adapters(self.module, _PART, self._cure)

    def _owners(self, trained: torch.nn.Module | None) -> Iterator[Any]:
        yield self._owner
        if isinstance(trained, PreTrainedModel) and owner_in(trained) is not self._owner:
            yield owner_in(trained)

    @property
    def _cure(self) -> str:
        parts, projector = self._split.parts, self._split.projector
        whole = " and ".join(name for name in parts if name not in self.projector)
        but = " and ".join(path for path in self.projector if path not in parts)
        cure = f"Freeze {whole}{f', but for {but},' if but else ''} with requires_grad_(False) and keep LoRA off it"
        if self.projector or not projector:
            return f"{cure}, or leave out frozen=."
        return (
            f"{cure}, or leave out frozen=. For {' and '.join(projector)} to train, freeze the rest of the tower and "
            "add any LoRA before you give the model as frozen=."
        )

    def encode(self, inputs: Mapping[str, Any]) -> bytes:
        """From the inputs of one picture, in the model's own precision."""
        if self.projector:
            return recorded_cell(*record(self.module, inputs, self._split.tower, self._entries))
        return projected_cell(image_features(self.module, inputs))

    def settings(self) -> dict[str, Any]:
        return self._config

    def __getstate__(self) -> dict[str, Any]:
        self.refuse_adapters()
        return {**vars(self), "_owner": bare(self.module)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _owner=restored(*state["_owner"]))
        self._owner = self.module
