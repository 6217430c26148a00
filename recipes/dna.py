"""Training a masked, diffusion or causal language model on genomes, and scoring variants with it."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, PreTrainedModel, Trainer

from polycorpus.builders.dna.options import WINDOW_SIZE
from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.collators.variants import DataCollatorForVariants
from polycorpus.errors import OptionError
from polycorpus.families.dna import SUPERVISED, DNARecipeOptions, VariantsOptions
from polycorpus.options import option_values
from polycorpus.processors.dna.processor import DNAProcessor
from polycorpus.protocol import Row
from polycorpus.recipes.base import Recipe, Setup
from polycorpus.recipes.dna_base import BaseDNARecipe, has_causal_config, load_config, own_objective
from polycorpus.recipes.dna_labels import LabelRecipe
from polycorpus.recipes.run import Run, Splits
from polycorpus.recipes.variant_sets import load_variant_sets, write_scores
from polycorpus.training.callbacks.variant_scores import VariantScoreCallback, score_variants
from polycorpus.training.models.causality import is_causal
from polycorpus.training.models.weighted_lm import WeightedLM
from polycorpus.training.ranks.sharded import sample_once

_PROMPT_TOKENS = 16


class DNARecipe(BaseDNARecipe):
    options: DNARecipeOptions

    @classmethod
    def for_run(cls, run: Run) -> Recipe:
        """Choose by the objective: this recipe for a language model, or the one that predicts labels."""
        options: DNARecipeOptions = run.recipe_options
        options.objective = options.objective or own_objective(run)
        if options.objective not in SUPERVISED:
            return cls(run)
        if options.variants:
            raise OptionError(f"--variants are scored by a language model, not with --objective {options.objective}.")
        columns = options.label_column.split(",") if options.label_column else None
        return LabelRecipe(run, window_size=options.window_size, label_column=columns)

    def processor(self) -> DNAProcessor:
        """Return the processor. The model is loaded here too, so that a wrong one is refused before the build."""
        processor = super().processor()
        self._scorer = DataCollatorForVariants(processor, **option_values(VariantsOptions, self.options))
        self._stock = self._load_language_model(processor)
        return processor

    def data(self) -> Splits:
        options = self.options
        data = self.run.load(self.loaded_processor, window_size=options.window_size)
        even_window = (options.window_size or WINDOW_SIZE) // 2 * 2
        self._variants, self._signs = load_variant_sets(options, even_window, self.run.corpora.loading.cache_dir)
        return data

    def model(self, data: Splits) -> torch.nn.Module:
        return self.run.with_lora(WeightedLM(self._stock, self.options.soft_masked_weight, causal=self._is_causal))

    def trainer_arguments(self, setup: Setup) -> dict[str, Any]:
        """Have each evaluation score the sets of variants that have labels."""
        sets = self._variants.items()
        labelled = {name: rows for name, rows in sets if any(label is not None for label in rows["label"])}
        if not labelled:
            return {}
        signs = {name: self._signs[name] for name in labelled}
        batch_size = self.run.arguments.per_device_eval_batch_size
        return {"callbacks": [VariantScoreCallback(labelled, self._scorer, sign=signs, batch_size=batch_size)]}

    def score(self, trainer: Trainer, setup: Setup) -> None:
        """Write the score of every variant."""
        arguments = self.run.arguments
        for name, rows in self._variants.items():
            scores = score_variants(setup.model, rows, self._scorer, batch_size=arguments.per_device_eval_batch_size)
            if arguments.should_save:
                write_scores(self.run.output_dir / f"scores_{name}.tsv", rows, scores)

    def sample(self, trainer: Trainer, setup: Setup) -> None:
        """Write sample.fa, in which a causal model continues the start of a training row."""
        if not (self._is_causal and setup.model.can_generate()):
            return
        row = next(iter(setup.data["train"]))
        bases = sample_once(trainer, lambda: self._continue(setup.model, row))
        if bases is not None:
            (self.run.output_dir / "sample.fa").write_text(f">sample\n{bases}\n")

    @property
    def _is_causal(self) -> bool:
        return self.options.objective == "clm"

    def _load_language_model(self, processor: DNAProcessor) -> PreTrainedModel:
        name = self.run.options.model
        if not self._is_causal and has_causal_config(load_config(self.run)):
            raise OptionError(f"--objective {self.options.objective} needs a masked model, but {name} is causal.")
        model = self.load_model(AutoModelForCausalLM if self._is_causal else AutoModelForMaskedLM, processor)
        if self._is_causal and not is_causal(model, processor):  # it would see its targets
            raise OptionError(f"--objective clm needs a causal model, but {name} attends in both directions.")
        if model.can_generate():
            spare = range(processor.vocab_size, getattr(model.config, "vocab_size", 0))
            model.generation_config.suppress_tokens = list(spare) or None
        return model

    def _continue(self, model: Any, row: Row) -> str:
        processor, wanted = self.loaded_processor, self.options.sample_tokens
        prompt_length = max(1, min(_PROMPT_TOKENS, len(row["input_ids"]) // 2))
        prompt = processor.prompt(processor.decode(row["input_ids"][:prompt_length])).to(model.device)
        positions = getattr(model.config, "max_position_embeddings", None) or wanted + _PROMPT_TOKENS
        length = max(1, min(wanted, positions - prompt["input_ids"].shape[1]))
        output = model.eval().generate(**accepted_inputs(model, prompt), do_sample=True, max_new_tokens=length)
        return processor.decode(output[0])
