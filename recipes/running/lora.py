"""A recipe's LoRA: a new adapter, or the one in `--model`, which goes on training."""

from functools import partial
from types import ModuleType
from typing import Any

import torch

from polycorpus.errors import CorpusError
from polycorpus.recipes.running.adapter_folder import Adapter
from polycorpus.training.models.acestep import AceStepForTraining
from polycorpus.training.models.acestep_lora import from_app_form


def import_peft() -> ModuleType:
    try:
        import peft
    except ImportError as error:
        raise CorpusError("LoRA needs peft: install polycorpus with the extra [lora].") from error
    return peft


def add_adapter(model: torch.nn.Module, rank: int, **settings: Any) -> Any:
    """Return the model with a new adapter. `settings` are for `LoraConfig`."""
    peft = import_peft()
    return peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, **settings))


def continue_adapter(model: torch.nn.Module, adapter: Adapter, **settings: Any) -> Any:
    """Return the model with a saved adapter, ready to train.

    Of `settings`, only `task_type` and `modules_to_save` count: this stage may train a head that the last one lacked.
    """
    peft = import_peft()
    config = peft.LoraConfig.from_pretrained(adapter.source)
    stored = peft.load_peft_weights(adapter.source, device="cpu")
    if isinstance(model, AceStepForTraining):
        config, stored = from_app_form(config, stored)
    config.inference_mode, config.task_type = False, settings.get("task_type")
    config.base_model_name_or_path = None  # peft would warn that it has changed
    config.modules_to_save = sorted({*(config.modules_to_save or ()), *(settings.get("modules_to_save") or ())}) or None
    try:
        adapted = peft.get_peft_model(model, config)
        initial = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        # A head that the adapter lacks, or has for another number of classes, starts anew.
        heads = {name: weight for name, weight in initial.items() if "lora_" not in name}
        new = {name: each for name, each in heads.items() if name not in stored or stored[name].shape != each.shape}
        unused = peft.set_peft_model_state_dict(adapted, stored | new).unexpected_keys
    except (RuntimeError, ValueError) as error:
        raise CorpusError(f"The adapter in {adapter.source} does not fit {adapter.base}: {error}") from error
    # The adapters of a head that this stage does not have are dropped with that head.
    parts = tuple(f"base_model.model.{name}." for name, _ in model.named_children())
    lost = [name for name in unused if name.startswith(parts) and "lora_" in name]
    if lost:
        raise CorpusError(f"The adapter in {adapter.source} does not fit {adapter.base}, which lacks {lost[0]}.")
    return adapted


def merge_adapter(model: torch.nn.Module, adapter: Adapter, **settings: Any) -> torch.nn.Module:
    """Return the model with the adapter added to its weights, which are as trainable as before."""
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    merged = continue_adapter(model, adapter, **settings).merge_and_unload()
    for name, weight in merged.named_parameters():
        weight.requires_grad_(name not in frozen)
    return merged


def train_embeddings(adapted: Any) -> None:
    """Train the embeddings and the head in full, and save them with the adapter: LoRA cannot learn new tokens."""
    adapted.get_input_embeddings().requires_grad_()
    adapted.get_output_embeddings().requires_grad_()
    # By itself, peft saves them only if it can read the base's config, and finds another size there.
    adapted.save_pretrained = partial(adapted.save_pretrained, save_embedding_layers=True)
