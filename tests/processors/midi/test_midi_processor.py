import io
import pickle

import miditok
import numpy as np
import pretty_midi
import pytest
import torch
from symusic import Score

from polycorpus import CorpusError, MidiProcessor
from support.midi import PitchTokenizer, notes, played, smf, song, tempo, tokenizer, trained

KINDS = ["REMI", "TSD", "MIDILike", "Structured"]
FEATURES = ("chords", "rests", "sustain_pedals", "pitch_bends", "pitch_intervals", "key_signatures")
EVERYTHING = {f"use_{name}": True for name in FEATURES} | {"chord_tokens_with_root_note": True}


def reopened(midi):
    midi.write(buffer := io.BytesIO())
    return pretty_midi.PrettyMIDI(io.BytesIO(buffer.getvalue()))


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_encodes_decodes_saves_and_loads(tmp_path, kind, learned):
    inner = trained(tmp_path, kind) if learned else tokenizer(kind)
    processor, content = MidiProcessor(inner), song(5)
    theirs = inner.encode(Score.from_midi(content))
    ids = processor(content)["input_ids"]
    assert ids == [inner["BOS_None"], *theirs.ids, inner["EOS_None"]]
    assert (processor.vocab_size, processor.pad_token_id) == (len(inner), inner.pad_token_id)
    expected = pretty_midi.PrettyMIDI(io.BytesIO(inner.decode(theirs).dumps_midi()))
    np.testing.assert_allclose(played(processor.decode(ids)), played(expected), rtol=0, atol=1e-6)
    assert len(played(expected)) == Score.from_midi(content).note_num()

    processor.save_pretrained(tmp_path / "saved")
    for again in (MidiProcessor.from_pretrained(tmp_path / "saved"), pickle.loads(pickle.dumps(processor))):
        assert again(content)["input_ids"] == ids
        assert again.fingerprint() == processor.fingerprint()
        assert (again._codec.fast is not None) == (kind == "REMI")


def test_every_form_of_input_gives_the_same_ids(tmp_path):
    processor, path = MidiProcessor(), tmp_path / "a.mid"
    path.write_bytes(song())
    named = pretty_midi.PrettyMIDI(str(path))
    named.instruments[0].name = "ピアノ"
    forms = [path, str(path), song(), bytearray(song()), named, Score(path), Score(path, "second")]
    assert processor(forms)["input_ids"] == [processor(path)["input_ids"]] * len(forms)


def test_tensors_are_padded():
    processor = MidiProcessor()
    short = processor(song(bars=2))["input_ids"]
    batch = processor([song(bars=2), song(bars=4)], return_tensors="pt")
    assert batch["input_ids"][0][batch["attention_mask"][0] == 1].tolist() == short
    assert played(processor.batch_decode(batch["input_ids"])[0]) == played(processor.decode(short))
    assert processor(song(bars=2), return_tensors="pt")["input_ids"].shape == (1, len(short))
    with pytest.raises(CorpusError, match="batch_decode"):
        processor.decode(batch["input_ids"])


def test_bad_input_is_named(tmp_path):
    (tmp_path / "bad.mid").write_bytes(song()[:90])
    for given, message in [(tmp_path / "bad.mid", "bad.mid: broken"), ("no.mid", "no.mid: missing"), (3, "not MIDI")]:
        with pytest.raises(CorpusError, match=message):
            MidiProcessor()(given)


@pytest.mark.filterwarnings("ignore:Key signatures are not supported")
@pytest.mark.parametrize("settings", [{}, EVERYTHING], ids=["usual", "everything"])
@pytest.mark.parametrize("kind", KINDS)
def test_any_ids_decode_to_a_file_that_opens(kind, settings):
    processor, random = MidiProcessor(tokenizer(kind, **settings)), np.random.default_rng(0)
    whole = np.array(processor(song(bars=4))["input_ids"])
    for _ in range(15):
        noise = random.integers(3, processor.vocab_size + 20, len(whole))
        damaged = np.where(random.random(len(whole)) < 0.05, noise, whole)[random.integers(9) : -random.integers(1, 9)]
        assert played(reopened(processor.decode(torch.tensor(damaged))))
        assert all(start <= end for _, _, start, end, *_ in played(reopened(processor.decode(noise))))
    assert played(reopened(processor.decode([]))) == played(processor.decode([1, 2, 0, -100])) == []
    assert played(processor.decode([*whole, *whole])) == played(processor.decode(whole))


def test_a_note_with_no_velocity_is_passed_over():
    inner = tokenizer("MIDILike", use_pitch_bends=True)
    tokens = "NoteOn_60 PitchBend_-8192 NoteOn_62 Program_5 NoteOn_64 Velocity_79 TimeShift_1.0.8"
    ids = [inner[token] for token in f"Program_5 {tokens} NoteOff_60 NoteOff_62 NoteOff_64".split()]
    assert [note[-2:] for note in played(MidiProcessor(inner).decode(ids))] == [(64, 79)]


@pytest.mark.slow
def test_a_long_silence_decodes_to_a_file_that_opens():
    processor = MidiProcessor()
    ids = processor(song(bars=1))["input_ids"]
    midi = reopened(processor.decode([processor.tokenizer["Bar_None"]] * 6000 + ids[1:]))
    assert len(played(midi)) == Score.from_midi(song(bars=1)).note_num()


def test_tokenizers_that_would_lose_tracks_are_refused():
    with pytest.raises(CorpusError, match="several ids a step"):
        MidiProcessor(tokenizer("CPWord"))
    with pytest.raises(CorpusError, match="midi_to_tokens"):
        MidiProcessor("REMI")
    with pytest.warns(UserWarning, match="program 33: not among the tokenizer's programs"):
        MidiProcessor(tokenizer(programs=[-1, 0]))(song())


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_tokenizer_without_programs_gives_a_sequence_for_each_track(tmp_path, kind, learned):
    inner = trained(tmp_path, kind, use_programs=False) if learned else getattr(miditok, kind)()
    processor, score = MidiProcessor(inner), Score.from_midi(song(5))
    sequences = processor(score)["input_ids"]
    assert [ids[1:-1] for ids in sequences] == [each.ids for each in inner.encode(score)]
    for ids, track in zip(sequences, score.tracks, strict=True):
        (part,) = processor.decode(ids).instruments
        assert (part.is_drum, [note.pitch for note in part.notes]) == (track.is_drum, [n.pitch for n in track.notes])
    assert processor(smf(notes()))["input_ids"][1:-1] == inner.encode(Score.from_midi(smf(notes())))[0].ids
    processor.save_pretrained(tmp_path / "saved")
    assert MidiProcessor.from_pretrained(tmp_path / "saved")(score)["input_ids"] == sequences


def test_a_stream_for_each_track_keeps_its_program():
    processor = MidiProcessor(tokenizer(one_token_stream_for_programs=False))
    parts = [midi.instruments[0] for midi in processor.batch_decode(processor(song())["input_ids"])]
    assert [-1 if part.is_drum else part.program for part in parts] == [0, 33, -1]


def test_a_vocabulary_without_bos_and_eos_gets_them():
    inner = tokenizer(special_tokens=["PAD"])
    processor = MidiProcessor(inner)
    ids = processor(song())["input_ids"]
    assert (ids[0], ids[-1], processor.vocab_size) == (len(inner), len(inner) + 1, len(inner) + 2)
    assert len(played(processor.decode(ids))) == Score.from_midi(song()).note_num()


def test_training_the_tokenizer_in_place_is_noticed(tmp_path):
    MidiProcessor().save_pretrained(tmp_path)
    processor = MidiProcessor.from_pretrained(tmp_path)
    before, notes = processor.fingerprint(), played(processor.decode(processor(song())["input_ids"]))
    (tmp_path / "a.mid").write_bytes(song())
    processor.tokenizer.train(700, files_paths=[tmp_path / "a.mid"])
    assert processor.fingerprint() != before
    assert processor(song())["input_ids"][1:-1] == processor.tokenizer.encode(tmp_path / "a.mid").ids
    assert played(processor.decode(processor(song())["input_ids"])) == notes


def test_added_tokens_and_miditoks_own_folder_load(tmp_path):
    inner = tokenizer()
    inner.save_pretrained(tmp_path / "stock")
    assert MidiProcessor.from_pretrained(tmp_path / "stock").stamp() == MidiProcessor(inner).stamp()
    inner.add_to_vocab("Genre_Jazz")
    inner.add_to_vocab("Sep_None", special_token=True)
    MidiProcessor(inner).save_pretrained(tmp_path / "ours")
    assert MidiProcessor.from_pretrained(tmp_path / "ours").tokenizer.vocab == inner.vocab


def test_a_home_made_tokenizer(tmp_path):
    inner, path = PitchTokenizer(), tmp_path / "a.mid"
    path.write_bytes(song())
    processor = MidiProcessor(inner)
    assert processor(path)["input_ids"] == inner.midi_to_tokens(pretty_midi.PrettyMIDI(str(path)))
    assert (processor.vocab_size, processor.pad_token_id, processor.eos_token_id) == (1000, 0, 2)
    assert processor.fingerprint() != MidiProcessor(PitchTokenizer(offset=4)).fingerprint()
    with pytest.raises(CorpusError, match="tokens_to_midi"):
        processor.decode([1])
    processor.save_pretrained(tmp_path)
    with pytest.raises(CorpusError, match="PitchTokenizer.*tokenizer="):
        MidiProcessor.from_pretrained(tmp_path)
    assert MidiProcessor.from_pretrained(tmp_path, tokenizer=inner).fingerprint() == processor.fingerprint()


def test_a_home_made_tokenizer_gets_the_tempo_of_every_track():
    ids = MidiProcessor(PitchTokenizer())(smf(b"", tempo(1_000_000) + notes(3)))["input_ids"]
    assert ids[2:-1:2] == [200, 210, 220]
