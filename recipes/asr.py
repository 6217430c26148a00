"""Fine-tuning Whisper or a CTC model, with its WER and CER before and after."""

import json
from itertools import islice

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from transformers import AutoModelForSpeechSeq2Seq, PreTrainedModel, Trainer

from polycorpus.collators.asr import DataCollatorForASR
from polycorpus.errors import OptionError
from polycorpus.evaluation import is_held_out
from polycorpus.families.asr import ASROptions, ASRProcessorOptions, ASRRecipeOptions
from polycorpus.options import option_values
from polycorpus.processors.speech.asr.processor import ASRProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.recipes.base import Recipe, Setup
from polycorpus.recipes.mms import load_ctc_model, save_language_adapter
from polycorpus.recipes.run import Rows, Splits
from polycorpus.training.error_rates import Transcript, error_rates, transcribe
from polycorpus.training.loading import load_model
from polycorpus.training.ranks.sharded import computing_as, is_sharded

_DECODER_LORA_TARGETS = r".*\.decoder\..*\.((q|k|v|out)_proj|fc1|fc2)"


class ASRRecipe(Recipe):
    options: ASRRecipeOptions
    loaded_processor: ASRProcessor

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
        adapted = run.with_lora(stock, _DECODER_LORA_TARGETS)
        stock.freeze_encoder()  # an adapter that goes on training may have layers there
        return adapted

    def collator(self, model: torch.nn.Module | None) -> DataCollatorForASR:
        self._collator = DataCollatorForASR(self._encoding_processor, **option_values(ASROptions, self.options))
        return self._collator

    def train(self, setup: Setup) -> Trainer:
        held_out = {name: rows for name, rows in setup.data.items() if is_held_out(name)}
        if not held_out:
            print("There is no validation or test split, so no WER: give --validation-fraction.")
        self._before = {name: error_rates(self._transcribe(self._stock, rows)) for name, rows in held_out.items()}
        return super().train(setup)

    def save(self, trainer: Trainer, setup: Setup) -> None:
        super().save(trainer, setup)
        if self.run.arguments.should_save:
            with self.run.saving():
                save_language_adapter(self.run.output_dir, self.loaded_processor)

    def score(self, trainer: Trainer, setup: Setup) -> None:
        """Report the error rates of each held-out split, and save its transcripts."""
        if not self._before:
            return
        model = self._unsharded_model() if is_sharded(trainer) else self._stock
        for split in self._before:
            self._report(trainer, split, self._transcribe(model, setup.data[split], on_one_rank=is_sharded(trainer)))

    @property
    def _freezes_encoder(self) -> bool:
        return self.options.freeze_encoder or self.options.cache_features

    def _load_model(self, processor: ASRProcessor) -> PreTrainedModel:
        if not processor.is_ctc:
            with whole_weights():  # each rank transcribes with it before it is sharded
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

    def _unsharded_model(self) -> PreTrainedModel | None:
        """Load the saved model on the rank that saved it. Sharded, it would need every rank for every transcript."""
        if self.run.arguments.process_index != 0:
            return None
        with whole_weights():
            return load_model(self.run.output_dir)

    def _transcribe(self, model: PreTrainedModel | None, rows: Rows, *, on_one_rank: bool = False) -> list[Transcript]:
        """Give each rank its share. A cached split is sampled throughout, since neighbours share a speaker."""
        arguments, most = self.run.arguments, self.options.max_scored_rows
        if model is None:
            return gather_object([])
        if isinstance(rows, Dataset) and len(rows) > most:
            rows = rows.shuffle(seed=arguments.seed, keep_in_memory=True)
        share = islice(rows, arguments.process_index, most, 1 if on_one_rank else arguments.world_size)
        with computing_as(arguments):
            transcripts = transcribe(model.to(arguments.device), self._collator, share, arguments.eval_batch_size)
            return gather_object(list(transcripts))

    def _report(self, trainer: Trainer, split: str, transcripts: list[Transcript]) -> None:
        before, after = self._before[split], error_rates(transcripts)
        prefix = "eval" if split == "validation" else split
        metrics = {f"{prefix}_{name}_before": rate for name, rate in before.items()}
        metrics |= {f"{prefix}_{name}": rate for name, rate in after.items()}
        trainer.log(dict(metrics))
        trainer.save_metrics(f"{split}_error_rates", metrics)
        if self.run.arguments.should_save:
            changes = ", ".join(f"{name.upper()} {before[name]:.1%} -> {rate:.1%}" for name, rate in after.items())
            print(f"{split}, {len(transcripts):,} rows: {changes}")
            lines = (json.dumps(each._asdict(), ensure_ascii=False) + "\n" for each in transcripts)
            (self.run.output_dir / f"transcripts_{split}.jsonl").write_text("".join(lines), encoding="utf-8")
