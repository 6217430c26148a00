"""How often a build reads a manifest that is too large to keep in memory. The data is synthetic."""

import pytest

import polycorpus
from polycorpus.builders.engine import plan
from polycorpus.registry import KINDS
from support.opens import counting_opens
from support.quiz import Quiz, texts, write_table

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.CorpusWarning")
SPLITS = {"train": "train", "dev": "validation", "test": "test"}


class Surveying(Quiz):
    def survey(self, records):
        self.surveyed = [record.id for record in records]

    def metadata(self):
        return {"surveyed": len(self.surveyed)}

    def read(self, file):
        for record in super().read(file):
            yield polycorpus.reports.Skip(record.source, "bad") if record.id.startswith("bad") else record


class Unchanging(Surveying):
    def _survey_changed_records(self):
        return False


class Arranging(Surveying):
    def arranger(self):
        return backwards


def backwards(entries):
    return reversed(list(entries))


@pytest.fixture
def manifest(tmp_path):
    rows = [{"text": f"{number} {'x' * 300}", "split": [*SPLITS][number % 3]} for number in range(600)]
    write_table(tmp_path / "m.csv", rows)
    return {name: [row["text"] for row in rows if row["split"] == mark] for mark, name in SPLITS.items()}


def passes(load, folder, **options):
    """Return the rows, and how often the manifest was opened."""
    with counting_opens(large=True) as opens:
        return load("quiz", folder, **options), opens["m.csv"]


def test_the_scan_finds_the_official_splits(load, manifest, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "quiz", Surveying)
    data, count = passes(load, tmp_path, keep_columns=True)
    assert texts(data) == manifest and count == 2


@pytest.mark.parametrize(("room", "expected"), [(1000, 3), (10, 7)])
def test_an_arranger_takes_one_pass_for_all_splits(room, expected, load, manifest, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "quiz", Arranging)
    monkeypatch.setattr(plan, "_WAITING_ENTRIES", room)
    data, count = passes(load, tmp_path)
    assert texts(data) == {name: rows[::-1] for name, rows in manifest.items()} and count == expected


def test_limit_takes_one_pass_for_all_splits(load, manifest, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "quiz", Surveying)
    data, count = passes(load, tmp_path, limit=150)
    assert texts(data) == {name: rows[:150] for name, rows in manifest.items()}
    assert count == 4  # the split column, the held-out records, the survey and the build


def test_the_build_reuses_the_records_that_a_limited_survey_saw(load, manifest, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "quiz", Unchanging)
    data, count = passes(load, tmp_path, limit=150)
    assert texts(data) == {name: rows[:150] for name, rows in manifest.items()} and count == 3


def test_the_survey_does_not_see_records_in_no_split(load, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "quiz", Surveying)
    write_table(tmp_path / "m.csv", [{"text": f"in {mark}", "split": mark} for mark in ("train", "", "test")])
    data = load("quiz", tmp_path)
    assert texts(data) == {"train": ["in train"], "test": ["in test"]}
    assert polycorpus.report(data).metadata == {"surveyed": 2}


def test_test_rows_stay_held_out_where_every_training_row_is_skipped(load, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "quiz", Surveying)
    write_table(tmp_path / "m.csv", [{"text": "bad", "split": "train"}, {"text": "good", "split": "test"}])
    assert texts(load("quiz", tmp_path)) == {"test": ["good"]}
