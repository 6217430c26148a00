import base64
import json
import zipfile

import datasets
import numpy as np
import pytest
from PIL import Image

from polycorpus import CorpusError, report
from support.vision import encoded, outline, picture, record, same_pixels, say, write_picture, write_records

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
ASKED = [("user", None, "What is it?"), ("assistant", "Noise.")]
DATA_URL = "data:image/png;base64," + base64.b64encode(encoded(picture())).decode()


@pytest.fixture
def folder(tmp_path):
    write_picture(tmp_path / "data/a.png", 0)
    write_picture(tmp_path / "data/b.png", 1)
    return tmp_path / "data"


def reasons(data):
    return [skip.reason for skip in report(data).skipped]


@pytest.mark.parametrize("name", ["llava.json", "llava.jsonl"])
def test_llava_as_real_files_hold_it(load, folder, name):
    records = [
        record("a.png", id="000000033471", model=""),
        record("a.png", "What is it?\n<image>", id=0),
        record("a.png", "What is it?", system_prompt="Be brief."),
        record(["b.png", "a.png"], "Is <image> like <image>?"),
        record(None, "No picture?", "Write <image> for one."),
    ]
    rows = load("vision", write_records(folder, records, name))["train"]
    assert rows["id"][:3] == ["000000033471", "0", f"{name}{':' if name.endswith('l') else '#'}3"]
    assert [outline(row) for row in rows] == [
        ASKED,
        [("user", "What is it?", None), ASKED[1]],
        [("system", "Be brief."), *ASKED],
        [("user", "Is ", None, " like ", None, "?"), ASKED[1]],
        [("user", "No picture?"), ("assistant", "Write <image> for one.")],
    ]
    assert all(map(same_pixels, rows[3]["images"], [picture(1), picture(0)]))
    assert (rows[0]["source"], rows[4]["images"]) == ("a.png", [])


def with_part(part):
    return [{"role": "user", "content": [part, {"type": "text", "text": "What is it?"}]}, say("assistant", "Noise.")]


LAYOUTS = {
    "sharegpt": {**record(), "images": ["a.png"]},
    "llama-factory": {
        "messages": [{"role": "user", "content": "<image>What is it?"}, {"role": "assistant", "content": "Noise."}],
        "images": ["a.png"],
    },
    "openai": {"messages": with_part({"type": "image_url", "image_url": {"url": DATA_URL, "detail": "low"}})},
    "path part": {"messages": with_part({"type": "image", "image": ".\\a.png"})},
    "trl": {"messages": with_part({"type": "image", "text": None}), "images": ["a.png"]},
    "completion": {
        "prompt": [say("user", None, "What is it?")],
        "completion": [say("assistant", "Noise.")],
        "image": "a.png",
    },
    "completion text": {"prompt": "What is it?", "completion": "Noise.", "images": [DATA_URL]},
    "cauldron": {"texts": [{"user": "What is it?", "assistant": "Noise.", "source": "x"}], "images": ["a.png"]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_row(load, folder, layout):
    (row,) = load("vision", write_records(folder, [LAYOUTS[layout]], "data.jsonl"))["train"]
    assert outline(row) == ASKED
    assert [same_pixels(image, picture()) for image in row["images"]] == [True]


def test_parquet_with_embedded_images_and_our_own_rows(load, tmp_path):
    cauldron = datasets.Dataset.from_list([{**LAYOUTS["cauldron"], "images": [picture()]}])
    cauldron.to_parquet(tmp_path / "one/part.parquet")
    rows = load("vision", tmp_path / "one")["train"]
    rows.to_parquet(tmp_path / "two/part.parquet")
    for (row,) in (rows, load("vision", tmp_path / "two")["train"]):
        assert outline(row) == ASKED
        assert same_pixels(row["images"][0], picture())


def test_captions_from_a_table_and_from_sidecars(load, folder):
    (folder / "metadata.csv").write_bytes("\ufeffFile Name;Caption\r\na.png;NA\r\n".encode())
    (folder / "b.txt").write_text("Bee.\n")
    (folder / "a.txt").write_text("The table has this one.")
    (folder / "c.txt").write_text("No picture.")
    data = load("vision", folder, caption_prompt="Caption?")
    assert [outline(row) for row in data["train"]] == [
        [("user", None, "Caption?"), ("assistant", caption)] for caption in ("NA", "Bee.")
    ]
    assert [skip.source for skip in report(data).skipped] == ["c.txt"]


def test_a_picture_without_a_caption_is_reported(load, folder):
    (folder / "a.txt").write_text("Ay.")
    assert [(skip.source, skip.reason) for skip in report(load("vision", folder)).skipped] == [("b.png", "no caption")]


def test_each_of_several_captions_makes_a_row(load, folder):
    rows = load("vision", write_records(folder, [{"id": "p", "image": "a.png", "captions": ["x", "y"]}]))["train"]
    assert [(row["id"], outline(row)[1][1]) for row in rows] == [("p#0", "x"), ("p#1", "y")]


@pytest.mark.parametrize(
    ("reference", "archive", "image_dir"),
    [
        ("1.png", "far/train2017.zip", "far/train2017.zip"),
        ("train2017/1.png", "far/train2017.zip", "far/train2017.zip"),
        ("coco/train2017/1.png", "far/train2017.zip", "far/train2017.zip"),
        ("coco/train2017/1.png", "far/coco/train2017.zip", "far"),
        ("train2017/1.png", "data/images.zip", None),
        ("1.png", "data/train2017.zip", None),
    ],
)
def test_images_in_a_zip(load, tmp_path, reference, archive, image_dir):
    (tmp_path / archive).parent.mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / archive, "w") as opened:
        opened.writestr("train2017/1.png", encoded(picture(5)))
    options = {"image_dir": tmp_path / image_dir} if image_dir else {}
    (row,) = load("vision", write_records(tmp_path / "data", [record(reference)]), **options)["train"]
    assert same_pixels(row["images"][0], picture(5))
    assert str(tmp_path) not in row["source"]


def test_a_zip_in_image_dir_beside_the_manifest(load, folder):
    with zipfile.ZipFile(write_records(folder, [record("z.png")]) / "images.zip", "w") as opened:
        opened.writestr("z.png", encoded(picture()))
    assert report(load("vision", data_files=str(folder / "llava.json"), image_dir=folder)).kept == 1


def test_image_dir_comes_first_and_is_watched(load, folder, tmp_path):
    write_records(folder, [record("a.png")])
    for seed in (7, 8):
        write_picture(tmp_path / "far/a.png", seed, (20 + seed, 20))
        (row,) = load("vision", folder, image_dir=tmp_path / "far")["train"]
        assert same_pixels(row["images"][0], picture(seed, (20 + seed, 20)))


def test_faults_are_skipped_and_named(load, folder):
    (folder / "cut.png").write_bytes(encoded(picture())[:900])
    write_picture(folder / "thin.png", size=(9, 30))
    faults = {
        "missing file": record("lost.png"),
        "broken image": record("cut.png"),
        "image too small": record("thin.png"),
        "more placeholders than images": record("a.png", "<image><image>"),
        "no assistant turn": {"image": "a.png", "conversations": record()["conversations"][:1]},
        "empty message": {
            "messages": [say("user", "a"), say("assistant", " "), say("user", "b"), say("assistant", "c")]
        },
        "unknown role": {"conversations": [{"from": "narrator", "value": "x"}]},
        "unsupported media": record(None, "<audio>", audio="a.wav"),
        "malformed record": {"conversations": 3},
        "missing image": record([None]),
        "URL not fetched: pass allow_urls=True": record("http://127.0.0.1:1/a.png"),
    }
    data = load("vision", write_records(folder, [record("a.png"), *faults.values()]))
    assert (report(data).kept, reasons(data)) == (1, list(faults))
    assert [skip.source for skip in report(data).skipped[:4]] == ["lost.png", "cut.png", "thin.png", "llava.json#5"]
    assert report(load("vision", folder, min_image_size=9)).kept == 2
    with pytest.raises(CorpusError, match=r"lost.png.*llava.json#2"):
        load("vision", folder, on_error="raise")


@pytest.mark.parametrize(
    ("options", "kept", "reason"),
    [
        ({"max_turns": 2}, "ab", "over max_turns"),
        ({"max_characters": 17}, "a", "over max_characters"),
        ({"max_tokens": 5}, "ab", "over max_tokens"),
        ({"require_keywords": True}, "b", "none of require_keywords"),
        ({"require_keywords": ["NOIS"]}, "ac", "none of require_keywords"),
    ],
)
def test_filters_are_counted_and_are_no_faults(load, folder, options, kept, reason):
    twice = {"id": "c", "conversations": record(None, "What is it?")["conversations"] * 2}
    write_records(folder, [record("a.png", id="a"), record("a.png", answer="LOOKS odd", id="b"), twice])
    data = load("vision", folder, on_error="raise", **options)
    assert "".join(data["train"]["id"]) == kept
    assert reasons(data) == [reason] * (3 - len(kept))


@pytest.mark.parametrize(
    "options", [{"cache_pixels": True}, {"image_dir": "nowhere"}, {"image_base_url": "a/b"}, {"require_keywords": []}]
)
def test_impossible_options(load, folder, options):
    with pytest.raises(CorpusError, match=next(iter(options))):
        load("vision", write_records(folder, [record("a.png")]), **options)


def test_no_picture_lands_on_both_sides(load, tmp_path):
    for number in range(30):
        write_picture(tmp_path / f"{number}.png", number, (10 + number, 10))
    records = [record(f"{prefix}{number}.png") for number in range(30) for prefix in ("", "./")]
    records += [record([f"{number}.png", f"{number + 10}.png"]) for number in range(10)]
    write_records(tmp_path, records)
    for streaming in (False, True):
        data = load("vision", tmp_path, validation_fraction=0.5, streaming=streaming)
        train, held = ({image.width for row in data[split] for image in row["images"]} for split in data)
        assert train and held and not train & held and len(train | held) == 30


def test_streams_workers_and_pointers_give_the_same_rows(load, folder, tmp_path, monkeypatch):
    Image.new("RGBA", (12, 12)).save(folder / "clear.png")
    write_records(folder, [record(name) for name in ("a.png", "clear.png", "b.png") * 30])
    monkeypatch.chdir(folder)
    expected = [picture(0), Image.new("RGB", (12, 12), "white"), picture(1)] * 30
    for options in ({}, {"streaming": True}, {"num_proc": 2, "seed": 1}, {"embed_images": False}):
        rows = load("vision", folder, split="train", **options)
        assert all(same_pixels(row["images"][0], image) for row, image in zip(rows, expected, strict=True))
    assert rows.data["images"][0].as_py() == [{"bytes": None, "path": str(folder / "a.png")}]
    rows.save_to_disk(tmp_path / "saved")
    assert str(folder).encode() not in next((tmp_path / "saved").glob("*.arrow")).read_bytes()


@pytest.mark.slow
def test_real_files(load, real_data, tmp_path):
    rows = load("vision", real_data / "vision")["train"]
    assert rows["id"] == [str(each["id"]) for each in json.loads((real_data / "vision/llava.json").read_text())]
    names = sorted(path.name for path in (real_data / "vision/unusual").iterdir())
    write_records(tmp_path, [record(f"unusual/{name}") for name in names])
    write_records(tmp_path, [record(f"photos/Landscape_{number}.jpg") for number in (1, 3, 6, 8)], "turned.json")
    data = load("vision", tmp_path, image_dir=real_data / "vision")
    assert reasons(data) == ["image too small"] * 2
    pixels = {row["source"]: np.asarray(row["images"][0], float) for row in data["train"]}
    assert {each.shape[2] for each in pixels.values()} == {3}
    assert 100 < pixels["unusual/basn0g16.png"].mean() < 200
    for name in ("basn6a08", "basn4a16", "tbbn3p08", "tbrn2c08", "tbwn0g16"):
        assert pixels[f"unusual/{name}.png"][0, 0].tolist() == [255] * 3
    for number in (3, 6, 8):
        assert abs(pixels[f"photos/Landscape_{number}.jpg"] - pixels["photos/Landscape_1.jpg"]).mean() < 5
