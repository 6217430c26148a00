"""Leaving out of a batch what a model's `forward` does not take, where that cannot change the result."""

import inspect
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch

from polycorpus.checks.trial.model_trial import Batch, ModelTrial, logits_in
from polycorpus.checks.trial.models import stock_model
from polycorpus.errors import CorpusError

_NEVER_NEEDED = ("soft_masked", "use_cache", "metadata")  # they describe the rows, or only save memory
_PADDING_IS_HARMLESS = WeakKeyDictionary[torch.nn.Module, bool]()


def accepted_inputs(model: torch.nn.Module, batch: Batch, forward: Callable[..., Any] | None = None) -> dict[str, Any]:
    """Return the part of `batch` that `model` takes. Raise a `CorpusError` if it needs an input that it cannot take.

    Args:
        model: It may be inside the wrappers of PEFT, DDP or `torch.compile`.
        batch: A collator's batch.
        forward: What will get the inputs, if that is not the model's own `forward`.
    """
    inner = stock_model(model)
    if hasattr(inner, "get_base_model"):  # PEFT, around a model that is not a transformers one
        inner = inner.get_base_model()  # type: ignore[operator]
    forward = forward or inner.forward
    parameters = inspect.signature(forward).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return dict(batch)
    accepted = {name: value for name, value in batch.items() if name in parameters}
    for name in batch.keys() - accepted.keys() - set(_NEVER_NEEDED):
        if name == "attention_mask":
            _refuse_harmful_padding(inner, forward, accepted, batch[name])
        elif name != "token_type_ids" or batch[name].any():
            raise CorpusError(
                f"The batch has `{name}`, which the forward method of {type(inner).__name__} does not take, and "
                "leaving it out could change the result. Check that the collator and its options suit this model."
            )
    return accepted


def _refuse_harmful_padding(
    model: torch.nn.Module, forward: Callable[..., Any], inputs: Batch, mask: torch.Tensor
) -> None:
    if mask.all():
        return
    if model not in _PADDING_IS_HARMLESS:
        _PADDING_IS_HARMLESS[model] = _ignores_padding(model, forward, inputs, mask)
    if not _PADDING_IS_HARMLESS[model]:
        raise CorpusError(
            f"{type(model).__name__} takes no attention_mask, and padding changes its outputs, but these rows differ "
            "in length. Give it rows of one length, or use a batch size of 1 with gradient accumulation."
        )


def _ignores_padding(model: torch.nn.Module, forward: Callable[..., Any], inputs: Batch, mask: torch.Tensor) -> bool:
    """Return whether the tokens that pad the shortest row leave its logits alone, as they do in a causal model."""
    if mask.ndim != 2 or "input_ids" not in inputs:
        return False
    with ModelTrial(model) as trial:
        shortest = int(mask.sum(1).argmin())
        is_real = mask[shortest].bool().to(trial.device)
        padded_ids = inputs["input_ids"][shortest : shortest + 1].to(trial.device)

        def logits_alone() -> torch.Tensor:
            return logits_in(forward(input_ids=padded_ids[:, is_real]))

        padded = logits_in(forward(input_ids=padded_ids))
        if padded.ndim == 3:
            padded = padded[:, is_real]
        return not trial.difference(padded, logits_alone(), logits_alone, worst=True)
