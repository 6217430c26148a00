"""Loading a model that only encodes rows, while a launcher has set transformers to shard whatever it loads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from transformers.integrations import deepspeed

_FIRST_RANK_ONLY = "FSDP_CPU_RAM_EFFICIENT_LOADING"


@contextmanager
def whole_weights() -> Iterator[None]:
    """Give every rank all the weights of the models that are made or loaded within it.

    Under DeepSpeed's ZeRO-3, a rank would get a slice of each weight. Under FSDP's RAM-efficient loading, every rank
    but the first would get none. Any rank may be the one that builds the corpus, and it does so alone.
    """
    reference = getattr(deepspeed, "_hf_deepspeed_config_weak_ref", None)
    config = reference() if reference else None
    first_rank_only = os.environ.pop(_FIRST_RANK_ONLY, None)
    deepspeed.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        if config is not None:
            deepspeed.set_hf_deepspeed_config(config)
        if first_rank_only is not None:
            os.environ[_FIRST_RANK_ONLY] = first_rank_only
