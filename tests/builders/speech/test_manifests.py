"""Other toolkits' manifests and corpora, in small and laid out as they are shipped. The audio is synthetic."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from lhotse import recipes

from polycorpus import CorpusError, process, report
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.builders.speech.cells import name_in, transcript_of
from polycorpus.builders.speech.commands import Decoding, parse_decoder
from polycorpus.errors import InvalidRecord
from support.speech import RATE, message, noise, samples_of, skips, texts, write_clip, write_files

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

ONE, TWO = "Well, yes.", "Good day to you."


def both(template):
    return "".join(template.format(id=id, text=text) + "\n" for id, text in (("@1", ONE), ("@2", TWO)))


def each(make):
    return [make("@1", ONE), make("@2", TWO)]


def asked(request, answer, **cells):
    return {"messages": [{"role": "user", "content": request}, {"role": "assistant", "content": answer}], **cells}


# Each lists two clips, whose names begin with the `@`.
MANIFESTS = {
    "speechbrain": {"m.json": dict(each(lambda id, text: (id, {"wav": f"{{data_root}}/{id}.wav", "words": text})))},
    "speechbrain_csv": {"m.csv": "ID,duration,wav,wrd\n" + both('{id},1.0,$data_root/x/{id}.wav,"{text}"')},
    "funasr": {"m.jsonl": each(lambda id, text: {"key": id, "source": f"/old/{id}.wav", "target": text})},
    "funasr_lists": {"a_wav.scp": both("{id} x/{id}.wav"), "a_text.txt": both("{id} {text}")},
    "wenet": {"data.list": each(lambda id, text: {"key": id, "wav": f"x/{id}.wav", "txt": text})},
    "voxpopuli": {"asr.tsv": "id\traw_text\tnormalized_text\n" + both("{id}\tx\t{text}")},
    "magicdata": {"TRANS.txt": "UtteranceID\tSpeakerID\tTranscription\n" + both("{id}.wav\t38_5\t{text}")},
    "fairseq": {"m.tsv": "id\taudio\tn_frames\ttgt_text\n" + both("{id}\tx/{id}.wav\t8000\t{text}")},
    "wav2vec": {"m.tsv": "/old/x\n" + both("{id}.wav\t8000"), "m.wrd": both("{text}")},
    "dictionary": {"m.json": dict(each(lambda id, text: (f"{id}.wav", text)))},
    "by_id": {"m.json": dict(each(lambda id, text: (id, {"text": text})))},
    "wrapped": {"m.json": {"version": 1, "data": each(lambda id, text: {"path": f"x/{id}.wav", "sentence": text})}},
    "vivos": {"prompts.txt": both("{id} {text}"), "genders.txt": "@1 f\n@2 m\n"},
    "jsut": {"transcript_utf8.txt": both("{id}:{text}")},
    "openslr": {"line_index.tsv": both("{id}\t{text}")},
    "openslr_speakers": {"utt_spk_text.tsv": both("{id}\t7a9\t{text}")},
    "openslr_prompts": {"line_index.csv": both("EN0001, {id}, {text}")},
    "quoted": {"m.tsv": "# Exported\n" + both('"{id}"\t"{text}"')},
    "arctic": {"etc/txt.done.data": both('( {id} "{text}" )')},
    "sphinx": {"etc/an4.transcription": both("<s> {text} </s> ({id})")},
    "no_header": {"m.csv": both('x/{id}.wav,"{text}"')},
    "text_alone": {"text": both("{id} {text}")},
    "css10": {"transcript.txt": both("x/{id}.wav|{text} 1|{text}|1.00")},
    "decoders": {"wav.scp": both("{id} sox x/{id}.wav -r 16000 -t wav - |"), "text": both("{id} {text}")},
    "stm": {"a.stm": ";; comment\n" + both("{id} 1 ann 0 1 <o,f0,male> {{NOISE}} {text} <sil>")},
    "listed_text": {"m.jsonl": each(lambda id, text: {"audio": [f"x/{id}.wav"], "text": [text]})},
    "exported": {"m.csv": "audio,text\n" + both("\"{{'bytes': None, 'path': '{id}.wav'}}\",\"['{text}']\"")},
    "bert_vits": {"m.list": both("x/{id}.wav|jo|EN|{text}|_ w eh l _|0 1 1 1 0|1 3 1")},
    "vosk": {"m.txt": both("x/{id}.wav|0|{text}|_")},
    "pipe_seconds": {"m.txt": both("x/{id}.wav|{text}|1.00")},
    "tab_seconds": {"transcripts.txt": both("{id}\t{text}\t1.00")},
    "esd": {"0011.txt": both("{id}\t{text}\tSad")},
    "baker": {"m.txt": both("{id}\t{text}\n\tni2 hao3")},
    "flashlight": {"m.lst": both("u{id} /old/{id}.wav 1000.0 {text}")},
    "named_texts": {"m.csv": both("x/{id}.wav,t/of{id}.txt"), "t/of@1.txt": ONE, "t/of@2.txt": TWO},
    "utterance": {"m.csv": "file,Utterance\n" + both('{id}.wav,"{text}"')},
    "canary": {"m.jsonl": each(lambda id, text: {"audio_filepath": f"x/{id}.wav", "text": text, "answer": text})},
    "swift": {"m.jsonl": each(lambda id, text: asked("<audio>Transcribe the audio.", text, audios=[f"x/{id}.wav"]))},
    "fun_asr": {"m.jsonl": each(lambda id, text: asked(f"语音转写：<|startofspeech|>!{id}.wav<|endofspeech|>", text))},
    "alpaca": {"m.jsonl": each(lambda id, text: {"instruction": "Transcribe.", "output": text, "audio": f"{id}.wav"})},
    "lrs": {"x/@1.txt": f"Text:  {ONE}\nConf:  4\n", "x/@2.txt": f"Text:  {TWO}\nConf:  4\n\nWORD START END\n"},
}


def write_manifest(folder, name):
    files = json.loads(json.dumps(MANIFESTS[name] | {"x/@1.wav": 1, "x/@2.wav": 1}).replace("@", name))
    write_files(folder, files)
    for number in (1, 2):  # no two clips of a test are alike
        write_clip(folder / f"x/{name}{number}.wav", 2 * list(MANIFESTS).index(name) + number, 1)


def test_one_folder_may_hold_every_kind_of_manifest(load, tmp_path):
    for name in MANIFESTS:
        write_manifest(tmp_path / name, name)
    rows = load("speech", tmp_path, speakers_per="corpus")["train"]
    expected = {f"{name}/x/{name}{n}.wav": [text] for name in MANIFESTS for n, text in ((1, ONE), (2, TWO))}
    assert dict(zip(rows["source"], texts(rows), strict=True)) == expected
    assert len(rows) == len(expected) and not skips(rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_alone_gives_the_same_rows_built_streamed_and_in_workers(name, load, tmp_path):
    write_manifest(tmp_path, name)
    rows = load("speech", tmp_path, num_proc=2 if name in ("funasr", "wav2vec") else None)["train"]
    assert texts(rows) == [[ONE], [TWO]] and not skips(rows)
    assert [row["id"] for row in load("speech", tmp_path, streaming=True)["train"]] == rows["id"]


def said(data):
    return {split: [text for row in texts(rows) for text in row] for split, rows in data.items()}


def test_aishell(load, tmp_path):
    ids = {"train": "BAC009S0002W0122", "dev": "BAC009S0724W0121", "test": "BAC009S0764W0121"}
    files = {f"data_aishell/wav/{part}/{id[6:11]}/{id}.wav": 1 for part, id in ids.items()}
    lines = "".join(f"{id} 今天 天气 {word}\n" for id, word in zip(ids.values(), "好坏冷", strict=True))
    write_files(tmp_path, files | {"data_aishell/transcript/aishell_transcript_v0.8.txt": lines})
    data, theirs = load("speech", tmp_path), recipes.prepare_aishell(tmp_path)
    for rows, part in zip(data.values(), ids, strict=True):
        (supervision,) = theirs[part]["supervisions"]
        assert (texts(rows)[0][0].replace(" ", ""), rows["speakers"]) == (supervision.text, [[supervision.speaker]])


def test_aishell3_and_thchs30_give_characters_and_no_pinyin(load, tmp_path):
    files = {"a/train/wav/SSB0005/SSB00050001.wav": 1, "a/train/content.txt": "SSB00050001.wav\t广 guang3 州 zhou1\n"}
    files |= {"a/train/label_train-set.txt": "SSB00050001|guang3 zhou1 $|广州$\n"}
    files |= {"t/data/D4_7.wav": 1, "t/data/D4_7.wav.trn": "绿 是\nlv4 shi4\nl v4 sh ix4\n"}
    files |= {"t/test/D4_7.wav": 1, "t/test/D4_7.wav.trn": "../data/D4_7.wav.trn\n"}
    data = load("speech", write_files(tmp_path, files))
    assert said(data) == {"train": ["广州"], "test": ["绿 是"]} and not skips(data)


def test_fleurs(load, tmp_path):
    for seed, part in enumerate(("train", "dev", "test")):
        line = f'7\t{seed}9.wav\t"Say ""{part}""."\tsay {part}\ts a y | {" ".join(part)} |\t8000\tFEMALE\n'
        write_files(tmp_path, {f"data/de_de/{part}.tsv": line})
        (tmp_path / "data/de_de/audio").mkdir(exist_ok=True)
        with tarfile.open(tmp_path / f"data/de_de/audio/{part}.tar.gz", "w:gz") as archive:
            archive.add(write_clip(tmp_path / "clip.wav", seed, 1), f"{part}/{seed}9.wav")
    data = load("speech", tmp_path / "data")
    assert said(data) == {"train": ["say train"], "validation": ["say dev"], "test": ["say test"]}
    assert data["test"]["language"] == ["de"] and not skips(data)
    assert said(load("speech", tmp_path / "data", columns={"text": "raw_transcription"}))["test"] == ['Say "test".']


def test_common_voice_spontaneous_speech(load, tmp_path):
    table = "client_id\taudio_file\tduration_ms\tprompt\ttranscription\tlanguage\tsplit\tquality_tags\n"
    for number, split in enumerate(("train", "test", "unassigned")):
        table += f"c{number}\ts-{number}.mp3\t1000\tWhat do you eat?\trice {number}\tEnglish\t{split}\ta|b\n"
    files = {"ss-corpus-en.tsv": table, "ss-reported-audios-en.tsv": "client_id\taudio_file\treason\nc\ts-3.mp3\tother"}
    files |= {"ss-corpus-en.qa-summary.json": {"rows": 3}} | {f"audios/s-{number}.mp3": 1 for number in range(4)}
    data = load("speech", write_files(tmp_path, files), on_error="raise")
    assert said(data) == {"train": ["rice 0"], "test": ["rice 1"]}


def test_gigaspeech(load, tmp_path):
    def recording(name, subsets):
        spans = [
            {"sid": f"{name}_S{n}", "begin_time": n, "end_time": n + 0.5, "text_tn": f"{name} {n}"} for n in (1, 2)
        ]
        segments = [span | {"speaker": "N/A", "subsets": subsets} for span in spans]
        return {"aid": name, "path": f"audio/{name}.wav", "source": "podcast", "duration": 3, "segments": segments}

    audios = [recording("A", ["{XL}", "{S}"]), recording("B", ["{DEV}"]) | {"segments": []}, recording("C", ["{TEST}"])]
    files = {"audio/A.wav": 3, "audio/B.wav": 3, "audio/C.wav": 3}
    write_files(tmp_path, files | {"GigaSpeech.json": {"dataset": "GigaSpeech", "language": "EN", "audios": audios}})
    data = load("speech", tmp_path)
    assert said(data) == {"train": ["A 1", "A 2"], "test": ["C 1", "C 2"]}
    assert (data["test"]["id"], data["test"]["language"]) == (["C_S1", "C_S2"], ["EN", "EN"])
    np.testing.assert_array_equal(samples_of(data["train"][0]["audios"][0]), noise(0, 3)[RATE : RATE * 3 // 2])


def spoken(part, **more):
    return {
        "messages": [{"role": "ann", "content": [{"type": "text", "text": "Hi."}, {"type": "audio"} | part]} | more]
    }


RANGE = {"start": 1, "end": 2}
# Each means the second second of the right channel.
PLACES = [
    {"audio": {"path": "a.wav", "start_time": 1.0, "end_time": 2.0, "channel": "right"}},
    {"audio": {"file": "a.wav", "offset": 1, "duration": 1}, "channel": "R"},
    {"audio": json.dumps({"path": "a.wav"} | RANGE), "channel": "B"},
    {"wav": {"file": "a.wav", "start": RATE, "stop": 2 * RATE}, "channel": "B"},
    {"wav": "a.wav", "start": RATE, "stop": 2 * RATE, "duration": 1.0, "channel": "B"},
    {"audio": "a.wav", "start": 1000, "end": 2000, "duration": 1.0, "channel": "B"},
    {"audio": "a.wav", "start_sample": RATE, "end_sample": 2 * RATE, "channel": "B"},
    {"audio": f"a.wav:{RATE}:{RATE}", "channel": "B"},
    {"audio": "a.wav#t=1,2", "channel": "B"},
    {"audio": "a.wav", "timestamp": [1, 2.0], "channel": "B"},
    {"audio": "a.wav", "segment": RANGE, "metadata": {"channel": "B"}},
    {"audio": "a.wav", "metadata": {"time": {"begin_ms": 1000, "end_ms": 2000}}, "channel": "B"},
    {"audio": "a.wav", "text": RANGE | {"text": "Hi."}, "channel": "B"},
    spoken({"audio": {"path": "a.wav", "channel": 1} | RANGE}),
    spoken({"url": "a.wav"}, channel=1, **RANGE),
    spoken({"url": "a.wav", "channel": 1}) | RANGE,
]


def test_times_and_channels_are_honoured_wherever_they_stand(load, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([noise(0, 3), noise(1, 3)], axis=1), RATE)
    rows = load(
        "speech",
        write_files(tmp_path, {"m.jsonl": [{"text": "Hi."} | place for place in PLACES]}),
        speakers_per="corpus",
    )
    assert not skips(rows) and texts(rows["train"]) == [["Hi."]] * len(PLACES)
    for row in rows["train"]:
        np.testing.assert_array_equal(samples_of(row["audios"][0]), noise(1, 3)[RATE : 2 * RATE])


def test_the_segments_of_embedded_audio_are_rows_from_a_file_and_from_memory(load, tmp_path):
    segments = [{"start": 0.0, "end": 1.0, "text": ONE}, {"start": 1.0, "end": 3.0, "text": TWO}]
    record = {"audio": {"bytes": write_clip(tmp_path / "a.wav", 0, 3).read_bytes()}, "transcript": segments}
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "m.parquet")
    for rows in (load("speech", tmp_path / "m.parquet")["train"], process([record], kind="speech")):
        assert (texts(rows), [row["duration"] for row in rows]) == ([[ONE], [TWO]], [1, 2])


@pytest.mark.parametrize("shape", ["lists", "messages"])
def test_lists_of_times_cut_the_recording(shape, load, tmp_path):
    record = {
        "lists": {"audio": "a.wav", "text": [ONE, TWO], "start": [0, 1], "end": [1, 3]},
        "messages": {
            "messages": [message(0, text, "a.wav") for text in (ONE, TWO)],
            "starts": [0, 1],
            "durations": [1, 2],
        },
    }[shape]
    rows = load("speech", write_files(tmp_path, {"a.wav": 3, "m.jsonl": record}))["train"]
    assert [len(samples_of(cell)) / RATE for row in rows for cell in row["audios"]] == [1, 2]


def chat(asked, answer):
    parts = [{"type": "audio", "audio_url": "a.wav"}, {"type": "text", "text": asked}]
    return {"messages": [{"role": "user", "content": parts}, {"role": "assistant", "content": answer}]}


def test_a_record_that_would_give_a_wrong_row_is_reported(load, tmp_path):
    wrong = {
        "chat about a sound": chat("What animal is this?", "A dog."),
        "transcript that is not text": {"audio": "a.wav", "text": "['Well', 'yes']"},
        "speaker that is not one name": {"audio": "a.wav", "text": "Hi.", "speaker": ["ann", "bo"]},
        "two time ranges for one clip": {"audio": {"path": "a.wav"} | RANGE, "text": "Hi.", "start": 0, "end": 1},
    }
    right = [chat("Transcribe the audio.", ONE), *[{"audio": "a.wav", "text": ONE}] * 4]
    data = load("speech", write_files(tmp_path, {"a.wav": 3, "m.jsonl": right + list(wrong.values())}))
    assert texts(data["train"]) == [[ONE]] * 5 and report(data).reasons == dict.fromkeys(wrong, 1)


def test_a_serialised_value_is_no_transcript_in_a_file_of_its_own(load, tmp_path):
    files = {"a.txt": '{"text": "Hi."}', "b.json": {"text": ["Hi."]}, "c.txt": "['Hi', 'there']"}
    data = load("speech", write_files(tmp_path, files | {f"{name}.wav": 1 for name in "abc"}))
    assert (texts(data["train"]), report(data).reasons) == ([["Hi."]] * 2, {"transcript that is not text": 1})


@pytest.mark.parametrize(
    "files, error",
    [
        ({"m.jsonl": {"audio": {"path": "a1.wav", "from": 1, "to": 2}, "text": ONE}}, "nested times that are not read"),
        ({"m.csv": "audio,text,answer\na1.wav,What is it?,A dog."}, "may be a question about its clip"),
        ({"text.txt": "a1 Good day.", "transcripts.txt": "a1 Guten Tag."}, "different transcripts for one clip"),
        ({"captions.txt": "a1 A dog barks twice."}, "no transcript"),
        ({"durations.txt": "a1 3.0"}, "no transcript"),
        ({"list.txt": "a1 0.5 1.5 Good day to you."}, "no transcript"),
        ({"m.tsv": "/old\na1.wav\t8000\n", "m.wrd": "one\ntwo\n"}, "m.tsv"),
    ],
)
def test_a_manifest_that_may_mean_something_else_gives_no_rows(files, error, load, tmp_path):
    with pytest.raises(CorpusError, match=error):
        load("speech", write_files(tmp_path, {"a1.wav": 3} | files))


@pytest.mark.parametrize("cell", ["[laughs] Yes.", "{NOISE}", "[1] is a number [2]", "(yes)", "b'cause", "007", "'Tis"])
def test_text_that_only_resembles_a_value_stays_as_it_is(cell):
    assert transcript_of(TableRow("", {"text": cell})) == cell


@pytest.mark.parametrize("cell", [["a"], ["a", "a"], '["a"]', "['a']", {"text": "a"}, '{"Text": "a", "score": 1}'])
def test_a_cell_with_one_text_gives_it(cell):
    assert transcript_of(TableRow("", {"text": cell})) == "a"


@pytest.mark.parametrize(
    "cell", [["a", "b"], "['a' 'b']", "[1, 2]", {"en": "a"}, "('a', 'b')", "b'a'", b"a", True, 1.5, '{"text": "cut o']
)
def test_any_other_value_is_no_transcript(cell):
    with pytest.raises(InvalidRecord):
        transcript_of(TableRow("", {"text": cell}))


def test_a_speaker_in_a_list_or_an_object():
    assert [name_in(cell, "") for cell in (["ann"], "['ann']", {"name": "ann", "age": 3}, [], 7)] == [
        *["ann"] * 3,
        "",
        "7",
    ]


@pytest.mark.parametrize(
    "command, decoding",
    [
        ("flac -c -d -s 'my clip.flac' |", Decoding("my clip.flac")),
        ("/opt/sph2pipe -f wav -p -c 2 -t 1.5:4 a.sph |", Decoding("a.sph", 1.5, 4, 1)),
        ("sox -t mp3 a.mp3 -r 16k -b 16 -c 1 -t wav - remix 2 trim 1 2|", Decoding("a.mp3", 1, 3, 1)),
        ("sox a.wav -t wav - trim 0:01 =3 | sox -t wav - -t wav - trim 1 |", Decoding("a.wav", 2, 3)),
        ("ffmpeg -v 8 -i a.m4a -f wav -ar 16000 -ab 16 -ac 1 - 2>/dev/null |", Decoding("a.m4a")),
        ("ffmpeg -i a.mp4 -ss 1 -to 3 -map_channel 0.0.1 -f wav pipe:1 |", Decoding("a.mp4", 1, 3, 1)),
        ("ffmpeg -ss 1 -i a.mp4 -to 3 -f wav - |", Decoding("a.mp4", 1, 4)),
        ("cat a.wav |", Decoding("a.wav")),
        ("opusdec --quiet --rate 16000 --force-wav a.opus - |", Decoding("a.opus")),
        ("flac -cds a.flac | sox -t wav - -t wav - speed 0.9 |", None),
        ("flac -cds --skip=8000 a.flac |", None),
        ("sox a.wav b.wav -t wav - |", None),
        ("sox -r 8000 a.wav -t wav - |", None),
        ("sox a.wav -t wav - trim 8000s |", None),
        ("ffmpeg -i a.wav -af atempo=2 -f wav - |", None),
        ("cat a.wav b.wav |", None),
        ("cat $DATA/a.wav |", None),
        ("wav-reverberate a.wav - |", None),
        ("|", None),
    ],
)
def test_a_command_is_read_only_if_it_just_decodes(command, decoding):
    assert parse_decoder(command) == decoding


def test_kaldi_segments_count_from_what_the_command_gives(load, tmp_path):
    soundfile.write(tmp_path / "a.sph", np.stack([noise(0, 4), noise(1, 4)], axis=1), RATE, format="NIST")
    files = {"wav.scp": "r sph2pipe -f wav -p -c 2 -t 1:4 a.sph |", "segments": "u r 1 2", "text": "u Hi."}
    (row,) = load("speech", write_files(tmp_path, files))["train"]
    samples = soundfile.read(io.BytesIO(row["audios"][0]["bytes"]), dtype="float32")[0]
    np.testing.assert_array_equal(samples, noise(1, 4)[2 * RATE : 3 * RATE])


def test_a_manifest_whose_name_only_begins_like_a_note_is_none():
    assert all(map(is_note, ["LICENSE", "LICENSE-AUDIO.txt", "Readme_de.txt", "license.json", "a/speakers.csv"]))
    assert not any(map(is_note, ["license_plates.json", "license_plates.txt", "notes_train.csv", "CREDITS_1.tsv"]))


def test_of_a_mixture_of_tasks_only_the_transcripts_are_read(load, tmp_path):
    tasks = [("Transcribe the audio.", ONE), ("Who speaks?", "A child."), ("Transcribe the audio.", TWO)]
    records = [
        {
            "conversations": [{"from": "human", "value": f"<audio>{request}"}, {"from": "gpt", "value": answer}],
            "audios": [f"{number}.wav"],
        }
        for number, (request, answer) in enumerate(tasks)
    ]
    data = load("speech", write_files(tmp_path, {"0.wav": 1, "1.wav": 1, "2.wav": 1, "m.jsonl": records}))
    assert said(data) == {"train": [ONE, TWO]}
    assert report(data).reasons == {"chat about a sound": 1}


@pytest.mark.parametrize(
    ("cells", "question"),
    [
        ({"source_lang": "de", "target_lang": "en"}, "may be a translation"),
        ({"transcription": "Rain came early today."}, "two columns that may be the transcript"),
    ],
)
def test_a_text_that_may_not_be_what_is_said_is_asked_about(cells, question, load, tmp_path):
    write_files(tmp_path, {"a.wav": 1, "m.jsonl": [{"audio": "a.wav", "text": TWO, **cells}]})
    with pytest.raises(CorpusError, match=question):
        load("speech", tmp_path)
    assert said(load("speech", tmp_path, columns={"text": "text"})) == {"train": [TWO]}


def test_a_json_sidecar_chooses_its_stretch_and_its_channel(load, tmp_path):
    stereo = np.stack([noise(7, 3), noise(8, 3)], axis=1)
    soundfile.write(tmp_path / "a.wav", stereo, RATE)
    sidecars = {
        "a.json": {"text": ONE, "offset": 1, "duration": 1.5, "channel": "B"},
        "cut.json": {"text": TWO, "start_time": 60, "end_time": 61, "channel": 2},
        "dated.json": {"text": TWO, "start_time": "2020-01-02", "duration": 1, "channel": "BBC"},
    }
    rows = load("speech", write_files(tmp_path, {"cut.wav": 1, "dated.wav": 1, **sidecars}))["train"]
    assert rows["duration"] == [1.5, 1, 1] and not skips(rows)
    heard = samples_of(rows[0]["audios"][0])
    np.testing.assert_allclose(heard, stereo[RATE : int(2.5 * RATE), 1], atol=1e-4)


def test_segments_under_other_names(load, tmp_path):
    spans = [(0, ONE), (2, TWO)]
    files = {
        "a.json": json.dumps([{"text": text, "start": start, "duration": 1} for start, text in spans]),
        "b.json": {"body": [{"from": start, "to": start + 1, "content": text} for start, text in spans]},
        "c.json": json.dumps([{"start_time": start, "end_time": start + 1, "words": text} for start, text in spans]),
        "d.txt": f"[00:00.0 --> 00:01.0] {ONE}\n[00:02.0 --> 00:03.0] {TWO}\nwhisper_print_timings: load time = 1 ms",
    }
    rows = load("speech", write_files(tmp_path, files | {f"{name}.wav": 4 for name in "abcd"}))["train"]
    assert texts(rows) == [[ONE, TWO]] * 4
    assert rows["starts"] == [[0, 2]] * 4 and rows["durations"] == [[1, 1]] * 4
