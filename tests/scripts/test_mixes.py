"""The commands on several paths. The data is synthetic and the weights are random."""

from collections import Counter
from pathlib import Path

import datasets
import pytest

from polycorpus import DataCollatorForMidi, MidiProcessor
from polycorpus.scripts.demos.midi import save_tiny_llama
from support import speech
from support.command_line import refusal, run, run_json
from support.midi import song, write

MIX = ("books", "talks", "--weights", "1,1", "--cache-dir", "cache")


@pytest.fixture(autouse=True)
def _corpora(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    speech.write_corpus(tmp_path / "books", 6)
    speech.write_corpus(tmp_path / "talks", 2)


def test_a_build_shows_the_repeats_and_exports_them():
    speech.save_tiny_csm(Path("model"))
    assert "talks: 2 train rows x 3, 50.0% of the rows" in run(
        "build", "speech", *MIX, "--processor=model", "--out=out"
    )
    rows = datasets.load_dataset("out", split="train", cache_dir="cache")
    voices = Counter((row["corpus"], row["messages"][0]["role"]) for row in rows)
    assert voices == {("books", "speaker_0"): 6, ("talks", "speaker_1"): 6}


def test_push_takes_the_last_word_for_the_repository(hub):
    summary = run_json("push", "speech", *MIX[:2], "me/both", *MIX[2:])
    assert summary["repo"] == "me/both" and summary["mix"]["corpora"]["talks"]["repeats"] == 3


def test_a_preview_shows_the_mix():
    run("preview", "speech", *MIX)
    assert "talks/" in Path("preview.html").read_text()


@pytest.mark.parametrize("streaming", [[], ["--streaming"]])
def test_training_ends_with_a_loss_for_each_corpus(streaming):
    write(Path("reels"), {f"{seed}.mid": song(seed, bars=2) for seed in range(12)})
    write(Path("jigs"), {f"{seed}.mid": song(seed, bars=2) for seed in range(20, 28)})
    save_tiny_llama(Path("model"))
    flags = "--model=model --output-dir=out --cache-dir=cache --max-steps=1 --max-length=128 --sample-tokens=0"
    flags += " --weights=1,2 --mix-by=tokens --validation-fraction=0.4 --per-device-eval-batch-size=1"
    metrics = run_json("train", "midi", "reels", "jigs", *flags.split(), *streaming)["metrics"]
    low, high = sorted(metrics[f"eval_{name}_loss"] for name in ("reels", "jigs"))
    assert low < metrics["eval_loss"] < high
    if not streaming:
        again = run_json("train", "--config", "out/run.yaml", "--output-dir=again")
        assert again["metrics"]["eval_jigs_loss"] == metrics["eval_jigs_loss"]


def test_flags_that_do_not_fit_the_paths_are_refused():
    assert "each of the 2 PATHs" in refusal("build", "speech", "books", "talks", "--weights", "1")
    assert "two PATHs or more" in refusal("build", "speech", "books", "--weights", "1")
    assert "given twice" in refusal("build", "speech", "books", "books/")
    assert "apart from the corpus" in refusal("build", "speech", *MIX, "--out", "talks")


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [[], ["--streaming"]])
def test_conditions_come_from_all_the_paths(streaming, monkeypatch):
    for first, composer in ((0, "Liszt"), (10, "Bach")):
        write(Path(composer), {f"{number}.mid": song(first + number, bars=2) for number in range(2)})
        Path(composer, "metadata.csv").write_text(f"file_name,composer\n0.mid,{composer}\n1.mid,{composer}\n")
    seen, collate = set(), DataCollatorForMidi.collate

    def noting(self, rows, draws):
        seen.update((row["composer"], int(row["input_ids"][0])) for row in rows)
        return collate(self, rows, draws)

    monkeypatch.setattr(DataCollatorForMidi, "collate", noting)
    save_tiny_llama(Path("model"))
    flags = "--model=model --output-dir=out --cache-dir=cache --max-steps=2 --sample-tokens=0 --no-check"
    run("train", "midi", "Liszt", "Bach", "--condition-on=composer", *flags.split(), *streaming)
    saved = MidiProcessor.from_pretrained("out")
    assert seen == {(name, saved.prompt({"composer": name})["input_ids"][0, 0].item()) for name in ("Liszt", "Bach")}
