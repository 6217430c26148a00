"""Fine-tuning Whisper or a CTC model, with its WER and CER before and after."""

import json
from contextlib import suppress
from pathlib import Path

import torch
from transformers import AutoModelForSpeechSeq2Seq, PreTrainedModel, Trainer

from polycorpus.collators.asr import DataCollatorForASR
from polycorpus.errors import OptionError
from polycorpus.families.asr import ASROptions, ASRProcessorOptions, ASRRecipeOptions
from polycorpus.options import option_values
from polycorpus.processors.base import CONFIG_NAME, Checkpoint
from polycorpus.processors.speech.asr.processor import ASRProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.recipes.base import Recipe, Setup
from polycorpus.recipes.mms import load_ctc_model, save_language_adapter
from polycorpus.recipes.run import Splits

_DECODER_LORA_TARGETS = r".*\.decoder\..*\.((q|k|v|out)_proj|fc1|fc2)"


class ASRRecipe(Recipe):
    options: ASRRecipeOptions
    loaded_processor: ASRProcessor

    def task(self) -> str:
        task = self.options.task
        with suppress(OSError, ValueError):  # loading the processor tells why
            saved = Checkpoint(self.run.processor_source).file(CONFIG_NAME)
            if saved and task is None:
                task = json.loads(Path(saved).read_bytes())["settings"].get("task")
        return "speech translation" if task == "translate" else "speech recognition"

    def processor(self) -> ASRProcessor:
        """Return the processor that is saved. With `--cache-features`, a twin that holds the encoder makes the rows."""
        run = self.run
        options = option_values(ASRProcessorOptions, self.options)
        given = {name: value for name, value in options.items() if value is not None}
        processor = run.pretrained(ASRProcessor, **given, frozen=None)
        self._stock = self._load_model(processor)
        self._encoding_processor = processor
        if self.options.cache_features:
            frozen = self._stock.to(run.arguments.device)
            self._encoding_processor = run.pretrained(ASRProcessor, **given, frozen=frozen)
        return processor

    def data(self) -> Splits:
        return self.run.load(self._encoding_processor)

    def model(self, data: Splits) -> torch.nn.Module:
        run, stock = self.run, self._stock
        if self.loaded_processor.is_ctc:
            # Its head is small, and may be new. With an adapter on it, peft could not save the model.
            linear = [name for name, module in stock.named_modules() if isinstance(module, torch.nn.Linear)]
            return run.with_lora(stock, [name for name in linear if name != "lm_head"], modules_to_save=["lm_head"])
        if not self._freezes_encoder:
            return run.with_lora(stock)
        adapted = run.with_lora(stock, _DECODER_LORA_TARGETS, exclude_modules=r".*\.encoder\..*")
        stock.freeze_encoder()  # an adapter that goes on training may have layers there
        return adapted

    def collator(self, model: torch.nn.Module | None) -> DataCollatorForASR:
        return DataCollatorForASR(self._encoding_processor, **option_values(ASROptions, self.options))

    def save(self, trainer: Trainer, setup: Setup) -> None:
        super().save(trainer, setup)
        if self.run.arguments.should_save:
            with self.run.saving():
                save_language_adapter(self.run.save_dir, self.loaded_processor)

    def save_merged(self) -> None:
        super().save_merged()
        save_language_adapter(self.run.output_dir, self.loaded_processor)

    @property
    def _freezes_encoder(self) -> bool:
        return self.options.freeze_encoder or self.options.cache_features

    def _load_model(self, processor: ASRProcessor) -> PreTrainedModel:
        if not processor.is_ctc:
            with whole_weights():  # with --cache-features, any rank may run its encoder by itself
                model = self.run.pretrained(AutoModelForSpeechSeq2Seq)
            if self._freezes_encoder:
                model.freeze_encoder()
            return model
        if self._freezes_encoder:
            raise OptionError("--freeze-encoder and --cache-features are for Whisper: a CTC model is all encoder.")
        with whole_weights():
            model = load_ctc_model(self.run, processor)
        blank = processor.tokenizer.pad_token_id
        if blank != model.config.pad_token_id:
            raise OptionError(f"CTC's blank is {blank} in the tokenizer, but the model's pad_token_id is another.")
        model.config.ctc_zero_infinity = True  # a model with an adapter has fewer frames than the processor counts on
        if hasattr(model, "freeze_feature_encoder"):
            model.freeze_feature_encoder()
        return model
