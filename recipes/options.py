"""The options that all recipes share. Nothing here imports torch, so `--help` can list them."""

from dataclasses import dataclass
from typing import Literal

from polycorpus.options import option
from polycorpus.recipes.scoring.options import ScoringOptions


@dataclass(kw_only=True)
class LoadOptions:
    """The arguments of `load_dataset` that are no builder's own."""

    num_proc: int | None = option(None, "processes for the build", minimum=1)
    cache_dir: str | None = option(None, "where to keep the Arrow cache", is_path=True)
    repo_config: str | None = option(None, "which configuration of a Hub dataset")
    revision: str | None = option(None, "which revision of a Hub dataset")


@dataclass(kw_only=True)
class MixOptions:
    """The arguments of `mix`."""

    weights: list[float] | None = option(None, "each PATH's share of the training rows (default: each row once)")
    mix_by: Literal["rows", "tokens", "hours"] | None = option(None, "what a share is counted in (default: rows)")
    mix_temperature: float | None = option(None, "in place of weights: above 1 favours the small corpora")
    mix_size: float | None = option(None, "of the train split, in that unit (default: no row is left out)")
    shared_speakers: bool = option(False, "the corpora number their speakers alike: do not renumber them")


DType = Literal["auto", "float32", "bfloat16", "float16"]


@dataclass(kw_only=True)
class RunOptions(ScoringOptions):
    """What every recipe takes, besides `TrainingArguments`."""

    model: str = option("", "a model or a LoRA adapter: a folder or a Hub name", is_path=True)
    lora_rank: int | None = option(
        None, "train a LoRA adapter of this rank, or with 0 all the weights (default: as --model is)", minimum=0
    )
    lora_alpha: int | None = option(None, "the adapter is scaled by alpha / rank (default: twice the rank)", minimum=1)
    lora_dropout: float | None = option(None, "dropout on the adapter's inputs (default: 0)", minimum=0, maximum=0.99)
    lora_target_modules: list[str] | None = option(
        None, "the layers to adapt: names such as q_proj v_proj, a regular expression, or all-linear"
    )
    load_in_4bit: bool | None = option(
        None, "QLoRA: hold the frozen layers in 4 bits (default: only if --model was trained so)"
    )
    merge_lora: bool = option(False, "save a stock model with the adapter merged in, and the adapter in adapter/")
    dtype: DType | None = option(
        None, "of the frozen weights under LoRA; a 16-bit type also sets --bf16 or --fp16 (default: as those imply)"
    )
    overwrite_output_dir: bool = option(
        False, "replace the run or the model in --output-dir, once the first step has succeeded"
    )
    attn_implementation: str | None = option(
        None, "the attention that the model trains with, such as flash_attention_2 (default: the model's own)"
    )
    streaming: bool = option(False, "read the corpus as it trains; needs --max-steps")
    shuffle_buffer: int | None = option(
        None,
        "rows among which a stream is shuffled (default: 10000 of DNA, else 1000; fewer if they pass 1 GB)",
        minimum=1,
    )
    pack: int | None = option(None, "join rows up to so many tokens; sets --padding-free", minimum=1)
    no_check: bool = option(False, "do not try a few batches on the model before training")
    data_fingerprint: str | None = option(None, "from a run's run.yaml: warn if the rows are others")
