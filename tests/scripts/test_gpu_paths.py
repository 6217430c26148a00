"""Every recipe to its end, in the ways that it is run on GPUs. The GPU, the kernel and the launcher are stand-ins."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import fsdp_recipes, pretend_gpu
from support.gpu_stand_ins import flash_attention, launched_with_fsdp
from support.recipes import RECIPES, VALUE_PROJECTIONS, Recipe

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


@pytest.mark.parametrize(("name", "flags"), EVERY)
def test_lora_from_a_bfloat16_checkpoint_under_fsdp(name, flags, tmp_path):
    recipe = Recipe(name, tmp_path)
    recipe.store_in_bfloat16()
    with launched_with_fsdp():
        result = recipe.train("--use-cpu", "--lora-rank=2", "--bf16", "--learning-rate=1e-3", *flags.split())
    recipe.assert_trained(result)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    """Run `fsdp_recipes` once under torchrun, on loopback. Returns the recipes by name, and what the launch said."""
    folder, recipes = tmp_path_factory.mktemp("fsdp"), {}
    for name in RECIPES:
        (folder / name).mkdir()
        recipes[name] = Recipe(name, folder / name)
    (folder / "flags.json").write_text(json.dumps({name: [each.script, each.flags] for name, each in recipes.items()}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    settings = {
        "GLOO_SOCKET_IFNAME": next(name for _, name in socket.if_nameindex() if name.startswith("lo")),
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
    }
    command += ["-m", fsdp_recipes.__name__, str(folder)]
    return recipes, subprocess.run(command, env=os.environ | settings, capture_output=True, text=True).stderr


@pytest.mark.parametrize("way", fsdp_recipes.WAYS)
@pytest.mark.parametrize("name", RECIPES)
def test_two_ranks_of_fsdp_save_the_model_that_ddp_trains(name, way, two_ranks):
    recipe, said = two_ranks[0][name], two_ranks[1]
    assert (recipe.folder / f"fsdp-{way}.done").exists(), said[-6000:]
    sharded, replicated = (recipe.weights(recipe.folder / f"{each}-{way}") for each in ("fsdp", "ddp"))
    start = recipe.weights(recipe.model)
    values = [key for key in sharded if key.endswith(VALUE_PROJECTIONS)]
    difference, update = (sum((each[key] - replicated[key]).norm() for key in values) for each in (sharded, start))
    assert difference < 0.01 * update


@pytest.mark.parametrize("name", ["whisper", "ctc", "vision", "dna", "regions"])
def test_two_ranks_report_the_scores_of_one(name, two_ranks):
    recipe = two_ranks[0][name]
    alone = recipe.train("--use-cpu", "--lora-rank=0", "--max-steps=1", out="alone").metrics
    first = {key: value for key, value in alone.items() if key.endswith("_before") and "loss" not in key}
    ddp, fsdp = (json.loads((recipe.folder / f"{each}-full/all_results.json").read_text()) for each in ("ddp", "fsdp"))
    assert first and all({key: each[key] for key in first} == pytest.approx(first, abs=1e-3) for each in (ddp, fsdp))
    last = [key.removesuffix("_before") for key in first]
    assert [fsdp[key] for key in last] == pytest.approx([ddp[key] for key in last], abs=0.02)
