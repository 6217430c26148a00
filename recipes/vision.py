"""Fine-tuning a vision-language model on conversations about images or videos."""

from collections import Counter
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, Trainer

from polycorpus.collators.vision import DataCollatorForVisionChat
from polycorpus.errors import OptionError
from polycorpus.families.vision_chat import VisionChatOptions, VisionProcessorOptions, VisionRecipeOptions
from polycorpus.options import option_values
from polycorpus.processors.vision.processor import VisionChatProcessor
from polycorpus.processors.vision.tower.split import owner_in
from polycorpus.protocol import Row
from polycorpus.recipes.base import Recipe, Setup
from polycorpus.recipes.run import Splits
from polycorpus.rows.vision import read_chats, texts_of
from polycorpus.training.ranks.sharded import sample_once


class VisionRecipe(Recipe):
    options: VisionRecipeOptions
    loaded_processor: VisionChatProcessor

    def processor(self) -> VisionChatProcessor:
        """Return the processor. With `--cache-features`, it holds the model's vision tower."""
        run, options = self.run, self.options
        if options.train_projector and not options.cache_features:
            raise OptionError(
                "--train-projector goes with --cache-features. Without that, the projector trains as it is."
            )
        sizes = option_values(VisionProcessorOptions, options)
        given = {name: value for name, value in sizes.items() if value is not None}
        processor = run.pretrained(VisionChatProcessor, **given)
        if options.cache_features:
            self._stock = run.pretrained(AutoModelForImageTextToText).to(run.arguments.device)
            processor.freeze(self._stock, train_projector=options.train_projector)
        if options.no_image_splitting:
            if not hasattr(processor.image_processor, "do_image_splitting"):
                raise OptionError(f"--no-image-splitting: {run.options.model} does not split images.")
            processor.image_processor.do_image_splitting = False
        return processor

    def model(self, data: Splits) -> torch.nn.Module:
        """Return the model. What is cached is frozen, and gets no LoRA. A projector that trains does so in full."""
        if not self.options.cache_features:
            return self.run.with_lora(self.run.pretrained(AutoModelForImageTextToText))
        model, tower = self._stock, self.loaded_processor.frozen_part()
        assert tower is not None
        cached = set(tower.module.requires_grad_(False).modules())
        projector = {module for path, module in owner_in(model).named_modules() if path in tower.projector}
        frozen_names = [name for name, module in model.named_modules() if module in cached]
        projector_names = [name for name, module in model.named_modules() if module in projector]
        return self.run.with_lora(model, exclude_modules=frozen_names, modules_to_save=projector_names or None)

    def collator(self, model: torch.nn.Module | None) -> DataCollatorForVisionChat:
        options = option_values(VisionChatOptions, self.options)
        return DataCollatorForVisionChat(self.loaded_processor, model=model, **options)

    def sample(self, trainer: Trainer, setup: Setup) -> None:
        """Write the answer to one conversation, held out if there is one, to sample.txt."""
        row = next(iter(setup.data.get("validation", setup.data["train"])))
        text = sample_once(trainer, lambda: self._answer(setup.model, row))
        if text:
            (self.run.output_dir / "sample.txt").write_text(text, encoding="utf-8")
            print(text)

    def _answer(self, model: Any, row: Row) -> str:
        """Return the row's source, its first question and the model's answer, each on a line."""
        processor = self.loaded_processor
        (chat,) = read_chats(row)
        roles = [message["role"] for message in chat.messages]
        first_answer = roles.index("assistant", 1) if "assistant" in roles[1:] else 1
        prompt = chat.messages[:first_answer]
        counts = Counter(part["type"] for message in prompt for part in message["content"])
        images, videos = chat.images[: counts["image"]], chat.videos[: counts["video"]]
        inputs = processor(prompt, images, videos=videos, tools=chat.tools, add_generation_prompt=True)
        inputs = inputs.to(model.device, model.dtype)
        with torch.no_grad():
            output = model.eval().generate(**inputs, max_new_tokens=self.options.sample_tokens, do_sample=False)
        answer = processor.tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return f"{row['source']}\n{' '.join(texts_of(prompt))}\n{answer.strip()}\n"
