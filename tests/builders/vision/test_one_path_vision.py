"""A build, a stream, `process` and a collator make the same rows of the same table."""

import base64
import random

import pytest
from datasets import ClassLabel, Dataset, Image, List

from polycorpus import CorpusError, DataCollatorForVisionChat, VisionChatProcessor, process
from support.one_path import assert_one_path
from support.vision import record, stock_processor
from support.vision_corpora import gist, numbered_picture

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


def embedded(seed):
    return {"bytes": numbered_picture(seed), "path": None}


def said(role, text, thought=None):
    return {"role": role, "content": text, "reasoning_content": thought}


RECORDS = {
    "llava": lambda n: record(embedded(n), f"<image>\nQ{n}", f"A{n}"),
    "captions": lambda n: {"image": embedded(n), "captions": [f"C{n}", f"D{n}"][: 1 + n % 2]},
    "vqa": lambda n: {"image": embedded(n), "question": f"Q{n}", "answers": ["a", f"b{n}", f"b{n}"]},
    "choices": lambda n: {"image": embedded(n), "question": f"Q{n}", "choices": ["x", "y"], "answer": "AB"[n % 2]},
    "cauldron": lambda n: {
        "images": [embedded(n), embedded(9 + n // 2)],
        "texts": [{"user": f"Q{n}", "assistant": "A"}],
    },
    "pairs": lambda n: {"images": [embedded(n)], "prompt": f"Q{n}", "chosen": "Good.", "rejected": f"Bad {n}."},
    "reasoning": lambda n: {
        "images": [embedded(n)] if n % 3 else [],
        "messages": [said("user", f"Q{n}"), said("assistant", "A", "Hm." if n == 4 else None)],
    },
}
OPTIONS = [
    {"where": {"id": ["r1", "r2", "r4"]}},
    {"exclude": ["r0", "r3"]},
    {"validation_fraction": 0.5},
    {"min_image_size": 20, "caption_prompt": "Say it."},
    {"answers": "all", "all_columns": True},
    {"limit": 3},
    {"transform": lambda row: None if row["id"] == "r2" else row | {"system": "Be brief."}},
]


@pytest.fixture(scope="module")
def processor():
    return VisionChatProcessor.wrap(stock_processor("llava"))


def table_of(name):
    table = Dataset.from_list([RECORDS[name](n) | {"id": f"r{n}"} for n in range(10)])
    if "image" in table.column_names:
        return table.cast_column("image", Image())
    return table.cast_column("images", List(Image()))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(14))
def test_every_path_gives_the_same_rows(load, tmp_path, processor, seed):
    draw = random.Random(seed)
    name = list(RECORDS)[seed % len(RECORDS)]
    first, second = draw.sample(OPTIONS, 2)
    chosen = None if name == "reasoning" else draw.choice([None, processor])  # LLaVA's template has no reasoning
    built = assert_one_path(load, tmp_path, "vision", table_of(name), chosen, **first | second)
    assert built["train"].num_rows


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llava", "captions", "vqa", "choices", "cauldron", "pairs"])
def test_a_collator_gives_the_same_batch_for_plain_rows(load, tmp_path, processor, name):
    assert_one_path(load, tmp_path, "vision", table_of(name), processor, DataCollatorForVisionChat(processor))


def test_a_class_label_is_answered_by_its_name():
    table = Dataset.from_dict({"image": [embedded(1)], "question": ["Q"], "answer": [1]}).cast_column("image", Image())
    table = table.cast_column("answer", ClassLabel(names=["no", "yes"]))
    assert [gist(row) for row in process(table, kind="vision")] == [(1, "Q", "yes")]


def test_a_stream_finds_a_picture_that_a_distant_row_lends():
    pictures = [base64.b64encode(numbered_picture(seed)).decode() for seed in (1, 2)]
    cells = ["102", *[pictures[0]] * 101, pictures[1]]
    table = Dataset.from_list([{"index": n, "image": cell, "caption": f"C{n}"} for n, cell in enumerate(cells)])
    assert gist(next(iter(process(table.to_iterable_dataset(), kind="vision"))))[::2] == (2, "C0")


@pytest.mark.parametrize("pairs_first", [True, False])
def test_a_stream_stops_where_pairs_and_other_records_meet(load, tmp_path, monkeypatch, pairs_first):
    monkeypatch.setattr("polycorpus.builders.vision.vision.FIRST_RECORDS", 1)
    lines = ['{"prompt": "Q", "completion": "A"}', '{"prompt": "Q", "chosen": "B", "rejected": "C"}']
    (tmp_path / "data.jsonl").write_text("\n".join(reversed(lines) if pairs_first else lines))
    with pytest.raises(CorpusError, match=r"data.jsonl:2 has .*keep_rejected=False"):
        list(load("vision", tmp_path, streaming=True)["train"])
    assert len(list(load("vision", tmp_path, streaming=True, keep_rejected=False)["train"])) == 2
