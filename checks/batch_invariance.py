"""Whether a row gives the same result in a batch, padded or packed, as it does alone."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from polycorpus.checks.model_runner import ModelRunner, Outputs
from polycorpus.checks.packing.boundaries import SequenceBoundaries
from polycorpus.checks.packing.trial import ROWS_SEEN, PackingError, give_model, try_packing
from polycorpus.checks.problems import Finding, problem
from polycorpus.checks.rows import Batch, RowSample, label_count, labelled_positions, overriding_options
from polycorpus.collators.sequences import SequenceCollator
from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import CorpusError
from polycorpus.processors.tokens import IGNORE

_PADDING_FIX = (
    "Padding needs the label -100 and a 0 in attention_mask, and belongs on the right unless there are position_ids. "
    "For a model that reads no mask, build rows of one length, or use batches of one row."
)
_PACKING_FIX = "Keep the position_ids that restart, and send no attention_mask of ones; or give padding_free=False."
_AUDIO_NOTE = "Some audio models read no mask: crop the rows to one length, or group them by length, to pad less."
_NEGLIGIBLE_LOSS = 1e-4


class _Batches(NamedTuple):
    """Two rows in one batch, and each in a batch of its own."""

    together: Batch  # the short row comes second, where it could see the other if they are packed
    long: Batch
    short: Batch


def try_packing_collators(runner: ModelRunner, sample: RowSample) -> Iterator[Finding]:
    """Give the model to each collator that packs, as `Trainer` will, and run the packing trial."""
    rows = [example.row for example in sample.examples]
    for collator in collators_in(runner.collator):
        if not (isinstance(collator, SequenceCollator) and collator.padding_free):
            continue
        had_model = collator.model is not None
        give_model(collator, runner.stock)
        if collator is not runner.collator and not all(name in rows[0] for name in collator.processed_columns):
            continue  # the wrapper makes its rows, and it tries the first by itself
        try:
            try_packing(collator, runner.model, rows[:: math.ceil(len(rows) / ROWS_SEEN)])
        except CorpusError as error:
            if isinstance(error, PackingError):
                yield problem("packing", error.fault, error.fix)
            else:
                yield problem("packing", str(error), _PACKING_FIX)
            collator.padding_free = False  # so that the other trials can go on
        except KeyError:  # a subclass has taken `position_ids` away, and the next trial shows what comes of that
            collator.model = None
        if not had_model and collator._boundaries not in (None, SequenceBoundaries()):
            yield "Packing needs masks from the model. Trainer gives it to the collator; in your own loop, set model=."


def try_batch_invariance(runner: ModelRunner, sample: RowSample) -> Iterator[Finding]:
    """Compare the labels, logits and loss of a short row beside a long one with those that it has alone."""
    batches = _choose_batches(runner, sample)
    if batches is None:
        return
    ids = batches.together.get("input_ids")
    is_packed = ids is not None and len(ids) == 1
    if not is_packed and _row_shapes(batches.together) == _row_shapes(batches.long) == _row_shapes(batches.short):
        return  # nothing is padded
    finding = _compare_labels(batches)
    if finding is not None:
        yield finding
        return
    with torch.no_grad():
        outputs = [runner.run(batch, exact=True) for batch in batches]
        change = _logits_change(runner, batches, outputs) or _loss_change(runner, batches, outputs)
    if not change:
        return
    if is_packed:
        yield problem("packing", f"Packed samples see each other, or lose their positions: {change}", _PACKING_FIX)
    elif ids is not None or runner.is_encoder_decoder:
        yield problem("padding", f"Padding changes the loss: {change}", _PADDING_FIX)
    else:
        yield f"In a padded batch, {change}. {_AUDIO_NOTE}"


def _choose_batches(runner: ModelRunner, sample: RowSample) -> _Batches | None:
    """Return the batches of the shortest labelled row and a clearly longer one, or None if no row has labels."""
    with overriding_options(runner.collator, padding="longest", pad_to_multiple_of=None):
        shortest = next(runner.labelled_batches(sample.examples), None)
        if shortest is None:
            return None
        short, short_batch = shortest
        others = [example for example in sample.examples if example is not short]
        longer = [example for example in others if example.size >= 1.5 * short.size]
        long, long_batch = next(runner.labelled_batches(longer or others[::-1]), shortest)
    return _Batches(runner.collate(long, short), long_batch, short_batch)


def _row_shapes(batch: Batch) -> list[torch.Size]:
    return [value.shape[1:] for value in batch.values() if torch.is_tensor(value)]


def _compare_labels(batches: _Batches) -> Finding | None:
    """Return a finding if the rows have other labels together than alone."""
    labels = batches.together.get("labels")
    if not torch.is_tensor(labels) or labels.ndim < 2 or labels.is_floating_point():
        return None
    short_labels = _real(batches.short["labels"])
    if _labels_masked_positions(batches.together) or _has_extra_labels(labels, short_labels):
        return problem("padding", "Padding changes the loss: it has labels", "Give it the label -100.")
    if not torch.equal(_real(labels), torch.cat([_real(batches.long["labels"]), short_labels])):
        return "The collator gives a row other labels in a batch than alone, so padding was not tried."
    return None


def _real(labels: torch.Tensor) -> torch.Tensor:
    return labels[labels != IGNORE]


def _labels_masked_positions(batch: Batch) -> bool:
    labels = batch["labels"]
    mask = batch.get("attention_mask")
    if batch.get("input_ids") is None or not torch.is_tensor(mask) or labels.ndim != 2 or mask.shape != labels.shape:
        return False
    return bool((labels[mask == 0] != IGNORE).any())


def _has_extra_labels(labels: torch.Tensor, own: torch.Tensor) -> bool:
    """Return whether the second row of `labels` has its `own` labels, and others before or after them."""
    if len(labels) != 2:
        return False
    found = _real(labels[1])
    if len(found) <= len(own):
        return False
    return torch.equal(found[: len(own)], own) or torch.equal(found[-len(own) :], own)


def _labelled_logits(batch: Batch, logits: torch.Tensor | None) -> torch.Tensor | None:
    """Return the logits of the labelled positions, or of each row. Return None where they match neither, as in CTC."""
    labels = batch.get("labels")
    if logits is None or not torch.is_tensor(labels) or "input_values" in batch:
        return None
    if logits.ndim == 3 and logits.shape[:2] == labels.shape[:2]:
        return logits[labelled_positions(labels).to(logits.device)]
    return logits if logits.ndim == 2 else None


def _logits_change(runner: ModelRunner, batches: _Batches, outputs: Sequence[Outputs]) -> str | None:
    """Describe how the short row's logits change in the batch, or return None if they do not."""
    together, long, short = (
        _labelled_logits(batch, output.logits) for batch, output in zip(batches, outputs, strict=True)
    )
    if together is None or long is None or short is None:
        return None

    def recompute() -> torch.Tensor:
        logits = _labelled_logits(batches.short, runner.exact_logits(batches.short))
        assert logits is not None
        return logits

    gap = runner.trial.difference(together[-len(short) :], short, recompute)
    if not gap:
        return None
    return f"a row's logits differ by {gap:.2%} from those that it has alone"


def _loss_change(runner: ModelRunner, batches: _Batches, outputs: Sequence[Outputs]) -> str | None:
    """Describe how the batch's loss differs from what its rows' own losses give, or return None if it does not."""
    if outputs[0].has_router_loss:  # which depends on all tokens of a batch together
        return None
    loss, long_loss, short_loss = (output.loss_value for output in outputs)
    long_count = _item_count(batches.long)
    short_count = _item_count(batches.short)
    expected = (long_loss * long_count + short_loss * short_count) / (long_count + short_count)
    reductions = (expected, (long_loss + short_loss) / 2, long_loss + short_loss)  # over labels, over rows, a sum
    nearest = min(reductions, key=lambda reduction: abs(reduction - loss))
    if _is_same_loss(runner, batches.together, loss, nearest):
        return None
    batch = batches.together
    labels = batch.get("labels")
    if torch.is_tensor(labels) and "input_ids" in batch and labels.shape == batch["input_ids"].shape:
        # The labels may have weights of their own, so only the short row keeps any.
        labels = labels.clone()
        of_long_row = labelled_positions(labels).nonzero()[:long_count]
        labels[tuple(of_long_row.T)] = IGNORE
        batch = {**batch, "labels": labels}
        loss = runner.run(batch, exact=True).loss_value
        expected = short_loss
        if _is_same_loss(runner, batch, loss, expected):
            return None
    return f"the loss is {loss:.5g}, and {expected:.5g} when each row is alone"


def _item_count(batch: Batch) -> int:
    """Return how many labels, or else unmasked frames, the batch's loss is a mean over."""
    return label_count(batch) or int(batch.get("attention_mask", torch.ones(1)).count_nonzero())


def _is_same_loss(runner: ModelRunner, batch: Batch, loss: float, other: float) -> bool:
    """Return whether `other` is the batch's `loss`, but for rounding."""
    if abs(loss - other) <= _NEGLIGIBLE_LOSS:
        return True

    def recompute() -> torch.Tensor:
        return torch.tensor([runner.run(batch, exact=True).loss_value])

    return not runner.trial.difference(torch.tensor([other]), torch.tensor([loss]), recompute)
