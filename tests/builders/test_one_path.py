"""A build, a stream, `process` and a collator give the same rows. The data is synthetic."""

import pickle

import datasets
import numpy as np
import PIL.Image
import pytest
import torch
from datasets import ClassLabel, Dataset

import polycorpus
from polycorpus import CorpusError, DataCollatorForCSM, DataCollatorForDNA, DNAProcessor, process
from polycorpus.errors import OptionError
from support import speech
from support.one_path import assert_one_path

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.CorpusWarning")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def segments(folder, **more):
    """Six segments of three recordings, which the table embeds."""
    files = [speech.write_clip(folder / f"{number}.wav", number, seconds=0.5).read_bytes() for number in range(3)]
    columns = {
        "id": [f"s{number}" for number in range(6)],
        "audio": [{"bytes": files[number // 2], "path": f"{number // 2}.wav"} for number in range(6)],
        "text": [f"words {number}" for number in range(6)],
        "start": [0.0, 0.25] * 3,
        "end": [0.2, 0.4] * 3,
    }
    return Dataset.from_dict(columns | more)


def sequences(count=24, **more):
    letters = np.random.default_rng(0).choice(list("ACGT"), (count, 40))
    return Dataset.from_dict({"id": [f"r{n}" for n in range(count)], "sequence": [*map("".join, letters)], **more})


def test_speech_segments(load, tmp_path):
    processor = speech.toy_processor()
    table = segments(tmp_path, speaker=[0, 1] * 3)
    built = assert_one_path(load, tmp_path, "speech", table, processor, DataCollatorForCSM(processor))
    assert list(built["train"]["duration"]) == pytest.approx([0.2, 0.15] * 3)


@pytest.mark.parametrize(
    ("more", "options", "rows"),
    [
        ({"speaker": ["Ann", "Bo"] * 3}, {"where": {"speaker": "Bo"}}, 3),
        ({"speaker": ["Ann", "Bo"] * 3, "conversation_id": list("aabbcc")}, {}, 3),
        ({}, {"min_duration": 0.18, "exclude": ["s0"]}, 2),
    ],
)
def test_speech_options(more, options, rows, load, tmp_path):
    built = assert_one_path(load, tmp_path, "speech", segments(tmp_path, **more), speech.toy_processor(), **options)
    assert len(built["train"]) == rows


def test_dna_table(load, tmp_path):
    processor = DNAProcessor()
    collator = DataCollatorForDNA(processor, "classification")
    assert_one_path(load, tmp_path, "dna", sequences(label=[0, 1] * 12), processor, collator)


def halves(record):
    return [
        {"id": f"{record['id']}{part}", "seq": record["sequence"][at : at + 20]} for part, at in (("a", 0), ("b", 20))
    ]


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"validation_fraction": 0.4}, 24),
        ({"window_size": 10}, 96),
        ({"transform": halves}, 48),
        ({"limit": 5}, 5),
    ],
)
def test_dna_options(options, rows, load, tmp_path):
    built = assert_one_path(load, tmp_path, "dna", sequences(), DNAProcessor(), **options)
    assert polycorpus.report(built).kept == rows


def test_class_names_are_kept(load, tmp_path):
    table = sequences(label=[0, 1] * 12).cast_column("label", ClassLabel(names=["no", "yes"]))
    assert_one_path(load, tmp_path, "dna", table, DNAProcessor())
    assert process(table, kind="dna").features["label"].names == ["no", "yes"]


def test_own_columns_and_held_out_rows_are_kept():
    table = sequences(note=[{"n": n} for n in range(24)], split=["train"] * 20 + ["test"] * 4)
    rows = process(table, DNAProcessor())
    assert [list(rows[name]) for name in ("note", "split")] == [list(table[name]) for name in ("note", "split")]
    divided = process(table, DNAProcessor(), validation_fraction=0.4)
    assert list(divided) == ["train", "validation", "test"]
    assert list(divided["test"]["id"]) == ["r20", "r21", "r22", "r23"]


def test_a_picture_under_any_name():
    record = {"scan": PIL.Image.new("RGB", (32, 32), "red"), "question": "Total?", "answer": "Yes"}
    assert process(Dataset.from_list([record]), kind="vision")[0]["images"][0].getpixel((0, 0)) == (255, 0, 0)
    assert process([record], kind="vision")[0]["images"][0].getpixel((0, 0)) == (255, 0, 0)
    with pytest.raises(OptionError, match="'scan', 'back' could each hold the image"):
        process([record | {"back": record["scan"]}], kind="vision")


def test_a_stream_stops_at_a_class_that_its_first_rows_lack():
    table = sequences(130, label=["exon", "intron"] * 60 + ["enhancer"] * 10)
    assert process(table, DNAProcessor()).features["label"].names == ["enhancer", "exon", "intron"]
    with pytest.raises(CorpusError, match="the class 'enhancer'"):
        list(process(table.to_iterable_dataset(), DNAProcessor()))


def test_a_collator_stops_where_only_the_corpus_could_tell(tmp_path):
    collator = DataCollatorForCSM(speech.toy_processor())
    with pytest.raises(CorpusError, match="speaker without a number"):
        collator(list(segments(tmp_path, speaker=["Ann", "Bo"] * 3)))
    with pytest.raises(CorpusError, match="must be read together"):
        collator(list(segments(tmp_path, conversation_id=list("aabbcc"))))


@pytest.mark.parametrize("options", [{}, {"keep_columns": "sequence"}])  # read a batch at a time, and read whole
def test_a_processed_stream_pickles_and_is_shared_among_workers(options):
    table = sequences()
    stream = pickle.loads(pickle.dumps(process(table.to_iterable_dataset(4), DNAProcessor(), **options)))
    loader = torch.utils.data.DataLoader(stream, batch_size=None, num_workers=2)
    assert sorted(row["id"] for row in loader) == sorted(table["id"])


def test_a_resumed_stream_does_not_take_its_rows_for_duplicates(tmp_path):
    stream = process(segments(tmp_path).to_iterable_dataset(), kind="speech")
    rows = iter(stream)
    next(rows), next(rows)
    state = stream.state_dict()
    rest = [row["id"] for row in rows]
    stream.load_state_dict(state)
    assert [row["id"] for row in stream] == rest == ["s2", "s3", "s4", "s5"]
