"""Stand-ins on the CPU for flash attention and for `accelerate launch --use_fsdp`."""

import os
from contextlib import contextmanager
from unittest import mock

import torch
import transformers
from accelerate import DistributedType, FullyShardedDataParallelPlugin, PartialState
from accelerate.state import AcceleratorState
from diffusers.models import attention_dispatch
from torch.nn.functional import scaled_dot_product_attention
from transformers import modeling_flash_attention_utils as flash_utils


@contextmanager
def flash_attention():
    """Make "flash_attention_2" a kernel that, like the real one, takes 16 bits only. Yields the dtypes of its calls."""
    calls = []

    def flash(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1), **unused):
        if {q.dtype, k.dtype, v.dtype} not in ({torch.float16}, {torch.bfloat16}):
            raise RuntimeError("This kernel takes float16 and bfloat16 only.")
        calls.append(q.dtype)
        # The last query is level with the last key, as when a model generates from a cache.
        ahead = torch.arange(k.shape[1]) - torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None]
        left, right = (k.shape[1] if size < 0 else size for size in window_size)
        mask = (ahead >= -left) & (ahead <= (0 if causal else right))
        heads_first = (each.transpose(1, 2) for each in (q, k, v))
        return scaled_dot_product_attention(*heads_first, mask, scale=softmax_scale, enable_gqa=True).transpose(1, 2)

    def varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q=0, max_seqlen_k=0, softmax_scale=None, causal=False):
        queries = q.split(cu_seqlens_q.diff().tolist())
        keys, values = (each.split(cu_seqlens_k.diff().tolist()) for each in (k, v))
        samples = zip(queries, keys, values, strict=True)
        return torch.cat([flash(*(each[None] for each in sample), 0.0, softmax_scale, causal)[0] for sample in samples])

    kernels = (flash, varlen, None, flash_utils._pad_input, flash_utils._unpad_input)
    with (
        mock.patch.multiple(flash_utils, _lazy_imports=lambda *_, **__: kernels, _loaded_implementation=None),
        mock.patch.object(transformers.PreTrainedModel, "_flash_attn_can_dispatch", lambda *_, **__: True),
        mock.patch.multiple(attention_dispatch, flash_attn_func=flash, _CAN_USE_FLASH_ATTN=True),
        mock.patch.dict(flash_utils.FLASH_ATTENTION_COMPATIBILITY_MATRIX[2], general_availability_check=lambda: True),
    ):
        yield calls


@contextmanager
def launched_with_fsdp():
    """Set what `accelerate launch --use_fsdp --fsdp_version 2` sets. Outside torchrun, there is one rank."""
    launcher = {
        "ACCELERATE_USE_FSDP": "true",
        "FSDP_VERSION": "2",
        "FSDP_AUTO_WRAP_POLICY": "TRANSFORMER_BASED_WRAP",
        "FSDP_RESHARD_AFTER_FORWARD": "true",
    }
    is_alone = "RANK" not in os.environ
    if is_alone:
        launcher |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
    launcher["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", "lo")
    stock = transformers.Trainer.create_accelerator_and_postprocess

    def on_the_cpu_too(trainer):
        """accelerate acts on those variables only where there is an accelerator."""
        stock(trainer)
        state = trainer.accelerator.state
        state.distributed_type = PartialState._shared_state["distributed_type"] = DistributedType.FSDP
        state.fsdp_plugin, trainer.is_fsdp_enabled = FullyShardedDataParallelPlugin(), True
        if state.mixed_precision != "no":
            state.fsdp_plugin.set_mixed_precision(state.mixed_precision)

    with (
        mock.patch.dict(os.environ, launcher),
        mock.patch.object(transformers.Trainer, "create_accelerator_and_postprocess", on_the_cpu_too),
    ):
        if is_alone:
            torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        try:
            yield
        finally:
            if is_alone:
                torch.distributed.destroy_process_group()
                AcceleratorState._reset_state(reset_partial_state=True)
