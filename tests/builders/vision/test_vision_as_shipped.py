"""Corpora with the folders, columns and quirks that their own loaders expect. The pictures and texts are synthetic."""

import base64
import tarfile

import pandas as pd
import pytest

from polycorpus import report
from support.vision import encoded, picture
from support.vision_corpora import gist, with_warnings, write_files

pytestmark = pytest.mark.filterwarnings("error::polycorpus.errors.CorpusWarning")
DESCRIBE = "Describe this image."


def gists(data):
    return {split: [*map(gist, rows)] for split, rows in data.items()}


def spelled(seed, format="JPEG"):
    return base64.b64encode(encoded(picture(seed, (20 + seed, 20)), format)).decode()


def mmbench(*rows):
    blank = {"index": 0, "question": "Which?", "hint": None, "A": "cat", "B": "dog", "C": None, "D": None}
    rest = {"answer": "B", "category": "pets", "image": "", "source": "web", "l2-category": "kinds", "split": "dev"}
    return pd.DataFrame([blank | rest | row for row in rows]).to_csv(sep="\t", index=False)


@pytest.mark.parametrize("streaming", [False, True])
def test_mmbench_has_base64_or_the_index_of_the_row_that_has(load, tmp_path, streaming):
    table = mmbench(
        {"index": 1000007, "image": "7", "A": "dog", "B": "cat", "answer": "A"},
        {"index": 7, "image": spelled(1)},
        {"index": 8, "image": spelled(2, "PNG"), "hint": 'Read "this".\nThen look.', "C": "None", "answer": "C"},
        {"index": 1000008, "image": "8", "B": "if x:\n\tpass"},
        {"index": 9, "image": str([spelled(4), spelled(3)])},
    )
    data = load("vision", write_files(tmp_path, {"MMBench_DEV_EN.tsv": table, "7.png": 7}), streaming=streaming)
    assert gists(data)["train"] == [
        (1, "Which?\nA. dog\nB. cat", "A. dog"),
        (1, "Which?\nA. cat\nB. dog", "B. dog"),
        (2, 'Read "this".\nThen look.\nWhich?\nA. cat\nB. dog\nC. None', "C. None"),
        (2, "Which?\nA. cat\nB. if x:\n\tpass", "B. if x:\n\tpass"),
        (4, 3, "Which?\nA. cat\nB. dog", "B. dog"),
    ]


def test_an_index_that_no_row_or_two_rows_have_is_reported(load, tmp_path):
    twice = [{"index": 1, "image": spelled(seed)} for seed in (1, 2)]
    table = mmbench(*twice, {"index": 2, "image": "1"}, {"index": 3, "image": "5"})
    data, _ = with_warnings(load, write_files(tmp_path, {"bench.tsv": table}))
    assert (report(data).kept, report(data).reasons) == (2, {"ambiguous image": 1, "missing file": 1})


def test_a_questions_turned_copies_stay_on_its_side(load, tmp_path):
    rows = [{"index": n, "image": spelled(n)} for n in range(12)]
    rows += [{"index": 10**6 + n, "image": str(n), "answer": "A"} for n in range(12)]
    data = load("vision", write_files(tmp_path, {"bench.tsv": mmbench(*rows)}), validation_fraction=0.4)
    train, held = ({row[0] for row in rows} for rows in gists(data).values())
    assert held and train.isdisjoint(held) and report(data).kept == 24


def test_mmbench_on_the_hub_spells_an_empty_cell_nan(load, tmp_path):
    row = {"image": "1.png", "question": "Which?", "hint": "nan", "A": "cat", "B": "dog", "C": "nan", "D": "nan"}
    rows = [row | {"answer": "B"}, row | {"C": "cow", "answer": "C"}, row | {"B": "nan", "C": "0", "answer": "B"}]
    assert gists(load("vision", write_files(tmp_path, {"1.png": 1, "rows.json": rows})))["train"] == [
        (1, "Which?\nA. cat\nB. dog", "B. dog"),
        (1, "Which?\nA. cat\nB. dog\nC. cow", "C. cow"),
        (1, "Which?\nA. cat\nB. nan\nC. 0", "B. nan"),
    ]


def test_vizwiz_questions(load, tmp_path):
    files = {}
    for seed, split in enumerate(("train", "val", "test")):
        record = {"image": f"VizWiz_{split}_00000000.jpg", "question": "What?"}
        votes = [{"answer_confidence": "yes", "answer": each} for each in ("tea", "basil", "basil")]
        known = {"answers": votes, "answer_type": "other", "answerable": 1} if split != "test" else {}
        files |= {f"{split}/{record['image']}": seed, f"Annotations/{split}.json": [record | known]}
    data, _ = with_warnings(load, write_files(tmp_path, files))
    assert gists(data) == {"train": [(0, "What?", "basil")], "validation": [(1, "What?", "basil")]}


def test_vizwiz_captions_that_are_spam_or_canned_are_no_targets(load, tmp_path):
    marks = [("A tin.", False, False), ("asdf", True, False), ("Quality issues are too severe.", False, True)]
    captions = [
        {"caption": text, "image_id": id, "is_rejected": spam, "is_precanned": canned, "id": 0}
        for id, own in enumerate((marks, marks[1:]))
        for text, spam, canned in own
    ]
    images = [{"file_name": f"VizWiz_train_{id:08}.jpg", "id": id, "text_detected": True} for id in (0, 1)]
    files = {f"train/{each['file_name']}": each["id"] for each in images}
    files["annotations/train.json"] = {"info": {}, "images": images, "annotations": captions}
    data, _ = with_warnings(load, write_files(tmp_path, files), on_error="raise")
    assert gists(data) == {"train": [(0, DESCRIBE, "A tin.")]}
    assert report(data).reasons == {"marked as not to be learned": 4}


@pytest.mark.parametrize("packed", [False, True])
def test_docvqa_names_a_folder_that_its_download_lacks(load, tmp_path, packed):
    files = {}
    for seed, split in enumerate(("train", "val")):
        record = {"questionId": seed, "question": "When?", "image": f"documents/xnbl003{seed}_1.png", "docId": 9}
        records = [record | {"question_types": ["form"], "answers": ["1/8/93"], "data_split": split}]
        files[f"spdocvqa_qas/{split}_v1.0_withQT.json"] = {"dataset_split": split, "data": records}
        files[f"spdocvqa_images/xnbl003{seed}_1.png"] = seed
        files[f"spdocvqa_ocr/xnbl003{seed}_1.json"] = {"status": "Succeeded", "recognitionResults": [{"lines": []}]}
    write_files(tmp_path, files)
    if packed:
        with tarfile.open(tmp_path / "spdocvqa_images.tar.gz", "w:gz") as archive:
            for path in sorted((tmp_path / "spdocvqa_images").iterdir()):
                archive.add(path, path.name)
                path.unlink()
    data, _ = with_warnings(load, tmp_path, on_error="raise")
    assert gists(data) == {"train": [(0, "When?", "1/8/93")], "validation": [(1, "When?", "1/8/93")]}


def test_a_missing_picture_is_never_replaced_by_its_namesake(load, tmp_path):
    records = [{"image": name, "caption": "C"} for name in ("cats/1.png", "dogs/1.png", "cows/2.png", "3.png")]
    files = {"cats/1.png": 1, "cats/2.png": 2, "cats/3.png": 3, "rows.json": records}
    data, _ = with_warnings(load, write_files(tmp_path, files))
    found = [(1, DESCRIBE, "C"), (3, DESCRIBE, "C")]  # a bare name that is unique is found in any folder
    assert (gists(data)["train"], report(data).reasons) == (found, {"missing file": 2})


def test_karpathys_flickr30k_names_no_folder(load, tmp_path):
    images = [
        {"sentids": [n], "imgid": n, "sentences": [{"tokens": ["s"], "raw": f"S{n}", "imgid": n, "sentid": n}]}
        | {"split": split, "filename": f"100{n}.jpg"}
        for n, split in enumerate(("train", "val", "test"))
    ]
    files = {f"flickr30k-images/100{n}.jpg": n for n in range(3)}
    data = load("vision", write_files(tmp_path, files | {"dataset_flickr30k.json": {"images": images, "dataset": "f"}}))
    assert gists(data) == {name: [(n, DESCRIBE, f"S{n}")] for n, name in enumerate(("train", "validation", "test"))}


def test_karpathys_splits_as_blip_ships_them(load, tmp_path):
    """Some of its training pictures lie in val2014."""
    files = {f"val2014/COCO_val2014_{n:012}.jpg": n for n in range(3)}
    first, second, third = files
    files["annotations/coco_karpathy_train.json"] = [{"caption": "S", "image": first, "image_id": "coco_0"}]
    files["annotations/coco_karpathy_val.json"] = [{"image": second, "caption": ["T", "U"]}]
    files["annotations/coco_karpathy_test.json"] = [{"image": third, "caption": ["V"]}]
    assert gists(load("vision", write_files(tmp_path, files))) == {
        "train": [(0, DESCRIBE, "S")],
        "validation": [(1, DESCRIBE, "T"), (1, DESCRIBE, "U")],
        "test": [(2, DESCRIBE, "V")],
    }
