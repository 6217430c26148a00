"""Each corpus has the keys and file names of the real one, with synthetic pictures and text."""

import json

import pytest

from polycorpus import CorpusError, report
from support.shards import write_shard
from support.vision import record
from support.vision_corpora import gist, numbered_picture, with_warnings, write_files

pytestmark = pytest.mark.filterwarnings("error::polycorpus.errors.CorpusWarning")
DESCRIBE = "Describe this image."
PETS = "Which?\nA. cat\nB. dog"


@pytest.fixture
def gists(load, tmp_path):
    def read(files, **options):
        data = load("vision", write_files(tmp_path, files), **options)
        return (
            {split: [*map(gist, rows)] for split, rows in data.items()}
            if len(data) > 1
            else [*map(gist, data["train"])]
        )

    return read


RECORDS = {
    "ms-swift": (
        {
            "query": "Now?",
            "response": "Blue.",
            "history": [["<image>Then?", "Red."]],
            "images": ["1.png"],
            "system": "Hi.",
        },
        ("Hi.", 1, "Then?", "Red.", "Now?", "Blue."),
    ),
    "ms-swift's ShareGPT": ({"conversation": [{"human": "Q", "assistant": "A"}], "image": "1.png"}, (1, "Q", "A")),
    "alpaca": ({"instruction": "Q", "input": "more", "output": "A", "images": ["1.png"]}, (1, "Q\nmore", "A")),
    "qwen-vl": (
        record(None, "Picture 1: <img>2.png</img>\nPicture 2: <img>1.png</img>\nQ", "<img>stays</img>"),
        ("Picture 1: ", 2, "Picture 2: ", 1, "Q", "<img>stays</img>"),
    ),
    "slake": ({"img_id": 2, "img_name": "1.png", "question": "Q", "answer": "A"}, (1, "Q", "A")),
    "vizwiz": (
        {"image": "1.png", "question": "Q", "answers": [{"answer": each} for each in ("two", "2", "2")]},
        (1, "Q", "2"),
    ),
    "an answer in JSON": (
        {"image": "1.png", "question": "Q", "answer": '{"from": "user"}'},
        (1, "Q", '{"from": "user"}'),
    ),
    "a-okvqa": (
        {
            "image_id": 2,
            "question": "Which?",
            "choices": ["cat", "dog"],
            "correct_choice_idx": 1,
            "direct_answers": ["x"],
        },
        (2, PETS, "B. dog"),
    ),
    "mmmu": (
        {"image_1": "1.png", "image_2": "2.png", "image_3": None, "question": "<image 2>Which?", "answer": "A"}
        | {"options": "['<image 1>', 'dog']"},
        (2, "Which?\nA. ", 1, "B. dog", "A"),
    ),
    "mmbench": (
        {"image": "1.png", "hint": "Look.", "question": "Which?", "A": "cat", "B": "dog", "C": None, "answer": "B"},
        (1, f"Look.\n{PETS}", "B. dog"),
    ),
    "choice by its text": (
        {"image": "1.png", "question": "Which?", "options": "['cat' 'dog']", "answer": "Dog"},
        (1, PETS, "B. dog"),
    ),
    "lettered choices": (
        {"image": "1.png", "question": "Which?", "options": ["A) cat", "B) dog"], "label": "(a)"},
        (1, PETS, "A. cat"),
    ),
    "choices in the question": (
        {"image": "1.png", "question": PETS, "choices": {"A": "cat", "B": "dog"}, "answer": "B"},
        (1, PETS, "B. dog"),
    ),
    "ollama": (
        {"messages": [{"role": "user", "content": "Q", "images": ["2.png"]}, {"role": "assistant", "content": "A"}]},
        (2, "Q", "A"),
    ),
    "an id from pandas": ({"image_id": 2.0, "question": "Q", "answer": "A"}, (2, "Q", "A")),
    "no choices": ({"image": "1.png", "question": "Q", "options": "[]", "answer": "0.5"}, (1, "Q", "0.5")),
}


@pytest.mark.parametrize("name", RECORDS)
def test_a_record(gists, name):
    given, expected = RECORDS[name]
    assert gists({"1.png": 1, "2.png": 2, "data.jsonl": [given]}) == [expected]


def test_several_answers(gists, load, tmp_path):
    table = "image,question,answers\n1.png,Q,\"['two', '2']\"\n"
    assert gists({"1.png": 1, "data.csv": table}) == [(1, "Q", "two")]
    with pytest.raises(CorpusError, match='answers="all"'):
        gists({"data.json": [{"image": "1.png", "question": "Q", "answer": ["two", "2"]}]})
    (tmp_path / "data.csv").unlink()
    assert gists({}, answers="most_common") == [(1, "Q", "two")]
    assert gists({}, answers="all") == [(1, "Q", "two"), (1, "Q", "2")]
    with pytest.raises(CorpusError, match="answer that is not text"):
        gists({"data.csv": "", "data.json": [{"image": "1.png", "question": "Box?", "answer": [0, 0, 4, 5]}]})


def test_a_choice_that_could_be_read_two_ways(gists):
    def corpus(*answers, choices=("cat", "dog", "cow")):
        rows = [{"image": "1.png", "question": "Q", "choices": choices, "answer": each} for each in answers]
        return {"1.png": 1, "data.json": rows}

    with pytest.raises(CorpusError, match=r'data.json#2.*choice_key="number"'):
        gists(corpus(1, 3))
    assert [each[-1] for each in gists({}, choice_key="number")] == ["A. cat", "C. cow"]
    with pytest.raises(CorpusError, match="none is 0"):
        gists(corpus(1, 2, 1, 2, 1))
    assert [gists({}, choice_key=key)[0][-1] for key in ("index", "number")] == ["B. dog", "A. cat"]
    assert gists(corpus(1, choices=["1", "2"]))[0][-1] == "B. 2"
    with pytest.raises(CorpusError, match='ambiguous answer.*choice_key="text"'):
        gists(corpus("1", choices=["1", "2"]))
    assert gists({}, choice_key="text")[0][-1] == "A. 1"


def coco(subset, *ids):
    images = [
        {"license": 1, "file_name": f"{id:012}.jpg", "coco_url": f"http://x/{id:012}.jpg", "id": id} for id in ids
    ]
    captions = [{"image_id": id, "id": 9, "caption": f"{word} {id}. \n"} for word in ("One", "Two") for id in ids]
    files = {f"{subset}/{id:012}.jpg": id for id in ids}
    files[f"annotations/instances_{subset}.json"] = {"images": images, "annotations": [{"bbox": [], "image_id": 1}]}
    document = {"info": {"year": 2017}, "licenses": [{"id": 1}], "images": images, "annotations": captions}
    return files | {f"annotations/captions_{subset}.json": document}


def test_coco_captions(gists, load, tmp_path):
    expected = {
        split: [(id, DESCRIBE, f"{word} {id}.") for id in ids for word in ("One", "Two")]
        for split, ids in {"train": (1, 2), "validation": (3,)}.items()
    }
    assert gists(coco("train2017", 1, 2) | coco("val2017", 3)) == expected
    assert gists({}, data_files="annotations/captions_val2017.json") == expected["validation"]
    data, _ = with_warnings(load, tmp_path, keep_columns=["license"], where={"id": [2, 3]})
    assert (data["train"]["id"], data["train"]["license"]) == (["2#0", "2#1"], [1, 1])
    assert "annotations/instances_val2017.json" in report(data).unused


def test_what_coco_does_not_join_is_reported(load, tmp_path):
    document = {"annotations": [{"image_id": id, "caption": "C"} for id in (1, 7)]}
    document["images"] = [{"id": id, "file_name": f"{id}.png"} for id in (1, 2)]
    data, _ = with_warnings(load, write_files(tmp_path, {"1.png": 1, "2.png": 2, "c.json": document}))
    assert (report(data).kept, report(data).reasons) == (1, {"no caption": 1, "missing image": 1})


def test_karpathys_splits(gists):
    splits = ["train", "restval", "test"]
    images = [
        {"filepath": "val2014", "filename": f"{n}.jpg", "imgid": n, "split": split, "sentences": [{"raw": f"S{n}"}]}
        for n, split in enumerate(splits)
    ]
    found = gists(
        {f"val2014/{n}.jpg": n for n in range(3)} | {"dataset_coco.json": {"images": images, "dataset": "coco"}}
    )
    assert found == {"train": [(0, DESCRIBE, "S0"), (1, DESCRIBE, "S1")], "test": [(2, DESCRIBE, "S2")]}


def vqa(subset, id):
    top = {"info": {}, "data_type": "mscoco", "data_subtype": subset}
    questions = [{"image_id": id, "question": f"Q{n}", "question_id": id * 1000 + n} for n in (0, 1)]
    votes = [{"answer": each, "answer_confidence": "yes", "answer_id": 1} for each in ("no", "yes")]
    answers = [
        {"image_id": id, "question_id": id * 1000 + n, "multiple_choice_answer": "yes", "answers": votes}
        for n in (1, 0)
    ]
    files = {f"Images/mscoco/{subset}/COCO_{subset}_{id:012}.jpg": id}
    files[f"Questions/v2_OpenEnded_mscoco_{subset}_questions.json"] = top | {"questions": questions}
    return files | {f"Annotations/v2_mscoco_{subset}_annotations.json": top | {"annotations": answers}}


def test_vqa(gists, tmp_path):
    found = gists(vqa("train2014", 1) | vqa("val2014", 2))
    assert found == {split: [(id, "Q1", "yes"), (id, "Q0", "yes")] for split, id in (("train", 1), ("validation", 2))}
    assert len(gists({}, answers="all")["train"]) == 4
    (tmp_path / "Annotations/v2_mscoco_val2014_annotations.json").unlink()
    with pytest.warns(match="questions without answers"):
        assert gists({}) == found["train"]


def test_textvqa(gists):
    item = {"question": "Q", "image_id": "0054c9", "answers": ["a", "b", "b"], "set_name": "train"}
    assert gists({"train_images/0054c9.jpg": 1, "TextVQA.json": {"dataset_type": "train", "data": [item]}}) == [
        (1, "Q", "b")
    ]


def test_scienceqa(gists):
    problem = {"question": "Which?", "choices": ["cat", "dog"], "answer": 0, "hint": "", "image": "image.png"}
    problems = {"1": problem | {"split": "train"}, "2": problem | {"split": "test"}}
    problems["3"] = problem | {"image": None, "split": "train"}
    found = gists({"images/train/1/image.png": 1, "images/test/2/image.png": 2, "problems.json": problems})
    assert found == {"train": [(1, PETS, "A. cat"), (PETS, "A. cat")], "test": [(2, PETS, "A. cat")]}


def test_a_prompt_alone_may_be_a_caption(gists):
    with pytest.raises(CorpusError, match='columns={"caption": "prompt"}'):
        gists({"1.png": 1, "metadata.jsonl": [{"file_name": "1.png", "prompt": "Red."}]})
    assert gists({}, columns={"caption": "prompt"}) == [(1, DESCRIBE, "Red.")]


SAMPLES = {
    "a.jpg": numbered_picture(1),
    "a.json": record(None, "<image>Q", "A"),
    "b.jpg": numbered_picture(2),
    "b.json": {"caption": "Old.", "prompt": "No question.", "score": 5},
    "b.txt": "New.",
    "c.jpg": numbered_picture(3),
    "c.json": {"caption": "C", "image_url": "http://elsewhere/cat.jpg"},
}
READ = [(1, "Q", "A"), (2, DESCRIBE, "New."), (3, DESCRIBE, "C")]


def test_a_json_beside_each_picture(gists):
    assert gists(SAMPLES) == READ
    assert gists({}, data_files="a.json") == READ[:1]


@pytest.mark.slow
def test_shards_are_never_unpacked(load, tmp_path):
    two = {
        "d.10.jpg": numbered_picture(5),
        "d.9.jpg": numbered_picture(4),
        "d.json": record(["x/1.jpg", "x/2.jpg"], "Q", "A"),
    }
    write_shard(tmp_path / "data/train-000.tar", SAMPLES)
    write_shard(tmp_path / "data/train-001.tar", two | {"d.npy": b""})
    write_shard(tmp_path / "data/test-000.tar", {"z.jpg": numbered_picture(3), "z.txt": "C"})
    (tmp_path / "data/train-000_stats.json").write_text("{}")
    (tmp_path / "data/train-000.parquet").write_text("")
    for options in ({"streaming": True}, {"num_proc": 2}):
        data, _ = with_warnings(load, tmp_path / "data", cache_dir=str(tmp_path / "cache"), **options)
        assert [*map(gist, data["train"])] == [*READ[:2], (4, 5, "Q", "A")]
        assert [*map(gist, data["test"])] == READ[2:]
    assert (data["train"][0]["id"], report(data).reasons) == ("train-000.tar/a", {"also held out": 1})
    assert {"npy", "score", "train-000.parquet"} <= report(data).unused.keys()
    assert not list((tmp_path / "cache").rglob("unpacked"))


def test_a_stream_of_shards_reads_only_as_far_as_it_must(load, tmp_path, monkeypatch):
    monkeypatch.setattr("polycorpus.builders.vision.vision.FIRST_RECORDS", 2)
    write_shard(tmp_path / "0.tar", {f"{n}{name}": content for n in range(30) for name, content in SAMPLES.items()})
    write_shard(tmp_path / "1.tar", SAMPLES)
    rows = iter(load("vision", tmp_path, streaming=True, split="train", on_error="raise"))
    (tmp_path / "1.tar").unlink()
    assert gist(next(rows)) == READ[0]


def test_a_manifest_may_name_the_members_of_a_shard(gists, tmp_path):
    write_shard(tmp_path / "000.tar", {"a.jpg": numbered_picture(1), "a.txt": "Unread."})
    assert gists({"data.json": json.dumps([record("a.jpg", "Q", "A")])}) == [(1, "Q", "A")]
