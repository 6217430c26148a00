"""Nothing that would change a row's meaning is passed over in silence."""

import contextlib
import csv
import errno
import io
import json
import random
import re

import pytest

from polycorpus import CorpusError, report
from polycorpus.builders.corpus import file
from support.vision import record
from support.vision_corpora import gist, with_warnings, write_files

QA = {"question": "Q", "answer": "A"}
DOUBTS = {  # the record, a word of its error, the option that settles it, and then its row
    "unknown media column": ({"foto": "1.png", **QA}, "'foto'", {"columns": {"image": "foto"}}, (1, "Q", "A")),
    "id of a picture": ({"pic": "1", **QA}, '"image_id": "pic"', {"columns": {"image_id": "pic"}}, (1, "Q", "A")),
    "label beside text": (
        {"img": "1.png", "text": "Q", "label": "A"},
        '{"question": "text", "answer": "label"}',
        {"columns": {"question": "text", "answer": "label"}},
        (1, "Q", "A"),
    ),
    "answers beside text": (
        {"image": "1.png", "text": "Q", "answers": ["A"]},
        "'answers' is not read",
        {"columns": {"question": "text"}},
        (1, "Q", "A"),
    ),
    "no question": (
        {"image": "1.png", "text": "Q", "answer": "A"},
        "no question",
        {"columns": {"question": "text"}},
        (1, "Q", "A"),
    ),
    "reasoning": (
        {"image": "1.png", **QA, "reasoning": "R"},
        "reasoning_content",
        {"keep_columns": ["reasoning"]},
        (1, "Q", "A"),
    ),
    "choices by another name": (
        {"image": "1.png", **QA, "candidates": ["x", "y"]},
        '{"choices": "candidates"}',
        {"columns": {"choices": "candidates"}},
        (1, "Q\nA. x\nB. y", "A. x"),
    ),
    **{
        name: ({"image": "1.png", **QA, name: "Words."}, f"{name!r}", {"keep_columns": name}, (1, "Q", "A"))
        for name in ("history", "tools", "video_url")
    },
    "label of 0": (record("1.png", "Q", "A", label=0), "desirable", {"keep_columns": "label"}, (1, "Q", "A")),
    "unlisted choices": (
        record("1.png", "Q", "A", choices=["x", "y"]),
        "not in the prompt",
        {"keep_columns": "choices"},
        (1, "Q", "A"),
    ),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_an_unclear_record_stops_until_its_option_is_given(load, tmp_path, name):
    given, word, cure, expected = DOUBTS[name]
    write_files(tmp_path, {"1.png": 1, "data.json": [given]})
    with pytest.raises(CorpusError, match=re.escape(word)):
        load("vision", tmp_path)
    data, warned = with_warnings(load, tmp_path, **cure)
    assert (gist(data["train"][0]), warned) == (expected, [])


@pytest.mark.parametrize(
    "question", ["<image 1> Q", "<|image_1|> Q", "<ImageHere>", [{"type": "text", "text": "<image>"}]]
)
def test_a_tag_without_media(load, tmp_path, question):
    with pytest.raises(CorpusError, match="1 of 1 records.*a tag for media"):
        load("vision", write_files(tmp_path, {"data.json": [record(None, question)]}))


def test_a_blank_question_is_skipped(load, tmp_path):
    table = "image,question,A,B,answer\n1.png,,x,y,B\n1.png,Q,x,y,A"
    data, _ = with_warnings(load, write_files(tmp_path, {"1.png": 1, "a.csv": table}))
    assert [gist(row) for row in data["train"]] == [(1, "Q\nA. x\nB. y", "A. x")]
    assert report(data).reasons == {"an answer whose question is blank": 1}


def test_a_harmless_column_is_listed_and_raises_no_warning(load, tmp_path):
    rows = [record("1.png", caption="Unread.", label=3, model="x"), record(None, "Two and two?", "1", id="none")]
    data, warned = with_warnings(load, write_files(tmp_path, {"1.png": 1, "README.txt": "Hello.", "data.json": rows}))
    assert (warned, set(report(data).unused)) == ([], {"caption", "label", "model", "README.txt"})


def test_the_same_record_in_two_manifests_is_kept_once(load, tmp_path):
    rows = [{"image": "1.png", **QA}] * 2
    files = {"1.png": 1, "a.json": rows, "b.csv": "image,question,answer\n./1.png,Q,A\n1.png,Q,B\n"}
    data, _ = with_warnings(load, write_files(tmp_path, files))
    assert ([gist(row)[-1] for row in data["train"]], report(data).reasons) == (["A", "A", "B"], {"duplicate": 1})


@pytest.mark.parametrize(
    "marked",
    [
        {"prompt": "Q", "completion": "BAD", "label": False},
        {"prompt": "Q", "completion": "BAD", "label": 0},
        record(None, "Q", "BAD", label="False"),
        record(None, "Q", "BAD", kto_tag=False),
        record(None, "Q", "BAD", weight=0),
        {"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "BAD", "weight": 0}]},
        {"texts": [{"user": "Q", "assistant": "BAD", "loss": False}]},
    ],
)
def test_an_undesirable_answer_makes_no_row(load, tmp_path, marked):
    write_files(tmp_path, {"data.jsonl": [marked, record(None, "Q", "A", label=True)]})
    data, _ = with_warnings(load, tmp_path, on_error="raise")
    assert ([*map(gist, data["train"])], report(data).reasons) == ([("Q", "A")], {"marked as not to be learned": 1})


def test_questions_without_answers_are_told_what_they_lack(load, tmp_path):
    with pytest.raises(CorpusError, match='columns={"answer": "its name"}'):
        load("vision", write_files(tmp_path, {"1.png": 1, "data.csv": "image,question,gold\n1.png,Q,A\n"}))


@pytest.mark.parametrize("failing", ["1.json", "1.txt", "1.png", "coco.json"])
def test_a_passing_failure_leaves_no_lasting_result(load, tmp_path, monkeypatch, failing):
    coco = {"images": [{"id": 2, "file_name": "2.png"}], "annotations": [{"image_id": 2, "caption": "B"}]}
    write_files(tmp_path, {"1.png": 1, "1.json": {"score": 1}, "1.txt": "A", "2.png": 2, "coco.json": coco})
    sound = file.open_stored
    for spared in range(6):
        opened = []

        def flaky(location, storage, opened=opened, spared=spared):
            opened += [location] * location.endswith(failing)
            if location.endswith(failing) and len(opened) == spared + 1:
                raise OSError(errno.EIO, "Input/output error")
            return sound(location, storage)

        with monkeypatch.context() as patch, contextlib.suppress(CorpusError):
            patch.setattr(file, "open_stored", flaky)
            with_warnings(load, tmp_path, seed=spared)
        assert [gist(row)[-1] for row in with_warnings(load, tmp_path, seed=spared)[0]["train"]] == ["B", "A"]


SOUND = [
    lambda n: record(f"pics/{n}.png", f"<image>Q{n}", f"A{n}", system="Be brief."),
    lambda n: {"image": f"pics/{n}.png", "question": f"Q{n}", "answer": f"A{n}"},
    lambda n: {"file_name": f"pics/{n}.png", "caption": f"C{n}"},
    lambda n: {"image_id": n, "question": f"Q{n}", "choices": ["x", "y"], "answer": n % 2},
    lambda n: {"images": [f"pics/{n}.png"], "query": f"Q{n}", "response": f"A{n}", "history": [["Hi", "Ho"]]},
]
NAMES = [
    "notes",
    "label",
    "text",
    "answers",
    "prompt",
    "options",
    "image_2",
    "photo",
    "weight",
    "output",
    "video",
    "hint",
]


def as_csv(rows):
    with io.StringIO() as text:
        writer = csv.DictWriter(text, rows[0])
        writer.writeheader()
        writer.writerows(
            {key: cell if isinstance(cell, str) else json.dumps(cell) for key, cell in row.items()} for row in rows
        )
        return text.getvalue()


@pytest.mark.parametrize("seed", range(40))
def test_a_changed_corpus_gives_the_same_rows_or_says_why_not(load, tmp_path, seed):
    draw = random.Random(seed)
    rows, name = [SOUND[seed % len(SOUND)](n) for n in range(3)], draw.choice(["data.json", "data.jsonl", "data.csv"])

    def corpus(folder, rows, files):
        return write_files(tmp_path / folder, files | {name: as_csv(rows) if name.endswith("csv") else rows})

    files = {f"pics/{n}.png": n for n in range(3)}
    sound, warned = with_warnings(load, corpus("sound", rows, files))
    assert not warned and not report(sound).unused and len(sound["train"]) == 3
    old, new = draw.choice(list(rows[0])), draw.choice([each for each in NAMES if each not in rows[0]])
    change = draw.choice(["rename", "rename", "add", "add", "reorder", "move", "new file"])
    if change == "rename":
        rows = [{new if key == old else key: cell for key, cell in row.items()} for row in rows]
    elif change == "add":
        added = draw.choice(["word", 0, 1, False, "pics/0.png", ["a", "b"]])
        rows = [row | {new: added} for row in rows]
    elif change == "reorder":
        order = draw.sample(list(rows[0]), len(rows[0]))
        rows = [{key: row[key] for key in order} for row in rows]
    elif change == "move":
        files[draw.choice(["pics/9.png", "other/0.png"])] = files.pop("pics/0.png")
    else:
        files |= draw.choice(
            [{"other/1.png": 7}, {"README.txt": "Hi"}, {"config.json": {"a": 1}}, {"x.csv": "a,b\n1,2"}]
        )
    try:
        data, warned = with_warnings(load, corpus("changed", rows, files))
    except CorpusError:
        assert change != "reorder"
        return
    found, expected = ([gist(row) for rows in each.values() for row in rows] for each in (data, sound))
    is_listed = change in ("rename", "add") and not report(data).unused.keys().isdisjoint(rows[0])
    is_meant = (change, new) == ("add", "hint") or new == "prompt"  # the manual gives these names a meaning
    assert found == expected or warned or is_listed or is_meant
