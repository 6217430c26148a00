"""What a run does to a folder that is not empty, tried on the MIDI recipe with a tiny model."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
import yaml

import polycorpus
from polycorpus import CorpusError
from polycorpus.recipes.running.output_folder import MANIFEST_NAME
from polycorpus.scripts.demos.midi import save_tiny_llama
from support.command_line import refusal, run_json
from support.midi import song, write

pytestmark = pytest.mark.filterwarnings("ignore")

TRAIN = ["train", "midi", "tunes", "--model=model", "--output-dir=out", "--cache-dir=cache", "--max-length=32"]
TRAIN += ["--max-steps=2", "--logging-steps=1", "--learning-rate=0.01", "--sample-tokens=0", "--no-check"]
OVERWRITE = "--overwrite-output-dir"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "tunes", {f"{seed}.mid": song(seed, bars=4) for seed in range(8)})
    save_tiny_llama(tmp_path / "model")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def logits(folder):
    return polycorpus.load_model(folder)(torch.arange(16)[None]).logits.detach()


@pytest.mark.parametrize("held", ["another run", "a model", "the starting model"])
def test_a_folder_in_use_is_refused_before_the_build(held):
    if held == "another run":
        run_json(*TRAIN, "--cache-dir=other")
    else:
        shutil.copytree("model", "out")
    before = contents("out")
    message = refusal(*TRAIN, *["--model=out"] * (held == "the starting model"))
    assert f"holds {held}" in message and OVERWRITE in message
    assert contents("out") == before and not Path("cache").exists()


@pytest.mark.slow
@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(("old", "new"), [(2, 0), (0, 2)])
def test_overwriting_leaves_what_a_new_folder_gets_and_the_users_files(old, new, has_manifest):
    mine = {"README.md": b"My notes.", "corpus/a.mid": song(0), "sample.txt": b"mine", "weights.bin": b"mine"}
    write(Path("out"), mine)
    more = ["--validation-fraction=0.3", "--save-steps=1", "--max-steps=3", "--sample-tokens=4"]
    run_json(*TRAIN, f"--lora-rank={old}", *more)
    if has_manifest:  # without one, as release 0.2 left a run, its files are told by their names
        mine |= {"my_results.json": b"{}", "scores_mine.tsv": b"", "checkpoint-3/why.txt": b"the best"}
        write(Path("out"), mine)
    else:
        Path("out", MANIFEST_NAME).unlink()
    run_json(*TRAIN, f"--lora-rank={new}", OVERWRITE)
    run_json(*TRAIN, f"--lora-rank={new}", "--output-dir=fresh")
    found = contents("out")
    assert found.keys() == contents("fresh").keys() | mine.keys() and mine.items() <= found.items()
    assert torch.equal(logits("out"), logits("fresh"))
    assert "overwrite_output_dir" not in yaml.safe_load(found["run.yaml"])


def test_a_users_file_with_one_of_our_names_is_kept():
    write(Path("out"), {"run.yaml": b"my: settings", "sample.mid": b"mine"})
    assert "holds run.yaml, sample.mid" in refusal(*TRAIN)
    run_json(*TRAIN, OVERWRITE, "--sample-tokens=4")
    assert {"run.yaml.orig": b"my: settings", "sample.mid.orig": b"mine"}.items() <= contents("out").items()


def test_a_manifest_cannot_name_files_outside_its_folder(tmp_path):
    write(Path("out"), {MANIFEST_NAME: json.dumps({"../tunes/0.mid": 1, str(tmp_path / "tunes/1.mid"): 1}).encode()})
    run_json(*TRAIN, OVERWRITE)
    assert len(contents("tunes")) == 8


def test_a_run_that_fails_in_its_first_step_destroys_nothing_and_may_be_tried_again(monkeypatch):
    def out_of_memory(*given, **named):
        raise CorpusError("out of memory")

    run_json(*TRAIN)
    before = contents("out")
    with monkeypatch.context() as patch:
        patch.setattr(transformers.Trainer, "training_step", out_of_memory)
        assert "out of memory" in refusal(*TRAIN, OVERWRITE, "--lora-rank=2")
        assert "out of memory" in refusal(*TRAIN, "--output-dir=new")
    assert contents("out") == before and list(contents("new")) == ["run.yaml"]
    run_json(*TRAIN, "--output-dir=new")


@pytest.mark.parametrize("lora", [0, 2])
def test_the_starting_model_is_moved_aside_and_the_run_repeats(lora):
    before = contents("model")
    first = run_json(*TRAIN, "--output-dir=model", OVERWRITE, f"--lora-rank={lora}", "--save-steps=1")
    assert contents("model/starting_model") == before
    assert run_json("train", "--config=model/run.yaml", "--output-dir=again")["losses"] == first["losses"]
    assert torch.equal(logits("model"), logits("again")) and torch.equal(logits("model/checkpoint-2"), logits("again"))
    trained = logits("model")
    run_json(*TRAIN, "--output-dir=model", OVERWRITE, "--learning-rate=0")
    assert contents("model/starting_model") == before
    assert torch.equal(logits("model"), trained) and torch.equal(logits("model/starting_model-2"), trained)


def test_a_checkpoint_that_the_run_starts_from_is_kept():
    run_json(*TRAIN, "--save-steps=1")
    before = contents("out/checkpoint-1")
    run_json(*TRAIN, "--model=out/checkpoint-1", OVERWRITE)
    assert contents("out/starting_model") == before and not Path("out/checkpoint-1").exists()


def test_the_base_of_an_adapter_elsewhere_is_never_overwritten():
    run_json(*TRAIN, "--lora-rank=2")
    assert "holds the base of the adapter" in refusal(*TRAIN, "--model=out", "--output-dir=model", OVERWRITE)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--lora-rank=2", "--streaming", OVERWRITE])
def test_a_run_resumes_in_its_own_folder(flags):
    train = [*TRAIN, "--save-steps=1", *flags.split()]
    run_json(*train)
    unbroken, settings = logits("out"), Path("out/run.yaml").read_text()
    run_json(*train, "--resume-from-checkpoint=out/checkpoint-1")
    assert torch.equal(logits("out"), unbroken) and Path("out/checkpoint-1").exists()
    assert Path("out/run.yaml").read_text() == settings
    run_json(*TRAIN, OVERWRITE, "--save-strategy=no")
    assert not list(Path("out").glob("checkpoint*"))


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [[], ["--streaming"]])
@pytest.mark.parametrize("change", ["a file", "the split", "the validation rows"])
def test_resuming_on_other_data_stops_and_changes_nothing(change, streaming):
    train = [*TRAIN, "--save-steps=1", *streaming]
    if change == "the validation rows" and not streaming:
        write(Path("tunes/validation"), {"a.mid": song(20)})
    run_json(*train)
    before, more = contents("out"), []
    if change == "a file":
        write(Path("tunes"), {"7.mid": song(9, bars=5)})
    elif change == "the split":
        more = ["--validation-fraction=0.3"]
    elif streaming:  # too few to be among the rows that a stream's fingerprint covers
        more = ["--validation-fraction=0.001"]
    else:
        write(Path("tunes/validation"), {"a.mid": song(21)})
    for place in ("out", "elsewhere"):
        resume = ["--resume-from-checkpoint=out/checkpoint-1", f"--output-dir={place}"]
        assert "Cannot resume" in refusal(*train, *resume, *more)
    assert contents("out") == before and not contents("elsewhere")


def test_a_missing_checkpoint_is_refused_before_the_build():
    assert "is no checkpoint" in refusal(*TRAIN, "--resume-from-checkpoint=out/checkpoint-7")
    assert not Path("cache").exists()


@pytest.mark.slow
def test_no_file_holds_the_token():
    run_json(*TRAIN, "--hub-token=hf_made_up", "--save-steps=1", "--lora-rank=2")
    assert [name for name, content in contents("out").items() if b"hf_made_up" in content] == []
