"""What every builder does with options, caches, skips and workers, shown on synthetic speech."""

import json
import logging
import os
import warnings

import datasets
import numpy as np
import pytest
import torch

import polycorpus
from polycorpus import CorpusError
from support.speech import toy_processor, write_clip, write_corpus, write_jsonl


def cache_file(data):
    return data["train"].cache_files[0]["filename"]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"validation_fractoin": 0.1}, "Did you mean validation_fraction"),
        ({"validation_fraction": 1}, "below 1"),
        ({"validation_fraction": float("nan")}, "at least 0"),
        ({"limit": 0}, "at least 1"),
        ({"limit": "5"}, "limit must be int"),
        ({"on_error": "ignore"}, "on_error must be"),
        ({"processor": "sesame/csm-1b"}, "takes a polycorpus.CSMProcessor"),
        ({"revision": "main"}, "give repo_id"),
        ({"data_files": "*.none"}, "no file"),
    ],
)
def test_impossible_options(options, message, load, tmp_path):
    with pytest.raises(CorpusError, match=message):
        load("speech", write_corpus(tmp_path, 2), **options)


def test_no_corpus(load, tmp_path):
    for where, message in [(None, "Say where"), (tmp_path / "gone", "no such folder"), (tmp_path, "nothing to read")]:
        with pytest.raises(CorpusError, match=message):
            load("speech", where)


def test_a_second_load_runs_no_codec(load, tmp_path):
    processor = toy_processor()
    first = load("speech", write_corpus(tmp_path, 4), processor=processor)
    processor.tokenizer("a call that leaves truncation on", truncation=True, max_length=3, padding="max_length")
    assert cache_file(load("speech", tmp_path, processor=processor)) == cache_file(first)
    assert cache_file(load("speech", tmp_path, processor=toy_processor())) == cache_file(first)
    assert processor.audio_tokenizer.calls == 4


def test_the_key_covers_options_weights_and_vocabulary(load, tmp_path):
    write_corpus(tmp_path, 3)
    wider = toy_processor()
    wider.tokenizer.add_tokens(["words"])
    choices = [{}, {"limit": 2}, *({"processor": each} for each in (toy_processor(), toy_processor(1), wider))]
    assert len({cache_file(load("speech", tmp_path, **options)) for options in choices}) == len(choices)


@pytest.mark.filterwarnings("ignore:.*rows kept")
@pytest.mark.parametrize("num_proc", [None, 2])
@pytest.mark.parametrize("media", ["corpus", "elsewhere"])
def test_media_that_changes_appears_or_vanishes_gives_fresh_rows(media, num_proc, load, tmp_path):
    def codes():
        data = load("speech", tmp_path / "corpus", processor=toy_processor(), num_proc=num_proc)["train"]
        return [row["sum"] for row in data.map(lambda row: {"sum": int(row["codes"].sum())})]

    (tmp_path / "corpus").mkdir()
    a, b = write_clip(tmp_path / media / "a.wav", 1), tmp_path / media / "b.wav"
    write_jsonl(tmp_path / "corpus/list.jsonl", [{"audio": str(path), "text": "hi"} for path in (a, b)])
    before = codes()
    assert len(before) == 1 and codes() == before
    write_clip(a, 2)  # the same size
    os.utime(a, ns=(1, 1))
    replaced = codes()
    assert replaced != before
    write_clip(b, 1)
    assert codes() == replaced + before
    a.unlink()
    assert codes() == before


def test_a_cache_inside_the_corpus_is_not_part_of_it(load, tmp_path):
    options = {"data_dir": write_corpus(tmp_path, 2), "cache_dir": str(tmp_path / "cache")}
    assert cache_file(load("speech", **options)) == cache_file(load("speech", **options))


@pytest.fixture
def damaged(tmp_path):
    folder = write_corpus(tmp_path / "calls", 8)
    (folder / "clip1.wav").write_bytes((folder / "clip1.wav").read_bytes()[:900])
    (folder / "clip3.wav").write_bytes(b"")
    (folder / "clip5.wav").unlink()
    return folder


@pytest.mark.parametrize("options", [{}, {"num_proc": 2}, {"keep_in_memory": True}])
def test_skips_are_reported_after_a_build_a_cache_hit_and_saving(options, damaged, load, tmp_path):
    expected = [("clip1.wav", "truncated audio"), ("clip3.wav", "empty audio"), ("clip5.wav", "missing file")]
    for _ in range(2):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            data = load("speech", damaged, **options)
        assert sum("5 rows kept, 3 skipped" in str(each.message) for each in caught) == 1
    data.save_to_disk(tmp_path / "saved")
    changed = data["train"].shuffle(0).select([0]).map(lambda row: {"more": 1})
    for each in (data, changed, datasets.load_from_disk(tmp_path / "saved")):
        report = polycorpus.report(each)
        assert report.kept == 5
        assert [(skip.source, skip.reason) for skip in report.skipped] == expected
        assert "metadata.csv:3" in report.skipped[0].detail
    assert str(tmp_path) not in data["train"].info.description


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*rows kept")
def test_many_skips_keep_the_description_small(load, tmp_path):
    write_clip(tmp_path / "0.wav")
    write_jsonl(tmp_path / "list.jsonl", [{"audio": f"{number}.wav", "text": "hi"} for number in range(5001)])
    data = load("speech", tmp_path, keep_in_memory=True)
    assert len(data["train"].info.description) < 200_000
    assert [skip.source for skip in polycorpus.report(data).skipped] == [f"{number}.wav" for number in range(1, 5001)]


@pytest.mark.parametrize("options", [{}, {"num_proc": 2}, {"streaming": True}])
def test_on_error_raise_names_the_file_and_the_line(options, damaged, load):
    with pytest.raises(CorpusError, match=r"clip1.wav: truncated audio.*metadata.csv:3"):
        list(load("speech", damaged, on_error="raise", **options)["train"])


def test_keeping_nothing_raises_with_the_commonest_reason(damaged, load):
    for number in (0, 2, 4, 6, 7):
        (damaged / f"clip{number}.wav").unlink()
    with pytest.raises(CorpusError, match=r"\(6 of 8\): clip0.wav: missing file"):
        load("speech", damaged)


def test_a_stream_logs_its_skips(damaged, load, caplog):
    with caplog.at_level(logging.WARNING, "polycorpus"):
        assert len(list(load("speech", damaged, streaming=True, split="train"))) == 5
    assert [record.args[0].source for record in caplog.records] == ["clip1.wav", "clip3.wav", "clip5.wav"]


def test_a_warning_names_the_line_that_loads(damaged, tmp_path):
    with pytest.warns(UserWarning, match="3 skipped") as seen:
        datasets.load_dataset("./builders/speech", data_dir=str(damaged), cache_dir=str(tmp_path / "cache"))
    assert [each.filename for each in seen if "skipped" in str(each.message)] == [__file__]


def test_limit_counts_source_records(damaged, load):
    with pytest.warns(UserWarning, match="2 rows kept, 1 skipped"):
        assert load("speech", damaged, limit=3)["train"]["id"] == ["clip0", "clip2"]
    assert [row["id"] for row in load("speech", damaged, limit=3, streaming=True)["train"]] == ["clip0", "clip2"]


def comparable(rows):
    return [json.dumps(row, sort_keys=True, default=np.ndarray.tolist) for row in rows]


@pytest.mark.slow
def test_workers_and_streams_give_the_same_rows_in_the_same_order(load, tmp_path):
    options = {
        "data_dir": write_corpus(tmp_path / "calls", 70),
        "processor": toy_processor(),
        "validation_fraction": 0.3,
    }
    alone = load("speech", **options)
    for other in ({"num_proc": 2, "cache_dir": str(tmp_path / "cache")}, {"streaming": True}):
        data = load("speech", **options, **other)
        assert {name: comparable(rows) for name, rows in data.items()} == {
            name: comparable(rows) for name, rows in alone.items()
        }


def test_workers_do_not_hang_after_the_parent_has_used_torchs_threads(load, tmp_path):
    class Threaded(type(toy_processor().audio_tokenizer)):
        def encode(self, samples):
            torch.ones(500, 500).exp().sum()
            return super().encode(samples)

    processor = polycorpus.CSMProcessor(toy_processor().tokenizer, Threaded())
    torch.set_num_threads(2)
    try:
        processor.audio_tokenizer.encode(torch.zeros(1, 1, 80))
        assert len(load("speech", write_corpus(tmp_path, 9), processor=processor, num_proc=2)["train"]) == 9
    finally:
        torch.set_num_threads(1)


def test_one_manifest_streams_over_loader_workers_with_no_row_twice(load, tmp_path):
    stream = load("speech", write_corpus(tmp_path, 20), streaming=True, split="train").shuffle(0, buffer_size=4)
    loader = torch.utils.data.DataLoader(stream, batch_size=1, num_workers=2, collate_fn=_id_and_worker)
    ids, workers = zip(*loader, strict=True)
    assert sorted(ids) == sorted(f"clip{number}" for number in range(20))
    assert set(workers) == {0, 1}


def _id_and_worker(rows):
    return rows[0]["id"], torch.utils.data.get_worker_info().id


def test_text_that_arrow_cannot_hold_skips_one_row(load, tmp_path):
    write_clip(tmp_path / "a.wav")
    write_jsonl(tmp_path / "list.jsonl", [{"audio": "a.wav", "text": text} for text in ("fine", "half \ud83d")])
    for processor in (None, toy_processor()):
        with pytest.warns(UserWarning, match="1 rows kept, 1 skipped\n.*not valid Unicode"):
            load("speech", tmp_path, processor=processor)
