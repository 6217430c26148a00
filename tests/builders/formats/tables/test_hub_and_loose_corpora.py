"""Class labels, clips that are cut already, paths with a transform, the suggested transform, and a table in a .txt."""

import re

import numpy as np
import PIL.Image
import pytest
from datasets import ClassLabel, Dataset

from polycorpus import CorpusError, process
from polycorpus.builders.formats.tables.class_labels import ClassNumber
from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.builders.midi.columns import condition_cells
from polycorpus.media.audio import Waveform, encode_wav
from support.speech import texts

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.CorpusWarning")


def wav(pitch=1):
    """Return one second of a tone."""
    return encode_wav(Waveform(np.sin(np.arange(16000, dtype=np.float32) * pitch / 9)[None] / 2, 16000))


def labelled(columns, **classes):
    table = Dataset.from_dict(columns)
    for column, names in classes.items():
        table = table.cast_column(column, ClassLabel(names=names))
    return table


def picture(path):
    path.parent.mkdir(exist_ok=True)
    PIL.Image.new("RGB", (64, 64), "red").save(path)


def answers(rows):
    return [row["messages"][-1]["content"][0]["text"] for row in rows]


def test_classes_are_read_as_their_names(load, tmp_path):
    clips = [{"bytes": wav(pitch), "path": "a.wav"} for pitch in (1, 2, 3)]
    columns = {"audio": clips, "text": [1, 0, -1], "language": [1, -1, 0], "split": [0, 1, 1]}
    table = labelled(columns, text=["yes", "no"], language=["en", "de"], split=["test", "train"])
    rows = process(table, kind="speech")
    assert (texts(rows["test"]), list(rows["test"]["language"])) == ([["no"]], ["de"])
    assert (texts(rows["train"]), list(rows["train"]["language"])) == ([["yes"]], [None])
    table.to_parquet(tmp_path / "rows.parquet")
    data = load("speech", tmp_path)
    assert (texts(data["test"]), texts(data["train"])) == ([["no"]], [["yes"]])


@pytest.mark.parametrize("wanted", ["pos", 1])
def test_where_matches_a_class_and_the_rows_keep_numbers(wanted):
    columns = {"seq": ["ACGT", "GGCC", "TTAA"], "label": [0, 1, 1], "tissue": [0, 1, -1]}
    table = labelled(columns, label=["neg", "pos"], tissue=["skin", "bone"])
    rows = process(table, kind="dna", where={"label": wanted})
    assert (list(rows["label"]), list(rows["tissue"])) == ([1, 1], [1, -1])
    assert rows.features["tissue"] == table.features["tissue"]
    streamed = process(table.to_iterable_dataset(), kind="dna", where={"label": wanted})
    assert [str(row["tissue"]) for row in streamed] == ["1", "-1"]


def test_a_condition_is_the_name_of_its_class():
    row = TableRow("", {"composer": ClassNumber(0, "Bach")})
    assert repr(condition_cells(row, {"composer": ("composer",)})["composer"]) == "'Bach'"


@pytest.mark.parametrize("column", ["text", "digit"])
def test_transform_gets_a_clips_path_and_has_the_last_word(load, tmp_path, column):
    (tmp_path / "0_theo.wav").write_bytes(wav())
    pattern = f"{{{column}}}_{{speaker}}"
    data = load("speech", tmp_path, path_pattern=pattern, transform=lambda row: {"text": {"0": "zero"}[row[column]]})
    assert (texts(data["train"]), data["train"][0]["speakers"]) == ([["zero"]], ["theo"])


def test_transform_gets_a_pictures_path_and_has_the_last_word(load, tmp_path):
    picture(tmp_path / "cat/a.png")
    data = load("vision", tmp_path, path_pattern="{caption}/*", transform=lambda row: {"text": "a " + row["caption"]})
    assert answers(data["train"]) == ["a cat"]


def test_what_transform_makes_of_a_tables_row_wins_over_the_path(load, tmp_path):
    (tmp_path / "0.wav").write_bytes(wav())
    (tmp_path / "list.csv").write_text("f,t\n0.wav,zero\n")
    data = load("speech", tmp_path, path_pattern="{text}", transform=lambda row: {"audio": row["f"], "text": row["t"]})
    assert texts(data["train"]) == [["zero"]]


def test_a_clip_that_is_cut_already_is_taken_whole():
    clips = [{"bytes": wav(pitch), "path": "a.wav"} for pitch in (1, 2, 3)]
    columns = {"audio": clips, "text": ["a", "b", "c"], "begin_time": [0.09, 30, 0.04], "end_time": [1.09, 31.01, 1]}
    assert list(process(Dataset.from_dict(columns), kind="speech")["duration"]) == pytest.approx([1, 1, 0.96])


@pytest.mark.parametrize(
    ("kind", "table", "body"),
    [
        ("speech", "key,wav,said\nutt_1,a.wav,no", '"audio": record["wav"], "text": record["said"]'),
        ("speech", "key,wav\nutt_1,a.wav", '"audio": record["wav"], "text": ...'),
        ("dna", "name,utr,rl\ngene1,ACGTACGTAA,1.2", '"seq": record["utr"]'),
        ("vision", "n,pic,alt\n1,a.png,A cat", '"image": record["pic"], "caption": record["alt"]'),
        (
            "vision",
            "pic,q,label\na.png,How many?,6",
            '"image": record["pic"], "question": record["q"], "answer": record["label"]',
        ),
    ],
)
def test_the_suggested_transform_goes_by_the_cells(load, tmp_path, kind, table, body):
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(CorpusError, match=re.escape(f"transform=lambda record: {{{body}}}")):
        load(kind, tmp_path)


def test_a_txt_with_a_header_is_a_table_of_captions(load, tmp_path):
    picture(tmp_path / "Images/a.png")
    (tmp_path / "captions.txt").write_text("image,caption\na.png,A child .\na.png,A girl .\n")
    assert answers(load("vision", tmp_path)["train"]) == ["A child .", "A girl ."]
