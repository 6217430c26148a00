"""What the recipes for DNA share: the processor, the model, the batch size and the validation rows."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    PreTrainedConfig,
    PreTrainedModel,
)

from polycorpus.errors import CorpusError, OptionError
from polycorpus.evaluation import split_role
from polycorpus.families.base import Recipe
from polycorpus.families.dna import Objective
from polycorpus.processors.base import Checkpoint
from polycorpus.processors.dna.processor import DNAProcessor, NoTokenizer
from polycorpus.scripts.running.recipe import Run
from polycorpus.training.accumulation import accumulation_steps
from polycorpus.training.saving import MODEL_SETTINGS_NAME

_GPN_TYPES = ("GPN", "ConvNet", "GPNRoFormer")
_SPARE_TOKENS = 256  # a vocabulary may be rounded up, for speed


def start(recipe: Recipe, argv: Sequence[str] | None) -> tuple[Run, DNAProcessor]:
    run = Run.start(recipe, argv)
    flags, arguments = run.flags, run.arguments
    if flags.total_batch_size is not None:
        sizes = (flags.total_batch_size, arguments.train_batch_size, arguments.world_size)
        arguments.gradient_accumulation_steps = accumulation_steps(*sizes)
    if flags.from_scratch and flags.lora_rank:
        raise OptionError("An adapter needs the trained weights that it adapts: leave out --from-scratch, or LoRA.")
    _register_gpn(run.outputs.base)
    try:
        return run, run.pretrained(DNAProcessor, trust_remote_code=flags.trust_remote_code)
    except NoTokenizer:
        if not flags.from_scratch:
            raise
        return run, DNAProcessor()  # new weights can have any vocabulary


def own_objective(run: Run) -> Objective:
    """Return what `--model` was trained for, as far as its files tell."""
    config = load_config(run)
    saved_beside = run.adapter and Checkpoint(run.adapter.source).file(MODEL_SETTINGS_NAME)
    settings = json.loads(Path(saved_beside).read_bytes()) if saved_beside else {}
    architecture = settings.get("architecture") or (config.architectures or [""])[0]
    if architecture.endswith("ForSequenceClassification"):
        problem = settings.get("config", {}).get("problem_type") or getattr(config, "problem_type", None)
        return "regression" if problem == "regression" or config.num_labels == 1 else "classification"
    return "clm" if has_causal_config(config) else "mlm"


def has_causal_config(config: PreTrainedConfig) -> bool:
    """Return whether the config is a causal model's. BERT and its relatives load under either head."""
    own_code = getattr(config, "auto_map", {})
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in own_code
    if not is_causal or (type(config) not in MODEL_FOR_MASKED_LM_MAPPING and "AutoModelForMaskedLM" not in own_code):
        return is_causal
    is_saved_so = any(name.endswith("ForCausalLM") for name in config.architectures or ())
    return bool(getattr(config, "is_decoder", is_saved_so) or getattr(config, "causal", False) is True)


def load_config(run: Run) -> PreTrainedConfig:
    with _explained(f"Cannot load --model {run.flags.model}"):
        return run.pretrained(AutoConfig, trust_remote_code=run.flags.trust_remote_code)


def load_model(run: Run, processor: DNAProcessor, loader: Any, **settings: Any) -> PreTrainedModel:
    """Load `--model`, or with `--from-scratch` make it anew. `settings` change the config, for a new head."""
    flags, trust = run.flags, {"trust_remote_code": run.flags.trust_remote_code}
    config = load_config(run)
    config.update(settings)
    spare = getattr(config, "vocab_size", processor.vocab_size) - processor.vocab_size
    if flags.from_scratch and not 0 <= spare <= _SPARE_TOKENS:
        special = {name: getattr(processor, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
        others = dict.fromkeys(name for name in ("cls_token_id", "sep_token_id") if hasattr(config, name))
        config.update({"vocab_size": processor.vocab_size, **special, **others})
    elif spare < 0:
        raise OptionError(
            f"The tokenizer has {processor.vocab_size} tokens, but the model has only {config.vocab_size}."
        )
    with _explained(f"Cannot load --model {flags.model} for --objective {flags.objective}"):
        if flags.from_scratch:
            return loader.from_config(config, **trust)
        return run.pretrained(loader, config=config, ignore_mismatched_sizes=bool(settings), **trust)


@contextmanager
def _explained(problem: str) -> Iterator[None]:
    try:
        yield
    except CorpusError:
        raise
    except ValueError as error:
        cause = str(error).partition("\n")[0]  # the rest lists every class that would do
        raise OptionError(f"{problem}: {cause}") from error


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
