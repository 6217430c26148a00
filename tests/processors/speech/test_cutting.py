"""Long conversations are cut between turns on every path, and no speech loses its label."""

import numpy as np
import pytest

import polycorpus
from polycorpus import DataCollatorForCodecLM, DataCollatorForCSM
from support import codec_lms, speech
from support.speech import message, noise, srt, texts, write_files

FAMILIES = {
    "csm": (speech.toy_processor, DataCollatorForCSM, 1),
    "codec_lm": (codec_lms.toy_processor, DataCollatorForCodecLM, 3),
}
SAID = [f"Sentence {number}." for number in range(12)]


@pytest.fixture(params=FAMILIES)
def family(request):
    make, collator, labels_a_frame = FAMILIES[request.param]
    return make(), collator, labels_a_frame


@pytest.fixture
def recording(tmp_path):
    """Twelve turns of 400 frames."""
    cues = [(4 * number, 4 * number + 4, text) for number, text in enumerate(SAID)]
    return write_files(tmp_path / "talk", {"talk.wav": 48, "talk.srt": srt(*cues)})


def labels_in(batch):
    labels = batch["labels"]
    return int(((labels[..., 0] if labels.ndim == 3 else labels) != -100).sum())


def spoken(processor, batch):
    sequences = processor.batch_decode(batch["input_ids"], batch["attention_mask"])
    return [turn["text"] for turns in sequences for turn in turns if turn["audio"] is not None]


@pytest.mark.filterwarnings("error::polycorpus.CorpusWarning")
def test_every_path_labels_all_of_a_long_recording(family, load, recording):
    processor, collator, labels_a_frame = family
    plain = load("speech", recording)["train"]
    built = load("speech", recording, processor=processor)["train"]
    assert len(plain) == 1 < len(built) and max(built["length"]) <= 2048
    for rows in (
        load("speech", recording, processor=processor, streaming=True)["train"],
        polycorpus.process(plain, processor),
        polycorpus.process(plain.to_iterable_dataset(), processor),
        polycorpus.process(list(plain), processor),
    ):
        for name in ("id", "messages", "starts", "duration", "peak", "input_ids"):
            np.testing.assert_equal([row[name] for row in rows], [row[name] for row in built])
    for rows in (built, plain):
        batch = collator(processor)(list(rows))
        assert labels_in(batch) == 12 * (400 * labels_a_frame + 1) and spoken(processor, batch) == SAID


@pytest.mark.filterwarnings("error::polycorpus.CorpusWarning")
def test_a_collator_cuts_rows_that_were_built_longer_between_turns(family, load, recording):
    processor, collator, labels_a_frame = family
    (row,) = load("speech", recording, processor=processor, max_length=20_000)["train"]
    batch = collator(processor, max_length=1300)([row])
    assert batch["input_ids"].shape[1] <= 1300
    assert labels_in(batch) == 12 * (400 * labels_a_frame + 1) and spoken(processor, batch) == SAID


def test_audio_stays_with_the_text_in_the_message_before(family):
    processor, collator, labels_a_frame = family
    messages = [each for text in SAID[:4] for each in (message(0, text, audio=False), message(0, ""))]
    clips = [{"array": noise(seed, 15 / labels_a_frame), "sampling_rate": speech.RATE} for seed in range(4)]
    rows = polycorpus.process([{"messages": messages, "audios": clips, "speakers": ["0"] * 8}], processor)
    assert texts(rows) == [[text, ""] for text in SAID[:4]]


def test_a_piece_with_no_labels_is_reported(family, load, tmp_path):
    turns = [message(0, name, f"{name}.wav") for name in "abc"]
    files = {"a.wav": 1, "b.wav": 1, "c.wav": 1, "t.jsonl": {"messages": turns, "training_mask": [1, 0, 1]}}
    with pytest.warns(polycorpus.CorpusWarning):
        rows = load("speech", write_files(tmp_path, files), processor=family[0], max_length=150 * family[2])["train"]
    assert texts(rows) == [["a"], ["c"]] and polycorpus.report(rows).reasons == {"context turn": 1}


def test_one_long_turn_is_whole_for_a_codec_lm_and_reported_for_csm(load, tmp_path):
    write_files(tmp_path, {"long.wav": 21, "long.txt": "Long.", "short.wav": 1, "short.txt": "Short."})
    rows = load("speech", tmp_path, processor=codec_lms.toy_processor())["train"]
    assert list(rows["id"]) == ["long", "short"] and rows[0]["label_mask"].sum() == 3 * 2100 + 1
    with pytest.warns(polycorpus.CorpusWarning):
        rows = load("speech", tmp_path, processor=speech.toy_processor())["train"]
    assert texts(rows) == [["Short."]] and polycorpus.report(rows).reasons == {"turn longer than max_length": 1}
