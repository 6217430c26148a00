"""An augmentation never makes a control token false."""

import pytest
import torch

from polycorpus import DataCollatorForMidi, MidiProcessor
from support.midi import notes, played, smf

PIECE = smf(notes())


def outcomes(column, values, stated, **options):
    """Each change of pitch and velocity that is drawn, with the values that the row then states."""
    processor = MidiProcessor(condition_on={column: values})
    row = {"id": "a", **processor.encode_row({"midi": PIECE, column: stated})}
    *_, pitch, velocity = played(processor.decode(row["input_ids"]))[0]
    torch.manual_seed(0)
    found, names = set(), [None, *values]
    for ids in {tuple(each) for each in DataCollatorForMidi(processor, **options)([row] * 80)["input_ids"].tolist()}:
        first = played(processor.decode(ids))[0]
        said = [names[number - processor.vocab_size] for number in ids[: ids.index(processor.bos_token_id)]]
        found.add((first[4] - pitch, first[5] - velocity, *said))
    return found


@pytest.mark.parametrize(
    ("column", "values", "stated", "expected"),
    [
        ("key", ["C major", "Db major", "Bb major", "D minor"], "C major", {-2: "Bb major", 1: "Db major"}),
        ("Tonart", ["A minor", "G-sharp minor", "B major"], "A minor", {-1: "G-sharp minor"}),
        ("mainKey", ["a", "b", "G", "bb"], "a", {1: "bb", 2: "b"}),
        ("key", ["0", "1", "2"], "1", {}),
        ("key", ["A", "B", "H", "C"], "B", {}),
        ("label", ["C-Dur", "D-Dur"], "C-Dur", {}),
        ("grade", ["A", "B", "C"], "B", {}),
        ("title", ["Sonata in C major", "Sonata in D major"], "Sonata in C major", {}),
        ("title", ["Sonata in C major", "Berceuse"], "Berceuse", dict.fromkeys(range(-2, 3), "Berceuse")),
        ("composer", ["Bach", "Gade"], "Bach", dict.fromkeys(range(-2, 3), "Bach")),
        ("key", ["C major"], None, dict.fromkeys(range(-2, 3))),
    ],
)
def test_a_key_moves_with_the_notes_or_they_stay(column, values, stated, expected):
    found = outcomes(column, values, stated, transpose=2)
    assert found == {(shift, 0, value) for shift, value in (expected | {0: stated}).items()}


def test_a_list_of_chords_moves_as_one():
    found = outcomes("chord_summary", ["C", "G7", "D", "A7", "C#"], ["C", "G7"], transpose=2)
    assert found == {(0, 0, "C", "G7"), (2, 0, "D", "A7")}


@pytest.mark.parametrize(("column", "value", "count"), [("dynamics", "3", 1), ("mark", "pp", 1), ("mood", "sad", 3)])
def test_velocities_stay_where_a_condition_states_them(column, value, count):
    assert len(outcomes(column, [value], value, velocity_shift=4)) == count
