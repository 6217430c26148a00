"""Loading a trained model with everything that was saved beside it."""

import json
import os
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, GenerationConfig, PreTrainedConfig, PreTrainedModel
from transformers.models.auto import modeling_auto
from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME, GENERATION_CONFIG_NAME

from polycorpus.errors import CorpusError
from polycorpus.processors.base import Checkpoint
from polycorpus.training.adapter_base import first_difference, no_load_report, sample_weights
from polycorpus.training.gpn import register_gpn
from polycorpus.training.quantization import from_pretrained, is_quantized
from polycorpus.training.saving import MODEL_SETTINGS_NAME

_HUB_ARGUMENTS = ("cache_dir", "force_download", "local_files_only", "token", "trust_remote_code")


def load_model(name: str | os.PathLike[str], *, load_in_4bit: bool | None = None, **arguments: Any) -> PreTrainedModel:
    """Load the model in an output folder or a checkpoint, ready to predict.

    For a LoRA adapter, `from_pretrained` takes the generation settings, the class names and the vocabulary's size from
    the base model. This takes them from the run, and merges the adapter into the weights, unless they are
    quantised.

    Args:
        name: A folder, or a name on the Hub.
        load_in_4bit: Whether to quantise the model with bitsandbytes. By default, only if its adapter was trained so.
        arguments: For the model's `from_pretrained`, such as `dtype`, `attn_implementation` or `trust_remote_code`.
    """
    name = os.fspath(name)
    hub = {key: arguments[key] for key in _HUB_ARGUMENTS if key in arguments}
    saved = Checkpoint(name, hub=hub | {"revision": arguments.pop("revision", None)})
    try:
        if saved.file(ADAPTER_CONFIG_NAME) is not None:
            return _with_adapter(_load_base(saved, hub, load_in_4bit, arguments), saved)
        if saved.file(CONFIG_NAME) is None:
            raise CorpusError(f"{name} holds no model: it has neither {CONFIG_NAME} nor {ADAPTER_CONFIG_NAME}.")
        register_gpn(name, **saved.hub)
        config = saved.load(AutoConfig)
        loader = _model_class(name, config, (config.architectures or [None])[0])
        return from_pretrained(loader, name, load_in_4bit=bool(load_in_4bit), **{**saved.hub, **arguments})
    except OSError as error:
        raise CorpusError(f"Cannot load a model from {name}: {error}") from error


def load_merged(folder: Path, merged_dtype: torch.dtype, **arguments: Any) -> PreTrainedModel:
    """Return an ordinary model, on the CPU, that computes what the adapter in `folder` does on its base.

    A base that was trained on in 4 bits keeps its rounded values, since the adapter has learned to work with those.

    Args:
        folder: Where the adapter is.
        merged_dtype: The type of the result.
        arguments: For the base's `from_pretrained`.
    """
    saved = Checkpoint(os.fspath(folder))
    hub = {key: arguments[key] for key in _HUB_ARGUMENTS if key in arguments}
    if trained_in_4bit(saved):
        arguments["device_map"] = {"": "cpu"}
    base = _load_base(saved, hub, None, arguments)
    if is_quantized(base):
        base = base.dequantize()
        vars(base).pop("is_loaded_in_4bit", None)  # by which peft would choose its layers
    return _with_adapter(base.float(), saved).to(merged_dtype)


def trained_in_4bit(adapter: Checkpoint) -> bool:
    """Return whether an adapter was trained with `--load-in-4bit`."""
    return _read_json(adapter, MODEL_SETTINGS_NAME).get("load_in_4bit", False)


def _load_base(
    saved: Checkpoint, hub: dict[str, Any], load_in_4bit: bool | None, arguments: dict[str, Any]
) -> PreTrainedModel:
    """Load the base of an adapter, with the head, the vocabulary and the generation settings of the adapter's run."""
    try:
        import_module("peft")
    except ImportError as error:
        raise CorpusError(f"{saved.name} holds an adapter: install polycorpus with the extra [lora].") from error
    base = _read_json(saved, ADAPTER_CONFIG_NAME).get("base_model_name_or_path")
    if not base:
        raise CorpusError(
            f"The adapter in {saved.name} names no base model. Load that model yourself, and then the adapter with "
            "peft.PeftModel.from_pretrained, or for ACE-Step with pipeline.load_lora_weights."
        )
    settings = _read_json(saved, MODEL_SETTINGS_NAME)
    register_gpn(base, **hub)
    config = AutoConfig.from_pretrained(base, **hub)
    changes = dict(settings.get("config", {}))
    if "id2label" in changes:
        changes["id2label"] = {int(number): label for number, label in changes["id2label"].items()}
    has_new_head = len(changes.get("id2label", config.id2label)) != config.num_labels
    config.update(changes)
    loader = _model_class(saved.name, config, settings.get("architecture") or (config.architectures or [None])[0])
    if load_in_4bit is None:
        load_in_4bit = trained_in_4bit(saved) and "quantization_config" not in arguments
    with no_load_report() if settings else nullcontext():  # our adapters hold the head that it would call missing
        model = from_pretrained(
            loader, base, load_in_4bit=load_in_4bit, config=config, ignore_mismatched_sizes=has_new_head, **arguments
        )
    expected = settings.get("base_sample", {})
    weights = {name: weight for name, weight in model.named_parameters() if name in expected}
    changed = None if is_quantized(model) else first_difference(expected, sample_weights(weights))
    if changed:
        raise CorpusError(
            f"{base} has changed since the adapter in {saved.name} was trained on it (its {changed} differs). Restore "
            f"it, or set base_model_name_or_path in {ADAPTER_CONFIG_NAME} to a copy of the model as it was."
        )
    size = settings.get("vocab_size")
    if size is not None and size != config.get_text_config().vocab_size:
        model.resize_token_embeddings(size, mean_resizing=False)  # the adapter holds the new rows
    if saved.file(GENERATION_CONFIG_NAME) is not None:
        model.generation_config = saved.load(GenerationConfig)
    return model


def _with_adapter(model: PreTrainedModel, saved: Checkpoint) -> PreTrainedModel:
    from peft import PeftModel

    adapter_hub = {key: value for key, value in saved.hub.items() if key != "trust_remote_code"}
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    adapted = PeftModel.from_pretrained(model, saved.name, **adapter_hub)
    if is_quantized(model):  # rounding the merged weights would lose most of what the adapter has learned
        return adapted.get_base_model().eval()
    merged = adapted.merge_and_unload()
    for name, weight in merged.named_parameters():  # PEFT has frozen them all
        weight.requires_grad_(name not in frozen)
    return merged.eval()


def _model_class(name: str, config: PreTrainedConfig, architecture: str | None) -> Any:
    """Return the class of that name, or for a checkpoint with its own code the auto class that leads to it."""
    for auto_class, target in getattr(config, "auto_map", {}).items():
        if str(target).endswith(f".{architecture}"):
            return getattr(transformers, auto_class)
    if hasattr(transformers, str(architecture)):
        return getattr(transformers, str(architecture))
    mappings = (each for key, each in vars(modeling_auto).items() if key.endswith("_MAPPING"))
    for mapping in mappings:  # a package such as GPN's adds its classes to these
        registered = mapping.get(type(config), None)
        if isinstance(registered, type) and registered.__name__ == architecture:
            return registered
    raise CorpusError(
        f"{name} holds a model of the class {architecture}, which transformers does not have. Import the code that "
        "registers that class with an auto class (for a command, with --plugin), or use its own from_pretrained."
    )


def _read_json(saved: Checkpoint, file: str) -> dict[str, Any]:
    path = saved.file(file)
    return {} if path is None else json.loads(Path(path).read_text(encoding="utf-8"))
