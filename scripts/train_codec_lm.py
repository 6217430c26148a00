"""Teach a causal language model to speak from a folder of speech, and generate sample.wav with the result."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from polycorpus.collators.codec_lm import DataCollatorForCodecLM
from polycorpus.families.codec_lm import RECIPE
from polycorpus.processors.speech.codec_lm.processor import CodecLMProcessor
from polycorpus.protocol import length_limits
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.running.lora import train_embeddings
from polycorpus.scripts.running.recipe import Result, Run
from polycorpus.scripts.train_speech import load_with_codec, write_sample
from polycorpus.training.ranks.sharded import sample_once


def main(argv: Sequence[str] | None = None) -> Result:
    run = Run.start(RECIPE, argv)
    flags = run.flags
    given = {name: getattr(flags, name) for name in ("num_codebooks", "layout", "drop_repeated_frames")}
    given["audio_tokenizer"] = flags.codec
    processor = run.pretrained(CodecLMProcessor, **{name: value for name, value in given.items() if value})
    positions = getattr(run.pretrained(AutoConfig).get_text_config(), "max_position_embeddings", None)
    usual_length = flags.max_length or length_limits(processor).row
    if positions and usual_length and positions <= usual_length:
        flags.max_length = positions

    collator = DataCollatorForCodecLM(processor, **run.options(DataCollatorForCodecLM))
    data = load_with_codec(run, processor)
    stock = run.pretrained(AutoModelForCausalLM)
    has_new_tokens = processor.vocab_size > len(run.pretrained(AutoTokenizer))
    if has_new_tokens or processor.vocab_size > stock.get_input_embeddings().num_embeddings:
        stock.resize_token_embeddings(processor.vocab_size)
    model = run.with_lora(stock)
    if has_new_tokens and flags.lora_rank:
        train_embeddings(model)
    trainer = run.train(model, data, collator)
    run.save(trainer, processor)

    row = next(iter(data["train"]))
    speaker = row["speakers"][0] if processor.layout == "orpheus" else row["messages"][0]["role"]
    ids = sample_once(trainer, lambda: _generate(run, stock, processor, speaker, positions))
    if ids is not None:
        write_sample(run, processor.decode(ids), processor.sample_rate)
    return run.result(trainer, data)


def _generate(run: Run, model: Any, processor: CodecLMProcessor, speaker: str, positions: int | None) -> torch.Tensor:
    prompt = processor(run.flags.sample_text, speaker).to(model.device)
    room = positions - prompt["input_ids"].shape[1] if positions else run.flags.sample_tokens
    return model.eval().generate(
        **prompt,
        do_sample=True,
        top_k=0,  # codes are far less certain than words: among the best 50, the end would be drawn too soon
        max_new_tokens=max(1, min(run.flags.sample_tokens, room)),
        prefix_allowed_tokens_fn=processor.allowed_tokens,
    )[0]


if __name__ == "__main__":
    exit_on_error(main)
