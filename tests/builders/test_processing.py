"""`process`, and rows that were edited after processing. The data is synthetic."""

import warnings
from typing import ClassVar

import datasets
import numpy as np
import pytest
import torch

import polycorpus
from polycorpus import BadRecord, CorpusError, CorpusWarning, as_eval, pack, process, report
from polycorpus.rows.checksums import Edits
from support import runs
from support.music import assert_same_batch
from support.stored import STORED

KINDS = ("speech", "vision", "midi", "dna", "variants", "music")
CURE = r"polycorpus\.process"
pytestmark = pytest.mark.filterwarnings("error::polycorpus.CorpusWarning", "ignore:The chat template puts")


@pytest.fixture(scope="module")
def setups(tmp_path_factory):
    folder = runs.write_corpora(tmp_path_factory.mktemp("corpora"))
    return {kind: runs.setup(kind, folder) for kind in KINDS}


def batch(setup, rows):
    torch.manual_seed(0)
    return setup.collator()(list(rows))


def assert_same_rows(rows, expected):
    for row, other in zip(rows, expected, strict=True):
        np.testing.assert_equal(row, other)


@pytest.mark.parametrize("kind", KINDS)
def test_plain_rows_become_those_of_a_build(kind, setups):
    chosen = setups[kind]
    plain, built, processor = chosen.load(processor=None), chosen.load(), chosen.collator().processor
    rows = process(plain, processor)
    assert rows.features == built.features and rows.format == built.format | {"columns": rows.format["columns"]}
    assert sorted(rows.format["columns"]) == sorted(built.format["columns"])
    assert_same_rows(rows.remove_columns("checksums"), built.remove_columns("checksums"))
    assert process(plain, processor).cache_files == rows.cache_files and report(rows).kept == len(built)
    loose = [list(plain), plain.to_iterable_dataset(), chosen.load(processor=None, streaming=True)]
    for form in [*loose, built, list(built), built.to_iterable_dataset(), datasets.DatasetDict(train=plain)]:
        made = process(form, processor)
        made = list(made["train"] if isinstance(made, dict) else made)
        assert made[0].keys() == built[0].keys() and not any(Edits.of(row).edited for row in made)
        assert_same_batch(batch(chosen, made), batch(chosen, built))


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_no_edit_trips_nothing(kind, setups, tmp_path):
    rows = setups[kind].load()
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.save_to_disk(tmp_path / "saved")
    forms = [
        *(rows.with_format(name) for name in (None, "numpy", "torch")),
        rows.map(lambda row: {"id": row["id"] + "!", "source": "elsewhere", "mos": 4.5}).to_iterable_dataset(),
        datasets.concatenate_datasets([rows, rows.filter(lambda row: row["length"] > 0)]).to_iterable_dataset(),
        as_eval(rows),
        datasets.load_from_disk(tmp_path / "saved"),
        datasets.Dataset.from_parquet(str(tmp_path / "rows.parquet"), cache_dir=str(tmp_path)),
        setups[kind].load(streaming=True),
    ]
    if kind != "music":
        packs = pack(rows, 10_000)
        forms += [
            [row for each in form for row in polycorpus.packing.unpack(each)]
            for form in (packs, packs.with_format("torch"))
        ]
    for number, form in enumerate(forms):
        edits = [Edits.of(row) for row in form]
        assert edits and all(each.made and not each.edited for each in edits), number


def with_text(row, text):
    row["messages"][-1]["content"][0]["text"] = text
    return {"messages": row["messages"]}


EDITS = [
    ("vision", lambda row: with_text(row, "REDACTED")),
    ("vision", lambda row: {"system": "Be brief."}),
    ("dna", lambda row: {"seq": row["seq"][:9]}),
    ("speech", lambda row: with_text(row, "new")),
    ("speech", lambda row: {"training_mask": [0] * len(row["messages"])}),
]


@pytest.mark.parametrize(("kind", "edit"), EDITS)
def test_an_edited_row_gives_the_edited_batch_or_names_the_cure(kind, edit, setups):
    chosen, processor = setups[kind], setups[kind].collator().processor
    expected = batch(chosen, process(chosen.load(processor=None).map(edit), processor))
    old = batch(chosen, chosen.load())["labels"]
    assert old.shape != expected["labels"].shape or not torch.equal(old, expected["labels"])
    for edited in (chosen.load().map(edit), [row | edit(row) for row in chosen.load()]):
        if kind == "speech":  # its processed rows hold no sound
            for attempt in (lambda rows: batch(chosen, rows), lambda rows: process(rows, processor)):
                with pytest.raises(CorpusError, match=f"changed.*{CURE}"):
                    attempt(edited)
            continue
        with pytest.warns(CorpusWarning, match=CURE):
            assert_same_batch(batch(chosen, edited), expected)
        assert_same_batch(batch(chosen, process(edited, processor)), expected)


def test_edited_ids_stand_and_what_came_from_the_old_ones_goes(setups):
    chosen = setups["midi"]
    rows = chosen.load().map(lambda row: {"input_ids": np.r_[row["input_ids"][:1], row["input_ids"]]})
    expected = batch(chosen, rows.remove_columns(["bar_starts", "checksums"]))
    assert_same_batch(batch(chosen, rows), expected)
    again = process(rows, chosen.collator().processor)
    assert_same_batch(batch(chosen, again), expected)
    assert list(again["length"]) == [len(ids) for ids in rows["input_ids"]]


@pytest.mark.parametrize(
    ("kind", "message"),
    [("dna", "works from `seq`"), ("vision", "`token_types` to match"), ("speech", "`frame_types`")],
)
def test_edited_ids_that_cannot_stand(kind, message, setups):
    rows = setups[kind].load().map(lambda row: {"input_ids": np.r_[1, row["input_ids"]]})
    with pytest.raises(CorpusError, match=f"{message}.*{CURE}"):
        batch(setups[kind], rows)


def test_text_and_ids_edited_together_must_agree(setups):
    chosen = setups["dna"]
    rows = chosen.load().map(lambda row: {"seq": row["seq"][:8], "input_ids": row["input_ids"][:8]})
    with pytest.warns(CorpusWarning):
        assert batch(chosen, rows)["input_ids"].shape[1] == 8
    with pytest.raises(CorpusError, match="`input_ids` says otherwise"):
        batch(chosen, rows.map(lambda row: {"input_ids": row["input_ids"][:7]}))


class Letters(polycorpus.CorpusProcessor):
    kinds = ("dna",)
    calls: ClassVar[list] = []

    def features(self):
        return {"input_ids": datasets.List(datasets.Value("int16"))}

    def encode_row(self, row):
        if row["seq"].lower() == "bad":  # a corpus in lower case throughout is read as upper case
            raise BadRecord("not wanted")
        text = f"{row.get('my tag|', '')}{row['seq']}"
        ids = list(self.remembered(lambda: self.calls.append(text) or text.encode(), text))
        return [{"input_ids": ids[first : first + 4]} for first in range(0, len(ids), 4)]


class LettersCollator(polycorpus.SequenceCollator):
    kind, processed_columns = "dna", ("input_ids",)

    def collate(self, rows, draws):
        return self.token_batch([row["input_ids"] for row in rows])


@pytest.fixture
def letters(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr(Letters, "fingerprint", lambda self: "fixed")  # `calls` would change it
    Letters.calls.clear()
    columns = {"seq": ["AC", "bad", "ACGTA", "G"], "my tag|": list("wxyz"), "mos": [0.1, 0.2, None, 0.4]}
    datasets.Dataset.from_dict(columns).save_to_disk(tmp_path / "plain")
    return datasets.load_from_disk(tmp_path / "plain")


@pytest.mark.parametrize("num_proc", [None, 2])
def test_bad_rows_are_reported_from_the_cache_too(letters, num_proc):
    for _ in range(2):
        with pytest.warns(CorpusWarning, match="4 rows kept, 1 skipped"):
            rows = process(letters, Letters(), num_proc=num_proc)
        assert list(rows["id"]) == ["0", "2#0", "2#1", "3"] and report(rows).reasons == {"not wanted": 1}
    process(letters.select([3, 0]), Letters())
    assert len(Letters.calls) == (0 if num_proc else 3)  # remembered, by workers too
    with pytest.raises(CorpusError, match=r"No row could be processed.*not wanted"):
        process(letters.select([1]), Letters())
    assert len(process(letters.select([]), Letters())) == 0


def test_a_stream_logs_its_bad_rows(letters, caplog):
    assert [row["id"] for row in process(letters.to_iterable_dataset(), Letters())] == ["0", "2#0", "2#1", "3"]
    assert "not wanted" in caplog.text


def test_a_users_family_is_watched_without_declaring_anything(letters):
    rows, collator = process(letters.select([0, 2]), Letters()), LettersCollator(Letters())
    assert collator([rows[0] | {"mos": 5.0}])["input_ids"].tolist() == [list(b"wAC")]
    assert collator([rows[0] | {"input_ids": [7]}])["input_ids"].tolist() == [[7]]
    with pytest.warns(CorpusWarning, match=CURE):
        assert collator([rows[0] | {"my tag|": "q"}])["input_ids"].tolist() == [list(b"qAC")]
    with pytest.raises(CorpusError, match=CURE):  # a part of a row would become all of it
        collator([rows[1] | {"seq": "TT"}])
    assert_same_rows(process(rows, Letters()), rows)


def test_a_push_may_embed_the_pictures_that_rows_point_to(setups):
    rows = setups["vision"].load(embed_images=False)
    embedded = datasets.table.embed_table_storage(rows.with_format("arrow")[:]).to_pylist()
    assert embedded[0]["images"][0]["bytes"] and not any(Edits.of(row).edited for row in embedded)
    assert Edits.of(embedded[0] | {"images": embedded[1]["images"]}).edited == ["images"]


def test_rows_of_the_first_release_can_be_processed_again(tmp_path):
    datasets.load_from_disk(STORED / "0.1.0/dna/processed").save_to_disk(tmp_path / "rows")
    old = datasets.load_from_disk(tmp_path / "rows")
    with warnings.catch_warnings(action="ignore"):
        rows = process(old.map(lambda row: {"seq": "ACG"}), polycorpus.DNAProcessor())
    assert rows[0]["input_ids"].tolist() == [3, 4, 5] and rows[0]["checksums"].startswith("seq=")
