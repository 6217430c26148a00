"""What the recipes for models that speak have in common."""

from typing import Any

from polycorpus.media.audio import Waveform, encode_wav
from polycorpus.recipes.base import Recipe
from polycorpus.recipes.run import Splits


class TextToSpeechRecipe(Recipe):
    def data(self) -> Splits:
        return self.run.load_on_device(self.loaded_processor, max_length=self.options.max_length)

    def write_sample(self, generated: Any) -> None:
        """Decode what `generate` returned, and write its first turn as sample.wav."""
        turns = self.loaded_processor.decode(generated)
        if not turns or turns[0]["audio"] is None:
            print("The model ended its sample at once, so there is no sample.wav.")
            return
        speech = Waveform(turns[0]["audio"].numpy()[None], self.loaded_processor.sample_rate)
        (self.run.output_dir / "sample.wav").write_bytes(encode_wav(speech))
