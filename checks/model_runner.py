"""Collating rows and running the model on them, for the trials of `check`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch

from polycorpus.checks.rows import Batch, Collator, Example, label_count
from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.checks.trial.models import stock_model
from polycorpus.checks.trial.precision import HALF_PRECISION
from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.collators.wrappers import collators_in


class Outputs(NamedTuple):
    """What the trials read of a model's outputs."""

    loss: torch.Tensor | None
    logits: torch.Tensor | None
    has_router_loss: bool

    @classmethod
    def of(cls, outputs: Any) -> "Outputs":
        """Read a mapping, a tuple of loss and logits, an object with those attributes, or a loss alone."""
        if isinstance(outputs, tuple | list) and not hasattr(outputs, "loss"):
            outputs = dict(zip(("loss", "logits"), outputs, strict=False))
        elif not isinstance(outputs, Mapping):
            outputs = {"loss": getattr(outputs, "loss", outputs), "logits": getattr(outputs, "logits", None)}
        loss = outputs.get("loss")
        logits = outputs.get("logits")
        return cls(
            loss=loss.sum() if torch.is_tensor(loss) and loss.numel() == 1 else None,
            logits=logits if torch.is_tensor(logits) else None,
            has_router_loss=outputs.get("aux_loss") is not None,
        )

    @property
    def loss_value(self) -> float:
        """The loss as a number, or 0 if there is none."""
        return 0.0 if self.loss is None else float(self.loss)


class ModelRunner:
    """A model under trial, with its collator."""

    def __init__(self, trial: ModelTrial, collator: Collator) -> None:
        self.trial = trial
        self.model = trial.model
        self.collator = collator
        self.stock = stock_model(self.model)
        self.name = type(self.stock).__name__
        self.config = getattr(self.stock, "config", None)
        self.is_encoder_decoder = getattr(self.config, "is_encoder_decoder", False)
        self._half_types = {weight.dtype for weight in self.model.parameters()} & HALF_PRECISION

    def collate(self, *examples: Example, training: bool = False) -> Batch:
        """Return the examples' batch. Unless `training`, a row gets the same crop and masks each time, in any batch."""
        rows = [dict(example.row) for example in examples]
        if training:
            return dict(self.collator(rows))
        if collators_in(self.collator):
            rows = [{**row, "split": "validation"} for row in rows]
        with same_random_numbers():
            return dict(self.collator(rows))

    def labelled_batches(self, examples: Sequence[Example], min_labels: int = 1) -> Iterator[tuple[Example, Batch]]:
        """Yield each example that has enough labels, with its batch."""
        for example in examples:
            batch = self.collate(example)
            count = label_count(batch)
            if count is None or count >= min_labels:
                yield example, batch

    def run(self, batch: Batch, *, exact: bool = False) -> Outputs:
        """Run the model. With `exact`, float32 weights compute in float32 if they can, and each run draws the same."""
        randomness = same_random_numbers() if exact else nullcontext()
        with self._precision(exact), randomness:
            return Outputs.of(self.trial.run(accepted_inputs(self.model, batch)))

    def exact_logits(self, batch: Batch) -> torch.Tensor:
        """Return the logits of an `exact` run, for a model that is known to give them."""
        with torch.no_grad():
            logits = self.run(batch, exact=True).logits
        assert logits is not None
        return logits

    def _precision(self, exact: bool) -> AbstractContextManager[object]:
        device_type = self.trial.device.type
        if self._half_types and not torch.is_autocast_enabled(device_type):  # as such a model is trained
            return torch.autocast(device_type, max(self._half_types, key=str))
        if exact and not self._half_types and not self.trial.needs_mixed_precision:
            return torch.autocast(device_type, enabled=False)
        return nullcontext()
