"""`make test-gpu`: every recipe at a real size on a GPU, with its figures. Other test runs do the same at tiny size."""

import gc
import os
import shutil
import time
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from statistics import median
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from polycorpus.media.audio import Waveform
from polycorpus.processors.speech.codecs import codec_of
from polycorpus.recipes.run import Run
from support import real_sizes, speech

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

SCALE = real_sizes.REAL if os.environ.get("POLYCORPUS_TEST_GPU") else real_sizes.TINY
LORA = "--lora-rank=16"
RUNS = {
    "csm": [LORA],
    "codec_lm": [LORA],
    "whisper": ["--freeze-encoder", "--cache-features"],
    "ctc": [""],
    "vision": [LORA, f"{LORA} --cache-features"],
    "midi": ["", "--padding-free"],
    "dna": [""],
    "regions": [""],
    "music": [LORA],
}
_WARM_UP_STEPS = 2


@pytest.fixture(scope="module")
def table(request):
    """A list of lines, which are printed after the last test. The tiny models' figures stay captured."""
    lines = []
    yield lines
    device = torch.cuda.get_device_name() if SCALE.is_real else "tiny models on the CPU"
    capture = request.config.pluginmanager.getplugin("capturemanager")
    with capture.global_and_fixture_disabled() if SCALE.is_real else nullcontext():
        print("", f"{device}, torch {torch.__version__}", *lines, sep="\n")


def now():
    if SCALE.device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def timed(owner, method):
    """Yield a list that gets the start and the end of each call of a method."""
    stock, calls = getattr(owner, method), []

    def noted(*given, **named):
        start = now()
        result = stock(*given, **named)
        calls.append((start, now()))
        return result

    with mock.patch.object(owner, method, noted):
        yield calls


def peak_gigabytes():
    """Return the most memory that the GPU has held since the last call."""
    gc.collect()
    if SCALE.device != "cuda":
        return 0.0
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return peak / 1e9


def assert_trained(recipe, result, flags):
    """Check a LoRA by its own weights: merging the largest models on the CPU would take minutes."""
    assert len(result.losses) == SCALE.steps and np.isfinite(result.losses).all()
    if LORA not in flags:
        recipe.assert_trained(result)
        return
    recipe.processor.from_pretrained(result.output_dir)
    weights = load_file(result.output_dir / "adapter_model.safetensors")
    assert all(each.isfinite().all() for each in weights.values())
    assert any(each.any() for name, each in weights.items() if "lora_B" in name)  # they start as zeros


@pytest.mark.parametrize("name", RUNS)
def test_a_recipe_trains_and_saves(name, table, tmp_path):
    recipe = real_sizes.make_recipe(name, tmp_path, SCALE)
    for number, flags in enumerate(RUNS[name]):
        peak_gigabytes()
        with timed(Run, "load") as builds, timed(transformers.Trainer, "get_batch_samples") as waits:
            result = recipe.train(*flags.split(), out=f"out-{number}")
        assert_trained(recipe, result, flags)
        waits = waits[_WARM_UP_STEPS : SCALE.steps]
        step = median(following[0] - first[0] for first, following in pairwise(waits))
        wait, build = median(end - start for start, end in waits), sum(end - start for start, end in builds)
        figures = f"build {build:5.1f} s, step {1000 * step:5.0f} ms, waiting for data {wait / step:5.1%}"
        table.append(f"{name:9} {flags:32} {figures}, peak {peak_gigabytes():4.1f} GB")
    shutil.rmtree(tmp_path)  # pytest would keep gigabytes


@torch.no_grad()
def test_mimi_gives_the_stock_codes_in_stacks(table):
    model = real_sizes.mimi(SCALE).to(SCALE.device)
    lengths = np.linspace(*SCALE.pick((2, 10), (0.2, 0.5)), SCALE.pick(64, 3))
    clips = [Waveform(speech.noise(seed, seconds, 24_000)[None], 24_000) for seed, seconds in enumerate(lengths)]
    codec = codec_of(model)

    def stock():
        return [model.encode(torch.tensor(clip.samples)[None].to(SCALE.device))[0][0].T.cpu().numpy() for clip in clips]

    codes, speeds = [], []
    for encode in (lambda: codec.encode_stack(clips), stock):
        encode()  # the first call chooses the kernels
        start = now()
        codes.append(np.concatenate(encode()))
        speeds.append(lengths.sum() / (now() - start))
    # A near tie that TF32 rounds the other way changes each later code of its frame, so only the first is compared.
    agreement = (codes[0] == codes[1]).mean(0)
    assert agreement[0] > 0.95
    table.append(
        f"Mimi: {speeds[0]:.0f} times real time in stacks, {speeds[1]:.0f} by MimiModel.encode; "
        f"{agreement.mean():.2%} of the codes are equal"
    )
