"""The outputs by which the packing trial compares two batches."""

import inspect
import math
from contextlib import ExitStack

import torch

from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.checks.trial.model_trial import Batch, ModelTrial, logits_in

_LOSS_INPUTS = ("labels", "shift_labels", "logits_to_keep")
_KEPT_LOGITS = 1024  # of a position: a large vocabulary's would fill the memory


def sampled_logits(trial: ModelTrial, batch: Batch) -> torch.Tensor:
    """Return the logits as [rows, positions, part of the vocabulary], on the CPU."""
    parameters = inspect.signature(trial.model.forward).parameters
    required = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
    inputs = {name: value for name, value in batch.items() if name not in _LOSS_INPUTS or name in required}
    logits = logits_in(trial.run(accepted_inputs(trial.model, inputs)))
    step = math.ceil(logits.shape[-1] / _KEPT_LOGITS)
    return logits[..., ::step].float().cpu()


def logits_and_activations(trial: ModelTrial, batch: Batch, position: int) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Return the logits of a one-row batch, and each linear layer's output at `position`, up to the first experts.

    A leak that rounding hides in the logits shows here. From the experts on, any token changes how all are rounded.
    """
    experts = {layer for name, layer in trial.model.named_modules() if "expert" in name}
    activations: list[torch.Tensor] = []
    reached_experts = False

    def record(layer: torch.nn.Module, inputs: object, output: object) -> None:
        nonlocal reached_experts
        reached_experts = reached_experts or layer in experts
        if reached_experts or not isinstance(output, torch.Tensor):
            return
        if output.shape[:-1] == batch["input_ids"].shape[:2]:
            activations.append(output[0, position].float().cpu())

    def start_over(model: torch.nn.Module, inputs: object) -> None:  # the trial may try again in mixed precision
        nonlocal reached_experts
        reached_experts = False
        activations.clear()

    with ExitStack() as hooks:
        hooks.enter_context(trial.model.register_forward_pre_hook(start_over))
        for layer in trial.model.modules():
            if isinstance(layer, torch.nn.Linear) or layer in experts:
                hooks.enter_context(layer.register_forward_hook(record))
        logits = sampled_logits(trial, batch)[0]
    return logits, activations
