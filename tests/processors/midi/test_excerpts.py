"""Windows and crops, held against what MidiTok decodes from the whole piece."""

from collections import Counter

import numpy as np
import pytest
import torch
from symusic import KeySignature, Note, Score, Tempo, TimeSignature, Track

from polycorpus import CorpusError, DataCollatorForMidi, MidiProcessor
from support.midi import tokenizer, trained

TOKENIZERS = [
    ("REMI", None, {}),
    ("REMI", None, {"use_key_signatures": True, "program_changes": True, "use_bar_end_tokens": True}),
    ("REMI", None, {"use_time_signatures": False}),
    ("REMI", "BPE", {}),
    ("REMI", "BPE", {"encode_ids_split": "no"}),
    ("REMI", "Unigram", {}),
    ("REMI", "WordPiece", {}),
    ("TSD", None, {"use_key_signatures": True, "program_changes": True}),
    ("TSD", "BPE", {"encode_ids_split": "beat"}),
    ("MMM", None, {"base_tokenizer": "REMI"}),
]


def changing_piece(parts=2):
    """Its metre, key and tempo change, the last also inside bars. One bar is empty, and one is very full."""
    random, score, tick = np.random.default_rng(0), Score(480), 0
    tracks = [Track(program=5), Track(program=33)][:parts]
    for bar, (beats, unit) in enumerate([(3, 4)] * 4 + [(6, 8)] * 3 + [(4, 4)] * 3):
        length = 1920 * beats // unit
        if bar in (0, 4, 7):
            score.time_signatures.append(TimeSignature(tick, beats, unit))
            score.key_signatures.append(KeySignature(tick, bar - 3, 0))
        if bar in (0, 2, 5):
            score.tempos.append(Tempo(tick + 480 * (bar == 2), 60 + 20 * bar))
        for time in range(tick, tick + length, 240) if bar != 3 else ():
            for pitch in random.choice(np.arange(40, 90), 9 if bar == 8 else 1, replace=False):
                tracks[random.integers(parts)].notes.append(Note(time, 120, pitch, random.integers(40, 100)))
        tick += length
    score.tracks.extend(tracks)
    return score


def heard(processor, ids):
    """Each note with the tempo, metre and key at its start, and with REMI's place in the bar."""
    midi, notes = processor.decode(ids), []
    times, tempos = midi.get_tempo_changes()
    for part in midi.instruments:
        for note in part.notes:
            now = note.start + 1e-6
            metres = [(each.numerator, each.denominator) for each in midi.time_signature_changes if each.time < now]
            keys = [each.key_number for each in midi.key_signature_changes if each.time < now]
            place = None
            if type(processor.tokenizer).__name__ == "REMI":
                since = midi.time_to_tick([each.time for each in midi.time_signature_changes if each.time < now][-1])
                place = (midi.time_to_tick(note.start) - since) / midi.resolution % (4 * metres[-1][0] / metres[-1][1])
            settings = (round(tempos[times.searchsorted(now) - 1]), *metres[-1:], *keys[-1:])
            notes.append((part.program, note.pitch, note.velocity, place, *settings))
    return Counter(notes)


def row_of(processor):
    """MMM writes one track after another, and decodes the tempos of only the first."""
    piece = changing_piece(1 if type(processor.tokenizer).__name__ == "MMM" else 2)
    return {"id": "a", **processor.encode_row({"midi": piece, "mood": "calm"})}


@pytest.fixture(params=TOKENIZERS, ids=str)
def processor(request, tmp_path):
    kind, model, settings = request.param
    inner = trained(tmp_path, kind, model, **settings) if model else tokenizer(kind, **settings)
    return MidiProcessor(inner, condition_on={"mood": ["calm"]})


@pytest.mark.parametrize("size", [30, 100])
def test_windows_hold_every_note_as_it_sounds_in_the_piece(processor, size):
    row = row_of(processor)
    windows = list(processor.cut_row(row, size))
    assert len(windows) > 3 and all(each["length"] == len(each["input_ids"]) <= size for each in windows)
    found = sum((heard(processor, each["input_ids"]) for each in windows), Counter())
    assert found == heard(processor, row["input_ids"]) and len({note[4:6] for note in found}) > 2
    assert [processor.eos_token_id in each["input_ids"] for each in windows] == [False] * (len(windows) - 1) + [True]


def test_crops_reach_every_note_as_it_sounds_in_the_piece(processor):
    row = row_of(processor)
    torch.manual_seed(0)
    batch = DataCollatorForMidi(processor, 70)([row] * 300)
    crops = {
        tuple(ids[mask == 1].tolist()) for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
    }
    assert batch["input_ids"].shape[1] == 70 and any(crop[-1] == processor.eos_token_id for crop in crops)
    assert {note for crop in crops for note in heard(processor, crop)} == set(heard(processor, row["input_ids"]))


def test_a_window_is_what_miditok_makes_of_those_bars_alone():
    processor, score = MidiProcessor(), changing_piece()
    row = processor.encode_row({"midi": score})
    last = list(processor.cut_row(row, len(row["input_ids"]) - 5))[-1]
    alone = score.clip(score.end() + 120 - 1920, score.end()).shift_time(1920 - 120 - score.end())
    alone.tempos, alone.time_signatures = [Tempo(0, 160)], [TimeSignature(0, 4, 4)]
    assert last["input_ids"][:-1].tolist() == tokenizer().encode(alone).ids


def test_mmm_keeps_its_tracks_apart():
    processor = MidiProcessor(tokenizer("MMM", base_tokenizer="REMI"))
    parts = processor.decode(processor(changing_piece())["input_ids"]).instruments
    assert [(part.program, len(part.notes)) for part in parts] == [
        (each.program, len(each.notes)) for each in changing_piece().tracks
    ]


def test_no_room_for_the_opening_is_refused():
    processor = MidiProcessor()
    row = row_of(processor)
    with pytest.raises(CorpusError, match="raise window"):
        list(processor.cut_row(row, 4))
    with pytest.raises(CorpusError, match="max_length=4 leaves no room"):
        DataCollatorForMidi(processor, 4)([row])
