"""Whether the model takes the batches, and gives a loss that makes sense."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from polycorpus.checks.model_runner import ModelRunner, Outputs
from polycorpus.checks.problems import Finding, Problem, describe_error, problem
from polycorpus.checks.rows import Batch, RowSample, label_count
from polycorpus.processors.tokens import IGNORE

_PAIRED_ROWS = 3
_RESIZE_FIX = (
    "Use the processor that belongs to this model, or call model.resize_token_embeddings with the processor's "
    "vocabulary size; a classifier needs num_labels."
)
_NOT_TAKEN_FIX = "Use the model class, collator and processor of one family, and a max_length that the model can hold."
_NOT_FINITE_FIX = (
    "Look for NaN or infinity in the weights and in that row. A model that overflows in float16 needs bfloat16 or "
    "float32, and CTC needs ctc_zero_infinity=True where a text is longer than its frames."
)
_FAR_OFF_FIX = "Check that the weights loaded whole, that the processor is this model's, and that the loss is a mean."


class _OutOfRange(Exception):
    """An id lies past the end of a table of `size` rows."""

    def __init__(self, index: int, size: int, table: str) -> None:
        super().__init__(index, size, table)
        self.index = index
        self.size = size
        self.table = table


class _IndexGuard(TorchFunctionMode):
    """Stops an index that is out of range before it reaches a GPU, where it would end the process."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self._names = {id(weight): name for name, weight in model.named_parameters()}

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is F.embedding and len(args) > 1:
            ids, table = args[:2]
            self._check(ids, len(table), self._names.get(id(table), "an embedding"))
        elif function is F.cross_entropy and len(args) > 1 and not args[1].is_floating_point():
            logits, labels = args[:2]
            classes = logits.shape[min(1, logits.ndim - 1)]
            self._check(labels[labels != kwargs.get("ignore_index", IGNORE)], classes, "the output layer")
        return function(*args, **kwargs)

    def _check(self, ids: torch.Tensor, size: int, table: str) -> None:
        wrong = ids[(ids < 0) | (ids >= size)]
        if len(wrong):
            raise _OutOfRange(int(wrong.max()), size, table)


def try_inputs(runner: ModelRunner, sample: RowSample) -> Iterator[Finding]:
    """Run the rows with the highest id and label, the longest, the shortest with each set of inputs, and a pair."""
    tried = list({extreme.name: extreme.batch for extreme in sample.extremes.values()}.items())
    pair = sample.examples[:2]
    both = " with ".join(example.name for example in pair)
    try:
        tried += [(example.name, batch) for example, batch in runner.labelled_batches(sample.shortest_by_inputs())]
        pair_batch = runner.collate(*pair)
        if label_count(pair_batch) != 0:
            tried.append((both, pair_batch))
    except Exception as error:
        fault = f"The collator takes rows one by one, but not row {both}. {describe_error(error)}"
        yield problem("refused", fault, "Give all rows the same columns, and pad whatever differs in length.")
        return
    measured = []
    for name, batch in tried:
        try:
            with torch.no_grad(), _IndexGuard(runner.model):
                outputs = runner.run(batch)
        except torch.OutOfMemoryError:
            yield f"Row {name} was too large for the memory at hand."
            continue
        except Exception as error:
            yield _refusal(runner, name, batch, error)
            return
        if outputs.loss is None:
            fix = "Load it with the head for this task. If your loop computes the loss, wrap both in one module."
            yield problem("batch", f"{runner.name} takes the batch of row {name}, but gives no single loss", fix)
            return
        if not outputs.loss.isfinite():
            yield problem("loss_not_finite", f"The loss of row {name} is {float(outputs.loss)}", _NOT_FINITE_FIX)
            return
        chance = _chance_loss(batch, outputs)
        if chance:
            measured.append((float(outputs.loss), chance, label_count(batch) or 1))
    if measured:
        losses, chances, counts = torch.tensor(measured).T
        shares = counts / counts.sum()
        yield from _judge_loss(float(losses @ shares), float(chances @ shares))


def _refusal(runner: ModelRunner, name: str, batch: Batch, error: Exception) -> Problem:
    """Return the problem of a batch for which the model raised `error`."""
    refused = f"{runner.name} does not take the batch of row {name}"
    if not isinstance(error, _OutOfRange):
        return problem("batch", f"{refused} ({_describe_inputs(batch)}). {describe_error(error)}", _NOT_TAKEN_FIX)
    is_position_table = "pos" in error.table or "wpe" in error.table
    if is_position_table:
        fault = f"{refused}: it is longer than the {error.size:,} rows of {error.table}"
        return problem("batch", fault, "Lower max_length, or build shorter rows.")
    fault = (
        f"Row {name} has the id {error.index:,}, beyond the model's vocabulary: "
        f"{error.table} has {error.size:,} entries"
    )
    return problem("ids_beyond_embedding", fault, _RESIZE_FIX)


def _describe_inputs(batch: Batch) -> str:
    return ", ".join(f"{key} {list(value.shape)}" if torch.is_tensor(value) else key for key, value in batch.items())


def _chance_loss(batch: Batch, outputs: Outputs) -> float | None:
    """Return the loss of blind guessing, or None where the batch does not tell, as for CTC and regression."""
    labels = batch.get("labels")
    logits = outputs.logits
    if "target_latents" in batch:
        return 1 + float(batch["target_latents"].float().square().mean())
    if logits is None or not torch.is_tensor(labels) or labels.is_floating_point():
        return None
    if logits.shape[:-1] != labels.shape[:2] or "input_values" in batch:
        return None
    terms = 2 if labels.ndim == 3 else 1  # CSM adds its depth decoder's loss
    return terms * math.log(logits.shape[-1])


def _judge_loss(loss: float, chance: float) -> Iterator[Finding]:
    # A trained model does worse than chance on a vocabulary that is new to it, which is no fault.
    comparison = f"The loss is {loss:.3g}, where blind guessing gives {chance:.3g}"
    if loss > 2 * chance + 5 or loss < 0:
        yield problem("loss_far_off", comparison, _FAR_OFF_FIX)
    elif loss > chance + 1:
        yield f"{comparison}. That is usual where all this is new to the model; otherwise check the processor."


def try_pairing(runner: ModelRunner, sample: RowSample) -> Iterator[Finding]:
    """Check that a trained recogniser predicts a text better from its own sound than from another row's."""
    if not runner.is_encoder_decoder:
        return
    longer_half = sample.examples[len(sample.examples) // 2 :]
    labelled = islice(runner.labelled_batches(longer_half), _PAIRED_ROWS)
    batches = [batch for _, batch in labelled if "input_features" in batch]
    texts = {tuple(batch["labels"].flatten().tolist()) for batch in batches}
    if len(texts) < _PAIRED_ROWS:
        return
    with torch.no_grad():
        own = [runner.run(batch) for batch in batches]
        loss = fmean(outputs.loss_value for outputs in own)
        chance = _chance_loss(batches[0], own[0]) or 0
        if not 2 < loss < 0.8 * chance:  # it knows these texts, or nothing at all
            return
        swapped = [batch | {"labels": batches[index - 1]["labels"]} for index, batch in enumerate(batches)]
        other = fmean(runner.run(batch).loss_value for batch in swapped)
    if loss > 0.9 * other:
        fault = f"The loss is {loss:.3g} with each text's own sound, and {other:.3g} with another row's"
        fix = "Listen in the preview: the texts may belong to other clips or times, or the language may be another."
        yield problem("loss_far_off", fault, fix)
