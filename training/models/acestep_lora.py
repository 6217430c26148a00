"""A LoRA of ACE-Step's transformer, saved for each of the programs that load one."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import save_file

from polycorpus.errors import OptionError
from polycorpus.processors.music.acestep import import_diffusers

if TYPE_CHECKING:
    from peft import LoraConfig

_PEFT = "base_model.model."
_APP_NAMES = {"to_q": "q_proj", "to_k": "k_proj", "to_v": "v_proj", "to_out.0": "o_proj"}


def save_lora(holder: Any, folder: Path, state_dict: dict[str, torch.Tensor] | None = None) -> None:
    """Save the adapter for diffusers in `folder`, and for ACE-Step's app in `folder/adapter`.

    Args:
        holder: The module that peft has adapted: the transformer, or the model around it.
        folder: It is made if need be.
        state_dict: The gathered weights of `holder`, if its own are sharded.
    """
    configs = getattr(holder, "peft_config", {})
    if len(configs) != 1:
        raise OptionError(f"save_lora needs one adapter, from add_adapter or get_peft_model, and finds {len(configs)}.")
    from peft import get_peft_model_state_dict

    ((adapter, config),) = configs.items()
    stored = get_peft_model_state_dict(holder, state_dict, adapter_name=adapter, save_embedding_layers=False)
    stored = {name.removeprefix(_PEFT).removeprefix("transformer."): each for name, each in stored.items()}
    weights = {name: each.detach().cpu().contiguous() for name, each in stored.items()}
    # Without the settings, diffusers would take alpha to be the rank, and scale what was learned wrongly.
    settings = _targeting(config, weights).to_dict()
    import_diffusers().AceStepPipeline.save_lora_weights(folder, weights, transformer_lora_adapter_metadata=settings)

    # The app gives its decoder, whose attention has other names, to `PeftModel.from_pretrained`.
    weights = {_app_name(name): each for name, each in weights.items()}
    config = _targeting(config, weights)
    for patterns in ("rank_pattern", "alpha_pattern"):
        setattr(config, patterns, {_app_name(name): each for name, each in getattr(config, patterns).items()})
    config.base_model_name_or_path = config.base_model_name_or_path or _pipeline_of(holder)
    config.save_pretrained(str(folder / "adapter"))
    named = {_PEFT + name: each for name, each in weights.items()}
    save_file(named, folder / "adapter" / "adapter_model.safetensors", metadata={"format": "pt"})


def from_app_form(
    config: "LoraConfig", weights: dict[str, torch.Tensor]
) -> tuple["LoraConfig", dict[str, torch.Tensor]]:
    """Return an adapter's config and weights under the names of `AceStepForTraining`, if they have the app's."""
    if all(name.startswith(f"{_PEFT}transformer.") for name in weights):
        return config, weights
    weights = {_our_name(name.removeprefix(_PEFT)): each for name, each in weights.items()}
    config = _targeting(config, weights)
    for patterns in ("rank_pattern", "alpha_pattern"):
        setattr(config, patterns, {_our_name(name): each for name, each in getattr(config, patterns).items()})
    return config, {f"{_PEFT}transformer.{name}": each for name, each in weights.items()}


def _pipeline_of(holder: Any) -> str | None:
    """Return the folder of the pipeline that the transformer was loaded with, if there is one."""
    source = Path(getattr(holder, "transformer", holder).config.get("_name_or_path") or "")
    is_in_pipeline = source.name == "transformer" and (source.parent / "model_index.json").is_file()
    return str(source.parent.absolute()) if is_in_pipeline else None


def _targeting(config: "LoraConfig", weights: dict[str, torch.Tensor]) -> "LoraConfig":
    """Return a copy of the config whose `target_modules` are those that the weights adapt."""
    config = copy.deepcopy(config)
    config.target_modules = {name.partition(".lora_")[0] for name in weights if ".lora_" in name}
    return config


def _our_name(name: str) -> str:
    for ours, theirs in _APP_NAMES.items():
        name = name.replace(theirs, ours)
    return name


def _app_name(name: str) -> str:
    for ours, theirs in _APP_NAMES.items():
        name = name.replace(ours, theirs)
    return name
