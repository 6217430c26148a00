"""Trying a tiny packed batch on the model in hand: no list can say which models keep packed samples apart."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Any

import torch

from polycorpus.collators.base import Row
from polycorpus.collators.packing.boundaries import SequenceBoundaries, seams_to_try
from polycorpus.collators.packing.logits import evaluating, layer_outputs, logits_of, same_random_numbers
from polycorpus.collators.packing.meta_model import stock_model
from polycorpus.collators.packing.precision import has_flash_attention, mixed_precision
from polycorpus.errors import CorpusError, CorpusWarning
from polycorpus.packing import unpack
from polycorpus.processors.tokens import IGNORE

if TYPE_CHECKING:
    from polycorpus.collators.sequences import SequenceCollator

Batch = dict[str, Any]

ROWS_SEEN = 8  # of which two are tried
_LENGTHS = (48, 192, 768, 3072)
_UNMOVED = 1e-5  # with the same shapes a layer repeats its arithmetic, at any precision
_CURE = (
    "Give the collator padding_free=False (in a recipe, leave out --pack and --padding-free). "
    'To pad less, set train_sampling_strategy="group_by_length".'
)


def give_model(collator: "SequenceCollator", model: torch.nn.Module) -> bool:
    """Whether packing has yet to be tried on `model`, which the collator now holds."""
    if collator.model is not model:
        collator.model, collator._seams = model, None
    return collator._seams is None


def try_packing(collator: "SequenceCollator", model: torch.nn.Module, rows: Sequence[Row]) -> None:
    """Make `collator` send the least that `model` needs to give packed rows the logits of the same rows padded.

    The model's weights, gradients and mode, and the run's random numbers, stay as they were.

    Args:
        collator: One with `padding_free`. It keeps the model.
        model: It is run three times or more, without gradients.
        rows: Any that the collator takes, packs too. Those with images are tried first.

    Raises:
        CorpusError: Nothing that can be sent keeps the samples apart.
    """
    collator.model, collator._seams = stock_model(model), None
    with same_random_numbers():
        collate = _tiny_batch(collator, rows)
        collator._seams = _find_seams(model, collate, type(collator.model).__name__)


def _tiny_batch(collator: "SequenceCollator", rows: Sequence[Row]) -> Callable[..., Batch]:
    """Collates two of the rows with the given options, cut as short as leaves them their images."""
    members = islice(filter(None, chain.from_iterable(zip_longest(*map(unpack, rows)))), ROWS_SEEN)
    ready = [{**each, "split": "validation"} for member in members for each in collator.prepare(member)]
    ready.sort(key=lambda row: len(_collate(collator, [row], padding_free=False)))
    collate = partial(_collate, collator, (2 * ready[-2:])[-2:])
    whole = collate(padding_free=False)
    for length in (each for each in _LENGTHS if each < whole["input_ids"].shape[1]):
        try:
            cut = collate(padding_free=False, max_length=length)
        except CorpusError:  # no room for the images
            continue
        if cut.keys() == whole.keys() and len(cut["input_ids"]) == len(whole["input_ids"]):
            return partial(collate, max_length=length)
    return collate


def _collate(collator: "SequenceCollator", rows: list[Any], **options: Any) -> Batch:
    other = object.__new__(type(collator))  # `copy.copy` would save the processor's models and load them again
    vars(other).update(vars(collator), _warned=set(), _clock=None, pad_to_multiple_of=None, **options)
    with same_random_numbers(), warnings.catch_warnings(action="ignore", category=CorpusWarning):
        return other(rows)


def _find_seams(model: torch.nn.Module, collate: Callable[..., Batch], name: str) -> SequenceBoundaries:
    padded = collate(padding_free=False)
    with evaluating(model, padded) as precisions, ExitStack() as autocast:
        try:
            real = padded["attention_mask"].reshape(*padded["input_ids"].shape[:2], -1).any(-1)
            expected, first = _first_logits(model, padded, autocast)[real], int(real[0].sum())
            if not expected.isfinite().all():
                raise ValueError("its logits are not finite")
        except Exception as error:  # a model of the user's own may get other inputs, by way of `compute_loss`
            problem = f"{name} gave no logits for a padded batch ({error!r})"
            if has_flash_attention(stock_model(model)):
                cure = 'Give the model attn_implementation="sdpa".'
                raise CorpusError(f"{problem}, so it cannot be packed with flash attention. {cure}") from error
            warnings.warn(f"{problem}, so nothing shows that it keeps packed samples apart.", CorpusWarning, 2)
            return SequenceBoundaries()
        on_cpu = next(model.parameters()).device.type == "cpu"  # a GPU may round float32 to TF32
        rounding = 0.1 if precisions & {torch.float16, torch.bfloat16} else 1e-4 if on_cpu else 1e-2
        # Quantized layers may scale all tokens together.
        allowed = rounding if getattr(stock_model(model), "is_quantized", False) else _UNMOVED
        faults, hint = [], ""
        for seams in seams_to_try(model):
            packed = collate(_seams=seams)
            try:
                logits, *inner = layer_outputs(model, packed, first)
                changed, *changed_inner = layer_outputs(model, _first_changed(packed, first), first)
            except Exception as error:  # the model cannot take these seams, or lacks the kernels for them
                faults.append(f"cannot take a packed batch ({error!r})")
                hint = hint or (f" With seq_idx, it says: {error}" if seams.indices and "packed" in str(error) else "")
                continue
            leak = max(map(float, map(_distances, changed_inner, inner)), default=0.0)
            if leak > allowed or _distances(changed, logits)[first:].mean() > rounding:
                faults.append("lets packed samples see each other: a change to one moved the next")
                if len(faults) == 1:  # kernels that keep them apart still round across the seam
                    allowed = max(allowed, min(leak / 10, rounding))
            elif (gap := _distances(logits, expected).mean()) > rounding:
                faults.append(f"gives packed samples other logits than padded ones, by {gap:.2%}")
            else:
                return seams
    raise CorpusError(f"{name} {faults[0]}. {_CURE}{hint}")


def _first_logits(model: torch.nn.Module, batch: Batch, autocast: ExitStack) -> torch.Tensor:
    """Return the logits. If the model's kernels refuse float32, enter mixed precision for this and all later runs."""
    try:
        return logits_of(model, batch)
    except Exception:  # each kernel has its own error for float32
        autocast.enter_context(mixed_precision(next(model.parameters()).device))
        return logits_of(model, batch)


def _first_changed(batch: Batch, length: int) -> Batch:
    """The first sample's labelled tokens change places. The others may stand for images, and must stay."""
    ids = batch["input_ids"].clone()
    places = (batch["labels"][0, :length] != IGNORE).reshape(length, -1).any(-1).nonzero()[:, 0]
    ids[0, places] = ids[0, places.roll(1)]
    return {**batch, "input_ids": ids}


def _distances(logits: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """For each position, as a share of the logits' size."""
    return ((logits - others).norm(dim=-1) / others.norm(dim=-1).clamp(min=1e-12)).nan_to_num(torch.inf)
