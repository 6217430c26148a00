"""Small corpora as people and their programs save them. All the files are synthetic."""

import pytest

from polycorpus import CorpusError, report
from polycorpus.builders.corpus.file import File
from polycorpus.builders.music.lrc import read_lyrics
from polycorpus.builders.music.voice import describes_music
from polycorpus.builders.speech.cues import cue_turns
from polycorpus.builders.speech.layouts.list_lines import list_lines
from polycorpus.builders.speech.layouts.transcript_files import read_transcript
from polycorpus.builders.speech.transcripts.markup import TranscriptCleaner
from polycorpus.errors import InvalidRecord
from polycorpus.rows.song import parse_text
from support.speech import srt, texts, write_files

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

CLIPS = {"a.wav": 0.3, "b.wav": 0.3, "c.wav": 0.3}
SAID = [(0, 3, "Hello there."), (4, 7, "Second line.")]
TTML = '<tt xmlns="http://www.w3.org/ns/ttml"><body><div><p begin="0s" end="1s">Hi.</p></div></body></tt>'


@pytest.fixture
def file_of(tmp_path):
    def write(name, content):
        path = write_files(tmp_path, {name: content}) / name
        return File(name, str(path), path.stat().st_size, "", str(path))

    return write


@pytest.mark.parametrize(
    "written, shown",
    [
        ("\x1b[1;32mone\x1b[0m\x1b[K two\0", "one two"),
        ("\ufeffone \u200b t\u00adwo\u2060", "one two"),
        ("o\0ne t\u200dwo\u200e", "one two"),
        ("\u200bمی\u200cروم", "می\u200cروم"),
        ("അവന്\u200d क्\u200dष", "അവന്\u200d क्\u200dष"),
        ("go 👩\u200d🚀", "go 👩\u200d🚀"),
    ],
)
def test_invisible_characters_go_and_joiners_stay(written, shown):
    assert TranscriptCleaner().clean(written) == shown
    assert parse_text({"lyrics": written}, "lyrics") == shown


@pytest.mark.parametrize(
    "content, lines",
    [
        ('a|"one\ntwo\n\nthree"\nb|four\n', [(1, "a|one two three"), (5, "b|four")]),
        ('a|"1\n2"|"one\ntwo"\n', [(1, "a|1 2|one two")]),
        ('a.wav,"one,\n""two"""\n', [(1, 'a.wav,"one, ""two"""')]),
        ('a|"one\nb|two"\n', [(1, 'a|"one'), (2, 'b|two"')]),
        ('a.wav,"one\nb.wav,two"\n', [(1, 'a.wav,"one'), (2, 'b.wav,two"')]),
        ('a\t"one\nmore\nb\t"two\nthree"\n', [(1, 'a\t"one'), (2, "more"), (3, "b\ttwo three")]),
    ],
)
def test_a_quoted_cell_of_a_list_may_span_lines(content, lines, file_of):
    assert [(number, line.strip()) for number, line in list_lines(file_of("a.txt", content))] == lines


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": 'a|"one\ntwo"\nb|three four\n'},
        {"list.csv": 'a.wav,"one\ntwo"\nb.wav,three four\n'},
        {"transcript.txt": "a.wav - one two\nb.wav - three four\n"},
        {"m.tsv": "path\tsentence\na.mp3\tone two\nb.mp3\tthree four\n"},
        {"m.csv": "Audio:FILE,Text:LABEL\na.wav,one two\nb.wav,three four\n"},
        {"m.csv": "audio,text_filepath\na.wav,t/1.txt\nb.wav,t/2.txt\n", "t/1.txt": "one two", "t/2.txt": "three four"},
        {"m.csv": "sid,text_tn,begin_time,end_time,path\na,one two,5,5.3,x.opus\nb,three four,7,7.3,x.opus\n"},
    ],
)
def test_everyday_manifests(files, load, tmp_path):
    assert texts(load("speech", write_files(tmp_path, CLIPS | files))["train"]) == [["one two"], ["three four"]]


def test_a_voice_prompt_is_listed_as_unused(load, tmp_path):
    write_files(tmp_path, CLIPS | {"m.jsonl": {"audio": "a.wav", "text": "one", "ref_audio": "b.wav"}})
    data = load("speech", tmp_path)
    assert texts(data["train"]) == [["one"]] and "ref_audio" in report(data).unused


@pytest.mark.parametrize("header, separator", [("audio,text\n", ","), ("", "|")])
def test_a_whole_file_with_two_texts_is_reported(header, separator, load, tmp_path):
    rows = "b.wav,two\na.wav,one\nc.wav,Three!\na.wav,four\nc.wav,three\n".replace(",", separator)
    write_files(tmp_path, CLIPS | {"m.csv": header + rows})
    data = load("speech", tmp_path)
    assert report(data).reasons == {"clip with several transcripts": 2}
    assert texts(data["train"]) == [["two"], ["Three!"], ["three"]]
    assert [row["id"] for row in load("speech", tmp_path, streaming=True)["train"]] == list(data["train"]["id"])


def test_where_may_choose_among_a_files_texts(load, tmp_path):
    write_files(tmp_path, CLIPS | {"m.csv": "audio,text,by\na.wav,one,x\na.wav,two,y\n"})
    assert texts(load("speech", tmp_path, where={"by": "y"})["train"]) == [["two"]]
    with pytest.raises(CorpusError, match="clip with several transcripts"):
        load("speech", tmp_path)


@pytest.mark.parametrize(
    "name, line, speakers",
    [
        ("a.csv", '{a}000, {b}000, "{text}"', ["", ""]),
        ("a.csv", "{text},{a}.0,{b}.0", ["", ""]),
        ("a.csv", "S{a},{a}.0,{b}.0,{text}", ["S0", "S4"]),
        ("a.txt", "[{a} - {b}] {text}", ["", ""]),
        ("a.txt", "{a}s - {b}s: {text}", ["", ""]),
        ("a.txt", "{a}.0,{b}.0,SPEAKER_0{a},{text}", ["SPEAKER_00", "SPEAKER_04"]),
        ("a.txt", "{a}.0,{b}.0,Ann,{text}", ["Ann", "Ann"]),
        ("a.txt", "{a}.00 {b}.00 spk_{a} {text}", ["spk_0", "spk_4"]),
        ("a.txt", "{a}.00 {b}.00 B {text}", ["B", "B"]),
    ],
)
def test_times_and_speakers_leave_the_text(name, line, speakers, file_of):
    file = file_of(name, "".join(line.format(a=a, b=b, text=text) + "\n" for a, b, text in SAID))
    turns, _ = cue_turns(read_transcript(file).cues, file, TranscriptCleaner())
    assert [(turn.clip.start, turn.clip.end, turn.text) for turn in turns] == SAID
    assert [turn.speaker for turn in turns] == speakers


@pytest.mark.parametrize("line", ["{a},{b},{text}", "({a}, {b}, '{text}')", "0m{a}s - 0m{b}s {text}"])
def test_ranges_in_an_unknown_form_are_reported(line, file_of):
    file = file_of("a.txt", "".join(line.format(a=a, b=b, text=text) + "\n" for a, b, text in SAID))
    with pytest.raises(InvalidRecord, match="holds times"):
        read_transcript(file)


@pytest.mark.parametrize(
    "text",
    ["1. 2 Big eggs\n2. 3 Full cups", "1914-1918 was one.\n1939-1945 was two.", "10:30 is late.\n11:45 is later."],
)
def test_numbers_that_are_said_stay(text, file_of):
    assert read_transcript(file_of("a.txt", text)).text == text.replace("\n", " ")


@pytest.mark.parametrize("said", [["A Ford came.", "A Fiat went."], ["Yes,I do.", "No,I do not."]])
def test_first_words_are_not_taken_for_speakers(said, file_of):
    file = file_of("a.txt", f"[0.0 - 3.0] {said[0]}\n[4.0 - 7.0] {said[1]}\n")
    assert [cue.lines for cue in read_transcript(file).cues] == [[line] for line in said]


def test_transcripts_under_other_names(load, tmp_path):
    files = {
        "a.xml": TTML,
        "b (transcribed on 01-Jan-2024 12-00-00).srt": srt((0, 1, "Buzz.")),
        "audio_transcript.vtt": "WEBVTT\n\n00:00.000 --> 00:01.000\nZoom.\n",
        "c.csv": "Start (s),End (s),Segment\n0,1,A table.\n",
        "d.txt": "Speaker 1\nPlain words.\n",
        "d.tsv": "0.0\t1.0\tSpeaker 1\n",
        "d.xml": "<about>it: is no transcript</about>",
    }
    write_files(tmp_path, {f"{name}.wav": 1 for name in ("a", "audio_only", "b", "c", "d")} | files)
    rows = load("speech", tmp_path, speakers_per="corpus")["train"]
    assert sorted(texts(rows)) == [["A table."], ["Buzz."], ["Hi."], ["Plain words."], ["Zoom."]]


@pytest.mark.parametrize(
    "lines, kept",
    [
        (["Ann Lee: Hello there.", "Go on.", "Yes."], ["Hello there.", "Go on.", "Yes."]),
        (["Go on.", "Ann: Hello there.", "Yes."], ["Go on.", "Yes."]),
        (["Go on.", "Paris: a city.", "Yes."], ["Go on.", "Paris: a city.", "Yes."]),
    ],
)
def test_a_lone_name_in_subtitles_is_not_taught(lines, kept, file_of):
    file = file_of("a.srt", srt(*((3 * number, 3 * number + 2, line) for number, line in enumerate(lines))))
    turns, _ = cue_turns(read_transcript(file).cues, file, TranscriptCleaner())
    assert [turn.text for turn in turns if not turn.skip] == kept


def test_a_songs_heading_and_description_are_not_sung():
    assert read_lyrics("[00:00.00]Ann Lee - Rain\n[00:02.00]I wait")["lyrics"] == "I wait"
    assert read_lyrics("[00:09.00]Hello - Goodbye\n[00:12.00]I wait")["lyrics"] == "Hello - Goodbye\nI wait"
    assert describes_music("A slow waltz on two accordions.")


def test_a_song_with_only_a_text_column_is_asked_about(load, tmp_path):
    write_files(tmp_path, {"a.wav": 0.3, "metadata.jsonl": {"file_name": "a.wav", "text": "a slow waltz"}})
    with pytest.raises(CorpusError, match="the column 'text' may hold the caption"):
        load("music", tmp_path)
