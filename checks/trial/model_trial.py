"""`ModelTrial`: the one way to run the user's model and leave it as it was."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Self

import torch
from accelerate.utils import send_to_device

from polycorpus.checks.trial.models import model_device
from polycorpus.checks.trial.precision import RoundingNoise, distance, mixed_precision
from polycorpus.checks.trial.state import ModelState, gradients_set_aside, same_random_numbers

Batch = Mapping[str, Any]
Recompute = Callable[[], torch.Tensor]

MIN_TOLERANCE = 1e-4  # a smaller difference is rounding at any precision
_MAX_TOLERANCE = 0.25  # a larger one is a fault, however unsteady the model is
_MIN_STEPS = 4  # of the coarsest type that the model computes in
_MARGIN = 2  # over the rounding that was measured
_DRAWS_FOR_A_SCALAR = 3  # a single number may stay still by chance


class ModelTrial:
    """A context in which to run a model. Its modes, buffers and gradients, and all random state, come back on exit.

    >>> model = torch.nn.Dropout()
    >>> with ModelTrial(model) as trial:
    ...     trial.run({"input": torch.ones(2)})
    tensor([1., 1.])
    >>> model.training
    True

    Args:
        model: Any module. It may be inside the wrappers of PEFT, DDP or `torch.compile`.
        keep_mode: Leave each layer in its own mode. By default the model evaluates.
        gradients: Allow backward passes, which start with no gradients. By default autograd is off.
    """

    def __init__(self, model: torch.nn.Module, *, keep_mode: bool = False, gradients: bool = False) -> None:
        self.model = model
        self.device = model_device(model)
        self.needs_mixed_precision = False  # whether a run failed until it was put under autocast
        self._keep_mode = keep_mode
        self._gradients = gradients
        self._last_batch: Batch | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(same_random_numbers())
            stack.callback(torch.clear_autocast_cache)  # or a real step would get weights cast without gradients
            state = ModelState(self.model, all_buffers=self._keep_mode)
            stack.callback(state.restore)
            stack.enter_context(gradients_set_aside(self.model) if self._gradients else torch.no_grad())
            if not self._keep_mode:
                stack.callback(self._undo_rescaling, state)
                self.model.eval()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def run(self, batch: Batch) -> Any:
        """Return the model's outputs for a batch, which is moved to the model's device.

        A kernel may take 16 bits only, as flash attention does. This run and all later ones then use mixed precision.
        """
        self._last_batch = batch
        inputs = send_to_device(dict(batch), self.device)
        if not self.needs_mixed_precision:
            try:
                return self.model(**inputs)
            except torch.OutOfMemoryError:
                raise
            except Exception:  # each kernel has its own error for float32, and any other error comes again below
                pass
        with mixed_precision(self.device):
            outputs = self.model(**inputs)
        self.needs_mixed_precision = True
        return outputs

    def tolerance(self, expected: torch.Tensor, recompute: Recompute, *, worst: bool = False) -> float:
        """Return the `distance` from `expected` that the model's own rounding explains.

        It is measured by computing the result again while every layer rounds differently.

        Args:
            expected: A result of the model, such as logits or a loss.
            recompute: Runs the model, and returns that result again.
            worst: As for `distance`.
        """
        noise = RoundingNoise(self.model)
        draws = _DRAWS_FOR_A_SCALAR if expected.numel() == 1 else 1
        with torch.no_grad(), noise.applied():
            rounding = max(distance(recompute(), expected, worst=worst) for _ in range(draws))
        tolerance = max(MIN_TOLERANCE, _MIN_STEPS * noise.epsilon, _MARGIN * rounding)
        return min(tolerance, _MAX_TOLERANCE)

    def difference(
        self, found: torch.Tensor, expected: torch.Tensor, recompute: Recompute, *, worst: bool = False
    ) -> float:
        """Return the `distance` between two results, or 0 if it is within the `tolerance` of `expected`.

        The model runs again only where the distance leaves room for doubt.
        """
        gap = distance(found, expected, worst=worst)
        if gap <= MIN_TOLERANCE:
            return 0.0
        if gap <= _MAX_TOLERANCE and gap <= self.tolerance(expected, recompute, worst=worst):
            return 0.0
        return gap

    def _undo_rescaling(self, state: ModelState) -> None:
        """Run once in training mode if evaluating changed the weights. RWKV scales them down, and back up to train."""
        if self._last_batch is None or not state.weights_have_changed():
            return
        self.model.train()
        with torch.no_grad(), suppress(Exception):
            self.run(self._last_batch)


def logits_in(outputs: Any) -> torch.Tensor:
    """Return the logits among a model's outputs, which are a mapping, a tuple or the logits themselves."""
    if isinstance(outputs, Mapping):
        return outputs["logits"]
    if torch.is_tensor(outputs):
        return outputs
    return next(output for output in outputs if output.ndim > 1)  # a loss may come first
