"""The splits that a corpus names itself. The data is synthetic, but for the MIDI files."""

from contextlib import nullcontext

import pytest
from datasets import Dataset

import polycorpus
from polycorpus import CorpusWarning
from polycorpus.collators.draws import Draws
from support.quiz import texts, write_table

pytestmark = pytest.mark.filterwarnings("error::polycorpus.CorpusWarning")

LAYOUTS = [
    {"train.tsv": "train", "dev.csv": "validation", "test_manifest.json": "test"},
    {"data/train-00000-of-00002.parquet": "train", "data/test-00000-of-00002.parquet": "test"}
    | {"data/train-00001-of-00002.parquet": "train", "data/test-00001-of-00002.parquet": "test"},
    {"x/train-clean-100/a.csv": "train", "x/train-other-500/a.csv": "train", "x/test-other/1/a.csv": "test"}
    | {"x/dev-clean/a.csv": "dev_clean", "x/dev-other/a.csv": "dev_other"},
    {"Train/a.csv": "train", "VAL/a.csv": "validation"},
    {"captions_train2017.json": "train", "captions_val2017.json": "validation"},
    {"train/train.csv": "train", "train/valid.csv": "validation", "test/train.csv": "test"},
    {"test.csv": "test", "dev.csv": "validation"},
    {"data.csv": "train", "enhancers_val.csv": "validation", "Held-Out/a.csv": "test"},
    {"a/a.csv": "train", "Val Set/a.csv": "validation", "Crash Test Dummies/a.csv": "train"},
    {"eval_corpus/train.csv": "train", "eval_corpus/test.csv": "test"},
    {"dev-clean/a.csv": "train", "dev-other/a.csv": "train"},
    {"a/a.csv": "train", "child_development/a.csv": "train", "my driving test.csv": "train"},
    {"train.csv": "train", "validated.csv": "train", "contest.csv": "train"},
]


def write(folder, names):
    for name in names:
        write_table(folder / name, [name])
    return folder


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_names_count_where_they_set_some_records_apart(layout, streaming, quiz, tmp_path):
    expected = {split: sorted(name for name in layout if layout[name] == split) for split in layout.values()}
    assert texts(quiz(write(tmp_path, layout), streaming=streaming)) == expected
    assert texts(quiz(tmp_path, streaming=streaming, official_splits=False)) == {"train": sorted(layout)}


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "train.csv", "test.csv"])
@pytest.mark.parametrize("column, options", [("Split", {}), ("set", {}), ("Teil", {"columns": {"split": "Teil"}})])
def test_a_split_column(name, column, options, quiz, tmp_path):
    path = write_table(tmp_path / name, [{"text": each, column: each} for each in ("Train", "val", "TEST", "train ")])
    for where in (tmp_path, path):
        data = quiz(where, **options)
        assert texts(data) == {"train": ["Train", "train"], "validation": ["val"], "test": ["TEST"]}
        assert polycorpus.report(data).unused == {}


def test_a_column_of_other_words_is_no_split(quiz, tmp_path):
    write_table(tmp_path / "a.csv", [{"text": each, "set": each} for each in ("train", "cars", "boats")])
    assert list(texts(data := quiz(tmp_path))) == ["train"] and list(polycorpus.report(data).unused) == ["set"]


@pytest.mark.parametrize("in_memory", [False, True])
def test_blank_cells_beside_test_are_train_and_unknown_values_are_asked_about(in_memory, quiz, tmp_path):
    def read(other, **options):
        rows = [{"text": "a", "split": other}, {"text": "b", "split": "test"}]
        if in_memory:
            return polycorpus.process(Dataset.from_list(rows), kind="quiz", **options)
        return quiz(write_table(tmp_path / "a.csv", rows), **options)

    expected = {"train": ["a"], "test": ["b"]}
    assert texts(read("")) == expected
    with pytest.raises(polycorpus.CorpusError, match="unknown values.*'learn'.*transform=.*official_splits=False"):
        read("learn")
    named = read("learn", transform=lambda row: row | {"split": "train"} if row["split"] == "learn" else row)
    assert texts(named) == expected


def test_a_list_of_files_is_read_as_a_glob_and_a_dict_as_it_is(quiz, tmp_path):
    paths = [str(write(tmp_path, ["train.csv", "test.csv"]) / name) for name in ("train.csv", "test.csv")]
    assert list(quiz(data_files=paths)) == list(quiz(data_files=f"{tmp_path}/*.csv")) == ["train", "test"]
    assert list(quiz(data_files={"train": paths})) == list(quiz(data_files=paths, official_splits=False)) == ["train"]
    assert list(quiz(data_files=paths[1:])) == ["train"]


@pytest.mark.parametrize("streaming", [False, True])
def test_no_held_out_record_reaches_train_by_another_manifest(streaming, quiz, tmp_path):
    for name, rows in {"train.csv": "abc", "test.csv": "cd", "all.csv": "abcde"}.items():
        write_table(tmp_path / name, rows)
    with pytest.warns(CorpusWarning) if not streaming else nullcontext():
        data = quiz(tmp_path, on_error="raise", streaming=streaming)
    assert texts(data) == {"train": ["a", "b"], "test": ["c", "d"]}
    assert streaming or polycorpus.report(data).reasons == {"in no official split": 5, "also held out": 1}


@pytest.mark.parametrize("name, kept_as", [("dev.csv", "dev"), ("validation.csv", "official_validation")])
def test_validation_fraction_still_works_beside_an_official_split(name, kept_as, quiz, tmp_path):
    write_table(tmp_path / "train.csv", map(str, range(30)))
    found = texts(quiz(write(tmp_path, [name]), validation_fraction=0.3))
    assert found.pop(kept_as) == [name]
    assert list(found) == ["train", "validation"] and sorted(sum(found.values(), []), key=int) == [*map(str, range(30))]


@pytest.mark.parametrize("link, target", [("validation", "dev"), ("z/val", "../clips/2"), ("a/val", "../clips/2")])
def test_a_linked_folder_counts_under_either_name(link, target, quiz, tmp_path):
    held_out = f"{target.removeprefix('../')}/a.csv"
    (write(tmp_path, ["train/a.csv", held_out]) / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to(target)
    assert texts(quiz(tmp_path)) == {"train": ["train/a.csv"], "validation": [held_out]}


def test_the_card_of_a_clone(quiz, tmp_path):
    card = "---\nconfigs:\n- config_name: default\n  data_files:\n  - {split: train, path: a*}\n  - {split: %s}\n---\n"
    (write(tmp_path, ["a.csv", "b.csv", "c.csv"]) / "README.md").write_text(card % "test, path: b*")
    assert texts(data := quiz(tmp_path)) == {"train": ["a.csv"], "test": ["b.csv"]}
    assert "c.csv" in polycorpus.report(data).unused
    assert texts(quiz(tmp_path, official_splits=False)) == {"train": ["a.csv", "b.csv", "c.csv"]}
    (tmp_path / "README.md").write_text(card % "test, path: gone*")
    assert texts(quiz(tmp_path)) == {"train": ["a.csv", "b.csv", "c.csv"]}


def test_a_few_folders_with_such_names_cost_no_rows(quiz, tmp_path):
    names = [f"{band}/a.csv" for band in ("Train", "Test Dept", *range(30))]
    with pytest.raises(polycorpus.CorpusError, match="few of the files.*official_splits=False.*data_files"):
        quiz(write(tmp_path, names))
    assert quiz(tmp_path, official_splits=False).num_rows == {"train": 32}
    splits = {"train": "Train/*", "test": "Test Dept/*"}
    assert quiz(tmp_path, data_files=splits).num_rows == {"train": 1, "test": 1}


@pytest.mark.filterwarnings("ignore:.*rows kept")
def test_real_midi_files_named_test_stay_whole(real_data, load):
    assert list(load("midi", real_data / "midi", streaming=True)) == ["train"]


def test_rows_of_any_held_out_split_are_not_augmented():
    names = ["train", "dev_clean", "test_other", "official_validation", "extra", None]
    assert Draws([{"split": name} for name in names], None).training.tolist() == [1, 0, 0, 0, 1, 1]
