"""Weighing each batch by its share of an update, and comparing the result with a reference before the first step.

A model gives the mean loss of one batch. Only some models can take `Trainer`'s count of labels, and their signatures do
not tell which. So no model gets the count: its mean is multiplied here by the batch's share of all the items in the
update, on all ranks. The gradient is then that of one large batch, for any model.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import transformers
from torch import Tensor

from polycorpus.checks.trial.models import stock_model
from polycorpus.errors import CorpusError, OptionError
from polycorpus.training.losses.choice import choose_objective, learns_prompts
from polycorpus.training.losses.objectives import Batch, Objective, Outputs

_TOLERANCE = 1e-4  # both values come from the same logits, so only the order of the sums differs
_TOLERANCE_IN_16_BITS = 2e-2


@dataclass
class _Expected:
    loss: float
    tolerance: float


class UpdateLoss:
    """The loss of one run of training or evaluation."""

    def __init__(self, trainer: "transformers.Trainer", objective: Objective) -> None:
        self._trainer = trainer
        self._objective = objective
        self._smoothing = trainer.args.label_smoothing_factor
        if self._smoothing and not objective.can_smooth:
            raise OptionError(
                f"Label smoothing is for a loss over classes or tokens, and this model's is {objective.description}. "
                "Set label_smoothing_factor to 0."
            )
        self._scales: Tensor | None = None  # from each term's sum over a batch to its part of the update's loss
        self._is_verified = False
        self._expected: _Expected | None = None
        self._evaluated: list[Tensor] = []  # [term, (sum, count)] of each batch

    @classmethod
    def for_run(cls, trainer: "transformers.Trainer", batch: Batch) -> "UpdateLoss | None":
        """Return the run's loss, or None where it is the user's own or the ranks hold parts of the same sequences."""
        splits_sequences = trainer.get_cp_size() * trainer.get_sp_size() > 1
        if trainer.compute_loss_func is not None or splits_sequences:
            return None
        if trainer.args.label_smoothing_factor and learns_prompts(trainer.model):
            raise OptionError("Trainer cannot smooth the labels of prompt tuning. Set label_smoothing_factor to 0.")
        objective = choose_objective(trainer.model, trainer.data_collator, batch)
        return None if objective is None else cls(trainer, objective)

    def start_update(self, batches: Sequence[Batch]) -> None:
        """Count the items of an update. Every rank must call this."""
        arguments = self._trainer.args
        totals = torch.stack([self._objective.counts(batch) for batch in batches]).sum(0).to(arguments.device)
        if not self._objective.is_mean:
            totals = torch.full_like(totals, self._trainer.get_tp_size() / arguments.world_size)
        elif arguments.world_size > 1 and arguments.average_tokens_across_devices:
            totals = self._trainer.accelerator.gather(totals[None]).mean(0)  # as the ranks' gradients are averaged
        self._scales = torch.where(totals > 0, 1 / totals, 0)

    def training_loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """Return the batch's part of the loss of the update."""
        assert self._scales is not None
        counts = self._objective.counts(batch)
        sums = self._terms(batch, outputs, counts)
        if self._objective.is_mean:
            sums = sums * counts.to(sums.device)
        if not self._is_verified and counts.any():
            self._expected = self._reference(batch, outputs, self._scales)
        return (sums * self._scales.to(sums.device)).sum()

    def verify(self, optimised: Tensor) -> None:
        """Raise a `CorpusError` if the loss that `Trainer` has just differentiated is not the reference."""
        expected = self._expected
        self._expected = None
        if expected is None:
            return
        found = float(optimised)
        if abs(found - expected.loss) > expected.tolerance * abs(expected.loss) + 1e-6:
            raise CorpusError(
                f"Training stopped before its first update: the loss of {self._model_name()} on the first batch is "
                f"{found:.6g}, but {self._objective.description} is {expected.loss:.6g}. Check that the model suits "
                "the collator's labels: a causal model shifts them by one position, and a masked model does not. If "
                "the model is meant to have a loss of its own, set model.has_custom_loss = True."
            )
        self._is_verified = True

    def evaluation_loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """Return the batch's own loss, and keep it for `mean_evaluation_loss`."""
        counts = self._objective.counts(batch)
        terms = self._terms(batch, outputs, counts)
        counts = counts.to(terms.device)
        self._evaluated.append(torch.stack([terms.detach() * counts, counts], dim=1))
        return terms.sum()

    def gather_evaluated(self) -> None:
        """Add up the ranks' last batches, less the rows that were repeated to fill them. Every rank must call this."""
        arguments = self._trainer.args
        if arguments.world_size > 1 and self._evaluated:
            size = arguments.eval_batch_size
            by_row = (self._evaluated.pop() / size).expand(size, -1, -1).contiguous()
            self._evaluated.append(self._trainer.accelerator.gather_for_metrics(by_row).sum(0))

    def mean_evaluation_loss(self) -> float | None:
        """Return the mean over all the items that were evaluated, which the batch size does not change."""
        if not self._evaluated:
            return None
        sums, counts = torch.stack(self._evaluated).cpu().double().sum(0).T
        return float(torch.where(counts > 0, sums / counts, 0).sum())

    def _terms(self, batch: Batch, outputs: Outputs, counts: Tensor) -> Tensor:
        if self._smoothing and outputs.get("logits") is None:
            raise OptionError(
                f"Label smoothing needs logits, and {self._model_name()} gives none, as with a fused loss. "
                "Set label_smoothing_factor to 0, or turn the fused loss off."
            )
        terms = self._objective.terms(batch, outputs, self._smoothing)
        return torch.where(counts.to(terms.device) > 0, terms, 0)  # a mean over no labels is NaN

    @torch.no_grad()
    def _reference(self, batch: Batch, outputs: Outputs, scales: Tensor) -> _Expected | None:
        if "labels" in batch and outputs.get("logits") is None:
            return None  # a fused loss keeps no logits
        sums = self._objective.reference(batch, outputs, self._smoothing).cpu()
        if torch.is_tensor(outputs.get("aux_loss")):  # a mixture of experts adds a loss that balances its router
            config = stock_model(self._trainer.model).config.get_text_config()  # type: ignore[operator, union-attr]
            balancing = getattr(config, "router_aux_loss_coef", 0) * outputs["aux_loss"].cpu()
            sums = sums + balancing * self._objective.counts(batch).cpu()
        tolerance = _TOLERANCE if outputs["loss"].dtype.itemsize >= 4 else _TOLERANCE_IN_16_BITS
        return _Expected(float((sums * scales.cpu()).sum()), tolerance)

    def _model_name(self) -> str:
        return type(stock_model(self._trainer.model)).__name__
