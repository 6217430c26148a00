"""`polycorpus preview`, on synthetic corpora."""

import dataclasses
import json
import subprocess
import sys

import pytest

from polycorpus.families.base import resolve
from polycorpus.registry import KINDS, choose_family
from polycorpus.scripts.cli import main
from polycorpus.scripts.demos.music import tiny_acestep
from polycorpus.scripts.demos.speech import save_tiny_csm
from support import music, speech
from support.preview import Page, audio_of, write_corpus

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


@pytest.fixture
def preview(tmp_path, capsys):
    def run(kind, *flags):
        places = ["--out", tmp_path / "page.html", "--cache-dir", tmp_path / "cache"]
        main([str(each) for each in ("preview", kind, tmp_path / "corpus", *places, *flags)])
        return capsys.readouterr().out, (tmp_path / "page.html").read_text(encoding="utf-8")

    return run


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_needs_only_a_path(kind, preview, tmp_path):
    options = write_corpus(kind, tmp_path / "corpus")
    printed, html = preview(kind, "--json", *(f"--{name}={value}" for name, value in options.items()))
    summary = json.loads(printed)
    assert (summary["kind"], summary["out"], summary["warnings"]) == (kind, str(tmp_path / "page.html"), [])
    assert (summary["splits"]["train"]["rows"], len(summary["skips"]), len(Page(html).cards)) == (4, 1, 4)
    assert ("stand-in processor" in html) == (kind in ("speech", "vision"))


def test_flags_reach_the_collator(preview, tmp_path):
    write_corpus("dna", tmp_path / "corpus")
    flags = "--window-size 100 --objective clm --max-length 75 --no-reverse-complement --padding-free --batch-size 2"
    printed, html = preview("dna", *flags.split())
    assert "25.0% of the tokens truncated" in printed and printed.endswith(f"Wrote {tmp_path / 'page.html'}\n")
    assert "reverse_complement=False" in html and "input_ids [1, 150]" in html


@pytest.mark.slow
def test_a_checkpoint_is_the_processor(preview, tmp_path):
    speech.write_corpus(tmp_path / "corpus", 2)
    save_tiny_csm(tmp_path / "model")
    _, html = preview("speech", "--processor", tmp_path / "model", "--max-length", 64)
    assert "stand-in" not in html and "These codes, decoded" in html
    assert [audio_of(card).duration for card in Page(html).cards] == pytest.approx([0.16] * 2, abs=0.03)


@pytest.mark.slow
def test_songs_through_ace_step_are_shown_as_latents(preview, tmp_path):
    music.write_dataset(tmp_path / "corpus", [{"caption": "white noise"}])
    tiny_acestep().save_pretrained(tmp_path / "model")
    _, html = preview("music", "--processor", tmp_path / "model", "--crop-seconds", 0.2)
    assert "DataCollatorForLatents(crop=5)" in html and "white noise" in html


@pytest.mark.parametrize(("flag", "message"), [("--batch-size=0", "batch_size must"), ("--out=.", "Cannot write")])
def test_errors_are_one_message(flag, message, preview, tmp_path, capsys):
    write_corpus("latents", tmp_path / "corpus")
    with pytest.raises(SystemExit) as stopped:
        preview("latents", flag)
    assert stopped.value.code and message in f"{stopped.value.code}{capsys.readouterr().err}"


@pytest.mark.parametrize("kind", KINDS)
def test_every_option_of_the_collator_is_a_flag(kind, capsys):
    with pytest.raises(SystemExit):
        main(["preview", kind, "--help"])
    fields = [each for each in dataclasses.fields(resolve(choose_family(kind).collator)) if each.name != "model"]
    assert {f"--{field.name.replace('_', '-')}" for field in fields} <= set(capsys.readouterr().out.split())


@pytest.mark.slow
def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "polycorpus.scripts", "preview", "speech", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--amortization-ratio" in done.stdout and "datasets" in imported and not imported & {"torch", "transformers"}
