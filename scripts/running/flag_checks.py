"""Flags that no run can succeed with, refused before the build."""

import argparse

from transformers import TrainingArguments

from polycorpus.errors import OptionError
from polycorpus.families.base import Recipe
from polycorpus.options import checked, options_of
from polycorpus.scripts.running.adapter_folder import Adapter
from polycorpus.scripts.running.lora import import_peft
from polycorpus.training.ranks.sharded import will_shard


def check_flags(recipe: Recipe, arguments: TrainingArguments, flags: argparse.Namespace) -> None:
    for field, hint in options_of(recipe.flags):
        try:
            checked(field, hint, getattr(flags, field.name))
        except OptionError as error:
            raise OptionError(f"--{field.name.replace('_', '-')}: {error}") from None
    for name, least in (("lora_rank", 0), ("shuffle_buffer", 1), ("pack", 1)):
        if (value := getattr(flags, name)) is not None and value < least:
            raise OptionError(f"--{name.replace('_', '-')} cannot be {value}.")
    if flags.streaming and arguments.max_steps <= 0:
        raise OptionError("A stream has no known length: give --max-steps.")
    if "flash" in (flags.attn_implementation or "") and not (arguments.bf16 or arguments.fp16):
        raise OptionError(f"{flags.attn_implementation} computes in 16 bits only: give --bf16 or --fp16.")
    if getattr(flags, "cache_features", False):
        if flags.streaming and will_shard(arguments):
            raise OptionError(
                "With --streaming, --cache-features runs a part of the model as each rank reads its rows, which a "
                "sharded model cannot do. Leave out one of the two flags."
            )
        if flags.streaming and "flash" in (flags.attn_implementation or ""):
            raise OptionError(
                "With --streaming, --cache-features runs a part of the model outside mixed precision, which "
                f"{flags.attn_implementation} cannot do. Leave out one of the three flags."
            )
    if arguments.n_gpu > 1 and not flags.set_up_only:
        raise OptionError(
            f"This process sees {arguments.n_gpu} GPUs. To train on all of them, launch it with `torchrun "
            f"--nproc-per-node {arguments.n_gpu} -m polycorpus.scripts train ...`. For one, set CUDA_VISIBLE_DEVICES=0."
        )


def choose_lora_rank(asked: int | None, adapter: Adapter | None) -> int:
    """Return the rank of the adapter that will train, or 0 if all the weights will."""
    if adapter and asked and asked != adapter.rank:
        raise OptionError(
            f"{adapter.source} holds an adapter of rank {adapter.rank}, which cannot go on at --lora-rank {asked}. "
            "Leave out --lora-rank to continue it, or give --lora-rank 0 to merge it and train all the weights."
        )
    if adapter or asked:
        import_peft()  # now, and not after the build
    return adapter.rank if adapter and asked is None else asked or 0
