"""Which rows `polycorpus evaluate` scores, and how it groups them. Synthetic data; tiny models of random weights."""

import json
import sys
from pathlib import Path

import pytest
import transformers

from polycorpus.scripts.demos.dna import prepare, tiny_causal_lm
from polycorpus.scripts.demos.vision import save_tiny_llava
from support.command_line import refusal, run, run_json
from support.dna import random_bases
from support.vision import write_picture

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

# A stand-in for GPN's package: convolutions that take no attention mask, in classes that transformers lacks.
GPN_MODEL = """
import torch, transformers
from transformers.modeling_outputs import MaskedLMOutput


class ConvNetConfig(transformers.PreTrainedConfig):
    model_type = "ConvNet"


class ConvNetForMaskedLM(transformers.PreTrainedModel):
    config_class = ConvNetConfig

    def __init__(self, config):
        super().__init__(config)
        self.convolution = torch.nn.Conv1d(7, 8, 3, padding=1)
        self.mix, self.head = torch.nn.Linear(8, 8), torch.nn.Linear(8, 7)
        self.post_init()

    def forward(self, input_ids, labels=None, **others):
        states = self.convolution(torch.nn.functional.one_hot(input_ids, 7).float().mT).mT
        logits = self.head(self.mix(states))
        loss = None if labels is None else torch.nn.functional.cross_entropy(logits.mT, labels)
        return MaskedLMOutput(loss=loss, logits=logits)


transformers.AutoConfig.register("ConvNet", ConvNetConfig)
transformers.AutoModelForMaskedLM.register(ConvNetConfig, ConvNetForMaskedLM)
"""


@pytest.mark.parametrize("streaming", [[], ["--streaming"]])
def test_a_test_set_without_answers_gives_way_and_a_source_column_makes_the_groups(streaming, tmp_path):
    save_tiny_llava(tmp_path / "model")
    for number, split in enumerate(["train", "validation", "test"]):
        answer = {} if split == "test" else {"answer": "a dog"}
        records = [{"image": f"{row}.png", "question": "What?", "Topic": "aab"[row], **answer} for row in range(3)]
        for row in range(3):
            write_picture(tmp_path / f"photos/{split}/{row}.png", 3 * number + row)
        (tmp_path / f"photos/{split}/questions.json").write_text(json.dumps(records))
    flags = [f"--model={tmp_path}/model", f"--cache-dir={tmp_path}/cache", "--max-new-tokens=2", *streaming]
    found = run_json("evaluate", "vision", tmp_path / "photos", *flags, "--group-by=topic", "--metrics=anls,chrf")
    assert found["splits"] == ["validation"] and list(found["metrics"]) == ["anls", "chrf"]
    assert {name: group["rows"] for name, group in found["groups"].items()} == {"a": 2, "b": 1}


def test_variants_have_the_figures_that_the_recipe_reports(tmp_path):
    flags = prepare(tmp_path)
    cache = f"--cache-dir={tmp_path}/cache"
    reported = run_json("train", "dna", *flags, "--max-steps=1", f"--output-dir={tmp_path}/out", cache)["metrics"]
    given = dict(zip(flags[1::2], flags[2::2], strict=True))
    shared = [f"{name}={given[name]}" for name in ("--genome", "--label-column", "--variant-sign") if name in given]
    found = run_json("evaluate", "variants", given["--variants"], *shared, f"--model={tmp_path}/out", cache)
    assert found["metrics"] == pytest.approx({name: reported[f"eval_variants_{name}"] for name in ("auprc", "auroc")})


@pytest.mark.parametrize("lora", [[], ["--lora-rank=2", "--lora-target-modules=mix"]])
def test_a_gpn_checkpoint_is_scored_as_its_run_scored_it(lora, tmp_path, monkeypatch):
    def forget_the_package():
        for mapping in (transformers.CONFIG_MAPPING, transformers.MODEL_FOR_MASKED_LM_MAPPING):
            monkeypatch.setattr(mapping, "_extra_content", {})
        for name in ("gpn", "gpn.model"):
            sys.modules.pop(name, None)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("gpn").mkdir()
    Path("gpn/__init__.py").touch()
    Path("gpn/model.py").write_text(GPN_MODEL)
    flags = prepare(tmp_path)
    given = dict(zip(flags[1::2], flags[2::2], strict=True))
    shared = [f"{name}={given[name]}" for name in ("--genome", "--label-column", "--variant-sign") if name in given]
    forget_the_package()
    try:
        from gpn.model import ConvNetConfig, ConvNetForMaskedLM

        ConvNetForMaskedLM(ConvNetConfig(vocab_size=7)).save_pretrained("base")
        train = ["train", "dna", *flags, "--model=base", "--max-steps=1", "--output-dir=out", "--cache-dir=cache"]
        reported = run_json(*train, *lora)["metrics"]
        forget_the_package()
        found = run_json("evaluate", "variants", given["--variants"], *shared, "--model=out", "--cache-dir=cache")
    finally:
        forget_the_package()
    assert found["metrics"] == pytest.approx({name: reported[f"eval_variants_{name}"] for name in ("auprc", "auroc")})


def test_each_model_is_read_as_in_its_own_run_and_the_users_files_stay(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    tiny_causal_lm().save_pretrained("base")
    rows = "".join(f"{random_bases(30, seed)},{seed % 5 / 4},{seed % 3 / 2}\n" for seed in range(12))
    for name, header in (("a.csv", "level,other"), ("b.csv", "level,label"), ("c.csv", "label,other")):
        Path(name).write_text(f"sequence,{header}\n{rows}")
    train = ["train", "dna", "a.csv", "--model=base", "--objective=regression", "--label-column=level", "--max-steps=1"]
    run(*train, "--output-dir=short", "--max-length=8", "--cache-dir=cache")
    run(*train, "--output-dir=whole", "--lora-rank=2", "--cache-dir=cache")
    evaluate = ["evaluate", "dna", "--cache-dir=cache", "--metrics=mse"]
    caplog.clear()
    monkeypatch.setattr(transformers.logging.get_logger(), "propagate", True)
    alone = run_json(*evaluate, "a.csv", "--model=whole")["metrics"]
    assert "MISSING" not in caplog.text  # the adapter holds the head
    assert run_json(*evaluate, "a.csv", "--model=short", "--baseline=whole")["baseline"]["metrics"] == alone
    cut = run_json(*evaluate, "a.csv", "--model=short", "--baseline=whole", "--max-length=8")
    assert cut["baseline"]["metrics"] != alone
    for table in ("b.csv", "c.csv"):  # the second time, each file replaces the first's
        assert run_json(*evaluate, table, "--model=whole", "--out=p.jsonl", "--html=p.html")["metrics"] == alone
    for flag, name in (("--out", "mine.jsonl"), ("--html", "mine.html")):
        Path(name).write_text('{"id": "mine"}')
        assert f"{name} exists" in refusal(*evaluate, "a.csv", "--model=whole", flag, name)
        assert Path(name).read_text() == '{"id": "mine"}'
    run(*evaluate, "a.csv", "--model=whole", "--out=mine.jsonl", "--overwrite")
    assert len(Path("mine.jsonl").read_text().splitlines()) == 12


def test_targets_that_contradict_the_models_names_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = tiny_causal_lm().config
    config.update({"id2label": {0: "liver", 1: "brain"}, "problem_type": "regression"})
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained("model")
    Path("a.csv").write_text("sequence,brain,heart\nACGT,0.5,0.25\n")
    flags = ["--model=model", "--label-column=brain,heart", "--cache-dir=cache"]
    assert "the model predicts liver, brain" in refusal("evaluate", "dna", "a.csv", *flags)


def test_another_seed_scores_the_rows_that_the_run_held_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_causal_lm().save_pretrained("base")
    Path("a.csv").write_text("sequence,label\n" + "".join(f"{random_bases(30, n)},{n / 40}\n" for n in range(40)))
    train = ["train", "dna", "a.csv", "--model=base", "--objective=regression", "--max-steps=1", "--output-dir=out"]
    run(*train, "--validation-fraction=0.25", "--cache-dir=cache")
    evaluate = ["evaluate", "dna", "a.csv", "--model=out", "--cache-dir=cache", "--metrics=mse"]
    assert "trained on" not in run(*evaluate, "--seed=3", "--out=p.jsonl")
    scored, held_out = (Path(name).read_text().splitlines() for name in ("p.jsonl", "out/predictions_validation.jsonl"))
    assert [json.loads(line)["id"] for line in scored] == [json.loads(line)["id"] for line in held_out]
    assert "may have been trained on these rows" in run(*evaluate, "--validation-fraction=0.5")
