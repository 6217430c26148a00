"""Fine-tuning ACE-Step 1.5 on songs, or on their latents."""

from dataclasses import replace
from typing import Any

import torch
from transformers import Trainer

from polycorpus.collators.latents import DataCollatorForLatents
from polycorpus.errors import OptionError
from polycorpus.families.music import LATENTS, MusicRecipeOptions
from polycorpus.processors.music.acestep import import_diffusers
from polycorpus.processors.music.processor import MusicProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.recipes.base import Recipe, Setup
from polycorpus.recipes.run import Splits
from polycorpus.recipes.running.adapter_folder import find_adapter
from polycorpus.recipes.running.lora import merge_adapter
from polycorpus.training.models.acestep import AceStepForTraining
from polycorpus.training.models.acestep_lora import save_lora
from polycorpus.training.ranks.sharded import whole_state_dict

_LORA_TARGETS = ["to_q", "to_k", "to_v", "to_out.0"]  # of self-attention and cross-attention, as in ACE-Step


class MusicRecipe(Recipe):
    options: MusicRecipeOptions
    loaded_processor: MusicProcessor

    def task(self) -> str:
        return "song generation"

    def processor(self) -> MusicProcessor:
        """Load the pipeline, and return a processor that holds its encoders."""
        run, options = self.run, self.options
        if not options.sample_seconds > 0:
            raise OptionError(f"--sample-seconds must be above 0, not {options.sample_seconds}.")
        if run.lora.load_in_4bit:
            raise OptionError("ACE-Step cannot be loaded in 4 bits: leave out --load-in-4bit.")
        # Frozen weights may be in 16 bits; those that are trained stay in float32, under autocast.
        dtype = run.dtype
        if dtype == "auto":
            dtype = torch.bfloat16 if run.arguments.bf16 else torch.float32
        with whole_weights():  # each rank may run its encoders by itself
            self._pipeline = run.pretrained(import_diffusers().AceStepPipeline, dtype=dtype)
        return MusicProcessor.from_acestep(self._pipeline, options.max_duration, options.min_duration)

    def data(self) -> Splits:
        if not self.options.latents:
            return self.run.load_on_device(self.loaded_processor)
        self.run.corpora = replace(self.run.corpora, kind="latents")
        return self.run.load(None)

    def model(self, data: Splits) -> torch.nn.Module:
        model = AceStepForTraining(self._pipeline.transformer, self._pipeline.condition_encoder.null_condition_emb)
        return self.run.with_lora(model, _LORA_TARGETS)

    def collator(self, model: torch.nn.Module | None) -> DataCollatorForLatents:
        return LATENTS.make_collator(None, crop=self.options.crop)

    def trainer_arguments(self, setup: Setup) -> dict[str, Any]:
        return {"processing_class": self.loaded_processor}

    def save(self, trainer: Trainer, setup: Setup) -> None:
        """Save a LoRA in the forms that peft, diffusers and ACE-Step read, or else the whole pipeline."""
        run = self.run
        if run.lora_rank:
            super().save(trainer, setup)
        weights = whole_state_dict(trainer)
        if not run.arguments.should_save:
            return
        with run.saving():
            if run.lora_rank:
                save_lora(setup.model, run.save_dir, weights)
            else:
                self.loaded_processor.save_pretrained(run.output_dir)
                self._save_pipeline(weights)

    def save_merged(self) -> None:
        run = self.run
        adapter = find_adapter(str(run.save_dir))
        assert adapter is not None
        loader = import_diffusers().AceStepPipeline
        pipeline = loader.from_pretrained(adapter.base, dtype=self._pipeline.vae.dtype)
        merge_adapter(AceStepForTraining(torch.nn.Module.float(pipeline.transformer)), adapter)
        self.loaded_processor.save_pretrained(run.output_dir)
        pipeline.to(dtype=run.merged_dtype).save_pretrained(run.output_dir)

    def sample(self, trainer: Trainer, setup: Setup) -> None:
        """Write sample.wav, for `--sample-prompt` or for the first song's caption and lyrics."""
        prompt = self.options.sample_prompt
        row = {"caption": prompt} if prompt else {"metadata": next(iter(setup.data["train"]))["metadata"]}
        pipeline = self._pipeline.to(self.run.arguments.device)
        pipeline.set_progress_bar_config(disable=self.run.arguments.disable_tqdm)
        song = self.predict_sample(trainer, pipeline, row, seconds=self.options.sample_seconds)
        if song is not None:
            (self.run.output_dir / "sample.wav").write_bytes(song["bytes"])

    def _save_pipeline(self, weights: dict[str, torch.Tensor]) -> None:
        """Save the pipeline with these weights of `AceStepForTraining`. Its own transformer may be sharded."""
        pipeline = self._pipeline
        with torch.device("meta"):
            transformer = import_diffusers().AceStepTransformer1DModel.from_config(pipeline.transformer.config)
        own_weights = {name.partition("transformer.")[2]: weight for name, weight in weights.items()}
        transformer.load_state_dict(own_weights, assign=True)
        type(pipeline)(**pipeline.components | {"transformer": transformer}).save_pretrained(self.run.output_dir)
