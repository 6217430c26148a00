"""Speech codecs behind one interface: Mimi, EnCodec, DAC, XCodec2, SNAC, and custom ones."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from threading import Lock
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from polycorpus.digest import digest
from polycorpus.errors import OptionError
from polycorpus.media.audio import Waveform
from polycorpus.processors.base import device_of
from polycorpus.processors.fingerprints import model_settings, tensor_digests
from polycorpus.processors.resample import resample
from polycorpus.processors.speech.mimi import MimiEncoder, forget_codebooks, state_of
from polycorpus.user_code import methods_digest

MAX_CODES = 2**16


class Codec:
    """Any module with `sample_rate` whose `encode([1, 1, T])[0]` is `[codebooks, frames]`."""

    is_residual = True  # its first codebooks alone decode to sound

    def __init__(self, model: Any) -> None:
        self.model = model
        self.sample_rate = int(self._setting("sample_rate", "sampling_rate") or 0)
        if not self.sample_rate or not hasattr(model, "encode"):
            raise OptionError(
                "audio_tokenizer must be a MimiModel, EncodecModel, DacModel, Xcodec2Model or SNAC, "
                f"or have `sample_rate` and `encode`; got a {type(model).__name__}."
            )

    def codebook_size(self) -> int:
        """Return how many values a code can take."""
        size = self._setting("codebook_size")
        if not size:
            raise OptionError(f"This codec, a {type(self.model).__name__}, needs a `codebook_size`.")
        return int(size)

    def frame_width(self) -> int:
        """Return how many codes a frame has."""
        silence = Waveform(np.zeros((1, self.sample_rate // 2), np.float32), self.sample_rate)
        return int(self._setting("num_quantizers", "n_codebooks") or self.encode(silence).shape[1])

    def settings(self) -> dict[str, Any]:
        return model_settings(self.model)

    def fingerprint(self) -> str:
        """Return a digest of all that decides a clip's codes."""
        name = home_of(self.model), type(self.model).__qualname__
        is_from_library = type(self.model).__module__.startswith(("transformers.", "snac."))
        own_code = [] if is_from_library else [methods_digest(type(self.model))]
        return digest(name, self.sample_rate, tensor_digests(self.model), self.settings(), *own_code)

    def threads(self) -> int:
        """Return how many clips `encode` should be given at once, each on a thread of its own."""
        return 1

    def stacks(self) -> bool:
        """Return whether `encode_stack` is quicker than `encode` for each clip."""
        return False

    def encode(self, clip: Waveform) -> np.ndarray:
        """Return the clip's codes, as uint16 [frames, codes]."""
        return self.encode_stack([clip])[0]

    @torch.no_grad()
    def encode_stack(self, clips: Sequence[Waveform]) -> list[np.ndarray]:
        """Encode several clips together, and return the codes that each would have alone."""
        if getattr(self.model, "training", False):
            self.model.eval()
        weights = self.model.parameters() if isinstance(self.model, torch.nn.Module) else ()
        dtype = next((weight.dtype for weight in weights if weight.is_floating_point()), torch.float32)
        device = device_of(self.model)
        signals = []
        for clip in clips:
            samples = resample(torch.tensor(clip.mono().samples, device=device), clip.rate, self.sample_rate)
            signals.append(samples.to(dtype)[None])
        return [_checked_codes(codes) for codes in self._encode_stack(signals)]

    @torch.no_grad()
    def decode(self, codes: np.ndarray) -> torch.Tensor:
        """Return the 1-D waveform of [frames, codes]."""
        if not hasattr(self.model, "decode"):
            raise OptionError(f"This codec, a {type(self.model).__name__}, has no `decode`.")
        batch = torch.tensor(codes.T[None].astype(np.int64), device=device_of(self.model))
        return self._decode(batch).flatten().float().cpu()

    def _encode_stack(self, clips: list[torch.Tensor]) -> list[torch.Tensor]:
        """Encode one clip at a time: in a batch, the padding of a clip's neighbours would change its codes."""
        return list(map(self._encode, clips))

    def _encode(self, samples: torch.Tensor) -> torch.Tensor:
        return self.model.encode(samples)[0]

    def _decode(self, codes: torch.Tensor) -> torch.Tensor:
        return self.model.decode(codes)[0]

    def _setting(self, *names: str) -> Any:
        """Return the first of these attributes that the model or its config has, or None."""
        owners = (self.model, getattr(self.model, "config", None))
        return next(filter(None, (getattr(owner, name, None) for name in names for owner in owners)), None)


class _Mimi(Codec):
    """On the CPU a clip goes alone, on one thread, as in a build's workers: other sums would be rounded otherwise."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._encoder: MimiEncoder | None = None
        self._lock = Lock()

    def threads(self) -> int:
        count = torch.get_num_threads()
        return count if count > 1 and self._on_cpu() and state_of(self.model) else 1

    def stacks(self) -> bool:
        return not self._on_cpu()

    def _on_cpu(self) -> bool:
        return device_of(self.model).type == "cpu"

    def encode_stack(self, clips: Sequence[Waveform]) -> list[np.ndarray]:
        with self._lock:
            state = state_of(self.model)
            if state is None:
                self._encoder = None
            elif self._encoder is None or self._encoder.state != state:
                self._encoder = MimiEncoder(self.model)
        with one_thread() if state and self._on_cpu() else nullcontext():
            return super().encode_stack(clips)

    def _encode_stack(self, clips: list[torch.Tensor]) -> list[torch.Tensor]:
        if self._encoder and all(clip.numel() for clip in clips):
            return self._encoder.encode([clip[0, 0] for clip in clips])
        with self._fresh_codebooks():
            return super()._encode_stack(clips)

    def _decode(self, codes: torch.Tensor) -> torch.Tensor:
        with self._fresh_codebooks():
            return super()._decode(codes)

    @contextmanager
    def _fresh_codebooks(self) -> Iterator[None]:
        """Run the stock model on the codebooks that its weights give now, and leave none cached on this device."""
        forget_codebooks(self.model)
        try:
            yield
        finally:
            forget_codebooks(self.model)


class _Encodec(Codec):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if model.config.normalize or model.config.chunk_length or model.config.audio_channels != 1:
            raise OptionError("This EnCodec needs more than its codes to decode: use a mono one, as encodec_24khz is.")

    def _encode(self, samples: torch.Tensor) -> torch.Tensor:
        return self.model.encode(samples, bandwidth=max(self.model.config.target_bandwidths))[0][0]

    def _decode(self, codes: torch.Tensor) -> torch.Tensor:
        return self.model.decode(codes[None], [None])[0]


class _Dac(Codec):
    def _encode(self, samples: torch.Tensor) -> torch.Tensor:
        # Its convolutions drop a last, partial frame, for which its feature extractor pads.
        padding = -samples.shape[-1] % math.prod(self.model.config.downsampling_ratios)
        return self.model.encode(torch.nn.functional.pad(samples, (0, padding)), return_dict=True).audio_codes

    def _decode(self, codes: torch.Tensor) -> torch.Tensor:
        return self.model.decode(audio_codes=codes)[0]


class _XCodec2(Codec):
    def codebook_size(self) -> int:
        return math.prod(self.model.config.quantization_levels)

    def frame_width(self) -> int:
        return 1

    def _encode(self, samples: torch.Tensor) -> torch.Tensor:
        from transformers import Xcodec2FeatureExtractor

        extractor = Xcodec2FeatureExtractor(sampling_rate=self.sample_rate, hop_length=self.model.config.hop_length)
        inputs = extractor(samples[0, 0].float().cpu().numpy(), sampling_rate=self.sample_rate, return_tensors="pt")
        return self.model.encode(**inputs.to(samples.device, dtype=samples.dtype)).audio_codes


class _Snac(Codec):
    """Its codebooks run at different rates. A frame is one coarse code and the finer ones under it, depth first."""

    is_residual = False

    def frame_width(self) -> int:
        return len(self._levels())

    def settings(self) -> dict[str, Any]:
        """Return the constructor's arguments. SNAC does not keep two of them, so those are read off its layers."""
        sizes = ("sampling_rate", "encoder_dim", "encoder_rates", "latent_dim", "decoder_dim", "decoder_rates")
        kept = (*sizes, "attn_window_size", "codebook_size", "codebook_dim", "vq_strides")
        layers = list(self.model.modules())
        noise = any(type(layer).__name__ == "NoiseBlock" for layer in layers)
        depthwise = any(getattr(layer, "groups", 1) > 1 for layer in layers)
        return {name: getattr(self.model, name) for name in kept} | {"noise": noise, "depthwise": depthwise}

    def _levels(self) -> list[int]:
        """Return the codebook of each code in a frame: 0, 1, 2, 2, 1, 2, 2 for strides of 4, 2 and 1."""
        strides = self.model.vq_strides
        return [level for step in range(strides[0]) for level, stride in enumerate(strides) if step % stride == 0]

    def _encode(self, samples: torch.Tensor) -> torch.Tensor:
        books = self.model.encode(samples)
        levels = torch.tensor(self._levels())
        frames = books[0].new_empty(books[0].shape[-1], len(levels))
        for level, codes in enumerate(books):
            frames[:, levels == level] = codes.reshape(len(frames), -1)
        return frames.T

    def _decode(self, codes: torch.Tensor) -> torch.Tensor:
        frames = codes[0].T
        levels = torch.tensor(self._levels())
        stride = self.model.vq_strides[0]
        window = math.lcm(stride, self.model.attn_window_size or 1) // stride  # its attention takes whole windows only
        padded = torch.cat([frames, frames[-1:].expand(-len(frames) % window, -1)])
        books = [padded[:, levels == level].reshape(1, -1) for level in range(len(self.model.vq_strides))]
        samples = self.model.decode(books)
        return samples[..., : samples.shape[-1] * len(frames) // len(padded)]


_BY_CLASS = {"MimiModel": _Mimi, "EncodecModel": _Encodec, "DacModel": _Dac, "Xcodec2Model": _XCodec2, "SNAC": _Snac}


def _checked_codes(output: Any) -> np.ndarray:
    """Return a codec's output for one clip as uint16 [frames, codes]."""
    tensor = torch.as_tensor(output).cpu()
    if tensor.is_floating_point():
        tensor = tensor.float()
    codes = tensor.numpy()
    if codes.ndim == 3 and len(codes) == 1:
        codes = codes[0]
    if codes.ndim != 2:
        raise OptionError(f"The codec must give [codebooks, frames] codes for a clip, not {list(codes.shape)}.")
    if codes.size and not 0 <= codes.min() <= codes.max() < MAX_CODES:
        raise OptionError(f"The codec's codes must lie between 0 and {MAX_CODES - 1:,}.")
    return codes.T.astype("<u2", order="C")


def codec_of(model: Any) -> Codec:
    """Return the adapter for a codec model."""
    for base in type(model).__mro__:
        if base.__module__.startswith(("transformers.", "snac.")) and base.__name__ in _BY_CLASS:
            return _BY_CLASS[base.__name__](model)
    return Codec(model)


@contextmanager
def one_thread() -> Iterator[None]:
    """Run torch's operators on one thread, here and on the threads that start meanwhile."""
    count = torch.get_num_threads()
    if count > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if count > 1:
            torch.set_num_threads(count)


def home_of(model: Any) -> str:
    """Return the library that defines a stock codec, or the module of a custom one."""
    module = type(model).__module__
    if isinstance(model, PreTrainedModel) and module.startswith("transformers."):
        return "transformers"
    return "snac" if module == "snac.snac" else module
