"""The manual's examples run, on tiny synthetic stand-ins for the folders and models that they name."""

import re
from importlib import import_module
from pathlib import Path

import datasets
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".cache")
    stage = page.stem.replace("-", "_").lower()
    has_own = (ROOT / f"tests/support/{stage}.py").exists() and hasattr(import_module(f"support.{stage}"), "stage_docs")
    import_module(f"support.{stage if has_own else 'speech'}").stage_docs(tmp_path)
    variables = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), variables)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_imports_polycorpus_before_it_names_a_builder(page):
    """The examples run here after that import, so they cannot show that it is missing."""
    before, named, _ = "\n".join(examples(page)).partition('"./builders/')
    assert not named or re.search(r"^(import|from) polycorpus\b", before, re.MULTILINE)
