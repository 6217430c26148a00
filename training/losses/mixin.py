"""The methods of `Trainer` that compute the loss."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import Tensor

from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.training.labelled_logits import LabelledLogits
from polycorpus.training.losses.objectives import Batch
from polycorpus.training.losses.update import UpdateLoss
from polycorpus.training.models.weighted_lm import loss_metrics, loss_sums, weighted_model
from polycorpus.training.ownership import TrainerMixin


class LossMixin(TrainerMixin):
    """Optimises the mean over all the labels of an update, under accumulation, label smoothing and several ranks."""

    label_smoother: Any
    _labelled_logits: LabelledLogits | None = None  # in the training under way
    _training_loss: UpdateLoss | None = None  # in the training under way
    _evaluation_loss: UpdateLoss | None = None  # in the evaluation under way
    _weighted_sums: list[Tensor] | None = None  # a `WeightedLM`'s, in the evaluation under way
    _is_our_training = False
    _is_our_evaluation = False

    def train(self, *given: Any, **named: Any) -> Any:
        self._is_our_training = self._is_ours()
        try:
            return super().train(*given, **named)
        finally:
            self._labelled_logits = self._training_loss = None
            self._is_our_training = False

    def get_batch_samples(self, *given: Any, **named: Any) -> Any:
        batches, count = super().get_batch_samples(*given, **named)
        if self._is_our_training and batches and isinstance(batches[0], Mapping):
            self._training_loss = self._training_loss or UpdateLoss.for_run(self, batches[0])
            if self._training_loss is not None:
                self._training_loss.start_update(batches)
        return batches, count

    def training_step(self, *given: Any, **named: Any) -> Any:
        loss = super().training_step(*given, **named)
        if self._training_loss is not None and not self._overrides_loss():
            self._training_loss.verify(loss)
        return loss

    def evaluation_loop(self, dataloader: Any, *more: Any, **named: Any) -> Any:
        weighted = weighted_model(self.model)
        prefix = named.get("metric_key_prefix", "eval")
        self._is_our_evaluation = self._is_ours() or self._is_ours(getattr(dataloader, "dataset", None))
        self._evaluation_loss = None
        self._weighted_sums = None if weighted is None else []
        try:
            output = super().evaluation_loop(dataloader, *more, **named)
        finally:
            self._is_our_evaluation = False
        mean = self._evaluation_loss and self._evaluation_loss.mean_evaluation_loss()
        if mean is not None and not self._overrides_loss():
            output.metrics[f"{prefix}_loss"] = mean
        if weighted is not None:
            output.metrics.update(loss_metrics(weighted, self._weighted_sums or [], prefix))
        self._evaluation_loss = self._weighted_sums = None
        return output

    def prediction_step(
        self, model: torch.nn.Module, inputs: Any, prediction_loss_only: bool, *more: Any, **named: Any
    ) -> Any:
        if not self._is_our_evaluation:
            return super().prediction_step(model, inputs, prediction_loss_only, *more, **named)
        inputs = accepted_inputs(self.model, self._prepare_inputs(inputs))
        self._evaluation_loss = self._evaluation_loss or UpdateLoss.for_run(self, inputs)
        weighted = weighted_model(self.model) if "labels" in inputs else None
        keeps_logits = weighted is not None or not prediction_loss_only
        loss, outputs, labels = super().prediction_step(model, dict(inputs), not keeps_logits, *more, **named)
        if self._evaluation_loss is not None and loss is not None and not self._overrides_loss():
            self._evaluation_loss.gather_evaluated()
        if weighted is not None and self._weighted_sums is not None:
            # Gathering drops the rows that were repeated to fill the ranks' last batch.
            self._weighted_sums.append(self.accelerator.gather_for_metrics(loss_sums(weighted, inputs, outputs)).cpu())
        return (loss, None, None) if prediction_loss_only else (loss, outputs, labels)

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: Any,
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Any:
        is_training = self._is_our_training and model.training
        if not (is_training or self._is_our_evaluation):
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        inputs = accepted_inputs(self.model, inputs)
        ours = self._training_loss if is_training else self._evaluation_loss

        def compute(module: torch.nn.Module, batch: Batch) -> tuple[Tensor, Any]:
            if ours is None or not self._has_targets(batch):
                return super(LossMixin, self).compute_loss(module, dict(batch), True, num_items_in_batch)
            outputs, named_outputs = self._run_model(module, batch)
            if not is_training:
                return ours.evaluation_loss(batch, named_outputs), outputs
            return ours.training_loss(batch, named_outputs) * self._later_divisor(num_items_in_batch), outputs

        if return_outputs:
            return compute(model, inputs)
        # An override may have its own use for the logits, and the stock label smoother reads them all.
        reads_logits = self._overrides_loss() or (ours is None and self.label_smoother is not None)
        if self._labelled_logits is None or reads_logits or not is_training:
            return compute(model, inputs)[0]
        return self._labelled_logits.loss(
            inputs, lambda batch: compute(model, batch)[0], lambda batch: compute(self.model, batch)[0]
        )

    def _run_model(self, model: torch.nn.Module, batch: Batch) -> tuple[Any, dict[str, Any]]:
        """Return the model's outputs as it gave them, and by name. Its loss is its own mean, with no smoothing."""
        smoother = self.label_smoother
        self.label_smoother = None
        try:
            loss, outputs = super().compute_loss(model, dict(batch), True, None)
        finally:
            self.label_smoother = smoother
        if isinstance(outputs, Mapping):
            return outputs, {**outputs, "loss": loss}
        return outputs, {"loss": loss, "logits": outputs[1] if len(outputs) > 1 else None}

    def _later_divisor(self, num_items_in_batch: Tensor | int | None) -> int:
        """Return what `training_step` will divide the loss by."""
        is_scaled = self.loss_is_scaled_for_ga
        if is_scaled is None:
            is_scaled = self.model_accepts_loss_kwargs and num_items_in_batch is not None
        return 1 if is_scaled else self.current_gradient_accumulation_steps

    def _overrides_loss(self) -> bool:
        """Return whether a subclass, above this mixin or below it, has a `compute_loss` of its own."""
        methods = [getattr(method, "__func__", None) for method in (self.compute_loss, super().compute_loss)]
        return methods != [LossMixin.compute_loss, transformers.Trainer.compute_loss]

    @staticmethod
    def _has_targets(batch: Batch) -> bool:
        """Return whether the batch still has its targets. An override may have taken the labels out."""
        return "labels" in batch or "target_latents" in batch
