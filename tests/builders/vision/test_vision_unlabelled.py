"""`unlabelled=True`: rows to predict from, with every answer that scoring needs. The data is synthetic."""

import datasets
import pytest

from polycorpus import VisionChatProcessor, process, report
from polycorpus.errors import OptionError
from support.vision import stock_processor
from support.vision_corpora import gist, write_files

pytestmark = pytest.mark.filterwarnings("error::polycorpus.errors.CorpusWarning")
PROMPT = "Describe this image."


def scored(rows):
    return [(gist(row), row["references"], row["choices"]) for row in rows]


def test_records_with_and_without_answers(load, tmp_path):
    asked = {"image": "1.png", "question": "Which?"}
    records = [
        asked,
        asked | {"answers": ["two", "2", "Two"]},
        asked | {"answers": [{"answer": "a"}, {"answer": "b"}], "multiple_choice_answer": "b"},
        asked | {"choices": ["cat", "dog"], "answer": 1},
        asked | {"choices": ["hen", "cow"], "answer": "?"},
        asked | {"chosen": "Good.", "rejected": "Bad."},
        {"image": "1.png", "conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": ""}]},
        {"image": "1.png", "caption": "One."},
        {"image": "2.png", "captions": ["Two.", "Both."]},
        {"image": "1.png", "caption": "Single."},
        {"image": "3.png"},
    ]
    write_files(tmp_path, {"1.png": 1, "2.png": 2, "3.png": 3, "data.jsonl": records})
    rows = load("vision", tmp_path, unlabelled=True, split="train")
    assert scored(rows) == [
        ((1, "Which?"), [], []),
        ((1, "Which?", "two"), ["two", "2", "Two"], []),
        ((1, "Which?", "b"), ["a", "b"], []),
        ((1, "Which?\nA. cat\nB. dog", "B. dog"), ["B. dog"], ["A. cat", "B. dog"]),
        ((1, "Which?\nA. hen\nB. cow"), [], ["A. hen", "B. cow"]),
        ((1, "Which?", "Good."), ["Good."], []),
        ((1, "Why?"), [], []),
        ((1, PROMPT, "One."), ["One.", "Single."], []),
        ((2, PROMPT, "Two."), ["Two.", "Both."], []),
        ((3, PROMPT), [], []),
    ]
    assert not report(rows).skipped
    assert scored(load("vision", tmp_path, unlabelled=True, split="train", streaming=True)) == scored(rows)
    assert scored(process(rows, kind="vision", unlabelled=True)) == scored(rows)


@pytest.mark.parametrize(
    ("files", "prompt"),
    [
        ({}, PROMPT),
        ({"data.csv": "image,prompt\n1.png,Why?"}, "Why?"),
        ({"q.json": {"questions": [{"question_id": 7, "image_id": 1, "question": "Why?"}]}}, "Why?"),
        ({"image_info_x2014.json": {"images": [{"id": 1, "file_name": "1.png"}]}}, PROMPT),
    ],
)
def test_layouts_without_any_answer(load, tmp_path, files, prompt):
    write_files(tmp_path, {"1.png": 1, **files})
    assert scored(load("vision", tmp_path, unlabelled=True, split="train")) == [((1, prompt), [], [])]


def test_a_processor_is_refused(tmp_path):
    rows = datasets.Dataset.from_list([{"question": "Why?"}])
    with pytest.raises(OptionError, match="leave out processor"):
        process(rows, VisionChatProcessor.wrap(stock_processor("idefics3")), unlabelled=True)
