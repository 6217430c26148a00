"""Teaching a causal language model to speak in a codec's codes."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from polycorpus.families.codec_lm import CodecLMProcessorOptions, CodecLMRecipeOptions
from polycorpus.options import option_values
from polycorpus.processors.speech.codec_lm.processor import CodecLMProcessor
from polycorpus.protocol import length_limits
from polycorpus.recipes.run import Splits
from polycorpus.recipes.running.lora import train_embeddings
from polycorpus.recipes.text_to_speech import TextToSpeechRecipe


class CodecLMRecipe(TextToSpeechRecipe):
    options: CodecLMRecipeOptions
    loaded_processor: CodecLMProcessor

    def processor(self) -> CodecLMProcessor:
        """Return the processor, and lower `--max-length` to what the model can take."""
        run, options = self.run, self.options
        given = option_values(CodecLMProcessorOptions, options) | {"audio_tokenizer": options.codec}
        processor = run.pretrained(CodecLMProcessor, **{name: value for name, value in given.items() if value})
        positions = getattr(run.pretrained(AutoConfig).get_text_config(), "max_position_embeddings", None)
        usual_length = options.max_length or length_limits(processor).row
        if positions and usual_length and positions <= usual_length:
            options.max_length = positions
        return processor

    def model(self, data: Splits) -> torch.nn.Module:
        run, vocab_size = self.run, self.loaded_processor.vocab_size
        stock = run.pretrained(AutoModelForCausalLM)
        has_new_tokens = vocab_size > len(run.pretrained(AutoTokenizer))
        if has_new_tokens or vocab_size > stock.get_input_embeddings().num_embeddings:
            stock.resize_token_embeddings(vocab_size)
        model = run.with_lora(stock)
        if has_new_tokens and run.lora_rank:
            train_embeddings(model)
        return model

    @property
    def sample_steps(self) -> int:
        return self.options.sample_tokens
