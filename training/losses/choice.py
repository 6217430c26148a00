"""Choosing the objective of a run from its collator, its model and its first batch."""

import inspect

import torch
from transformers import PreTrainedModel

from polycorpus.checks.trial.models import stock_model
from polycorpus.collators.base import CorpusCollator
from polycorpus.errors import OptionError
from polycorpus.training.losses import objectives
from polycorpus.training.losses.objectives import Batch, Objective
from polycorpus.training.models.acestep import AceStepForTraining
from polycorpus.training.models.csm import CSMForTraining
from polycorpus.training.models.weighted_lm import causal_by_class, weighted_model
from polycorpus.training.ownership import outer_modules
from polycorpus.user_code import is_users


def choose_objective(model: torch.nn.Module, collator: object, batch: Batch) -> Objective | None:
    """Return what the loss should be, or None where only the user knows.

    Args:
        model: It may be inside the wrappers of PEFT, DDP or `torch.compile`.
        collator: The run's collator. Only one of our own classes is taken to say what the labels mean.
        batch: Any batch of the run.
    """
    if any(getattr(each, "has_custom_loss", False) for each in outer_modules(model)):
        return None
    if learns_prompts(model):
        return None  # PEFT adds positions and labels of its own
    if any(isinstance(each, AceStepForTraining) for each in outer_modules(model)):
        return objectives.FlowMatchingLoss()
    labels = batch.get("labels")
    stock = stock_model(model)
    if not torch.is_tensor(labels):
        return None
    ours = collator if isinstance(collator, CorpusCollator) and not is_users(type(collator)) else None
    if isinstance(stock, CSMForTraining):
        return objectives.CSMLoss() if labels.shape[2:] == (stock.config.num_codebooks + 1,) else None
    if _has_class(stock, "ForCTC"):
        return _ctc_objective(stock, ours)
    task = getattr(ours, "objective", None)
    if task in ("classification", "regression") or _has_class(stock, "ForSequenceClassification"):
        return _row_objective(stock, task, labels)
    if labels.ndim != 2 or labels.is_floating_point():
        return None
    return _token_objective(model, ours, batch)


def learns_prompts(model: torch.nn.Module) -> bool:
    return getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False)


def _ctc_objective(model: PreTrainedModel, collator: CorpusCollator | None) -> Objective | None:
    if not hasattr(model, "_get_feat_extract_output_lengths"):
        return None
    tokenizer = getattr(getattr(collator, "processor", None), "tokenizer", None)
    return objectives.CTCLoss(model, blank=(tokenizer or model.config).pad_token_id)


def _row_objective(model: PreTrainedModel, task: str | None, labels: torch.Tensor) -> Objective:
    config = getattr(model, "config", None)
    if task == "regression" and getattr(config, "problem_type", "") is None:
        config.problem_type = "regression"  # type: ignore[union-attr]  # or several targets would be taken for classes
    if task is None:
        is_regression = getattr(config, "problem_type", None) == "regression" or getattr(config, "num_labels", 0) == 1
    else:
        is_regression = task == "regression"
    if is_regression:
        return objectives.RegressionLoss()
    return objectives.MultiLabelLoss() if labels.is_floating_point() else objectives.ClassLoss()


def _token_objective(model: torch.nn.Module, collator: CorpusCollator | None, batch: Batch) -> Objective | None:
    stock = stock_model(model)
    weighted = weighted_model(model)
    shift = _label_shift(stock, collator)
    if shift is None:
        return None
    if weighted is not None:
        return objectives.TokenLoss(shift, weighted.soft_masked_weight)
    if "loss_weight" in batch and "loss_weight" not in inspect.signature(stock.forward).parameters:
        raise OptionError(
            f"The collator's soft_masked_weight gives a `loss_weight`, which {type(stock).__name__} does not read. "
            "Leave that option out, and train polycorpus.WeightedLM(model, soft_masked_weight) instead."
        )
    return objectives.TokenLoss(shift)


def _label_shift(model: torch.nn.Module, collator: CorpusCollator | None) -> int | None:
    """Return how far a label lies after the position that predicts it."""
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        return 0
    if collator is not None:
        is_masked = getattr(collator, "objective", "clm") != "clm"
        return 0 if is_masked or getattr(collator, "shifted", False) else 1
    is_causal = causal_by_class(model)
    return None if is_causal is None else int(is_causal)


def _has_class(model: torch.nn.Module, ending: str) -> bool:
    return any(each.__name__.endswith(ending) for each in type(model).__mro__)
