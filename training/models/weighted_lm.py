"""A loss that counts repeats for less, for any masked or causal language model."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F

from polycorpus.arguments import check_number
from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.processors.tokens import IGNORE
from polycorpus.training.ownership import needing, outer_modules


class WeightedLM(torch.nn.Module):
    """`model` with the loss Σ(w·CE)/Σw, where w is `soft_masked_weight` on lowercase bases and 1 elsewhere.

    The result is of a subclass of the model's own class, and shares its weights, so it saves, resumes and generates as
    the model does. Under `Trainer` both sums run over a whole update, on all ranks, and evaluation adds
    `eval_unweighted_loss` and `eval_non_repeat_loss`.

    Args:
        model: A masked or causal language model.
        soft_masked_weight: The weight of a lowercase base.
        causal: Which kind it is, for a class whose name does not tell.
    """

    accepts_loss_kwargs = False  # `Trainer`'s count of labels is not the sum of their weights
    _stock_class: type

    def __new__(cls, model: Any = None, *args: Any, **kwargs: Any) -> Any:
        if hasattr(cls, "_stock_class"):  # a copy is being made
            return super().__new__(cls)
        if not isinstance(model, torch.nn.Module):
            raise OptionError(f"WeightedLM takes a masked or causal language model, not a {type(model).__name__}.")
        return _blank(cls, getattr(type(model), "_stock_class", type(model)))

    def __init__(self, model: torch.nn.Module, soft_masked_weight: float = 0.01, *, causal: bool | None = None) -> None:
        check_number("soft_masked_weight", soft_masked_weight)
        # accelerate marks a model that it has run, and binds to it a `forward` that would hide ours.
        marks = ("forward", "_is_accelerate_prepared")
        vars(self).update({name: value for name, value in vars(model).items() if not name.endswith(marks)})
        self.soft_masked_weight = float(soft_masked_weight)
        self._causal = causal_by_class(model) if causal is None else causal
        if self._causal is None:
            raise OptionError(
                f"{type(model).__name__} is not a known masked or causal language model. Load it with "
                "AutoModelForMaskedLM or AutoModelForCausalLM, or say which it is with causal=True or causal=False."
            )

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (WeightedLM, self._stock_class), self.__getstate__()

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        *,
        position_ids: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        soft_masked: torch.Tensor | None = None,
        num_items_in_batch: torch.Tensor | float | None = None,
        **kwargs: Any,
    ) -> Any:
        """Return the model's outputs with the weighted loss. `num_items_in_batch` is an update's Σw, or the batch's."""
        given = {"input_ids": input_ids, "attention_mask": attention_mask, "position_ids": position_ids}
        kwargs.pop("loss_weight", None)
        inputs = {name: value for name, value in given.items() if value is not None} | kwargs
        outputs = super().forward(**accepted_inputs(self, inputs, super().forward))
        if labels is None:
            return outputs
        if soft_masked is None:
            warnings.warn(
                "This batch has no `soft_masked`, so no base counts as a repeat.", CorpusWarning, stacklevel=2
            )
        logits = outputs[0] if isinstance(outputs, tuple) else outputs["logits"]
        losses, counts = self._sums(logits, labels, soft_masked).sum(0)
        total = self._weighted(counts) if num_items_in_batch is None else torch.as_tensor(num_items_in_batch).sum()
        loss = self._weighted(losses) / torch.where(total > 0, total, 1).to(losses)
        return (loss, *outputs) if isinstance(outputs, tuple) else type(outputs)(**{"loss": loss, **outputs})

    def _targets(self, labels: torch.Tensor, soft_masked: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        """Return what each position predicts, and whether that is a repeat."""
        repeats = torch.zeros_like(labels, dtype=torch.bool) if soft_masked is None else soft_masked.bool()
        if self._causal:
            return F.pad(labels[..., 1:], (0, 1), value=IGNORE), repeats.roll(-1, -1)
        return labels, repeats

    def _sums(self, logits: torch.Tensor, labels: torch.Tensor, soft_masked: torch.Tensor | None) -> torch.Tensor:
        """Return sums of the shape [row, (cross-entropy, labels), (other bases, repeats)]."""
        targets, repeats = (each.to(logits.device) for each in self._targets(labels, soft_masked))
        losses = F.cross_entropy(logits.flatten(0, -2).float(), targets.flatten(), reduction="none").view_as(targets)
        values = torch.stack([losses, (targets != IGNORE).float()], 1)
        return torch.stack([(values * kind[:, None]).sum(-1) for kind in (~repeats, repeats)], -1)

    def _weighted(self, pair: Any) -> Any:
        """Return the weighted total of a pair of sums: over other bases, and over repeats."""
        return pair[0] + self.soft_masked_weight * pair[1]


@functools.cache
def _subclass(weighted: type, stock: type) -> type:
    # transformers reads a class's name and module: for `architectures`, for remote code, and for its registries.
    names = {"__module__": stock.__module__, "__qualname__": stock.__qualname__, "_stock_class": stock}
    return type(stock.__name__, (weighted, stock), names)


def _blank(weighted: type, stock: type) -> Any:
    return object.__new__(_subclass(weighted, stock))


def causal_by_class(model: Any) -> bool | None:
    """Return whether `model` is a causal or a masked language model, or None if its class does not tell."""
    if isinstance(model, WeightedLM):
        return model._causal
    with needing("WeightedLM without causal="):
        from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if hasattr(model, "get_base_model"):  # PEFT
        model = model.get_base_model()
    for name in (each.__name__ for each in type(model).__mro__):
        if name.endswith("ForMaskedLM") or name in MODEL_FOR_MASKED_LM_MAPPING_NAMES.values():
            return getattr(getattr(model, "config", None), "causal", False) is True  # XLM has one class for both
        if name.endswith("ForCausalLM") or (name == "GenerationMixin" and not model.config.is_encoder_decoder):
            return True
    return None


def weighted_model(model: torch.nn.Module) -> WeightedLM | None:
    """Return the `WeightedLM` inside any wrappers, or None."""
    return next((each for each in outer_modules(model) if isinstance(each, WeightedLM)), None)


def loss_sums(model: WeightedLM, batch: Mapping[str, Any], outputs: Any) -> torch.Tensor:
    """Return each row's sums, for `loss_metrics`."""
    logits = outputs[0] if isinstance(outputs, tuple) else outputs
    return model._sums(logits, batch["labels"], batch.get("soft_masked"))


def loss_metrics(model: WeightedLM, sums: list[torch.Tensor], prefix: str) -> dict[str, float]:
    """Return the three losses, each over all the labels of the set, so that the batch size does not change them."""
    if not sums:
        return {}
    losses, counts = torch.cat(sums).double().sum(0).tolist()
    fractions = {
        "loss": (model._weighted(losses), model._weighted(counts)),
        "unweighted_loss": (sum(losses), sum(counts)),
        "non_repeat_loss": (losses[0], counts[0]),
    }
    return {f"{prefix}_{name}": total / count if count else 0.0 for name, (total, count) in fractions.items()}
