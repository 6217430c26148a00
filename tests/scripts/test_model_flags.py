"""The flags for LoRA, 4 bits and precision, on tiny models with random weights, and on the CPU."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file

import polycorpus
from polycorpus.errors import OptionError
from polycorpus.recipes.base import Recipe as BaseRecipe
from polycorpus.registry import KINDS
from polycorpus.scripts.training_fields import training_field_names
from support.command_line import misuse, refusal, run, run_json
from support.recipes import RECIPES, Recipe

pytestmark = pytest.mark.filterwarnings("ignore")

LORA = ["--lora-rank=2", "--learning-rate=1e-2", "--no-check"]
VALUE_LAYERS = dict.fromkeys(RECIPES, "v_proj") | {"dna": "value", "regions": "value", "music": "to_v"}


@pytest.fixture
def trained(monkeypatch):
    """The models that the recipes have trained, as they are in memory."""
    models, train = [], BaseRecipe.train

    def recording(self, setup):
        models.append(setup.model)
        return train(self, setup)

    monkeypatch.setattr(BaseRecipe, "train", recording)
    return models


def adapter_config(folder):
    return json.loads((folder / "adapter_config.json").read_text())


def effective_weights(model):
    """Return the matrix by which each adapted layer multiplies, as its own forward pass shows it."""
    with torch.no_grad():
        layers = (
            (name, each.eval()) for name, each in model.base_model.model.named_modules() if hasattr(each, "lora_A")
        )
        return {
            f"{name.removeprefix('transformer.')}.weight": (
                layer(torch.eye(layer.in_features)) - layer(torch.zeros(1, layer.in_features))
            ).T
            for name, layer in layers
        }


def test_the_fields_of_training_arguments_are_read_from_their_source():
    assert training_field_names() == [each.name for each in dataclasses.fields(transformers.TrainingArguments)]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--lerning-rate=1", "--learning-rate"),
        ("--lora-r", "--lora-rank"),
        ("--lora_alfa", "--lora-alpha"),
        ("-model", "--model"),
        ("--model_name_or_path", "--model"),
        ("--sample-token=a b", "--sample-tokens"),
    ],
)
def test_the_nearest_flag_is_suggested(typed, meant):
    assert f"{typed.partition('=')[0]}. Did you mean {meant}?" in misuse("train", "midi", "tunes", typed)


@pytest.mark.slow
def test_a_misspelt_flag_is_reported_without_torch_or_transformers(tmp_path):
    (tmp_path / "run.yaml").write_text("kind: midi\npath: tunes\nmax_stepz: 3\n")
    commands = ("build", "push", "preview", "check", "train", "predict", "evaluate")
    asked = [["cache"], ["demo"], *([command, kind, "corpus"] for command in commands for kind in KINDS)]
    asked += [["preview", "vision", "corpus", "--model=."], ["train", "speech", "corpus", "--model=.", "--family=asr"]]
    program = f"""
import sys
from polycorpus.scripts.cli import main
for words in [*([*words, "--jsno"] for words in {asked}), ["train", "--config=run.yaml"]]:
    try:
        main(words)
    except SystemExit as stop:
        print(stop.code)
    assert not {{"torch", "transformers"}} & set(sys.modules), words
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    *codes, of_file = done.stdout.splitlines()
    assert codes == ["2"] * len(asked) and done.stderr.count("Did you mean --json?") == len(asked)
    assert "line 3" in of_file and "Did you mean `max_steps`?" in of_file


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lora-alpha=8", "--lora-alpha goes with LoRA"),
        ("--lora-dropout=0", "--lora-dropout goes with LoRA"),
        ("--lora-target-modules q_proj", "--lora-target-modules goes with LoRA"),
        ("--load-in-4bit", "--load-in-4bit goes with LoRA"),
        ("--merge-lora", "--merge-lora goes with LoRA"),
        ("--lora-rank=2 --lora-target-modules=*.q_proj", "is no regular expression"),
        ("--lora-rank=2 --load-in-4bit --cache-features", "--cache-features needs the weights as they are stored"),
        ("--dtype=bfloat16 --no-bf16", "--bf16 false turns off"),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused_before_anything_is_read(flags, message, tmp_path):
    assert message in refusal(
        "train", "vision", "absent", "--model", tmp_path, "--output-dir", tmp_path, *flags.split()
    )


def test_merging_overwrites_no_folder_of_the_users(tmp_path):
    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter/adapter_model.safetensors").write_text("mine")
    flags = ["--output-dir", tmp_path, "--overwrite-output-dir", "--lora-rank=2", "--merge-lora"]
    assert "adapter, which holds other files" in refusal("train", "midi", "absent", *flags)


def test_4_bits_without_bitsandbytes_names_the_extra(tmp_path, monkeypatch):
    pytest.importorskip("peft")
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    flags = ["--model", tmp_path, "--output-dir", tmp_path, "--lora-rank=2", "--load-in-4bit"]
    assert "[qlora]" in refusal("train", "vision", "absent", *flags)


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_honours_the_flags_and_merges(name, tmp_path, trained, capsys):
    recipe, in_4bit = Recipe(name, tmp_path), name != "music"
    flags = [*LORA, "--lora-alpha=6", "--lora-dropout=0.25", "--merge-lora", "--max-scored-rows=0"]
    if not in_4bit:
        with pytest.raises(OptionError, match="ACE-Step cannot be loaded in 4 bits"):
            recipe.train(*flags, "--load-in-4bit")
    capsys.readouterr()
    out = recipe.train(*flags, f"--load-in-4bit={in_4bit}", "--lora-target-modules", VALUE_LAYERS[name]).output_dir
    assert capsys.readouterr().err.startswith("Family: ")

    config, saved = adapter_config(out / "adapter"), yaml.safe_load((out / "run.yaml").read_text())
    assert (config["r"], config["lora_alpha"], config["lora_dropout"]) == (2, 6, 0.25)
    assert (saved["lora_alpha"], saved["lora_target_modules"], saved["load_in_4bit"]) == (
        6,
        [VALUE_LAYERS[name]],
        in_4bit,
    )
    adapter = load_file(out / "adapter/adapter_model.safetensors")
    assert any(each.any() for key, each in adapter.items() if "lora_B" in key)
    assert any(each.dtype == torch.uint8 for each in trained[0].parameters()) == in_4bit

    assert not (out / "adapter_config.json").exists()
    assert not any("quantization_config" in path.read_text() for path in out.glob("config.json"))
    merged, expected = recipe.weights(out), effective_weights(trained[0])
    assert expected and all(key.endswith(f".{VALUE_LAYERS[name]}.weight") for key in expected)
    for key, weight in expected.items():
        torch.testing.assert_close(merged[key], weight, atol=1e-5, rtol=0)
    recipe.processor.from_pretrained(out)


@pytest.mark.slow
def test_a_merged_model_gives_the_adapters_logits_without_peft_or_polycorpus(tmp_path, trained):
    ids, folders = torch.tensor([[5, 9, 7, 30]]), []
    for name, flags in (("codec_lm", []), ("vision", ["--load-in-4bit"])):  # the first trains its new tokens in full
        (tmp_path / name).mkdir()
        out = Recipe(name, tmp_path / name).train(*LORA, "--merge-lora", "--max-scored-rows=0", *flags).output_dir
        with torch.no_grad():
            logits = trained[-1].eval()(input_ids=ids).logits
            torch.testing.assert_close(polycorpus.load_model(out / "adapter")(input_ids=ids).logits, logits)
        torch.save((ids, logits), out / "expected.pt")
        folders.append(str(out))
    program = f"""
import sys
sys.modules["polycorpus"] = sys.modules["peft"] = sys.modules["bitsandbytes"] = None
import torch, transformers as tf
for folder, loader in zip({folders}, (tf.AutoModelForCausalLM, tf.AutoModelForImageTextToText)):
    ids, logits = torch.load(folder + "/expected.pt")
    model, loading = loader.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    torch.testing.assert_close(model(input_ids=ids).logits, logits, atol=1e-4, rtol=0)
    tf.AutoTokenizer.from_pretrained(folder)
tf.AutoProcessor.from_pretrained(folder)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("whisper", "--load-in-4bit"),
        ("regions", "--load-in-4bit"),
        ("ctc", "--lora-target-modules all-linear"),
        ("music", ""),
    ],
)
def test_dtype_holds_the_frozen_weights_in_16_bits(name, flags, tmp_path, trained):
    recipe = Recipe(name, tmp_path)
    result = recipe.train("--lora-rank=2", "--dtype=bfloat16", "--merge-lora", *flags.split())
    types = {(each.requires_grad, each.dtype) for each in trained[0].parameters() if each.is_floating_point()}
    assert types == {(True, torch.float32), (False, torch.bfloat16)}
    path = next(result.output_dir.glob("transformer/*.safetensors"), result.output_dir / "model.safetensors")
    assert {each.dtype for each in load_file(path).values()} == {torch.bfloat16}
    recipe.assert_trained(result)


@pytest.mark.slow
def test_layers_that_cannot_be_adapted_are_refused(tmp_path):
    recipe = Recipe("dna", tmp_path)
    for targets, message in [
        ("query,vaule", "vaule names no layer.*query, value"),
        ("q_proj", "names no layer.*query, value"),
        ("decoder", "shares its weights"),
        ("attention", "a whole block"),
    ]:
        with pytest.raises(OptionError, match=message):
            recipe.train(*LORA, f"--lora-target-modules={targets}")


@pytest.mark.slow
def test_a_resumed_or_continued_adapter_agrees_with_the_flags(tmp_path, trained):
    recipe = Recipe("midi", tmp_path)
    recipe.train(out="base")
    base = ["--model", tmp_path / "base", *LORA, "--save-strategy=steps", "--save-steps=1"]
    own = ["--lora-alpha=6", "--lora-dropout=0.25", "--load-in-4bit", "--lora-target-modules=q_proj,v_proj"]
    out = recipe.train(*base, *own).output_dir
    unbroken = load_file(out / "adapter_model.safetensors")
    resume = f"--resume-from-checkpoint={out}/checkpoint-1"
    for flag in own:
        with pytest.raises(OptionError, match=f"Cannot resume.*{flag.partition('=')[0]} was"):
            recipe.train(*base, *(each for each in own if each != flag), resume)
    for _ in range(2):  # the first time, the folder holds the adapter, and the second time a merged model
        run("train", "--config", out / "run.yaml", resume, "--merge-lora")
        assert not (out / "adapter_config.json").exists() and (out / "model.safetensors").exists()
        torch.testing.assert_close(load_file(out / "adapter/adapter_model.safetensors"), unbroken)

    continued = ["--model", out / "adapter", "--no-check"]
    for flag, message in (("--lora-alpha=4", "alpha 6"), ("--lora-target-modules=all-linear", "other layers")):
        with pytest.raises(OptionError, match=message):
            recipe.train(*continued, flag, out="next")
    config = adapter_config(recipe.train(*continued, own[-1], "--lora-dropout=0.5", out="next").output_dir)
    assert (config["lora_alpha"], config["lora_dropout"]) == (6, 0.5)
    assert any(each.dtype == torch.uint8 for each in trained[-1].parameters())
    recipe.train(*base, "--overwrite-output-dir")
    assert not (out / "adapter").exists() and not (out / "model.safetensors").exists()


@pytest.mark.slow
def test_predict_evaluate_and_check_load_as_the_flags_say(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = Recipe("dna", tmp_path)
    out = recipe.train(*LORA, "--load-in-4bit", "--merge-lora", "--output-dir=relative").output_dir
    genome, variants = recipe.flags[0], tmp_path / "variants.csv"
    common = ["--window-size=64", f"--cache-dir={tmp_path}/cache"]

    def scores(model, *flags):
        table = Path(tmp_path, "scores.jsonl")
        run("predict", "variants", variants, "--genome", genome, "--model", model, "--out", table, *common, *flags)
        return torch.tensor([json.loads(line)["prediction"] for line in table.read_text().splitlines()])

    merged = scores(out)
    torch.testing.assert_close(scores(out / "adapter", "--attn-implementation=eager"), merged, atol=1e-5, rtol=0)
    for model, flag in ((out / "adapter", "--no-load-in-4bit"), (out, "--load-in-4bit"), (out, "--dtype=bfloat16")):
        assert 0 < (scores(model, flag) - merged).abs().max() < 0.1
    flags = ["dna", genome, "--model", recipe.model, *common]
    losses = [run_json("evaluate", *flags, *more)["metrics"]["loss"] for more in ([], ["--load-in-4bit"])]
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.05)
    assert "with --attn-implementation quick" in refusal("evaluate", *flags, "--attn-implementation=quick")
    qlora = ["--lora-rank=2", "--load-in-4bit", "--dtype=bfloat16"]
    assert run_json("check", *flags, *qlora, "--max-n-fraction=0")["problems"] == []
