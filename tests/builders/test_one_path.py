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
    rows = datasets.concatenate_datasets(list(process(table, DNAProcessor()).values()))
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


def ids_by_sequence(rows):
    return {row["seq"]: row["id"] for row in rows}


def readings(stream):
    """Return the stream as it is, shuffled, and shard by shard."""
    return [stream, stream.shuffle(seed=1, buffer_size=3), [*stream.shard(2, 1), *stream.shard(2, 0)]]


def test_a_sharded_stream_without_ids_gives_a_row_one_id_however_it_is_read():
    stream = sequences().remove_columns("id").to_iterable_dataset(4)
    plain, *others = map(ids_by_sequence, readings(process(stream, kind="dna")))
    assert len(set(plain.values())) == 24 and others == [plain, plain]
    _, unwanted = plain.popitem()
    assert ids_by_sequence(process(stream, kind="dna", exclude=[unwanted])) == plain
    with pytest.raises(OptionError, match="rows are numbered"):
        process(stream, kind="dna", exclude=[unwanted, "3"])


def test_a_sharded_stream_without_ids_excludes_the_rows_that_a_dataset_does():
    table = sequences().remove_columns("id")
    expected = ids_by_sequence(process(table, kind="dna", exclude=["3", "20"]))
    assert len(expected) == 22
    for rows in readings(process(table.to_iterable_dataset(4), kind="dna", exclude=["3", "20"])):
        assert sorted((row["seq"], row["id"]) for row in rows) == sorted(expected.items())


def test_a_late_class_is_reported_with_its_row():
    table = sequences(120, label=["b", "c"] * 55 + ["a"] * 10)
    with pytest.raises(CorpusError, match="train#111 has the class 'a'"):
        list(process(table.to_iterable_dataset(), kind="dna"))


@pytest.mark.parametrize(
    ("column", "options"), [("set", {}), ("partition", {"validation_fraction": 0.4}), ("split", {})]
)
def test_a_column_of_marks_gives_the_splits_of_a_build(column, options, load, tmp_path):
    table = sequences(**{column: ["train"] * 20 + ["test"] * 3 + ["valid"]})
    table.to_parquet(tmp_path / "rows.parquet")
    built = load("dna", data_files=str(tmp_path / "rows.parquet"), **options)
    expected = {name: [(row["id"], name) for row in rows] for name, rows in built.items()}
    assert len(expected["test"]) == 3
    for given in (table, table.to_iterable_dataset(2), datasets.DatasetDict(train=table)):
        made = process(given, DNAProcessor(), **options)
        assert {name: [(row["id"], row["split"]) for row in rows] for name, rows in made.items()} == expected
    listed = process(table.to_list(), kind="dna", **options)
    assert {(row["id"], row["split"]) for row in listed} == {pair for pairs in expected.values() for pair in pairs}


def test_a_streams_late_marks_hold_their_rows_out():
    table = sequences(104, subset=["train"] * 102 + ["test", "valid"])
    rows = process(table.to_iterable_dataset(), kind="dna")
    assert [row["split"] for row in rows] == ["train"] * 102 + ["test", "validation"]


def test_plain_rows_keep_their_splits_except_under_a_held_out_name():
    plain = process(sequences(), kind="dna")
    divided = process(plain.train_test_split(0.5, seed=0), DNAProcessor())
    assert {name: set(rows["split"]) for name, rows in divided.items()} == {"train": {"train"}, "test": {"test"}}
    joined = process(datasets.concatenate_datasets(list(divided.values())), DNAProcessor())
    assert list(joined["split"]) == ["train"] * 12 + ["test"] * 12


@pytest.mark.parametrize("dropped", [[], ["id"]])
def test_plain_sequences_without_coordinates_are_divided_as_in_a_build(dropped, load, tmp_path):
    sequences().remove_columns(dropped).to_parquet(tmp_path / "rows.parquet")
    files = str(tmp_path / "rows.parquet")
    built = load("dna", data_files=files, validation_fraction=0.4)
    made = process(load("dna", data_files=files)["train"], kind="dna", validation_fraction=0.4)
    assert {name: list(rows) for name, rows in made.items()} == {name: list(rows) for name, rows in built.items()}


def test_a_datasets_transform_is_not_ignored():
    with pytest.raises(OptionError, match="with_transform"):
        process(sequences().with_transform(dict), kind="dna")


def test_exclude_refuses_a_number_that_several_splits_have():
    splits = datasets.DatasetDict(train=sequences(), test=sequences(26).skip(24)).remove_columns("id")
    streams = datasets.IterableDatasetDict({name: rows.to_iterable_dataset() for name, rows in splits.items()})
    for given in (splits, streams):
        with pytest.raises(OptionError, match="train and test each have one"):
            process(given, kind="dna", exclude=["0"])
    assert process(splits, kind="dna", exclude=["2"]).num_rows == {"train": 23, "test": 2}


def test_exclude_warns_if_it_matches_no_row():
    for given in (sequences().to_list(), sequences()):
        with pytest.warns(polycorpus.CorpusWarning, match="no row has an id that exclude lists"):
            rows = process(given, kind="dna", exclude=["nope"])
    assert "no row has an id that exclude lists" in polycorpus.report(rows).doubts[0]


def test_exclude_reads_a_file_of_numbers_for_a_sharded_stream(tmp_path):
    (tmp_path / "bad.txt").write_text("3\n20\n")
    stream = sequences().remove_columns("id").to_iterable_dataset(4)
    rows = process(stream, kind="dna", exclude=str(tmp_path / "bad.txt"))
    assert [int(row["id"]) for row in rows] == [number for number in range(24) if number not in (3, 20)]


def test_a_stream_that_is_read_whole_keeps_its_rows_when_shuffled():
    stream = sequences(60).to_iterable_dataset(4)
    joined = datasets.concatenate_datasets([stream.take(3), stream.skip(20)])
    rows = process(joined, kind="dna", keep_columns="sequence").shuffle(seed=1, buffer_size=3)
    assert sorted(row["id"] for row in rows) == sorted(row["id"] for row in joined)
