"""The recipe, with tiny random weights."""

from statistics import fmean

import pytest
import soundfile
import torch
from diffusers import AceStepPipeline
from peft import PeftModel

from polycorpus import AceStepForTraining, MusicProcessor
from polycorpus.scripts import cli
from polycorpus.scripts.demos.music import prepare, tiny_acestep
from polycorpus.scripts.train_music import main
from support.music import loaded_as_in_the_app, write_latents

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


def run(folder, *flags):
    quiet = ["--logging-steps", "1", "--save-strategy", "no", "--report-to", "none", "--disable-tqdm=true", "--use-cpu"]
    return main([*map(str, flags), "--output-dir", f"{folder}/out", "--cache-dir", f"{folder}/cache", *quiet])


def generate(pipeline):
    seed = torch.Generator().manual_seed(0)
    return pipeline("a chord", audio_duration=1, generator=seed, guidance_scale=1, output_type="latent").audios


@pytest.mark.slow
def test_the_demo_learns_a_lora_that_diffusers_and_the_app_load(tmp_path):
    result = run(tmp_path, *prepare(tmp_path), "--validation-fraction", "0.2")
    assert fmean(result.losses[-10:]) < 0.7 * fmean(result.losses[:10])
    assert soundfile.info(tmp_path / "out/sample.wav").duration == 1
    pipeline, trained, app = (AceStepPipeline.from_pretrained(tmp_path / "model") for _ in range(3))
    assert MusicProcessor.from_pretrained(tmp_path / "out").stamp() == MusicProcessor.from_acestep(pipeline).stamp()
    before = generate(pipeline)
    pipeline.load_lora_weights(tmp_path / "out")
    PeftModel.from_pretrained(AceStepForTraining(trained.transformer), tmp_path / "out")
    torch.testing.assert_close(generate(pipeline), generate(trained))
    loaded_as_in_the_app(app, tmp_path / "out/adapter")
    torch.testing.assert_close(generate(app), generate(trained))
    assert not torch.allclose(generate(pipeline), before, atol=0.01)


@pytest.mark.slow
def test_all_the_weights_from_tensor_files(tmp_path):
    write_latents(tmp_path / "tensors")
    (pipeline := tiny_acestep()).save_pretrained(tmp_path / "model")
    flags = ["--latents", "--crop", "shortest", "--max-steps", 2, "--learning-rate", 0.01, "--sample-seconds", 0.2]
    assert run(tmp_path, tmp_path / "tensors", "--model", tmp_path / "model", *flags).report.kept == 3
    assert not torch.allclose(generate(AceStepPipeline.from_pretrained(tmp_path / "out")), generate(pipeline))


@pytest.mark.slow
def test_a_stream_in_bfloat16(tmp_path):
    result = run(tmp_path, *prepare(tmp_path), "--streaming", "--bf16", "--max-steps", 2, "--crop", 20)
    assert len(result.losses) == 2 and (tmp_path / "out/sample.wav").exists()


@pytest.mark.slow
def test_real_songs(tmp_path, real_data):
    flags = prepare(tmp_path)[1:]
    result = run(tmp_path, real_data / "music/dataset.json", *flags, "--max-duration", 8, "--crop", 64)
    assert result.report.kept == 4 and fmean(result.losses[-10:]) < 0.7 * fmean(result.losses[:10])


@pytest.mark.slow
def test_pushed_latents_train(tmp_path, hub):
    songs, _, model, *_ = prepare(tmp_path)
    MusicProcessor.from_acestep(AceStepPipeline.from_pretrained(model), 1, 1).save_pretrained(tmp_path / "saved")
    cli.main(
        ["push", "music", songs, "me/songs", "--processor", f"{tmp_path}/saved", "--cache-dir", f"{tmp_path}/cache"]
    )
    for flags in ([], ["--latents"]):
        flags += ["--model", model, "--max-steps", 2, "--sample-seconds", 0.2, "--overwrite-output-dir"]
        assert len(run(tmp_path, "hf://datasets/me/songs", *flags).losses) == 2
