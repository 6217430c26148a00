"""Matrix products and convolutions with a fixed weight, by oneDNN where torch has it.

oneDNN compiles a kernel for each shape, and keeps 1,024: give these signals of a `usual_size`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Those that `torch.compile` emits.
_OPERATORS = ("_reorder_linear_weight", "_linear_pointwise", "_reorder_convolution_weight", "_convolution_pointwise")
_USUAL_STEPS = 256


class Product:
    """`F.linear`, which goes to MKL: that rearranges the weight at each call, and runs at half speed on AMD's CPUs."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight = weight.detach().contiguous()
        self.bias = bias
        if _suits_onednn(weight):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _USUAL_STEPS)

    def __call__(self, signal: Tensor) -> Tensor:
        """[..., steps, in] -> [..., steps, out]"""
        if not self.weight.is_mkldnn:
            return F.linear(signal, self.weight, self.bias)
        return torch.ops.mkldnn._linear_pointwise(signal.contiguous(), self.weight, self.bias, "none", [], "")


class Convolution:
    """A `Conv1d` with no padding, on [clips, steps, channels]."""

    def __init__(self, conv: nn.Conv1d) -> None:
        [kernel] = conv.kernel_size
        [self.stride] = conv.stride
        [self.dilation] = conv.dilation
        self.span = (kernel - 1) * self.dilation + 1
        self.bias = conv.bias
        self.product: Product | None = None
        if kernel > 1 and _suits_onednn(conv.weight):  # as a picture one pixel high, whose channels come last
            self.shape = [0, 0], [1, self.stride], [1, self.dilation], 1
            size = [1, conv.in_channels, 1, (_USUAL_STEPS - 1) * self.stride + self.span]
            weight = conv.weight.detach()[:, :, None].contiguous(memory_format=torch.channels_last)
            self.weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.shape, size)
        else:  # [out, in, kernel] -> [out, kernel * in]
            self.product = Product(conv.weight.transpose(1, 2).flatten(1), conv.bias)

    def __call__(self, signal: Tensor) -> Tensor:
        if self.product:
            windows = signal.unfold(1, self.span, self.stride)[..., :: self.dilation]
            return self.product(windows.transpose(2, 3).flatten(2))
        picture = signal[:, None].permute(0, 3, 1, 2)
        result = torch.ops.mkldnn._convolution_pointwise(picture, self.weight, self.bias, *self.shape, "none", [], "")
        return result[:, :, 0].transpose(1, 2)


def _suits_onednn(weight: Tensor) -> bool:
    has_onednn = torch.backends.mkldnn.enabled and all(hasattr(torch.ops.mkldnn, name) for name in _OPERATORS)
    return bool(weight.is_cpu and has_onednn and torch.backends.cpu.get_cpu_capability().startswith("AVX"))


def usual_size(steps: int) -> int:
    """Round `steps` up to one of eight sizes an octave.

    >>> [usual_size(steps) for steps in (5, 100, 256, 257)]
    [8, 104, 256, 288]
    """
    return steps + -steps % max(4, 2 ** steps.bit_length() // 16)
