"""The speech recipe, with a tiny model of random weights."""

from statistics import fmean

import pytest
import soundfile
from peft import PeftModel
from transformers import AutoProcessor, CsmForConditionalGeneration, MimiModel

from polycorpus import CSMProcessor
from polycorpus.scripts import cli, train_speech
from polycorpus.scripts.demos.speech import save_tiny_csm
from support.speech import write_corpus


@pytest.fixture
def flags(tmp_path):
    save_tiny_csm(tmp_path / "model")
    places = [
        f"--{name}={tmp_path / folder}"
        for name, folder in [("model", "model"), ("output-dir", "out"), ("cache-dir", "cache")]
    ]
    return [
        *places,
        "--logging-steps=1",
        "--learning-rate=0.01",
        "--sample-frames=2",
        "--save-strategy=no",
        "--use-cpu",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["ljspeech", "fsdd"])
def test_the_loss_falls_on_real_recordings(folder, flags, real_data, tmp_path):
    more = ["--max-steps=12", "--per-device-train-batch-size=4", "--validation-fraction=0.1"]
    losses = train_speech.main([str(real_data / "speech" / folder), *flags, *more]).losses
    assert fmean(losses[-3:]) < 0.85 * fmean(losses[:3])
    assert soundfile.info(tmp_path / "out/sample.wav").frames == 2 * 1920
    trained = CsmForConditionalGeneration.from_pretrained(tmp_path / "out")
    assert not trained.lm_head.weight.equal(
        CsmForConditionalGeneration.from_pretrained(tmp_path / "model").lm_head.weight
    )
    assert (
        CSMProcessor.from_pretrained(tmp_path / "out").stamp()
        == CSMProcessor.from_pretrained(tmp_path / "model").stamp()
    )


@pytest.mark.slow
def test_lora_on_a_packed_stream(flags, tmp_path):
    more = ["--lora-rank=2", "--streaming", "--padding-free", "--max-steps=2"]
    cli.main(["train", "speech", str(write_corpus(tmp_path / "calls")), *flags, *more])
    model = PeftModel.from_pretrained(CsmForConditionalGeneration.from_pretrained(tmp_path / "model"), tmp_path / "out")
    adapters = {name: weight for name, weight in model.named_parameters() if "lora_B" in name}
    assert len(adapters) == 14 and all(weight.any() for weight in adapters.values())
    assert isinstance(CSMProcessor.from_pretrained(tmp_path / "out").audio_tokenizer, MimiModel)


@pytest.mark.slow
def test_the_output_speaks_with_the_stock_classes_alone(flags, tmp_path):
    train_speech.main([str(write_corpus(tmp_path / "calls")), *flags, "--max-steps=1"])
    chat = [{"role": "0", "content": [{"type": "text", "text": "Hello."}]}]
    inputs, original = (
        AutoProcessor.from_pretrained(tmp_path / name).apply_chat_template(chat, tokenize=True, return_dict=True)
        for name in ("out", "model")
    )
    assert inputs["input_ids"].equal(original["input_ids"])
    model = CsmForConditionalGeneration.from_pretrained(tmp_path / "out")
    real = {name: [64, 65, 66] for name in ("suppress_tokens", "depth_decoder_suppress_tokens")}
    (audio,) = model.generate(**inputs, max_new_tokens=2, output_audio=True, **real)
    assert audio.shape == (2 * 1920,)


def test_an_error_is_one_message(flags, tmp_path):
    with pytest.raises(SystemExit, match="^polycorpus: data_dir=.*no such folder"):
        cli.main(["train", "speech", str(tmp_path / "gone"), *flags])
