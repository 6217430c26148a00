"""A build, a stream, `process` and a collator give the same speech rows. The audio is synthetic."""

import random

import datasets
import pytest
from datasets import Audio, Dataset

from polycorpus import CorpusError, DataCollatorForCSM, process
from support.one_path import assert_one_path
from support.speech import message, roles, texts, toy_processor, write_clip

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.CorpusWarning")

ROWS = 6


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def embedded(folder, number, seconds=0.4):
    return {"bytes": write_clip(folder / f"{number}.wav", number, seconds).read_bytes(), "path": f"{number}.wav"}


def shout(record):
    return {name: cell.upper() if str(cell).startswith("words") else cell for name, cell in record.items()}


OPTIONS = [
    {},
    {"validation_fraction": 0.5},
    {"exclude": ["r1"], "min_chars_per_second": 1},
    {"transform": shout},
    {"language": "de", "trim_silence": True},
    {"join_clips": 1},
    {"limit": 3},
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 21))])
def test_every_path_gives_the_same_rows(seed, load, tmp_path):
    draw, options = random.Random(seed), OPTIONS[seed % len(OPTIONS)]
    speakers = draw.choice([[0, 3], ["ann", "bo", "7"]]) if options else [0, 3]
    columns = {
        "id": [f"r{number}" for number in range(ROWS)],
        draw.choice(["audio", "wav"]): [embedded(tmp_path, number) for number in range(ROWS)],
        draw.choice(["text", "sentence", "Transcription"]): [f"words {number}" for number in range(ROWS)],
        draw.choice(["speaker", "speaker_id", "client_id"]): draw.choices(speakers, k=ROWS),
    }
    extras = [
        {"start": [0.1] * ROWS, "end": [0.2, 0.3] * 3},
        {"offset": [0.1] * ROWS, "duration": [0.2] * ROWS},
        {"locale": [None, "fr"] * 3},
    ]
    if options:
        extras.append({"conversation_id": list("abbacc"), "turn": [1, 0, 1, 0, 0, 1]})
    processor = toy_processor()
    table = Dataset.from_dict(columns | draw.choice(extras))
    collator = None if options else DataCollatorForCSM(processor)
    assert_one_path(load, tmp_path, "speech", table, processor, collator, **options)


def test_conversations_take_every_path(load, tmp_path):
    talk = [message(0, "Hi."), message(1, "Hello.")]
    rows = [{"id": f"r{n}", "messages": talk, "audios": [embedded(tmp_path, n)] * 2} for n in range(2)]
    processor = toy_processor()
    assert_one_path(load, tmp_path, "speech", Dataset.from_list(rows), processor, DataCollatorForCSM(processor))


@pytest.mark.parametrize(
    "columns",
    [
        {"client_id": "9f3a", "path": "/elsewhere/a.mp3", "sentence": "Hi.", "up_votes": 2, "locale": "en"},
        {"file": "/elsewhere/a.flac", "text": "Hi.", "speaker_id": 0, "chapter_id": 1, "id": "0-1-2"},
        {"id": 7, "num_samples": 3200, "transcription": "Hi.", "raw_transcription": "HI", "language": "English"},
    ],
    ids=["common_voice", "librispeech", "fleurs"],
)
def test_datasets_as_the_hub_has_them(columns, tmp_path):
    table = Dataset.from_list([columns | {"audio": embedded(tmp_path, 0)}]).cast_column("audio", Audio())
    for rows in (table, table.to_iterable_dataset()):
        done = list(process(rows, toy_processor()))
        assert (texts(done), roles(done), done[0]["duration"]) == ([["Hi."]], [[0]], pytest.approx(0.4))


@pytest.mark.parametrize("late", ["0", None, "bo"])
def test_a_stream_stops_at_a_speaker_whose_number_is_unknown_or_taken(late, tmp_path, monkeypatch):
    monkeypatch.setattr("polycorpus.builders.processing.SURVEYED_ROWS", 2)
    audio = embedded(tmp_path, 0, 0.1)
    table = Dataset.from_list([{"audio": audio, "text": "Hi.", "speaker": who} for who in ("ann", "ann", late)])
    with pytest.raises(CorpusError, match="number all the speakers"):
        list(process(table.to_iterable_dataset(), toy_processor()))
