"""The options that change how files are read work in every layout, and no layout reads a manifest too often."""

import json
from unittest.mock import patch

import pytest

from polycorpus import VisionChatProcessor, report
from polycorpus.builders.corpus import file
from support.opens import counting_opens
from support.shards import write_shard
from support.vision import record, stock_processor
from support.vision_corpora import gist, numbered_picture, with_warnings, write_files

pytestmark = pytest.mark.filterwarnings("error::polycorpus.errors.CorpusWarning")
PICTURES = {1: "cats/1.png", 2: "dogs/2.png"}


def layout_files(name, pictures, **more):
    """Return a corpus with a record for each picture, whose id is the picture's number."""
    said = {n: f"Café {n}" for n in pictures}
    rows = [{"id": n, "image": path, "question": "Q", "answer": said[n], **more} for n, path in pictures.items()]
    ids = [{"question_id": n, "image_id": n, **more} for n in pictures]
    images = [{"id": n, "file_name": f"{n}.png", **more} for n in pictures]
    sentences = [{"imgid": n, "filename": f"{n}.png", "sentences": [{"raw": said[n]}], **more} for n in pictures]
    layouts = {
        "table": {"a.json": rows},
        "table of ids": {"a.json": [{"id": n, "image_id": n, "question": "Q", "answer": said[n]} for n in pictures]},
        "list": {"a.json": {"data": rows}},
        "by id": {"a.json": {str(row["id"]): row | {"id": None} for row in rows}},
        "coco": {"a.json": {"images": images, "annotations": [{"image_id": n, "caption": said[n]} for n in pictures]}},
        "karpathy": {"a.json": {"images": sentences}},
        "vqa": {
            "a.json": {"questions": [each | {"question": "Q"} for each in ids]},
            "b.json": {"annotations": [each | {"answers": [said[each["image_id"]]]} for each in ids]},
        },
        "json sidecars": {path.replace(".png", ".json"): {"caption": said[n]} for n, path in pictures.items()},
        "text sidecars": {path.replace(".png", ".txt"): said[n] for n, path in pictures.items()},
    }
    return layouts["text sidecars" if name == "shard" else name]


def write_corpus(folder, name, encoding="utf-8", pictures=PICTURES, **more):
    files = {path: numbered_picture(n) for n, path in pictures.items()}
    for path, content in layout_files(name, pictures, **more).items():
        files[path] = (content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)).encode(
            encoding
        )
    if name != "shard":
        return write_files(folder, files)
    write_shard(folder / "0.tar", dict(sorted(files.items())))
    return folder


def answers(data):
    return [(gist(row)[0], gist(row)[-1]) for row in data["train"]]


MANIFESTS = ["table", "list", "by id", "coco", "karpathy", "vqa"]
every_layout = pytest.mark.parametrize("name", [*MANIFESTS, "table of ids", "json sidecars", "text sidecars", "shard"])


def twice_for_the_second(record):
    said = next(record[key] for key in ("answer", "answers", "caption", "captions") if key in record)
    text = said[0] if isinstance(said, list) else said
    kept = {key: record[key] for key in ("id", "image", "image_id") if key in record}
    if text.endswith("2"):
        return [kept | {"question": "Q", "answer": answer} for answer in (text.upper(), text.lower())]
    return None


@every_layout
def test_transform(load, tmp_path, name):
    data, _ = with_warnings(load, write_corpus(tmp_path, name), transform=twice_for_the_second, on_error="raise")
    assert answers(data) == [(2, "CAFÉ 2"), (2, "café 2")]
    assert len(set(data["train"]["id"])) == 2 and report(data).reasons == {"left out by transform": 1}


@every_layout
def test_path_pattern(load, tmp_path, name):
    pattern = "**/{animal}/*.png"
    options = {"path_pattern": pattern, "where": {"animal": "dogs"}, "keep_columns": "animal"}
    data, _ = with_warnings(load, write_corpus(tmp_path, name), on_error="raise", **options)
    assert (answers(data), data["train"]["animal"]) == ([(2, "Café 2")], ["dogs"])


@every_layout
def test_encoding_and_exclude(load, tmp_path, name):
    write_corpus(tmp_path, name, "cp1252")
    whole = load("vision", tmp_path, encoding="cp1252")
    assert answers(whole) == [(1, "Café 1"), (2, "Café 2")]
    rest, _ = with_warnings(load, tmp_path, encoding="cp1252", exclude=[whole["train"][0]["id"]])
    assert answers(rest) == [(2, "Café 2")]


@pytest.mark.parametrize(
    ("files", "pattern"),
    [
        ({}, "{caption}/*"),
        ({"a.csv": "image,question\n1.png,Q\n2.png,Q\n"}, "{answer}/*"),
        ({"a.json": {"data": [{"image_id": n, "question": "Q"} for n in PICTURES]}}, "{answer}/*"),
    ],
)
def test_a_folders_name_as_the_target(load, tmp_path, files, pattern):
    write_files(tmp_path, files | {path: n for n, path in PICTURES.items()})
    assert answers(load("vision", tmp_path, path_pattern=pattern)) == [(1, "cats"), (2, "dogs")]


@pytest.mark.parametrize(
    "transform",
    [
        lambda each: {"image": each["f"], "caption": each["t"]},
        lambda document: [{"image": each["f"], "caption": each["t"]} for each in document["shots"]],
    ],
)
def test_a_transform_for_the_items_of_a_list_or_for_the_whole_file(load, tmp_path, transform):
    write_files(tmp_path, {"1.png": 1, "a.json": {"info": {"year": 1}, "shots": [{"f": "1.png", "t": "C"}]}})
    assert answers(load("vision", tmp_path, transform=transform)) == [(1, "C")]


def test_a_build_of_shards_has_the_columns_that_its_last_sample_needs(load, tmp_path, monkeypatch):
    monkeypatch.setattr("polycorpus.builders.vision.vision.FIRST_RECORDS", 1)
    late = record(None, "Q", "A", reasoning_content="Hm.")
    picture = numbered_picture(1)
    write_shard(tmp_path / "0.tar", {"a.png": picture, "a.txt": "C", "b.png": picture, "b.json": late})
    assert load("vision", tmp_path)["train"][1]["messages"][1]["reasoning_content"] == "Hm."


@pytest.mark.parametrize("name", MANIFESTS)
@pytest.mark.parametrize("split", [{}, {"split": "train"}])
def test_a_large_manifest_is_read_at_most_three_times(load, tmp_path, name, split):
    write_corpus(tmp_path, name, pictures={n: f"{n}.png" for n in range(10, 70)}, **split)
    for path in tmp_path.glob("*.json"):  # so that its end lies beyond what is kept in memory
        text = path.read_text("utf-8")
        path.write_text(text[:-1] + " " * 2**23 + text[-1], "utf-8")
    write_files(tmp_path, {"3.png": 3, "3.txt": "Beside a manifest."})
    options = {"validation_fraction": 0.01, "where": lambda row: True}
    start = file.START_BYTES  # the first block that the JSON reader takes
    with counting_opens(large=True) as opens, patch.object(file, "START_BYTES", start):
        data = load("vision", tmp_path, processor=VisionChatProcessor.wrap(stock_processor("llava")), **options)
    assert report(data).kept == 61
    assert 0 < opens["a.json"] <= 3 and opens["b.json"] <= 3
