"""What all recipes share, tried on the MIDI recipe. Every model is tiny, with random weights."""

import json

import datasets
import miditok
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from polycorpus import DataCollatorForMidi, MidiProcessor
from polycorpus.scripts import train_midi
from polycorpus.scripts.demos.midi import save_tiny_llama
from support.command_line import as_flags, refusal, run, run_json, write_corpus
from support.midi import song, write

pytestmark = pytest.mark.filterwarnings("ignore:.*rows? kept")


@pytest.fixture
def flags(tmp_path):
    write(tmp_path / "tunes", {f"{seed}.mid": song(seed, bars=4) for seed in range(6)})
    save_tiny_llama(tmp_path / "model")
    quiet = "--logging-steps 1 --save-strategy no --report-to none --disable-tqdm=true --use-cpu"
    places = f"--model {tmp_path}/model --output-dir {tmp_path}/out --overwrite-output-dir --cache-dir {tmp_path}/cache"
    return f"{quiet} {places} --max-steps 2 --max-length 32 --sample-tokens 0".split()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_weights_of_a_16_bit_checkpoint_move(flags, tmp_path, dtype):
    AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype=dtype).save_pretrained(tmp_path / "narrow")
    train_midi.main([f"{tmp_path}/tunes", *flags, "--model", f"{tmp_path}/narrow", "--learning-rate", "1e-5"])
    before, after = (load_file(tmp_path / name / "model.safetensors") for name in ("narrow", "out"))
    for name in (name for name in before if "layers" in name):
        assert (before[name].float() != after[name]).float().mean() > 0.95, name


def test_a_model_made_from_a_16_bit_config_trains_in_float32(flags, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype=torch.bfloat16)
    model.config.save_pretrained(tmp_path / "config")
    train_midi.main([f"{tmp_path}/tunes", *flags, "--model", f"{tmp_path}/config"])
    assert {weight.dtype for weight in load_file(tmp_path / "out/model.safetensors").values()} == {torch.float32}


def test_each_validation_split_is_scored_and_no_test_split(flags, tmp_path, capsys):
    for number, name in enumerate(("train", "dev-clean", "dev-other", "test")):
        write(tmp_path / "splits" / name, {"tune.mid": song(number)})
    metrics = run_json("train", "midi", tmp_path / "splits", *flags)["metrics"]
    losses = {name: value for name, value in metrics.items() if name.endswith("loss")}
    assert losses.keys() == {"eval_dev_clean_loss", "eval_dev_other_loss"}
    assert losses.items() <= json.loads((tmp_path / "out/eval_results.json").read_text()).items()
    assert "eval_dev_other_loss" in capsys.readouterr().err


@pytest.mark.slow
def test_a_stream_is_shuffled(flags, tmp_path, monkeypatch):
    write(tmp_path / "tunes", {f"{seed}.mid": song(seed, bars=4) for seed in range(6, 60)})
    seen, collate = [], DataCollatorForMidi.collate
    noting = lambda self, rows, draws: seen.extend(row["id"] for row in rows) or collate(self, rows, draws)  # noqa: E731
    monkeypatch.setattr(DataCollatorForMidi, "collate", noting)
    orders = []
    for more in ([], ["--shuffle-buffer", "1"]):
        train_midi.main([f"{tmp_path}/tunes", *flags, "--streaming", "--no-check", *more])
        orders.append(seen[:8])
        seen.clear()
    assert orders[0] != orders[1] and orders[0] != sorted(orders[0]) and len(set(orders[0])) == 8


@pytest.mark.slow
@pytest.mark.parametrize("form", ["out", "out --streaming", "saved", "rows.parquet", "hf://datasets/me/tunes"])
def test_processed_rows_train_as_they_are(form, flags, tmp_path, hub):
    """Windows hold no MIDI, so no builder could read them."""
    build = ["midi", tmp_path / "tunes", "--processor", "default", "--window", 32, "--cache-dir", tmp_path / "cache"]
    path, *more = form.split()
    if path.startswith("hf:"):
        run("push", *build[:2], "me/tunes", *build[2:])
    else:
        run("build", *build, "--out", tmp_path / "rows/out")
        rows = datasets.load_dataset(str(tmp_path / "rows/out"), cache_dir=str(tmp_path / "cache"))
        rows.save_to_disk(tmp_path / "rows/saved")
        rows["train"].to_parquet(tmp_path / "rows/rows.parquet")
        path = tmp_path / "rows" / path
    assert len(run_json("train", "midi", path, *flags, *more)["losses"]) == 2
    assert "give --limit to the build" in refusal("train", "midi", path, *flags, *more, "--limit", 1)
    MidiProcessor(miditok.TSD(miditok.TokenizerConfig(use_programs=True))).save_pretrained(tmp_path / "model")
    assert "processed for another model" in refusal("train", "midi", path, *flags, *more)


def test_processed_rows_that_hold_their_files_are_built_again_for_another_model(flags, tmp_path):
    MidiProcessor(miditok.TSD(miditok.TokenizerConfig(use_programs=True))).save_pretrained(tmp_path / "other")
    places = ["--processor", tmp_path / "other", "--cache-dir", tmp_path / "cache", "--out", tmp_path / "rows"]
    run("build", "midi", tmp_path / "tunes", *places)
    assert run_json("train", "midi", tmp_path / "rows", *flags, "--random-crops")["rows"] == 6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["speech", "vision", "dna", "music"])
def test_every_recipe_takes_the_rows_that_were_exported_for_its_model(kind, tmp_path, monkeypatch):
    corpus, places = write_corpus(kind, tmp_path), ["--cache-dir", tmp_path / "cache"]
    run(
        "build",
        kind,
        corpus.path,
        "--processor",
        corpus.model,
        "--out",
        tmp_path / "rows",
        *places,
        *as_flags(corpus.options),
    )
    monkeypatch.delattr("polycorpus.recipes.corpora.load_dataset")  # so no builder runs
    flags = ["--model", corpus.model, "--output-dir", tmp_path / "out", "--max-steps", 1, "--logging-steps", 1]
    short = {"speech": ["--sample-frames", 2], "music": ["--sample-seconds", 1]}.get(kind, [])
    assert len(run_json("train", kind, tmp_path / "rows", *flags, *places, *short)["losses"]) == 1
