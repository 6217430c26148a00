import datasets
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import Trainer

from polycorpus import CorpusError, DataCollatorForMusic, MusicProcessor, as_eval
from support.music import RATE, assert_same_batch, noise, write_dataset

PROCESSOR = MusicProcessor(RATE, max_duration=0.35, min_duration=0.25)


@pytest.fixture
def songs(load, tmp_path):
    """Of 0.2, 0.3 and 0.4 s."""
    samples = [{"caption": "a", "bpm": 120, "lyrics": "la", "language": "en"}, {"caption": "b"}, {"caption": "c"}]
    return load("music", write_dataset(tmp_path / "songs", samples), processor=PROCESSOR)["train"]


def test_the_batch(songs):
    batch = DataCollatorForMusic(PROCESSOR)(list(songs))
    assert list(batch) == ["audio", "attention_mask", "captions", "lyrics", "metadata", "audio_paths"]
    assert batch["audio"].shape == (3, 2, 2800) and batch["audio"].dtype == torch.float32
    for row, (seconds, real) in enumerate([(0.2, 1600), (0.3, 2400), (0.4, 2800)]):
        assert np.array_equal(batch["audio"][row], np.pad(noise(row, seconds)[:, :real], ((0, 0), (0, 2800 - real))))
        assert batch["attention_mask"][row].tolist() == [1] * real + [0] * (2800 - real)
    assert (batch["captions"], batch["audio_paths"]) == (["a", "b", "c"], ["0.wav", "1.wav", "2.wav"])
    assert batch["lyrics"] == ["la", "[Instrumental]", "[Instrumental]"]
    described = {"caption": "a", "lyrics": "la", "bpm": 120, "keyscale": "", "timesignature": "", "duration": 0.2}
    assert batch["metadata"][0] == {**described, "language": "en", "is_instrumental": False}
    assert DataCollatorForMusic(PROCESSOR)([songs[0]])["attention_mask"].tolist() == [[1] * 1600 + [0] * 400]


def test_rows_from_anywhere_collate_alike(songs, load, tmp_path):
    collator = DataCollatorForMusic(PROCESSOR)
    expected, plain = collator(list(songs)), load("music", tmp_path / "songs")["train"]
    songs.to_parquet(tmp_path / "rows.parquet")
    for same in (
        plain,
        *(rows.with_format(name) for name in ("numpy", "torch") for rows in (songs, plain)),
        load("music", tmp_path / "songs", processor=MusicProcessor(RATE, 9, 1))["train"],
        datasets.Dataset.from_parquet(str(tmp_path / "rows.parquet"), cache_dir=str(tmp_path / "bare")),
        [{**row, "audio": {"array": noise(n, 0.2 + n / 10), "sampling_rate": RATE}} for n, row in enumerate(plain)],
        [{**row, "audio": {"array": noise(n, 0.2 + n / 10), "sampling_rate": RATE}} for n, row in enumerate(songs)],
    ):
        assert_same_batch(collator(list(same)), expected)
    path = str(tmp_path / "songs/1.wav")
    for name in ("audio", "audio_path"):
        row = {name: path, "caption": "b", "is_instrumental": True}
        assert_same_batch(collator([row]), {**collator([songs[1]]), "audio_paths": [path]})


def test_crops_are_fresh_windows_of_real_audio(songs):
    collator, whole, starts = DataCollatorForMusic(PROCESSOR, crop_seconds=0.22), noise(1, 0.3), set()
    for _ in range(10):
        batch = collator([songs[0], songs[1]])
        assert batch["attention_mask"].sum(dim=1).tolist() == [1600, 1760] and batch["audio"].shape == (2, 2, 1760)
        assert [song["duration"] for song in batch["metadata"]] == [0.2, 0.22]
        (start,) = (at for at in range(641) if np.array_equal(whole[:, at : at + 1760], batch["audio"][1]))
        starts.add(start)
    assert len(starts) > 5
    assert np.array_equal(collator([as_eval(songs)[1]])["audio"][0], whole[:, :1760])
    seeded = [(torch.manual_seed(0), collator([songs[1]]))[1] for _ in range(2)]
    assert_same_batch(*seeded)


def test_workers(songs):
    collator = DataCollatorForMusic(PROCESSOR)
    (batch,) = DataLoader(songs, 3, collate_fn=collator, num_workers=1)
    assert_same_batch(batch, collator(list(songs)))


class Loudness(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.ones(()))

    def forward(self, audio, attention_mask, **texts):
        return {"loss": ((audio * self.level).square().mean(dim=1) * attention_mask).mean()}


def test_trainer(songs, training_arguments):
    model, arguments = Loudness(), training_arguments(max_steps=2)
    Trainer(model, arguments, DataCollatorForMusic(PROCESSOR), songs).train()
    assert model.level < 1
    arguments.remove_unused_columns = True
    with pytest.raises(CorpusError, match="remove_unused_columns=False"):
        Trainer(model, arguments, DataCollatorForMusic(PROCESSOR), songs).train()


def test_mistakes(songs):
    for rows in (songs, songs.remove_columns("encoding")):
        with pytest.raises(CorpusError, match="sample_rate"):
            DataCollatorForMusic(MusicProcessor())(list(rows))
    for seconds in (0, -1, "3", float("nan")):
        with pytest.raises(CorpusError, match="crop_seconds"):
            DataCollatorForMusic(PROCESSOR, crop_seconds=seconds)
