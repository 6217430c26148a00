"""The standard corpora in small, laid out as they are shipped, with Lhotse's recipes as the oracle. Synthetic audio."""

import lhotse
import numpy as np
import pytest
import soundfile
from lhotse import recipes
from lhotse.recipes import commonvoice, emilia

from polycorpus import CorpusError, report
from support.shards import write_shard
from support.speech import RATE, noise, roles, samples_of, skips, texts, write_clip, write_files

pytestmark = pytest.mark.filterwarnings("ignore:.*rows kept")


def turns(rows):
    """Each turn's speaker, text and count of samples."""
    every = (zip(row["speakers"], *texts([row]), row["audios"], strict=True) for row in rows)
    return sorted((speaker, text, len(samples_of(cell))) for each in every for speaker, text, cell in each)


def supervised(*parts):
    return sorted((each.speaker, each.text, round(each.duration * RATE)) for part in parts for each in part)


def test_libritts(load, tmp_path):
    files = {"SPEAKERS.txt": ";ID |SEX| SUBSET\n19 | F | train-clean-100\n", "speakers.tsv": "READER\tGENDER\n19\tF\n"}
    parts = {"train-clean-100": 19, "train-other-500": 20, "dev-clean": 84, "dev-other": 116}
    for part, speaker in parts.items():
        chapter, ids = f"{part}/{speaker}/7/{speaker}_7", [f"{speaker}_7_000000_00000{n}" for n in range(3)]
        said = {id: (f'"Mr. {n}"', f'"mister {speaker} {n}"') for n, id in enumerate(ids)}
        files[f"{chapter}.book.tsv"] = "".join("\t".join([id, *said[id], "9.5"]) + "\n" for id in ids)
        files[f"{chapter}.trans.tsv"] = "".join("\t".join([id, *said[id]]) + "\n" for id in ids[:2])
        for n, id in enumerate(ids[:2]):
            clip = f"{part}/{speaker}/7/{id}"
            files |= {
                f"{clip}.wav": 0.1 + n / 10,
                f"{clip}.original.txt": said[id][0],
                f"{clip}.normalized.txt": said[id][1],
            }
    data = load("speech", write_files(tmp_path, files))
    theirs = {name: each["supervisions"] for name, each in recipes.prepare_libritts(tmp_path, list(parts)).items()}
    assert turns(data["train"]) == supervised(theirs["train-clean-100"], theirs["train-other-500"])
    assert [turns(data[name]) for name in ("dev_clean", "dev_other")] == [
        supervised(theirs[f"dev-{n}"]) for n in ("clean", "other")
    ]
    assert not skips(data) and not report(data).doubts
    assert texts(load("speech", tmp_path, columns={"text": "original"})["dev_clean"]) == [['"Mr. 0"'], ['"Mr. 1"']]


@pytest.mark.parametrize("is_new", [False, True])
def test_vctk(is_new, load, tmp_path):
    files = {"speaker-info.txt": "ID AGE GENDER ACCENTS REGION\n"}
    for speaker in (225, 226, 280):
        files["speaker-info.txt"] += f"{'p' * is_new}{speaker} 23 F English Southern\n"
        clip = f"p{speaker}/p{speaker}_001"
        files[f"txt/{clip}.txt"] = f"Please call {speaker}.\n"
        microphones = {f"wav48_silence_trimmed/{clip}_mic{n}.flac": n / 10 for n in ([1] if speaker == 280 else [1, 2])}
        files |= microphones if is_new else {f"wav48/{clip}.wav": 0.1}
    data = load("speech", write_files(tmp_path, files))
    theirs = recipes.prepare_vctk(tmp_path, use_edinburgh_vctk_url=is_new, mic_id="mic1")["supervisions"]
    assert turns(data["train"]) == supervised(theirs) and roles(data["train"]) == [[0], [1], [2]]
    assert not skips(data) and sum("mic2" in name for name in report(data).unused) == 2 * is_new


def test_mls(load, tmp_path):
    files = {"metainfo.txt": "SPEAKER | GENDER | PARTITION\n"}
    for speaker, split in enumerate(("train", "dev", "test"), 10):
        files["metainfo.txt"] += f"{speaker} | F | {split}\n"
        files[f"{split}/transcripts.txt"] = "".join(f"{speaker}_5_00000{n}\tschön {split} {n}\n" for n in range(2))
        files[f"{split}/segments.txt"] = f"{speaker}_5_000000\thttp://example.invalid/a.mp3\t1.0\t2.0\n"
        files |= {f"{split}/audio/{speaker}/5/{speaker}_5_00000{n}.flac": 0.1 + n / 10 for n in range(2)}
    files["train/limited_supervision/9hr/handles.txt"] = "10_5_000000\n"
    data = load("speech", write_files(tmp_path / "mls_german", files))
    theirs = recipes.prepare_mls(tmp_path, opus=False)["german"]
    for ours, name in {"train": "train", "validation": "dev", "test": "test"}.items():
        assert turns(data[ours]) == supervised(theirs[name]["supervisions"])
    assert data["train"]["language"] == ["de", "de"] and not skips(data)
    (tmp_path / "mls_german/dev/transcripts.txt").write_text("A title\n11_5_000000\tja\n11_5_000001\tja\tchecked\n")
    assert skips(load("speech", tmp_path)) == [
        (f"mls_german/dev/transcripts.txt:{n}", "malformed record") for n in (1, 3)
    ]


def test_timit(load, tmp_path):
    for seed, folder in enumerate(("TRAIN/DR1/FCJF0", "TRAIN/DR2/MARC0", "TEST/DR1/MDAB0")):
        clip = f"data/{folder}/SI1027"
        write_files(tmp_path, {f"{clip}.TXT": "0 800 Even then, if she took 1 step.\n", f"{clip}.WRD": "0 800 even\n"})
        write_files(tmp_path, {f"{clip}.PHN": "0 800 h#\n", "PROMPTS.TXT": "; prompts\nEven then. (si1027)\n"})
        soundfile.write(tmp_path / f"{clip}.WAV", noise(seed), RATE, format="NIST")
    data = load("speech", tmp_path)
    theirs = [recipes.timit.prepare_recording(path, 60, {})[1] for path in sorted(tmp_path.glob("data/*/*/*/*.WAV"))]
    assert (turns(data["test"]), turns(data["train"])) == (supervised(theirs[:1]), supervised(theirs[1:]))
    assert not skips(data) and not report(data).doubts


def test_common_voice(load, tmp_path):
    header = ["client_id", "path", "sentence", "up_votes", "age", "gender", "accents", "variant", "locale"]
    names = ["train", "train2", "dev", "test", "spare", "invalidated", "other"]
    rows = {name: [f"id{name}", f"{name}_clip.mp3", f'"Ja, {name}', "2", "", "", "", "", "de"] for name in names}
    tables = {name: [name] for name in names[2:4] + names[5:]} | {"train": names[:2], "validated": names[:5]}
    files = {
        f"de/{name}.tsv": "".join("\t".join(row) + "\n" for row in [header, *map(rows.get, own)])
        for name, own in tables.items()
    }
    files |= {
        "de/clip_durations.tsv": "clip\tduration[ms]\n",
        "de/reported.tsv": "sentence\tlocale\treason\nJa\tde\tother\n",
    }
    write_files(tmp_path, files | {f"de/clips/{name}_clip.mp3": 0.3 for name in names})
    data = load("speech", tmp_path)
    for ours, name in {"train": "train", "validation": "dev", "test": "test"}.items():
        cells = (dict(zip(header, rows[each], strict=True)) for each in tables[name])
        theirs = [commonvoice._parse_utterance(tmp_path / "de", "de", each)[1] for each in cells]
        assert [turn[:2] for turn in turns(data[ours])] == [turn[:2] for turn in supervised(theirs)]
    assert data["test"]["language"] == ["de"] and not skips(data)
    assert {"de/invalidated.tsv", "de/validated.tsv", "de/clips/other_clip.mp3"} <= report(data).unused.keys()
    assert texts(load("speech", tmp_path, official_splits=False)["train"]) == [[f'"Ja, {name}'] for name in names[:5]]


def test_kaldi(load, tmp_path):
    write_files(tmp_path, {"audio/r 1.wav": 3, "audio/r2.wav": 1})
    timed = {"wav.scp": f"r1 {tmp_path}/audio/r 1.wav\n", "segments": "b-1 r1 1.5 -1\na-1 r1 0.25 1\n"}
    timed |= {"text": "a-1 HELLO THERE\nb-1 HI\n", "utt2spk": "a-1 a\nb-1 b\n", "spk2utt": "a a-1\nb b-1\n"}
    whole = {"wav.scp": f"c-1 {tmp_path}/audio/r2.wav\n", "text": "c-1 BYE\n", "utt2spk": "c-1 c\n"}
    folders = {"train": write_files(tmp_path / "data/train", timed), "test": write_files(tmp_path / "data/test", whole)}
    data = load("speech", tmp_path)
    for name, folder in folders.items():
        assert turns(data[name]) == supervised(lhotse.load_kaldi_data_dir(folder, RATE)[1])
    assert (texts(data["train"]), data["train"]["starts"]) == ([["HELLO THERE", "HI"]], [[0.25, 1.5]])
    np.testing.assert_array_equal(samples_of(data["train"][0]["audios"][0]), noise(0, 3)[RATE // 4 : RATE])
    assert list(report(data).unused) == ["data/train/spk2utt"]


def test_what_is_wrong_in_a_kaldi_folder_is_reported_and_no_command_is_run(load, tmp_path):
    files = {"a.wav": 3, "wav.scp": f"a a.wav\nb touch {tmp_path}/ran |\n", "text": "1 one\n2 two\n3 x\n4 y\n9 z\n"}
    data = load("speech", write_files(tmp_path, files | {"segments": "1 a 0 1\n2 b 0 1\n3 a 2 1\n4 c 0 1\n5 a 2 3\n"}))
    assert texts(data["train"]) == [["one"]] and not (tmp_path / "ran").exists()
    assert sorted(skips(data)) == [
        *[("segments:3", "impossible segment"), ("segments:4", "missing file"), ("segments:5", "no transcript")],
        *[("text:5", "missing file"), ("wav.scp:2", "Kaldi command refused")],
    ]


@pytest.mark.parametrize("form", ["shards", "unpacked", "listed"])
def test_emilia(form, load, tmp_path):
    ids = [f"DE_B00000_S0000{n}_W000000" for n in range(2)]
    records = [
        {
            "id": id,
            "wav": f"DE_B00000/{id[:16]}/mp3/{id}.mp3",
            "text": f" Satz {n}.",
            "duration": 0.3,
            "dnsmos": 3.0 + n,
        }
        | {"speaker": id[:16], "language": "de"}
        for n, id in enumerate(ids)
    ]
    raw = write_files(tmp_path / "listed", {"DE_B00000.jsonl": records} | {each["wav"]: 0.3 for each in records})
    for n, each in enumerate(records):
        write_files(tmp_path / "unpacked", {f"{each['id']}.json": each, f"{each['id']}.mp3": 0.3})
        members = {f"{each['id']}.json": each, f"{each['id']}.mp3": (raw / each["wav"]).read_bytes()}
        write_shard(tmp_path / f"shards/DE-B00000{n}.tar", members)
    rows = load("speech", tmp_path / form, keep_columns="dnsmos")["train"]
    theirs = [emilia._parse_utterance(raw, each)[1] for each in records]
    assert [turn[:2] for turn in turns(rows)] == [(each.speaker, each.text.strip()) for each in theirs]
    assert (rows["language"], rows["dnsmos"], report(rows).doubts) == (["de", "de"], [3.0, 4.0], [])
    assert len(load("speech", tmp_path / form, where=lambda row: row["dnsmos"] > 3.5)["train"]) == 1


def test_the_samples_of_a_shard_may_name_their_split(load, tmp_path):
    clips = {name: write_clip(tmp_path / "a.wav", len(name)).read_bytes() for name in ("train", "test")}
    samples = [
        {f"{name}.flac": clip, f"{name}.txt": name, f"{name}.json": {"split": name}} for name, clip in clips.items()
    ]
    write_shard(tmp_path / "shards/0.tar", samples[0] | samples[1])
    assert {name: texts(rows) for name, rows in load("speech", tmp_path / "shards").items()} == {
        "train": [["train"]],
        "test": [["test"]],
    }


@pytest.mark.parametrize(
    "lines, speakers",
    [
        ("a|ann|Good day.\nb|Bo Li|Well, yes", ["ann", "Bo Li"]),  # Piper
        ("DUMMY2/p1/a.wav|83|Good day.\nDUMMY2/p2/b.wav|4|Well, yes", ["83", "4"]),  # VITS
        ("wav/a.wav|Good day.|0\nwav/b.wav|Well, yes|1", ["0", "1"]),  # StyleTTS
        ("wav/a.wav|ann|EN|Good day.\nwav/b.wav|bo|EN|Well, yes", ["ann", "bo"]),  # GPT-SoVITS
        ("a.wav|Good day 2.|Good day.|Good day.|1.0|Tag\nb.wav|Well, yes|Well, yes|Well, yes|2.5|Ja", ["KSS"] * 2),
        ("ID|Speaker|Text\na|x y z|Good day.\nb|u v|Well, yes", ["x y z", "u v"]),
        ('a|Good day.\r\n"b|Well, yes"\r\n', ["", ""]),  # as Excel saves it
        ("a|Good day.,\nb|Well, yes\n", ["", ""]),
    ],
)
def test_lists_with_pipes(lines, speakers, load, tmp_path):
    rows = load("speech", write_files(tmp_path, {"wav/a.wav": 0.1, "wav/b.wav": 0.1, "metadata.csv": lines}))["train"]
    assert (texts(rows), rows["speakers"]) == ([["Good day."], ["Well, yes"]], [[name] for name in speakers])
    assert not report(rows).doubts


def test_a_list_that_reads_two_ways_stops_until_columns_settles_it(load, tmp_path):
    write_files(tmp_path, {"wavs/a.wav": 0.1, "wavs/b.wav": 0.1, "list.txt": "a|yes|ann\nb|no|bo\n"})
    with pytest.raises(CorpusError, match=r'list.txt: .*several ways.*columns=\["audio", "text", "speaker"\]'):
        load("speech", tmp_path)
    rows = load("speech", tmp_path, columns=["audio", "text", "speaker"])["train"]
    assert (texts(rows), rows["speakers"]) == ([["yes"], ["no"]], [["ann"], ["bo"]])


@pytest.mark.parametrize(
    "clip, transcript",
    [("a.wav", "a.lab"), ("a.wav", "a.wav.txt"), ("a.wav", "a.normalized.txt"), ("wav/x/a.wav", "txt/x/a.txt")],
)
def test_a_transcript_of_its_own(clip, transcript, load, tmp_path):
    data = load("speech", write_files(tmp_path, {clip: 0.1, transcript: "Hello.\n"}))
    assert (texts(data["train"]), skips(data), report(data).unused) == ([["Hello."]], [], {})


@pytest.mark.parametrize(
    "names",
    [
        "clips1/a.wav clips2/a.wav txt1/a.txt txt2/a.txt",
        "wav/a.wav clips/a.wav txt/a.txt",
        "wav/a.wav txt/a.txt text/a.txt",
    ],
)
def test_a_transcript_in_another_folder_is_never_guessed(names, load, tmp_path):
    with pytest.raises(CorpusError, match="a.wav: no transcript"):
        load("speech", write_files(tmp_path, {name: 0.1 if name.endswith("wav") else name for name in names.split()}))


def test_lhotse_windows_give_a_straddling_turn_once(load, tmp_path):
    recording = lhotse.Recording.from_file(write_clip(tmp_path / "call.wav", seconds=6))
    spans = [lhotse.SupervisionSegment(f"s{n}", "call", 1.25 * n, 1, text=f"t{n}") for n in range(4)]
    cuts = lhotse.CutSet.from_manifests(lhotse.RecordingSet([recording]), lhotse.SupervisionSet(spans))
    cuts.cut_into_windows(2, hop=1.5).to_file(tmp_path / "cuts.jsonl")
    rows = load("speech", tmp_path)["train"]
    assert texts(rows) == [["t0", "t1"], ["t2"], ["t3"]] and rows["duration"] == [2, 1, 1]
