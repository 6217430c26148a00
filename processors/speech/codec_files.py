"""Saving, loading and copying a speech codec."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.nn.utils.parametrize import is_parametrized
from transformers import AutoModel

from polycorpus.errors import CorpusError, OptionError
from polycorpus.processors.base import Checkpoint
from polycorpus.processors.speech.codecs import codec_of, home_of
from polycorpus.processors.whole_weights import whole_weights

_FOLDER = "audio_tokenizer"
_WEIGHTS = "audio_tokenizer.safetensors"


@whole_weights()
def named_codec(name: str | os.PathLike[str], beside: Checkpoint) -> Any:
    """Load a codec of transformers, or SNAC, as its makers publish it, with the Hub arguments of `beside`."""
    checkpoint = Checkpoint(os.fspath(name), hub={key: value for key, value in beside.hub.items() if key != "revision"})
    path = checkpoint.file("config.json")
    config = json.loads(Path(path).read_bytes()) if path else {}
    if "model_type" in config:
        return checkpoint.load(AutoModel).float()
    is_snac = "vq_strides" in config
    weights = checkpoint.file("pytorch_model.bin") if is_snac else None
    if not weights:
        raise OptionError(f"{checkpoint.name} holds neither a codec of transformers nor SNAC.")
    model = _snac(config)
    model.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    return model


def describe_codec(model: Any) -> dict[str, Any]:
    """Return the JSON from which `load_codec` knows how to load the codec."""
    codec = codec_of(model)
    description = {"module": home_of(model), "class": type(model).__qualname__, "sample_rate": codec.sample_rate}
    if description["module"] == "snac":
        description["config"] = codec.settings()
    return description


def save_codec(model: Any, folder: Path) -> None:
    """Save the codec's weights in a processor's folder."""
    if home_of(model) == "transformers":
        model.save_pretrained(folder / _FOLDER)
    else:
        state = model.state_dict() if hasattr(model, "state_dict") else {}
        copies = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
        safetensors.torch.save_file(copies, folder / _WEIGHTS)


@whole_weights()
def load_codec(checkpoint: Checkpoint, saved: dict[str, Any], given: Any) -> Any:
    """Load the saved codec. A custom codec's weights go into `given`, or into its class called with no arguments."""
    if isinstance(given, str | os.PathLike):
        return named_codec(given, checkpoint)
    if given is not None and saved["module"] in ("transformers", "snac"):
        return given
    if saved["module"] == "transformers":
        return checkpoint.load(AutoModel, _FOLDER)
    if saved["module"] == "snac":
        given = _snac(saved["config"])
    weights = checkpoint.file(_WEIGHTS)
    if weights is None:
        raise CorpusError(f"{checkpoint.name} lacks {_WEIGHTS}.")
    # Only a torch module that the program has imported already: a checkpoint must not choose what code runs.
    known = vars(sys.modules.get(saved["module"], sys)).get(saved["class"])
    fix = f"pass one as from_pretrained(..., audio_tokenizer={saved['class']}(...)), and it gets the saved weights"
    if given is None and not (isinstance(known, type) and issubclass(known, torch.nn.Module)):
        raise OptionError(f"{checkpoint.name} holds a home-made codec: {fix}.")
    try:
        model = known() if given is None else given  # type: ignore[misc]
        state = safetensors.torch.load_file(weights)
        if state:
            model.load_state_dict(state)
    except (TypeError, RuntimeError) as error:
        raise OptionError(f"Cannot rebuild the codec of {checkpoint.name}: {fix}. {error}") from error
    if codec_of(model).sample_rate != saved["sample_rate"]:
        raise OptionError(f"The codec of {checkpoint.name} ran at {saved['sample_rate']} Hz: {fix}.")
    return model


def picklable(model: Any) -> Any:
    """Return something that unpickles as this codec. Torch refuses to pickle the weight norm of EnCodec and SNAC."""
    is_stock = home_of(model) in ("transformers", "snac")
    return _Rebuilt(model) if is_stock and any(map(is_parametrized, model.modules())) else model


class _Rebuilt:
    def __init__(self, model: Any) -> None:
        self.model = model

    def __reduce__(self) -> tuple[Any, ...]:
        config = codec_of(self.model).settings() if home_of(self.model) == "snac" else self.model.config
        return _rebuild, (type(self.model), config, self.model.state_dict())


@whole_weights()
def _rebuild(cls: type, config: Any, state: dict[str, torch.Tensor]) -> Any:
    with torch.random.fork_rng(devices=[]):  # its first weights are drawn
        model = cls(**config) if isinstance(config, dict) else cls(config)
    model.load_state_dict(state, assign=True)
    return model.eval()


def _snac(config: dict[str, Any]) -> Any:
    try:
        from snac import SNAC
    except ImportError as error:
        raise CorpusError("SNAC needs its own package: install polycorpus with the extra [snac].") from error
    return SNAC(**config).eval()
