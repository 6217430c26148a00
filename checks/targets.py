"""Whether each position predicts the token that it should, without seeing it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F

from polycorpus.checks.model_runner import ModelRunner
from polycorpus.checks.problems import Finding, problem
from polycorpus.checks.rows import Batch, RowSample, labelled_positions
from polycorpus.processors.tokens import IGNORE

_MIN_LABELS = 6  # fewer may agree with their inputs by chance
_TRIED_ROWS = 64
_USE_CAUSAL_MODEL = (
    "Use a causal model (BERT and its relatives need is_decoder=True), or a masked objective with a masked language "
    "model."
)


class _Tokens(NamedTuple):
    """A one-row batch, with the token ids that its labelled positions are given."""

    batch: Batch
    ids: torch.Tensor
    input_name: str | None  # where the batch holds the ids; None if the model makes them from the labels


def try_targets(runner: ModelRunner, sample: RowSample) -> Iterator[Finding]:
    """Find labels that are shifted wrongly, or that the model can see."""
    if not sample.examples or "labels" not in sample.examples[0].inputs:
        return
    spread = sample.examples[:: max(1, len(sample.examples) // _TRIED_ROWS)]
    found = next(runner.labelled_batches(spread, _MIN_LABELS), None)
    if found is None:
        batch = runner.collate(spread[0])
        if "input_ids" in batch and batch["input_ids"].shape == batch["labels"].shape:
            yield f"No row has {_MIN_LABELS} labels, so nothing shows that the model cannot see them."
        return
    example, batch = found
    labels = batch["labels"]
    input_name = next((name for name in ("decoder_input_ids", "input_ids") if name in batch), None)
    if runner.is_encoder_decoder and input_name != "decoder_input_ids":
        start = getattr(runner.config, "decoder_start_token_id", None)
        if labels[0, 0] == start:
            fault = f"The labels of row {example.name} begin with the start token, which {runner.name} adds by itself"
            yield problem("label_shift", fault, "Leave the first label out.")
        decoder_ids = F.pad(labels[:, :-1], (1, 0), value=start or 0)
        yield from _judge_shift(runner, _Tokens(batch, decoder_ids, None))
    elif input_name is not None and batch[input_name].shape == labels.shape and not labels.is_floating_point():
        yield from _judge_shift(runner, _Tokens(batch, batch[input_name], input_name))
    # Any other labels are for the whole row, or for CTC.


def _judge_shift(runner: ModelRunner, tokens: _Tokens) -> Iterator[Finding]:
    """Work out how far ahead of its input each position is trained to predict. It should be one token."""
    labels = tokens.batch["labels"]
    with torch.enable_grad():
        loss, logits, _ = runner.run(tokens.batch, exact=True)
        if loss is None or logits is None or logits.shape[:2] != labels.shape[:2]:
            yield f"{runner.name} gives no logits for each position, so nothing shows that it cannot see its labels."
            return
        predicted = _tokens_predicted(loss, logits)
    given = _first_codebook(tokens.ids)
    wanted = _first_codebook(labels)
    is_masked = _is_masked(given, wanted)
    # Position i is trained on labels[i + model_shift], which is the input at i + model_shift + batch_shift.
    batch_shifts = set() if is_masked else _shifts(wanted, given)
    model_shifts = {0, 1}
    if predicted is not None:
        model_shifts = _shifts(predicted, wanted) or model_shifts
    ahead = {batch_shift + model_shift for batch_shift in batch_shifts for model_shift in model_shifts}
    if ahead == {0}:
        fault = f"{runner.name} can see the tokens that it must predict: each position's label is its own input"
        yield problem("sees_labels", fault, f"{_USE_CAUSAL_MODEL} A model that shifts no labels needs shifted=True.")
    elif ahead == {2}:
        fault = f"The labels are shifted twice, by the collator and by {runner.name}, so it learns to skip a token"
        yield problem("label_shift", fault, "Give the collator shifted=False.")
    elif ahead:
        batch_shift = min(shift for shift in batch_shifts if 1 - shift in model_shifts)
        moved = _moved_by_later_tokens(runner, tokens, batch_shift)
        if moved:
            fault = f"{runner.name} can see the tokens that it must predict: a change moved its logits by {moved:.2%}"
            yield problem("sees_labels", fault, _USE_CAUSAL_MODEL)
        elif predicted is not None and labels.ndim == 2 and not _is_weighted(tokens.batch):
            yield from _judge_scale(float(loss.detach()), logits[0].detach(), predicted)
    elif model_shifts == {1} and is_masked and _ignores_later_tokens(runner, tokens):
        fault = f"The batches are masked, but {runner.name} is causal and predicts each next token"
        yield problem("label_shift", fault, 'Give the collator objective="clm", or use a masked language model.')


def _first_codebook(ids: torch.Tensor) -> torch.Tensor:
    """Return the first row's tokens. Of frames with several codebooks, return the first codebook."""
    return ids[0].reshape(ids.shape[1], -1)[:, 0]


def _tokens_predicted(loss: torch.Tensor, logits: torch.Tensor) -> torch.Tensor | None:
    """Return the token that the loss asks of each position of the first row: only its logit's gradient is negative."""
    if not (loss.requires_grad and logits.requires_grad):
        return None
    (gradient,) = torch.autograd.grad(loss, logits, allow_unused=True)
    if gradient is None:
        return None
    least, tokens = gradient[0].min(-1)
    return tokens.masked_fill(least >= 0, IGNORE).cpu()


def _shifts(earlier: torch.Tensor, later: torch.Tensor) -> set[int]:
    """Return which of the shifts 0 and 1 make `earlier[i]` equal `later[i + shift]`, wherever it has a value."""
    shifts = set()
    for shift in (0, 1):
        head = earlier[: len(earlier) - shift]
        agrees = (head == later[shift:])[head != IGNORE]
        if len(agrees) and agrees.all():
            shifts.add(shift)
    return shifts


def _is_masked(given: torch.Tensor, wanted: torch.Tensor) -> bool:
    """Return whether one token, which is never a label, stands at most of the labelled positions."""
    shown = given[wanted != IGNORE]
    if not len(shown):
        return False
    commonest = shown.mode().values
    return commonest not in wanted and 2 * int((shown == commonest).sum()) >= len(shown)


def _is_weighted(batch: Batch) -> bool:
    return "soft_masked" in batch and bool(batch["soft_masked"].any())


def _moved_by_later_tokens(runner: ModelRunner, tokens: _Tokens, shift: int) -> float:
    """Return how far a position's logits move, beyond rounding, when the labelled tokens after it change."""
    changes = _change_later_tokens(tokens, shift)
    if not changes:
        return 0.0
    before = runner.exact_logits(tokens.batch)[0]
    moves = []
    for position, batch in changes:  # a leak shows at both positions, and rounding does not strike twice
        after = runner.exact_logits(batch)[0]
        recompute = partial(_logits_at, runner, tokens.batch, position)
        moves.append(runner.trial.difference(after[position], before[position], recompute))
        if not moves[-1]:
            break
    return min(moves)


def _ignores_later_tokens(runner: ModelRunner, tokens: _Tokens) -> bool:
    """Return whether a position of a masked batch keeps its very logits when the tokens after it change."""
    changes = _change_later_tokens(tokens, None)
    if not changes:
        return False
    before = runner.exact_logits(tokens.batch)[0]
    return any(torch.equal(_logits_at(runner, batch, position), before[position]) for position, batch in changes)


def _logits_at(runner: ModelRunner, batch: Batch, position: int) -> torch.Tensor:
    return runner.exact_logits(batch)[0, position]


def _change_later_tokens(tokens: _Tokens, shift: int | None) -> list[tuple[int, Batch]]:
    """Return two positions, each with a batch in which the labelled tokens after it are others.

    Tokens without labels stay, since they may stand for images. There are none if the row has too few distinct tokens.

    Args:
        tokens: The batch to change.
        shift: How far an input lies after its own label. None for a masked batch, whose labels stay as they are.
    """
    labels = tokens.batch["labels"]
    positions = labelled_positions(labels)[0].nonzero()[:, 0] + (shift or 0)
    positions = positions[(positions > 0) & (positions < tokens.ids.shape[1])]
    source = labels if shift is None else tokens.ids
    choices = source[0, positions].unique(dim=0)
    if len(choices) < 2:
        return []
    changes = []
    for later in (positions[len(positions) // 2 :], positions[len(positions) // 3 :]):
        other_ids = tokens.ids.clone()
        is_last_choice = (tokens.ids[0, later] == choices[-1]).reshape(len(later), -1).all(-1)
        other_ids[0, later] = choices[torch.where(is_last_choice, 0, -1)]
        other_labels = labels.clone()
        if shift is not None:
            kept = labels[0, later - shift]
            other_labels[0, later - shift] = torch.where(kept == IGNORE, kept, other_ids[0, later])
        batch = {**tokens.batch, "labels": other_labels}
        if tokens.input_name is not None:
            batch[tokens.input_name] = other_ids
        changes.append((int(later[0]) - 1, batch))
    return changes


def _judge_scale(loss: float, logits: torch.Tensor, predicted: torch.Tensor) -> Iterator[Finding]:
    """Find a loss that is far from the mean cross-entropy of the model's own logits."""
    if not (predicted != IGNORE).any():
        yield problem("loss_far_off", f"The loss is {loss:.3g}, whatever the logits are", "Check how it is computed.")
        return
    plain = float(F.cross_entropy(logits.float(), predicted.to(logits.device)))
    if not plain / 3 - 0.1 < loss < 3 * plain + 1:
        fault = f"The loss is {loss:.3g}, but the mean cross-entropy of the model's own logits is {plain:.3g}"
        yield problem("loss_far_off", fault, "Return the mean over the labels: Trainer does the rest of the scaling.")
