"""Fine-tuning a vision-language model on conversations about images or videos."""

import torch
from transformers import AutoModelForImageTextToText, Trainer

from polycorpus.collators.vision import DataCollatorForVisionChat
from polycorpus.errors import OptionError
from polycorpus.families.vision_chat import VisionChatOptions, VisionProcessorOptions, VisionRecipeOptions
from polycorpus.options import option_values
from polycorpus.processors.vision.parts import first_messages
from polycorpus.processors.vision.processor import VisionChatProcessor
from polycorpus.processors.vision.tower.split import owner_in
from polycorpus.recipes.base import Recipe, Setup
from polycorpus.recipes.prediction.vision import stop_image_splitting
from polycorpus.recipes.run import Splits
from polycorpus.rows.vision import read_chats, texts_of


class VisionRecipe(Recipe):
    options: VisionRecipeOptions
    loaded_processor: VisionChatProcessor

    def task(self) -> str:
        return "answering in conversations about images"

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
            stop_image_splitting(processor, run.options.model)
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
        """Write sample.txt: a row's source, its first question and the model's answer. A held-out row is preferred."""
        row = next(iter(setup.data.get("validation", setup.data["train"])))
        chat = read_chats(row)[0]
        roles = [message["role"] for message in chat.messages]
        prompt = first_messages(chat, roles.index("assistant", 1) if "assistant" in roles[1:] else 1)
        answer = self.predict_sample(trainer, setup.model, prompt._asdict(), max_new_tokens=self.options.sample_tokens)
        if answer is not None:
            text = f"{row['source']}\n{' '.join(texts_of(prompt.messages))}\n{answer}\n"
            (self.run.output_dir / "sample.txt").write_text(text, encoding="utf-8")
            print(text)
