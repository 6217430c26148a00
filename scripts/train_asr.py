"""Fine-tune Whisper or a CTC model on a folder of speech, and report its WER and CER before and after."""

import json
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from transformers import AutoModelForSpeechSeq2Seq, PreTrainedModel, Trainer

from polycorpus.collators.asr import DataCollatorForASR
from polycorpus.collators.base import Row
from polycorpus.errors import OptionError
from polycorpus.evaluation import is_held_out
from polycorpus.families.asr import RECIPE
from polycorpus.processors.speech.asr.processor import ASRProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.running.mms_model import load_ctc_model, save_language_adapter
from polycorpus.scripts.running.recipe import Result, Run
from polycorpus.training.error_rates import Transcript, error_rates, transcribe
from polycorpus.training.loading import load_model
from polycorpus.training.ranks.sharded import computing_as, is_sharded

_DECODER_LORA_TARGETS = r".*\.decoder\..*\.((q|k|v|out)_proj|fc1|fc2)"


def main(argv: Sequence[str] | None = None) -> Result:
    run = Run.start(RECIPE, argv)
    flags, arguments = run.flags, run.arguments
    given = {name: value for name in ("language", "task", "timestamps") if (value := getattr(flags, name))}
    processor = run.pretrained(ASRProcessor, **given, frozen=None)
    stock = _model(run, processor)
    building = processor
    if flags.cache_features:
        building = run.pretrained(ASRProcessor, **given, frozen=stock.to(arguments.device))
    collator = DataCollatorForASR(building, **run.options(DataCollatorForASR))
    data = run.load(building)
    model = _with_lora(run, stock, processor)

    held_out = {} if flags.set_up_only else {name: rows for name, rows in data.items() if is_held_out(name)}
    if not (held_out or flags.set_up_only):
        print("There is no validation or test split, so no WER: give --validation-fraction.")
    before = {name: error_rates(_transcripts(run, stock, collator, rows)) for name, rows in held_out.items()}
    trainer = run.train(model, data, collator)
    run.save(trainer, processor)
    if arguments.should_save:
        with run.saving():
            save_language_adapter(run.output_dir, processor)
    if held_out and is_sharded(trainer):
        stock = _unsharded(run)
    for name, rows in held_out.items():
        transcripts = _transcripts(run, stock, collator, rows, on_one_rank=is_sharded(trainer))
        _report(run, trainer, name, before[name], transcripts)
    return run.result(trainer, data)


def _model(run: Run, processor: ASRProcessor) -> PreTrainedModel:
    freezes = run.flags.freeze_encoder or run.flags.cache_features
    if processor.is_ctc and freezes:
        raise OptionError("--freeze-encoder and --cache-features are for Whisper: a CTC model is all encoder.")
    with whole_weights():  # each rank transcribes with it before it is sharded
        model = load_ctc_model(run, processor) if processor.is_ctc else run.pretrained(AutoModelForSpeechSeq2Seq)
    if processor.is_ctc:
        if (blank := processor.tokenizer.pad_token_id) != model.config.pad_token_id:
            raise OptionError(f"CTC's blank is {blank} in the tokenizer, but the model's pad_token_id is another.")
        model.config.ctc_zero_infinity = True  # a model with an adapter has fewer frames than the processor counts on
        if hasattr(model, "freeze_feature_encoder"):
            model.freeze_feature_encoder()
    elif freezes:
        model.freeze_encoder()
    return model


def _with_lora(run: Run, model: PreTrainedModel, processor: ASRProcessor) -> torch.nn.Module:
    if processor.is_ctc:  # its head is small, and may be new. With an adapter on it, peft could not save the model.
        linear = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
        return run.with_lora(model, [name for name in linear if name != "lm_head"], modules_to_save=["lm_head"])
    if not (run.flags.freeze_encoder or run.flags.cache_features):
        return run.with_lora(model)
    adapted = run.with_lora(model, _DECODER_LORA_TARGETS)
    model.freeze_encoder()  # an adapter that goes on training may have layers there
    return adapted


def _unsharded(run: Run) -> PreTrainedModel | None:
    """Load the saved model on the rank that saved it. Sharded, it would need every rank for every transcript."""
    with whole_weights():
        return load_model(run.output_dir) if run.arguments.process_index == 0 else None


def _transcripts(
    run: Run, model: Any, collator: DataCollatorForASR, rows: Iterable[Row], *, on_one_rank: bool = False
) -> list[Transcript]:
    """Give each rank its share. A cached split is sampled throughout, since neighbours share a speaker."""
    arguments, most = run.arguments, run.flags.max_scored_rows
    if model is None:
        return gather_object([])
    if isinstance(rows, Dataset) and len(rows) > most:
        rows = rows.shuffle(seed=arguments.seed, keep_in_memory=True)
    share = islice(rows, arguments.process_index, most, 1 if on_one_rank else arguments.world_size)
    with computing_as(arguments):
        return gather_object(list(transcribe(model.to(arguments.device), collator, share, arguments.eval_batch_size)))


def _report(run: Run, trainer: Trainer, split: str, before: dict[str, float], transcripts: list[Transcript]) -> None:
    after, prefix = error_rates(transcripts), "eval" if split == "validation" else split
    metrics = {f"{prefix}_{name}_before": rate for name, rate in before.items()}
    metrics |= {f"{prefix}_{name}": rate for name, rate in after.items()}
    trainer.log(dict(metrics))
    trainer.save_metrics(f"{split}_error_rates", metrics)
    if run.arguments.should_save:
        changes = ", ".join(f"{name.upper()} {before[name]:.1%} -> {rate:.1%}" for name, rate in after.items())
        print(f"{split}, {len(transcripts):,} rows: {changes}")
        lines = (json.dumps(each._asdict(), ensure_ascii=False) + "\n" for each in transcripts)
        (run.output_dir / f"transcripts_{split}.jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    exit_on_error(main)
