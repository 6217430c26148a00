"""`ASRProcessor`, on synthetic audio, with the stock processors as the oracle."""

import io
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from transformers import AutoProcessor, WhisperFeatureExtractor, WhisperForConditionalGeneration

import polycorpus
from polycorpus import ASRProcessor, BadRecord, CorpusWarning, DataCollatorForASR
from polycorpus.errors import OptionError
from polycorpus.processors.speech.asr.features import log_mel
from polycorpus.scripts.demos.asr import save_tiny_whisper, tiny_whisper_processor
from polycorpus.scripts.demos.tokenizer import byte_tokenizer
from support.speech import message, noise, srt, texts, write_clip, write_corpus, write_files, write_jsonl
from support.speech_recognition import RATE, ctc_processor, talk


@pytest.fixture(scope="module")
def stock():
    return tiny_whisper_processor()


def spelled(processor, row):
    return "".join(processor.tokenizer.convert_ids_to_tokens(list(map(int, row["labels"])))).replace("Ġ", " ")


def heard(row):
    return soundfile.read(io.BytesIO(row["waveform"]["bytes"]), dtype="float32")[0]


@pytest.mark.parametrize("mels", [80, 128])
def test_log_mel_equals_the_stock_extractors(mels):
    extractor = WhisperFeatureExtractor(feature_size=mels, chunk_length=2)
    lengths = [1, 159, 160, 401, 7777, 31_599, 31_600, 31_801, 31_999, 32_000]
    clips = [noise(count, count / RATE, RATE) for count in lengths] + [np.zeros(900, np.float32)]
    clips.append(noise(0, 1, RATE) / 1e5)
    expected = extractor(clips, sampling_rate=RATE, return_tensors="pt")["input_features"]
    torch.testing.assert_close(log_mel(extractor, clips), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("task", ["transcribe", "translate"])
def test_labels_are_the_stock_ones_after_the_start_token(task):
    stock = tiny_whisper_processor()
    (row,) = ASRProcessor.wrap(stock, language="German", task=task).encode_row(talk(("Grüß dich.", 1)))
    stock.tokenizer.set_prefix_tokens(language="de", task=task)
    assert row["labels"].tolist() == stock.tokenizer(" Grüß dich.")["input_ids"][1:]
    assert ASRProcessor.wrap(stock).encode_row(talk(("Grüß dich.", 1)))[0]["labels"].tolist() == row["labels"].tolist()


def test_segments_keep_their_times_in_windows_of_30_seconds(stock):
    processor = ASRProcessor.wrap(stock, language="en", timestamps=True)
    plain = talk(("a", 2), ("b", 10.5), ("c", 5), ("d", 1), ("e", 1), starts=[100.0, 103.0, 125.0, 130.0, 130.5])
    rows = processor.encode_row(plain)
    assert [spelled(processor, row).removeprefix("<|en|><|transcribe|>") for row in rows] == [
        "<|0.00|> a<|2.00|><|3.00|> b<|13.50|><|25.00|> c<|30.00|><|endoftext|>",
        "<|0.00|> d<|1.00|><|endoftext|>",
        "<|0.00|> e<|1.00|><|endoftext|>",  # it overlaps the one before
    ]
    a, b, c = plain["audios"][:3]
    assert np.array_equal(heard(rows[0]), np.concatenate([a, np.zeros(RATE), b, np.zeros(23 * RATE // 2), c]))


@pytest.mark.parametrize("seed", range(6))
def test_every_word_is_in_one_window_that_fits(stock, seed):
    random = np.random.default_rng(seed)
    processor = ASRProcessor.wrap(stock, language="en", timestamps=bool(seed % 2))
    turns = [(f"{number}" + "x" * random.integers(200), random.uniform(0.1, 12)) for number in range(12)]
    plain = talk(*turns)
    rows = processor.encode_row(plain)
    assert " ".join(processor.decode(row["labels"]) for row in rows) == " ".join(text for text, _ in turns)
    assert np.array_equal(np.concatenate([heard(row) for row in rows]), np.concatenate(plain["audios"]))
    assert len(rows) < 12 and all(len(row["labels"]) <= 448 and row["length"] <= 30 * RATE for row in rows)


def test_the_limit_of_labels_is_exact(stock):
    processor = ASRProcessor.wrap(stock, language="en")
    assert len(processor.encode_row(talk(("x" * 443, 1)))[0]["labels"]) == 448
    with pytest.raises(BadRecord, match="transcript too long for the model"):
        processor.encode_row(talk(("x" * 444, 1)))


@pytest.mark.parametrize(
    ("named", "code"), [("de", "de"), ("sv-SE", "sv"), ("pt_BR", "pt"), ("French", "fr"), (None, "es")]
)
def test_a_rows_own_language_wins(stock, named, code):
    processor = ASRProcessor.wrap(stock, language="es")
    assert spelled(processor, processor.encode_row(talk(("a", 1), language=named))[0]).startswith(f"<|{code}|>")


def test_a_language_is_never_guessed_in_silence(stock):
    processor = ASRProcessor.wrap(stock)
    for text in ("hello", "I met her at the café in Los Angeles, and it rained."):
        with pytest.warns(CorpusWarning, match="taken for English"):
            assert spelled(processor, processor.encode_row(talk((text, 1)))[0]).startswith("<|en|>")
    for text in ("selamat pagi", "Ik weet het niet", "habari yako", "schön", "iPhone 很好", "ngiyabonga kakhulu " * 6):
        with pytest.raises(OptionError, match="--language"):
            processor.encode_row(talk((text, 1)))
    with pytest.raises(BadRecord, match="language unknown"):
        processor.encode_row(talk(("a", 1), language="Klingon"))
    with pytest.raises(OptionError, match="Klingon"):
        ASRProcessor.wrap(stock, language="Klingon")
    assert (
        processor.decode(processor.encode_row(talk(("你好", 1), ("世界", 1), language="zh"))[0]["labels"]) == "你好世界"
    )


def test_a_transcript_stays_text(stock):
    processor, text = ASRProcessor.wrap(stock, language="en"), "a <|endoftext|> <|1.00|> <|de|>"
    (row,) = processor.encode_row(talk((text, 1)))
    assert row["labels"][3:-1].max() < 256 and len(row["labels"]) == len(text) + 5


def test_sound_over_full_scale_is_turned_down(stock):
    samples = 4 * noise(0, 0.1, RATE)
    (row,) = ASRProcessor.wrap(stock, language="en").encode_row({"audio": samples, "text": "a", "speaker": "ann"})
    np.testing.assert_allclose(heard(row), samples / np.abs(samples).max(), atol=1e-4)


def test_a_build_keeps_compact_windows_and_reports_what_it_leaves_out(stock, load, tmp_path):
    clips = {"a": 1, "b": 1, "long": 31, "c": 0.5, "context": 1, "d": 1}
    turns = [message(0, name, write_clip(tmp_path / f"{name}.wav", 0, seconds).name) for name, seconds in clips.items()]
    write_jsonl(tmp_path / "talks.jsonl", [{"id": "t", "messages": turns, "training_mask": [1, 1, 1, 1, 0, 1]}])
    processor = ASRProcessor.wrap(stock, language="en")
    with pytest.warns(CorpusWarning):
        rows = load("speech", tmp_path, processor=processor)["train"]
    assert texts(rows) == [["a", "b"], ["c"], ["d"]] and list(rows["id"]) == ["t#0", "t#1", "t#2"]
    assert list(rows["duration"]) == [2, 0.5, 1] and rows.data.nbytes < 3.6 * 2 * RATE + 2000
    assert polycorpus.report(rows).reasons == {"clip longer than the model's window": 1, "context turn": 1}
    with pytest.warns(CorpusWarning, match="left out"):
        from_plain = DataCollatorForASR(processor)(list(load("speech", tmp_path)["train"]))
    torch.testing.assert_close(DataCollatorForASR(processor)(list(rows)), from_plain, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("letters", "text", "expected"),
    [
        ("DONTWAI'", "Don’t — wait, Ann!", "DON'T WAIT ANN"),
        ("abcé", "ABC-E\u0301", "abc é"),
        ("STRAE", "Straße", "STRASSE"),
        ("aA.", "aA.", "aA."),
    ],
)
def test_ctc_text_follows_the_vocabulary(tmp_path, letters, text, expected):
    processor = ASRProcessor.wrap(stock := ctc_processor(tmp_path, letters))
    (row,) = processor.encode_row(talk((text, 1)))
    assert row["labels"].tolist() == stock.tokenizer(expected)["input_ids"]
    assert processor.decode(row["labels"], labels=True) == expected


@pytest.mark.parametrize("text", ["room 101", "5 % more", "a|b", "<pad>", "naïve"])
def test_ctc_reports_what_it_cannot_spell(tmp_path, text):
    with pytest.raises(BadRecord, match="outside the vocabulary"):
        ASRProcessor.wrap(ctc_processor(tmp_path)).encode_row(talk((text, 1)))


def test_ctc_has_a_row_for_each_clip_and_decodes_frames(tmp_path):
    processor = ASRProcessor.wrap(stock := ctc_processor(tmp_path))
    assert [row["length"] for row in processor.encode_row(talk(("a", 1), ("b", 31)))] == [RATE, 31 * RATE]
    frames = [0, 5, 5, 0, 5, 4, 4, 6, 0]
    assert processor.decode(frames) == stock.decode(frames) == "AA B"


def test_workers_and_streams_give_the_same_batches(stock, load, tmp_path):
    processor, folder = ASRProcessor.wrap(stock, language="en"), write_corpus(tmp_path / "calls", 9)
    collator = pickle.loads(pickle.dumps(DataCollatorForASR(processor)))
    ways = [{}, {"num_proc": 2, "cache_dir": str(tmp_path / "cache")}, {"streaming": True}]
    first, *others = (collator(list(load("speech", folder, processor=processor, **way)["train"])) for way in ways)
    for other in others:
        torch.testing.assert_close(other, first, atol=0, rtol=0)


def test_subtitles_become_windows_with_their_times_and_language(stock, load, tmp_path):
    write_clip(tmp_path / "talk.wav", seconds=50)
    cues = [("02,000", "04,500", "Eins."), ("10,000", "12,000", "Zwei."), ("40,000", "41,000", "Drei.")]
    lines = (f"{number}\n00:00:{start} --> 00:00:{end}\n{text}\n" for number, (start, end, text) in enumerate(cues, 1))
    (tmp_path / "talk.de.srt").write_text("\n".join(lines))
    processor = ASRProcessor.wrap(stock, language="en", timestamps=True)
    assert [spelled(processor, row) for row in load("speech", tmp_path, processor=processor)["train"]] == [
        "<|de|><|transcribe|><|0.00|> Eins.<|2.50|><|8.00|> Zwei.<|10.00|><|endoftext|>",
        "<|de|><|transcribe|><|0.00|> Drei.<|1.00|><|endoftext|>",
    ]


def test_a_speakers_short_clips_can_share_a_window(stock, load, tmp_path):
    processor = ASRProcessor.wrap(stock, language="en")
    write_corpus(tmp_path, 3)
    (tmp_path / "metadata.csv").write_text("audio,text,speaker\nclip0.wav,a,ann\nclip1.wav,b,bob\nclip2.wav,c,ann\n")
    rows = load("speech", tmp_path, processor=processor, join_clips=30)["train"]
    assert sorted(processor.decode(row["labels"]) for row in rows) == ["a c", "b"]


def test_an_edited_transcript_is_refused_and_another_columns_edit_is_not(stock, load, tmp_path):
    write_clip(tmp_path / "a.wav")
    (tmp_path / "metadata.csv").write_text("audio,text,mos\na.wav,old,4\n")
    processor = ASRProcessor.wrap(stock, language="en")
    (row,) = load("speech", tmp_path, processor=processor, keep_columns=True)["train"]
    assert processor.decode(DataCollatorForASR(processor)([row | {"mos": 1}])["labels"]) == "old"
    with pytest.raises(polycorpus.CorpusError, match="before its `messages` changed"):
        DataCollatorForASR(processor)([row | {"messages": [message(0, "new")]}])


def test_a_message_that_is_marked_as_untrained_is_left_out(stock):
    plain = talk(("a", 1), ("b", 1))
    plain["messages"][0]["weight"] = 0
    processor = ASRProcessor.wrap(stock, language="en")
    assert [processor.decode(row["labels"]) for row in processor.encode_row(plain)] == ["b"]


def test_other_processors_and_impossible_arguments_are_refused(stock, tmp_path):
    listener = SimpleNamespace(feature_extractor=stock.feature_extractor, tokenizer=byte_tokenizer())
    for wrong in (stock.tokenizer, listener):
        with pytest.raises(OptionError, match="processor of Whisper or of a CTC model"):
            ASRProcessor.wrap(wrong)
    with pytest.raises(OptionError, match="are for Whisper"):
        ASRProcessor.wrap(ctc_processor(tmp_path), timestamps=True)
    with pytest.raises(OptionError, match="task must be"):
        ASRProcessor.wrap(stock, task="summarise")


def test_it_saves_beside_the_stock_processor(tmp_path):
    save_tiny_whisper(tmp_path / "model", seconds=1)
    model = WhisperForConditionalGeneration.from_pretrained(tmp_path / "model")
    processor = ASRProcessor.from_pretrained(tmp_path / "model", language="de", timestamps=True, frozen=model)
    processor.save_pretrained(tmp_path / "out")
    assert ASRProcessor.from_pretrained(tmp_path / "out").fingerprint() == processor.fingerprint()
    assert ASRProcessor.from_pretrained(tmp_path / "out", language="fr").fingerprint() != processor.fingerprint()
    assert AutoProcessor.from_pretrained(tmp_path / "out").feature_extractor.chunk_length == 1


SUBTITLES = {"de": "Guten Morgen.", "en": "Good morning.", "fr": "Bonjour."}


def subtitled(folder, tags):
    return write_files(folder, {"talk.wav": 2} | {f"talk.{tag}.srt": srt((0, 1, SUBTITLES[tag])) for tag in tags})


@pytest.mark.parametrize(
    ("tags", "of_processor", "of_builder"),
    [(["en"], "de", None), (["en"], None, "de"), (["de", "en"], None, None), (["de", "en", "fr"], "German", None)],
)
def test_a_translation_has_the_spoken_language_and_the_english_text(
    stock, load, tmp_path, tags, of_processor, of_builder
):
    processor = ASRProcessor.wrap(stock, language=of_processor, task="translate")
    (row,) = load("speech", subtitled(tmp_path, tags), processor=processor, language=of_builder)["train"]
    assert spelled(processor, row) == "<|de|><|translate|><|notimestamps|> Good morning.<|endoftext|>"


def test_the_language_of_a_translation_is_not_taken_for_the_spoken_one(stock):
    plain = talk(("Good morning.", 1), language="en")
    processor = ASRProcessor.wrap(stock, language="de", task="translate")
    assert spelled(processor, processor.encode_row(plain)[0]).startswith("<|de|><|translate|>")
    with pytest.raises(OptionError, match="must be told the language"):
        ASRProcessor.wrap(stock, task="translate").encode_row(plain)


def test_subtitles_are_read_only_in_the_language_that_the_task_needs(stock, load, tmp_path):
    processor = ASRProcessor.wrap(stock, language="German")
    assert texts(load("speech", subtitled(tmp_path / "a", SUBTITLES), processor=processor)["train"]) == [
        ["Guten Morgen."]
    ]
    with pytest.raises(polycorpus.CorpusError, match="subtitles in another language"):
        load("speech", subtitled(tmp_path / "b", ["en"]), processor=processor, language="de")
    with pytest.raises(polycorpus.CorpusError, match="no English subtitles"):
        load("speech", subtitled(tmp_path / "c", ["de"]), processor=ASRProcessor.wrap(stock, "de", "translate"))
