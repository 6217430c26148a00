"""Fine-tuning Sesame's CSM."""

import torch

from polycorpus.families.csm import CSMRecipeOptions
from polycorpus.processors.speech.csm.processor import CSMProcessor
from polycorpus.recipes.run import Splits
from polycorpus.recipes.text_to_speech import TextToSpeechRecipe
from polycorpus.training.models.csm import CSMForTraining

# The attention and MLP projections of the backbone and the depth decoder, not those of the codec.
_LORA_TARGETS = r"(backbone_model|depth_decoder)\..*\.(q|k|v|o|gate|up|down)_proj"


class CSMRecipe(TextToSpeechRecipe):
    options: CSMRecipeOptions
    loaded_processor: CSMProcessor

    def processor(self) -> CSMProcessor:
        return self.run.pretrained(CSMProcessor)

    def model(self, data: Splits) -> torch.nn.Module:
        return self.run.with_lora(
            self.run.pretrained(CSMForTraining), _LORA_TARGETS, exclude_modules=r"codec_model\..*"
        )

    @property
    def sample_steps(self) -> int:
        return self.options.sample_frames
