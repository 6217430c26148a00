"""Combinations of options that no run can succeed with, refused before the build."""

from transformers import TrainingArguments

from polycorpus.errors import OptionError
from polycorpus.recipes.options import RunOptions
from polycorpus.recipes.running.adapter_folder import Adapter
from polycorpus.recipes.running.lora import import_peft
from polycorpus.training.ranks.sharded import will_shard


def check_options(arguments: TrainingArguments, options: RunOptions, *, caches_features: bool) -> None:
    if options.streaming and arguments.max_steps <= 0:
        raise OptionError("A stream has no known length: give --max-steps.")
    is_flash = "flash" in (options.attn_implementation or "")
    if is_flash and not (arguments.bf16 or arguments.fp16):
        raise OptionError(f"{options.attn_implementation} computes in 16 bits only: give --bf16 or --fp16.")
    if not (caches_features and options.streaming):
        return
    if will_shard(arguments):
        raise OptionError(
            "With --streaming, --cache-features runs a part of the model as each rank reads its rows, which a "
            "sharded model cannot do. Leave out one of the two flags."
        )
    if is_flash:
        raise OptionError(
            "With --streaming, --cache-features runs a part of the model outside mixed precision, which "
            f"{options.attn_implementation} cannot do. Leave out one of the three flags."
        )


def refuse_several_gpus(arguments: TrainingArguments) -> None:
    if arguments.n_gpu > 1:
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
    if adapter and asked is None:
        return adapter.rank
    return asked or 0
