import json
import shutil
import subprocess
import sys
import tracemalloc

import av
import numpy as np
import pytest
import soundfile

from polycorpus import CorpusError, DataCollatorForMusic, MusicProcessor, report
from support.music import RATE, assert_same_batch, noise, skips, write_dataset, write_files, write_song

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
DESCRIPTION = ("caption", "lyrics", "bpm", "keyscale", "timesignature", "language", "is_instrumental")


def described(row):
    return tuple(row[name] for name in DESCRIPTION)


def test_a_plain_row_holds_the_original_file_and_its_measured_duration(load, tmp_path):
    sample = {"caption": "folk", "lyrics": "la\r\nla", "bpm": 92.5, "key": "C minor", "time_signature": 4}
    write_dataset(tmp_path, [{**sample, "language": "en", "duration": 999}, {"caption": "NA"}])
    first, second = load("music", tmp_path)["train"]
    assert described(first) == ("folk", "la\nla", 92.5, "C minor", "4", "en", False)
    assert described(second) == ("NA", "[Instrumental]", None, "", "", "instrumental", True)
    assert (first["id"], first["source"], first["split"], first["duration"]) == ("0.wav", "0.wav", "train", 0.2)
    assert first["audio"] == {"bytes": (tmp_path / "0.wav").read_bytes(), "path": "0.wav"}


@pytest.mark.parametrize(
    ("position", "captions"),
    [
        ("prepend", ["sks, calm", "own, loud", "sks, jazz", "sks"]),
        ("append", ["calm, sks", "loud, own", "jazz, sks", "sks"]),
        ("replace", ["sks", "own", "sks", "sks"]),
    ],
)
def test_tags(load, tmp_path, position, captions):
    samples = [
        {"caption": "calm", "genre": "pop", "custom_tag": ""},
        {"caption": "loud", "custom_tag": "own"},
        {"caption": "soft", "genre": "jazz", "prompt_override": "genre"},
        {"caption": ""},
    ]
    data = load(
        "music", write_dataset(tmp_path, samples, custom_tag="sks", tag_position=position, all_instrumental=True)
    )
    assert list(data["train"]["caption"]) == captions
    assert not skips(data)
    given = load("music", tmp_path, custom_tag="new", tag_position="append")["train"]
    assert list(given["caption"]) == ["calm, new", "loud, new", "jazz, new", "new"]


@pytest.mark.slow
def test_genre_ratio_chooses_by_hash(load, tmp_path):
    def by_genre(folder, count, ratio, **sample):
        samples = [{"caption": "caption", "genre": "genre", **sample} for _ in range(count)]
        rows = load("music", write_dataset(tmp_path / folder, samples, genre_ratio=ratio))["train"]
        return {name for name, caption in zip(rows["id"], rows["caption"], strict=True) if caption == "genre"}

    chosen = by_genre("many", 200, 30)
    assert 45 <= len(chosen) <= 75
    assert by_genre("few", 20, 30) == chosen & {f"{number}.wav" for number in range(20)}
    assert len(by_genre("all", 5, 100)) == 5
    assert by_genre("none", 5, 0) == by_genre("overridden", 5, 100, prompt_override="caption") == set()
    assert (
        load("music", write_dataset(tmp_path / "x", [{"caption": "c"}], genre_ratio=100))["train"][0]["caption"] == "c"
    )


@pytest.mark.parametrize(("default", "expected"), [(True, [0, 1, 0]), (False, [0, 0, 0]), (None, [0, 1, 0])])
def test_is_instrumental(load, tmp_path, default, expected):
    samples = [{"lyrics": "words"}, {}, {"is_instrumental": False}]
    write_dataset(tmp_path, [{"caption": "c", **sample} for sample in samples], all_instrumental=default)
    assert list(load("music", tmp_path)["train"]["is_instrumental"]) == expected


@pytest.mark.parametrize("processor", [None, MusicProcessor(RATE, 1, 0)])
def test_bad_samples_are_reported(load, tmp_path, processor):
    (tmp_path / "text.mp3").write_text("not audio")
    faults = [{"audio_path": "lost.wav"}, {"audio_path": ""}, {"audio_path": "text.mp3"}, {"bpm": "fast"}]
    faults += [{"prompt_override": "lyrics"}, {"lyrics": ["a"]}, {"audio_path": "http://127.0.0.1/a.mp3"}]
    write_dataset(tmp_path, [{"caption": "c", **sample} for sample in [{}, *faults]])
    write_song(tmp_path / "unlisted.wav")
    data = load("music", tmp_path, processor=processor)
    assert report(data).kept == 1
    assert skips(data) == {
        "lost.wav": "missing file",
        "dataset.json#3": "no audio",
        "text.mp3": "unreadable audio",
        "4.wav": "not a tempo",
        "5.wav": "malformed record",
        "6.wav": "malformed record",
        "http://127.0.0.1/a.mp3": "URL not fetched: pass allow_urls=True",
        "unlisted.wav": "not in the manifest",
    }
    with pytest.raises(CorpusError, match=r"lost.wav: missing file.*dataset.json#2"):
        load("music", tmp_path, processor=processor, on_error="raise")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"samples": [{"audio_path": "a.wav"', "dataset.json: broken JSON"),
        ('{"samples": [{"audio_path": "a.wav", "caption": "\\ud800"}]}', "dataset.json.*not valid Unicode"),
        ('{"metadata": {"tag_position": "middle"}, "samples": []}', "dataset.json.*prepend, append or replace"),
        ('{"metadata": {"genre_ratio": 150}, "samples": []}', "dataset.json.*from 0 to 100"),
    ],
)
def test_a_broken_dataset_json_stops_the_load(load, tmp_path, text, message):
    with pytest.raises(CorpusError, match=message):
        load("music", write_files(tmp_path, {"a.wav": None, "dataset.json": text}))


def test_paths_from_another_machine(load, tmp_path):
    write_files(tmp_path, {"a.wav": None, "songs/b.wav": None, "c.wav": None, "d.wav": None})
    paths = ["/home/x/a.wav", r"C:\music\songs\B.WAV", "./datasets/mine/c.wav", "d.wav", "other/d.wav", "d.wav"]
    data = load("music", write_dataset(tmp_path, [{"audio_path": path, "caption": "c"} for path in paths]))
    assert list(data["train"]["id"]) == ["a.wav", "songs/b.wav", "c.wav", "d.wav", "d.wav#2"]
    assert skips(data) == {"other/d.wav": "missing file"}


def test_sidecars_in_rising_precedence(load, tmp_path):
    files = dict.fromkeys(["a.wav", "b.flac", "c.v2.ogg", "deep/d.mp3"])
    files |= {"a.caption.txt": "text", "a.lyrics.txt": "first", "a_lyrics.txt": "second", "a.txt": "third"}
    files |= {"b_prompt.txt": "text", "b.json": '{"Caption": "json", "key": "D", "bpm": 90}', "b_lyrics.txt": "two"}
    files |= {"c.v2.json": '{"caption": "json", "keyscale": "D", "bpm": 90, "time_signature": "3/4"}'}
    files |= {"c.v2.TXT": "\ufeff[Verse]\r\nthree\r\n", "deep/d_prompt.txt": "text", "deep/d.lyrics.txt": " "}
    files |= {"keys.csv": "File,BPM,Key,Caption\nc.v2.ogg,,E,csv\nd.mp3,120.0,,\n", "README.txt": "notes"}
    data = load("music", write_files(tmp_path, files))
    assert list(map(described, data["train"])) == [
        ("text", "first", None, "", "", "unknown", False),
        ("json", "two", 90, "D", "", "unknown", False),
        ("csv", "[Verse]\nthree", 90, "E", "3/4", "unknown", False),
        ("text", "[Instrumental]", 120, "", "", "instrumental", True),
    ]
    assert not skips(data)
    by_glob = load("music", data_files={"train": f"{tmp_path}/*.ogg", "test": f"{tmp_path}/deep/*.mp3"})
    assert [described(rows[0]) for rows in by_glob.values()] == list(map(described, data["train"]))[2:]


@pytest.mark.parametrize(
    "table",
    [
        'File,BPM,Key,Caption\na.wav,92.5,C,"slow, sad"\n',
        "\ufeffMy songs\r\n\r\nFILE;Bpm;Key;Camelot;Caption\r\n;;;;\r\nA.wav;92,5;C;8B;slow, sad\r\n",
        '"File","BPM","Key","Caption"\n"a.wav","9.25E+01","C","slow, sad"\n',
        "file\tbpm\tkey\tcaption\na\t92.5 BPM\tC\tslow, sad\n",
    ],
)
def test_tables_as_people_save_them(load, tmp_path, table):
    (row,) = load("music", write_files(tmp_path, {"a.wav": None, "songs.csv": table}))["train"]
    assert described(row)[:4] == ("slow, sad", "", 92.5, "C")


def test_what_a_folder_lacks_is_reported(load, tmp_path):
    files = dict.fromkeys(["ok.wav", "bare.wav", "broken.wav", "twice.wav", "x/same.wav", "y/same.wav"])
    files |= {"gone_prompt.txt": "c", "gone_lyrics.txt": "l", "left.json": '{"filename": "left.wav", "caption": "c"}'}
    files |= {"broken.json": "{", "settings.json": '{"volume": 3}'}
    files["songs.csv"] = "File,Caption\nok.wav,c\nlost.wav,c\ntwice.wav,one\ntwice.wav,two\nsame.wav,c\n"
    data = load("music", write_files(tmp_path, files))
    assert list(data["train"]["id"]) == ["ok.wav"]
    assert skips(data) == {
        **dict.fromkeys(["bare.wav", "x/same.wav", "y/same.wav"], "no caption"),
        **dict.fromkeys(["gone_lyrics.txt", "left.json"], "no audio"),
        "broken.json": "broken JSON",
        "lost.wav": "missing file",
        "songs.csv:5": "rows disagree",
        "same.wav": "ambiguous file name",
    }
    assert "songs.csv:6" in next(skip.detail for skip in report(data).skipped if skip.source == "same.wav")


def test_m4a_and_opus(load, tmp_path):
    for name, codec in (("a.m4a", "aac"), ("b.opus", "libopus")):
        frame = av.AudioFrame.from_ndarray(noise(seconds=1, rate=48000), format="fltp", layout="stereo")
        frame.sample_rate = 48000
        with av.open(str(tmp_path / name), "w") as container:
            stream = container.add_stream(codec, rate=48000)
            container.mux([*stream.encode(frame), *stream.encode(None)])
    rows = load("music", write_files(tmp_path, {"a.caption.txt": "c", "b.caption.txt": "c"}))["train"]
    assert list(rows["duration"]) == pytest.approx([1, 1], abs=0.05)


@pytest.mark.parametrize("where", ["data_dir", "data_files"])
def test_a_new_or_changed_sidecar_is_noticed(load, tmp_path, where):
    def caption():
        return load("music", **{where: str(tmp_path if where == "data_dir" else tmp_path / "*.wav")})["train"][0][
            "caption"
        ]

    write_files(tmp_path, {"a.wav": None, "a.caption.txt": "old"})
    assert caption() == "old"
    for name, text in {
        "a.caption.txt": "edited",
        "a.json": '{"caption": "json"}',
        "t.csv": "File,Caption\na,csv",
    }.items():
        write_files(tmp_path, {name: text})
        assert caption() in text


@pytest.mark.slow
def test_workers_streams_and_archives_give_the_same_rows(load, tmp_path):
    folder = write_dataset(tmp_path / "songs", [{"caption": f"song {number}"} for number in range(7)])
    options = {"processor": MusicProcessor(16000, 0.35, 0.25), "split": "train"}
    rows = list(load("music", folder, **options))
    assert list(load("music", folder, num_proc=2, cache_dir=str(tmp_path / "other"), **options)) == rows
    assert list(load("music", folder, streaming=True, **options)) == rows
    assert list(load("music", folder, limit=2, **options)) == rows[:2]
    assert list(load("music", data_files=str(folder / "dataset.json"), **options)) == rows
    archive = shutil.make_archive(str(tmp_path / "packed"), "zip", folder)
    assert [row["audio"] for row in load("music", archive, **options)] == [row["audio"] for row in rows]


def test_a_recording_stays_on_one_side(load, tmp_path):
    names = [f"{number}{suffix}" for number in range(12) for suffix in (".wav", ".flac")]
    write_files(tmp_path, dict.fromkeys(names) | {f"{number}.caption.txt": "c" for number in range(12)})
    data = load("music", tmp_path, validation_fraction=0.4)
    train, validation = ({name.partition(".")[0] for name in data[split]["id"]} for split in ("train", "validation"))
    assert report(data).kept == 24 and train and validation and not train & validation


def test_split_folders(load, tmp_path):
    write_dataset(tmp_path / "train", [{"caption": "listed"}])
    data = load("music", write_files(tmp_path, {"test/a.wav": None, "test/a.caption.txt": "loose"}))
    assert {split: list(rows["caption"]) for split, rows in data.items()} == {"train": ["listed"], "test": ["loose"]}


@pytest.mark.parametrize("processed", [False, True])
def test_pushed_rows_are_read_again(load, tmp_path, processed):
    processor = MusicProcessor(RATE, 1, 0.35)
    folder = write_dataset(tmp_path / "songs", [{"caption": "a", "bpm": 90}, {"caption": "b"}], custom_tag="sks")
    rows = load("music", folder, processor=processor if processed else None)["train"]
    rows.to_parquet(tmp_path / "hub/data/train-00000-of-00001.parquet")
    again = load("music", repo_id=str(tmp_path / "hub"), processor=processor)["train"]
    collator = DataCollatorForMusic(processor)
    assert_same_batch(collator(list(again)), collator(list(rows)))


MEASURE = """
import json, resource, sys, datasets, polycorpus
processor, peaks = polycorpus.MusicProcessor(), []
places = {"data_dir": sys.argv[1], "cache_dir": sys.argv[2]}
for limit in (2, 8):
    datasets.load_dataset("./builders/music", processor=processor, limit=limit, **places)
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
print(json.dumps(peaks))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_memory_does_not_grow_with_the_number_of_long_songs(tmp_path):
    song = write_song(tmp_path / "songs/long.wav", seconds=240, channels=1, rate=48000)
    write_dataset(song.parent, [{"audio_path": song.name, "caption": "c"}] * 8)
    command = [sys.executable, "-c", MEASURE, str(song.parent), str(tmp_path / "cache")]
    few, many = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    shutil.rmtree(tmp_path / "cache")
    assert many - few < 2 * 240 * 48000 * 4  # six more songs, in less than the room of two


@pytest.mark.slow
def test_a_long_file_is_measured_without_holding_its_samples(load, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "silence.flac", np.zeros(2000 * RATE, np.int16), RATE)
    write_dataset(tmp_path, [{"audio_path": "silence.flac", "caption": "c"}])
    load("music", write_dataset(tmp_path / ".warm", [{"caption": "imports are done"}]))
    tracemalloc.start()
    rows = load("music", tmp_path)["train"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows[0]["duration"] == 2000 and peak < 2000 * RATE
    monkeypatch.setattr("polycorpus.builders.music.music.MAX_SECONDS", 100)
    with pytest.raises(CorpusError, match="silence.flac: audio too long"):
        load("music", tmp_path, seed=1)


@pytest.mark.slow
def test_real_files(load, real_data):
    rows = load("music", real_data / "music/dataset.json")["train"]
    assert rows[1]["caption"] == "sks, folk song, female vocal"
    assert [int(seconds) for seconds in rows["duration"]] == [45, 132, 61, 5]
    assert list(rows["is_instrumental"]) == [True, False, True, True]
    (row,) = load("music", real_data / "music/sidecars")["train"]
    assert row["caption"].startswith("articulate, spoken word") and "语言" in row["lyrics"]
