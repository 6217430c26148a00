"""Synthetic songs and tensor files, and stand-ins for docs/music.md. All model weights are random."""

import json
import zlib

import numpy as np
import soundfile
import torch

from polycorpus import report
from polycorpus.rows.latents import TENSORS

RATE = 8000


def noise(seed=0, seconds=0.2, channels=2, rate=RATE):
    """float32 [channels, time] that 16 bits hold exactly."""
    shape = (channels, round(seconds * rate))
    return np.random.default_rng(seed).integers(-16000, 16000, shape).astype(np.float32) / 32768


def write_song(path, seed=0, seconds=0.2, channels=2, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, noise(seed, seconds, channels, rate).T, rate)
    return path


def write_files(folder, files):
    """Texts by name; None stands for a song, whose noise is drawn from its name."""
    for name, content in files.items():
        if content is None:
            write_song(folder / name, zlib.crc32(name.encode()))
        else:
            (folder / name).write_bytes(content.encode())
    return folder


def write_dataset(folder, samples, **metadata):
    """A dataset.json. A sample without `audio_path` gets a song of its own, named by its number."""
    for number, sample in enumerate(samples):
        if "audio_path" not in sample:
            sample["audio_path"] = write_song(folder / f"{number}.wav", number, 0.2 + number % 3 / 10).name
    (folder / "dataset.json").write_text(json.dumps({"metadata": metadata, "samples": samples}))
    return folder


def latent_sample(seed=0, frames=12, tokens=5, widths=(4, 8, 32), dtype=torch.bfloat16, **changes):
    """As ACE-Step saves one. The default widths are those of `tiny_acestep`."""
    generator = torch.Generator().manual_seed(seed)
    shapes = [(frames, widths[0]), (frames, widths[1]), (tokens, widths[2])]
    target, context, states = (torch.randn(shape, generator=generator).to(dtype) for shape in shapes)
    tensors = [target, torch.ones(frames, dtype=dtype), context, states, torch.ones(tokens, dtype=torch.bool)]
    metadata = {"caption": f"song {seed}", "bpm": None, "duration": 0.1 + 0.2 * seed}
    return {**dict(zip(TENSORS, tensors, strict=True)), "metadata": metadata, **changes}


def write_latents(folder, count=3, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    samples = [latent_sample(seed, 12 + seed % 4, 5 + seed % 3, **settings) for seed in range(count)]
    for seed, sample in enumerate(samples):
        torch.save(sample, folder / f"{seed:02}.pt")
    return samples


def skips(dataset):
    return {skip.source: skip.reason for skip in report(dataset).skipped}


def assert_same_batch(batch, expected):
    """Tensors must agree in dtype and bit for bit."""
    assert batch.keys() == expected.keys()
    for name, value in batch.items():
        if isinstance(value, torch.Tensor):
            assert (value.dtype, value.shape) == (expected[name].dtype, expected[name].shape), name
            assert torch.equal(value.view(torch.uint8), expected[name].view(torch.uint8)), name
        else:
            assert value == expected[name], name


def loaded_as_in_the_app(pipeline, adapter):
    """The transformer with a LoRA that peft loads while its attention has the module names of ACE-Step's decoder."""
    from peft import PeftModel

    attentions = [module for module in pipeline.transformer.modules() if hasattr(module, "to_q")]
    for each in attentions:
        each.q_proj, each.k_proj, each.v_proj, each.o_proj = each.to_q, each.to_k, each.to_v, each.to_out[0]
        del each.to_q, each.to_k, each.to_v
        each.to_out[0] = torch.nn.Identity()
    PeftModel.from_pretrained(pipeline.transformer, adapter)
    for each in attentions:
        each.to_q, each.to_k, each.to_v, each.to_out[0] = each.q_proj, each.k_proj, each.v_proj, each.o_proj
    return pipeline.transformer


def stage_docs(folder):
    from polycorpus.scripts.demos.music import tiny_acestep

    write_dataset(folder / "songs", [{"caption": f"white noise {number}"} for number in range(3)], custom_tag="sks")
    write_latents(folder / "tensors")
    tiny_acestep().save_pretrained(folder / "ACE-Step/acestep-v15-xl-turbo-diffusers")
