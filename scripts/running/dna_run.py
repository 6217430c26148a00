"""What the recipes for DNA share: the model, the batch size and the validation rows."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, PreTrainedConfig, PreTrainedModel

from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.evaluation import split_role
from polycorpus.families.base import Recipe
from polycorpus.processors.dna.processor import DNAProcessor
from polycorpus.scripts.running.recipe import Run
from polycorpus.training.accumulation import accumulation_steps

_GPN_TYPES = ("GPN", "ConvNet", "GPNRoFormer")
_SPARE_TOKENS = 256  # a vocabulary may be rounded up, for speed


def start(recipe: Recipe, argv: Sequence[str] | None) -> tuple[Run, DNAProcessor]:
    run = Run.start(recipe, argv)
    flags, arguments = run.flags, run.arguments
    if flags.total_batch_size is not None:
        sizes = (flags.total_batch_size, arguments.train_batch_size, arguments.world_size)
        arguments.gradient_accumulation_steps = accumulation_steps(*sizes)
    _register_gpn(flags.model)
    return run, run.pretrained(DNAProcessor, trust_remote_code=flags.trust_remote_code)


def load_model(run: Run, processor: DNAProcessor, loader: Any, **settings: Any) -> PreTrainedModel:
    """`settings` change the config, for a new head."""
    flags, trust = run.flags, {"trust_remote_code": run.flags.trust_remote_code}
    config = None
    try:
        config = run.pretrained(AutoConfig, **trust)
        config.update(settings)
        if processor.vocab_size > (size := getattr(config, "vocab_size", processor.vocab_size)):
            raise OptionError(f"The tokenizer has {processor.vocab_size} tokens, but the model has only {size}.")
        if flags.from_scratch:
            if size > processor.vocab_size + _SPARE_TOKENS:
                cure = f"The others only slow it down: set vocab_size to {processor.vocab_size} in its config.json."
                found = f"The model has {size:,} tokens, but the tokenizer only {processor.vocab_size:,}."
                warnings.warn(f"{found} {cure}", CorpusWarning, stacklevel=2)
            return loader.from_config(config, **trust)
        return run.pretrained(loader, config=config, ignore_mismatched_sizes=bool(settings), **trust)
    except CorpusError:
        raise
    except ValueError as error:
        cause = str(error).partition("\n")[0]
        is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
        if is_causal and flags.objective in ("mlm", "dlm") and cause.startswith("Unrecognized configuration class"):
            cause = "it is a causal model. Pass --objective clm."
        raise OptionError(f"Cannot load --model {flags.model} for --objective {flags.objective}: {cause}") from error


def sampled(run: Run, data: Any) -> dict[str, Any]:
    """The splits, under `--max-validation-rows`."""
    splits, most = dict(data), run.flags.max_validation_rows
    for name in [name for name in splits if most and split_role(name) == "validation"]:
        # A genome's first rows are neighbours, and often all N, so a cached split is sampled throughout.
        rows = splits[name] if run.flags.streaming else splits[name].shuffle(seed=run.arguments.seed)
        splits[name] = rows.take(most if run.flags.streaming else min(most, len(rows)))
    return splits


def _register_gpn(name: str) -> None:
    """GPN's checkpoints hold no code: its package has to tell transformers of their classes."""
    try:
        stored = PreTrainedConfig.get_config_dict(name)[0]
    except OSError:  # loading it tells why
        return
    if stored.get("model_type") not in _GPN_TYPES or stored.get("auto_map"):
        return
    try:
        if register := getattr(import_module("gpn"), "register_auto_classes", None):
            register()
        else:
            import_module("gpn.model")
    except ImportError as error:
        raise CorpusError(f"--model {name} needs the package of github.com/songlab-cal/gpn: {error}.") from error
