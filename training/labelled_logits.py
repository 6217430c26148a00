"""Running a language model's head only at the positions that its loss reads.

The head's input is cut down to those positions, as one row, and the labels are cut to match. The model then computes
its own loss in its own way, so this needs no argument that only some models take, and serves masked models too.
"""

import logging
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.checks.trial.models import stock_model
from polycorpus.processors.tokens import IGNORE
from polycorpus.training.ownership import is_compiled
from polycorpus.training.ranks.sharded import is_sharded

Batch = Mapping[str, Any]
Loss = Callable[[Batch], Tensor]

_BESIDE_LABELS = ("soft_masked", "loss_weight")  # a value for each label, which only the loss reads
_MIN_SAVING = 0.01  # of the model's multiplications; the softmax that goes with them is not counted
_logger = logging.getLogger(__name__)


class LabelledLogits:
    """Leaves out the logits that one run's loss does not read, if a trial on its first such batch allows it."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        self.is_allowed: bool | None = None

    @cached_property
    def _head(self) -> Any:
        stock = stock_model(self.model)
        if not isinstance(stock, transformers.PreTrainedModel) or stock.config.is_encoder_decoder:
            return None  # its decoder's inputs are made from the labels
        head = stock.get_output_embeddings()
        return head if torch.is_tensor(getattr(head, "weight", None)) else None

    @cached_property
    def _shift(self) -> int:
        """How far a label lies after the position that predicts it. The trial refutes a wrong guess."""
        return int(stock_model(self.model).can_generate())  # type: ignore[operator]

    @cached_property
    def _head_share(self) -> float:
        return self._head.weight.numel() / sum(weight.numel() for weight in self.model.parameters())

    def loss(self, batch: Batch, compute: Loss, compute_alone: Loss) -> Tensor:
        """Return `compute(batch)`. The trial uses `compute_alone`, which must not wait for other ranks."""
        if self.is_allowed is False:
            return compute(batch)
        read = self._positions_read(batch)
        if read is None:
            return compute(batch)
        if self.is_allowed is None and read.any():
            self.is_allowed = self._passes(batch, read, compute_alone)
        return self._short_loss(batch, read, compute) if self.is_allowed else compute(batch)

    def _positions_read(self, batch: Batch) -> Tensor | None:
        """Return bool [rows, positions] for the logits that the loss reads, or None if too few could be left out."""
        labels = batch.get("labels")
        if not torch.is_tensor(labels) or labels.ndim != 2 or labels.dtype != torch.long or self._head is None:
            return None
        if "shift_labels" in batch or "logits_to_keep" in batch:
            return None
        read = F.pad(labels[:, self._shift :] != IGNORE, (0, self._shift))
        saving = (1 - read.float().mean()) * self._head_share
        return read if saving >= _MIN_SAVING else None

    def _short_loss(self, batch: Batch, read: Tensor, compute: Loss) -> Tensor:
        # One more position, with no label, is what a causal model shifts away, and keeps the row from being empty.
        """Return the loss, with the head run only at the positions that are `read`."""
        positions = F.pad(read.flatten().nonzero()[:, 0], (0, 1))
        short = {}
        for name in ("labels", *_BESIDE_LABELS):
            if name in batch:
                values = batch[name].flatten()[positions[:-1] + self._shift]
                padding = IGNORE if name == "labels" else 0
                short[name] = F.pad(values, (self._shift, 1 - self._shift), value=padding)[None]

        def select(_: torch.nn.Module, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            hidden = given[0].reshape(read.numel(), given[0].shape[-1])
            return hidden.index_select(0, positions.to(hidden.device))[None], *given[1:]

        with self._head.register_forward_pre_hook(select):
            return compute({**batch, **short})

    def _passes(self, batch: Batch, read: Tensor, compute: Loss) -> bool:
        """Return whether the loss is the same with NaN for every unread logit as it is without those logits."""
        precisions = []

        def spoil(_: torch.nn.Module, __: object, logits: Tensor) -> Tensor:
            precisions.append(torch.finfo(logits.dtype).eps)
            return logits.masked_fill_(~read[..., None].to(logits.device), torch.nan)

        try:
            # The model stays in training mode, where some add to their loss. Both trials draw the same dropout.
            with ModelTrial(self.model, keep_mode=True), self._head.register_forward_hook(spoil):
                whole = compute(batch)
            [precision] = precisions  # a fused loss never calls the head
            with ModelTrial(self.model, keep_mode=True):
                short = self._short_loss(batch, read, compute)
            # The head gets the very same inputs, so only its own rounding is allowed, and not the whole model's.
            torch.testing.assert_close(short, whole, rtol=max(1e-5, precision / 4), atol=0)
        except Exception as error:  # any model may be here, and a fault that is its own comes back in the real step
            _logger.info("Logits are computed at every position: with only the labelled ones, %r", error)
            return False
        return True


def can_leave_out_logits(trainer: "transformers.Trainer") -> bool:
    """Return whether only the model reads its logits, each rank can try it alone, and shapes may vary by step."""
    if trainer.compute_loss_func is not None:
        return False
    if is_sharded(trainer) or trainer.accelerator.parallelism_config or trainer.get_tp_size() > 1:
        return False
    return not is_compiled(trainer) and trainer.args.device.type != "xla"
