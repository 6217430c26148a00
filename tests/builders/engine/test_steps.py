"""Steps, the one scan, `exclude=`, and the reading options of any builder. The data is synthetic."""

import datasets
import pytest

import polycorpus
from polycorpus import BadRecord, report
from polycorpus.errors import OptionError
from polycorpus.registry import KINDS
from support.quiz import Quiz, texts, write_table

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.CorpusWarning")


class Count:
    batch_size = 3

    def features(self):
        return {"letters": datasets.Value("int32")}

    def fingerprint(self):
        return "letters"

    def models(self):
        return []

    def __call__(self, rows, log):
        for row in rows:
            if row["text"] == "bad":
                log.skip(row, BadRecord("not wanted"))
        return [row | {"letters": len(row["text"])} for row in rows if row["text"] != "bad"]


class Counted(Quiz):
    def steps(self):
        return [Count()]


@pytest.mark.parametrize("settings", [{}, {"streaming": True}, {"num_proc": 2}])
def test_a_step_adds_columns_and_reports_rows(settings, load, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "quiz", Counted)
    data = load("quiz", data_files=str(write_table(tmp_path / "a.csv", ["a", "bad", "ccc", "dd"])), **settings)
    assert [(row["text"], row["letters"]) for row in data["train"]] == [("a", 1), ("ccc", 3), ("dd", 2)]
    if "streaming" not in settings:
        assert [(skip.source, skip.reason) for skip in report(data).skipped] == [("a.csv:3", "not wanted")]


def test_options_splits_and_the_survey_share_one_scan(load, tmp_path, monkeypatch):
    passes, surveyed = [], []

    class Watched(Quiz):
        def read(self, file):
            passes.append(file.name)
            return super().read(file)

        def survey(self, records):
            surveyed.extend(record.id for record in records)

    monkeypatch.setitem(KINDS, "quiz", Watched)
    splits = ["train", "test", "dev", "train"]
    write_table(tmp_path / "rows.csv", [{"text": f"t{n}", "split": each, "n": n} for n, each in enumerate(splits)])
    data = load("quiz", tmp_path, keep_columns="n", where={"n": [0, 1, 2]})
    assert texts(data) == {"train": ["t0"], "validation": ["t2"], "test": ["t1"]}
    assert surveyed == ["t0", "t1", "t2", "t3"] and len(passes) == 2


@pytest.mark.parametrize("streaming", [False, True])
def test_exclude_follows_the_content_of_its_file(streaming, quiz, tmp_path):
    write_table(tmp_path / "rows.csv", list("abc"))
    for suspect, kept in (("a", ["b", "c"]), ("b", ["a", "c"])):
        audit = write_table(tmp_path / "audit.csv", [{"id": each, "suspect": int(each == suspect)} for each in "ab"])
        data = quiz(tmp_path, exclude=str(audit), streaming=streaming)
        assert texts(data) == {"train": kept}
        assert streaming or report(data).reasons == {"left out by exclude": 1}


def test_exclude_takes_lines_and_names_a_missing_file(quiz, tmp_path):
    table = write_table(tmp_path / "corpus/rows.csv", list("abc"))
    (tmp_path / "ids.txt").write_text("a\n\nc\n")
    assert texts(quiz(table.parent, exclude=tmp_path / "ids.txt")) == {"train": ["b"]}
    with pytest.raises(OptionError, match="no such file"):
        quiz(table.parent, exclude="other.txt")


def test_exclude_matches_the_ids_of_windows(load, tmp_path):
    (tmp_path / "g.fa").write_text(">chr1\n" + "ACGTTGCA" * 4 + "\n")
    ids = list(load("dna", tmp_path, window_size=8)["train"]["id"])
    data = load("dna", tmp_path, window_size=8, exclude=[ids[1]], processor=polycorpus.DNAProcessor())
    assert list(data["train"]["id"]) == [ids[0], *ids[2:]]


def test_an_edited_transform_rebuilds(quiz, tmp_path):
    write_table(tmp_path / "rows.csv", [{"said": "a"}])
    assert texts(quiz(tmp_path, transform=lambda record: {"text": record["said"] + "1"})) == {"train": ["a1"]}
    assert texts(quiz(tmp_path, transform=lambda record: {"text": record["said"] + "2"})) == {"train": ["a2"]}


def test_path_columns_reach_the_records_of_any_builder(load, tmp_path, monkeypatch):
    class Notes(polycorpus.CorpusBuilder):
        KIND, SUFFIXES = "notes", (".md",)

        def columns(self):
            return {"text": datasets.Value("string")}

        def read(self, file):
            yield polycorpus.Record(file.name, file.name, file.name, {"text": file.read_text()})

    monkeypatch.setitem(KINDS, "notes", Notes)
    for name in ("ann_train", "bo_train", "cy_test"):
        (tmp_path / f"{name}.md").write_text(name)
    options = {"path_pattern": "{author}_{split}", "keep_columns": "author", "where": {"author": ["ann", "cy"]}}
    data = load("notes", tmp_path, **options)
    assert {name: list(rows["author"]) for name, rows in data.items()} == {"train": ["ann"], "test": ["cy"]}
