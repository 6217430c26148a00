"""The formats of timed text, and how cues become turns. The files are written after each program's own output."""

import json
import random

import pysubs2
import pytest

from polycorpus import report
from polycorpus.builders.corpus.file import File
from polycorpus.builders.speech.cues import cue_turns
from polycorpus.builders.speech.layouts.timed_lines import line_cues
from polycorpus.builders.speech.layouts.transcript_files import read_transcript
from polycorpus.builders.speech.transcripts.markup import TranscriptCleaner
from polycorpus.errors import BadRecord
from support.speech import skips, srt, texts, write_files

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

ASS = """[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:00.00,0:00:09.00,Default,,0,0,0,,a note
Dialogue: 0,0:00:01.00,0:00:02.50,Default,A,0,0,0,,{\\i1}Hi,{\\i0}\\Nyou.{a remark}
Dialogue: 1,0:00:01.00,0:00:02.50,Default,A,0,0,0,,{\\bord2}Hi,\\Nyou.
Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,{\\p1}m 0 0 l 9 9
Dialogue: 0,0:00:03.00,0:00:04.00,Default,B,0,0,0,,Yes.
"""
TTML = """<?xml version="1.0" encoding="utf-8"?>
<tt xmlns="http://www.w3.org/ns/ttml" xmlns:ttp="http://www.w3.org/ns/ttml#parameter" ttp:tickRate="1000"
    xmlns:ttm="http://www.w3.org/ns/ttml#metadata" ttp:frameRate="25"><body><div>
<p begin="1000t" dur="1.5s" ttm:agent="A"><span>Hi,</span><br/>
   you.</p><p begin="00:00:03:00" end="00:00:04,000" ttm:agent="B">Yes.</p></div></body></tt>"""
TEAMS = "WEBVTT\n\nf/1-0\n0:0:1.0 --> 0:0:2.500\n<v A>Hi,\nyou.</v>\n \nf/2-0\n00:03,000 --> 00:04,000\n\n<v B>Yes."
SAID = [(1, 2.5, "Hi, you."), (3, 4, "Yes.")]
EVENTS = [{"tStartMs": a * 1000, "dDurationMs": (b - a) * 1000, "segs": [{"utf8": text}]} for a, b, text in SAID]


def segments(start, end, scale=1, **more):
    return [{start: a * scale, end: b * scale, "text": text} | more for a, b, text in SAID]


@pytest.fixture
def turns_of(tmp_path):
    def read(name, content):
        path = tmp_path / name
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        file = File(name, str(path), path.stat().st_size, "", str(path))
        return cue_turns(read_transcript(file).cues, file, TranscriptCleaner())[0]

    return read


FORMATS = [
    ("a.ass", ASS, "AB"),
    ("a.ttml", TTML, "AB"),
    ("a.dfxp", TTML.replace("ns/ttml", "2006/10/ttaf1"), "AB"),
    ("a.sbv", "0:00:01.000,0:00:02.500\nHi,\nyou.\n\n0:00:03.000,0:00:04.000\nYes.\n", ""),
    ("a.srt", "1\n0:01,0 --> 0:02,5 X1:4\nHi,\n\nyou.\n2\n00:00:03 --> 00:00:04\nYes.", ""),
    ("a.vtt", TEAMS, "AB"),
    ("a.txt", "0:0:1.0 --> 0:0:2.5\nAnn Lee\nHi, you.\n0:0:3.0 --> 0:0:4.0\nBo Li\nYes.", ["Ann Lee", "Bo Li"]),
    ("a.tsv", "start\tend\ttext\n1000\t2500\tHi, you.\n3000\t4000\tYes.\n", ""),
    ("a.csv", 'start,end,speaker,text\n1000,2500,0," Hi, you."\n3000,4000,1," Yes."\n', "01"),
    ("a.csv", "Start;End;Text\n1,0;2,5;Hi, you.\n0:03;0:04;Yes.\n", ""),
    ("a.jsonl", "\n".join(map(json.dumps, segments("start", "end"))), ""),
    ("a.json", {"utterances": segments("start", "end", 1000, speaker="A"), "text": "x"}, "AA"),
    ("a.json", {"sentence_info": segments("start", "end", 1000, spk=0), "timestamp": [[0, 1], [1, 2]]}, "00"),
    ("a.json", {"speakers": [], "chunks": [{"timestamp": [a, b], "text": text} for a, b, text in SAID]}, ""),
    ("a.json", {"results": {"audio_segments": segments("start_time", "end_time")}}, ""),
    ("a.json3", {"events": EVENTS}, ""),
    ("a.txt", "Detected language 'en' with probability 0.98\n[1.00s -> 2.50s]  Hi, you.\n[3.00s -> 4.00s]  Yes.", ""),
    ("a.txt", "[00:01.000 --> 00:02.500]  (speaker 0) Hi, you.\n[00:03.000 --> 00:04.000]  (speaker 1) Yes.",
     ["speaker 0", "speaker 1"]),
    ("a.txt", "1.00 2.50 SPEAKER_01  Hi, you.\n3.00 4.00 SPEAKER_00  Yes.", ["SPEAKER_01", "SPEAKER_00"]),
    ("a.txt", "start=1.0s stop=2.5s speaker_SPEAKER_00 Hi, you.\nstart=3.0s stop=4.0s speaker_SPEAKER_01 Yes.",
     ["SPEAKER_00", "SPEAKER_01"]),
    ("a.txt", "Speaker 1 [1.0 - 2.5]: Hi,\nyou.\nSpeaker 2 [3.0 - 4.0]: Yes.", ["Speaker 1", "Speaker 2"]),
    ("a.txt", "00:01 - 00:02.5 Ann: Hi, you.\n00:03 - 00:04 Bo: Yes.", ["Ann", "Bo"]),
    ("a.txt", "start\tend\ttext\n1000\t2500\tHi, you.\n3000\t4000\tYes.\n", ""),
    ("a.txt", "[1.000,2.500]\tA\tmale\tHi, you.\n[3.000,4.000]\tB\tfemale\tYes.\n", "AB"),
    ("a.txt", "1.0,2.5,Hi, you.\n3.0,4.0,Yes.\n", ""),
    ("a.aud", "1.0\t2.5\t[[A]]Hi, you.\n3.0\t4.0\t[[B]]Yes.\n", "AB"),
]  # fmt: skip


@pytest.mark.parametrize("name, content, speakers", FORMATS, ids=[each[0] for each in FORMATS])
def test_each_format_gives_the_same_turns(name, content, speakers, turns_of):
    turns = turns_of(name, content)
    assert [(turn.clip.start, turn.clip.end, turn.skip or turn.text) for turn in turns] == SAID
    assert [turn.speaker for turn in turns] == (list(speakers) or ["", ""])


@pytest.mark.parametrize("format", ["srt", "vtt", "ass", "ssa", "ttml"])
def test_what_pysubs2_writes_comes_back(format, turns_of):
    draw, subtitles = random.Random(format), pysubs2.SSAFile()
    for number in range(30):
        start = 130_000 * number + 10 * draw.randrange(99)
        text = draw.choice(["Call\\N911", "42", "{\\i1}Fish{\\i0}, chips.", "你 ok?"])
        subtitles.append(pysubs2.SSAEvent(start, start + 10 * draw.randrange(50, 900), text))
    turns = turns_of(f"a.{format}", subtitles.to_string(format))
    expected = [(each.start / 1000, each.end / 1000, each.plaintext.replace("\n", " ")) for each in subtitles]
    assert [(turn.clip.start, turn.clip.end, turn.text) for turn in turns] == expected


@pytest.mark.parametrize(
    "content",
    [
        "A call\nMon, Jan 1, 2024 10:05AM\n\nAnn Lee  0:01  \nHi, you.\n\nBo  0:03  \nYes.\n\nTranscribed by https://otter.ai\n",
        "[Ann Lee] 00:00:01\nHi, you.\n\n[Bo] 00:00:03\nYes.\n",
        "Ann Lee (00:01):\nHi, you.\nBo (00:03): Yes.",
        "[00:00:01] Ann Lee: Hi, you.\n[00:00:03] Bo: Yes.",
        "Ann Lee 00:00:01 Hi, you.\nBo 00:00:03 Yes.",
        "00:00:01 Ann Lee: Hi, you.\n00:00:03 Bo: Yes.",
    ],
)
def test_a_turn_with_only_a_start_lasts_until_the_next(content, turns_of):
    found = [(turn.speaker, turn.clip.start, turn.clip.end, turn.text) for turn in turns_of("a.txt", content)]
    assert found == [("Ann Lee", 1, 3, "Hi, you."), ("Bo", 3, None, "Yes.")]


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize(
    "broken", ["2\n00:00:0x,000 --> 00:00:03,000\nLost.", "2\n00:00:02,0 -> 00:00:03,0\nLost.", "2\nLost."]
)
def test_a_malformed_cue_is_reported_and_joins_no_other(format, broken, turns_of):
    turns = turns_of(f"a.{format}", f"{srt((0, 1, 'One'))}{broken}\n\n{srt((4, 5, 'Two.'))}")
    assert [turn.skip.reason if turn.skip else turn.text for turn in turns] == ["One", "malformed cue", "Two."]


@pytest.mark.parametrize(
    "name, content",
    [("a.ttml", TTML[:-9]), ("a.ttml", TTML.replace("1000t", "soon")), ("a.ass", ASS.replace("Layer, ", ""))],
)
def test_a_file_that_would_be_misread_is_reported(name, content, turns_of):
    with pytest.raises(BadRecord, match=f"{name}: malformed subtitles"):
        turns_of(name, content)


@pytest.mark.parametrize(
    "cue, result",
    [
        ("[door slams] Who is there?", "Who is there?"),
        ("(Türknall) Wer ist da?", "Wer ist da?"),
        ("[a lorry goes\npast] Go. (SIGHS)", "Go."),
        ("- [gasps]\n- What?", "What?"),
        ("[sighs] MAN (on phone): Hello.", "Hello."),
        (">> JOHN: GOOD EVENING.", "GOOD EVENING."),
        ("We (and they) left <laugh>.", "We (and they) left <laugh>."),
        ("Note: a --> b.", "Note: a --> b."),
        ("Here is the thing: go.", "Here is the thing: go."),
        ("Hi. [SPEAKER_TURN]", "Hi."),
        ("- Hi. - Hello.", "several speakers in one cue"),
        ("Hi. MARY: Hello.", "several speakers in one cue"),
        ("♪ la la la ♪", "sung words"),
        ("# la la la #", "sung words"),
        ("DOOR SLAMS\nGo.", "Go."),
        ("♪♪", "cue without speech"),
        ("Subtitles by the Amara.org community", "cue without speech"),
        ("What the [ __ ]?", "transcript that leaves out spoken words"),
        ("and so on " * 9, "impossible rate of speech"),
    ],
)
def test_a_cue_keeps_only_what_is_said(cue, result, turns_of):
    turn = turns_of("a.srt", srt((0, 1, "One."), (2, 3, cue), (4, 5, "Two.")))[1]
    assert (turn.skip.reason if turn.skip else turn.text) == result


def test_subtitles_in_two_languages_at_once_are_reported(turns_of):
    turns = turns_of("a.srt", srt((0, 1, "你好。\nHello."), (2, 3, "再见。\nGoodbye.")))
    assert [turn.skip.reason for turn in turns] == ["subtitles in two languages at once"] * 2


@pytest.mark.parametrize("text", ["John 3:16\nFor so.", "10:30 is early.\n11:00 is late.", "1.5 - 2.5 million came."])
def test_spoken_numbers_are_no_times(text):
    assert line_cues(text, "a.txt") == []


def test_a_bad_cell_does_not_change_the_unit_of_the_others(turns_of):
    bad, good = turns_of("a.csv", "start,end,text\nnan,2500,Hi.\n3000,4000,Yes.\n")
    assert (bad.skip.reason, good.clip.start) == ("impossible segment", 3)


def test_people_in_a_call_may_have_any_name(turns_of):
    names = ["Ann Lee", "Bo Kim (he/him)", "jdoe", "Cy's iPhone", "Lee, Dana", "+1 555 0100", "room 4 west", "李明"]
    turns = turns_of("a.srt", srt(*((n, n + 1, f"{name}: Note: yes.") for n, name in enumerate(names))))
    assert [(turn.speaker, turn.text) for turn in turns] == [(name, "Note: yes.") for name in names]


def test_each_programs_files_find_their_recording(load, tmp_path):
    rttm = "".join(f"SPEAKER d 1 {start} 1.5 <NA> <NA> {who} <NA> <NA>\n" for start, who in [(0, "x"), (1.5, "y")])
    files = {
        "GMT1_Recording.transcript.vtt": srt((0, 1, "Zoom.")),
        "GMT1_Recording.cc.vtt": srt((0, 1, "Soon.")),
        "b_otter_ai.txt": "Ann  0:01\nOtter.\n",
        "c.wav.csv": 'start,end,text\n0,1000," Port."\n',
        "d.tsv": "start\tend\ttext\n0\t1000\tOne.\n1000\t2000\tBoth.\n2000\t3000\tTwo.\n",
        "d.rttm": rttm,
    }
    write_files(tmp_path, files | {f"{name}.wav": 3 for name in ("GMT1_Recording_640x360", "b", "c", "d")})
    rows = load("speech", tmp_path, speakers_per="recording")["train"]
    assert texts(rows) == [["Zoom."], ["Otter."], ["Port."], ["One."], ["Two."]]
    assert (rows["duration"], rows["speakers"][3:]) == ([1, 2, 1, 1, 1], [["d/x"], ["d/y"]])
    assert report(rows).reasons == {"several speakers in one cue": 1}
    assert list(report(rows).unused) == ["GMT1_Recording.cc.vtt"]


def test_youtubes_automatic_captions_have_a_time_before_each_word(load, tmp_path):
    def timed(first, *words, second):
        return first + "".join(f"<00:00:0{second}.{n}00><c> {word}</c>" for n, word in enumerate(words, 1))

    cues = [
        ("00.000", "01.990", " \n" + timed("welcome", "to", "the", "series", second=0)),
        ("01.990", "02.000", "welcome to the series\n "),
        ("02.000", "04.000", "welcome to the series\n" + timed("on", "neural", "networks", second=2)),
    ]
    blocks = (f"00:00:{start} --> 00:00:{end} align:start position:0%\n{text}\n\n" for start, end, text in cues)
    write_files(tmp_path, {"a.wav": 4, "a.en.vtt": "WEBVTT\nKind: captions\nLanguage: en\n\n" + "".join(blocks)})
    rows = load("speech", tmp_path)["train"]
    assert texts(rows) == [["welcome to the series on neural networks"]] and not skips(rows)
