"""All of a speech corpus is used, reported or asked about. The audio is synthetic."""

import errno
import json
import random
import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from polycorpus import CorpusError, report
from polycorpus.builders.corpus import file as file_module
from support.layouts import layouts, write
from support.speech import RATE, message, noise, roles, samples_of, skips, srt, texts, toy_processor, write_files

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

SPEECH = {name: layout for name, layout in layouts().items() if layout.kind == "speech"}
CLIPS = {"a.wav": 3, "b.wav": 3}


@pytest.mark.parametrize("name", SPEECH)
def test_every_layout_serves_the_options_of_every_builder(name, load, tmp_path):
    for split in ("train", "test"):
        write(tmp_path / split, SPEECH[name].files)
    for clip in (tmp_path / "test").rglob("*.wav"):
        soundfile.write(clip, soundfile.read(clip)[0][::-1], RATE)
    data = load("speech", tmp_path, where={"text": ["NA", "007"]}, keep_columns=["text"])
    assert {split: rows["text"] for split, rows in data.items()} == {"train": ["NA", "007"], "test": ["NA", "007"]}
    assert not report(data).doubts
    assert not report(load("speech", tmp_path / "train")).unused


@pytest.mark.parametrize("layout", ["table", "messages", "folders"])
def test_group_by_keeps_a_speaker_on_one_side(layout, load, tmp_path):
    clips = [(f"p{n % 6}/{n}.wav", f"p{n % 6}") for n in range(18)]
    files = {
        "table": {"m.jsonl": [{"path": path, "text": "hi", "speaker_id": who} for path, who in clips]},
        "messages": {"m.jsonl": [{"messages": [message(0, "hi", path) | {"role": who}]} for path, who in clips]},
        "folders": {path.replace(".wav", ".txt"): "hi" for path, _ in clips},
    }[layout]
    write_files(tmp_path, files | {path: 0.1 for path, _ in clips})
    data = load("speech", tmp_path, group_by="speaker", validation_fraction=0.5, speakers_per="folder")
    train, validation = ({name for (name,) in rows["speakers"]} for rows in data.values())
    assert train.isdisjoint(validation) and train | validation == {who for _, who in clips}


@pytest.mark.parametrize(
    "table, first, last",
    [
        ("audio,text,begin_time,end_time\na.wav,x,1,2", 1, 2),
        ("audio,text,start,stop\na.wav,x,1,2", 1, 2),
        ("audio,text,start_ms,end_ms\na.wav,x,500,2000", 0.5, 2),
        ("audio,text,offset,duration\na.wav,x,,2\na.wav,y,2,1", 0, 2),
        ("audio,text,duration\na.wav,x,2.9", 0, 3),
    ],
)
def test_a_time_range_is_read_whole(table, first, last, load, tmp_path):
    rows = load("speech", write_files(tmp_path, {"a.wav": 3, "m.csv": table}))["train"]
    np.testing.assert_array_equal(samples_of(rows[0]["audios"][0]), noise(0, 3)[int(first * RATE) : last * RATE])
    assert not report(rows).doubts


@pytest.mark.parametrize("names", ["01", "AB", ["left", "right"], "12"])
def test_a_channel_is_read_alone(names, load, tmp_path):
    soundfile.write(tmp_path / "call.wav", np.stack([noise(0), noise(1)], axis=1), RATE)
    write_files(tmp_path, {"m.csv": "audio,text,channel\n" + "".join(f"call.wav,x,{name}\n" for name in names)})
    rows = load("speech", tmp_path)["train"]
    np.testing.assert_array_equal([samples_of(row["audios"][0]) for row in rows], [noise(0), noise(1)])


def test_channel_1_alone_may_be_either(load, tmp_path):
    soundfile.write(tmp_path / "call.wav", np.stack([noise(0), noise(1)], axis=1), RATE)
    write_files(tmp_path, {"m.csv": "audio,text,channel\ncall.wav,x,1\n"})
    with pytest.raises(CorpusError, match="first_channel=0 or first_channel=1"):
        load("speech", tmp_path)
    for first in (0, 1):
        (row,) = load("speech", tmp_path, first_channel=first)["train"]
        np.testing.assert_array_equal(samples_of(row["audios"][0]), noise(1 - first))


KEEP = {"validate_clips": False}
DIARIZED = "audio,text,speaker,start,end\na.wav,x,SPEAKER_00,0,1\nb.wav,y,SPEAKER_00,0,1"
TWO_CORPORA = {
    f"{each}/{name}": cell
    for each in "ab"
    for name, cell in {"a.wav": 0.1, "m.csv": "audio,text,speaker\na.wav,x,0"}.items()
}


@pytest.mark.parametrize(
    "files, doubt, cure",
    [
        (
            {"m.csv": "audio,text,t0,t1\na.wav,x,1,2"},
            'columns={"start": "t0", "end": "t1"}',
            {"columns": {"start": "t0", "end": "t1"}},
        ),
        (
            {"m.csv": "audio,text,onset,offset\na.wav,x,1,2"},
            '"start": "onset", "end": "offset"',
            {"columns": {"start": "onset", "end": "offset"}},
        ),
        ({"m.csv": "audio,text,start,bis\na.wav,x,1,2"}, "half of a time range", {"columns": {"end": "bis"}}),
        ({"m.csv": "audio,text,von,end\na.wav,x,1,2"}, "half of a time range", {"columns": {"start": "von"}}),
        ({"m.csv": "audio,text,duration\na.wav,x,1"}, "longer than its stated duration", KEEP),
        ({"m.csv": "audio,text,clean\na.wav,x,b.wav"}, "'clean' holds media", {"keep_columns": ["clean"]}),
        ({"m.csv": "audio,text,clean\na.wav,x,b.wav"}, "holds media", {"columns": {"audio": "clean"}}),
        ({"m.csv": "audio,text,t0,t1\na.wav,x,1,2"}, 'keep_columns=["t0", "t1"]', {"keep_columns": ["t0", "t1"]}),
        (
            {"m.csv": "audio,text,Narrator\na.wav,x,ann\nb.wav,y,bo"},
            'columns={"speaker": "Narrator"}',
            {"columns": {"speaker": "Narrator"}},
        ),
        (
            {"m.csv": "audio,text,speaker\na.wav,x,ann\nb.wav,y,"},
            "some turns name no speaker",
            {"speakers_per": "corpus"},
        ),
        ({"m.csv": DIARIZED}, 'speakers_per="recording"', {"speakers_per": "recording"}),
        (TWO_CORPORA, 'both have a speaker 0; pass speakers_per="folder"', {"speakers_per": "folder"}),
        (
            {"ann/a.wav": 0.1, "ann/a.txt": "x", "bo/a.wav": 0.1, "bo/a.txt": "y"},
            'speakers_per="folder"',
            {"speakers_per": "folder"},
        ),
        ({"m.csv": "a|Good day.|Hola, amigo.\n"}, "several ways", {"columns": ["audio", "text", "other"]}),
        ({"m.csv": "a|Good day.|happy\n"}, "may be the speaker", {"columns": ["audio", "text", "mood"]}),
        ({"m.csv": "a|7|seven\n"}, "several ways", {"columns": ["audio", "digit", "text"]}),
        ({"m.csv": "audio,text,start,end\na.wav,x,,2"}, "half of a time range", KEEP),
        ({"a.srt": srt((0, 1, "A."), (1, 2, ">> B."))}, "change of speaker", {"speakers_per": "recording"}),
        ({"a.txt": "0 24000 She had it."}, "holds times", KEEP),
        ({"m.csv": "audio,text\na.wav,[0.00s -> 2.00s] Hi."}, "holds times", KEEP),
        ({"a.txt": "[SPEAKER_00]: Hi.\n[SPEAKER_01]: Hello."}, "holds speaker tags", KEEP),
        ({"a.txt": "Ann: Hi.\nBo: Hello."}, "holds speaker tags", KEEP),
        (
            {"m.jsonl": {"messages": [message(0, "x", "a.wav") | {"reasoning": "hm"}]}},
            "`reasoning` is not read",
            {"ignore_message_keys": ["reasoning"]},
        ),
    ],
)
def test_an_unclear_reading_stops_until_it_is_settled(files, doubt, cure, load, tmp_path):
    write_files(tmp_path, CLIPS | files)
    with pytest.raises(CorpusError, match=re.escape(doubt)):
        load("speech", tmp_path)
    rows = load("speech", tmp_path, **cure)["train"]
    assert not report(rows).doubts and len({number for each in roles(rows) for number in each}) == len(rows)


def test_cues_that_may_open_with_a_name_are_skipped(load, tmp_path):
    cues = srt((0, 1, "Ann: A."), (1, 2, "B."), (2, 2.5, "C."), (2.5, 3, "Bo: D."))
    rows = load("speech", write_files(tmp_path, {"a.wav": 3, "a.srt": cues}))["train"]
    assert (texts(rows), report(rows).reasons) == ([["B.", "C."]], {"transcript that holds speaker tags": 2})


def test_a_turn_with_no_speaker_does_not_pass_for_a_given_one(load, tmp_path):
    write_files(tmp_path, CLIPS | {"m.csv": "audio,text,speaker\na.wav,x,ann\nb.wav,y,"})
    with pytest.raises(CorpusError, match="'ann' and '' are both 0"):
        load("speech", tmp_path, speakers=["ann"])
    assert not report(load("speech", tmp_path, speakers=["ann", ""])).doubts


def test_harmless_extras_are_reported_without_a_warning(load, tmp_path):
    table = "audio,text,speaker,mos,end_punctuation,start_date,channel\n"
    table += 'a.wav,"Note: at 10:30, go.",ann,4.5,.,2024-01-02,BBC\n'
    write_files(
        tmp_path, {"a.wav": 1, "m.csv": table, "LICENSE": "Free", "README.txt": "a|b", "speakers.csv": "id,sex\n1,F"}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        unused = report(load("speech", tmp_path)).unused
    assert unused.keys() == {"mos", "end_punctuation", "start_date", "channel", "LICENSE", "README.txt", "speakers.csv"}


def test_marks_on_turns_are_obeyed(load, tmp_path):
    marks = [{"weight": 0}, {"loss": False}, {"train": False}, {"weight": 1}, {}]
    talk = {"messages": [message(0, "x", "a.wav") | mark for mark in marks]}
    turns = [{"audio": "b.wav", "text": "x", "conversation_id": 1} | mark for mark in marks]
    data = load("speech", write_files(tmp_path, CLIPS | {"m.jsonl": [talk, talk | {"label": False}], "t.jsonl": turns}))
    assert data["train"]["training_mask"] == [[0, 0, 0, 1, 1]] * 2 and skips(data) == [
        ("m.jsonl:2", "undesirable answer")
    ]


def test_plain_rows_come_back_from_parquet_as_they_were(load, tmp_path):
    write_files(tmp_path / "a", {"t.wav": 3, "t.de.srt": srt((0.5, 1, "[Bo]: Ja."), (2, 3, "[Ann]: Nein."))})
    rows = load("speech", tmp_path / "a", speakers={"Ann": 0, "Bo": 5})["train"]
    rows.to_parquet(tmp_path / "rows.parquet")
    again = load("speech", tmp_path / "rows.parquet")["train"]
    assert again.remove_columns(["source", "audios"]).to_list() == rows.remove_columns(["source", "audios"]).to_list()


def test_an_embedded_clip_that_is_held_out_leaves_train(load, tmp_path):
    write_files(tmp_path / "clips", CLIPS)
    a, b = ({"audio": {"bytes": (tmp_path / "clips" / name).read_bytes()}, "text": name[0]} for name in CLIPS)
    (tmp_path / "data").mkdir()
    for name, rows in {"train-0": [a, b], "train-1": [a], "test-0": [b]}.items():
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"data/{name}.parquet")
    data = load("speech", tmp_path / "data")
    assert (texts(data["train"]), report(data).reasons) == ([["a"]], {"also held out": 1, "duplicate": 1})


@pytest.mark.slow
def test_a_transcript_too_long_to_tokenize_is_refused_first(load, tmp_path):
    write_files(tmp_path, {"a.wav": 0.1, "b.wav": 0.1, "m.csv": "audio,text\na.wav,ok\nb.wav," + "word " * 500_000})
    assert report(load("speech", tmp_path, processor=toy_processor())).reasons == {"text too long": 1}


def test_a_passing_failure_in_a_recording_is_tried_again(load, tmp_path, monkeypatch):
    write_files(tmp_path, CLIPS | {"a.srt": srt((0, 1, "One"), (1, 2, "two.")), "b.txt": "B."})
    stock = file_module.open_stored

    def failing(location, storage):
        if location.endswith("a.wav"):
            raise OSError(errno.EIO, "Input/output error")
        return stock(location, storage)

    with monkeypatch.context() as patch:
        patch.setattr(file_module, "open_stored", failing)
        assert skips(load("speech", tmp_path)) == [("a.wav", "unreadable file")]
    assert texts(load("speech", tmp_path)["train"]) == [["One two."], ["B."]]


NAMES = ["x", "Name", "label", "time", "turn", "source", "offset", "file", "sentence", "channel", "voice", "stop"]


def mutate(files, table, rng):
    """Rename, add or reorder one column or one file."""
    column, other, name = rng.choice(list(table[0])), rng.choice(NAMES), rng.choice(sorted(files))
    match rng.randrange(6):
        case 0 | 1:
            table = [{other if key == column else key: cell for key, cell in row.items()} for row in table]
        case 2:
            cells = rng.choice([["p", "q", "r"], [1, 1, 1], ["b.wav"] * 3, ["", "", ""]])
            table = [row | {other: cell} for row, cell in zip(table, cells, strict=True)]
        case 3:
            order = rng.sample(list(table[0]), len(table[0]))
            table = [{key: row[key] for key in order} for row in table]
        case 4:
            files = {
                rng.choice(["z.wav", f"sub/{name}", name.upper()]) if key == name else key: each
                for key, each in files.items()
            }
        case 5:
            extra = rng.choice(["a.txt", "a.srt", "a.json", "notes.txt", "text", "more.csv", "b.lab", "train.tsv"])
            files = files | {extra: rng.choice(["Other words.", srt((0, 1, "Other.")), json.dumps({"text": "Other"})])}
    return files, table


@pytest.mark.parametrize("seed", range(48))
def test_a_changed_column_or_file_never_gives_other_rows_in_silence(seed, load, tmp_path):
    def rows_of(folder, files, table):
        lines = [table[0], *(row.values() for row in table)]
        manifest = (
            {"m.jsonl": table} if seed % 2 else {"m.csv": "".join(",".join(map(str, each)) + "\n" for each in lines)}
        )
        rows = load("speech", write_files(tmp_path / folder, files | manifest))["train"]
        return [(*texts([row]), *roles([row]), samples_of(row["audios"][0]).tobytes()) for row in rows], report(rows)

    files = {"a.wav": 2, "b.wav": 2, "c.wav": 2}
    table = [
        {"audio": name, "text": f"Say {name[0]}.", "speaker": f"p{n % 2}", "start": 0.5, "end": 1.5}
        for n, name in enumerate(files)
    ]
    clean, summary = rows_of("clean", files, table)
    assert not (summary.reasons or summary.unused or summary.doubts)
    try:
        changed, summary = rows_of("changed", *mutate(files, table, random.Random(seed)))
    except CorpusError as error:
        assert "m." in str(error)
    else:
        assert changed == clean or summary.reasons or summary.unused or summary.doubts


def rows_and_questions(load, folder, **options):
    questions = ""
    try:
        data = load("speech", folder, **options)
    except CorpusError as error:
        questions = str(error)
        data = load("speech", folder, speakers_per="corpus", **options)
    return data["train"].to_list(), report(data).metadata, questions


def assert_skim_tells_all(load, folder):
    """A plain build surveys every record, and one with a `limit` skims them, as a stream does."""
    assert rows_and_questions(load, folder, limit=1000) == rows_and_questions(load, folder)


@pytest.mark.parametrize("seed", range(12))
def test_a_table_s_sample_tells_what_all_its_rows_do(seed, load, tmp_path):
    """Speakers, columns and questions, where only a few late rows differ."""
    draw = random.Random(seed)
    names = draw.choice([["", "", "ann"], ["0", "1"], ["SPEAKER_00", "SPEAKER_01"], ["bo", "7", "Bo"], [""]])
    rows = [{"path": "a/0.wav", "text": f"line {n}", "speaker": names[0], "start": 0, "end": 0.1} for n in range(20)]
    oddities = [{"path": "b/0.wav"}, {"path": "a/1.wav"}, {"language": "de"}, {"text": "", "language": "de"}]
    oddities += [{"speaker": names[-1]}, {"conversation_id": "c"}, {"talker": "x"}, {"path": "b/lost.wav"}]
    for row in rows[8:]:
        row |= {"talker": "y"} | draw.choice(draw.sample(oddities, 3)) | draw.choice([{}, {"speaker": names[-1]}])
    write_files(tmp_path, {"m.jsonl": rows, "a/0.wav": 0.2, "a/1.wav": 0.2, "b/0.wav": 0.2})
    assert_skim_tells_all(load, tmp_path)


@pytest.mark.parametrize("seed", range(10))
def test_a_sample_of_sidecars_tells_what_all_of_them_do(seed, load, tmp_path):
    """Speakers, columns and questions, where only a few late files differ."""
    draw = random.Random(seed)
    cues = "[00:00.000 --> 00:00.100] [Ann]: One.\n[00:00.100 --> 00:00.200] [Bo]: Two.\n"
    oddities = [{"a/z": cues}, {"a/y": "0.0\t0.1\tOne.\n0.1\t0.2\tTwo.\n"}, {"b/0": "Elsewhere."}, {"a/0": ""}]
    oddities += [{"c/0": "", "c/1": "After an empty one."}, {"a/p225/p225_001": "Hi.", "a/p225/note": "Hi."}]
    oddities += [{"fcjf0/sa1": "Bare.", "fcjf0/sa2": "0 3200 Timed."}, {"a/9_1_d3": "Hi.", "a/10_0_d3": "Hello."}]
    texts = {f"a/{number}": f"Line {number}." for number in range(6)}
    for oddity in (oddities[seed % len(oddities)], draw.choice(oddities)):
        texts |= oddity
    write_files(
        tmp_path, {f"{name}.txt": text for name, text in texts.items()} | {f"{name}.wav": 0.2 for name in texts}
    )
    assert_skim_tells_all(load, tmp_path)


def test_a_stream_of_sidecars_makes_few_records_before_its_first_row(load, tmp_path, monkeypatch):
    write_files(
        tmp_path, {f"{n}{suffix}": each for n in range(60) for suffix, each in ((".txt", "Hi."), (".wav", 0.1))}
    )
    read, read_text = [], file_module.File.read_text
    monkeypatch.setattr(file_module.File, "read_text", lambda file: read.append(file.name) or read_text(file))
    next(iter(load("speech", tmp_path, streaming=True)["train"]))
    assert 0 < len(read) < 10


def test_clips_of_one_name_in_two_folders_outside_the_corpus_stay_two_rows(load, tmp_path):
    write_files(tmp_path, {"a/x.wav": 0.1, "a/x.txt": "One.", "b/x.wav": 0.2, "b/x.txt": "Two.", "c/notes.md": "-"})
    rows = load("speech", tmp_path / "c", data_files=[str(tmp_path / "a"), str(tmp_path / "b")])["train"]
    assert [len(messages) for messages in rows["messages"]] == [1, 1]
