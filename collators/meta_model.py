"""A model without its weights, for the pickle of a collator that a `DataLoader` sends to each spawned worker."""

import sys
from typing import NamedTuple

import torch
import transformers


class ModelBlueprint(NamedTuple):
    """What it takes to make a model again on the meta device. The default makes an empty module."""

    model_class: type[torch.nn.Module] = torch.nn.Module
    dtype: torch.dtype | None = None
    config: "transformers.PreTrainedConfig | None" = None

    @classmethod
    def of(cls, model: torch.nn.Module) -> "ModelBlueprint":
        """Return the blueprint of a transformers model, or an empty one for any other module."""
        if not isinstance(model, transformers.PreTrainedModel):
            return cls()
        importable = filter(_is_importable, type(model).__mro__)
        model_class = next(base for base in importable if issubclass(base, transformers.PreTrainedModel))
        return cls(model_class, model.dtype, model.config)

    def build(self) -> torch.nn.Module:
        """Return the model, with no weights."""
        if self.config is None:
            return self.model_class()
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            return torch.nn.Module.to(self.model_class(self.config), dtype=self.dtype)


def _is_importable(cls: type) -> bool:
    """Return whether pickle can find the class. FSDP and `WeightedLM` make theirs at run time."""
    return getattr(sys.modules[cls.__module__], cls.__name__, None) is cls
