"""Pinning, copying and bf16. The tests that need a GPU skip without one."""

import math
import os
import weakref
from importlib import import_module

import pytest
import torch
import transformers
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory
from transformers.integrations import deepspeed

from polycorpus import CorpusError, CorpusProcessor
from polycorpus.recipes.run import Run
from support import runs, two_ranks
from support.music import assert_same_batch
from support.recipes import Recipe

pytestmark = pytest.mark.filterwarnings("ignore")

GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not GPU, reason="needs a GPU")
COLLATORS = [*((kind, {}) for kind in runs.KINDS), *((kind, {"padding_free": True}) for kind in runs.KINDS[:3])]


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


def tensors(batch):
    return [value for value in batch.values() if isinstance(value, torch.Tensor)]


@pytest.mark.parametrize(("kind", "options"), COLLATORS)
def test_batches_pass_through_torchs_pinning_and_accelerates_copy(corpora, monkeypatch, kind, options):
    """Pinning copies into a tensor of the same strides, which fails on an expanded view. This stand-in does too."""
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(x)
    )
    chosen = runs.setup(kind, corpora)
    batch = chosen.collator(**options)(chosen.load().__getitems__([0, 1, 5]))
    assert type(batch) is dict and isinstance(next(iter(batch.values())), torch.Tensor)  # Trainer sizes it by that
    assert all(tensor.is_contiguous() and not tensor.requires_grad for tensor in tensors(batch))
    assert_same_batch(pin_memory(batch), batch)
    assert [tensor.device.type for tensor in tensors(send_to_device(batch, "meta"))] == ["meta"] * len(tensors(batch))


@needs_gpu
@pytest.mark.parametrize(("kind", "options"), COLLATORS)
def test_batches_pin_and_reach_the_gpu(corpora, kind, options):
    chosen = runs.setup(kind, corpora)
    for batch in DataLoader(chosen.load(), 4, collate_fn=chosen.collator(**options), num_workers=2, pin_memory=True):
        assert all(tensor.is_pinned() for tensor in tensors(batch))
        assert_same_batch(send_to_device(send_to_device(batch, "cuda", non_blocking=True), "cpu"), batch)


def run_recipe(tmp_path, monkeypatch, recipe, *more):
    """The `Trainer` that it made, as if on a GPU."""
    made, train = [], transformers.Trainer.train
    monkeypatch.setattr("polycorpus.recipes.running.overlap.is_on_gpu", lambda arguments: True)
    monkeypatch.setattr(transformers.Trainer, "train", lambda self, *given: made.append(self) or train(self, *given))
    flags = import_module(f"polycorpus.scripts.demos.{recipe}").prepare(tmp_path)
    places = ["--output-dir", f"{tmp_path}/out", "--cache-dir", f"{tmp_path}/cache", "--save-strategy", "no"]
    quick = ["--max-steps", "1", "--no-check", "--report-to", "none"]
    import_module(f"polycorpus.scripts.train_{recipe}").main([*flags, *places, *quick, *more])
    return made[0]


def test_on_a_gpu_a_recipe_makes_batches_in_workers_and_copies_them_without_waiting(tmp_path, monkeypatch):
    monkeypatch.setattr("polycorpus.recipes.run._has_accelerator", lambda: True)  # or nothing is pinned
    trainer = run_recipe(tmp_path, monkeypatch, "vision", "--cache-features", "--train-projector")
    loader = trainer.get_train_dataloader()
    assert loader.num_workers >= 1 and loader.pin_memory and trainer.accelerator.non_blocking


def test_flags_overrule_the_defaults_for_a_gpu(tmp_path, monkeypatch):
    flags = ["--dataloader-num-workers=0", '--accelerator-config={"non_blocking": false}']
    monkeypatch.setattr("polycorpus.recipes.run._has_accelerator", lambda: True)
    trainer = run_recipe(tmp_path, monkeypatch, "dna", *flags)
    assert trainer.get_train_dataloader().num_workers == 0 and not trainer.accelerator.non_blocking


@pytest.mark.slow
def test_a_stream_that_is_encoded_on_the_gpu_gets_no_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(CorpusProcessor, "on_accelerator", lambda self: bool(self.models()))
    flags = ["--cache-features", "--streaming"]
    assert run_recipe(tmp_path, monkeypatch, "vision", *flags).args.dataloader_num_workers == 0
    (tmp_path / "again").mkdir()
    with pytest.raises(CorpusError, match="Leave out --dataloader-num-workers"):
        run_recipe(tmp_path / "again", monkeypatch, "vision", *flags, "--dataloader-num-workers=2")


def test_several_gpus_without_torchrun_are_refused_before_the_build(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.TrainingArguments, "n_gpu", 2)
    with pytest.raises(CorpusError, match="torchrun --nproc-per-node 2"):
        run_recipe(tmp_path, monkeypatch, "midi")
    assert not (tmp_path / "cache").exists()


def test_flash_attention_in_float32_is_refused_before_the_build(tmp_path, monkeypatch):
    with pytest.raises(CorpusError, match="give --bf16"):
        run_recipe(tmp_path, monkeypatch, "midi", "--attn-implementation=flash_attention_2")
    assert not (tmp_path / "cache").exists()


class Zero3:
    """Stands in for the config by which transformers knows to partition each model that it makes or loads."""

    def is_zero3(self):
        return True


@pytest.mark.parametrize(
    ("name", "flags"),
    [("csm", []), ("codec_lm", []), ("music", []), ("whisper", ["--cache-features"]), ("vision", ["--cache-features"])],
)
def test_what_encodes_rows_is_loaded_whole_under_zero_3(name, flags, tmp_path, monkeypatch):
    class BuildBegins(Exception):
        pass

    def load(*given, **named):
        raise BuildBegins

    def from_pretrained(cls, *given, stock=transformers.PreTrainedModel.from_pretrained.__func__, **named):
        assert not deepspeed.is_deepspeed_zero3_enabled() and "FSDP_CPU_RAM_EFFICIENT_LOADING" not in os.environ
        loaded.append(cls)
        return stock(cls, *given, **named)

    recipe, config, loaded = Recipe(name, tmp_path), Zero3(), []
    monkeypatch.setattr(deepspeed, "_hf_deepspeed_config_weak_ref", weakref.ref(config))
    monkeypatch.setenv("FSDP_CPU_RAM_EFFICIENT_LOADING", "true")
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", classmethod(from_pretrained))
    monkeypatch.setattr(Run, "load", load)
    with pytest.raises(BuildBegins):
        recipe.train(*flags)
    assert loaded and deepspeed.is_deepspeed_zero3_enabled() and os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"]


def test_forked_loader_workers_never_read_weights_that_are_on_a_gpu(corpora, tmp_path, monkeypatch):
    chosen, parent, stamp = runs.setup("speech", corpora), os.getpid(), CorpusProcessor.stamp
    rows, collator = chosen.load(), chosen.collator()

    def stamp_in_parent(self):
        assert os.getpid() == parent
        return stamp(self)

    monkeypatch.setattr(CorpusProcessor, "stamp", stamp_in_parent)
    monkeypatch.setattr(CorpusProcessor, "on_accelerator", lambda self: True)
    assert len(list(DataLoader(rows, 4, collate_fn=chosen.collator(), num_workers=1))) == math.ceil(len(rows) / 4)
    arguments = runs.arguments(tmp_path, max_steps=1, dataloader_num_workers=1)
    assert transformers.Trainer(chosen.model(), arguments, collator, rows).train().training_loss > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "more"),
    [*((recipe, []) for recipe in two_ranks.RECIPES), ("vision", ["--lora-rank", "2"]), ("speech", ["--pack", "64"])],
)
def test_recipes_run_in_bf16(tmp_path, monkeypatch, recipe, more):
    """On the GPU where there is one, and else on the CPU. The check before the first step compares in float32."""
    flags = import_module(f"polycorpus.scripts.demos.{recipe}").prepare(tmp_path)
    places = ["--output-dir", f"{tmp_path}/out", "--cache-dir", f"{tmp_path}/cache"]
    quiet = ["--logging-steps", "1", "--save-strategy", "no", "--report-to", "none", "--disable-tqdm=true"]
    trained_in = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Linear) and output.requires_grad:
            trained_in.add(output.dtype)

    def noted_step(*given, step=transformers.Trainer.training_step, **named):
        with torch.nn.modules.module.register_module_forward_hook(note):
            return step(*given, **named)

    monkeypatch.setattr(transformers.Trainer, "training_step", noted_step)
    main = import_module(f"polycorpus.scripts.train_{recipe}").main
    losses = main([*flags, *places, *quiet, "--max-steps", "2", "--bf16", *more]).losses
    assert len(losses) == 2 and all(map(math.isfinite, losses))
    assert trained_in == {torch.bfloat16}
