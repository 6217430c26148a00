"""The options of every command that runs a trained model. Nothing here imports torch, so `--help` can list them."""

from dataclasses import dataclass

from polycorpus.options import option
from polycorpus.recipes.options import DType

BATCH_SIZE = 8


@dataclass(kw_only=True)
class JobOptions:
    model: str = option("", "a run's output folder, a checkpoint or a LoRA adapter; or a Hub name", is_path=True)
    split: str | None = option(None, "the one split to use")
    batch_size: int = option(BATCH_SIZE, "rows in one pass of the model", minimum=1)
    streaming: bool = option(False, "read the corpus as it goes, and cache nothing")
    device: str | None = option(None, "such as cpu or cuda:1 (default: a GPU if there is one)")
    dtype: DType | None = option(None, "of the weights (default: the checkpoint's on a GPU, and float32 on the CPU)")
    attn_implementation: str | None = option(None, "such as flash_attention_2 (default: the model's own)")
    load_in_4bit: bool | None = option(None, "hold the layers in 4 bits (default: only if --model was trained so)")
    trust_remote_code: bool = option(False, "run the code that --model comes with")
