"""The statistics against real batches, and each warning beside rows that must not get it. All data is synthetic."""

import shutil

import datasets
import numpy as np
import pytest
import soundfile
import torch
from transformers.trainer_pt_utils import LengthGroupedSampler

import polycorpus
from polycorpus import (
    DataCollatorForCSM,
    DataCollatorForDNA,
    DataCollatorForLatents,
    DataCollatorForMidi,
    DataCollatorForMusic,
    DataCollatorForVisionChat,
    DNAProcessor,
    MidiProcessor,
    MusicProcessor,
    VisionChatProcessor,
    show,
)
from polycorpus.registry import KINDS
from polycorpus.rows.dna import reverse_complement
from support import dna, midi, music, speech, vision
from support.preview import Page, codes, collator_for, processor_for, styled, text_of, write_corpus

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


@pytest.mark.parametrize("options", [{}, {"pad_to_multiple_of": 64}, {"padding": "max_length"}])
def test_the_shares_are_those_of_real_epochs(options):
    lengths, processor = np.random.default_rng(0).integers(10, 300, 400).tolist(), DNAProcessor()
    rows = [{"seq": "A" * length, "input_ids": [3] * length, "id": ""} for length in lengths]
    collator = DataCollatorForDNA(processor, "clm", max_length=256, **options)
    preview = show(rows, collator, batch_size=4)
    figures = preview.summary["splits"]["rows"]

    def masks(sampler):
        loader = torch.utils.data.DataLoader(rows, 4, sampler=sampler, collate_fn=collator)
        return torch.cat([batch["attention_mask"].flatten() for _ in range(3) for batch in loader]).double()

    torch.manual_seed(1)
    plain, grouped = masks(torch.utils.data.RandomSampler(rows)), masks(LengthGroupedSampler(4, lengths=lengths))
    assert figures["truncated"] == pytest.approx(1 - plain.sum().item() / 3 / sum(lengths))
    assert figures["padding"]["plain"] == pytest.approx(1 - plain.mean().item(), abs=0.01)
    assert figures["padding"]["length_grouped"] == pytest.approx(1 - grouped.mean().item(), abs=0.01)
    packs = polycorpus.pack([{"input_ids": [], "length": min(length, 256)} for length in lengths], 256)
    rooms = sorted(256 - each["length"] for each in packs)
    assert figures["padding"]["packed"] == pytest.approx(sum(rooms[:-1]) / (256 * len(packs) - rooms[-1]))

    page = Page(preview.html)
    shown = [text_of(next(meter.iter("b"))) for meter in styled(page.root, "meter")]
    assert shown == [f"{share:.1%}" for share in figures["padding"].values()]
    bars = [bar.get("title").split() for bar in styled(page.root, "histogram")[0].iter("i")]
    counted = [sum(int(low) <= length <= int(high[:-1]) for length in lengths) for low, _, high, _, _ in bars]
    assert [int(bar[3]) for bar in bars] == counted and sum(counted) == 400


def test_lengths_cover_the_rows_that_were_not_checked(load, tmp_path):
    processor = speech.toy_processor()
    data = load("speech", speech.write_corpus(tmp_path, 10), processor=processor)["train"].select([4, 0, 3, 1])
    figures = show(data, DataCollatorForCSM(processor, 22), max_rows=1).summary["splits"]["train"]
    lengths = np.array(data["length"])
    assert (figures["checked"], figures["measured"], figures["length"]["max"]) == (1, 4, lengths.max())
    assert 0 < figures["truncated"] == pytest.approx(1 - lengths.clip(max=22).sum() / lengths.sum())


def test_cropping_to_the_shortest_trades_padding_for_truncation():
    rows = [music.latent_sample(0, 10), music.latent_sample(1, 30)]
    whole, cropped = (show(rows, DataCollatorForLatents(crop)).summary["splits"]["rows"] for crop in (None, "shortest"))
    assert (whole["truncated"], whole["padding"]["plain"]) == (0, pytest.approx(1 / 3))
    assert (cropped["truncated"], cropped["padding"]["plain"]) == (0.5, 0)


@pytest.mark.slow
@pytest.mark.parametrize("processed", [False, True])
def test_faults_in_speech(processed, load, tmp_path):
    fine = speech.noise(0, 1)
    clips = {"fine": fine, "quiet": fine / 50, "silent": fine * 0 + 0.1, "clipped": (fine * 4).clip(-1, 1)}
    for name, samples in clips.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, speech.RATE)
    speech.write_clip(tmp_path / "long.wav", 1, 9)
    opening = speech.message(1, "So?", "long.wav")
    records = [{"id": name, "messages": [opening, speech.message(0, "Hi.", f"{name}.wav")]} for name in clips]
    records += [
        {"id": "rushed", "messages": [opening, speech.message(0, "word " * 14, "fine.wav")]},
        {
            "id": "wordy",
            "messages": [speech.message(1, "word " * 99, False), speech.message(0, "word " * 20, "long.wav")],
        },
        {"id": "masked", "messages": [opening], "training_mask": [0]},
    ]
    speech.write_jsonl(tmp_path / "calls.jsonl", records)
    processor = speech.toy_processor()
    data = load("speech", tmp_path, processor=processor if processed else None)
    preview = show(data, DataCollatorForCSM(processor))
    expected = {
        "no_labels": "masked",
        "silent_audio": "silent",
        "clipped_audio": "clipped",
        "long_transcript": "rushed",
    }
    assert codes(preview) == {code: [name] for code, name in expected.items()}
    for warning, name in zip(styled(Page(preview.html).root, "warning"), expected.values(), strict=True):
        assert f"{name} in train" in text_of(warning)


@pytest.mark.slow
def test_faults_in_songs(load, tmp_path):
    fine = music.noise(0, 1)
    songs = {"fine": fine, "silent": fine * 0, "clipped": (fine * 4).clip(-1, 1), "long": music.noise(1, 3)}
    for name, samples in songs.items():
        soundfile.write(tmp_path / f"{name}.wav", samples.T, music.RATE)
    music.write_dataset(tmp_path, [{"audio_path": f"{name}.wav", "caption": name} for name in songs])
    processor = MusicProcessor(16000, max_duration=2, min_duration=1.5)
    found = codes(show(load("music", tmp_path, processor=processor), DataCollatorForMusic(processor)))
    assert found == {"silent_audio": ["silent.wav"], "clipped_audio": ["clipped.wav"], "cut_songs": ["long.wav"]}


def test_answers_that_never_end_and_images_that_leave_no_room():
    stock = vision.stock_processor("llava")
    stock.chat_template = stock.chat_template.replace("eos_token", "' '")  # as LLaVA-1.5's
    ending, endless = VisionChatProcessor.wrap(stock), VisionChatProcessor.wrap(stock, append_eos=False)
    rows = [
        {"id": "short", **vision.record(vision.picture())},
        {"id": "long", **vision.record(vision.picture(), answer="Noise. " * 50)},
        {"id": "crowded", **vision.record([vision.picture()] * 40, "<image>" * 40)},
    ]
    assert codes(show(rows, DataCollatorForVisionChat(ending))) == {}
    assert codes(show(rows, DataCollatorForVisionChat(ending, 80))) == {
        "refused": ["crowded"],
        "no_end_token": ["long"],
    }
    assert len(codes(show(rows, DataCollatorForVisionChat(endless)))["no_end_token"]) == 3
    assert "no room for an answer" in show(rows[2:], DataCollatorForVisionChat(ending, 80)).html


def test_midi_lacks_its_end_only_if_no_crop_reaches_it(load, tmp_path):
    midi.write(tmp_path, {"tune.mid": midi.song()})
    processor = MidiProcessor()
    assert codes(show(load("midi", tmp_path, processor=processor), DataCollatorForMidi(processor, 128))) == {}
    assert codes(show(load("midi", tmp_path, processor=processor, window=128), DataCollatorForMidi(processor))) == {}
    plain, short = load("midi", tmp_path), DataCollatorForMidi(processor, 16)
    assert processor.eos_token_id in short(short.prepare(plain["train"][0]) * 2000)["labels"]
    assert codes(show(plain, short)) == {}
    cut = [{"id": "cut", "input_ids": processor(midi.song())["input_ids"][:-1]}]
    assert codes(show(cut, DataCollatorForMidi(processor, 128))) == {"no_end_token": ["cut"]}


def test_a_mask_that_misses_by_chance_is_no_fault():
    rows = [*({"id": str(n), "seq": dna.random_bases(8, n)} for n in range(50)), {"id": "gap", "seq": "N" * 99}]
    found = codes(show([*rows, {"id": "bad", "seq": "AC?T"}], DataCollatorForDNA(DNAProcessor())))
    assert found == {"refused": ["bad"], "no_labels": ["gap"]}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_duplicates_across_splits_are_found_by_content(kind, load, tmp_path):
    options, processor = write_corpus(kind, tmp_path / "corpus"), processor_for(kind)
    collator = collator_for(kind, processor)
    for given in {processor, None}:
        rows = load(kind, tmp_path / "corpus", processor=given, **options)["train"]
        assert codes(show({"train": rows.select([0, 1, 1]), "test": rows.select([2, 3])}, collator)) == {}
        test = rows.select([3, 1]).remove_columns("id").add_column("id", ["own", "copy"])
        preview = show({"test": test, "train": rows.select([1, 0, 2])}, collator, max_rows=1)
        assert codes(preview) == {"duplicates": ["copy"]}
        assert f"copy in test: the same as {rows[1]['id']} in train" in text_of(Page(preview.html).root)
        assert ("near_duplicates" in preview.html) == (kind in ("vision", "midi", "dna", "regions"))


def test_a_renamed_clip_is_a_duplicate(load, tmp_path):
    speech.write_corpus(tmp_path / "train", 3)
    (tmp_path / "test").mkdir()
    shutil.copy(tmp_path / "train/clip1.wav", tmp_path / "test/other.wav")
    (tmp_path / "test/other.txt").write_text("Another text.")
    speech.write_clip(tmp_path / "test/own.wav", 9, 1).with_suffix(".txt").write_text("words 1")
    shutil.copy(tmp_path / "train/clip1.wav", tmp_path / "train/clip2.wav")
    processor = speech.toy_processor()
    for options in ({}, {"processor": processor}, {"processor": processor, "streaming": True}):
        preview = show(load("speech", tmp_path, check_leaks=False, **options), DataCollatorForCSM(processor))
        assert "test/other" in str(preview.summary["warnings"]) and "test/own" not in str(preview.summary["warnings"])
        assert list(codes(preview)) == ["duplicates"]


def test_one_dataset_is_split_by_its_column_and_strands_are_alike():
    bases = dna.soft_masked_bases(99)
    columns = {
        "id": ["a", "b"],
        "split": ["train", "test"],
        "seq": [bases, reverse_complement(bases.encode()).decode()],
    }
    assert codes(show(datasets.Dataset.from_dict(columns), DataCollatorForDNA(DNAProcessor()))) == {"duplicates": ["b"]}


@pytest.mark.slow
def test_real_recordings_get_no_false_alarm(real_data, load):
    processor = speech.toy_processor()
    for folder in ("ljspeech", "fsdd", "librispeech"):
        assert codes(show(load("speech", real_data / "speech" / folder), DataCollatorForCSM(processor))) == {}
