"""Rows with videos, tools, reasoning and marks, and preference pairs. Models are tiny, with random weights."""

import json
import math

import datasets
import pytest

from polycorpus import CorpusError, DataCollatorForVisionChat, VisionChatProcessor, report
from polycorpus.rows.vision import read_chats
from support.video import write_video
from support.vision import record, stock_processor, tiny_model
from support.vision_corpora import gist, with_warnings, write_files

pytestmark = pytest.mark.filterwarnings("error::polycorpus.errors.CorpusWarning")
SCHEMA = {"name": "zoom", "parameters": {"type": "object"}}
CALL = {"id": "c1", "type": "function", "function": {"name": "zoom", "arguments": {"by": 2, "on": ["a"]}}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


AGENT = {
    "messages": [
        said("user", "<video><image>What?"),
        said("assistant", "Hm.", weight=0),
        said("user", "Again."),
        said("assistant", None, tool_calls=[CALL], reasoning_content="Too small."),
        said("tool", "A cat.", tool_call_id="c1", name="zoom"),
        said("assistant", "A cat."),
    ],
    "image": "1.png",
    "video": "a.mp4",
    "tools": [SCHEMA],
}


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path / "data", {"1.png": 1})
    write_video(tmp_path / "data/a.mp4")
    return tmp_path / "data"


def test_everything_comes_through_arrow_parquet_and_the_builder(load, folder, tmp_path):
    rows = load("vision", write_files(folder, {"data.jsonl": [AGENT, record("1.png")]}))["train"]
    rows.to_parquet(tmp_path / "again/part.parquet")
    rows.save_to_disk(tmp_path / "saved")
    streamed = load("vision", folder, streaming=True)["train"]
    (expected,) = read_chats(AGENT)
    for copy in (
        rows,
        streamed,
        datasets.load_from_disk(tmp_path / "saved"),
        load("vision", tmp_path / "again")["train"],
    ):
        (agent,), (plain,) = map(read_chats, copy)
        assert (agent.messages, agent.tools) == (expected.messages, [{"type": "function", "function": SCHEMA}])
        assert [video["bytes"] for video in agent.videos] == [(folder / "a.mp4").read_bytes()]
        assert (plain.messages, plain.videos, plain.tools) == (read_chats(record("1.png"))[0].messages, [], None)


def test_a_plain_corpus_has_no_more_columns_than_it_needs(load, folder):
    row = load("vision", write_files(folder, {"data.json": [record("1.png")]}))["train"][0]
    assert (list(row), list(row["messages"][0])) == (
        ["id", "source", "split", "messages", "images"],
        ["role", "content"],
    )


@pytest.mark.parametrize(
    ("late", "key"),
    [
        ({"messages": AGENT["messages"][2:]}, "tool_calls"),
        ({"messages": [said("user", "Q"), {"from": "function_call", "value": json.dumps(CALL)}]}, "tool_calls"),
        ({"messages": json.dumps([said("user", "Q"), said("assistant", "A", thinking="T")])}, "reasoning_content"),
        (
            {"prompt": [said("user", "Q"), said("assistant", "A", weight=0), said("user", "Q")], "completion": "A"},
            "train",
        ),
        ({"messages": [said("user", [{"type": "video", "video": "a.mp4"}]), said("assistant", "A")]}, "videos"),
        ({"file_name": "a.mp4", "caption": "C"}, "videos"),
    ],
)
def test_a_build_has_the_columns_that_its_last_record_needs(load, folder, monkeypatch, late, key):
    monkeypatch.setattr("polycorpus.builders.vision.vision.FIRST_RECORDS", 1)
    rows = load("vision", write_files(folder, {"data.jsonl": [record("1.png"), late]}))["train"]
    assert len(rows) == 2 and key in str(rows.features)


def test_a_stream_never_drops_what_its_first_records_lack(load, folder, monkeypatch):
    monkeypatch.setattr("polycorpus.builders.vision.vision.FIRST_RECORDS", 1)
    write_files(folder, {"data.jsonl": [record("1.png"), AGENT]})
    with pytest.raises(CorpusError, match="data.jsonl:2 has .*all_columns=True"):
        list(load("vision", folder, streaming=True)["train"])
    assert len(list(load("vision", folder, streaming=True, all_columns=True)["train"])) == 2


def test_videos_with_captions_pointers_and_faults(load, folder):
    (folder / "1.png").unlink()
    write_files(folder, {"a.txt": "Moves.", "cut.mp4": b"no video", "metadata.csv": "file_name,text\ncut.mp4,Cut.\n"})
    data, _ = with_warnings(load, folder, embed_images=False)
    (row,) = data["train"]
    assert (gist(row), row["videos"]) == (
        (None, "Describe this video.", "Moves."),
        [{"bytes": None, "path": str(folder / "a.mp4")}],
    )
    assert [(skip.source, skip.reason) for skip in report(data).skipped] == [("cut.mp4", "unreadable video")]


def trained(processor, row):
    labels = DataCollatorForVisionChat(processor)([row])["labels"][0]
    return processor.tokenizer.decode(labels[labels >= 0])


def test_marks_reach_the_labels_and_kept_columns_do_not(load, folder):
    messages = [said("user", "Q"), said("assistant", "BAD", loss=False), said("user", "Q"), said("assistant", "good")]
    write_files(
        folder,
        {
            "data.json": [
                {"messages": messages, "image": "1.png"},
                {"image": "1.png", "caption": "good", "label": False},
            ]
        },
    )
    processor = VisionChatProcessor.wrap(stock_processor("idefics3"))
    for options in ({}, {"processor": processor}):
        rows = load("vision", folder, keep_columns=["label"], **options)["train"]
        assert [trained(processor, row).strip() for row in rows] == ["good<end_of_utterance>"] * 2


ASKED, GOOD, BAD = said("user", "<image>Q"), said("assistant", "good"), said("assistant", "BAD")
PAIRS = {
    "trl": {"prompt": [ASKED], "chosen": [GOOD], "rejected": [BAD]},
    "rlaif-v": {"question": "Q", "chosen": "good", "rejected": "BAD"},
    "whole conversations": {"chosen": [ASKED, GOOD], "rejected": [ASKED, BAD]},
    "llama-factory 1": {"chosen_messages": [ASKED, GOOD], "rejected_messages": [ASKED, BAD]},
    "llama-factory": {
        "conversations": [ASKED],
        "chosen": {"from": "gpt", "value": "good"},
        "rejected": json.dumps(BAD),
    },
    "ms-swift": {"messages": [ASKED, GOOD], "rejected_response": "BAD"},
    "ms-swift's messages": {"messages": [ASKED, GOOD], "rejected_messages": [ASKED, BAD], "rejected_images": ["1.png"]},
    "ms-swift's query": {"query": "Q", "response": "good", "rejected_response": "BAD"},
}


@pytest.mark.parametrize("name", PAIRS)
def test_preference_pairs(load, folder, name):
    write_files(folder, {"data.json": [PAIRS[name] | {"images": ["1.png"]}]})
    (row,) = rows = load("vision", folder)["train"]
    assert [gist(row, column) for column in ("prompt", "chosen", "rejected")] == [(1, "Q"), ("good",), ("BAD",)]
    assert "messages" not in row and set(report(rows).unused) == {"a.mp4"}
    assert gist(load("vision", folder, keep_rejected=False)["train"][0]) == (1, "Q", "good")


def test_a_rejected_answer_is_never_a_target(load, folder):
    write_files(folder, {"data.json": [PAIRS["trl"] | {"images": ["1.png"]}]})
    processor = VisionChatProcessor.wrap(stock_processor("idefics3"))
    processed = load("vision", folder, processor=processor)
    for data in (processed, load("vision", folder)):
        assert trained(processor, data["train"][0]).strip() == "good<end_of_utterance>"


def test_faulty_pairs_are_reported(load, folder):
    faults = {
        "pair without a difference": PAIRS["trl"] | {"rejected": [GOOD]},
        "pair without one prompt": PAIRS["ms-swift"] | {"rejected_images": ["2.png"]},
        "no rejected answer": {"messages": [ASKED, GOOD]},
    }
    write_files(folder, {"data.json": [each | {"images": ["1.png"]} for each in (PAIRS["trl"], *faults.values())]})
    assert list(report(with_warnings(load, folder, keep_rejected=True)[0]).reasons) == list(faults)


def test_the_calls_of_a_pair_have_arguments_that_a_template_takes(load, folder):
    pair = PAIRS["trl"] | {
        "chosen": [said("assistant", None, tool_calls=[CALL])],
        "images": ["1.png"],
        "tools": [SCHEMA],
    }
    write_files(folder, {"data.json": [pair]})
    for streaming in (False, True):
        (row,) = load("vision", folder, streaming=streaming)["train"]
        assert row["chosen"][0]["tool_calls"] == [CALL]


@pytest.mark.parametrize("remove_unused_columns", [True, False])
def test_trl_trains_on_pairs_as_they_are(load, folder, tmp_path, remove_unused_columns):
    trl = pytest.importorskip("trl")
    write_files(folder, {"data.json": [PAIRS[name] | {"images": ["1.png"]} for name in ("rlaif-v", "ms-swift")]})
    stock = stock_processor("idefics3")
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "bf16": False}
    arguments = trl.DPOConfig(
        str(tmp_path / "run"),
        max_steps=3,
        learning_rate=1e-2,
        logging_steps=1,
        max_length=None,
        remove_unused_columns=remove_unused_columns,
        **quiet,
    )
    rows = load("vision", folder)["train"]
    trainer = trl.DPOTrainer(
        tiny_model(stock), tiny_model(stock), arguments, train_dataset=rows, processing_class=stock
    )
    batch = trainer.data_collator([rows[0]])
    answers = [
        stock.decode(ids[mask.bool()]) for ids, mask in zip(batch["input_ids"], batch["completion_mask"], strict=True)
    ]
    assert [answer.strip() for answer in answers] == ["good<end_of_utterance>", "BAD<end_of_utterance>"]
    assert "pixel_values" in batch
    trainer.train()
    first, _, last = (entry["loss"] for entry in trainer.state.log_history[:3])
    assert first == pytest.approx(math.log(2), abs=1e-3) and last < first
