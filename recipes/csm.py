"""Fine-tuning Sesame's CSM."""

from typing import Any

import torch
from transformers import CsmForConditionalGeneration, Trainer

from polycorpus.families.csm import CSMRecipeOptions
from polycorpus.processors.speech.csm.processor import CSMProcessor
from polycorpus.recipes.base import Setup
from polycorpus.recipes.run import Splits
from polycorpus.recipes.text_to_speech import TextToSpeechRecipe
from polycorpus.training.models.csm import CSMForTraining
from polycorpus.training.ranks.sharded import sample_once

# The attention and MLP projections of the backbone and the depth decoder, not those of the codec.
_LORA_TARGETS = r"(backbone_model|depth_decoder)\..*\.(q|k|v|o|gate|up|down)_proj"


class CSMRecipe(TextToSpeechRecipe):
    options: CSMRecipeOptions
    loaded_processor: CSMProcessor

    def processor(self) -> CSMProcessor:
        return self.run.pretrained(CSMProcessor)

    def model(self, data: Splits) -> torch.nn.Module:
        return self.run.with_lora(self.run.pretrained(CSMForTraining), _LORA_TARGETS)

    def sample(self, trainer: Trainer, setup: Setup) -> None:
        """Write sample.wav, in the voice of the first training row."""
        role = next(iter(setup.data["train"]))["messages"][0]["role"]
        prompt = f"[{role.removeprefix('speaker_')}]{self.options.sample_text}"
        codes = sample_once(trainer, lambda: self._generate(setup.model, prompt))
        if codes is not None:
            self.write_sample(codes)

    def _generate(self, model: Any, prompt: str) -> torch.Tensor:
        if self.run.lora_rank:
            model = model.get_base_model()
        tokenizer = self.loaded_processor.tokenizer
        inputs = tokenizer(prompt, return_tensors="pt", split_special_tokens=True, return_token_type_ids=False)
        # The heads have a few more outputs than the codec has codes, and a model early in training may pick them.
        padding_codes = list(range(model.config.codec_config.codebook_size, model.config.vocab_size)) or None
        with torch.no_grad():
            return CsmForConditionalGeneration.generate(
                model.eval(),
                **inputs.to(model.device),
                max_new_tokens=self.options.sample_frames,
                suppress_tokens=padding_codes,
                depth_decoder_suppress_tokens=padding_codes,
            )[0]
