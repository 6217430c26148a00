"""`ModelTrial`. The models are tiny, with random weights."""

import random

import numpy as np
import pytest
import torch

from polycorpus.checks.trial.model_trial import MIN_TOLERANCE, ModelTrial
from polycorpus.checks.trial.precision import distance
from support.checking import tiny

IDS = torch.arange(24)[None] % 7


def state_of(model):
    gradients = [weight.grad.tolist() for weight in model.parameters()]
    modes = [(module.training, len(module._forward_hooks)) for module in model.modules()]
    buffers = [buffer.tolist() for buffer in model.buffers()]
    return gradients, modes, buffers, torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]


@pytest.mark.parametrize("keep_mode", [False, True])
def test_a_trial_that_trains_and_fails_leaves_no_trace(keep_mode):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Dropout())
    batch = {"input": torch.randn(4, 2)}
    model(**batch).square().sum().backward()
    model[2].eval()
    before = state_of(model)
    with pytest.raises(ZeroDivisionError), ModelTrial(model, keep_mode=keep_mode, gradients=True) as trial:
        assert model.training == keep_mode and model[0].weight.grad is None
        model.train()
        trial.run(batch).square().sum().backward()
        raise ZeroDivisionError(random.random(), np.random.rand())
    assert state_of(model) == before


def test_the_step_after_a_trial_under_autocast_gets_gradients():
    model, batch = torch.nn.Linear(2, 2), {"input": torch.ones(1, 2)}
    with torch.autocast("cpu", torch.bfloat16):
        with ModelTrial(model) as trial:
            assert not trial.run(batch).requires_grad
        model(**batch).sum().backward()
    assert model.weight.grad is not None


def tolerance_of(model):
    with ModelTrial(model) as trial:

        def logits():
            return trial.run({"input_ids": IDS}).logits

        return trial.tolerance(logits(), logits)


def test_the_tolerance_follows_the_precision_and_the_model():
    steady = tiny("LlamaForCausalLM", 7)
    assert tolerance_of(steady) == MIN_TOLERANCE
    with torch.autocast("cpu", torch.bfloat16):
        assert 0.01 < tolerance_of(steady) < 0.05
    assert tolerance_of(steady.half()) < 0.01
    unsteady = tiny("LlamaForCausalLM", 7, initializer_range=0.5, num_hidden_layers=4)
    with ModelTrial(unsteady) as trial:
        exact = trial.run({"input_ids": IDS}).logits
        rounded = unsteady.bfloat16()(IDS).logits
    assert 4 * torch.finfo(torch.bfloat16).eps < distance(rounded, exact) < tolerance_of(unsteady)


def test_a_difference_counts_only_beyond_rounding():
    with ModelTrial(tiny("LlamaForCausalLM", 7).bfloat16()) as trial:

        def logits():
            return trial.run({"input_ids": IDS}).logits.float()

        expected = logits()
        assert trial.difference(1.01 * expected, expected, logits) == 0
        assert trial.difference(1.08 * expected, expected, logits) == pytest.approx(0.08, rel=1e-3)
        assert trial.difference(expected * torch.nan, expected, logits) == torch.inf
