"""Long recordings with subtitles, or with a recogniser's output. The audio is synthetic."""

import numpy as np
import pysubs2
import pytest
import webvtt

from polycorpus import CorpusError, report
from support.speech import RATE, noise, roles, samples_of, skips, srt, texts, toy_processor, write_files

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

VTT = """WEBVTT - a talk
Kind: captions

NOTE said by nobody
at all

STYLE
::cue { color: red }

first
00:00.500 --> 00:02.000 align:start
<v.loud Ann Lee><i>Fish</i> &amp; <c.red>chips</c>,
<00:01.500>please.</v>

NOTE more

2
00:00:02.500 --> 00:00:04.000
<v Bo>Is 1 &lt; 2?
"""
ROLLING = """WEBVTT

00:00:00.160 --> 00:00:02.310 align:start position:0%
\x20
no<00:00:00.480><c> no</c>

00:00:02.310 --> 00:00:02.320 align:start position:0%
no no
\x20

00:00:02.320 --> 00:00:04.950 align:start position:0%
no no
no<00:00:02.640><c> no</c>

00:00:04.950 --> 00:00:04.960 align:start position:0%
no no
\x20

00:00:04.960 --> 00:00:06.000 align:start position:0%
no no
never
"""


@pytest.fixture
def talk(load, tmp_path):
    return lambda files, **options: load("speech", write_files(tmp_path, {"talk.wav": 10} | files), **options)["train"]


def test_srt_gives_the_times_and_the_text_of_pysubs2(talk):
    text = srt((0.5, 2, '{\\an8}<font color="red">One,</font>\n<i>two</i>.'), (3, 4.25, "42."), (5, 6, "Last!"))
    (row,), theirs = talk({"talk.en.srt": text}), pysubs2.SSAFile.from_string(text)
    assert texts([row]) == [[cue.plaintext.replace("\n", " ") for cue in theirs]] and row["language"] == "en"
    assert row["starts"] == [cue.start / 1000 for cue in theirs]
    for cue, cell in zip(theirs, row["audios"], strict=True):
        np.testing.assert_array_equal(samples_of(cell), noise(0, 10)[cue.start * RATE // 1000 : cue.end * RATE // 1000])


def test_vtt_gives_the_voices_and_the_text_of_webvtt_py(talk):
    rows, theirs = talk({"talk.vtt": VTT}), webvtt.from_string(VTT)
    assert rows["speakers"] == [[f"talk/{cue.voice}" for cue in theirs]] and not skips(rows)
    assert texts(rows) == [["Fish & chips, please.", "Is 1 < 2?"]] and rows["durations"] == [[1.5, 1.5]]


@pytest.mark.parametrize(
    "name, content",
    [
        ("talk.json", {"segments": [{"start": 1, "end": 2.5, "text": " Hi."}], "text": " Hi.", "language": "en"}),
        ("talk.wav.json", {"transcription": [{"offsets": {"from": 1000, "to": 2500}, "text": " Hi."}]}),
        ("talk.json", {"text": " Hi.", "chunks": [{"timestamp": [1, 2.5], "text": " Hi."}]}),
        ("talk.json", '[{"start": 1, "end": 2.5, "text": "Hi."}]'),
        ("talk.txt", "\n[00:00:01.000 --> 00:00:02.500]   Hi.\n"),
        ("talk.txt", "1.000000\t2.500000\tHi.\n"),
        ("talk.txt", srt((1, 2.5, "Hi."))),
        ("Talk.English.sdh.srt", srt((1, 2.5, "Hi."))),
        ("subs/talk.srt", srt((1, 2.5, "Hi."))),
    ],
)
def test_other_forms_of_timed_text(name, content, talk):
    (row,) = talk({name: content})
    assert texts([row]) == [["Hi."]]
    np.testing.assert_array_equal(samples_of(row["audios"][0]), noise(0, 10)[RATE : 5 * RATE // 2])


def test_whisperx_is_read_once_with_speakers_apart_for_each_recording(talk, tmp_path):
    cues = [(0.5, 3, "SPEAKER_00", "Hello."), (3, 6, "SPEAKER_01", "Hi.")]
    files = {"other.wav": 10, "other.srt": srt(*((a, b, f"[{who}]: {text}") for a, b, who, text in cues))}
    files |= {
        "talk.json": {"segments": [dict(zip(("start", "end", "speaker", "text"), cue, strict=True)) for cue in cues]}
    }
    files |= {"talk.srt": files["other.srt"], "talk.txt": "[SPEAKER_00]: Hello.\n[SPEAKER_01]: Hi.\n"}
    rows = talk(files | {"talk.tsv": "start\tend\ttext\n500\t3000\tHello.\n"})
    assert (texts(rows), roles(rows)) == ([["Hello.", "Hi."]] * 2, [[0, 1], [2, 3]])
    assert (skips(rows), report(rows).doubts, list(report(rows).unused)) == (
        [],
        [],
        ["talk.srt", "talk.tsv", "talk.txt"],
    )
    assert (
        roles(talk({}, speakers_per="corpus")) == roles(talk({}, speakers=["SPEAKER_00", "SPEAKER_01"])) == [[0, 1]] * 2
    )
    with pytest.raises(CorpusError, match='talk.srt: transcripts of one recording that differ.*suffix=".srt"'):
        talk({"talk.srt": files["other.srt"].replace("Hello", "Hullo")})
    assert texts(talk({}, transcript_suffix=".srt"))[1] == ["Hullo.", "Hi."]
    assert texts(talk({}, transcript_suffix=".json"))[1] == ["Hello.", "Hi."]


def test_a_fragment_past_the_end_loses_only_itself(talk):
    rows = talk({"talk.srt": srt((7, 8, "one"), (8, 9, "two"), (9, 10.3, "three"))})
    assert (texts(rows), skips(rows)) == ([["one", "two"]], [("talk.wav", "segment past the end of the audio")])


def test_a_bad_row_of_a_table_cuts_a_recordings_conversation_too(talk):
    table = [
        {"audio": "talk.wav", "conversation_id": "ep", "start": n, "end": n + 1, "text": f"t{n}"} for n in range(10)
    ]
    table[3]["text"], table[6]["start"], table[9]["end"] = "", "?", 10.3
    rows = talk({"turns.jsonl": table}, processor=toy_processor(), max_length=250)
    assert texts(rows) == [["t0", "t1"], ["t2"], ["t4", "t5"], ["t7", "t8"]]
    assert rows["starts"] == [[0, 1], [2], [4, 5], [7, 8]] and len(skips(rows)) == 3


def test_overlapping_speech_is_reported(talk):
    cues = [(0, 1.1, "[A]: One."), (1, 2, "[B]: Two."), (2, 5, "[A]: Mine."), (3, 4, "[B]: No!"), (5, 6, "[B]: End.")]
    rows = talk({"talk.srt": srt(*cues)}, on_error="raise")
    assert (texts(rows), rows[0]["durations"]) == ([["One.", "Two."], ["End."]], [1, 1])
    assert report(rows).reasons == {"overlapping speech": 2}


def test_the_spoken_language_chooses_among_subtitles(talk):
    with pytest.raises(CorpusError, match='several languages: it has de, en-US; .*language="de"'):
        talk({"talk.de.srt": srt((0, 1, "Ja.")), "talk.en-US.srt": srt((0, 1, "Yes."))})
    rows = talk({}, language="en")
    assert (texts(rows), rows["language"]) == ([["Yes."]], ["en-US"])


def test_a_long_recording_comes_in_parts_that_end_at_a_pause_and_stay_in_one_split(load, tmp_path):
    cues = [(10 * n, 10 * n + (1 if n == 24 else 2), f"Cue {n}.") for n in range(40)]
    write_files(tmp_path, {"talk.wav": 400, "talk.srt": srt(*cues), "b.wav": 1, "b.srt": srt((0, 1, "B."))})
    data = load("speech", tmp_path, validation_fraction=0.5)
    (rows,) = (split for split in data.values() if len(split) > 1)
    assert (rows["id"], list(map(len, rows["starts"]))) == (["talk@0", "talk@250"], [25, 15])
