"""What each family's loss is a mean over, and the same loss computed a second time from the model's logits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from polycorpus.processors.tokens import IGNORE
from polycorpus.training.models.csm import predictable_labels

Batch = Mapping[str, Any]
Outputs = Mapping[str, Any]

_POSITIONS_AT_ONCE = 1024  # a float32 copy of every position's logits could fill the memory


class Objective:
    """A loss that is the sum of one or more terms, each of which is a mean over the items of a batch."""

    description: ClassVar[str]
    can_smooth: ClassVar[bool] = False
    is_mean = True  # False where the model adds its rows' losses up

    def counts(self, batch: Batch) -> Tensor:
        """Return, for each term, the number of items in the batch, or the sum of their weights."""
        raise NotImplementedError

    def terms(self, batch: Batch, outputs: Outputs, smoothing: float) -> Tensor:
        """Return the model's own value of each term, with label smoothing added."""
        return outputs["loss"].float().reshape(1)

    def reference(self, batch: Batch, outputs: Outputs, smoothing: float) -> Tensor:
        """Return each term as a sum over the batch's items, computed from the logits."""
        raise NotImplementedError


class CrossEntropy(Objective):
    """A loss whose targets are classes or tokens."""

    can_smooth = True

    def targets(self, batch: Batch) -> Tensor:
        """Return what each position predicts, and -100 where it predicts nothing."""
        raise NotImplementedError

    def weights(self, batch: Batch) -> Tensor:
        return (self.targets(batch) != IGNORE).float()

    def logits(self, batch: Batch, outputs: Outputs) -> Tensor:
        return outputs["logits"]

    def counts(self, batch: Batch) -> Tensor:
        return self.weights(batch).sum().reshape(1)

    def terms(self, batch: Batch, outputs: Outputs, smoothing: float) -> Tensor:
        loss = super().terms(batch, outputs, smoothing)
        if not smoothing:
            return loss
        margin = _mean_margin(self.logits(batch, outputs), self.targets(batch), self.weights(batch))
        return loss + smoothing * margin.to(loss.device)

    def reference(self, batch: Batch, outputs: Outputs, smoothing: float) -> Tensor:
        logits = self.logits(batch, outputs)
        return _summed_cross_entropy(logits, self.targets(batch), self.weights(batch), smoothing).reshape(1)


@dataclass
class TokenLoss(CrossEntropy):
    """The loss of a causal, masked or encoder-decoder language model."""

    description = "the cross-entropy of its logits"

    shift: int  # how far a label lies after the position that predicts it
    soft_masked_weight: float | None = None  # that of a `WeightedLM`

    def targets(self, batch: Batch) -> Tensor:
        return batch["shift_labels"] if "shift_labels" in batch else self._shifted(batch["labels"], IGNORE)

    def weights(self, batch: Batch) -> Tensor:
        weights = super().weights(batch)
        if self.soft_masked_weight is None and "loss_weight" in batch:
            return weights * self._shifted(batch["loss_weight"], 0)
        if self.soft_masked_weight is not None and "soft_masked" in batch:
            is_repeat = self._shifted(batch["soft_masked"], 0).bool()
            return weights * torch.where(is_repeat, self.soft_masked_weight, 1.0)
        return weights

    def logits(self, batch: Batch, outputs: Outputs) -> Tensor:
        """Return the logits of the text. Some vision models put positions of their own before it."""
        return outputs["logits"][:, -self.targets(batch).shape[1] :]

    def _shifted(self, values: Tensor, padding: int) -> Tensor:
        return F.pad(values[:, self.shift :], (0, self.shift), value=padding)


class ClassLoss(CrossEntropy):
    """The loss of a classifier with one class for each row."""

    description = "the cross-entropy of its logits"

    def targets(self, batch: Batch) -> Tensor:
        return batch["labels"]


class RowLoss(Objective):
    """A loss that is a mean over the batch's rows."""

    def counts(self, batch: Batch) -> Tensor:
        return torch.full((1,), float(len(batch["labels"])), device=batch["labels"].device)


class MultiLabelLoss(RowLoss):
    description = "the binary cross-entropy of its logits"

    def reference(self, batch: Batch, outputs: Outputs, smoothing: float) -> Tensor:
        logits, labels = _by_row(outputs["logits"], batch["labels"])
        return F.binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(1).sum().reshape(1)


class RegressionLoss(RowLoss):
    description = "the mean squared error of its outputs"

    def reference(self, batch: Batch, outputs: Outputs, smoothing: float) -> Tensor:
        predictions, labels = _by_row(outputs["logits"], batch["labels"])
        return (predictions - labels).square().mean(1).sum().reshape(1)


class CTCLoss(RowLoss):
    """The sum over the rows, or with `ctc_loss_reduction="mean"` the mean of each row's loss for one label."""

    description = "the CTC loss of its logits"

    def __init__(self, model: PreTrainedModel, blank: int) -> None:
        self._model = model
        self._blank = blank
        self.is_mean = model.config.ctc_loss_reduction == "mean"

    def reference(self, batch: Batch, outputs: Outputs, smoothing: float) -> Tensor:
        log_probabilities = outputs["logits"].float().log_softmax(-1).cpu()
        rows, most_frames = log_probabilities.shape[:2]
        frames = torch.full((rows,), most_frames)
        if "attention_mask" in batch:
            frames = self._model._get_feat_extract_output_lengths(batch["attention_mask"].sum(-1)).long().cpu()
        labels = batch["labels"].cpu()
        lengths = (labels != IGNORE).sum(1)
        losses = F.ctc_loss(
            log_probabilities.transpose(0, 1),
            labels[labels != IGNORE],
            frames,
            lengths,
            blank=self._blank,
            reduction="none",
            zero_infinity=self._model.config.ctc_zero_infinity,
        )
        return (losses / lengths.clamp(min=1) if self.is_mean else losses).sum().reshape(1)


class CSMLoss(Objective):
    """The backbone's mean over first codes, plus the depth decoder's mean over the other codes."""

    description = "the cross-entropy of its backbone and depth decoder"
    can_smooth = True

    def counts(self, batch: Batch) -> Tensor:
        labels = predictable_labels(batch["labels"], batch.get("attention_mask"))
        return torch.stack([(labels[..., 0] != IGNORE).sum(), (labels[..., 1:] != IGNORE).sum()]).float()

    def terms(self, batch: Batch, outputs: Outputs, smoothing: float) -> Tensor:
        losses = torch.stack([outputs["backbone_loss"], outputs["depth_decoder_loss"]]).float()
        if not smoothing:
            return losses
        margins = [_mean_margin(logits, targets, targets != IGNORE) for logits, targets in self._parts(batch, outputs)]
        return losses + smoothing * torch.stack(margins)

    def reference(self, batch: Batch, outputs: Outputs, smoothing: float) -> Tensor:
        parts = self._parts(batch, outputs)
        return torch.stack([_summed_cross_entropy(logits, each, each != IGNORE, smoothing) for logits, each in parts])

    def _parts(self, batch: Batch, outputs: Outputs) -> list[tuple[Tensor, Tensor]]:
        """Return the logits and the targets of each term."""
        labels = predictable_labels(batch["labels"], batch.get("attention_mask"))
        other_codes = labels[..., 1:][(labels[..., 1:] != IGNORE).any(-1)]
        backbone = outputs["logits"][:, :-1], labels[:, 1:, 0]
        # In a batch with no frame for it, the decoder runs on one that has no target.
        decoder = outputs["depth_decoder_logits"][: len(other_codes)], other_codes
        return [backbone, decoder]


class FlowMatchingLoss(Objective):
    """ACE-Step's mean over real frames."""

    description = "the mean of its frames' squared errors"

    def counts(self, batch: Batch) -> Tensor:
        return (batch["attention_mask"] != 0).sum().float().reshape(1)

    def reference(self, batch: Batch, outputs: Outputs, smoothing: float) -> Tensor:
        """Return the model's own loss, whose noise it draws inside. This tests only how batches are weighed."""
        return outputs["loss"] * self.counts(batch)


def _mean_margin(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return how far the targets' logits lie above the mean logit. Label smoothing adds its factor times this."""
    targets, weights = targets.to(logits.device), weights.to(logits.device)
    chosen = logits.gather(-1, targets.clamp(min=0)[..., None])[..., 0]
    margins = torch.where(targets != IGNORE, chosen - logits.mean(-1, dtype=torch.float32), 0)
    total = weights.sum()
    return (margins * weights).sum() / torch.where(total > 0, total, 1)


def _summed_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    targets, weights = targets.to(logits.device), weights.to(logits.device)
    total = torch.zeros((), device=logits.device)
    for places in (targets != IGNORE).nonzero().split(_POSITIONS_AT_ONCE):
        index = tuple(places.T)
        losses = F.cross_entropy(logits[index].float(), targets[index], reduction="none", label_smoothing=smoothing)
        total += (losses * weights[index]).sum()
    return total


def _by_row(predictions: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    predictions = predictions.float().reshape(len(labels), -1)
    return predictions, labels.reshape(len(labels), -1).to(predictions)
