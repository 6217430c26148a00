"""`preview` and `push` for recognisers and codec LMs, with tiny models of random weights on synthetic audio."""

import re

import pytest
import soundfile
from transformers import BertConfig

from polycorpus.hub.card import parse_card
from polycorpus.registry import choose_family
from polycorpus.scripts.demos.asr import save_tiny_whisper
from polycorpus.scripts.demos.codec_lm import save_tiny_llama
from polycorpus.scripts.demos.speech import tiny_mimi
from support.command_line import refusal, run, run_json
from support.speech import RATE, noise, write_clip
from support.speech_recognition import save_tiny_ctc

pytestmark = pytest.mark.filterwarnings("ignore")

MODELS = {"whisper": lambda folder: save_tiny_whisper(folder, 1), "ctc": save_tiny_ctc, "llama": save_tiny_llama}


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_mimi().save_pretrained("kyutai/mimi")
    for seed, text in enumerate(["first words", "then more", "unsaid"]):
        write_clip(tmp_path / f"calls/{seed}.wav", seed, 0.5).with_suffix(".txt").write_text(text)
    soundfile.write("calls/2.wav", 0 * noise(0, 0.5), RATE)
    return ["speech", "calls", "--cache-dir=cache", "--language=en"]


@pytest.mark.parametrize(
    ("model_type", "family"),
    [("csm", "csm"), ("whisper", "asr"), ("hubert", "asr"), ("llama", "codec_lm"), ("mamba", "codec_lm")],
)
def test_the_config_picks_the_family(model_type, family, tmp_path):
    (tmp_path / "config.json").write_text(f'{{"model_type": "{model_type}"}}')
    assert choose_family("speech", str(tmp_path)).name == family
    assert choose_family("speech").name == "csm"


def test_a_model_that_no_family_serves_is_named(corpus, tmp_path):
    assert "is a mimi checkpoint. Speech trains CSM, Whisper" in refusal("build", *corpus, "--processor=kyutai/mimi")
    BertConfig().save_pretrained("bert")
    assert "is a bert checkpoint" in refusal("train", *corpus, "--model=bert")


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("whisper", ["&lt;|transcribe|&gt;", " first words", "log-mel"]),
        ("ctc", ["FIRST WORDS"]),
        ("llama", ["[0]first words", "audio × 56", "These codes, decoded"]),
        ("--family=asr", ["stand-in", " first words"]),
        ("--family=codec_lm", ["stand-in", "audio × 56"]),
    ],
)
def test_the_preview_shows_the_text_plays_the_sound_and_finds_silence(source, shown, corpus, tmp_path):
    if source in MODELS:
        MODELS[source](tmp_path / source)
    summary = run_json("preview", *corpus, f"--processor={source}" if source in MODELS else source)
    assert [(each["code"], each["count"]) for each in summary["warnings"]] == [("silent_audio", 1)]
    page = (tmp_path / "preview.html").read_text()
    assert [words for words in shown if words not in page] == [] and page.count("data:audio/mpeg") == 3


@pytest.mark.parametrize("model", MODELS)
def test_the_code_on_a_pushed_card_trains(model, corpus, hub, tmp_path):
    MODELS[model](tmp_path / model)
    run("push", *corpus, "me/calls", f"--processor={model}")
    code = re.search(r"```python\n(.*?)```", parse_card(hub.files("me/calls")["README.md"].decode()).text, re.DOTALL)[1]
    variables = {}
    exec(re.sub(r"MODEL = .*", f"MODEL = {model!r}", code), variables)
    batch = variables["collator"](list(variables["data"]["train"]))
    assert len(batch["labels"]) == 3 and variables["model"](**batch).loss.isfinite()
