"""Files, streams, rows in memory and the collator agree, and the reading options hold in every layout."""

import json
import random

import datasets
import pytest

from polycorpus import CorpusError, DataCollatorForMusic, MusicProcessor, process, report
from support.music import RATE, noise, write_song
from support.one_path import assert_one_path
from support.opens import counting_opens

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
ARTISTS = ["ann", "zoë", "max"]


def song_table(folder, draw, *, by_path):
    key, lyrics = draw.choice(["key", "keyscale"]), draw.choice(["lyrics", "Lyric"])
    rows = []
    for number in range(5):
        path = write_song(folder / f"{number}.wav", number, 0.2, draw.choice([1, 2]), draw.choice([RATE, 2 * RATE]))
        audio = {"bytes": None, "path": str(path)} if by_path else {"bytes": path.read_bytes(), "path": path.name}
        words = draw.choice(["", "la la", "[00:00.0]one\n[00:00.18]two"])
        described = {"caption": f"song {number}", lyrics: words, key: "C", "bpm": draw.choice(["90", "92,5", ""])}
        rows.append({"id": f"song{number}", "audio": audio, **described})
    return datasets.Dataset.from_list(rows).cast_column("audio", datasets.Audio(decode=False))


@pytest.mark.parametrize("seed", range(5))
def test_every_path_gives_the_same_rows(load, tmp_path, seed):
    table = song_table(tmp_path / "table", random.Random(seed), by_path=seed in (1, 3))
    options = [{}, {}, {"custom_tag": "sks"}, {"instrumental": False}, {"validation_fraction": 0.5}][seed]
    built = assert_one_path(load, tmp_path, "music", table, MusicProcessor(RATE, 0.15, 0), **options)
    assert report(built).kept == 5


@pytest.mark.slow
@pytest.mark.parametrize("by_path", [False, True])
def test_a_collator_agrees(load, tmp_path, by_path):
    table = song_table(tmp_path / "table", random.Random(0), by_path=by_path)
    processor = MusicProcessor(RATE, 0.15, 0)
    collator = DataCollatorForMusic(processor)

    def without_paths(rows):
        return {name: cell for name, cell in collator(rows).items() if name != "audio_paths"}

    assert_one_path(load, tmp_path, "music", table, processor, without_paths)


def test_a_hub_dataset_whose_caption_has_another_name(tmp_path):
    table = song_table(tmp_path, random.Random(0), by_path=False).rename_column("caption", "text")
    table, processor = table.cast_column("audio", datasets.Audio()), MusicProcessor(RATE, 1, 0)
    with pytest.raises(CorpusError, match='columns={"caption": "text"}'):
        process(table, processor)
    assert process(table, processor, columns={"caption": "text"})[1]["caption"] == "song 1"


@pytest.mark.parametrize("channels", [0, slice(2)])
def test_bare_samples_keep_their_own_rate(channels):
    row = {"audio": noise(seconds=0.5, rate=2 * RATE)[channels], "sampling_rate": 2 * RATE, "caption": "c"}
    assert process([row], MusicProcessor(RATE, 2, 0))[0]["duration"] == 0.5


def lay_out(folder, layout):
    """Three songs in their artists' folders. Each record has `at` and `by`, which no layout knows."""
    records = [{"at": f"{artist}/a.wav", "by": artist} for artist in ARTISTS]
    for number, record in enumerate(records):
        path = write_song(folder / record["at"], number)
        if layout == "parquet":
            row = record | {"at": path.read_bytes(), "id": record["at"]}
            datasets.Dataset.from_list([row]).to_parquet(path.with_suffix(".parquet"))
            path.unlink()
    texts = {
        "parquet": {},
        "texts": {f"{artist}/a.caption.txt": artist for artist in ARTISTS},
        "csv": {"songs.csv": "at,by\n" + "".join(f"{each['at']},{each['by']}\n" for each in records)},
        "sidecars": {f"{each['by']}/a.json": each for each in records},
        "dataset": {"dataset.json": {"samples": records}},
        "array": {"songs.json": records},
    }[layout]
    for name, text in texts.items():
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text, ensure_ascii=False), "utf-16")


@pytest.mark.parametrize("layout", ["texts", "csv", "sidecars", "dataset", "array", "parquet"])
def test_the_reading_options_hold_in_every_layout(load, tmp_path, layout):
    def transform(record):
        artist = record["caption" if layout == "texts" else "by"]
        made = {"audio": record.get("at"), "id": record.get("id"), "caption": f"by {artist}"}
        return None if artist == "ann" else made

    lay_out(tmp_path, layout)
    options = {"transform": transform, "path_pattern": "{genre}/*", "encoding": "utf-16", "exclude": ["max/a.wav"]}
    rows = load("music", tmp_path, split="train", **options)
    assert [(row["id"], row["caption"], row["genre"]) for row in rows] == [("zoë/a.wav", "by zoë", "zoë")]
    assert "left out by transform" in report(rows).reasons


@pytest.mark.parametrize("layout", ["texts", "sidecars", "dataset", "parquet"])
def test_the_records_of_one_song_get_ids_of_their_own(load, tmp_path, layout):
    def transform(record):
        return [{"audio": record.get("at"), "id": record.get("id"), "caption": caption} for caption in "ab"]

    lay_out(tmp_path, layout)
    rows = load("music", tmp_path, split="train", transform=transform, encoding="utf-16")
    assert (list(rows["caption"]), len(set(rows["id"]))) == (["a", "b"] * 3, 6)


@pytest.mark.parametrize("name", ["songs.csv", "songs.jsonl", "dataset.json"])
def test_a_large_manifest_is_read_at_most_three_times(load, tmp_path, name):
    songs = [
        {"file": write_song(tmp_path / f"{n}.wav", n).name, "caption": "c", "split": split, "notes": "x" * 12000}
        for n, split in enumerate(["train"] * 5 + ["test"])
    ]
    texts = {
        "songs.csv": "\n".join(map(",".join, [songs[0], *(song.values() for song in songs)])),
        "songs.jsonl": "\n".join(map(json.dumps, songs)),
        "dataset.json": json.dumps({"samples": songs}),
    }
    (tmp_path / name).write_text(texts[name])
    with counting_opens(large=True) as opens:
        data = load(
            "music", tmp_path, processor=MusicProcessor(RATE, 1, 0), validation_fraction=0.3, where={"caption": "c"}
        )
    assert (report(data).kept, len(data["test"])) == (6, 1)
    assert 1 <= opens[name] <= 3
