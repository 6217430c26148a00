"""The recipes' flags, but for those of `TrainingArguments`. They stand apart so that `--help` needs no torch."""

import argparse
from collections.abc import Callable
from typing import Any

from polycorpus.families.base import Recipe
from polycorpus.options import options_of
from polycorpus.scripts.flags import add_corpus_flags, add_family_flags, add_flag, add_option_flags


def recipe_parser(recipe: Recipe, parser_class: Callable[..., Any]) -> Any:
    """The flags of the builder, of every recipe, and of this one."""
    usage = f"%(prog)s PATH {'--model MODEL' if recipe.model is None else '[--model MODEL]'} [flags]"
    parser = parser_class(
        prog=f"polycorpus train {recipe.kind}", usage=usage, description=recipe.description, allow_abbrev=False
    )
    defaults = {field.name: field.default for field, _ in options_of(recipe.flags)}
    parser.set_defaults(**defaults)
    add_corpus_flags(parser, recipe.kind, without=("seed", *defaults))  # --seed is the run's, and decides the split too
    group = parser.add_argument_group("the recipe")
    described = "a model or a LoRA adapter: a folder or a Hub name"
    described += f" (default: {recipe.model})" if recipe.model else ""
    add_flag(group, "model", default=recipe.model, required=recipe.model is None, is_path=True, help=described)
    described = "train a LoRA adapter of this rank, or with 0 all the weights (default: as --model is)"
    add_flag(group, "lora_rank", type=int, metavar="N", help=described)
    described = "replace the run or the model in --output-dir, once the first step has succeeded"
    add_flag(group, "overwrite_output_dir", action="store_true", help=described)
    described = "the attention that the model trains with, such as flash_attention_2 (default: the model's own)"
    add_flag(group, "attn_implementation", metavar="NAME", help=described)
    add_flag(group, "streaming", action="store_true", help="read the corpus as it trains; needs --max-steps")
    if "shuffle_buffer" not in defaults:
        described = "rows among which a stream is shuffled (default: 10000 of DNA, else 1000; fewer if they pass 1 GB)"
        add_flag(group, "shuffle_buffer", type=int, metavar="N", help=described)
    if "padding_free" in defaults:
        add_flag(group, "pack", type=int, metavar="TOKENS", help="join rows up to so many tokens; sets --padding-free")
    add_flag(group, "no_check", action="store_true", help="do not try a few batches on the model before training")
    add_flag(group, "data_fingerprint", metavar="TEXT", help="from a run's run.yaml: warn if the rows are others")
    add_flag(group, "set_up_only", action="store_true", help=argparse.SUPPRESS)  # for `check` and `preview`
    add_family_flags(parser, recipe.kind)  # `polycorpus train` has acted on them, and run.yaml lists them
    add_option_flags(group, recipe.flags, without=recipe.without)
    return parser
