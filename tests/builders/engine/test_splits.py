"""Which side each row lands on, shown on synthetic speech."""

import pytest

import polycorpus
from polycorpus import CorpusError
from polycorpus.builders.engine.plan import group_draw
from support.speech import write_clip, write_corpus, write_jsonl


def ids(data):
    return {name: [row["id"] for row in rows] for name, rows in data.items()}


def test_draws_never_change_between_releases():
    assert group_draw("wavs/a.wav", 42) == 0.19108072406612842


def test_draws_are_uniform():
    assert sum(group_draw(f"clip{number}.wav", 42) < 0.1 for number in range(20_000)) == pytest.approx(2000, abs=150)


def test_a_row_keeps_its_side_as_the_corpus_grows_or_moves(load, tmp_path):
    small = ids(load("speech", write_corpus(tmp_path / "a", 20), validation_fraction=0.3))
    large = load("speech", write_corpus(tmp_path / "b", 40), validation_fraction=0.3)
    for name, rows in large.items():
        assert set(small[name]) < set(rows["id"]) and set(rows["split"]) == {name}
    assert ids(load("speech", tmp_path / "a", validation_fraction=0.3, seed=1)) != small


def segments(folder, recordings):
    for number in range(recordings):
        write_clip(folder / f"{number}.wav", number, 0.4)
    rows = [
        {"audio": f"{n}.wav", "text": "hi", "start": k / 10, "end": (k + 1) / 10}
        for k in range(3)
        for n in range(recordings)
    ]
    write_jsonl(folder / "list.jsonl", rows)
    return folder


@pytest.mark.parametrize("fraction, expected", [(1e-9, 3), (0.5, None), (1 - 1e-9, 21)])
def test_a_recording_stays_on_one_side_and_no_side_is_empty(fraction, expected, load, tmp_path):
    data = load("speech", segments(tmp_path, 8), validation_fraction=fraction)
    assert set(data["train"]["source"]).isdisjoint(data["validation"]["source"])
    assert all(set(rows["split"]) == {name} for name, rows in data.items())
    assert polycorpus.report(data).kept == 24
    assert expected in (None, len(data["validation"]))


def test_streams_move_no_group(load, tmp_path):
    assert ids(load("speech", segments(tmp_path, 3), validation_fraction=1e-9, streaming=True))["validation"] == []


def test_a_single_group_cannot_be_split(load, tmp_path):
    with pytest.raises(CorpusError, match="one group.*validation_fraction=0"):
        load("speech", segments(tmp_path, 1), validation_fraction=0.5)


@pytest.mark.parametrize("streaming", [False, True])
def test_split_folders(streaming, load, tmp_path):
    write_corpus(tmp_path / "train", 2)
    write_corpus(tmp_path / "test", 1, first_seed=2)
    expected = {"train": ["train/clip0", "train/clip1"], "test": ["test/clip0"]}
    assert ids(load("speech", tmp_path, streaming=streaming)) == expected


def test_one_manifest_above_the_split_folders(load, tmp_path):
    names = ["train/a.wav", "validation/b.wav", "spare/c.wav"]
    write_jsonl(tmp_path / "list.jsonl", [{"audio": name, "text": "hi"} for name in names])
    for seed, name in enumerate(names):
        write_clip(tmp_path / name, seed)
    with pytest.warns(UserWarning, match=r"outside the split folders \(such as spare/c.wav"):
        assert ids(load("speech", tmp_path)) == {"train": ["train/a"], "validation": ["validation/b"]}
    with pytest.raises(CorpusError, match="already has a validation split"):
        load("speech", tmp_path, validation_fraction=0.1)


def test_a_media_files_own_name_makes_no_split(load, tmp_path):
    write_corpus(tmp_path / "a", 1, prefix="test-")
    write_corpus(tmp_path / "b", 1, prefix="train_")
    assert ids(load("speech", tmp_path)) == {"train": ["a/test-0", "b/train_0"]}


def test_a_split_without_rows_is_left_out_and_named(load, tmp_path):
    write_corpus(tmp_path / "train", 1)
    (write_corpus(tmp_path / "test", 1) / "clip0.wav").unlink()
    with pytest.warns(UserWarning, match="1 skipped"), pytest.warns(UserWarning, match="test split has no rows"):
        assert list(load("speech", tmp_path)) == ["train"]


@pytest.mark.parametrize("streaming", [False, True])
def test_a_table_with_only_its_header_is_an_error(streaming, load, tmp_path):
    (tmp_path / "metadata.csv").write_text("file_name,text\n")
    with pytest.raises(CorpusError, match="holds no records"):
        list(load("speech", tmp_path, streaming=streaming)["train"])
