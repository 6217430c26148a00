"""Loading a trained model with everything that was saved beside it."""

import json
import os
from pathlib import Path
from typing import Any

import transformers
from transformers import AutoConfig, GenerationConfig, PreTrainedConfig, PreTrainedModel
from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME, GENERATION_CONFIG_NAME

from polycorpus.errors import CorpusError
from polycorpus.processors.base import Checkpoint
from polycorpus.training.adapter_base import first_difference, sample_weights
from polycorpus.training.saving import MODEL_SETTINGS_NAME

_HUB_ARGUMENTS = ("cache_dir", "force_download", "local_files_only", "token", "trust_remote_code")


def load_model(name: str | os.PathLike[str], **arguments: Any) -> PreTrainedModel:
    """Load the model in an output folder or a checkpoint, ready to predict.

    For a LoRA adapter, `from_pretrained` takes the generation settings, the class names and the vocabulary's size from
    the base model. This takes them from the run, and merges the adapter into the weights.

    Args:
        name: A folder, or a name on the Hub.
        arguments: For the model's `from_pretrained`, such as `dtype` or `trust_remote_code`.
    """
    name = os.fspath(name)
    hub = {key: arguments[key] for key in _HUB_ARGUMENTS if key in arguments}
    saved = Checkpoint(name, hub=hub | {"revision": arguments.pop("revision", None)})
    try:
        if saved.file(ADAPTER_CONFIG_NAME) is not None:
            return _load_with_adapter(saved, hub, arguments)
        if saved.file(CONFIG_NAME) is None:
            raise CorpusError(f"{name} holds no model: it has neither {CONFIG_NAME} nor {ADAPTER_CONFIG_NAME}.")
        config = saved.load(AutoConfig)
        loader = _model_class(name, config, (config.architectures or [None])[0])
        return loader.from_pretrained(name, **{**saved.hub, **arguments})
    except OSError as error:
        raise CorpusError(f"Cannot load a model from {name}: {error}") from error


def _load_with_adapter(saved: Checkpoint, hub: dict[str, Any], arguments: dict[str, Any]) -> PreTrainedModel:
    try:
        from peft import PeftModel
    except ImportError as error:
        raise CorpusError(f"{saved.name} holds an adapter: install polycorpus with the extra [lora].") from error
    base = _read_json(saved, ADAPTER_CONFIG_NAME).get("base_model_name_or_path")
    if not base:
        raise CorpusError(
            f"The adapter in {saved.name} names no base model. Load that model yourself, and then the adapter with "
            "peft.PeftModel.from_pretrained, or for ACE-Step with pipeline.load_lora_weights."
        )
    settings = _read_json(saved, MODEL_SETTINGS_NAME)
    config = AutoConfig.from_pretrained(base, **hub)
    changes = dict(settings.get("config", {}))
    if "id2label" in changes:
        changes["id2label"] = {int(number): label for number, label in changes["id2label"].items()}
    has_new_head = len(changes.get("id2label", config.id2label)) != config.num_labels
    config.update(changes)
    loader = _model_class(saved.name, config, settings.get("architecture") or (config.architectures or [None])[0])
    model = loader.from_pretrained(base, config=config, ignore_mismatched_sizes=has_new_head, **arguments)
    expected = settings.get("base_sample", {})
    weights = {name: weight for name, weight in model.named_parameters() if name in expected}
    changed = None if getattr(model, "is_quantized", False) else first_difference(expected, sample_weights(weights))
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
    adapter_hub = {key: value for key, value in saved.hub.items() if key != "trust_remote_code"}
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    merged = PeftModel.from_pretrained(model, saved.name, **adapter_hub).merge_and_unload()
    for name, weight in merged.named_parameters():  # PEFT has frozen them all
        weight.requires_grad_(name not in frozen)
    return merged.eval()


def _model_class(name: str, config: PreTrainedConfig, architecture: str | None) -> Any:
    """Return the class of that name, or for a checkpoint with its own code the auto class that leads to it."""
    for auto_class, target in getattr(config, "auto_map", {}).items():
        if str(target).endswith(f".{architecture}"):
            return getattr(transformers, auto_class)
    if not hasattr(transformers, str(architecture)):
        raise CorpusError(
            f"{name} holds a model of the class {architecture}, which transformers does not have. "
            "Load it with that class's own from_pretrained."
        )
    return getattr(transformers, str(architecture))


def _read_json(saved: Checkpoint, file: str) -> dict[str, Any]:
    path = saved.file(file)
    return {} if path is None else json.loads(Path(path).read_text(encoding="utf-8"))
