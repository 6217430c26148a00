"""A tiny ACE-Step memorises the latents of two songs, and samples them back after saving and loading."""

import numpy as np
import pytest
import soundfile
import torch
from diffusers import AceStepPipeline
from safetensors.torch import load_file
from transformers import Trainer

from polycorpus import AceStepForTraining, DataCollatorForLatents, MusicProcessor
from polycorpus.scripts.demos.music import tiny_acestep

pytestmark = pytest.mark.slow
RATE = 48000
SONGS = {"low": (25, "[Instrumental]"), "top": (3, "la la la la la")}  # prompts of equal length need no padding


def test_acestep(load, training_arguments, tmp_path):
    (folder := tmp_path / "songs").mkdir()
    for caption, (pitch, lyrics) in SONGS.items():
        soundfile.write(folder / f"{caption}.wav", np.sin(2 * np.pi * pitch * np.arange(RATE // 4) / RATE), RATE)
        (folder / f"{caption}.caption.txt").write_text(caption)
        (folder / f"{caption}.lyrics.txt").write_text(lyrics)
    pipeline = tiny_acestep()
    with torch.no_grad():  # so that the latents have about the spread of a trained VAE's
        pipeline.vae.encoder.conv2.weight_g *= 10
        pipeline.vae.encoder.conv1.weight_g *= 10
    pipeline.save_pretrained(tmp_path / "base")
    rows = load("music", folder, processor=MusicProcessor.from_acestep(pipeline, min_duration=0))["train"]
    targets = DataCollatorForLatents()(list(rows))["target_latents"]
    arguments = training_arguments(max_steps=200, learning_rate=1e-2, logging_steps=200)
    trainer = Trainer(AceStepForTraining(pipeline.transformer), arguments, DataCollatorForLatents(), rows.repeat(4))
    trainer.train()
    trainer.save_model(tmp_path / "saved")

    pipeline = AceStepPipeline.from_pretrained(tmp_path / "base")
    AceStepForTraining(pipeline.transformer).load_state_dict(load_file(tmp_path / "saved/model.safetensors"))
    apart = torch.dist(*targets)
    for (caption, (_, lyrics)), target in zip(SONGS.items(), targets, strict=True):
        settings = {"audio_duration": 0.24, "vocal_language": "unknown", "guidance_scale": 1.0, "output_type": "latent"}
        sample = pipeline(caption, lyrics, generator=torch.Generator().manual_seed(0), **settings).audios[0]
        assert torch.dist(sample, target) < apart / 4
