"""Which rows `polycorpus evaluate` scores, and how it groups them. Synthetic data; tiny models of random weights."""

import json

import pytest

from polycorpus.scripts.demos.dna import prepare
from polycorpus.scripts.demos.vision import save_tiny_llava
from support.command_line import run_json
from support.vision import write_picture

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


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
