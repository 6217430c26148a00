"""The files that downloaders, recognisers and other trainers leave beside a song. The audio is synthetic."""

import json

import pytest

from polycorpus import report
from support.music import write_song
from support.speech import srt

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

SUNG = "Rain on glass"
CUES, TRANSLATED = srt((0, 1, SUNG)), srt((0, 1, "Regen auf Glas"))
SEGMENTS = [{"start": 0, "end": 1, "text": f" {SUNG}"}]


def write_songs(folder, songs):
    """Write a song for each name, with the sidecars of these endings."""
    for seed, (name, sidecars) in enumerate(songs.items()):
        write_song(folder / f"{name}.wav", seed)
        for ending, content in sidecars.items():
            text = content if isinstance(content, str) else json.dumps(content)
            (folder / f"{name}{ending}").write_text(text, encoding="utf-8")
    return folder


def test_lyrics_are_found_in_the_sung_language(load, tmp_path):
    rolling = f"WEBVTT\n\n00:00.000 --> 00:01.000\n \n{SUNG}\n"
    songs = {
        "tagged": {".en.vtt": rolling},
        "original": {".de.srt": TRANSLATED, ".en-orig.srt": CUES},
        "untagged": {".de.lrc": "[00:00.00]Regen", ".srt": CUES},
        "whisper": {".json": {"text": SUNG, "language": "en", "segments": SEGMENTS}},
        "listed": {".json": {"lyrics": SEGMENTS}},
        "spotify": {".json": {"syncType": "LINE_SYNCED", "lines": [{"startTimeMs": "0", "words": SUNG}]}},
        "unclear": {".de.srt": TRANSLATED, ".en.srt": CUES},
    }
    write_songs(tmp_path, {name: {".caption": "folk", **files} for name, files in songs.items()})
    rows = load("music", tmp_path)["train"]
    assert rows["lyrics"] == [SUNG] * 6 and rows["lyric_times"] == [[0]] * 6
    assert [(skip.source, skip.reason) for skip in report(rows).skipped] == [
        ("unclear.wav", "lyrics in several languages")
    ]


def test_captions_and_keys_as_other_programs_write_them(load, tmp_path):
    songs = {
        "a": {".txt": "lofi, piano"},
        "b": {"_caption.txt": "<think>Hm.</think>\nlofi, piano<|im_end|>"},
        "c": {".json": {"caption": "lofi, piano", "key": 5, "mode": 0, "bpm": [80]}},
        "d": {".json": {"caption": "lofi, piano", "key": "song_0001", "timesignature": "N/A"}},
        "e": {".caption.txt": "I'm sorry, but I cannot listen to audio."},
    }
    rows = load("music", write_songs(tmp_path, songs))["train"]
    assert rows["caption"] == ["lofi, piano"] * 4 and rows["lyrics"] == ["[Instrumental]"] * 4
    assert rows["keyscale"] == ["", "", "F minor", ""] and rows["timesignature"] == [""] * 4
    assert rows[2]["bpm"] == 80
    assert report(rows).reasons == {"a model's refusal as the caption": 1}
