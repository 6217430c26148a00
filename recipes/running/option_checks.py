"""Combinations of options that no run can succeed with, refused before the build."""

from transformers import TrainingArguments

from polycorpus.errors import OptionError
from polycorpus.families.base import Family
from polycorpus.recipes.options import RunOptions
from polycorpus.recipes.running.precision import MIXED_PRECISION
from polycorpus.training.quantization import require_bitsandbytes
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


def check_lora(
    family: Family, arguments: TrainingArguments, options: RunOptions, *, load_in_4bit: bool, caches_features: bool
) -> None:
    """Refuse the options of an adapter that this run cannot honour."""
    if family.load_model is not None:
        asked = {
            "--load-in-4bit": load_in_4bit,
            "--merge-lora": options.merge_lora,
            f"--dtype {options.dtype}": options.dtype in MIXED_PRECISION,
        }
        for flag in filter(asked.get, asked):
            raise OptionError(f"The family {family.name} loads its model with a function of its own: leave out {flag}.")
    if options.merge_lora and arguments.push_to_hub:
        raise OptionError(
            "--push-to-hub sends the adapter as it trains, which would be loaded on top of the model of --merge-lora. "
            "Leave out --push-to-hub, and upload the output folder afterwards."
        )
    if not load_in_4bit:
        return
    require_bitsandbytes()
    if will_shard(arguments):
        raise OptionError("--load-in-4bit is not supported with FSDP or DeepSpeed. Launch with plain torchrun.")
    if caches_features:
        raise OptionError("--cache-features needs the weights as they are stored: leave out --load-in-4bit.")
