"""Lists, pages and doubtful captions in a build, and Flickr's files as shipped. The data is synthetic."""

import base64
import io
import json

import datasets
import pytest
from PIL import Image

from polycorpus import CorpusError, DataCollatorForVisionChat, VisionChatProcessor, process, report
from support.opens import counting_opens
from support.vision import encoded, picture, record, stock_processor
from support.vision_corpora import gist, numbered_picture, with_warnings, write_files

pytestmark = pytest.mark.filterwarnings("error::polycorpus.errors.CorpusWarning")
DESCRIBE = "Describe this image."


def gists(data):
    return {split: [*map(gist, rows)] for split, rows in data.items()}


def frames(format, *seeds):
    first, *rest = (picture(seed, (20 + seed if format == "TIFF" else 21, 20)) for seed in seeds)
    return encoded(first, format, save_all=True, append_images=rest)


def test_pages_are_pictures_and_an_animation_is_reported(load, tmp_path):
    records = [
        record(["scan.tif", "4.png"], "Is <image> like <image>?", "A"),
        record("scan.tif", "Q", "A", page_number=2),
        record("scan.tif", "Q", "A", page_index=2),
        record("4.png", "Q", "A", page=7),
        record("scan.tif", "Q", "A", page=2),
        record("scan.tif", "Q", "A", page_number=4),
        record("moves.gif", "Q", "A"),
    ]
    files = {"scan.tif": frames("TIFF", 1, 2, 3), "moves.gif": frames("GIF", 1, 2), "4.png": 4, "data.json": records}
    data, _ = with_warnings(load, write_files(tmp_path, files), embed_images=False)
    assert gists(data)["train"] == [("Is ", 1, 2, 3, " like ", 4, "?", "A"), *((n, "Q", "A") for n in (2, 3, 4))]
    assert list(report(data).reasons) == ["page that may count from 0 or from 1", "missing page", "animation"]
    rows = load("vision", tmp_path, first_frame=True, split="train")
    assert [gist(row)[-3] for row in rows] == [4, 1, 1, 4, 1, 1, 1]


@pytest.mark.slow
def test_a_collator_and_process_read_a_tables_row_as_a_build_does(tmp_path):
    processor = VisionChatProcessor.wrap(stock_processor("llava"))
    collator = DataCollatorForVisionChat(processor)
    scan = frames("TIFF", 1, 2, 3)
    table = datasets.Dataset.from_list([{"image": {"bytes": scan}, "question": "<|image_1|>Q", "answer": "['A']"}])
    table = table.cast_column("image", datasets.Image())
    expected = collator(list(process(table, processor)))
    assert len(expected["pixel_values"]) == 3
    opened = table[0] | {"image": Image.open(io.BytesIO(scan))}
    for rows in ([table[0]], [opened], list(process([opened], processor))):
        assert collator(rows)["input_ids"].tolist() == expected["input_ids"].tolist()
    for cells, words in [({"text": "a/b.txt"}, "path as the target"), ({"text": "Q", "label": "A"}, "'label' is not")]:
        for read in (collator, lambda rows: process(rows, processor)):
            with pytest.raises(CorpusError, match=words):
                read([{"image": picture(), **cells}])


@pytest.mark.parametrize("rejected", [["B", "C"], '["B", "C"]', [{"from": "gpt", "value": each} for each in "BC"]])
def test_each_rejected_answer_makes_a_pair(load, tmp_path, rejected):
    rows = [record("1.png", "Q", "A", id="r", rejected_response=rejected)]
    rows += [{"image": "1.png", "id": "v", "text": json.dumps({"question": "Q", "chosen": "D", "rejected": "E"})}]
    write_files(tmp_path, {"1.png": 1, "data.json": rows})
    pairs = load("vision", tmp_path, split="train")
    found = [(row["id"], *gist(row, "chosen"), *gist(row, "rejected")) for row in pairs]
    assert found == [("r#0", "A", "B"), ("r#1", "A", "C"), ("v", "D", "E")]
    assert gists(load("vision", tmp_path, keep_rejected=False))["train"] == [(1, "Q", "A"), (1, "Q", "D")]


def test_lists_that_may_be_answers_or_one_answer(load, tmp_path):
    lists = ['["cat", "cat", "dog"]', '["cow", "hen"]']
    write_files(tmp_path, {"data.json": [{"question": "Which?", "answer": each} for each in lists]})
    with pytest.raises(CorpusError, match='answers="as_written"'):
        load("vision", tmp_path)
    for option, expected in (("as_written", lists), ("most_common", ["cat", "cow"])):
        assert [gist(row)[-1] for row in load("vision", tmp_path, answers=option, split="train")] == expected


def test_captions_that_are_mostly_questions(load, tmp_path):
    write_files(tmp_path, {"1.png": 1, "data.csv": "image,text\n1.png,Why?\n1.png,Who? Answer briefly.\n1.png,Count."})
    with pytest.raises(CorpusError, match="most captions read as questions"):
        load("vision", tmp_path)
    assert gists(load("vision", tmp_path, columns={"caption": "text"}))["train"][0] == (1, DESCRIBE, "Why?")
    assert gists(load("vision", tmp_path, columns={"question": "text"}, unlabelled=True))["train"][0] == (1, "Why?")


def test_a_cell_that_names_a_text_file_gives_its_text(load, tmp_path):
    files = {"1.png": 1, "labels/one.txt": "A cat.\n", "data.csv": "image,text\n1.png,labels/one.txt"}
    data = load("vision", write_files(tmp_path, files))
    assert (gists(data), report(data).unused) == ({"train": [(1, DESCRIBE, "A cat.")]}, {})


def test_a_link_to_one_of_the_corpuss_pictures_is_that_picture(load, tmp_path):
    rows = [record(None, f"![]({name})\nQ", "A") for name in ("1.png", "logo.png")]
    data = load("vision", write_files(tmp_path, {"1.png": 1, "data.json": rows}))
    assert gists(data) == {"train": [(1, "Q", "A"), ("![](logo.png)\nQ", "A")]}


def test_geminis_export_beside_a_copy_of_its_bucket(load, tmp_path):
    file = {"fileData": {"mimeType": "image/png", "fileUri": "gs://bucket/pics/1.png"}}
    contents = [{"role": "user", "parts": [file, {"text": "Q"}]}, {"role": "model", "parts": [{"text": "A"}]}]
    files = {"pics/1.png": 1, "data.jsonl": [{"contents": contents}], "about.json": {"contents": "Cats."}}
    data = load("vision", write_files(tmp_path, files))
    assert (gists(data), set(report(data).unused)) == ({"train": [(1, "Q", "A")]}, {"about.json"})


def test_flickr8k_as_shipped(load, tmp_path):
    files = {f"Flicker8k_Dataset/{n}_ab.jpg": n for n in range(4)}
    lines = [f"{n}_ab.jpg#{k}\tDogs , {n} {k} ." for n in range(4) for k in range(2)]
    texts = {
        "Flickr8k.token.txt": "\n".join([*lines, "9_ab.jpg.1#0\tNo picture ."]),
        "Flickr8k.lemma.token.txt": "\n".join(lines).replace("Dogs", "Dog"),
        "CrowdFlowerAnnotations.txt": "0_ab.jpg\t1_ab.jpg#1\t0.0\t0\t3\n",
        "ExpertAnnotations.txt": "0_ab.jpg\t1_ab.jpg#1\t1\t1\t2\n",
        "readme.txt": "Please cite it.",
        **{f"Flickr_8k.{split}Images.txt": f"{n}_ab.jpg\n" for n, split in enumerate(("train", "dev", "test"))},
    }
    write_files(tmp_path, files | {f"Flickr8k_text/{name}": text for name, text in texts.items()})
    data, _ = with_warnings(load, tmp_path)
    splits = enumerate(("train", "validation", "test"))
    assert gists(data) == {split: [(n, DESCRIBE, f"Dogs , {n} {k} .") for k in range(2)] for n, split in splits}
    assert report(data).reasons == {"in no official split": 2, "missing file": 1}
    assert data["test"]["id"] == ["2_ab.jpg#0", "2_ab.jpg#1"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results_20130124.token", "1.jpg#0\tTwo dogs , one ball ."),
        ("results.csv", "image_name| comment_number| comment\n1.jpg| 0| Two dogs , one ball ."),
        ("annotations.csv", 'raw,sentids,filename,img_id\n"[""Two dogs , one ball .""]",[0],1.jpg,0'),
        ("captions.csv", 'Flickr\n"1.jpg#0";"Two dogs , one ball ."'),
        ("captions.txt", "1.jpg,Two dogs , one ball ."),
    ],
)
def test_flickr30k_in_each_of_its_forms(load, tmp_path, name, text):
    data = load("vision", write_files(tmp_path, {"flickr30k-images/1.jpg": 1, name: text}))
    assert gists(data) == {"train": [(1, DESCRIBE, "Two dogs , one ball .")]}


@pytest.mark.parametrize("options", [{}, {"validation_fraction": 0.1}])
def test_a_table_with_borrowed_pictures_is_read_at_most_three_times(load, tmp_path, options):
    lines = ["index\timage\tquestion\tanswer\tsplit"]
    for n in range(40):
        spelled = base64.b64encode(numbered_picture(n)).decode()
        lines += [f"{1000 + n}\t{n}\tR\tB\tdev", f"{n}\t{spelled}\tQ\tA\tdev"]
    assert (write_files(tmp_path, {"bench.tsv": "\n".join(lines)}) / "bench.tsv").stat().st_size > 2**16
    with counting_opens(large=True) as opens:
        data = load("vision", tmp_path, **options)
    assert report(data).kept == 80 and 0 < opens["bench.tsv"] <= 3
