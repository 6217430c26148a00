"""The names of classes and targets travel with the rows."""

import pytest
from datasets import ClassLabel, Dataset, Features, Value, load_dataset, load_from_disk

from polycorpus import DNAProcessor, mix, process
from polycorpus.rows.classes import class_names
from support.dna import random_bases, write_bed, write_fasta

pytestmark = pytest.mark.filterwarnings("ignore:.* rows? kept")
TABLE = "seq,label,Dev,Hk,n\nACGT,quiet,0.5,1,0\nAAAA,Active,2,0,1\nCCCC,none,3,1,1\nGGGG,active,4,1,0\nTTTT,NA,5,0,1\n"


@pytest.mark.parametrize(
    ("options", "names", "labels"),
    [
        ({}, ["Active", "none", "quiet"], [2, 0, 1, 0, None]),
        ({"where": {"n": 0}}, ["Active", "none", "quiet"], [2, 0]),  # the classes of the whole corpus
        (
            {"label_values": {"quiet": 0, "none": 0, "active": 2}},
            ["quiet/none", "LABEL_1", "active"],
            [0, 2, 0, 2, None],
        ),
        ({"label_values": {"quiet": 0.5, "active": 2}}, None, [0.5, 2, None, 2, None]),
        ({"label_column": "Dev"}, ["Dev"], [0.5, 2, 3, 4, 5]),
        ({"label_column": ["Hk", "n"]}, ["Hk", "n"], [[1, 0], [0, 1], [1, 1], [1, 0], [0, 1]]),
    ],
)
def test_tables(load, tmp_path, options, names, labels):
    (tmp_path / "a.csv").write_text(TABLE)
    for streaming in (True, False):
        rows = load("dna", tmp_path / "a.csv", split="train", streaming=streaming, **options)
        assert [row["label"] for row in rows] == labels
        assert class_names(rows.shuffle(seed=0).filter(lambda row: True).take(1)) == names


@pytest.mark.parametrize("options", [{}, {"label_column": ["Hk", "Dev"]}])
def test_names_survive_processing_mixing_and_files(load, tmp_path, options):
    (tmp_path / "a.csv").write_text(TABLE)
    rows = load("dna", tmp_path / "a.csv", split="train", **options)
    rows.save_to_disk(tmp_path / "saved")
    rows.to_parquet(tmp_path / "rows.parquet")
    copies = [
        process(rows, DNAProcessor()),
        mix({"a": rows, "b": rows}),
        load_from_disk(tmp_path / "saved"),
        load_dataset("parquet", data_files=str(tmp_path / "rows.parquet"), cache_dir=tmp_path, split="train"),
        load("dna", tmp_path / "rows.parquet", split="train"),
    ]
    assert class_names(rows) and [class_names(each) for each in copies] == [class_names(rows)] * len(copies)
    assert Features._from_yaml_list(rows.features._to_yaml_list()) == rows.features  # as on a dataset card


def test_a_parquet_file_of_datasets_names_its_classes(load, tmp_path):
    features = Features(sequence=Value("string"), Label=ClassLabel(names=["no site", "donor"]))
    Dataset.from_dict({"sequence": ["AC", "GT", "AA"], "Label": [1, 0, -1]}, features).to_parquet(
        tmp_path / "a.parquet"
    )
    rows = load("dna", tmp_path, split="train", window_size=2)
    assert (class_names(rows), list(rows["label"])) == (["no site", "donor"], [1, 0, None])


def test_regions(load, tmp_path):
    options = {"genome": write_fasta(tmp_path / "g.fa", {"1": random_bases(3000)}), "window_size": 10, "split": "train"}
    for start, name in ((100, "ctcf"), (500, "pol2")):
        write_bed(tmp_path / "peaks" / f"{name}.bed", [(1, start, start + 10, name.upper())])
    assert class_names(load("regions", tmp_path / "peaks", **options)) == ["ctcf", "pol2"]
    for more, words in (({"multi_label": False}, ["ctcf", "pol2"]), ({"label_column": "name"}, ["CTCF", "POL2"])):
        rows = load("regions", tmp_path / "peaks", negatives=1, **more, **options)
        assert [class_names(rows)[label] for label in rows["label"]] == [words[0], "background", words[1], "background"]


def test_other_rows_have_none():
    for rows in (None, [{"label": 1}], Dataset.from_dict({"label": [1]}), Dataset.from_dict({"text": ["a"]})):
        assert class_names(rows) is None
