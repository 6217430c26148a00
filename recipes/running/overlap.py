"""A recipe's defaults on a GPU, by which batches are made and copied while the step before them runs."""

import os
from collections.abc import Container
from typing import Any

from transformers import TrainingArguments

from polycorpus.errors import OptionError

_MOST_WORKERS = 4


def is_on_gpu(arguments: TrainingArguments) -> bool:
    return arguments.device.type in ("cuda", "xpu")


def overlap_batches(arguments: TrainingArguments, given: Container[str], streamed: Any) -> None:
    """Set what the flags `given` leave open. `Trainer` pins memory by itself.

    Args:
        arguments: Changed in place.
        given: The names of the flags that the user gave.
        streamed: The processor, if it encodes a stream as the run goes.
    """
    if not is_on_gpu(arguments):
        return
    if "accelerator_config" not in given:
        arguments.accelerator_config.non_blocking = arguments.dataloader_pin_memory
    if streamed is not None and streamed.on_accelerator():
        if arguments.dataloader_num_workers:
            raise OptionError(
                "With --streaming, the frozen parts run on the GPU as rows are read, which workers cannot do. "
                "Leave out --dataloader-num-workers, or --streaming."
            )
    elif "dataloader_num_workers" not in given:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        spare = cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1
        arguments.dataloader_num_workers = max(1, min(spare, _MOST_WORKERS))
