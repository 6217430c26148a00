"""Each builder goes through build, preview, push, load back and collate. The Hub is the loopback stand-in."""

import functools
import json
import re
import subprocess
import sys

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

import polycorpus
from polycorpus.recipes.corpora import load_processor
from polycorpus.registry import KINDS, choose_family
from support.command_line import as_flags, run, run_json, write_corpus
from support.hub import CHILD_PRELUDE
from support.music import assert_same_batch

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

# The kind, --processor ("model" for the tiny checkpoint), and further options.
CASES = [
    ("speech", None, {}),
    ("speech", "model", {}),
    ("vision", None, {"embed_images": False}),
    ("vision", "model", {}),
    ("vision", "model", {"cache_pixels": True}),
    ("midi", None, {}),
    ("midi", "default", {}),
    ("dna", None, {}),
    ("dna", "default", {}),
    ("variants", None, {}),
    ("variants", "default", {}),
    ("regions", None, {}),
    ("regions", "default", {}),
    ("music", None, {}),
    ("music", "default", {}),
    ("music", "model", {}),
    ("latents", None, {}),
]


@pytest.fixture(scope="module")
def corpus_of(tmp_path_factory):
    return functools.cache(lambda kind: write_corpus(kind, tmp_path_factory.mktemp(kind)))


def collator_for(kind, processor):
    return choose_family(kind).make_collator(processor)


def assert_same_batches(rows, collator, built, built_collator):
    assert list(rows) == list(built)
    for split in built:
        torch.manual_seed(0)
        expected = built_collator(list(built[split]))
        torch.manual_seed(0)
        assert_same_batch(collator(list(rows[split])), expected)


def assert_no_local_path(files, base):
    """Parquet is compressed, so its rows are searched too."""

    for name, content in files.items():
        assert str(base).encode() not in content, name
        if name.endswith(".parquet"):
            assert str(base) not in str(pq.read_table(pa.BufferReader(content)).to_pylist()), name


def run_snippet(card, model):
    (snippet,) = re.findall(r"^```python\n(.*?)^```", card, re.DOTALL | re.MULTILINE)
    quick = {"max_steps": 1, "per_device_train_batch_size": 2, "use_cpu": True, "save_strategy": "no"}
    losses = []

    class Trainer(transformers.Trainer):
        def train(self):
            losses.append(super().train().training_loss)

    # transformers replaces its own module as it loads more of itself, so the names are swapped in the snippet.
    snippet = snippet.replace("from transformers import Trainer, TrainingArguments", "")
    given = {"Trainer": Trainer, "TrainingArguments": functools.partial(transformers.TrainingArguments, **quick)}
    exec(re.sub(r"(?m)^MODEL = .*", lambda _: f"MODEL = {str(model)!r}", snippet), given)
    assert 0 < losses[0] < float("inf")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "named", "extra"), CASES, ids=lambda value: str(value or ""))
def test_build_preview_push_load_collate(kind, named, extra, corpus_of, hub, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = corpus_of(kind)
    options = {**corpus.options, **extra, "validation_fraction": 0.2}
    name = str(corpus.model) if named == "model" else named
    words = [kind, corpus.path, *as_flags(options), *(["--processor", name] if name else [])]
    processor = load_processor(kind, name)
    built = datasets.load_dataset(f"./builders/{kind}", data_dir=str(corpus.path), processor=processor, **options)
    processor = processor or load_processor(kind, str(corpus.model) if kind in ("speech", "vision") else "default")
    collator = collator_for(kind, processor)

    summary = run_json("build", *words, "--out", "exported")
    assert {split: sizes["rows"] for split, sizes in summary["splits"].items()} == built.num_rows
    assert summary["skips"] == polycorpus.report(built).reasons
    assert_same_batches(datasets.load_dataset("exported"), collator, built, collator)

    run("preview", *words, "--out", "page.html")
    assert (tmp_path / "page.html").read_text().lower().startswith("<!doctype html")

    assert run_json("push", *words, "me/corpus")["private"] is hub.repos["me/corpus"].private is True
    built.push_to_hub("me/method")
    for repo in ("me/corpus", "me/method"):
        assert_no_local_path(hub.files(repo), tmp_path_factory.getbasetemp())
        theirs = collator
        if name and repo == "me/corpus":
            theirs = collator_for(kind, type(processor).from_pretrained(snapshot_download(repo, repo_type="dataset")))
        for streaming in (False, True):
            rows = datasets.load_dataset(repo, streaming=streaming)
            assert rows["train"].features == built["train"].features
            assert_same_batches(rows, theirs, built, collator)
        card = hub.files(repo)["README.md"].decode().replace("\\`", "`")
        for fact in (
            f"| train | {len(built['train'])} |",
            "| validation_fraction | 0.2 |",
            f"Row format version: {2 if kind == 'music' else 1}",
        ):
            assert fact in card
        assert all(f"| {each} |" in card for each in [*built["train"].features, *summary["skips"]])
    run_snippet(hub.files("me/corpus")["README.md"].decode(), corpus.model)


@pytest.mark.slow
def test_pushed_rows_open_without_polycorpus(corpus_of, hub):
    counts = {}
    for kind in KINDS:
        corpus = corpus_of(kind)
        counts[kind] = run_json("push", kind, corpus.path, f"me/{kind}", *as_flags(corpus.options))["rows"]
    program = f"""
import json, sys
sys.modules["polycorpus"] = sys.modules["torchcodec"] = None
kinds = {list(KINDS)}
print(json.dumps([
    {{kind: len(list(datasets.load_dataset("me/" + kind, split="train", streaming=streaming))) for kind in kinds}}
    for streaming in (False, True)
]))
"""
    done = subprocess.run([sys.executable, "-c", CHILD_PRELUDE + program], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [counts, counts]


@pytest.mark.parametrize(
    ("kind", "column", "feature"),
    [("speech", "audios", datasets.Audio), ("vision", "images", datasets.Image), ("music", "audio", datasets.Audio)],
)
def test_media_is_embedded_and_typed_for_the_viewer(kind, column, feature, corpus_of, hub):
    corpus = corpus_of(kind)
    run("push", kind, corpus.path, "me/media", *(["--embed-images=false"] if kind == "vision" else []))
    rows = datasets.load_dataset("me/media", split="train")
    stored = rows.features[column]
    assert isinstance(getattr(stored, "feature", stored), feature)
    cell = rows.data.column(column)[0].as_py()
    cell = cell[0] if isinstance(cell, list) else cell
    assert cell["bytes"] == (corpus.path / cell["path"]).read_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_a_builder_reads_its_own_pushed_rows(kind, corpus_of, hub, load):
    corpus = corpus_of(kind)
    run("push", kind, corpus.path, "me/plain", *as_flags(corpus.options), "--validation-fraction=0.2")
    processor = load_processor(kind, str(corpus.model) if kind in ("speech", "vision") else "default")
    direct = load(kind, corpus.path, processor=processor, validation_fraction=0.2, **corpus.options)
    again = load(kind, repo_id="me/plain", processor=processor, **corpus.options)
    assert again.num_rows == direct.num_rows
    for split in direct:
        assert list(again[split]["length"]) == list(direct[split]["length"])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "flags"), [("variants", ["--window-size=64"]), ("latents", ["--sample-seconds=1"])])
def test_train_finds_a_recipe_for_the_kinds_that_share_one(kind, flags, corpus_of, tmp_path):
    corpus = corpus_of(kind)
    places = ["--model", corpus.model, "--output-dir", tmp_path / "out", "--cache-dir", tmp_path / "cache"]
    quick = ["--max-steps=2", "--logging-steps=1", "--save-strategy=no", "--use-cpu"]
    result = run_json("train", kind, corpus.path, *as_flags(corpus.options), *flags, *places, *quick)
    assert len(result["losses"]) == 2
    assert (tmp_path / "out" / {"variants": "scores_variants.tsv", "latents": "sample.wav"}[kind]).stat().st_size
