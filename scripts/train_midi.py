"""Train a causal language model on a folder of MIDI, and generate sample.mid with the result."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BatchFeature, GenerationConfig, LlamaConfig

from polycorpus.collators.midi import DataCollatorForMidi
from polycorpus.errors import CorpusError, OptionError
from polycorpus.families.midi import RECIPE
from polycorpus.hub.client import hub_api, hub_errors
from polycorpus.hub.snippets import PROCESSOR_FOLDER
from polycorpus.processors.base import CONFIG_NAME, Checkpoint
from polycorpus.processors.midi.processor import MidiProcessor
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.flags import location_of
from polycorpus.scripts.running.recipe import Result, Run
from polycorpus.training.ranks.sharded import sample_once

_USUAL_LENGTH = 1024
_DEFAULT_TOKENIZER = "REMI"
_TEXT = "the water"
_NEW_MODEL = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4, "num_attention_heads": 4}


def main(argv: Sequence[str] | None = None) -> Result:
    run = Run.start(RECIPE, argv)
    flags = run.flags

    config = run.pretrained(AutoConfig) if flags.model else None
    processor = _processor(run, config)
    context = _context(run, config)
    window = None if flags.random_crops else context
    data = run.load(processor, window=window)  # first, since it gives the control tokens their values
    collator = DataCollatorForMidi(processor, **run.options(DataCollatorForMidi, max_length=context))
    prompt = processor.prompt(flags.sample_conditions)
    model = run.with_lora(_model(run, config, processor, context))
    trainer = run.train(model, data, collator)
    run.save(trainer, processor)
    if flags.sample_tokens > 0:
        length = min(flags.sample_tokens, max(context - prompt["input_ids"].shape[1], 1))
        if (ids := sample_once(trainer, lambda: _generate(model.eval(), prompt, length))) is not None:
            processor.decode(ids).write(str(run.output_dir / "sample.mid"))
    return run.result(trainer, data)


def _processor(run: Run, config: Any) -> MidiProcessor:
    flags = run.flags
    saved = flags.tokenizer or next(filter(_has_tokenizer, filter(None, (flags.model, run.outputs.base))), None)
    if saved is None and _has_weights(run):
        _refuse_unknown_vocabulary(run.outputs.base, config.get_text_config().vocab_size)
    elif saved is None:
        saved = _beside_rows(flags)
    is_default = saved is None or saved == _DEFAULT_TOKENIZER
    processor = MidiProcessor() if is_default else MidiProcessor.from_pretrained(saved)
    if flags.sustain is not None:
        processor.sustain = flags.sustain
    names = [name.strip() for listed in flags.condition_on or () for name in listed.split(",")]
    if names and names != list(processor.condition_on):
        processor.condition_on = names
    return processor


def _has_tokenizer(model: str) -> bool:
    saved, stock = map(Checkpoint(model).file, (CONFIG_NAME, "tokenizer.json"))
    return bool(saved or (stock and b'"miditok_version":' in Path(stock).read_bytes()))


def _has_weights(run: Run) -> bool:
    """Return False for no `--model`, and for a folder that has only a config.json."""
    folder = Path(run.outputs.base)
    return bool(run.flags.model) and (
        not folder.is_dir() or any([*folder.glob("*.safetensors"), *folder.glob("*.bin")])
    )


def _refuse_unknown_vocabulary(model: str, size: int) -> None:
    """Allow the default vocabulary for a model of its size, and for a model of text, which has no music to lose."""
    if size == MidiProcessor().vocab_size or _reads_text(model):
        return
    raise OptionError(
        f"{model} has {size:,} tokens, and no MIDI tokenizer to name them. Give the one that it was trained "
        f"with as --tokenizer, or give --tokenizer {_DEFAULT_TOKENIZER} to train it on the default vocabulary."
    )


def _reads_text(model: str) -> bool:
    try:
        tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    except (OSError, ValueError, TypeError, ImportError):  # it has none that transformers can load
        return False
    return tokenizer.decode(tokenizer(_TEXT)["input_ids"], skip_special_tokens=True).strip() == _TEXT


def _beside_rows(flags: Any) -> Path | None:
    """The processor that was exported or pushed with the rows at PATH."""
    where, folder = location_of(flags.path), flags.path
    if "repo_id" in where:
        revision, wanted = flags.revision or where.get("revision"), f"{PROCESSOR_FOLDER}/*"
        with suppress(CorpusError), hub_errors(flags.path):  # the load says why, or has the rows in its cache
            folder = hub_api(None).snapshot_download(
                where["repo_id"], repo_type="dataset", revision=revision, allow_patterns=wanted
            )
    return Path(folder, PROCESSOR_FOLDER) if Path(folder, PROCESSOR_FOLDER, CONFIG_NAME).is_file() else None


def _context(run: Run, config: Any) -> int:
    limit = getattr(config, "max_position_embeddings", None)
    wanted = getattr(run.flags, "builder.window", None) if run.flags.max_length is None else run.flags.max_length
    if wanted is None:
        return min(length for length in (_USUAL_LENGTH, limit, run.flags.pack) if length)
    if limit and wanted > limit:
        raise OptionError(
            f"{run.flags.model} takes at most {limit} tokens, not {wanted}: lower --max-length or --window."
        )
    return wanted


def _model(run: Run, config: Any, processor: MidiProcessor, context: int) -> Any:
    """With the processor's vocabulary. A folder that has only a config.json starts from random weights."""
    special = {name: getattr(processor, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
    if not _has_weights(run):
        if run.flags.lora_rank:
            raise OptionError("--lora-rank adapts trained weights: give a --model that has them.")
        config = config or LlamaConfig(max_position_embeddings=context, **_NEW_MODEL)
        config.update({"vocab_size": processor.vocab_size, **special})
        return AutoModelForCausalLM.from_config(config)
    model = run.pretrained(AutoModelForCausalLM)
    size = model.get_input_embeddings().num_embeddings
    if not run.flags.lora_rank:
        if size != processor.vocab_size:
            model.resize_token_embeddings(processor.vocab_size, mean_resizing=False)
    elif size < processor.vocab_size:  # adapters must fit the model as it is stored
        raise OptionError(f"The model has {size} tokens, the tokenizer {processor.vocab_size}: leave out --lora-rank.")
    model.config.update(special)
    spare = range(processor.vocab_size, model.get_input_embeddings().num_embeddings)
    model.generation_config = GenerationConfig(suppress_tokens=list(spare) or None)  # `Trainer` adds the processor's
    return model


def _generate(model: Any, prompt: BatchFeature, length: int) -> torch.Tensor:
    lengths = {"min_new_tokens": length, "max_new_tokens": length}
    return model.generate(**prompt.to(model.device), do_sample=True, use_cache=True, **lengths)[0]


if __name__ == "__main__":
    exit_on_error(main)
