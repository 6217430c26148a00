"""What the recipes for models that speak have in common."""

from transformers import Trainer

from polycorpus.recipes.base import Recipe, Setup
from polycorpus.recipes.run import Splits


class TextToSpeechRecipe(Recipe):
    def task(self) -> str:
        return "speech synthesis"

    def data(self) -> Splits:
        return self.run.load_on_device(self.loaded_processor, max_length=self.options.max_length)

    @property
    def sample_steps(self) -> int:
        """The most steps of `generate` for sample.wav."""
        raise NotImplementedError

    def sample(self, trainer: Trainer, setup: Setup) -> None:
        """Write sample.wav, in the voice of the first training row."""
        first = next(iter(setup.data["train"]))
        message = {"role": first["messages"][0]["role"], "content": self.options.sample_text}
        row = {"messages": [message], "speakers": first["speakers"][:1]}
        speech = self.predict_sample(trainer, setup.model, row, max_new_tokens=self.sample_steps)
        if speech is not None:
            (self.run.output_dir / "sample.wav").write_bytes(speech["bytes"])
        elif self.run.arguments.should_save:
            print("The model said nothing, so there is no sample.wav.")
