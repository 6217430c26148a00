"""Each recipe's model and corpus at the size that people train, with random weights and made-up data.

The same code makes them tiny, so that it runs where there is no GPU.
"""

import shutil
from typing import NamedTuple

import torch
import transformers

from polycorpus.processors.music.acestep import import_diffusers
from polycorpus.scripts.demos.asr import tiny_whisper_processor
from polycorpus.scripts.demos.speech import randomise_codebooks, tiny_mimi
from polycorpus.scripts.demos.vision import tiny_llava_processor
from support import dna, midi, speech, vision
from support.recipes import Recipe


class Scale(NamedTuple):
    is_real: bool
    device: str
    steps: int
    batch_size: int

    def pick(self, real, tiny):
        return real if self.is_real else tiny

    @property
    def rows(self):
        """Enough for all the steps to fall in one epoch, beside a validation split."""
        return self.steps * self.batch_size * 3 // 2


REAL = Scale(is_real=True, device="cuda", steps=12, batch_size=4)
TINY = Scale(is_real=False, device="cpu", steps=4, batch_size=1)


def make_recipe(name, folder, scale):
    """Return the recipe, with its demo's model and corpus replaced by those of this scale."""
    recipe = Recipe(name, folder)
    write_corpus, make_model = _CORPORA.get(name, _write_speech), MODELS[name]
    corpus = folder / "corpus"
    recipe.flags += write_corpus(corpus, scale)
    recipe.flags[0] = str(corpus / "peaks.bed" if name == "regions" else corpus)
    with torch.device(scale.device):
        model = make_model(recipe, scale)
    for path in recipe.model.rglob("*.safetensors*"):
        path.unlink()
    model.to(torch.bfloat16).save_pretrained(recipe.model)
    recipe.flags += [f"--max-steps={scale.steps}", f"--per-device-train-batch-size={scale.batch_size}"]
    recipe.flags += [f"--use-cpu={scale.device == 'cpu'}", "--bf16", "--learning-rate=1e-4"]
    return recipe


def mimi(scale):
    return (
        randomise_codebooks(transformers.MimiModel(transformers.MimiConfig()).eval()) if scale.is_real else tiny_mimi()
    )


def _write_speech(folder, scale):
    for number in range(scale.rows):
        clip = speech.write_clip(folder / f"{number}.wav", number, scale.pick(6, 0.6) + number % 3 / 10, 24_000)
        clip.with_suffix(".txt").write_text("so be it " * scale.pick(8, 1) + "a" * (1 + number % 5))
    return ["--validation-fraction=0.2"]


def _write_photos(folder, scale):
    records = []
    for number in range(scale.rows):
        vision.write_picture(folder / f"{number}.png", number, scale.pick((640, 480), (40, 30)))
        records.append(vision.record(f"{number}.png", "Describe it.", f"Picture {number}. " * scale.pick(10, 1)))
    vision.write_records(folder, records)
    return []


def _write_tunes(folder, scale):
    midi.write(folder, {f"{seed}.mid": midi.song(seed, bars=scale.pick(64, 4)) for seed in range(scale.rows)})
    return [f"--max-length={scale.pick(1024, 64)}"]


def _write_genome(folder, scale):
    window = scale.pick(512, 32)
    folder.mkdir()
    dna.write_fasta(folder / "genome.fa", {"chr2": dna.soft_masked_bases(window * scale.rows * 20)})
    return [f"--window-size={window}"]


def _write_peaks(folder, scale):
    flags, window = _write_genome(folder, scale), scale.pick(512, 32)
    starts = range(window, window * scale.rows * 19, 4 * window)
    dna.write_bed(folder / "peaks.bed", [("chr2", start, start + 16) for start in starts])
    return [*flags, f"--genome={folder}/genome.fa"]


def _write_songs(folder, scale):
    for number in range(scale.rows):
        song = speech.write_clip(folder / f"{number}.wav", number, scale.pick(20, 2), 48_000)
        song.with_suffix(".caption.txt").write_text(f"noise number {number}")
    return []


def _layers(scale, width, depth, heads, inner):
    names = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
    return dict(zip(names, scale.pick((width, depth, heads, inner), (32, 1, 2, 64)), strict=True))


def _token_ids(recipe, *more):
    stored = transformers.AutoConfig.from_pretrained(recipe.model).get_text_config()
    return {name: getattr(stored, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id", *more)}


def _csm(recipe, scale):
    """The defaults of `CsmConfig`, which are sesame/csm-1b."""
    stored = transformers.AutoConfig.from_pretrained(recipe.model)
    del stored.transformers_weights
    ids = _token_ids(recipe, "audio_token_id", "audio_eos_token_id")
    model = transformers.CsmForConditionalGeneration(scale.pick(transformers.CsmConfig(**ids), stored))
    randomise_codebooks(model.codec_model)
    return model


def _codec_lm(recipe, scale):
    """The layers of Llama 3.2 1B, with Mimi."""
    shutil.rmtree(recipe.folder / "codec")
    mimi(scale).save_pretrained(recipe.folder / "codec")
    recipe.flags += [f"--num-codebooks={scale.pick(8, 2)}"]
    sizes = _layers(scale, 2048, 16, 32, 8192) | {"num_key_value_heads": scale.pick(8, 2)}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **_token_ids(recipe, "vocab_size")))


def _whisper(recipe, scale):
    """The layers and the vocabulary's size of whisper-small."""
    seconds, config = scale.pick(30, 2), transformers.AutoConfig.from_pretrained(recipe.model)
    tiny_whisper_processor(seconds).save_pretrained(recipe.model)
    width, depth, heads, inner = _layers(scale, 768, 12, 12, 3072).values()
    config.update({"d_model": width, "max_source_positions": 50 * seconds, "max_target_positions": scale.pick(448, 24)})
    config.vocab_size = scale.pick(51_865, config.vocab_size)
    for part in ("encoder", "decoder"):
        config.update({f"{part}_layers": depth, f"{part}_attention_heads": heads, f"{part}_ffn_dim": inner})
    return transformers.WhisperForConditionalGeneration(config)


def _ctc(recipe, scale):
    """The defaults of `Wav2Vec2Config`, which are wav2vec2-base."""
    real = transformers.Wav2Vec2Config(**_token_ids(recipe, "vocab_size"))
    return transformers.Wav2Vec2ForCTC(scale.pick(real, transformers.AutoConfig.from_pretrained(recipe.model)))


def _vision(recipe, scale):
    """CLIP ViT-L/14 at 336 pixels, before the layers of Qwen2.5-0.5B."""
    side = scale.pick(336, 28)
    processor = tiny_llava_processor(side)
    processor.save_pretrained(recipe.model)
    tower = {"model_type": "clip_vision_model", "image_size": side, "patch_size": 14}
    text = {"model_type": "llama", "vocab_size": scale.pick(32_000, 300), "num_key_value_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=tower | _layers(scale, 1024, 24, 16, 4096),
        text_config=text | _layers(scale, 896, 24, 14, 4864) | _token_ids(recipe),
        image_token_index=processor.image_token_id,
    )
    return transformers.LlavaForConditionalGeneration(config)


def _midi(recipe, scale):
    """A Llama of 12 layers."""
    config = transformers.LlamaConfig(**_layers(scale, 768, 12, 12, 3072), **_token_ids(recipe, "vocab_size"))
    return transformers.LlamaForCausalLM(config)


def _dna(recipe, scale):
    """BERT-base."""
    config = transformers.BertConfig(**_layers(scale, 768, 12, 12, 3072), **_token_ids(recipe, "vocab_size"))
    return transformers.BertForMaskedLM(config)


def _music(recipe, scale):
    """diffusers' default ACE-Step transformer and condition encoder, a full VAE, and a text encoder of 0.4B."""
    diffusers = import_diffusers()
    with torch.device("cpu"):
        tiny = diffusers.AceStepPipeline.from_pretrained(recipe.model)
    text = _layers(scale, 1024, 28, 16, 3072) | {"num_key_value_heads": 8, "vocab_size": len(tiny.tokenizer)}
    vae = {"downsampling_ratios": [2, 4, 4, 6, 10], "sampling_rate": 48_000}
    real = {"vae": vae, "condition_encoder": {}, "transformer": {"is_turbo": True}}
    parts = tiny.components
    for name, config in real.items():
        parts[name] = type(parts[name]).from_config(scale.pick(config, parts[name].config))
    parts["text_encoder"] = transformers.Qwen3Model(
        scale.pick(transformers.Qwen3Config(**text), tiny.text_encoder.config)
    )
    parts["condition_encoder"].silence_latent.normal_(std=0.1)
    return diffusers.AceStepPipeline(**parts)


_CORPORA = {
    "vision": _write_photos,
    "midi": _write_tunes,
    "dna": _write_genome,
    "regions": _write_peaks,
    "music": _write_songs,
}
MODELS = {
    "csm": _csm,
    "codec_lm": _codec_lm,
    "whisper": _whisper,
    "ctc": _ctc,
    "vision": _vision,
    "midi": _midi,
    "dna": _dna,
    "regions": _dna,
    "music": _music,
}
