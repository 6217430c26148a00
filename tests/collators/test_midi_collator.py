"""Models here are tiny, with random weights."""

import pickle

import numpy as np
import pytest
import torch
from symusic import KeySignature, Note, Score
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM

from polycorpus import CorpusError, DataCollatorForMidi, MidiProcessor, as_eval, pack
from support.midi import PitchTokenizer, base_tokens, notes_of, song, tokenizer, trained, write


@pytest.fixture(scope="module")
def processor():
    return MidiProcessor()


def row_of(processor, content, **columns):
    return {"id": "a", **processor.encode_row({"midi": content}), **columns}


def sequences(batch):
    return [ids[mask == 1].tolist() for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)]


def note_table(processor, ids):
    """[notes, (drum, program, start, pitch, velocity)]"""
    parts = processor.decode(ids).instruments
    return np.array(sorted((p.is_drum, p.program, n.start, n.pitch, n.velocity) for p in parts for n in p.notes))


def test_padding_is_masked_by_position():
    rows = [{"id": "a", "input_ids": [1, 0, 5, 0]}, {"id": "b", "input_ids": [1, 0]}]
    batch = DataCollatorForMidi(MidiProcessor(PitchTokenizer()), pad_to_multiple_of=5)(rows)
    assert {name: values.tolist() for name, values in batch.items()} == {
        "input_ids": [[1, 0, 5, 0, 0], [1, 0, 0, 0, 0]],
        "labels": [[1, 0, 5, 0, -100], [1, 0, -100, -100, -100]],
        "attention_mask": [[1, 1, 1, 1, 0], [1, 1, 0, 0, 0]],
    }


@pytest.mark.parametrize(("kind", "learned"), [("REMI", False), ("REMI", True), ("TSD", False)])
def test_crops_start_on_bars_and_reach_every_token(tmp_path, kind, learned):
    processor = MidiProcessor(trained(tmp_path, kind) if learned else tokenizer(kind))
    row = row_of(processor, song(bars=12))
    whole, inner = row["input_ids"].tolist(), processor.tokenizer
    assert len(row["bar_starts"]) == 12
    from_bars = {start: notes_of(inner, whole[start:]) for start in row["bar_starts"]}
    every = len(notes_of(inner, whole))
    torch.manual_seed(0)
    seen, ending = set(), set()
    for crop in set(map(tuple, sequences(DataCollatorForMidi(processor, 120)([row] * 200)))):
        notes = notes_of(inner, crop)
        (start,) = (start for start, rest in from_bars.items() if rest[: len(notes)] == notes)
        seen.update(range(first := every - len(from_bars[start]), first + len(notes)))
        ending.update([start] if crop[-1] == processor.eos_token_id else [])
    assert seen == set(range(every)) and 1 <= len(ending) <= 2


def test_rows_without_bar_lines_are_cropped_anywhere():
    collator = DataCollatorForMidi(MidiProcessor(PitchTokenizer()), 8)
    torch.manual_seed(0)
    crops = sequences(collator([{"id": "a", "input_ids": list(range(12))}] * 100))
    assert set(map(tuple, crops)) == {tuple(range(start, start + 8)) for start in range(5)}


def test_randomness_follows_torch_and_spares_evaluation(processor):
    collator, row = DataCollatorForMidi(processor, 64, transpose=5, velocity_shift=12), row_of(processor, song())

    def batch(seed, rows):
        torch.manual_seed(seed)
        return sequences(collator(rows))

    bare = {"id": "a", "input_ids": row["input_ids"].tolist()}
    assert batch(0, [row] * 4) == batch(0, [bare] * 4) == batch(0, [{"id": "a", "midi": song()}] * 4)
    assert batch(0, [row] * 4) != batch(1, [row] * 4)
    held = {**row, "split": "validation"}
    assert batch(0, [held]) == batch(1, [row, held])[1:] == sequences(DataCollatorForMidi(processor, 64)([held]))


@pytest.mark.parametrize(
    ("kind", "model", "settings"),
    [
        ("REMI", None, {}),
        ("REMI", "BPE", {}),
        ("REMI", "Unigram", {}),
        ("REMI", None, {"use_pitchdrum_tokens": False, "program_changes": True}),
        ("REMI", None, {"use_pitch_intervals": True}),
        ("TSD", "BPE", {"use_pitchdrum_tokens": False, "encode_ids_split": "beat"}),
        ("MIDILike", None, {}),
        ("Structured", None, {}),
    ],
)
def test_augmentation_moves_all_notes_alike_but_for_drums(tmp_path, kind, model, settings):
    processor = MidiProcessor(trained(tmp_path, kind, model, **settings) if model else tokenizer(kind, **settings))
    score = Score.from_midi(song(bars=4, low=90, high=100))
    score.tracks[0].notes.extend([Note(7680, 240, 100, 80), Note(7920, 240, 107, 80)])
    row = row_of(processor, score)
    original = note_table(processor, row["input_ids"])
    drums, shifts, louder = original[:, 0] == 1, set(), set()
    torch.manual_seed(0)
    for ids in sequences(DataCollatorForMidi(processor, transpose=4, velocity_shift=8)([row] * 50)):
        change = note_table(processor, ids) - original
        assert (ids[0], ids[-1]) == (processor.bos_token_id, processor.eos_token_id)
        assert not change[:, :3].any() and not change[drums, 3].any()
        assert len(set(change[~drums, 3])) == len(set(change[:, 4])) == 1
        shifts.add(change[0, 3])
        louder.add(change[0, 4])
    assert (shifts, louder) == (set(range(-4, 3)), {-8, -4, 0, 4, 8})


def test_transposed_bpe_ids_are_those_of_the_transposed_piece(tmp_path):
    processor, expected = MidiProcessor(trained(tmp_path)), set()
    for shift in (-1, 0, 1):
        score = Score.from_midi(song(bars=4))
        for track in score.tracks[:2]:
            track.shift_pitch(shift, inplace=True)
        expected.add(tuple(processor(score)["input_ids"]))
    torch.manual_seed(0)
    row = row_of(processor, song(bars=4))
    assert set(map(tuple, sequences(DataCollatorForMidi(processor, transpose=1)([row] * 30)))) == expected
    assert DataCollatorForMidi(processor, 40, transpose=6)([row] * 30)["input_ids"].shape[1] == 40


def test_keys_and_chord_roots_move_with_the_notes():
    inner = tokenizer(use_key_signatures=True, use_chords=True, chord_tokens_with_root_note=True)
    processor, score = MidiProcessor(inner), Score.from_midi(song(bars=1))
    score.tracks[0].notes = [Note(0, 960, pitch, 80) for pitch in (60, 64, 67)]
    score.key_signatures.append(KeySignature(0, 0, 0))
    torch.manual_seed(0)
    batch = DataCollatorForMidi(processor, transpose=1)([row_of(processor, score)] * 30)
    marks = {tuple(t for t in base_tokens(inner, ids) if t.startswith(("Key", "Chord"))) for ids in sequences(batch)}
    assert marks == {("KeySig_5:0", "Chord_B:maj"), ("KeySig_0:0", "Chord_C:maj"), ("KeySig_-5:0", "Chord_C#:maj")}


def test_shifted(processor):
    rows = [{"id": "a", "input_ids": [5, 6, 7, 8]}, {"id": "b", "input_ids": [9, 10]}]
    batch = DataCollatorForMidi(processor, 3, shifted=True)(rows)
    assert batch["input_ids"].tolist() == [[5, 6, 7], [9, 0, 0]]
    assert batch["labels"].tolist() == [[6, 7, 8], [10, -100, -100]]
    packed = DataCollatorForMidi(processor, 3, shifted=True, padding_free=True)(rows)
    assert (packed["labels"].tolist(), packed["position_ids"].tolist()) == ([[6, 7, 8, 10]], [[0, 1, 2, 0]])
    collator = DataCollatorForMidi(MidiProcessor(PitchTokenizer()), 64, shifted=True)
    long = collator([{"id": "a", "input_ids": list(range(10, 200))}])
    assert long["labels"].shape == (1, 64) and torch.equal(long["input_ids"] + 1, long["labels"])


def test_packed_loss_equals_padded_loss(processor):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=processor.vocab_size, initializer_range=0.5, **sizes)).eval()
    rows = [row_of(processor, song(bars, bars)) for bars in (1, 3, 2)]
    padded, packed = (DataCollatorForMidi(processor, padding_free=free)(rows) for free in (False, True))
    assert packed["use_cache"] is False and "attention_mask" not in packed
    assert model(**packed).loss.item() == pytest.approx(model(**padded).loss.item(), rel=1e-5)


def test_in_a_data_loader_with_workers(load, tmp_path, processor):
    rows = load("midi", write(tmp_path, {f"{n}.mid": song(n) for n in range(4)}), split="train", processor=processor)
    collator = DataCollatorForMidi(processor, 64, padding="max_length", transpose=2)
    batches = DataLoader(rows, 2, collate_fn=collator, num_workers=2, multiprocessing_context="fork")
    assert [(batch["input_ids"].shape, batch["labels"].dtype) for batch in batches] == [((2, 64), torch.int64)] * 2
    with pytest.raises(CorpusError, match="another vocabulary"):
        DataCollatorForMidi(MidiProcessor(tokenizer("TSD")))([rows[0]])


def test_packs_collate_as_their_rows_after_pickling(load, tmp_path):
    processor = MidiProcessor(trained(tmp_path))
    rows = load("midi", tmp_path, split="train", processor=processor, window=100)
    collator = pickle.loads(pickle.dumps(DataCollatorForMidi(processor, padding_free=True, transpose=1)))
    packed, by_id = as_eval(pack(rows, 400))[0], {row["id"]: row for row in rows}
    assert len(packed["id"]) > 1
    expected = np.concatenate([by_id[name]["input_ids"] for name in packed["id"]])
    assert collator([packed])["input_ids"].tolist() == [expected.tolist()]


def test_impossible_options(processor):
    for options in ({"transpose": -1}, {"transpose": True}, {"velocity_shift": 0.5}):
        with pytest.raises(CorpusError, match=next(iter(options))):
            DataCollatorForMidi(processor, **options)
    with pytest.raises(CorpusError, match="PitchTokenizer"):
        DataCollatorForMidi(MidiProcessor(PitchTokenizer()), transpose=1)
    with pytest.raises(CorpusError, match="remove_unused_columns=False"):
        DataCollatorForMidi(processor)([{}])


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("mends_length", [False, True])
def test_a_token_that_map_puts_after_bos_starts_every_crop(load, tmp_path, learned, mends_length):
    settings = {"special_tokens": ["PAD", "BOS", "EOS", "Genre_pop"]}
    processor = MidiProcessor(trained(tmp_path / "learn", **settings) if learned else tokenizer(**settings))
    rows = load("midi", write(tmp_path / "in", {"a.mid": song()}), processor=processor, split="train")
    rows = rows.map(
        lambda row: {"input_ids": np.insert(row["input_ids"], 1, 3), "length": row["length"] + mends_length}
    )
    crops = sequences(DataCollatorForMidi(processor, 64)([rows[0]] * 200))
    assert {tuple(crop[: crop.index(3) + 1]) for crop in crops} == {(1, 3), (3,)}
    assert {base_tokens(processor.tokenizer, crop)[0] for crop in crops} == {"Bar_None"}
    assert max(map(len, crops)) == 64 and any(crop[-1] == processor.eos_token_id for crop in crops)


def test_bar_lines_that_no_token_marks_cannot_follow_an_edit(load, tmp_path):
    processor = MidiProcessor(tokenizer("TSD"))
    (row,) = load("midi", write(tmp_path, {"a.mid": song()}), processor=processor, split="train")
    edited = row | {"input_ids": np.delete(row["input_ids"], range(4, 7))}
    released = {name: cell for name, cell in edited.items() if name != "checksums"}
    for each in (edited, released):
        with pytest.warns(UserWarning, match="crops start anywhere"):
            assert DataCollatorForMidi(processor, 64)([each])["input_ids"].shape == (1, 64)
