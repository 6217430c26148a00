"""The codec LM recipe, with a tiny Llama and a tiny Mimi of random weights on synthetic audio."""

import json

import pytest
import soundfile
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from polycorpus import CodecLMProcessor, DataCollatorForCodecLM
from polycorpus.scripts import cli, train_codec_lm
from polycorpus.scripts.demos.codec_lm import prepare
from support.speech import noise

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def flags(tmp_path):
    places = [f"--output-dir={tmp_path}/out", f"--cache-dir={tmp_path}/cache"]
    return [*prepare(tmp_path), *places, "--num-codebooks=2", "--logging-steps=1", "--save-strategy=no", "--use-cpu"]


@pytest.mark.slow
def test_any_causal_model_learns_to_speak_and_packs(flags, tmp_path, capsys):
    cli.main(["train", "speech", *flags, "--pack=128", "--json"])
    losses = json.loads(capsys.readouterr().out)["losses"]
    assert losses[-1] < 0.6 * losses[0]
    assert soundfile.info(tmp_path / "out/sample.wav").frames in range(1920, 13 * 1920, 1920)

    processor, model = (each.from_pretrained(tmp_path / "out") for each in (CodecLMProcessor, AutoModelForCausalLM))
    assert (processor.num_codebooks, model.generation_config.eos_token_id) == (2, processor.eos_token_id)
    rows = [{"id": str(seed), "audio": noise(seed, seed / 10, 24_000), "text": "a" * seed} for seed in (1, 3, 2)]
    padded, packed = (DataCollatorForCodecLM(processor, padding_free=free, model=model) for free in (False, True))
    torch.testing.assert_close(model(**packed(rows)).loss, model(**padded(rows)).loss)


@pytest.mark.slow
def test_lora_trains_and_saves_the_new_tokens(flags, tmp_path):
    losses = train_codec_lm.main([*flags, "--lora-rank=2"]).losses
    processor = CodecLMProcessor.from_pretrained(tmp_path / "out")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    model.resize_token_embeddings(processor.vocab_size)
    batch = DataCollatorForCodecLM(processor)([{"audio": str(tmp_path / "calls/0.wav"), "text": "zero"}])
    assert PeftModel.from_pretrained(model, tmp_path / "out")(**batch).loss < 0.7 * losses[0]
