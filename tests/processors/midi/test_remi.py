"""The vectorised path against MidiTok. Scores are made up, but for the test on real files."""

import miditok
import pytest
from symusic import Note, Score, Track

from polycorpus import MidiProcessor
from polycorpus.media.midi import Piece
from polycorpus.processors.midi import remi
from support.midi import random_score, song, tokenizer, trained

pytestmark = pytest.mark.filterwarnings("ignore:Tracks were left out")

COVERED = [
    {},
    {"use_tempos": False},
    {"use_time_signatures": False},
    {"use_velocities": False, "use_pitchdrum_tokens": False},
    {"pitch_range": (0, 127), "drums_pitch_range": (35, 60), "num_velocities": 127, "programs": [-1, 0, 40]},
    {"beat_res": {(0, 2): 12, (2, 8): 4, (8, 16): 1}, "num_velocities": 5},
    {"beat_res": {(0, 16): 4}, "time_signature_range": {2: [2], 4: [3, 4], 8: [6, 7], 16: [9]}},
    {"num_tempos": 64, "tempo_range": (30, 300), "log_tempos": True, "special_tokens": ["PAD", "X", "EOS", "BOS"]},
]
NOT_COVERED = [
    {"use_chords": True},
    {"use_rests": True},
    {"use_sustain_pedals": True},
    {"use_pitch_intervals": True},
    {"program_changes": True},
    {"remove_duplicated_notes": True},
    {"delete_equal_successive_tempo_changes": True},
    {"use_note_duration_programs": range(128)},
    {"use_bar_end_tokens": True},
    {"add_trailing_bars": True},
]


def fast_ids(processor, score):
    """The processor's ids without BOS and EOS, where MidiTok's `encode` may not be called."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(miditok.REMI, "encode", lambda *_: pytest.fail("went through MidiTok"))
        return processor(score)["input_ids"][1:-1]


def has_tokens(processor, score):
    return processor._codec._kept_notes(Piece.from_score(score)).any()


@pytest.mark.parametrize("settings", COVERED, ids=lambda settings: "-".join(settings) or "default")
def test_random_scores_give_miditoks_ids(settings):
    processor = MidiProcessor(tokenizer(**settings))
    scores = {seed: random_score(seed) for seed in range(120 if settings else 500)}
    for seed, score in scores.items():
        ours = fast_ids(processor, score) if has_tokens(processor, score) else processor(score)["input_ids"][1:-1]
        assert ours == processor.tokenizer.encode(score).ids, seed


@pytest.mark.parametrize("settings", [{"use_tempos": False, "use_time_signatures": False}, *COVERED[:6]], ids=str)
def test_tracks_without_programs_give_miditoks_ids(settings):
    processor = MidiProcessor(tokenizer(use_programs=False, **settings))
    for seed in range(60):
        if has_tokens(processor, score := random_score(seed)):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(miditok.REMI, "encode", lambda *_, **__: pytest.fail("went through MidiTok"))
                ours = [ids[1:-1] for ids in processor([score])["input_ids"]]
            assert ours == [each.ids for each in processor.tokenizer.encode(score)], seed


@pytest.mark.slow
def test_real_files_give_miditoks_ids(real_data):
    processor, paths = MidiProcessor(sustain=False), sorted((real_data / "midi").rglob("*.mid"))
    assert paths
    for path in paths:
        ours = fast_ids(processor, path) if Score(path).note_num() else processor(path)["input_ids"][1:-1]
        assert ours == processor.tokenizer.encode(path).ids, path.name


@pytest.mark.parametrize(("model", "split"), [("BPE", "bar"), ("BPE", "no"), ("Unigram", "bar"), ("WordPiece", "bar")])
def test_learned_vocabularies_give_miditoks_ids(tmp_path, model, split):
    processor = MidiProcessor(trained(tmp_path, model=model, encode_ids_split=split))
    for score in [Score.from_midi(song(7)), *map(random_score, range(60))]:
        if has_tokens(processor, score):
            assert fast_ids(processor, score) == processor.tokenizer.encode(score).ids


@pytest.mark.parametrize("settings", NOT_COVERED, ids="-".join)
def test_other_settings_go_through_miditok(settings):
    processor, score = MidiProcessor(tokenizer(**settings)), random_score(3)
    assert processor._codec.fast is None
    assert processor(score)["input_ids"][1:-1] == processor.tokenizer.encode(score).ids


def test_other_versions_and_subclasses_go_through_miditok(monkeypatch):
    class Mine(miditok.REMI):
        pass

    assert MidiProcessor(Mine(tokenizer().config))._codec.fast is None
    monkeypatch.setattr(remi, "version", lambda name: "99.0.0")
    assert MidiProcessor()._codec.fast is None


def test_unsorted_notes_give_miditoks_ids():
    score, processor = Score(480), MidiProcessor()
    score.tracks.append(Track(notes=[Note(time, 200, 60 + time % 7, 80) for time in (4000, 0, 961, 960, 5000)]))
    assert processor(score)["input_ids"][1:-1] == processor.tokenizer.encode(score).ids


def test_a_time_a_hair_under_half_a_tick_rounds_down():
    score, processor = Score(784), MidiProcessor()
    assert 8 / 784 * 49 < 0.5 and 8 / 784 * 49 + 0.5 == 1
    score.tracks.append(Track(notes=[Note(49, 784, 60, 80)]))
    assert fast_ids(processor, score) == processor.tokenizer.encode(score).ids
