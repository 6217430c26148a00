"""The recognition recipe, with tiny models of random weights on synthetic audio."""

import json

import jiwer
import pytest
from transformers import AutoModelForCTC

from polycorpus import ASRProcessor, DataCollatorForASR, predict
from polycorpus.scripts import cli
from polycorpus.scripts.demos.asr import save_tiny_whisper
from polycorpus.scripts.demos.speech import write_calls
from support.speech import write_clip
from support.speech_recognition import save_tiny_ctc, talk

pytestmark = pytest.mark.filterwarnings("ignore")


def train(folder, capsys, *flags):
    places = [f"--model={folder}/model", f"--output-dir={folder}/out", f"--cache-dir={folder}/cache"]
    quiet = ["--logging-steps=1", "--save-strategy=no", "--use-cpu", "--json", "--learning-rate=0.01"]
    corpus = folder / "calls" if (folder / "calls").exists() else write_calls(folder / "calls")
    cli.main(["train", "speech", str(corpus), *places, *quiet, *flags])
    return json.loads(capsys.readouterr().out)["losses"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["whisper", "ctc"])
def test_the_model_picks_the_recipe_which_reports_error_rates(model, tmp_path, capsys):
    save_tiny_ctc(tmp_path / "model") if model == "ctc" else save_tiny_whisper(tmp_path / "model", seconds=1)
    for split in ("train", "validation"):  # alike, since random weights can only learn by heart
        for seed, text in enumerate(["no", "so be it"]):
            write_clip(tmp_path / f"calls/{split}/{seed}.wav", seed, 0.3 + seed / 2).with_suffix(".txt").write_text(
                text
            )
    steps = ["--max-steps=150"] if model == "ctc" else ["--max-steps=60", "--language=en"]
    losses = train(tmp_path, capsys, *steps, "--check-leaks=false")
    assert sum(losses[-3:]) < 0.6 * sum(losses[:3])
    scores = json.loads((tmp_path / "out/all_results.json").read_text())
    lines = [json.loads(line) for line in (tmp_path / "out/transcripts_validation.jsonl").read_text().splitlines()]
    references, predictions = ([line[name].lower() for line in lines] for name in ("reference", "prediction"))
    assert len(lines) == 2 and scores["eval_cer"] < 0.5 < scores["eval_cer_before"]
    assert scores["eval_wer"] == jiwer.wer(references, predictions)
    assert scores["eval_cer"] == jiwer.cer(references, predictions)
    assert ASRProcessor.from_pretrained(tmp_path / "out").is_ctc == (model == "ctc")


@pytest.mark.slow
def test_cached_features_and_accumulation_leave_the_loss_as_it_is(tmp_path, capsys):
    save_tiny_whisper(tmp_path / "model", seconds=1)
    flags = ["--language=en", "--timestamps", "--max-steps=2", "--lora-rank=2", "--overwrite-output-dir"]
    usual = train(tmp_path, capsys, *flags, "--freeze-encoder")
    halves = ["--per-device-train-batch-size=4", "--gradient-accumulation-steps=2"]
    assert train(tmp_path, capsys, *flags, "--cache-features", *halves) == pytest.approx(usual, rel=0.01)


@pytest.mark.parametrize("masks", [False, True])
def test_a_ctc_transcript_does_not_depend_on_its_batch(masks, tmp_path):
    save_tiny_ctc(tmp_path, masks)
    model, collator = (
        AutoModelForCTC.from_pretrained(tmp_path),
        DataCollatorForASR(ASRProcessor.from_pretrained(tmp_path)),
    )
    rows = [row for seconds in (0.2, 0.7) for row in collator.prepare(talk(("a", seconds)))]
    assert predict(model, collator.processor, rows)[:] == predict(model, collator.processor, rows, batch_size=1)[:]
