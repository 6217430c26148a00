"""Teaching a causal language model to speak in a codec's codes."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, Trainer

from polycorpus.families.codec_lm import CodecLMProcessorOptions, CodecLMRecipeOptions
from polycorpus.options import option_values
from polycorpus.processors.speech.codec_lm.processor import CodecLMProcessor
from polycorpus.protocol import length_limits
from polycorpus.recipes.base import Setup
from polycorpus.recipes.run import Splits
from polycorpus.recipes.running.lora import train_embeddings
from polycorpus.recipes.text_to_speech import TextToSpeechRecipe
from polycorpus.training.ranks.sharded import sample_once


class CodecLMRecipe(TextToSpeechRecipe):
    options: CodecLMRecipeOptions
    loaded_processor: CodecLMProcessor

    def processor(self) -> CodecLMProcessor:
        """Return the processor, and lower `--max-length` to what the model can take."""
        run, options = self.run, self.options
        given = option_values(CodecLMProcessorOptions, options) | {"audio_tokenizer": options.codec}
        processor = run.pretrained(CodecLMProcessor, **{name: value for name, value in given.items() if value})
        self._positions = getattr(run.pretrained(AutoConfig).get_text_config(), "max_position_embeddings", None)
        usual_length = options.max_length or length_limits(processor).row
        if self._positions and usual_length and self._positions <= usual_length:
            options.max_length = self._positions
        return processor

    def model(self, data: Splits) -> torch.nn.Module:
        run, vocab_size = self.run, self.loaded_processor.vocab_size
        self._stock = run.pretrained(AutoModelForCausalLM)
        has_new_tokens = vocab_size > len(run.pretrained(AutoTokenizer))
        if has_new_tokens or vocab_size > self._stock.get_input_embeddings().num_embeddings:
            self._stock.resize_token_embeddings(vocab_size)
        model = run.with_lora(self._stock)
        if has_new_tokens and run.lora_rank:
            train_embeddings(model)
        return model

    def sample(self, trainer: Trainer, setup: Setup) -> None:
        """Write sample.wav, in the voice of the first training row."""
        row = next(iter(setup.data["train"]))
        speaker = row["speakers"][0] if self.loaded_processor.layout == "orpheus" else row["messages"][0]["role"]
        ids = sample_once(trainer, lambda: self._generate(speaker))
        if ids is not None:
            self.write_sample(ids)

    def _generate(self, speaker: str) -> torch.Tensor:
        prompt = self.loaded_processor(self.options.sample_text, speaker).to(self._stock.device)
        length = self.options.sample_tokens
        if self._positions:
            length = max(1, min(length, self._positions - prompt["input_ids"].shape[1]))
        return self._stock.eval().generate(
            **prompt,
            do_sample=True,
            top_k=0,  # codes are far less certain than words: among the best 50, the end would be drawn too soon
            max_new_tokens=length,
            prefix_allowed_tokens_fn=self.loaded_processor.allowed_tokens,
        )[0]
