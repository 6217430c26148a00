"""Each view holds what the collator's batch holds. All data is synthetic, and all weights are random."""

from dataclasses import dataclass

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from transformers import CLIPImageProcessor

import polycorpus
from polycorpus import (
    DataCollatorForCSM,
    DataCollatorForDNA,
    DataCollatorForLatents,
    DataCollatorForMidi,
    DataCollatorForMusic,
    DataCollatorForVariants,
    DataCollatorForVisionChat,
    DNAProcessor,
    MidiProcessor,
    MusicProcessor,
    VisionChatProcessor,
    show,
)
from polycorpus.rows.dna import reverse_complement
from polycorpus.scripts.demos.asr import save_tiny_whisper
from polycorpus.scripts.demos.tokenizer import byte_tokenizer
from support import dna, midi, music, speech, vision
from support.preview import Page, audio_of, pixels_of, styled, text_of

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


def drawn(dataset, collator_class, *arguments, **options):
    """The cards of the page, and the largest batch that the collator made for it."""
    batches = []

    @dataclass(eq=False)
    class Recording(collator_class):
        def __call__(self, rows):
            batches.append((len(rows), len(batches), super().__call__(rows)))
            return batches[-1][2]

    return Page(show(dataset, Recording(*arguments, **options)).html).cards, max(batches)[2]


def test_the_grid_has_the_batchs_labels_and_amortized_frames(load, tmp_path):
    processor = speech.toy_processor()
    data = load("speech", speech.write_corpus(tmp_path), processor=processor)
    cards, batch = drawn(data, DataCollatorForCSM, processor, amortization_ratio=4)
    for card, labels, mask in zip(cards, batch["labels"], batch["attention_mask"], strict=True):
        (grid,) = pixels_of(styled(card, "grid")[0])
        is_green = grid[7:, :, 1] > grid[7:, :, 2] + 10
        assert np.array_equal(is_green, (labels[:, :32] != -100).T) and 0 < is_green[1].sum() < is_green[0].sum()
        padding = int((~mask.any(dim=1)).sum())
        assert text_of(*styled(card, "padding")) == (f"padding × {padding}" if padding else "")
        frames = int(mask[:, 0].sum()) - 1
        assert text_of(*styled(card, "trained")) == f"audio × {frames}end"
        assert audio_of(card).duration == pytest.approx(frames * speech.HOP / speech.RATE, abs=0.03)


@pytest.mark.parametrize("packed", [False, True])
def test_a_packed_row_is_drawn_as_its_sequences(packed, load, tmp_path):
    processor = speech.toy_processor()
    data = load("speech", speech.write_corpus(tmp_path), processor=processor)["train"]
    rows = polycorpus.pack(data, 64) if packed else data
    cards, batch = drawn(rows, DataCollatorForCSM, processor, padding_free=True, pad_to_multiple_of=64)
    assert sorted(text_of(*styled(card, "context")) for card in cards) == [f"<s>[0]words {n}</s>" for n in range(6)]
    padding = batch["input_ids"].shape[1] - sum(data["length"])
    assert [text_of(*styled(card, "padding")) for card in cards] == [""] * 5 + [f"padding × {padding}"]
    statistics = show(rows, DataCollatorForCSM(processor)).summary["splits"]
    assert [(split["rows"], split["length"]["max"]) for split in statistics.values()] == [(6, max(data["length"]))]


def test_a_long_clip_plays_its_start_and_a_codec_that_cannot_decode_plays_the_file(monkeypatch):
    row = {"audio": {"array": speech.noise(0, 20), "sampling_rate": speech.RATE}, "text": "Hello", "duration": 20}
    (card,) = Page(show([row], DataCollatorForCSM(speech.toy_processor())).html).cards
    assert "decoded, the first 15.0 s of 20.0 s" in text_of(card)
    monkeypatch.delattr(speech.ToyCodec, "decode")
    (card,) = Page(show([row], DataCollatorForCSM(speech.toy_processor())).html).cards
    assert "from its file" in text_of(card) and audio_of(card).duration == pytest.approx(15, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"stacked": True}, {"padding_free": True}])
def test_the_image_is_the_crop_and_only_the_answer_is_trained(options):
    crop = CLIPImageProcessor(size={"shortest_edge": 30}, crop_size={"height": 30, "width": 30})
    processor = VisionChatProcessor(crop, byte_tokenizer(template="$A"))
    pictures = {"zero": vision.picture(0, (50, 30)), "none": None, "two": vision.picture(2, (50, 30))}
    rows = [{"id": name, **vision.record(picture, "What?", f"It is {name} ☂")} for name, picture in pictures.items()]
    cards, _ = drawn(rows, DataCollatorForVisionChat, processor, **options)
    for card in cards:
        name = text_of(next(card.iter("h3")))
        assert text_of(*styled(card, "trained")) == f" It is {name} ☂</s>"
        assert text_of(*styled(card, "context")).endswith("Human: What?\nAssistant:")
        shown = [each for figure in styled(card, "photos") for each in pixels_of(figure)]
        assert np.array_equal(shown, [np.asarray(pictures[name])[:, 10:40]] if pictures[name] else [])


def test_tiles_are_drawn_without_their_padding_and_image_tokens_are_counted():
    processor = VisionChatProcessor.wrap(vision.stock_processor("idefics3"))
    sizes = {"square": (64, 64), "wide": (64, 30)}
    rows = [{"id": name, **vision.record(Image.new("RGB", size, (200, 30, 90)))} for name, size in sizes.items()]
    cards, batch = drawn(rows, DataCollatorForVisionChat, processor)
    assert batch["pixel_values"].shape[1] == 5
    for card in cards:
        tiles = pixels_of(styled(card, "tiles")[0])
        assert (
            len(tiles) == {"square": 5, "wide": 3}[text_of(next(card.iter("h3")))] == text_of(card).count("<image> × 4")
        )
        assert np.abs(np.array(tiles) - (200, 30, 90)).max() <= 1


@pytest.mark.parametrize("learned", [False, True])
def test_the_piano_roll_has_the_notes_of_the_crop(learned, tmp_path):
    processor = MidiProcessor(midi.trained(tmp_path) if learned else None)
    rows = [{"midi": midi.song(seed)} for seed in range(3)]
    cards, batch = drawn(rows, DataCollatorForMidi, processor, 60, transpose=5)
    for card, ids, mask in zip(cards, batch["input_ids"], batch["attention_mask"], strict=True):
        pitches = [note.pitch for track in processor.decode(ids).instruments for note in track.notes]
        heights = [float(note.get("y")) for note in styled(card, "note")]
        assert 3 < len(heights) == len(pitches) < 100
        assert np.corrcoef(sorted(heights, reverse=True), sorted(pitches))[0, 1] < -0.9999
        assert len(styled(card, "trained")) == mask.sum() and "Pitch_" in text_of(card)


def test_a_tokenizer_that_cannot_decode_still_shows_its_ids():
    (card,), batch = drawn([{"midi": midi.song(bars=1)}], DataCollatorForMidi, MidiProcessor(midi.PitchTokenizer()))
    assert "tokens_to_midi" in text_of(card)
    assert [text_of(each) for each in styled(card, "trained")][1:-1] == list(
        map(str, batch["input_ids"][0, 1:-1].tolist())
    )


def marks(card, name):
    return [name in piece.get("class").split() for piece in styled(card, "bases")[0] for _ in text_of(piece)]


def test_dna_has_the_batchs_masks_and_repeats():
    rows = [{"seq": dna.soft_masked_bases(400, seed)} for seed in range(3)]
    cards, batch = drawn(rows, DataCollatorForDNA, DNAProcessor())
    for card, ids, labels, repeats in zip(cards, *map(batch.get, ("input_ids", "labels", "soft_masked")), strict=True):
        assert marks(card, "masked") == (ids == 1).tolist() and marks(card, "trained") == (labels != -100).tolist()
        assert marks(card, "swapped") == ((labels != -100) & (ids != 1) & (ids != labels)).tolist()
        assert marks(card, "repeat") == repeats.tolist() and repeats.any()
        assert text_of(*styled(card, "bases")).upper() == DNAProcessor().decode(torch.where(ids == 1, labels, ids))


@pytest.mark.parametrize("name", ["kmer", "bpe", "single"])
def test_dna_reads_as_bases_with_any_tokenizer(name, tmp_path):
    bases, processor = dna.soft_masked_bases(120), DNAProcessor(dna.tokenizer_named(name, tmp_path))
    (card,), _ = drawn([{"seq": bases}], DataCollatorForDNA, processor, "dlm", reverse_complement=False)
    pieces = [piece for piece in styled(card, "bases")[0] if "special" not in piece.get("class")]
    assert text_of(*pieces).upper() == bases.upper()


@pytest.mark.parametrize("objective", ["mlm", "clm"])
def test_a_variant_is_marked_on_both_strands(objective):
    bases = dna.soft_masked_bases(200, 3)
    _, ref, alt = dna.snv(bases, 101)
    row = {"seq": bases, "ref": ref, "alt": alt, "chrom": "chr1", "pos": 7}
    cards, _ = drawn([row], DataCollatorForVariants, DNAProcessor(), objective, both_strands=True)
    other = bases[:100] + (alt.lower() if bases[100].islower() else alt) + bases[101:]
    windows = [bases, other] if objective == "clm" else [bases]
    flipped = [reverse_complement(window.encode()).decode() for window in windows]
    assert [text_of(*styled(card, "bases")) for card in cards] == [*windows, *flipped]
    assert [marks(card, "site").index(True) for card in cards] == [100] * len(windows) + [99] * len(windows)
    assert f"chr1:7 {ref}>{alt}, reverse strand" in text_of(cards[-1])


def test_the_spectrogram_and_the_player_are_of_the_crop(tmp_path):
    times = np.arange(48000) / 48000
    soundfile.write(tmp_path / "song.wav", np.sin(2 * np.pi * np.concatenate([440 * times, 5000 * times])) / 2, 48000)
    row = {"audio": str(tmp_path / "song.wav"), "caption": "two tones", "lyrics": "la\nlee", "bpm": 90, "split": "test"}
    (card,), _ = drawn([row], DataCollatorForMusic, MusicProcessor(), crop_seconds=1)
    (picture,) = pixels_of(styled(card, "heat")[0])
    bands = picture.sum(axis=2)[::-1, 50:-50].argmax(axis=0)
    assert np.allclose(40 * 600 ** ((bands + 0.5) / 160), 440, rtol=0.1)
    sound = audio_of(card)
    assert np.abs(np.fft.rfft(sound.samples[0])).argmax() / sound.duration == pytest.approx(440, abs=2)
    assert [text_of(each) for each in card.iter("dd")][:2] == ["two tones", "la\nlee"] and "90 bpm" in text_of(card)


def test_latents_show_their_padding():
    rows = [{"id": str(frames), **music.latent_sample(frames, frames)} for frames in (10, 40)]
    cards, _ = drawn(rows, DataCollatorForLatents)
    titles = sorted(text_of(*styled(card, "title")).split() for card in cards)
    assert titles == [["10", "10", "trained", "·", "30", "padding"], ["40", "40", "trained"]]


def test_a_recognisers_labels_are_counted_as_tokens_and_not_as_seconds(tmp_path):
    save_tiny_whisper(tmp_path, seconds=1)
    processor = polycorpus.ASRProcessor.from_pretrained(tmp_path, language="en")
    rows = [{"id": "a", "text": "Hello", "audio": {"array": speech.noise(0, 0.5), "sampling_rate": speech.RATE}}]
    (card,), batch = drawn(rows, polycorpus.DataCollatorForASR, processor)
    assert f"{batch['labels'].numel()} trained" in text_of(card)
