"""`near_duplicates` on MIDI."""

import numpy as np
import pytest
from symusic import Note, Score, Track

from polycorpus import MidiProcessor, report
from support.midi import notes, smf, song, write
from support.near_duplicates import tune_copy

pytestmark = pytest.mark.filterwarnings("ignore:.*rows kept")


def melody(pitches, gaps=(240,), drums=()):
    score, times = Score(480), np.cumsum(np.resize(gaps, len(pitches))).tolist()
    score.tracks.append(Track(notes=[Note(time, 100, pitch, 80) for time, pitch in zip(times, pitches, strict=True)]))
    score.tracks.append(Track(is_drum=True, notes=[Note(120 * at, 60, key, 80) for at, key in enumerate(drums)]))
    return score.dumps_midi()


def kept(load, folder, files, **options):
    data = load(
        "midi", write(folder, {f"{n}.mid": each for n, each in files.items()}), near_duplicates="drop", **options
    )
    return [source.removesuffix(".mid") for source in dict.fromkeys(data["train"]["source"])]


def test_tiny_tunes_scales_and_a_shared_beat_join_nothing(load, tmp_path):
    random = np.random.default_rng(0)
    beat, scale = (
        random.integers(35, 60, 500).tolist(),
        [48 + 12 * n + k for n in range(4) for k in (0, 2, 4, 5, 7, 9, 11)],
    )
    files = {f"figure{first}": smf(notes(200, first)) for first in (50, 60)}
    files |= {f"tiny{key}": melody([key, key + 4, key + 7, key + 2]) for key in (50, 60)}
    files |= {f"scale{key}": melody([key + each for each in scale]) for key in (0, 2)}
    files |= {f"beat{n}": melody(random.integers(50, 80, 40).tolist(), drums=beat) for n in range(2)}
    assert kept(load, tmp_path, files) == sorted(files)


def test_a_short_tune_must_match_in_its_rhythm_too(load, tmp_path):
    tune = np.random.default_rng(0).integers(50, 80, 16)
    files = {
        "a": melody(tune.tolist()),
        "b": melody((tune + 2).tolist(), [360]),
        "c": melody(tune.tolist(), [360, 120]),
    }
    assert kept(load, tmp_path, files) == ["a", "c"]


def test_the_fuller_version_is_kept_with_all_its_windows(load, tmp_path):
    tune = np.random.default_rng(0).integers(50, 80, 400).tolist()
    files, options = {"cut": melody(tune[:370]), "whole": melody(tune)}, {"processor": MidiProcessor(), "window": 128}
    assert kept(load, tmp_path, files, **options) == ["whole"]


def test_a_copy_under_another_condition_is_kept(load, tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "list.csv").write_text("file,mood\na.mid,calm\nb.mid,wild\nc.mid,calm\n")
    files = {"a": song(1), "b": tune_copy(1, random), "c": tune_copy(1, random)}
    assert kept(load, tmp_path, files, processor=MidiProcessor(condition_on=["mood"])) == ["a", "b"]


def test_of_the_real_files_only_the_two_pairs_of_versions_are_joined(real_data, load):
    skipped = report(load("midi", real_data / "midi", near_duplicates="drop")).skipped
    copies = {skip.source: skip.reason for skip in skipped if "duplicate" in skip.reason}
    assert copies == {"freedoom/d_introa.mid": "duplicate", "pop909/018.mid": "near-duplicate"}
