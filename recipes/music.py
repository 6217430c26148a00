"""Fine-tuning ACE-Step 1.5 on songs, or on their latents."""

from dataclasses import replace
from typing import Any

import torch
from transformers import Trainer

from polycorpus.collators.latents import DataCollatorForLatents
from polycorpus.errors import OptionError
from polycorpus.families.music import LATENTS, MusicRecipeOptions
from polycorpus.media.audio import Waveform, encode_wav
from polycorpus.processors.music.acestep import import_diffusers
from polycorpus.processors.music.processor import MusicProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.protocol import Row
from polycorpus.recipes.base import Recipe, Setup
from polycorpus.recipes.run import Splits
from polycorpus.rows.latents import load_metadata
from polycorpus.rows.song import parse_song
from polycorpus.training.models.acestep import AceStepForTraining
from polycorpus.training.models.acestep_lora import save_lora
from polycorpus.training.ranks.sharded import sample_once, whole_state_dict

_LORA_TARGETS = ["to_q", "to_k", "to_v", "to_out.0"]  # of self-attention and cross-attention, as in ACE-Step


class MusicRecipe(Recipe):
    options: MusicRecipeOptions
    loaded_processor: MusicProcessor

    def processor(self) -> MusicProcessor:
        """Load the pipeline, and return a processor that holds its encoders."""
        run, options = self.run, self.options
        if not options.sample_seconds > 0:
            raise OptionError(f"--sample-seconds must be above 0, not {options.sample_seconds}.")
        # Frozen weights may be in 16 bits; those that are trained stay in float32, under autocast.
        dtype = torch.bfloat16 if run.arguments.bf16 and run.lora_rank else torch.float32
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
                save_lora(setup.model, run.output_dir, weights)
            else:
                self.loaded_processor.save_pretrained(run.output_dir)
                self._save_pipeline(weights)

    def sample(self, trainer: Trainer, setup: Setup) -> None:
        """Write sample.wav, for `--sample-prompt` or for the first song's caption and lyrics."""
        row = next(iter(setup.data["train"]))
        song = sample_once(trainer, lambda: self._generate(row))
        if song is not None:
            (self.run.output_dir / "sample.wav").write_bytes(encode_wav(song))

    def _save_pipeline(self, weights: dict[str, torch.Tensor]) -> None:
        """Save the pipeline with these weights of `AceStepForTraining`. Its own transformer may be sharded."""
        pipeline = self._pipeline
        with torch.device("meta"):
            transformer = import_diffusers().AceStepTransformer1DModel.from_config(pipeline.transformer.config)
        own_weights = {name.partition("transformer.")[2]: weight for name, weight in weights.items()}
        transformer.load_state_dict(own_weights, assign=True)
        type(pipeline)(**pipeline.components | {"transformer": transformer}).save_pretrained(self.run.output_dir)

    def _generate(self, row: Row) -> Waveform:
        pipeline, arguments, prompt = self._pipeline, self.run.arguments, self.options.sample_prompt
        song = parse_song({"caption": prompt} if prompt else load_metadata(row["metadata"]))
        pipeline.transformer.eval()
        pipeline.vae.enable_tiling()
        pipeline.set_progress_bar_config(disable=arguments.disable_tqdm)
        sampling = {"guidance_scale": 1.0} if pipeline.is_turbo else {"num_inference_steps": 50}
        audio = pipeline.to(arguments.device)(
            prompt=song.caption,
            lyrics=song.lyrics,
            vocal_language=song.vocal_language,
            audio_duration=self.options.sample_seconds,
            generator=torch.Generator().manual_seed(arguments.seed),
            **sampling,
        ).audios[0]
        return Waveform(audio.float().cpu().numpy(), pipeline.sample_rate)
