"""A `--model` that holds a LoRA adapter, and the base model that it adapts. Nothing here imports torch."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from polycorpus.errors import CorpusError
from polycorpus.recipes.running.saved_run import read_run

_CONFIG = "adapter_config.json"


@dataclass(frozen=True)
class Adapter:
    source: str  # a folder or a Hub name, as peft loads it
    base: str  # an absolute path or a Hub name
    rank: int
    alpha: float
    dropout: float


def find_adapter(model: str | None) -> Adapter | None:
    """Return the adapter in a folder or a Hub repository, or None if there is none."""
    if not model:
        return None
    folder = Path(model)
    if (folder / "pytorch_lora_weights.safetensors").is_file() and not (folder / _CONFIG).is_file():
        model = os.fspath(folder / "adapter")  # as `AceStepForTraining.save_lora` leaves it
    path = _config_path(model)
    if path is None:
        return None
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise CorpusError(f"{path} is not JSON: {error}.") from error
    if config.get("peft_type") != "LORA":
        raise CorpusError(f"{model} holds an adapter that is no LoRA. Merge it into its base model, and train that.")
    stated = config.get("base_model_name_or_path") or ""
    base = _find_base(Path(os.path.abspath(model)), stated) if folder.is_dir() else stated
    if not base or (os.path.isabs(base) and not os.path.isdir(base)):
        missing = f"{base}, which does not exist" if base else "a model that it does not name"
        raise CorpusError(f"{model} is an adapter for {missing}. Set base_model_name_or_path in {path} to that model.")
    return Adapter(
        from_any_folder(model), base, config["r"], config.get("lora_alpha", 8), config.get("lora_dropout", 0.0)
    )


def set_base(folder: Path, base: str) -> None:
    """Make the adapter in `folder` name the place of its base, if peft saved it at the top of the folder."""
    path = folder / _CONFIG
    if path.is_file():
        config = json.loads(path.read_bytes()) | {"base_model_name_or_path": base}
        path.write_text(json.dumps(config, indent=2), encoding="utf-8")


def from_any_folder(model: str) -> str:
    """Return a folder's absolute path, and a Hub name as it is."""
    return os.path.abspath(model) if os.path.isdir(model) else model


def _config_path(model: str) -> Path | None:
    """Return the adapter's config, or None where it cannot be fetched: whatever loads the model next tells why."""
    if os.path.isdir(model):
        path = Path(model, _CONFIG)
        return path if path.is_file() else None
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, _CONFIG))
    except (OSError, ValueError):
        return None


def _find_base(folder: Path, stated: str) -> str:
    """Find the base. peft stores its path as it was typed, which may be relative to a forgotten working directory."""
    if (folder / "config.json").is_file():  # as transformers does
        return os.fspath(folder)
    if os.path.isabs(stated):
        return stated
    started_from = str((read_run(folder) or read_run(folder.parent)).get("model", ""))
    if started_from and not Path(started_from, _CONFIG).exists() and (os.path.isdir(started_from) or not stated):
        return started_from
    places = [parent / stated for parent in (Path.cwd(), *folder.parents)] if stated else []
    found = (place for place in places if (place / "config.json").is_file() or (place / "model_index.json").is_file())
    return next(map(os.path.abspath, found), stated)
