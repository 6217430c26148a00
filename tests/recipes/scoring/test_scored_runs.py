"""What a recipe reports, beside `polycorpus evaluate` on what it saved. Synthetic data; tiny random models."""

import json

import pytest

from polycorpus import CorpusError
from support.command_line import run_json
from support.recipes import Recipe
from support.speech_recognition import save_tiny_ctc

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def evaluate_run(recipe, kind, *flags):
    """Give no flag that chooses the held-out rows: those come from the run."""
    folder = recipe.folder
    return run_json("evaluate", kind, recipe.flags[0], f"--model={folder}/out", f"--cache-dir={folder}/cache", *flags)


@pytest.mark.parametrize(
    ("name", "kind", "metric", "flags"),
    [
        ("whisper", "speech", "cer", []),
        ("vision", "vision", "chrf", ["--metrics=chrf", "--max-new-tokens=4"]),
        ("regions", "regions", "auroc", []),
        ("midi", "midi", "loss", ["--tokenizer=REMI"]),
        ("dna", "dna", "loss", []),
        ("csm", "speech", "loss", []),
        ("codec_lm", "speech", "loss", []),
        ("music", "music", "loss", []),
    ],
)
def test_the_command_gives_the_figures_that_the_recipe_reported(name, kind, metric, flags, tmp_path):
    recipe = Recipe(name, tmp_path)
    scoring = ["--metrics=chrf", "--max-scored-tokens=4"] if name == "vision" else []
    held_out = [] if name in ("dna", "regions") else ["--validation-fraction=0.3", "--seed=5", "--check-leaks=false"]
    reported = recipe.train(*held_out, *scoring, "--max-scored-rows=999", "--learning-rate=0.01").metrics
    key = "eval_unweighted_loss" if name == "dna" else f"eval_{metric}"
    has_baseline = name not in ("regions", "codec_lm")  # whose starting models lack the head, or the tokens
    flags = [*flags, f"--baseline={recipe.model}"] if has_baseline else flags
    found = evaluate_run(recipe, kind, *flags, f"--html={tmp_path}/page.html", f"--out={tmp_path}/rows.jsonl")
    assert found["splits"] == ["validation"] and len(read_lines(tmp_path / "rows.jsonl")) == found["rows"]
    assert found["metrics"][metric] == pytest.approx(reported[key], rel=1e-3)
    assert reported["eval_loss"] != reported["eval_loss_before"]
    if has_baseline:
        assert found["baseline"]["metrics"][metric] == pytest.approx(reported[f"{key}_before"], rel=1e-3)


def test_the_best_checkpoint_has_the_lowest_error_rate_and_a_resumed_run_keeps_its_first_scores(tmp_path):
    recipe = Recipe("ctc", tmp_path)
    steps = ["--max-steps=4", "--eval-strategy=steps", "--eval-steps=1", "--save-strategy=steps", "--save-steps=1"]
    with pytest.raises(CorpusError, match="--metric-for-best-model bleurt is none of this run's: loss, wer, cer"):
        recipe.train(*steps, "--metric-for-best-model=bleurt", out="refused")
    flags = [*steps, "--load-best-model-at-end", "--metric-for-best-model=cer"]
    first = recipe.train(*flags)
    state = json.loads((tmp_path / "out/checkpoint-4/trainer_state.json").read_text())
    rates = {entry["step"]: entry["eval_cer"] for entry in state["log_history"] if "eval_cer" in entry}
    assert rates.pop(0) == first.metrics["eval_cer_before"]
    assert first.metrics["eval_cer"] == min(rates.values()) < max(rates.values())
    best = read_lines(tmp_path / f"out/checkpoint-{state['best_global_step']}/transcripts_validation.jsonl")
    assert best == read_lines(tmp_path / "out/transcripts_validation.jsonl") and len(best) == 2

    resumed = recipe.train(*flags, f"--resume-from-checkpoint={tmp_path}/out/checkpoint-2")
    assert resumed.metrics["eval_cer_before"] == first.metrics["eval_cer_before"]
    recipe.train("--overwrite-output-dir", "--max-scored-rows=0")
    assert not [*tmp_path.glob("out/checkpoint-*"), *tmp_path.glob("out/transcripts*")]


def test_scoring_leaves_the_training_as_it_is(tmp_path):
    recipe = Recipe("ctc", tmp_path)  # it has dropout, and draws its masks from NumPy
    assert recipe.train().losses == recipe.train("--max-scored-rows=0", out="unscored").losses


def test_a_recogniser_scores_synthesised_speech(tmp_path):
    recipe = Recipe("codec_lm", tmp_path)
    save_tiny_ctc(tmp_path / "listener")
    listener = f"--recognizer={tmp_path}/listener"
    reported = recipe.train("--validation-fraction=0.2", listener, "--max-scored-tokens=6").metrics
    found = evaluate_run(recipe, "speech", listener, "--max-new-tokens=6", "--group-by=speaker")
    assert found["metrics"] == {"wer": reported["eval_wer"], "cer": reported["eval_cer"]}
    lines = read_lines(tmp_path / "out/transcripts_validation.jsonl")
    assert sum(group["rows"] for group in found["groups"].values()) == len(lines)
    assert any(line["prediction"] for line in lines)
