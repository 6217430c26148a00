"""Training a masked, diffusion or causal language model on genomes, and scoring variants with it."""

import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, PreTrainedModel, Trainer

from polycorpus.builders.dna.options import WINDOW_SIZE
from polycorpus.errors import OptionError
from polycorpus.families.dna import SUPERVISED, DNARecipeOptions
from polycorpus.processors.dna.processor import DNAProcessor
from polycorpus.recipes.base import Recipe, Setup
from polycorpus.recipes.dna_base import BaseDNARecipe, has_causal_config, load_config, own_objective
from polycorpus.recipes.dna_labels import LabelRecipe
from polycorpus.recipes.run import Run, Splits
from polycorpus.recipes.scoring.callback import ScoredSet
from polycorpus.recipes.variant_sets import load_variant_sets, scored_variants
from polycorpus.training.models.causality import is_causal
from polycorpus.training.models.weighted_lm import WeightedLM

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

    def scored_sets(self, setup: Setup) -> list[ScoredSet]:
        """Return each set of variants, whole: its table has a score for every variant."""
        settings = {"max_length": self.options.max_length, "both_strands": self.options.both_strands}
        return [
            scored_variants(name, rows, self._signs[name], setup.model, self.loaded_processor, settings)
            for name, rows in self._variants.items()
        ]

    def sample(self, trainer: Trainer, setup: Setup) -> None:
        """Write sample.fa, in which a causal model continues the start of a training row."""
        if not (self._is_causal and setup.model.can_generate()):
            return
        ids = next(iter(setup.data["train"]))["input_ids"]
        start = self.loaded_processor.decode(ids[: max(1, min(_PROMPT_TOKENS, len(ids) // 2))])
        bases = self.predict_sample(trainer, setup.model, {"seq": start}, max_new_tokens=self.options.sample_tokens)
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
