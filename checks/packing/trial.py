"""Trying a tiny packed batch on the model in hand: no list can say which models keep packed samples apart."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING

import torch

from polycorpus.checks.packing.boundaries import SequenceBoundaries, boundaries_to_try
from polycorpus.checks.packing.logits import logits_and_activations, sampled_logits
from polycorpus.checks.trial.model_trial import MIN_TOLERANCE, Batch, ModelTrial
from polycorpus.checks.trial.models import stock_model
from polycorpus.checks.trial.precision import distance, has_flash_attention
from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.errors import CorpusError, CorpusWarning
from polycorpus.packing import unpack
from polycorpus.processors.tokens import IGNORE

if TYPE_CHECKING:
    from polycorpus.collators.base import Row
    from polycorpus.collators.sequences import SequenceCollator

Collate = Callable[..., Batch]  # collates the trial's two rows, with the given options of the collator

ROWS_SEEN = 8  # of which two are tried
USE_SDPA = 'Give the model attn_implementation="sdpa".'
_LENGTHS = (48, 192, 768, 3072)
_UNMOVED = 1e-5  # with the same shapes a layer repeats its arithmetic, at any precision
_USE_PADDING = (
    "Give the collator padding_free=False (in a recipe, leave out --pack and --padding-free). "
    'To pad less, set train_sampling_strategy="group_by_length".'
)


class PackingError(CorpusError):
    """The model cannot be trained on packed batches. `fault` says why, and `fix` what to do."""

    def __init__(self, fault: str, fix: str = "") -> None:  # a `DataLoader` raises it again from one message
        super().__init__(f"{fault}. {fix}" if fix else fault)
        self.fault = fault
        self.fix = fix


def give_model(collator: "SequenceCollator", model: torch.nn.Module) -> bool:
    """Give `model` to the collator, and return whether packing has yet to be tried on it."""
    if collator.model is not model:
        collator.model = model
        collator._boundaries = None
    return collator._boundaries is None


def try_packing(collator: "SequenceCollator", model: torch.nn.Module, rows: Sequence["Row"]) -> None:
    """Make `collator` send the least that `model` needs to give packed rows the logits of the same rows padded.

    The model's weights, gradients and mode, and the run's random numbers, stay as they were.

    Args:
        collator: One with `padding_free`. It keeps the model.
        model: It is run three times or more, without gradients.
        rows: Any that the collator takes, packs too. Those with images are tried first.

    Raises:
        PackingError: Nothing that can be sent keeps the samples apart.
    """
    collator.model = stock_model(model)
    collator._boundaries = None
    with same_random_numbers():
        collate = _tiny_batch(collator, rows)
        with ModelTrial(model) as trial:
            collator._boundaries = _PackingTrial(trial, collate).find_boundaries()


def _tiny_batch(collator: "SequenceCollator", rows: Sequence["Row"]) -> Collate:
    """Return a function that collates two of the rows, cut as short as leaves them their images."""
    members_in_turn = chain.from_iterable(zip_longest(*map(unpack, rows)))
    members = islice(filter(None, members_in_turn), ROWS_SEEN)
    prepared: list[Row] = [{**row, "split": "validation"} for member in members for row in collator.prepare(member)]
    prepared.sort(key=lambda row: len(_collate(collator, [row], padding_free=False)))  # images add inputs
    pair = prepared[-2:]
    if len(pair) == 1:
        pair *= 2
    collate = partial(_collate, collator, pair)
    whole = collate(padding_free=False)
    for length in _LENGTHS:
        if length >= whole["input_ids"].shape[1]:
            break
        try:
            cut = collate(padding_free=False, max_length=length)
        except CorpusError:  # no room for the images
            continue
        if cut.keys() == whole.keys() and len(cut["input_ids"]) == len(whole["input_ids"]):
            return partial(collate, max_length=length)
    return collate


def _collate(collator: "SequenceCollator", rows: list["Row"], **options: object) -> Batch:
    twin = object.__new__(type(collator))  # `copy.copy` would save the processor's models and load them again
    vars(twin).update(vars(collator), _warned=set(), _clock=None, pad_to_multiple_of=None, **options)
    with same_random_numbers(), warnings.catch_warnings(action="ignore", category=CorpusWarning):
        return twin(rows)


class _PackingTrial:
    """Compares two rows packed, with each kind of boundary, to the same two rows padded."""

    def __init__(self, trial: ModelTrial, collate: Collate) -> None:
        self._trial = trial
        self._collate = collate
        self._stock = stock_model(trial.model)
        self._name = type(self._stock).__name__
        self._padded = collate(padding_free=False)

    def find_boundaries(self) -> SequenceBoundaries:
        """Return the cheapest boundaries that keep the samples apart."""
        try:
            self._expected = self._padded_logits()
            if not self._expected.isfinite().all():
                raise ValueError("its logits are not finite")
        except Exception as error:  # a model of the user's own may get other inputs, by way of `compute_loss`
            problem = f"{self._name} gave no logits for a padded batch ({error!r})"
            if has_flash_attention(self._stock):
                raise PackingError(f"{problem}, so it cannot be packed with flash attention", USE_SDPA) from error
            warnings.warn(f"{problem}, so nothing shows that it keeps packed samples apart.", CorpusWarning, 2)
            return SequenceBoundaries()
        return self._try_each()

    def _try_each(self) -> SequenceBoundaries:
        second = int(self._is_real[0].sum())  # where the second sample starts
        # Quantized layers may scale all tokens together.
        allowed_leak = self._tolerance if getattr(self._stock, "is_quantized", False) else _UNMOVED
        faults = []
        hint = ""
        for boundaries in boundaries_to_try(self._trial.model):
            packed = self._collate(_boundaries=boundaries)
            try:
                logits, activations = logits_and_activations(self._trial, packed, second)
                other_logits, other_activations = logits_and_activations(
                    self._trial, _with_first_sample_changed(packed, second), second
                )
            except Exception as error:  # the model cannot take these boundaries, or lacks the kernels for them
                faults.append(f"cannot take a packed batch ({error!r})")
                if boundaries.indices and not hint:
                    hint = f" With seq_idx, it says: {error}"
                continue
            leak = max(map(distance, other_activations, activations), default=0.0)
            if leak > allowed_leak or not self._is_rounding(distance(other_logits[second:], logits[second:])):
                faults.append("lets packed samples see each other: a change to one moved the next")
                if len(faults) == 1:  # kernels that keep them apart still round across the boundary
                    allowed_leak = max(allowed_leak, min(leak / 10, self._tolerance))
                continue
            gap = distance(logits, self._expected)
            if self._is_rounding(gap):
                return boundaries
            faults.append(f"gives packed samples other logits than padded ones, by {gap:.2%}")
        raise PackingError(f"{self._name} {faults[0]}", _USE_PADDING + hint)

    @cached_property
    def _is_real(self) -> torch.Tensor:
        """bool [rows, positions]: where the padded batch has tokens."""
        rows, width = self._padded["input_ids"].shape[:2]
        return self._padded["attention_mask"].reshape(rows, width, -1).any(-1)

    def _padded_logits(self) -> torch.Tensor:
        return sampled_logits(self._trial, self._padded)[self._is_real]

    @cached_property
    def _tolerance(self) -> float:
        return self._trial.tolerance(self._expected, self._padded_logits)

    def _is_rounding(self, gap: float) -> bool:
        return gap <= MIN_TOLERANCE or gap <= self._tolerance


def _with_first_sample_changed(batch: Batch, length: int) -> Batch:
    """Return the batch with the first sample's labelled tokens rotated. The others may stand for images, and stay."""
    ids = batch["input_ids"].clone()
    is_labelled = (batch["labels"][0, :length] != IGNORE).reshape(length, -1).any(-1)
    positions = is_labelled.nonzero()[:, 0]
    ids[0, positions] = ids[0, positions.roll(1)]
    return {**batch, "input_ids": ids}
