"""What the recipes for DNA share: the processor, loading the model, the batch size and the validation rows."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    PreTrainedConfig,
    PreTrainedModel,
)

from polycorpus.collators.dna import DataCollatorForDNA
from polycorpus.errors import CorpusError, OptionError
from polycorpus.evaluation import split_role
from polycorpus.families.dna import DNAOptions, Objective, SharedRecipeOptions
from polycorpus.options import option_values
from polycorpus.processors.base import Checkpoint
from polycorpus.processors.dna.processor import DNAProcessor, NoTokenizer
from polycorpus.recipes.base import Recipe
from polycorpus.recipes.run import Run, Splits
from polycorpus.training.accumulation import accumulation_steps
from polycorpus.training.gpn import register_gpn
from polycorpus.training.saving import MODEL_SETTINGS_NAME

_TASKS = {"mlm": "masked language modelling", "clm": "causal language modelling"}
_SPARE_TOKENS = 256  # a vocabulary may be rounded up, for speed


class BaseDNARecipe(Recipe):
    options: SharedRecipeOptions
    loaded_processor: DNAProcessor

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        arguments = run.arguments
        if self.options.total_batch_size is not None:
            arguments.gradient_accumulation_steps = accumulation_steps(
                self.options.total_batch_size, arguments.train_batch_size, arguments.world_size
            )
        if self.options.from_scratch and run.lora_rank:
            raise OptionError("An adapter needs the trained weights that it adapts: leave out --from-scratch, or LoRA.")

    def task(self) -> str:
        objective = str(self.options.objective)
        return f"{_TASKS.get(objective, objective)} of DNA (--objective {objective})"

    def processor(self) -> DNAProcessor:
        register_gpn(self.run.base_model)
        try:
            return self.run.pretrained(DNAProcessor, trust_remote_code=self.options.trust_remote_code)
        except NoTokenizer:
            if not self.options.from_scratch:
                raise
            return DNAProcessor()  # new weights can have any vocabulary

    def splits(self, data: Splits) -> Splits:
        """Return the splits, under `--max-validation-rows`."""
        splits, most = dict(data), self.options.max_validation_rows
        for name, rows in data.items():
            if most is None or split_role(name) != "validation":
                continue
            if isinstance(rows, Dataset):
                # A genome's first rows are neighbours, and often all N, so a cached split is sampled throughout.
                splits[name] = rows.shuffle(seed=self.run.arguments.seed).take(min(most, len(rows)))
            else:
                splits[name] = rows.take(most)
        return splits

    def collator(self, model: torch.nn.Module | None) -> DataCollatorForDNA:
        options = option_values(DNAOptions, self.options)
        options["soft_masked_weight"] = None  # `WeightedLM` weighs the repeats
        return DataCollatorForDNA(self.loaded_processor, **options)

    def load_model(self, loader: Any, processor: DNAProcessor, **settings: Any) -> PreTrainedModel:
        """Load `--model`, or with `--from-scratch` make it anew. `settings` change the config, for a new head."""
        run, options = self.run, self.options
        config = load_config(run)
        config.update(settings)
        spare = getattr(config, "vocab_size", processor.vocab_size) - processor.vocab_size
        if options.from_scratch and not 0 <= spare <= _SPARE_TOKENS:
            special = {name: getattr(processor, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
            others = dict.fromkeys(name for name in ("cls_token_id", "sep_token_id") if hasattr(config, name))
            config.update({"vocab_size": processor.vocab_size, **special, **others})
        elif spare < 0:
            raise OptionError(
                f"The tokenizer has {processor.vocab_size} tokens, but the model has only {config.vocab_size}."
            )
        trust = {"trust_remote_code": options.trust_remote_code}
        with _explained(f"Cannot load --model {run.options.model} for --objective {options.objective}"):
            if options.from_scratch:
                return loader.from_config(config, **trust)
            return run.pretrained(loader, config=config, ignore_mismatched_sizes=bool(settings), **trust)


def load_config(run: Run) -> PreTrainedConfig:
    register_gpn(run.base_model)
    with _explained(f"Cannot load --model {run.options.model}"):
        return run.pretrained(AutoConfig, trust_remote_code=run.recipe_options.trust_remote_code)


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
    has_causal_head = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in own_code
    has_masked_head = type(config) in MODEL_FOR_MASKED_LM_MAPPING or "AutoModelForMaskedLM" in own_code
    if not (has_causal_head and has_masked_head):
        return has_causal_head
    is_saved_as_causal = any(name.endswith("ForCausalLM") for name in config.architectures or ())
    return bool(getattr(config, "is_decoder", is_saved_as_causal) or getattr(config, "causal", False) is True)


@contextmanager
def _explained(problem: str) -> Iterator[None]:
    try:
        yield
    except CorpusError:
        raise
    except ValueError as error:
        cause = str(error).partition("\n")[0]  # the rest lists every class that would do
        raise OptionError(f"{problem}: {cause}") from error
