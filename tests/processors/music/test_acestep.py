"""Against diffusers' own pipeline, with tiny random weights."""

import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

import polycorpus
from polycorpus import CorpusError, DataCollatorForLatents, DataCollatorForMusic, MusicProcessor
from polycorpus.errors import CorpusWarning
from polycorpus.processors.music.acestep import AceStepEncoder
from polycorpus.rows.latents import TENSORS
from polycorpus.scripts.demos.music import tiny_acestep
from support.music import assert_same_batch, noise, skips, write_dataset, write_song

RATE = 48000


@pytest.fixture
def pipeline():
    pipeline = tiny_acestep()
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def inputs_of(module):
    calls = []
    module.register_forward_pre_hook(lambda _, args, kwargs: calls.append(kwargs or args[0]), with_kwargs=True)
    return calls


def encoded(load, folder, processor, seconds=1.0, **sample):
    song = write_song(folder / "song.wav", seconds=seconds, rate=RATE)
    write_dataset(folder, [{"audio_path": song.name, "caption": "calm piano", **sample}])
    return DataCollatorForLatents()(list(load("music", folder, processor=processor)["train"]))


@pytest.mark.filterwarnings("ignore:.*reads only the first")
@pytest.mark.parametrize(
    "sample",
    [
        {"caption": "calm {piano}"},
        {
            "caption": "é, 民谣",
            "lyrics": "[Verse]\nla",
            "bpm": 120,
            "keyscale": "F# minor",
            "timesignature": "3",
            "language": "zh",
        },
        {"caption": "long " * 80, "lyrics": "la " * 800},
    ],
)
def test_conditioning_equals_the_pipelines(load, tmp_path, pipeline, sample):
    batch = encoded(load, tmp_path, MusicProcessor.from_acestep(pipeline, min_duration=0), 2.6, **sample)
    calls = inputs_of(pipeline.transformer)
    pipeline(
        sample["caption"].strip(),
        sample.get("lyrics", "[Instrumental]").strip(),
        audio_duration=2.6,
        vocal_language=sample.get("language", "unknown"),
        num_inference_steps=1,
        output_type="latent",
        **{name: sample.get(name) for name in ("bpm", "keyscale", "timesignature")},
    )
    for name in ("encoder_hidden_states", "context_latents"):
        assert torch.equal(batch[name], calls[0][name])
    assert batch["attention_mask"].all() and batch["encoder_attention_mask"].all()


@pytest.mark.parametrize(("named", "code"), [("German", "de"), ("zh-CN", "zh"), ("JPN", "ja"), ("zxx", "unknown")])
def test_a_language_is_given_as_the_code_that_the_pipeline_takes(pipeline, named, code):
    processor = MusicProcessor.from_acestep(pipeline, min_duration=0)
    song = {"id": "a", "caption": "folk", "lyrics": "la", "language": named, "audio": noise(0, 0.2, rate=RATE)}
    batch = DataCollatorForLatents()(polycorpus.process([song], processor))
    calls = inputs_of(pipeline.transformer)
    pipeline("folk", "la", audio_duration=0.2, vocal_language=code, num_inference_steps=1, output_type="latent")
    assert torch.equal(batch["encoder_hidden_states"], calls[0]["encoder_hidden_states"])


def test_an_ordinary_song_is_not_cut_from_its_lyrics(pipeline, monkeypatch):
    monkeypatch.setattr(AceStepEncoder, "_latents", lambda self, audio: torch.zeros(audio.shape[1] // self.hop, 4))
    song = {"caption": "folk", "lyrics": "first line\nlast line", "audio": np.zeros(250 * RATE, np.float32)}
    assert MusicProcessor.from_acestep(pipeline).encode_row(song)["length"] == 250 * 25


def test_a_prompt_that_is_cut_warns(load, tmp_path, pipeline):
    with pytest.warns(CorpusWarning, match="song.wav: the caption prompt has .* only the first 255"):
        encoded(load, tmp_path, MusicProcessor.from_acestep(pipeline, min_duration=0), caption="long " * 80)


def test_special_tokens_in_a_caption_stay_text(load, tmp_path, pipeline):
    calls = inputs_of(pipeline.text_encoder)
    encoded(load, tmp_path, MusicProcessor.from_acestep(pipeline, min_duration=0), caption="a<|endoftext|></s>b")
    ids = calls[0]["input_ids"][0].tolist()
    assert [ids.count(pipeline.tokenizer.convert_tokens_to_ids(token)) for token in ("<|endoftext|>", "</s>")] == [1, 1]
    assert "# Caption\na<|endoftext|></s>b\n" in pipeline.tokenizer.decode(ids)


@pytest.mark.slow
def test_tiles_join_to_the_latents_of_the_whole_song(load, tmp_path, pipeline, monkeypatch):
    monkeypatch.setattr("polycorpus.processors.music.acestep._TILE_SECONDS", 2)
    tiles = inputs_of(pipeline.vae.encoder)
    batch = encoded(load, tmp_path, MusicProcessor.from_acestep(pipeline), 8.03)
    assert len(tiles) == 5 and max(tile.shape[-1] for tile in tiles) == (2 + 2 + 2) * RATE
    with torch.no_grad():
        whole = pipeline.vae.encode(torch.from_numpy(noise(seconds=8.03, rate=RATE))[None]).latent_dist.mode()
    assert whole.std(dim=-1).min() > 1e-4
    torch.testing.assert_close(batch["target_latents"], whole.transpose(1, 2), atol=1e-6, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rows_are_those_of_the_latents_builder(load, tmp_path, pipeline, dtype):
    processor = MusicProcessor.from_acestep(pipeline.to(dtype), min_duration=1)
    batch = encoded(load, tmp_path / "songs", processor, 0.5, bpm=90)
    assert batch["attention_mask"].tolist() == [[1] * 13 + [0] * 12]
    assert {batch[name].dtype for name in TENSORS[:4]} == {dtype}
    (metadata,) = batch["metadata"]
    assert (metadata["audio_path"], metadata["bpm"], metadata["duration"]) == ("song.wav", 90, 0.5)
    torch.save({**{name: batch[name][0] for name in TENSORS}, "metadata": metadata}, tmp_path / "a.pt")
    stored = load("latents", tmp_path / "a.pt")["train"]
    assert_same_batch(DataCollatorForLatents()(list(stored)), batch)
    stream = load("music", tmp_path / "songs", processor=processor, streaming=True)["train"].shuffle(buffer_size=2)
    assert_same_batch(DataCollatorForLatents()(list(stream)), batch)

    processor.save_pretrained(tmp_path / "saved")
    assert MusicProcessor.from_pretrained(tmp_path / "saved").fingerprint() == processor.fingerprint()


@pytest.mark.slow
def test_songs_are_encoded_once_for_each_set_of_weights(load, tmp_path, pipeline):
    write_dataset(tmp_path, [{"caption": "a"}, {"caption": "b"}])
    calls, state = inputs_of(pipeline.vae.encoder), torch.get_rng_state()

    def build(**options):
        return load("music", tmp_path, processor=MusicProcessor.from_acestep(pipeline, 1, 0), **options)["train"]

    rows = build()
    build()
    assert len(calls) == 2 and torch.equal(state, torch.get_rng_state())
    assert_same_batch(*(DataCollatorForLatents()(list(each)) for each in (rows, build(num_proc=2, seed=1))))
    for count, model in enumerate((pipeline.vae, pipeline.text_encoder, pipeline.condition_encoder), 2):
        next(model.parameters()).data.add_(0.01)
        build()
        assert len(calls) == 2 * count


def test_unusable_results_are_reported(load, tmp_path, pipeline):
    write_song(tmp_path / "click.wav", seconds=0.01)
    write_dataset(tmp_path, [{"caption": "a"}, {"caption": "b", "audio_path": "click.wav"}])
    with pytest.warns(CorpusWarning):
        data = load("music", tmp_path, processor=MusicProcessor.from_acestep(pipeline, 1, 0))
    assert skips(data) == {"click.wav": "audio too short"}
    pipeline.condition_encoder.text_projector.weight.data.fill_(np.inf)
    with pytest.raises(CorpusError, match="NaN or infinity: in encoder_hidden_states"):
        load("music", tmp_path, processor=MusicProcessor.from_acestep(pipeline, 1, 1))


def test_it_travels_to_spawned_workers(load, tmp_path, pipeline):
    processor = MusicProcessor.from_acestep(pipeline, 1, 0)
    copy = pickle.loads(ForkingPickler.dumps(processor))
    assert_same_batch(encoded(load, tmp_path / "a", copy), encoded(load, tmp_path / "b", processor))


def test_a_stock_checkpoint_loads(tmp_path, pipeline):
    pipeline.save_pretrained(tmp_path)
    assert MusicProcessor.from_pretrained(tmp_path).stamp() == MusicProcessor.from_acestep(pipeline).stamp()


def test_mistakes_name_the_cure(pipeline):
    with pytest.raises(CorpusError, match="takes a diffusers AceStepPipeline"):
        MusicProcessor.from_acestep(pipeline.transformer)
    with pytest.raises(CorpusError, match="DataCollatorForLatents"):
        DataCollatorForMusic(MusicProcessor.from_acestep(pipeline))
