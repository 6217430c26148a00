"""Tags, timed lyrics, sidecars that name their fields, and the options on source records. The audio is noise."""

import json
import shutil
import warnings

import av
import pytest

from polycorpus import (
    CorpusError,
    DataCollatorForLatents,
    DataCollatorForMusic,
    MusicProcessor,
    as_eval,
    process,
    report,
)
from polycorpus.scripts.demos.music import tiny_acestep
from support.music import RATE, noise, skips, write_dataset, write_files, write_song

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
LRC = (
    "\ufeff[ti:Rain]\r\n[ar:Me]\r\n[Verse]\r\n[00:01.00]one\r\n[00:02.50][00:05.00]two <00:03.00>too\r\n[00:04.00]\r\n"
)


def cells(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def write_tagged(path, codec, tags):
    frame = av.AudioFrame.from_ndarray(noise(rate=48000), format="fltp", layout="stereo")
    frame.sample_rate = 48000
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=48000)
        container.metadata.update(tags)
        container.mux([*stream.encode(frame), *stream.encode(None)])


def id3(*frames):
    body = b"".join(name + len(data).to_bytes(4, "big") + b"\0\0" + data for name, data in frames)
    return b"ID3\3\0\0" + bytes([0, 0, len(body) >> 7, len(body) & 127]) + body


def test_tags_of_each_format(load, tmp_path):
    tags = {"title": "Regen", "genre": "Blues", "lyrics": "schön\nla"}
    write_tagged(tmp_path / "a.flac", "flac", tags | {"BPM": "90.0"})
    write_tagged(tmp_path / "b.m4a", "aac", tags)
    write_tagged(tmp_path / "c.opus", "libopus", {"TITLE": "Regen", "GENRE": "Blues", "UNSYNCEDLYRICS": "schön\nla"})
    frames = (b"TIT2", b"\0Regen"), (b"TCON", b"\0(0)"), (b"TBPM", b"\00090"), (b"USLT", b"\0eng\0sch\xf6n\nla")
    (mp3 := write_song(tmp_path / "d.mp3")).write_bytes(id3(*frames) + mp3.read_bytes())
    write_tagged(tmp_path / "e.flac", "flac", tags | {"BPM": "fast"})
    rows = load("music", tmp_path, custom_tag="sks")["train"]
    assert set(cells(rows, "caption", "title", "genre", "lyrics", "language", "is_instrumental")) == {
        ("sks, Blues", "Regen", "Blues", "schön\nla", "unknown", False)
    }
    assert list(rows["bpm"]) == [90, None, None, 90, None]
    write_files(tmp_path, {"a.json": '{"caption": "sad", "bpm": 60}', "a.txt": "own"})
    assert cells(load("music", tmp_path)["train"], "caption", "bpm", "lyrics")[0] == ("sad", 60, "own")
    assert load("music", tmp_path, columns={"caption": "title"})["train"][1]["caption"] == "Regen"


@pytest.mark.slow
def test_real_tags(load, real_data):
    data = load("music", real_data / "music/songs", keep_columns=["artist"])
    assert cells(data["train"], "caption", "title", "bpm", "artist") == [
        ("Folk", "Let's Go Fishin'", None, "Karissa Hobbs"),
        ("Jazz", "Vibe Ace", 130, "Kevin MacLeod"),
    ]
    assert list(skips(data).values()) == ["no caption"] * 2


@pytest.mark.parametrize(
    "text",
    [
        "<CAPTION>\nslow blues\n</CAPTION>\n<LYRICS>\nrain <3\n</LYRICS>\n<BPM>90</BPM><KEYSCALE>A minor</KEYSCALE>",
        "\ufeff<bpm>90</bpm>\r\n<Lyrics>rain <3</Lyrics>\r\n<key>A minor</key><caption>slow blues</caption><X></X>",
        "Caption: slow blues\nbpm: 90\nkey: A minor\nlyrics:\nrain <3",
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.caption.txt"])
def test_a_sidecar_that_names_its_fields(load, tmp_path, name, text):
    rows = load("music", write_files(tmp_path, {"a.wav": None, name: text}))["train"]
    assert cells(rows, "caption", "lyrics", "bpm", "keyscale") == [("slow blues", "rain <3", 90, "A minor")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<CAPTION>c</CAPTION><LYRICS>la", "<LYRICS> is not closed"),
        ("<CAPTION>c</CAPTION> la la", "'la la' is outside any tag"),
        ("<CAPTION>c</CAPTION><CAPTION>d</CAPTION>", "comes twice"),
    ],
)
def test_a_broken_one_is_not_taken_for_lyrics(load, tmp_path, text, message):
    with pytest.raises(CorpusError, match=f"a.txt: malformed sidecar.*{message}"):
        load("music", write_files(tmp_path, {"a.wav": None, "a.txt": text}), custom_tag="sks", on_error="raise")


def test_a_sung_song_is_never_instrumental(load, tmp_path):
    samples = [{"lyrics": "la", "language": "instrumental"}, {"is_instrumental": False}, {}, {"lyrics": "[Intro]"}]
    write_dataset(tmp_path, [{"caption": "c", **sample} for sample in samples], all_instrumental=True)
    rows = load("music", write_files(tmp_path, {"2.lrc": "[00:00.1]hey"}))["train"]
    assert cells(rows, "lyrics", "language", "is_instrumental") == [
        *(("la", "unknown", False), ("", "unknown", False), ("hey", "unknown", False)),
        ("[Intro]", "instrumental", True),
    ]
    batch = DataCollatorForMusic(MusicProcessor(RATE, 1, 0))(list(rows))
    assert cells(batch["metadata"], "lyrics", "language") == cells(rows, "lyrics", "language")


def test_singing_without_lyrics_is_not_taken_for_an_instrumental(load, tmp_path):
    write_files(tmp_path, {"a.wav": None, "a.caption.txt": "folk, female vocal"})
    with pytest.raises(CorpusError, match="speaks of singing.*instrumental=False"):
        load("music", tmp_path)
    for instrumental in (False, True):
        assert load("music", tmp_path, instrumental=instrumental)["train"][0]["is_instrumental"] is instrumental
    write_files(
        tmp_path, {"b.wav": None, "b.caption.txt": "ambient, no vocals", "c.wav": None, "c.caption.txt": "jazz"}
    )
    assert list(load("music", tmp_path)["train"]["id"]) == ["b.wav", "c.wav"]


def test_an_unlabeled_sample_is_left_out(load, tmp_path):
    write_dataset(tmp_path, [{"caption": "c", "labeled": flag} for flag in (True, False, None)])
    data = load("music", tmp_path, on_error="raise")
    assert (list(data["train"]["id"]), skips(data)) == (["0.wav", "2.wav"], {"1.wav": "not labeled"})


def test_timed_lyrics_are_cut_with_the_audio(load, tmp_path):
    write_song(tmp_path / "a.wav", seconds=7)
    write_files(tmp_path, {"a.LRC": LRC, "a.caption.txt": "c"})

    def cut(seconds):
        processor = seconds and MusicProcessor(RATE, seconds, 0)
        return load("music", tmp_path, processor=processor, split="train")

    whole = [("Rain", "[Verse]\none\ntwo too\n\ntwo too", [1, 1, 2.5, 4, 5])]
    assert (
        cells(cut(None), "title", "lyrics", "lyric_times") == cells(cut(9), "title", "lyrics", "lyric_times") == whole
    )
    assert cells(cut(4.5), "lyrics", "lyric_times") == [("[Verse]\none\ntwo too", [1, 1, 2.5])]
    assert cells(cut(0.5), "lyrics", "is_instrumental") == [("[Instrumental]", True)]
    collator = DataCollatorForMusic(MusicProcessor(RATE, 9, 0), crop_seconds=0.9)
    assert collator(as_eval([cut(9)[0]]))["lyrics"] == ["[Instrumental]"]
    batch, song = collator([cut(9)[0]] * 100), noise(seconds=7)
    for audio, lyrics in zip(batch["audio"].numpy(), batch["lyrics"], strict=True):
        start = song[0].tobytes().index(audio[0].tobytes()) / 4 / RATE
        assert ("one" in lyrics) == (0.1 < start < 2.5) and ("two" in lyrics) == (1.6 < start < 4 or start > 4.1)
    with pytest.raises(CorpusError, match="a.wav: lyrics and their times disagree"):
        collator([cut(9)[0] | {"lyrics": "new"}])


@pytest.mark.slow
def test_latents_hold_the_cut_lyrics_and_refuse_a_later_edit(load, tmp_path):
    write_song(tmp_path / "a.wav", seconds=3)
    write_files(tmp_path, {"a.lrc": LRC, "a.caption.txt": "c"})
    processor, collator = MusicProcessor.from_acestep(tiny_acestep(), 2, 0), DataCollatorForLatents()
    rows = load("music", tmp_path, processor=processor, split="train")
    assert collator([rows[0]])["metadata"][0]["lyrics"] == rows[0]["lyrics"] == "[Verse]\none"
    assert collator([rows[0] | {"title": "new"}])["metadata"][0]["caption"] == "c"
    released = rows.remove_columns("checksums")
    for edit in ({"caption": "new"}, {"lyrics": "new"}, {"bpm": 90.0}):
        for each in (rows, released):
            with pytest.raises(CorpusError, match=f"{next(iter(edit))}.*polycorpus.process"):
                collator([each.map(lambda _, edit=edit: edit)[0]])
    edited = process(load("music", tmp_path, split="train").map(lambda _: {"caption": "new"}), processor)
    before, after = (collator([each[0]]) for each in (rows, edited))
    assert (after["metadata"][0]["caption"], after["metadata"][0]["lyrics"]) == ("new", "[Verse]\none")
    assert after["target_latents"].equal(before["target_latents"])
    assert not after["encoder_hidden_states"].equal(before["encoder_hidden_states"])


SONGS = [
    {"Datei": f"{number}.wav", "Text": f"song {number}", "Artist": f"band {number // 2}", "mos": number, "split": split}
    for number, split in enumerate(["train"] * 8 + ["val", "test"])
]


def lay_out(folder, layout):
    write_files(folder, dict.fromkeys(song["Datei"] for song in SONGS) | {"README.txt": "notes", "LICENSE.json": "{"})
    if layout == "csv":
        lines = [SONGS[0], *(song.values() for song in SONGS)]
        return write_files(folder, {"songs.csv": "\n".join(";".join(map(str, line)) for line in lines)})
    if layout == "sidecars":
        return write_files(folder, {song["Datei"].replace("wav", "json"): json.dumps(song) for song in SONGS})
    text = json.dumps({"samples": SONGS}) if layout == "dataset.json" else "\n".join(map(json.dumps, SONGS))
    return write_files(folder, {layout: text})


@pytest.mark.parametrize("layout", ["csv", "sidecars", "dataset.json", "metadata.jsonl"])
def test_the_options_on_source_records(load, tmp_path, layout):
    folder, named = lay_out(tmp_path, layout), {"columns": {"audio": "Datei", "caption": "Text"}}
    data = load("music", folder, keep_columns=["mos"], where=lambda song: song["mos"] > 5, on_error="raise", **named)
    assert {split: cells(rows, "caption", "mos") for split, rows in data.items()} == {
        "train": [("song 6", 6), ("song 7", 7)],
        "validation": [("song 8", 8)],
        "test": [("song 9", 9)],
    }
    assert set(report(data).unused) == {"Artist", "README.txt", "LICENSE.json"}
    data = load("music", folder, official_splits=False, group_by="artist", validation_fraction=0.5, **named)
    train, validation = ({int(name[0]) // 2 for name in rows["id"]} for rows in data.values())
    assert report(data).kept == 10 and train and validation and not train & validation
    with pytest.raises(CorpusError, match="columns="):
        load("music", folder)


def test_tables_named_for_splits(load, tmp_path):
    files = dict.fromkeys(["a.wav", "b.wav", "c.wav"]) | {
        "train.csv": "file\na.wav\nb.wav\n",
        "test.csv": "file\nb.wav\n",
    }
    data = load("music", write_files(tmp_path, files), custom_tag="sks", instrumental=True)
    assert {split: list(rows["id"]) for split, rows in data.items()} == {"train": ["a.wav"], "test": ["b.wav"]}
    assert skips(data) == {"c.wav": "in no official split"}


def test_the_same_songs_in_two_manifests_are_kept_once(load, tmp_path):
    folder = write_dataset(tmp_path / "songs", [{"caption": "a"}, {"caption": "b"}])
    shutil.copy(folder / "dataset.json", folder / "backup.json")
    rows = load("music", folder, split="train")
    for name in ("a", "b"):
        rows.to_parquet(tmp_path / f"hub/{name}.parquet")
    assert list(rows["caption"]) == list(load("music", tmp_path / "hub", split="train")["caption"]) == ["a", "b"]


def test_a_readme_is_no_lyrics_and_a_clean_folder_gets_no_warning(load, tmp_path):
    write_files(
        tmp_path, {"readme.wav": None, "README.txt": "About", "songs.csv": "File,Caption,Mood\nreadme.wav,c,sad"}
    )
    with warnings.catch_warnings(action="error", category=UserWarning):
        data = load("music", tmp_path)
    assert (data["train"][0]["lyrics"], set(report(data).unused)) == ("[Instrumental]", {"README.txt", "Mood"})
