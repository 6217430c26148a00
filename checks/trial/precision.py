"""The precision in which a model computes, and how far rounding moves its results."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from polycorpus.checks.trial.models import stock_model

HALF_PRECISION = frozenset({torch.float16, torch.bfloat16})
_TF32_EPSILON = 2.0**-10  # a GPU may round float32 to TF32
_MAX_LOGIT = 1e4  # a banned token has -inf


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return the autocast that is in force, or else the one that a float32 model would be trained under."""
    dtype = torch.bfloat16
    if torch.is_autocast_enabled(device.type):
        dtype = torch.get_autocast_dtype(device.type)
    elif device.type == "cuda" and torch.cuda.is_available() and not torch.cuda.is_bf16_supported():
        dtype = torch.float16
    return torch.autocast(device.type, dtype, cache_enabled=False)


def has_flash_attention(model: torch.nn.Module) -> bool:
    """Return whether the attention over the model's tokens is a flash kernel, which takes no 4-D mask."""
    config = getattr(model, "config", None)
    if config is not None and hasattr(config, "get_text_config"):
        config = config.get_text_config()
    return "flash" in str(getattr(config, "_attn_implementation", ""))


def distance(found: torch.Tensor, expected: torch.Tensor, *, worst: bool = False) -> float:
    """Return how far two results lie apart, as a share of the size of `expected`. NaN counts as infinitely far.

    Each position is a vector along the last dimension. The result is the mean over positions, or the `worst` of them.

    >>> distance(torch.tensor([[0.0, 3.0], [1.0, 0.0]]), torch.tensor([[0.0, 2.0], [1.0, 0.0]]))
    0.25
    """
    found = found.detach().float().clamp(-_MAX_LOGIT, _MAX_LOGIT)
    expected = expected.detach().float().clamp(-_MAX_LOGIT, _MAX_LOGIT)
    by_position = (found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-12)
    if not by_position.numel():
        return 0.0
    by_position = by_position.nan_to_num(torch.inf)
    return float(by_position.max() if worst else by_position.mean())


class RoundingNoise:
    """Makes a model round differently, as another kernel, batch shape or order of sums would.

    It moves the output of each layer that has weights by up to half a step of that output's own type. Under autocast,
    only those outputs tell the precision: accelerate puts its autocast inside `forward`.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._generator = torch.Generator().manual_seed(0)  # its own, so that the model draws what it always does
        is_quantized = getattr(stock_model(model), "is_quantized", False)
        self._min_epsilon = torch.finfo(torch.bfloat16).eps if is_quantized else 0.0
        self.epsilon = self._min_epsilon  # the coarsest step that a layer has computed in so far

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Add the noise to every run inside."""
        with ExitStack() as hooks:
            for module in self._model.modules():
                if module._parameters:
                    hooks.enter_context(module.register_forward_hook(self._perturb))
            yield

    def _perturb(self, module: torch.nn.Module, inputs: object, output: object) -> torch.Tensor | None:
        if not isinstance(output, torch.Tensor) or not output.is_floating_point():
            return None
        epsilon = max(torch.finfo(output.dtype).eps, self._min_epsilon)
        if output.device.type != "cpu":
            epsilon = max(epsilon, _TF32_EPSILON)
        self.epsilon = max(self.epsilon, epsilon)
        shares = torch.rand(output.shape[-1:], generator=self._generator, device="cpu") - 0.5
        factors = 1 + epsilon * shares.to(output.device)
        return (output * factors).to(output.dtype)
