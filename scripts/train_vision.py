"""Fine-tune a vision-language model on conversations about images or videos, and write one answer to sample.txt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from polycorpus.collators.vision import DataCollatorForVisionChat
from polycorpus.errors import OptionError
from polycorpus.families.vision_chat import RECIPE
from polycorpus.processors.vision.processor import VisionChatProcessor
from polycorpus.processors.vision.tower.split import owner_in
from polycorpus.rows.vision import read_chats, texts_of
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.running.recipe import Result, Run
from polycorpus.training.ranks.sharded import sample_once


def main(argv: Sequence[str] | None = None) -> Result:
    run = Run.start(RECIPE, argv)
    flags = run.flags

    sizes = {name: getattr(flags, name) for name in ("min_pixels", "max_pixels", "fps", "max_frames")}
    given = {name: value for name, value in sizes.items() if value is not None}
    if flags.train_projector and not flags.cache_features:
        raise OptionError("--train-projector goes with --cache-features. Without that, the projector trains as it is.")
    processor = run.pretrained(VisionChatProcessor, **given)
    if (frozen := run.pretrained(AutoModelForImageTextToText) if flags.cache_features else None) is not None:
        processor._freeze(frozen.to(run.arguments.device), leaves_projector=flags.train_projector)
    if flags.no_image_splitting:
        if not hasattr(processor.image_processor, "do_image_splitting"):
            raise OptionError(f"--no-image-splitting: {flags.model} does not split images.")
        processor.image_processor.do_image_splitting = False
    collator = DataCollatorForVisionChat(processor, **run.options(DataCollatorForVisionChat))
    data = run.load(processor)
    model = run.pretrained(AutoModelForImageTextToText) if frozen is None else frozen
    model = run.with_lora(model) if frozen is None else _around_the_cache(run, model, processor)
    trainer = run.train(model, data, replace(collator, model=model))
    run.save(trainer, processor)
    row = next(iter(data.get("validation", data["train"])))
    if sample := sample_once(trainer, partial(_sample, model, processor, row, flags.sample_tokens)):
        (run.output_dir / "sample.txt").write_text(sample, encoding="utf-8")
        print(sample)
    return run.result(trainer, data)


def _around_the_cache(run: Run, model: Any, processor: VisionChatProcessor) -> Any:
    """What is cached is frozen, and gets no LoRA. A projector that trains does so in full."""
    tower = processor.frozen_part()
    assert tower is not None
    cached = set(tower.module.requires_grad_(False).modules())
    projector = {each for path, each in owner_in(model).named_modules() if path in tower.projector}
    spared, whole = ([name for name, each in model.named_modules() if each in part] for part in (cached, projector))
    return run.with_lora(model, exclude_modules=spared, modules_to_save=whole or None)


def _sample(model: Any, processor: VisionChatProcessor, row: Any, tokens: int) -> str:
    (chat,) = read_chats(row)
    roles = [message["role"] for message in chat.messages]
    prompt = chat.messages[: roles.index("assistant", 1) if "assistant" in roles[1:] else 1]
    counts = Counter(part["type"] for message in prompt for part in message["content"])
    media: dict[str, Any] = {"images": chat.images[: counts["image"]], "videos": chat.videos[: counts["video"]]}
    inputs = processor(prompt, **media, tools=chat.tools, add_generation_prompt=True).to(model.device, model.dtype)
    with torch.no_grad():
        output = model.eval().generate(**inputs, max_new_tokens=tokens, do_sample=False)
    answer = processor.tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return f"{row['source']}\n{' '.join(texts_of(prompt))}\n{answer.strip()}\n"


if __name__ == "__main__":
    exit_on_error(main)
