"""Every recipe to its end, in the ways that it is run on GPUs. The GPU, the kernel and the launcher are stand-ins."""

import pytest
import torch

from support import pretend_gpu
from support.gpu_stand_ins import flash_attention, launched_with_fsdp
from support.recipes import RECIPES, Recipe

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

CACHED = [("vision", "--cache-features --train-projector"), ("whisper", "--cache-features")]
EVERY = [*((name, "") for name in RECIPES), *CACHED]


@pytest.mark.parametrize(("name", "flags"), EVERY)
def test_on_a_gpu(name, flags, tmp_path):
    recipe = Recipe(name, tmp_path)
    with pretend_gpu.pretend_gpu():
        result = recipe.train(*pretend_gpu.FLAGS, *flags.split())
    recipe.assert_trained(result)


@pytest.mark.parametrize(("name", "flags"), EVERY)
def test_lora_from_a_bfloat16_checkpoint(name, flags, tmp_path):
    recipe = Recipe(name, tmp_path)
    recipe.store_in_bfloat16()
    recipe.assert_trained(recipe.train("--use-cpu", "--lora-rank=2", "--bf16", "--learning-rate=1e-3", *flags.split()))


@pytest.mark.parametrize(("name", "flags"), [*EVERY, ("midi", "--padding-free"), ("vision", "--pack=256")])
def test_with_flash_attention(name, flags, tmp_path):
    recipe = Recipe(name, tmp_path)
    chosen = ["--use-cpu", "--bf16", "--attn-implementation=flash_attention_2", "--learning-rate=1e-3"]
    with flash_attention() as calls:
        result = recipe.train(*chosen, *flags.split())
    assert set(calls) == {torch.bfloat16}
    recipe.assert_trained(result)


@pytest.mark.parametrize("lora", [0, 2])
@pytest.mark.parametrize(("name", "flags"), EVERY)
def test_under_the_launchers_fsdp(name, flags, lora, tmp_path):
    recipe = Recipe(name, tmp_path)
    with launched_with_fsdp():
        result = recipe.train("--use-cpu", "--optim=sgd", f"--lora-rank={lora}", *flags.split())
    recipe.assert_trained(result)
