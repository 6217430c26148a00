"""A recipe's LoRA: a new adapter, or the one in `--model`, which goes on training."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import torch

from polycorpus.errors import CorpusError, OptionError
from polycorpus.recipes.running.adapter_folder import Adapter
from polycorpus.recipes.running.adapter_settings import AdapterSettings, Targets
from polycorpus.training.models.acestep import AceStepForTraining
from polycorpus.training.models.acestep_lora import from_app_form


def import_peft() -> ModuleType:
    try:
        import peft
    except ImportError as error:
        raise CorpusError("LoRA needs peft: install polycorpus with the extra [lora].") from error
    return peft


def add_adapter(model: torch.nn.Module, asked: AdapterSettings, usual_targets: Targets, **settings: Any) -> Any:
    """Return the model with a new adapter. `settings` are for `LoraConfig`."""
    config = import_peft().LoraConfig(r=asked.rank, lora_alpha=asked.alpha, lora_dropout=asked.dropout, **settings)
    if asked.targets is not None:
        return _adapt_chosen_layers(model, config, asked.targets)
    return import_peft().get_peft_model(model, replace(config, target_modules=usual_targets))


def _adapt_chosen_layers(model: torch.nn.Module, config: Any, targets: Targets) -> Any:
    """Adapt the layers that `--lora-target-modules` names. peft would pass over a misspelt name beside a right one."""
    linear = (name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear))
    offered = f"The model's linear layers are called {', '.join(sorted(set(map(_last_name, linear))))}."
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    tied = {name for name, module in model.named_modules() if uses[id(getattr(module, "weight", None))] > 1}
    try:
        adapted = import_peft().get_peft_model(model, replace(config, target_modules=targets))
    except ValueError as error:
        problem = "--lora-target-modules names no layer that this run can adapt, or names a whole block."
        raise OptionError(f"{problem} {offered}") from error
    layers = adapted.targeted_module_names
    for name in targets if isinstance(targets, list) else ():
        if not any(f".{layer}".endswith(f".{name}") for layer in layers):
            raise OptionError(f"--lora-target-modules {name} names no layer that this run can adapt. {offered}")
    for layer in sorted(tied.intersection(layers)):
        raise OptionError(
            f"{layer} shares its weights with another layer, which merging its adapter would change too. "
            "Leave it out of --lora-target-modules."
        )
    if targets == "all-linear":  # peft still lists a head that trains in full, and then cannot save a CTC model
        adapted.active_peft_config.target_modules = set(layers)
    return adapted


def _last_name(path: str) -> str:
    """Return the end of a layer's path, from its last part that is no number.

    >>> _last_name("layers.0.attention.q_proj"), _last_name("layers.0.attention.to_out.0")
    ('q_proj', 'to_out.0')
    """
    parts = path.split(".")
    return ".".join(parts[-2:] if parts[-1].isdigit() else parts[-1:])


def continue_adapter(
    model: torch.nn.Module, adapter: Adapter, asked: AdapterSettings | None = None, **settings: Any
) -> Any:
    """Return the model with a saved adapter, ready to train. It takes the dropout of `asked`, whose layers must match.

    Of `settings`, `task_type` and `modules_to_save` count: this stage may train a head that the last one lacked.
    """
    peft = import_peft()
    config = peft.LoraConfig.from_pretrained(adapter.source)
    stored = peft.load_peft_weights(adapter.source, device="cpu")
    if isinstance(model, AceStepForTraining):
        config, stored = from_app_form(config, stored)
    config.inference_mode, config.task_type = False, settings.get("task_type")
    config.base_model_name_or_path = None  # peft would warn that it has changed
    config.modules_to_save = sorted({*(config.modules_to_save or ()), *(settings.get("modules_to_save") or ())}) or None
    targets = None
    if asked is not None:
        config.lora_dropout, targets = asked.dropout, asked.targets
    try:
        if targets is None:
            adapted = peft.get_peft_model(model, config)
        else:
            config.exclude_modules = settings.get("exclude_modules")
            adapted = _adapt_chosen_layers(model, config, targets)
        initial = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        if targets is not None:
            _refuse_other_layers(adapter, stored, initial)
        # A head that the adapter lacks, or has for another number of classes, starts anew.
        heads = {name: weight for name, weight in initial.items() if "lora_" not in name}
        new = {name: each for name, each in heads.items() if name not in stored or stored[name].shape != each.shape}
        unused = peft.set_peft_model_state_dict(adapted, stored | new).unexpected_keys
    except CorpusError:
        raise
    except (RuntimeError, ValueError) as error:
        raise CorpusError(f"The adapter in {adapter.source} does not fit {adapter.base}: {error}") from error
    # The adapters of a head that this stage does not have are dropped with that head.
    parts = tuple(f"base_model.model.{name}." for name, _ in model.named_children())
    lost = [name for name in unused if name.startswith(parts) and "lora_" in name]
    if lost:
        raise CorpusError(f"The adapter in {adapter.source} does not fit {adapter.base}, which lacks {lost[0]}.")
    return adapted


def _refuse_other_layers(adapter: Adapter, stored: Iterable[str], asked: Iterable[str]) -> None:
    """Compare the names of the adapter's weights with those of the layers that `--lora-target-modules` names."""
    held, wanted = ({name.partition(".lora_")[0] for name in names if ".lora_" in name} for names in (stored, asked))
    if held != wanted:
        raise OptionError(
            f"{adapter.source} holds an adapter for other layers than --lora-target-modules names: they differ in "
            f"{min(held ^ wanted).removeprefix('base_model.model.')}. Leave out that flag to continue the adapter."
        )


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
