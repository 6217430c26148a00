"""Mimi's encoder: the stock model's codes, sooner, and in memory that does not grow with the clip.

The stock encoder spends its time in ELU, which torch computes one number at a time, and in `Conv1d` on long, narrow
tensors. Here a signal is [clips, time, channels], as oneDNN's fastest kernels take it, and it flows through the
layers in pieces that fit the CPU's cache. Mimi is causal, so the padding after a clip reaches only that clip's last,
partial stride in each layer, where `_padded` replaces it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import DynamicCache, MimiModel
from transformers.models.mimi import modeling_mimi

from polycorpus.processors.speech.mimi_products import Convolution, Product, usual_size

_PIECE_NUMBERS = 2**19  # what a convolution takes at once: 2 MB
_GPU_PIECE_NUMBERS = 2**25  # on a GPU, of all the clips together: 128 MB
_PIECE_STEPS = 256  # but it gives at least so many steps, or fetching its weights would take longer than using them


class MimiEncoder:
    """Holds rearranged copies of the weights, so it is valid only while `state_of(model)` stays the same."""

    @torch.no_grad()
    def __init__(self, model: MimiModel) -> None:
        self.model = model
        self.state = state_of(model)
        self._products: dict[Tensor, Product] = {}  # by the model's own weight
        self._convolutions: dict[nn.Module, Convolution] = {}
        self._codebooks: dict[nn.Module, tuple[Tensor, Product]] = {}
        forget_codebooks(model)
        for part in (*model.encoder.modules(), *model.quantizer.modules()):
            if isinstance(part, nn.Conv1d):
                self._convolutions[part] = Convolution(part)
            elif isinstance(part, nn.Linear):
                self._products[part.weight] = Product(part.weight, part.bias)
            elif isinstance(part, modeling_mimi.MimiEuclideanCodebook):
                # The entry e nearest to x has the greatest x·e - |e|²/2.
                self._codebooks[part] = part.embed, Product(part.embed, part.embed.square().sum(1) / -2)
        forget_codebooks(model)

    @torch.inference_mode()
    def encode(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Return [codebooks, frames] on the CPU for each clip of 1-D samples."""
        encoder = self.model.encoder
        ends = [len(clip) for clip in clips]
        stack = clips[0][None] if len(clips) == 1 else nn.utils.rnn.pad_sequence(list(clips), batch_first=True)
        pieces: Iterable[Tensor] = [stack[..., None]]
        stage: list[nn.Module] = []
        layers = encoder.encoder_seanet.layers
        for layer in layers:
            stage.append(layer)
            if layer is layers[-1] or (hasattr(layer, "conv") and layer.conv.stride[0] > 1):
                pieces = self._through(stage, pieces, ends)
                ends = _after(layer, ends)
                stage = []
        pieces = self._through([encoder.downsample], self._attended(pieces), ends)
        codes = torch.cat([self._codes(piece) for piece, _ in _recut(pieces, _PIECE_STEPS)], 2).cpu()
        return [own[:, :end] for own, end in zip(codes, _after(encoder.downsample, ends), strict=True)]

    def _through(self, layers: list[Any], pieces: Iterable[Tensor], ends: list[int]) -> Iterator[Tensor]:
        """Run pieces through layers of which only the last may have a stride. `ends` are the clips' lengths."""
        last = layers[-1]
        [stride] = last.conv.stride
        numbers = _PIECE_NUMBERS if last.conv.weight.is_cpu else _GPU_PIECE_NUMBERS // len(ends)
        steps = usual_size(max(_PIECE_STEPS, numbers // (stride * last.conv.in_channels)))
        pasts: dict[nn.Module, Tensor] = {}
        for number, (piece, kept) in enumerate(_recut(pieces, steps, stride)):
            yield self._apply(layers, piece, pasts, [end - number * steps * stride for end in ends])[:, :kept]

    def _apply(self, layers: Iterable[Any], signal: Tensor, pasts: dict[nn.Module, Tensor], ends: list[int]) -> Tensor:
        """Run one piece through the layers. An ELU is put off until the next convolution has made room for it."""
        elu = False
        for layer in layers:
            if isinstance(layer, modeling_mimi.MimiResnetBlock):
                block = self._apply(layer.block, signal, pasts, ends)
                shortcut = self._apply([layer.shortcut], signal, pasts, ends)
                signal = block.add_(shortcut)
            elif isinstance(layer, modeling_mimi.MimiConv1d):
                convolution = self._convolutions[layer.conv]
                signal = convolution(_padded(signal, layer, convolution.span, pasts, ends, elu=elu))
            elu = isinstance(layer, nn.ELU)
        return signal

    def _attended(self, pieces: Iterable[Tensor]) -> Iterator[Tensor]:
        transformer = self.model.encoder.encoder_transformer
        cache = DynamicCache(config=transformer.config)  # it keeps only the sliding window
        for piece, kept in _recut(pieces, _PIECE_STEPS):
            with _LinearBy(self._products):
                attended = transformer(piece, cache=cache, use_cache=True).last_hidden_state
            yield attended[:, :kept]

    def _codes(self, latents: Tensor) -> Tensor:
        codes = []
        both = self.model.quantizer
        for quantizer in (both.semantic_residual_vector_quantizer, both.acoustic_residual_vector_quantizer):
            rest = latents if quantizer.input_proj is None else self._convolutions[quantizer.input_proj](latents)
            for entries, score in (self._codebooks[layer.codebook] for layer in quantizer.layers):
                scores = score(rest)
                # NumPy's is ten times as fast as torch's.
                codes.append(torch.from_numpy(scores.numpy().argmax(2)) if scores.is_cpu else scores.argmax(2))
                rest = rest - entries[codes[-1]]
        return torch.stack(codes, 1)


class _LinearBy(TorchFunctionMode):
    """Within it, on this thread alone, the stock linear layers run as these products."""

    def __init__(self, products: Mapping[Tensor, Product]) -> None:
        super().__init__()
        self.products = products

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.products[args[1]](args[0]) if func is F.linear else func(*args, **kwargs or {})


def forget_codebooks(model: nn.Module) -> None:
    """Drop the entries that each codebook has cached. They follow neither a move to another device nor new weights."""
    for part in model.modules():
        if isinstance(part, modeling_mimi.MimiEuclideanCodebook):
            part._embed = None


def state_of(model: MimiModel) -> list[object] | None:
    """Return what changes when the weights do, or None unless it is a plain, causal, float32 Mimi on one device."""
    if type(model) is not MimiModel or model.encoder is None:
        return None
    device = model.device
    if device.type not in ("cpu", "cuda") or torch.is_autocast_enabled(device.type):
        return None
    config = model.encoder.config
    parts = [*model.encoder.modules(), *model.quantizer.modules()]
    is_usual = config.use_causal_conv and config.pad_mode in ("constant", "replicate") and config.audio_channels == 1
    is_usual &= config.rope_parameters["rope_type"] == "default" and not config.use_streaming
    is_usual &= _is_in_stock_order(model.encoder.encoder_seanet.layers)
    if not is_usual or model.encoder.downsample is None or not all(map(_is_stock, [model, *parts])):
        return None
    weights = [each for part in parts for each in part._parameters.values() if each is not None]
    codebooks = [part for part in parts if isinstance(part, modeling_mimi.MimiEuclideanCodebook)]
    weights += [each for codebook in codebooks for each in (codebook.embed_sum, codebook.cluster_usage)]
    if not all(type(w) in (Tensor, nn.Parameter) and w.device == device and w.dtype == torch.float for w in weights):
        return None
    # A write through `.data` leaves the version as it was, so a few of the numbers are looked at too.
    samples = (
        torch.cat([each.detach().flatten()[:: 1 + each.numel() // 16] for each in weights]).cpu().numpy().tobytes()
    )
    return [*((id(each), each.data_ptr(), each.is_inference() or each._version) for each in weights), samples]


def _is_stock(module: nn.Module) -> bool:
    """Return whether the module is no subclass, adapter or weight norm, and has no hook or method of a user's."""
    homes = (modeling_mimi.__name__, "transformers.activations", "torch.nn.modules.")
    is_changed = module._forward_hooks or module._forward_pre_hooks or {"forward", "encode"} & vars(module).keys()
    return type(module).__module__.startswith(homes) and not is_changed and vars(module).get("alpha", 1) == 1


def _is_in_stock_order(layers: Iterable[Any]) -> bool:
    """Return whether the layers are convolutions, each perhaps after an ELU, and residual blocks of the same."""
    for layer, following in pairwise([*layers, None]):
        if isinstance(layer, modeling_mimi.MimiResnetBlock):
            is_known = _is_in_stock_order(layer.block) and _is_in_stock_order([layer.shortcut])
        else:
            conv = following if isinstance(layer, nn.ELU) else layer
            is_known = isinstance(conv, modeling_mimi.MimiConv1d) or isinstance(layer, nn.Identity)
        if not is_known:
            return False
    return True


def _recut(pieces: Iterable[Tensor], steps: int, stride: int = 1) -> Iterator[tuple[Tensor, int]]:
    """Yield the same signal in pieces of `steps` strides, each with its count. The last is padded to a usual size."""
    held: list[Tensor] = []
    count = 0  # of the steps in `held`
    size = steps * stride
    for piece in pieces:
        held.append(piece)
        count += piece.shape[1]
        if count < size:
            continue
        joined = torch.cat(held, 1) if len(held) > 1 else piece
        whole = count - count % size
        for first in range(0, whole, size):
            yield joined[:, first : first + size], steps
        count -= whole
        held = [joined[:, whole:]] if count else []
    if held:
        clips, _, channels = held[0].shape
        kept = math.ceil(count / stride)
        padding = held[0].new_zeros(clips, usual_size(kept) * stride - count, channels)
        yield torch.cat([*held, padding], 1), kept


def _after(layer: modeling_mimi.MimiConv1d, lengths: list[int]) -> list[int]:
    """Return the clips' lengths after the layer's stride."""
    return [math.ceil(length / layer.conv.stride[0]) for length in lengths]


def _padded(
    signal: Tensor,
    layer: modeling_mimi.MimiConv1d,
    span: int,
    pasts: dict[nn.Module, Tensor],
    ends: list[int],
    *,
    elu: bool,
) -> Tensor:
    """Return what a causal convolution sees: the last piece's end, from `pasts`, and then the signal or its ELU.

    Where a clip ends within a stride, the rest of that stride is what `layer` would pad the clip alone with.
    """
    [stride] = layer.conv.stride
    clips, steps, channels = signal.shape
    repeats = layer.pad_mode == "replicate"
    padded = signal.new_empty(clips, span - stride + steps, channels)
    past, own = padded.split([span - stride, steps], 1)
    if elu:
        _elu(signal, own)
    else:
        own.copy_(signal)
    if layer in pasts:
        past[:] = pasts[layer]
    else:
        past[:] = own[:, :1] if repeats else 0
    for clip, end in zip(own, ends, strict=True):
        if 0 < end < steps and end % stride:
            clip[end : end + -end % stride] = clip[end - 1] if repeats else 0
    pasts[layer] = padded[:, steps:].clone()
    return padded


def _elu(signal: Tensor, out: Tensor) -> None:
    """Compute max(x, e^min(x, 0) - 1), by the one exponential that torch vectorises on every CPU."""
    torch.clamp(signal, max=0, out=out).mul_(math.log2(math.e)).exp2_().sub_(1)
    torch.maximum(out, signal, out=out)
