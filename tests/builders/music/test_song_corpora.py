"""Songs as other programs and public corpora describe them. The texts are made up, and the audio is noise."""

import io
import json

import datasets
import pytest
import soundfile

from polycorpus import CorpusError, MusicProcessor, report
from support.music import RATE, noise, skips, write_dataset, write_song
from support.one_path import assert_one_path

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


def write(folder, files):
    """A number stands for a song of so many seconds, and a dict for JSON. Each song is other noise."""
    for seed, (name, content) in enumerate(files.items()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int | float):
            write_song(folder / name, seed, content)
        else:
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def by_id(data, *names):
    return {row["id"]: tuple(row[name] for name in names) for rows in data.values() for row in rows}


def with_id3(path, version, frames, seed):
    body = b"".join(name + len(data).to_bytes(4, "big") + b"\0\0" + data for name, data in frames)
    header = b"ID3" + bytes([version, 0, 0, 0, 0, len(body) >> 7, len(body) & 127])
    path.write_bytes(header + body + write_song(path, seed).read_bytes())


def sylt(*entries):
    return b"SYLT", b"\3eng\2\1\0" + b"".join(text + b"\0" + time.to_bytes(4, "big") for text, time in entries)


def test_id3_genres_and_synchronised_lyrics(load, tmp_path):
    songs = {
        "a": (4, [(b"TCON", b"\00380s"), sylt((b"Rain on", 1000), (b"\nI wait", 3000))]),
        "b": (
            4,
            [(b"TCON", b"\3Rock\00013\0Punk"), sylt((b"Ra", 1000), (b"in", 1500), (b" on", 2000), (b"\nI", 3000))],
        ),
        "c": (3, [(b"TCON", b"\0(17)(13)Surf")]),
        "d": (3, [(b"TCON", b"\0Instrumental")]),
    }
    for seed, (name, (version, frames)) in enumerate(songs.items()):
        with_id3(tmp_path / f"{name}.mp3", version, frames, seed)
    assert by_id(load("music", tmp_path), "caption", "lyrics", "lyric_times", "is_instrumental") == {
        "a.mp3": ("80s", "Rain on\nI wait", [1, 3], False),
        "b.mp3": ("Rock, Pop, Punk", "Rain on\nI", [1, 3], False),
        "c.mp3": ("Rock, Pop, Surf", "", None, False),
        "d.mp3": ("Instrumental", "[Instrumental]", None, True),
    }


def test_songs_of_which_nothing_is_known_need_the_option(load, tmp_path):
    write(tmp_path, {"a.wav": 0.2, "b.wav": 0.2, "b.caption.txt": "dub, no vocals"})
    with pytest.raises(CorpusError, match="a.wav: nothing says whether the song is sung.*instrumental=True"):
        load("music", tmp_path, custom_tag="sks")
    for instrumental, lyrics in ((True, "[Instrumental]"), (False, "")):
        data = load("music", tmp_path, custom_tag="sks", instrumental=instrumental)
        assert by_id(data, "lyrics", "is_instrumental") == {
            "a.wav": (lyrics, instrumental),
            "b.wav": ("[Instrumental]", True),
        }


def test_the_sidecars_of_other_programs(load, tmp_path):
    video = {"extractor": "youtube", "webpage_url": "-", "description": "Subscribe!", "tags": ["hd"], "genres": ["Ska"]}
    sidecars = {
        "craft.json": {"description": "a waltz", "genre": "folk", "keywords": "bright", "key": "", "bpm": ""},
        "own.json": {"description": "a waltz"},
        "own.caption.txt": "mine",
        "suno.json": {"metadata": {"tags": "dub", "prompt": "la la", "gpt_description_prompt": None}},
        "video.info.json": video,
        "lrclib.json": {"caption": "c", "instrumental": False, "plainLyrics": "x", "syncedLyrics": "[00:00.1]la"},
        "lyrics/apart.txt": "oh",
        "apart.caption.txt": "c",
    }
    songs = {f"{name}.wav": 0.2 for name in ("craft", "own", "suno", "video", "lrclib", "apart")}
    data = load("music", write(tmp_path, songs | sidecars), on_error="raise")
    assert by_id(data, "caption", "lyrics") == {
        "craft.wav": ("a waltz", "[Instrumental]"),
        "own.wav": ("mine", "[Instrumental]"),
        "suno.wav": ("dub", "la la"),
        "video.wav": ("Ska", ""),
        "lrclib.wav": ("c", "la"),
        "apart.wav": ("c", "oh"),
    }


@pytest.mark.parametrize(("column", "role"), [("text", "caption"), ("song_lyrics", "lyrics")])
def test_a_column_that_may_hold_what_is_missing_is_asked_about(load, tmp_path, column, role):
    write(tmp_path, {"a.wav": 0.2, "t.csv": f"file,genre,{column}\na.wav,folk,slow rain\n"})
    with pytest.raises(CorpusError, match=f'columns={{"{role}": "{column}"}}'):
        load("music", tmp_path)
    assert load("music", tmp_path, columns={role: column})["train"][0][role] == "slow rain"
    assert load("music", tmp_path, keep_columns=[column])["train"][0]["caption"] == "folk"


def test_audiocrafts_manifest_takes_its_captions_from_the_sidecars(load, tmp_path):
    files = {"egs/data.jsonl": {"path": "set/a.wav", "duration": 0.2}, "set/a.wav": 0.2}
    data = load("music", write(tmp_path, files | {"set/a.json": {"description": "a waltz"}}), on_error="raise")
    assert by_id(data, "caption") == {"set/a.wav": ("a waltz",)}


def test_no_cell_is_coerced(load, tmp_path):
    good = [
        {"caption": "['calm', 'solo piano']", "genre": "['Jazz' 'Bop']", "key": "['C', 'major']", "lyrics": "nan"},
        {"caption": ["A slow waltz.", "Two accordions."], "genres": [{"name": "Folk"}]},
        {"caption": '{"caption": "dub"}', "lyrics": "words/x.lrc"},
    ]
    bad = [{"caption": "https://example.com/a"}, {"caption": '{"mood": "sad"'}, {"caption": "[Verse]\nla"}]
    bad += [{"caption": "c", "lyrics": each} for each in ("['a', 'b']", "lost.txt", "Lyrics not available")]
    bad += [{"genre": "[21, 3]"}, {"caption": "c", "title": ["a", "b"]}]
    write(tmp_path, {"words/x.lrc": "[00:00.0]la"})
    data = load("music", write_dataset(tmp_path, good + bad))
    assert by_id(data, "caption", "genre", "keyscale", "lyrics") == {
        "0.wav": ("calm, solo piano", "Jazz, Bop", "C major", "[Instrumental]"),
        "1.wav/1": ("A slow waltz.", "Folk", "", "[Instrumental]"),
        "1.wav/2": ("Two accordions.", "Folk", "", "[Instrumental]"),
        "2.wav": ("dub", "", "", "la"),
    }
    assert list(skips(data).values()) == [
        *("a path or URL as the caption", "JSON as the caption", "lyrics as a caption", "malformed record"),
        *("missing file", "lyrics that hold only credits or notices", "genres that are only numbers"),
        "malformed record",
    ]


def test_a_clip_is_cut_with_its_lyrics(load, tmp_path):
    files = {"a.wav": 3, "a.lrc": "[00:00.0]one\n[00:01.0]two\n[00:02.0]three", "b.wav": 3, "b.txt": "la", "c.wav": 1}
    table = "file,start,end,caption\na.wav,0,1,x\na.wav,1,2.5,y\nb.wav,1,2,x\nc.wav,0,1,x\nc.wav,1,2,y\n"
    data = load("music", write(tmp_path, files | {"t.csv": table}), keep_columns=["start"])
    assert by_id(data, "duration", "lyrics", "start") == {
        "a.wav#1": (1, "one", 0),
        "a.wav#2": (1.5, "two\nthree", 1),
        "c.wav#1": (1, "[Instrumental]", 0),
    }
    samples, _ = soundfile.read(io.BytesIO(data["train"][1]["audio"]["bytes"]), dtype="float32")
    assert (noise(0, 3)[:, RATE : int(2.5 * RATE)] == samples.T).all()
    assert skips(data) == {"b.wav": "a clip with its whole song's lyrics", "c.wav": "segment past the end of the audio"}


def test_nested_times(load, tmp_path):
    segments = [{"start": 0, "end": 0.05, "caption": "x"}, {"start": 0.05, "end": 0.15, "caption": "y"}]
    samples = [{"caption": "c", "segment": {"start": 0.1, "end": 0.15}}, {"segments": segments}]
    data = load("music", write_dataset(tmp_path, [*samples, {"caption": "c", "timestamps": [0.1, 0.3]}]))
    assert list(data["train"]["duration"]) == [0.05, 0.05, 0.1, 0.2]
    with pytest.raises(CorpusError, match='times that are not read.*"start": "from"'):
        load("music", write_dataset(tmp_path, [{"caption": "c", "from": 0, "to": 0.1}]))


@pytest.mark.slow
def test_every_path_cuts_and_cleans_alike(load, tmp_path):
    audio = [{"bytes": write_song(tmp_path / f"in/{n}.wav", n, 1).read_bytes(), "path": f"{n}.wav"} for n in range(3)]
    cells = {"description": "c", "lyrics": "[00:00.0]作词 : 某\n[00:00.1]la", "start_s": 0.25, "end_s": 0.75}
    table = datasets.Dataset.from_list([{"id": str(n), "audio": each, **cells} for n, each in enumerate(audio)])
    table = table.cast_column("audio", datasets.Audio(decode=False))
    built = assert_one_path(load, tmp_path, "music", table, MusicProcessor(RATE, 1, 0))
    assert set(by_id(built, "caption", "lyrics", "duration").values()) == {("c", "la", 0.5)}


def test_musiccaps(load, tmp_path):
    table = "ytid,start_s,end_s,audioset_positive_labels,aspect_list,caption,author_id\n"
    for name, caption in (
        ("-aaaaaaaaaa", "A man sings."),
        ("bbbbbbbbbbb", '"A flute, no vocals."'),
        ("c" * 11, "Bells."),
        ("gone", "-"),
    ):
        table += f"{name},2,3,\"/m/1,/m/2\",\"['low quality', 'sad']\",{caption},4\n"
    songs = {"wav/-aaaaaaaaaa.wav": 1, "wav/[bbbbbbbbbbb]-[2-3].wav": 1, "wav/Whole [ccccccccccc].wav": 4}
    data = load("music", write(tmp_path, songs | {"musiccaps-public.csv": table}), on_error="raise")
    assert sorted(by_id(data, "caption", "duration", "lyrics", "is_instrumental").values()) == [
        ("A flute, no vocals.", 1, "[Instrumental]", True),
        ("A man sings.", 1, "", False),
        ("Bells.", 1, "", False),
    ]
    assert skips(data) == {"musiccaps-public.csv": "songs that are not here"}


def test_mtg_jamendo(load, tmp_path):
    def table(*rows):
        lines = [f"track_{n:07}\tartist_1\talbum_1\t{n}/{n}.mp3\t30.0\t{tags}\r\n" for n, tags in rows]
        return "TRACK_ID\tARTIST_ID\tALBUM_ID\tPATH\tDURATION\tTAGS\r\n" + "".join(lines)

    first, second = (14, "genre---rock\tgenre---pop"), (15, "genre---dub")
    files = {"audio/14/14.mp3": 0.2, "audio/15/15.low.mp3": 0.2, "data/raw.tsv": table((14, "genre---rok"))}
    files["data/autotagging_moodtheme.tsv"] = table((14, "mood/theme---calm"), (16, "mood/theme---sad"))
    for fold, (train, test) in enumerate([(first, second), (second, first)]):
        files[f"data/splits/split-{fold}/autotagging-train.tsv"] = table(train)
        files[f"data/splits/split-{fold}/autotagging-test.tsv"] = table(test)
    assert by_id(load("music", write(tmp_path, files), on_error="raise"), "split", "caption", "genre") == {
        "audio/14/14.mp3": ("train", "rock, pop, calm", "rock, pop"),
        "audio/15/15.low.mp3": ("test", "dub", "dub"),
    }


def test_the_free_music_archive(load, tmp_path):
    import pandas as pd

    columns = [("album", "title"), ("artist", "bio"), ("artist", "name"), ("set", "split"), ("set", "subset")]
    columns += [("track", name) for name in ("genre_top", "genres", "tags", "title")]
    rows = [
        ["A", '<p>Two "lines",\nof it</p>', "Ann", "training", "small", "Rock", [25, 12], [], "Food"],
        ["B", None, "Bo", "test", "small", None, [21], ["bo"], "Ave"],
        ["C", None, "Cy", "validation", "large", "Rock", [12], [], "Gone"],
    ]
    files = {"fma_small/000/000002.mp3": 0.2, "fma_small/001/001005.mp3": 0.2}
    tracks = pd.DataFrame(rows, pd.Index([2, 1005, 7], name="track_id"), pd.MultiIndex.from_tuples(columns))
    files["fma_metadata/tracks.csv"] = tracks.to_csv()
    files["fma_metadata/genres.csv"] = "genre_id,#tracks,parent,title\n12,1,0,Rock\n21,1,0,Hip-Hop\n25,1,12,Punk\n"
    files["fma_metadata/raw_tracks.csv"] = "track_id,tags,track_file\n2,\"['raw']\",music/a.mp3\n"
    data = load("music", write(tmp_path, files), keep_columns=["artist"], on_error="raise")
    assert by_id(data, "split", "caption", "title", "artist") == {
        "fma_small/000/000002.mp3": ("train", "Rock, Punk", "Food", "Ann"),
        "fma_small/001/001005.mp3": ("test", "Hip-Hop", "Ave", "Bo"),
    }
    assert "fma_metadata/genres.csv" not in report(data).unused


def test_song_describer(load, tmp_path):
    table = "caption_id,track_id,caption,path,duration\n1,134,calm,34/134.mp3,200\n2,134,slow,34/134.mp3,200\n"
    data = load("music", write(tmp_path, {"audio/34/134.2min.mp3": 0.2, "song_describer.csv": table}))
    assert list(data["train"]["caption"]) == ["calm", "slow"]


def test_magnatagatune(load, tmp_path):
    tags = ["no voice", "instrumental", "guitar", *(f"tag {number}" for number in range(20))]
    lines = [["clip_id", *tags, "mp3_path"], ["1", "1", "0", "1", *"0" * 20, "f/a-30-59.mp3"]]
    files = {"annotations_final.csv": "\n".join("\t".join(f'"{cell}"' for cell in line) for line in lines)}
    files["clip_info_final.csv"] = (
        "clip_id\ttitle\tsegmentStart\tsegmentEnd\tmp3_path\n1\tAria\t30\t59\tf/a-30-59.mp3\n"
    )
    data = load("music", write(tmp_path, files | {"f/a-30-59.mp3": 0.2}), on_error="raise")
    assert by_id(data, "caption", "title", "is_instrumental") == {"f/a-30-59.mp3": ("no voice, guitar", "Aria", True)}
