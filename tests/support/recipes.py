"""Every recipe at tiny size, and loading what it saved as a user would."""

from importlib import import_module

import torch
import transformers
from safetensors.torch import load_file, save_file

import polycorpus
from polycorpus.processors.music.acestep import import_diffusers
from support.speech_recognition import save_tiny_ctc

# For each: its script and demo, its processor, the sample or scores that it ends with, and flags that keep those short.
RECIPES = {
    "csm": ("speech", "CSMProcessor", None, []),
    "codec_lm": ("codec_lm", "CodecLMProcessor", "sample.wav", ["--num-codebooks=2", "--sample-tokens=6"]),
    "whisper": ("asr", "ASRProcessor", "transcripts_validation.jsonl", ["--max-scored-rows=1"]),
    "ctc": ("asr", "ASRProcessor", "transcripts_validation.jsonl", ["--max-scored-rows=2"]),
    "vision": ("vision", "VisionChatProcessor", "sample.txt", ["--sample-tokens=2", "--max-scored-tokens=2"]),
    "midi": ("midi", "MidiProcessor", "sample.mid", ["--sample-tokens=8"]),
    "dna": ("dna", "DNAProcessor", "scores_variants.tsv", []),
    "regions": ("regions", "DNAProcessor", "eval_results.json", []),
    "music": ("music", "MusicProcessor", "sample.wav", ["--sample-seconds=0.2"]),
}
VALUE_PROJECTIONS = ("v_proj.weight", "value.weight", "to_v.weight")
_QUIET = ["--logging-steps=1", "--save-strategy=no", "--report-to=none", "--disable-tqdm=true"]


class Recipe:
    """A synthetic corpus and a model of random weights, in `folder/model`."""

    def __init__(self, name, folder):
        self.name, self.folder, self.model = name, folder, folder / "model"
        self.script, processor, self._last_file, short = RECIPES[name]
        self.processor = getattr(polycorpus, processor)
        flags = import_module(f"polycorpus.scripts.demos.{self.script}").prepare(folder)
        if "--lora-rank" in flags:
            del flags[flags.index("--lora-rank") : flags.index("--lora-rank") + 2]
        if name == "ctc":
            for path in self.model.iterdir():
                path.unlink()
            save_tiny_ctc(self.model)
        if name == "whisper":  # with random weights, a transcript is as long as it may be
            self.change_config(max_target_positions=24)
            self._change_weights(lambda key, each: each[:24] if "decoder.embed_positions" in key else each)
        self.flags = [*flags, *short, *_QUIET, f"--cache-dir={folder}/cache", "--max-steps=2"]
        self.flags += ["--validation-fraction=0.3"] if self.script in ("asr", "vision") else []

    def train(self, *flags, out="out"):
        main = import_module(f"polycorpus.scripts.train_{self.script}").main
        return main([*self.flags, f"--output-dir={self.folder / out}", *map(str, flags)])

    def change_config(self, **settings):
        transformers.AutoConfig.from_pretrained(self.model, **settings).save_pretrained(self.model)

    def store_in_bfloat16(self):
        self._change_weights(lambda key, each: each.bfloat16() if each.is_floating_point() else each)
        for path in self.model.rglob("config.json"):
            path.write_text(path.read_text().replace('"float32"', '"bfloat16"'))

    def _change_weights(self, change):
        for path in self.model.rglob("*.safetensors"):
            weights = {key: change(key, each).clone() for key, each in load_file(path).items()}
            save_file(weights, path, metadata={"format": "pt"})

    def weights(self, folder):
        """Return the weights of the model in a folder, in float32, with any adapter merged."""
        if self.name != "music":
            return polycorpus.load_model(folder, dtype=torch.float32).state_dict()
        is_lora = (folder / "pytorch_lora_weights.safetensors").exists()
        pipeline = import_diffusers().AceStepPipeline.from_pretrained(self.model if is_lora else folder)
        if is_lora:
            pipeline.load_lora_weights(folder)
            pipeline.fuse_lora()
            pipeline.unload_lora_weights()
        return pipeline.transformer.float().state_dict()

    def assert_trained(self, result):
        """Assert that the run came to its end, and saved a processor and a model whose attention has changed."""
        folder = result.output_dir
        assert result.losses and torch.tensor(result.losses).isfinite().all()
        assert self._last_file is None or (folder / self._last_file).stat().st_size
        self.processor.from_pretrained(folder)
        before, after = self.weights(self.model), self.weights(folder)
        assert all(each.isfinite().all() for each in after.values())
        values = [key for key in after if key.endswith(VALUE_PROJECTIONS)]
        changes = [(after[key] - before[key]).norm() / before[key].norm() for key in values]
        assert max(changes) > 0
        # Weights that were lost, and drawn anew, would be as far from the old ones as those are from zero.
        assert max(changes) < 1
