"""Each speech layout. The audio is synthetic unless it comes from `real_data`."""

import json
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import lhotse
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import polycorpus
from polycorpus import CorpusError
from support.speech import (
    RATE,
    message,
    noise,
    roles,
    samples_of,
    skips,
    texts,
    toy_processor,
    write_clip,
    write_corpus,
    write_jsonl,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*rows kept")


@pytest.mark.parametrize(
    "folder, rows, seconds",
    [
        ("ljspeech", 8, 50.3),
        ("coqui", 8, 50.3),
        ("formats", 8, 15.2),
        ("fsdd", 60, 26.3),
        ("librispeech", 1, 11.7),
        ("lhotse", 3, 5.5),
    ],
)
def test_every_real_folder_loads_whole(folder, rows, seconds, real_data, load):
    data = load("speech", real_data / "speech" / folder, processor=toy_processor())
    assert len(data["train"]) == rows and not skips(data)
    assert sum(data["train"]["duration"]) == pytest.approx(seconds, abs=0.1)
    assert all((real_data / "speech" / folder / source).is_file() for source in data["train"]["source"])


def test_real_ljspeech_keeps_its_quotes_and_spoken_numbers(real_data, load):
    lines = (real_data / "speech/ljspeech/metadata.csv").read_text().splitlines()
    assert texts(load("speech", real_data / "speech/ljspeech")["train"]) == [[line.split("|")[2]] for line in lines]


@pytest.mark.parametrize("name", ["talks.json", "talks.jsonl"])
def test_conversations(name, load, tmp_path):
    write_clip(tmp_path / "a.wav", 1)
    write_clip(tmp_path / "b.wav", 2)
    parts = [{"type": "text", "text": "two"}, {"type": "text", "text": "parts"}, {"type": "audio", "path": "b.wav"}]
    messages = [message(3, "hi", "a.wav"), message(0, "typed", None), {"role": 1, "content": parts}]
    records = [{"messages": messages, "training_mask": [0, 1, True]}, {"messages": messages[:1], "id": 7}]
    (tmp_path / name).write_text(json.dumps(records) if name.endswith("json") else "\n".join(map(json.dumps, records)))
    data = load("speech", tmp_path)["train"]
    assert texts(data) == [["hi", "typed", "two parts"], ["hi"]]
    assert (roles(data), data["training_mask"], data["id"][1]) == ([[3, 0, 1], [3]], [[0, 1, 1], [1]], "7")
    assert [cell["bytes"] for cell in data[0]["audios"]] == [
        (tmp_path / each).read_bytes() for each in ("a.wav", "b.wav")
    ]


@pytest.mark.parametrize(
    "record, reason",
    [
        ({"messages": [message(0, "hi", "a.wav"), message(1, "yes", "gone.wav")]}, "missing file"),
        ({"messages": [message(0, "hi", "a.wav")], "training_mask": [1, 1]}, "malformed training mask"),
        ({"messages": [message(0, "hi", "http://127.0.0.1:9/a.wav")]}, "URL not fetched: pass allow_urls=True"),
        ({"messages": [message(0, "hi")]}, "no audio"),
        ({"messages": [message(0, "hi", None)]}, "no audio"),
        ({"messages": [message(0, " ", "a.wav")]}, "no transcript"),
        ({"messages": ["hi"]}, "malformed message"),
        ({"messages": [{"role": 0, "content": [{"type": "image"}]}]}, "malformed message"),
        ({"messages": "hi"}, "malformed record"),
        ({"audio": "a.wav", "text": "hi", "start": 2, "end": 1}, "impossible segment"),
        ({"audio": "a.wav", "text": "hi", "speaker": 0, "start": 0, "end": 9}, "segment past the end of the audio"),
        ([1], "malformed record"),
    ],
)
def test_a_bad_record_is_reported_and_the_rest_kept(record, reason, load, tmp_path):
    write_clip(tmp_path / "a.wav")
    write_jsonl(tmp_path / "talks.jsonl", [{"messages": [message(0, "fine", "a.wav")]}, record])
    data = load("speech", tmp_path)
    (skip,) = polycorpus.report(data).skipped
    assert texts(data["train"]) == [["fine"]] and skip.reason == reason and "talks.jsonl:2" in str(skip)


def test_a_table_joins_scattered_turns_in_time_order(load, tmp_path):
    write_clip(tmp_path / "call.wav", 5, seconds=3)
    rows = ["call.wav;third;bob;2;2,5;A", "call.wav;other;0;0:01.5;0:02;B", "call.wav;first;ann;0;0,25;A"]
    (tmp_path / "turns.csv").write_text("\n".join(["path;text;speaker;start;end;conversation_id", *rows]))
    data = load("speech", tmp_path)["train"]
    assert (data["id"], texts(data)) == (["B", "A"], [["other"], ["first", "third"]])
    np.testing.assert_array_equal(samples_of(data[1]["audios"][1]), noise(5, 3)[2 * RATE : int(2.5 * RATE)])
    assert polycorpus.report(data).metadata["speakers"] == {"bob": 1, "0": 0, "ann": 2}
    assert (roles(data), data["speakers"][1]) == ([[0], [2, 1]], ["ann", "bob"])
    with pytest.raises(CorpusError, match="'0' and 'bob' are both 0"):
        load("speech", tmp_path, speakers={"ann": 7, "bob": 0})
    speakers = {"ann": 7, "bob": 0, "0": 0}
    assert roles(load("speech", tmp_path, speakers=speakers, streaming=True)["train"]) == [[0], [7, 0]]
    with pytest.raises(CorpusError, match="turns.csv:2: the speaker 'bob' is not in `speakers`"):
        load("speech", tmp_path, speakers={"ann": 7})


def test_spellings_of_a_name_are_one_speaker(load, tmp_path):
    write_clip(tmp_path / "a.wav")
    names = ["Zoë", "bob", "ZOË", "Zoe\u0308", "Bob "]
    write_jsonl(tmp_path / "turns.jsonl", [{"audio": "a.wav", "text": "hi", "speaker": name} for name in names])
    assert roles(load("speech", tmp_path)["train"]) == [[0], [1], [0], [0], [1]]
    assert roles(load("speech", tmp_path, speakers=["BOB", "zoë"])["train"]) == [[1], [0], [1], [1], [0]]


def test_web_urls_are_fetched_only_when_allowed(load, tmp_path):
    content = write_clip(tmp_path / "site/a.wav").read_bytes()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    ) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        write_jsonl(
            tmp_path / "talks.jsonl",
            [{"messages": [message(0, "hi", f"{site}/{name}.wav?key=secret")]} for name in "ab"],
        )
        with pytest.raises(CorpusError, match="allow_urls=True"):
            load("speech", tmp_path / "talks.jsonl")
        data = load("speech", tmp_path / "talks.jsonl", allow_urls=True)
        server.shutdown()
    assert [row["audios"] for row in data["train"]] == [[{"bytes": content, "path": "a.wav"}]]
    assert skips(data) == [(f"{site}/b.wav", "download refused")] and "secret" not in str(data["train"][0])


def test_parquet_with_embedded_audio(load, tmp_path):
    clips = [write_clip(tmp_path / f"{seed}.wav", seed).read_bytes() for seed in range(2)]
    rows = [{"audio": {"bytes": clip, "path": "audio.wav"}, "text": "hi", "source": "1"} for clip in clips]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    data = load("speech", data_files=str(tmp_path / "rows.parquet"))["train"]
    assert [row["audios"][0]["bytes"] for row in data] == clips and roles(data) == [[1], [1]]
    assert len(set(data["id"])) == 2


def test_ljspeech_as_people_save_it(load, tmp_path):
    for name in "abc":
        write_clip(tmp_path / f"wavs/{name}.wav")
    lines = ["\ufeffMy voice", 'a|"In 1469|"In fourteen sixty-nine', "", "b|NA|", 'c.wav|the end"', "d|lost|lost"]
    (tmp_path / "metadata.csv").write_text("\r\n".join(lines))
    (tmp_path / "README.txt").write_text("id|text|normalized")
    data = load("speech", tmp_path)
    assert texts(data["train"]) == [['"In fourteen sixty-nine'], ["NA"], ['the end"']]
    assert data["train"]["id"] == list("abc") and skips(data) == [("wavs/d.wav", "missing file")]


def test_dailytalk(load, tmp_path):
    for turn in range(11):
        write_clip(tmp_path / f"data/7/{turn}_{(turn + 1) % 2}_d7.wav", turn).with_suffix(".txt").write_text(
            f"t{turn}\n"
        )
    write_clip(tmp_path / "data/8/0_0_d8.wav").with_suffix(".txt").write_text("kept with the next")
    (tmp_path / "data/8/1_1_d8.txt").write_text("its audio is lost")
    (tmp_path / "metadata.json").write_text('{"7": {"0": {"emotion": "none"}}}')
    data = load("speech", tmp_path)
    assert texts(data["train"]) == [[f"t{turn}" for turn in range(11)]] and roles(data["train"])[0][:3] == [1, 0, 1]
    assert skips(data) == [("data/8/1_1_d8.txt", "missing file")]


def test_sidecars(load, tmp_path):
    write_clip(tmp_path / "take.1.FLAC").with_suffix(".txt").write_text("\ufeffone\r\ntwo\r\n")
    write_clip(tmp_path / "bare.wav")
    write_clip(tmp_path / "latin.wav").with_suffix(".txt").write_bytes("é".encode("latin-1"))
    data = load("speech", tmp_path)
    assert (texts(data["train"]), data["train"]["id"]) == ([["one two"]], ["take.1"])
    assert skips(data) == [("bare.wav", "no transcript"), ("latin.txt", "not UTF-8 text")]


def test_a_clip_is_read_once_whatever_lists_it(load, tmp_path):
    write_corpus(tmp_path, 2)
    (tmp_path / "clip0.txt").write_text("a sidecar too")
    (tmp_path / "metadata_v2.csv").write_text("file_name,text\nclip1.wav,words 1\n")
    write_clip(tmp_path / "extra.wav").with_suffix(".txt").write_text("unlisted")
    data = load("speech", tmp_path)
    assert texts(data["train"]) == [["words 0"], ["words 1"], ["unlisted"]] and skips(data) == [
        ("clip1.wav", "duplicate")
    ]


def test_a_table_with_other_columns_says_which_are_needed(load, tmp_path):
    write_clip(tmp_path / "a.wav")
    (tmp_path / "metadata.csv").write_text("clip,words\na.wav,hi\n")
    with pytest.raises(CorpusError, match="metadata.csv: .*clip,words.*file_name"):
        load("speech", tmp_path)


@pytest.mark.parametrize("layout", ["cuts", "pair", "both"])
def test_lhotse_manifests_give_lhotses_own_samples(layout, load, tmp_path):
    soundfile.write(tmp_path / "call.wav", np.stack([noise(1, 4), noise(2, 4)], axis=1), RATE)
    recording = lhotse.Recording.from_file(tmp_path / "call.wav")
    spans = [lhotse.SupervisionSegment(f"s{n}", "call", 1.5 + n, 0.5, n, text=f"t{n}", speaker=f"p{n}") for n in (1, 0)]
    recordings, supervisions = lhotse.RecordingSet([recording]), lhotse.SupervisionSet(spans)
    if layout != "pair":
        (cut,) = lhotse.CutSet.from_manifests(recordings, supervisions)
        lhotse.CutSet([cut.truncate(offset=1, duration=2.5)]).to_file(tmp_path / "cuts.jsonl.gz")
    if layout != "cuts":
        recordings.to_file(tmp_path / "recordings.jsonl.gz")
        supervisions.to_file(tmp_path / "supervisions.json")
    (row,) = data = load("speech", tmp_path)["train"]
    assert texts(data) == [["t0", "t1"]]
    for channel, cell in enumerate(row["audios"]):
        np.testing.assert_array_equal(samples_of(cell), recording.load_audio(channel, 1.5 + channel, 0.5)[0])


def test_a_lhotse_command_is_refused_and_never_run(load, tmp_path):
    source = {"type": "command", "channels": [0], "source": f"touch {tmp_path / 'ran'}"}
    span = {"id": "s", "start": 0, "duration": 1, "text": "hi"}
    write_jsonl(
        tmp_path / "cuts.jsonl",
        [{"id": "c", "type": "MonoCut", "supervisions": [span], "recording": {"sources": [source]}}],
    )
    with pytest.raises(CorpusError, match="cuts.jsonl:1: Lhotse command source refused"):
        load("speech", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_max_length_cuts_between_turns_and_loses_nothing(load, tmp_path):
    messages = [message(n % 2, f"t{n}", write_clip(tmp_path / f"{n}.wav", n).name) for n in range(7)]
    write_jsonl(tmp_path / "talks.jsonl", [{"id": "talk", "messages": messages, "training_mask": [0, 1] * 3 + [1]}])
    (whole,) = load("speech", tmp_path, processor=toy_processor())["train"]
    pieces = load("speech", tmp_path, processor=toy_processor(), max_length=60)["train"]
    assert pieces["length"] == [54, 54, 18] and pieces["id"] == ["talk#0", "talk#1", "talk#2"]
    for name in ("input_ids", "codes", "frame_types", "training_mask"):
        np.testing.assert_array_equal(np.concatenate([row[name] for row in pieces]), whole[name])
    with pytest.raises(CorpusError, match="turn longer than max_length"):
        load("speech", tmp_path, processor=toy_processor(), max_length=10)
    with pytest.raises(CorpusError, match="needs a processor"):
        load("speech", tmp_path, max_length=60)
