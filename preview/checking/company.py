"""Whether a row gives the same in a batch, padded or packed, as it does alone."""

import math
from collections.abc import Iterator

import torch

from polycorpus.collators.packing.boundaries import SequenceBoundaries
from polycorpus.collators.packing.probe import ROWS_SEEN, give_model, try_packing
from polycorpus.collators.sequences import SequenceCollator
from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import CorpusError
from polycorpus.preview.checking.problems import Finding, problem
from polycorpus.preview.checking.rows import Batch, Sample, changed, label_count
from polycorpus.preview.checking.running import Bench, Outputs, distance
from polycorpus.processors.tokens import IGNORE

_PADDING_CURE = (
    "Padding needs the label -100 and a 0 in attention_mask, and belongs on the right unless there are position_ids. "
    "For a model that reads no mask, build rows of one length, or use batches of one row."
)
_PACKING_CURE = "Keep the position_ids that restart, and send no attention_mask of ones; or give padding_free=False."
_AUDIO = "Some audio models read no mask: crop the rows to one length, or group them by length, to pad less."


def find_seams(bench: Bench, sample: Sample) -> Iterator[Finding]:
    """As `Trainer` will, give the model to each collator that packs."""
    for collator in collators_in(bench.collator):
        if not (isinstance(collator, SequenceCollator) and collator.padding_free):
            continue
        had_model, rows = collator.model is not None, [each.row for each in sample.examples]
        give_model(collator, bench.stock)
        if collator is not bench.collator and not all(name in rows[0] for name in collator.processed_columns):
            continue  # the wrapper makes its rows, and it tries the first by itself
        try:
            try_packing(collator, bench.model, rows[:: math.ceil(len(rows) / ROWS_SEEN)])
        except CorpusError as error:
            fault, _, cure = str(error).partition(". Give ")
            yield problem("packing", fault, f"Give {cure}" if cure else _PACKING_CURE)
            collator.padding_free = False  # so that the other trials can go on
        except KeyError:  # a subclass has taken `position_ids` away, and `try_company` shows what comes of that
            collator.model = None
        if not had_model and collator._seams not in (None, SequenceBoundaries()):
            yield "Packing needs masks from the model. Trainer gives it to the collator; in your own loop, set model=."


def try_company(bench: Bench, sample: Sample) -> Iterator[Finding]:
    with changed(bench.collator, padding="longest", pad_to_multiple_of=None):
        if (first := next(bench.labelled(sample.examples), None)) is None:
            return
        others = [each for each in sample.examples if each is not first[0]]
        longer = [each for each in others if each.size >= 1.5 * first[0].size] or others[::-1]
        second = next(bench.labelled(longer), first)
    # Packed, the short row comes second, where it could see the other.
    batch, alone = bench.collate(second[0], first[0]), [second[1], first[1]]
    ids, mask, labels = (batch.get(name) for name in ("input_ids", "attention_mask", "labels"))
    is_packed = ids is not None and len(ids) == 1
    shapes = [[each.shape[1:] for each in one.values() if torch.is_tensor(each)] for one in (batch, *alone)]
    if not is_packed and shapes[0] == shapes[1] == shapes[2]:
        return  # nothing is padded
    if torch.is_tensor(labels) and labels.ndim > 1 and not labels.is_floating_point():
        is_masked = torch.is_tensor(mask) and ids is not None and mask.shape == labels.shape
        own = [_real(each["labels"]) for each in alone]
        if (is_masked and labels.ndim == 2 and (labels[mask == 0] != IGNORE).any()) or _has_more(labels, own):
            yield problem("padding", "Padding changes the loss: it has labels", "Give it the label -100.")
            return
        if not torch.equal(_real(labels), torch.cat(own)):
            yield "The collator gives a row other labels in company, so padding was not tried."
            return
    with bench.comparing():
        together, each = bench.run(batch, exact=True), [bench.run(one, exact=True) for one in alone]
        change = _logits_change(bench, [batch, *alone], [together, *each])
        change = change or _loss_change(bench, batch, alone, together, each)
    if not change:
        return
    if is_packed:
        yield problem("packing", f"Packed samples see each other, or lose their positions: {change}", _PACKING_CURE)
    elif ids is not None or getattr(bench.config, "is_encoder_decoder", False):
        yield problem("padding", f"Padding changes the loss: {change}", _PADDING_CURE)
    else:
        yield f"In a padded batch, {change}. {_AUDIO}"


def _real(labels: torch.Tensor) -> torch.Tensor:
    return labels[labels != IGNORE]


def _has_more(labels: torch.Tensor, own: list[torch.Tensor]) -> bool:
    """Whether the short row has its own labels, and others before or after them."""
    if len(labels) != 2 or len(found := _real(labels[1])) <= len(own[1]):
        return False
    return torch.equal(found[: len(own[1])], own[1]) or torch.equal(found[-len(own[1]) :], own[1])


def _logits_change(bench: Bench, batches: list[Batch], outputs: list[Outputs]) -> str | None:
    """Of the short row, where it has labels."""
    picked = []
    for batch, (_, logits, _) in zip(batches, outputs, strict=True):
        if logits is None or not torch.is_tensor(labels := batch.get("labels")) or "input_values" in batch:
            return None
        if logits.ndim == 3 and logits.shape[:2] == labels.shape[:2]:
            logits = logits[(labels != IGNORE).reshape(*labels.shape[:2], -1).any(-1).to(logits.device)]
        elif logits.ndim != 2:
            return None
        picked.append(logits)
    gap = distance(picked[0][-len(picked[2]) :], picked[2])
    return f"a row's logits differ by {gap:.2%} from those that it has alone" if gap > bench.rounding else None


def _loss_change(bench: Bench, batch: Batch, alone: list[Batch], together: Outputs, each: list[Outputs]) -> str | None:
    if together.has_router_loss:  # which depends on all tokens of a batch together
        return None
    loss, first, second = (float(one.loss or 0) for one in (together, *each))
    counts = [label_count(one) or int(one.get("attention_mask", torch.ones(1)).count_nonzero()) for one in alone]
    expected = (first * counts[0] + second * counts[1]) / sum(counts)
    if any(math.isclose(loss, one, rel_tol=bench.rounding) for one in (expected, (first + second) / 2, first + second)):
        return None
    labels = batch.get("labels")
    if torch.is_tensor(labels) and "input_ids" in batch and labels.shape == batch["input_ids"].shape:
        # The labels may have weights of their own, so only the short row keeps any.
        places, labels = (labels != IGNORE).reshape(*labels.shape[:2], -1).any(-1).nonzero(), labels.clone()
        labels[tuple(places[: counts[0]].T)] = IGNORE
        loss, expected = float(bench.run({**batch, "labels": labels}, exact=True).loss or 0), second
    if math.isclose(loss, expected, rel_tol=bench.rounding, abs_tol=1e-4):
        return None
    return f"the loss is {loss:.5g}, and {expected:.5g} when each row is alone"
