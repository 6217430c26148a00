"""Models sharded by FSDP or DeepSpeed. Every rank must run the same sharded layers, or the others wait for ever."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
import transformers

from polycorpus.checks.trial.models import stock_model
from polycorpus.collators.wrappers import collators_in

Result = TypeVar("Result")


def is_sharded(trainer: "transformers.Trainer") -> bool:
    """Return whether the run uses FSDP or DeepSpeed."""
    return bool(trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled)


def will_shard(arguments: "transformers.TrainingArguments") -> bool:
    """Return whether the arguments, or `accelerate launch`, ask for FSDP or DeepSpeed."""
    launched = (os.environ.get(f"ACCELERATE_USE_{name}", "").lower() in ("true", "1") for name in ("FSDP", "DEEPSPEED"))
    return bool(arguments.fsdp or arguments.deepspeed or any(launched))


def computing_as(arguments: "transformers.TrainingArguments") -> torch.autocast:
    """Return the autocast that training steps run under. Mixed weights and flash attention need it at any time."""
    dtype = torch.float16 if arguments.fp16 else torch.bfloat16
    return torch.autocast(arguments.device.type, dtype, enabled=bool(arguments.bf16 or arguments.fp16))


@contextmanager
def saving_whole_model(trainer: "transformers.Trainer") -> Iterator[None]:
    """Make `Trainer.save_model` gather the weights. With the defaults of FSDP 2 and of ZeRO-3, it writes no model."""
    with ExitStack() as stack:
        if trainer.is_fsdp_enabled:
            plugin = trainer.accelerator.state.fsdp_plugin
            stack.callback(setattr, plugin, "state_dict_type", plugin.state_dict_type)
            plugin.state_dict_type = torch.distributed.fsdp.StateDictType.FULL_STATE_DICT
        elif trainer.is_deepspeed_enabled:
            gathers = "zero_gather_16bit_weights_on_model_save"  # the method of the engine that accelerate asks
            vars(trainer.deepspeed)[gathers] = lambda: True
            stack.callback(vars(trainer.deepspeed).pop, gathers)
        yield


def whole_state_dict(trainer: "transformers.Trainer") -> dict[str, torch.Tensor]:
    """Return the model's weights, unsharded on the rank that saves. Every rank must call this."""
    with saving_whole_model(trainer):
        return trainer.accelerator.get_state_dict(trainer.deepspeed if trainer.is_deepspeed_enabled else trainer.model)


def keep_towers_in_root(trainer: "transformers.Trainer") -> None:
    """Keep the vision tower in FSDP's outermost unit, which is gathered even for a batch without images."""
    plugin = getattr(trainer.accelerator.state, "fsdp_plugin", None)
    if plugin is None or plugin.transformer_cls_names_to_wrap is not None or not _has_images(trainer):
        return
    model = stock_model(trainer.model)
    if isinstance(model, transformers.PreTrainedModel):
        layers = {type(module).__name__ for module in model.get_decoder().modules()}
        plugin.transformer_cls_names_to_wrap = sorted(layers & set(getattr(model, "_no_split_modules", None) or ()))


@contextmanager
def sharding(trainer: "transformers.Trainer") -> Iterator[None]:
    """Make `Trainer`'s preparation of the model, which runs inside, shard our families correctly."""
    keep_towers_in_root(trainer)
    if is_sharded(trainer):
        for collator in collators_in(trainer.data_collator):
            _ = collator._stamp  # it holds a digest of a frozen part's weights, which cannot be read from shards
    with _embeddings_in_root(trainer) if trainer.is_fsdp_enabled else nullcontext():
        yield
    root = getattr(trainer.model, "_orig_mod", trainer.model)
    if _has_images(trainer) and hasattr(root, "set_reduce_scatter_unused_params"):
        root.set_reduce_scatter_unused_params(True, recurse=False)  # the tower has a gradient on some ranks only


@contextmanager
def _embeddings_in_root(trainer: "transformers.Trainer") -> Iterator[None]:
    """Hide the embeddings from accelerate where it would fail to make them a unit of their own.

    wav2vec2 has none. CSM's depth decoder shares them. BERT's lie within another unit, and its head shares them.
    """
    model: Any = stock_model(trainer.model)
    plugin = trainer.accelerator.state.fsdp_plugin
    units = set(getattr(model, "_no_split_modules", None) or ())
    try:
        embeddings = model.get_input_embeddings()
    except (AttributeError, NotImplementedError):
        embeddings = None
    holders = units & {type(module).__name__ for module in model.modules() if embeddings in module.modules()}
    if holders and plugin.transformer_cls_names_to_wrap is None:
        present = {type(module).__name__ for module in model.modules()}
        plugin.transformer_cls_names_to_wrap = sorted(units & present - holders)
    hidden = []
    if embeddings is None or holders or hasattr(model, "depth_decoder"):
        hidden.append("get_input_embeddings")
    if holders:
        hidden.append("get_output_embeddings")
    vars(model).update(dict.fromkeys(hidden, lambda: None))
    try:
        yield
    finally:
        for name in hidden:
            del vars(model)[name]


def _has_images(trainer: "transformers.Trainer") -> bool:
    return any(collator.kind == "vision" for collator in collators_in(trainer.data_collator))


@contextmanager
def predicting(trainer: "transformers.Trainer") -> Iterator[None]:
    """Let the model and its parts be called outside a training step. Every rank must run the same batches if sharded.

    FSDP gathers its outermost weights only for the model's own `forward`, so they are kept gathered meanwhile.
    """
    model = getattr(trainer.model, "_orig_mod", trainer.model)
    with ExitStack() as stack:
        stack.enter_context(computing_as(trainer.args))
        if hasattr(model, "unshard"):
            model.unshard()
            stack.callback(model.reshard)
            stack.enter_context(model.register_forward_hook(lambda *_: model.unshard()))
        yield


def sample_once(trainer: "transformers.Trainer", generate: Callable[[], Result]) -> Result | None:
    """Return what `generate` returns on the rank that saves, and None on the others. Every rank must call this.

    A sharded model runs on all ranks together, with one seed, so that they stop at the same token. `generate` must
    then give each rank the same prompt, and leave writing to its caller.
    """
    if is_sharded(trainer):
        transformers.set_seed(trainer.args.seed)
        if hasattr(trainer.model, "unshard"):  # FSDP gathers its outermost weights only in the model's own methods
            trainer.model.unshard()
    elif not trainer.args.should_save:
        return None
    with torch.no_grad(), computing_as(trainer.args):
        sample = generate()
    return sample if trainer.args.should_save else None
