"""Zero-shot scores of variants, and how well they predict the variants' labels."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from transformers import BatchFeature, TrainerControl, TrainerState, TrainingArguments

from polycorpus.arguments import check_whole
from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.collators.variants import DataCollatorForVariants
from polycorpus.errors import OptionError
from polycorpus.processors.tokens import IGNORE
from polycorpus.training.callbacks.metrics import MetricsCallback
from polycorpus.training.label_metrics import correlations, ranking
from polycorpus.training.models.causality import is_causal

Rows = Iterable[Mapping[str, Any]]


def score_variants(
    model: torch.nn.Module, variants: Rows, collator: DataCollatorForVariants, *, batch_size: int = 32
) -> np.ndarray:
    """Return a score for each row of `variants`: negative where the model finds ALT less likely than REF.

    A masked or diffusion model gives logit[alt] - logit[ref] at the masked centre, and a causal one the log-likelihood
    of the alt window minus the ref window's. With the collator's `both_strands`, it is the mean of the two.

    Args:
        model: A masked, diffusion or causal language model.
        variants: Rows of the variants builder.
        collator: The model decides its `objective`. One that contradicts the model is refused.
        batch_size: Variants in one pass.
    """
    _check_arguments(collator, batch_size)
    rows = iter(_one_split(variants))
    scores = [np.empty(0)]
    with ModelTrial(model) as trial:  # which also restores what the collator draws
        collator = suited_collator(model, collator)
        while chunk := list(islice(rows, batch_size)):
            scores.append(batch_scores(trial, collator, chunk))
    return np.concatenate(scores)


def batch_scores(trial: ModelTrial, collator: DataCollatorForVariants, rows: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Return the scores of one batch of variants. The collator comes from `suited_collator`."""
    strands = 2 if collator.both_strands else 1
    score = _causal_scores if collator.objective == "clm" else _masked_scores
    by_strand = score(trial, dict(BatchFeature(collator(rows)).to(trial.device))).numpy()
    return by_strand[: len(rows) * strands].reshape(-1, strands).mean(1)


def suited_collator(model: torch.nn.Module, collator: DataCollatorForVariants) -> DataCollatorForVariants:
    """Return the collator with the objective that the model needs."""
    causal = is_causal(model, collator.processor)
    if collator.objective is None:
        collator = copy.copy(collator)
        collator.objective = "clm" if causal else "mlm"
    elif causal != (collator.objective == "clm"):
        kind = "is causal" if causal else "attends in both directions"
        raise OptionError(
            f'The collator has objective="{collator.objective}", but this {type(model).__name__} {kind}, so the '
            "scores would be wrong. Leave out objective and padding_free, and the collator follows the model."
        )
    return collator


def _logits(trial: ModelTrial, batch: dict[str, Any]) -> torch.Tensor:
    return trial.run(accepted_inputs(trial.model, batch)).logits


def _masked_scores(trial: ModelTrial, batch: dict[str, Any]) -> torch.Tensor:
    """Return logit[alt] - logit[ref] at each window's masked position."""
    is_masked = batch.pop("labels") != IGNORE
    alleles = torch.stack([batch.pop("ref_ids"), batch.pop("alt_ids")], 1)
    logits = _logits(trial, batch)[is_masked].gather(1, alleles).cpu().double()
    return logits[:, 1] - logits[:, 0]


def _causal_scores(trial: ModelTrial, batch: dict[str, Any]) -> torch.Tensor:
    """Return the log-likelihood of each alt window minus that of the ref window before it."""
    labels = batch.pop("labels")
    logits = _logits(trial, batch)[:, :-1].float()
    losses = F.cross_entropy(logits.transpose(1, 2), labels[:, 1:], reduction="none").cpu().double()
    totals = losses.sum(1)
    if "position_ids" in batch:  # packed into one row, whose padding makes one more window
        window_numbers = (batch["position_ids"][0] == 0).cumsum(0).cpu() - 1
        totals = torch.bincount(window_numbers[1:], losses[0])
    return totals[:-1:2] - totals[1::2]


class VariantScoreCallback(MetricsCallback):
    """Scores named sets of labelled variants at each evaluation, every `every_steps` steps, and when training ends.

    It logs `eval_<name>_auprc` and `_auroc` where the labels are 0 and 1, and else `_pearson` and `_spearman`.

    Args:
        variant_sets: Rows of the variants builder, by name.
        collator: As for `score_variants`.
        sign: Multiplies the scores: one for all the sets, or one for each name. -1 where a high label means harmful.
        batch_size: Variants in one pass.
        every_steps: Steps between scores, apart from evaluations.
    """

    def __init__(
        self,
        variant_sets: Mapping[str, Rows],
        collator: DataCollatorForVariants,
        *,
        sign: int | Mapping[str, int] = 1,
        batch_size: int = 32,
        every_steps: int | None = None,
    ) -> None:
        _check_arguments(collator, batch_size)
        if not isinstance(variant_sets, Mapping):
            raise OptionError('VariantScoreCallback takes its sets by name, such as {"clinvar": dataset}.')
        self._signs = dict(sign) if isinstance(sign, Mapping) else dict.fromkeys(variant_sets, sign)
        if self._signs.keys() != variant_sets.keys() or not all(each in (1, -1) for each in self._signs.values()):
            raise OptionError(f"sign must be 1 or -1, or one of those for each of {list(variant_sets)}, not {sign!r}.")
        check_whole("every_steps", every_steps, optional=True)
        self._sets = {name: _one_split(variants) for name, variants in variant_sets.items()}
        self._labels = {name: _labels(name, variants) for name, variants in self._sets.items()}
        self._collator = collator
        self._batch_size = batch_size
        self._every_steps = every_steps
        self._is_due = False
        self._scored_step = -1

    def on_train_begin(self, *args: object, **kwargs: object) -> None:
        super().on_train_begin(*args, **kwargs)
        self._scored_step = -1

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if self._every_steps and state.global_step % self._every_steps == 0 and not control.should_evaluate:
            self._is_due = True
            control.should_log = True

    def _should_score(self, logs: dict[str, float], step: int) -> bool:
        if "train_runtime" in logs:  # training has ended
            return step != self._scored_step
        is_evaluation = any(key.endswith("_runtime") for key in logs)
        return is_evaluation or self._is_due

    def _add_metrics(self, logs: dict[str, float], model: torch.nn.Module, step: int) -> None:
        if not self._should_score(logs, step):
            return
        self._is_due = False
        self._scored_step = step
        for name, variants in self._sets.items():
            scores = self._signs[name] * score_variants(model, variants, self._collator, batch_size=self._batch_size)
            logs |= {f"eval_{name}_{key}": value for key, value in _metrics(self._labels[name], scores).items()}


def _metrics(labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    known = ~np.isnan(labels)
    labels, scores = labels[known], scores[known]
    if np.isin(labels, (0, 1)).all():
        return ranking(labels, scores)
    return correlations(labels, scores)


def _labels(name: str, variants: Rows) -> np.ndarray:
    """Return the variants' labels, with NaN for a row that has none."""
    try:
        labels = np.array([row.get("label") for row in variants], float)
    except ValueError as error:
        raise OptionError(f"The labels of the variant set {name!r} must be numbers: {error}.") from error
    if len(np.unique(labels[~np.isnan(labels)])) < 2:
        raise OptionError(
            f"The variant set {name!r} needs at least two different labels: give its builder label_column=. "
            "For scores alone, use polycorpus.score_variants."
        )
    return labels


def _one_split(variants: Rows) -> Rows:
    if not isinstance(variants, Mapping):
        return variants
    if len(variants) != 1:
        raise OptionError(f"These variants have the splits {', '.join(variants)}: choose one.")
    return next(iter(variants.values()))


def _check_arguments(collator: object, batch_size: int) -> None:
    if not isinstance(collator, DataCollatorForVariants):
        raise OptionError(f"Scoring variants takes a DataCollatorForVariants, not a {type(collator).__name__}.")
    check_whole("batch_size", batch_size)
