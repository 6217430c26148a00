"""Every model here is tiny, with random weights."""

import pretty_midi
import pytest
import torch
from peft import PeftModel, load_peft_weights
from transformers import AutoModelForCausalLM, ByT5Tokenizer, GPT2Config, GPT2LMHeadModel

from polycorpus import CorpusError, MidiProcessor
from polycorpus.scripts import cli, train_midi
from polycorpus.scripts.demos.midi import save_tiny_llama
from support.midi import song, trained, write

pytestmark = pytest.mark.filterwarnings("ignore:.*rows? kept")
GPT2 = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 96}


@pytest.fixture
def train(tmp_path):
    tunes = write(tmp_path / "tunes", {f"{seed}.mid": song(seed, bars=6) for seed in range(4)})

    def run(flags, corpus=tunes):
        quiet = "--logging-steps 1 --save-strategy no --report-to none --disable-tqdm=true --use-cpu"
        places = ["--output-dir", str(tmp_path / "out"), "--cache-dir", str(tmp_path / "cache")]
        return train_midi.main([str(corpus), *places, *f"{quiet} --max-steps 2 --sample-tokens 9 {flags}".split()])

    return run


@pytest.mark.slow
def test_on_real_files(train, tmp_path, real_data):
    save_tiny_llama(tmp_path / "model")
    flags = f"--model {tmp_path}/model --max-length 128 --max-steps 60 --learning-rate 0.01 --sample-tokens 127"
    result = train(flags, real_data / "midi")
    assert result.losses[-1] < 0.8 * result.losses[0]
    assert pretty_midi.PrettyMIDI(str(result.output_dir / "sample.mid")).instruments


def test_a_text_model_gets_the_tokenizers_vocabulary(train, tmp_path):
    GPT2LMHeadModel(GPT2Config(vocab_size=100, **GPT2)).save_pretrained(tmp_path / "model")
    learned = trained(tmp_path / "learn")
    learned.save_pretrained(tmp_path / "model")
    out = train(f"--model {tmp_path}/model --window 64 --validation-fraction 0.3 --transpose 2").output_dir
    model, processor = AutoModelForCausalLM.from_pretrained(out), MidiProcessor.from_pretrained(out)
    assert model.config.vocab_size == processor.vocab_size == len(learned)
    assert model.generation_config.eos_token_id == processor.eos_token_id
    pretty_midi.PrettyMIDI(str(out / "sample.mid"))
    for flags, message in [("--max-length 200", "at most 96"), ("--lora-rank 2", "100 tokens")]:
        with pytest.raises(CorpusError, match=message):
            train(f"--model {tmp_path}/model --output-dir {tmp_path}/other {flags}")


def test_the_pedal_can_be_left_out(train):
    assert MidiProcessor.from_pretrained(train("--no-sustain --max-length 16 --no-check").output_dir).sustain is False


def test_a_model_of_text_takes_the_default_vocabulary(train, tmp_path):
    GPT2LMHeadModel(GPT2Config(vocab_size=384, **GPT2)).save_pretrained(tmp_path / "model")
    ByT5Tokenizer().save_pretrained(tmp_path / "model")
    out = train(f"--model {tmp_path}/model --no-check").output_dir
    assert AutoModelForCausalLM.from_pretrained(out).config.vocab_size == MidiProcessor().vocab_size


def test_a_vocabulary_that_does_not_fit_is_never_guessed(train, tmp_path):
    GPT2LMHeadModel(GPT2Config(vocab_size=100, **GPT2)).save_pretrained(tmp_path / "model")
    with pytest.raises(CorpusError, match="100 tokens, and no MIDI tokenizer.*--tokenizer REMI"):
        train(f"--model {tmp_path}/model")
    out = train(f"--model {tmp_path}/model --tokenizer REMI --no-check").output_dir
    assert AutoModelForCausalLM.from_pretrained(out).config.vocab_size == MidiProcessor().vocab_size


@pytest.mark.slow
def test_an_epoch_has_every_window_and_an_adapter_goes_on(train, tmp_path):
    save_tiny_llama(tmp_path / "model")
    first = train(f"--model {tmp_path}/model --lora-rank 2 --max-length 64 --no-check")
    tokens = sum(len(MidiProcessor()(song(seed, bars=6))["input_ids"]) for seed in range(4))
    assert first.report.kept >= tokens / 64 > 4
    flags = f"--model {first.output_dir} --output-dir {tmp_path}/next --learning-rate 0 --random-crops --no-check"
    second = train(flags)
    assert second.report.kept == 4
    torch.testing.assert_close(load_peft_weights(second.output_dir), load_peft_weights(first.output_dir))


def test_conditions_and_sustain_from_a_16_bit_checkpoint(train, tmp_path):
    save_tiny_llama(tmp_path / "model")
    start = AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype=torch.bfloat16)
    start.save_pretrained(tmp_path / "model")
    write(tmp_path / "tunes", {"t.csv": b"file,composer\n0,Bach\n1,Bach\n2,Liszt\n3,Liszt"})
    flags = '--condition-on composer --sample-conditions {"composer":"Bach"} --learning-rate 1e-5'
    out = train(f"--model {tmp_path}/model --max-length 32 {flags}").output_dir
    model, processor = AutoModelForCausalLM.from_pretrained(out), MidiProcessor.from_pretrained(out)
    assert (processor.condition_on, processor.sustain) == ({"composer": ["Bach", "Liszt"]}, True)
    assert (
        model.generate(**processor.prompt({"composer": "Liszt"}), max_new_tokens=1)[0, 0] == model.config.vocab_size - 1
    )
    before, after = (each.model.layers[0].mlp.up_proj.weight for each in (start, model))
    assert after.dtype == torch.float32 and (before != after).float().mean() > 0.99


def test_lora_adapters_fit_the_stored_model(train, tmp_path):
    save_tiny_llama(tmp_path / "model")
    out = train(f"--model {tmp_path}/model --lora-rank 2 --max-length 64 --padding-free").output_dir
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tmp_path / "model"), out)
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)
    pretty_midi.PrettyMIDI(str(out / "sample.mid"))


@pytest.mark.parametrize(("flags", "kind"), [("--streaming", "llama"), ("--model {}", "gpt2")])
def test_from_random_weights(train, tmp_path, flags, kind):
    GPT2Config(**GPT2).save_pretrained(tmp_path / "config")
    config = AutoModelForCausalLM.from_pretrained(
        train(f"--max-length 16 {flags.format(tmp_path / 'config')}").output_dir
    ).config
    assert (config.model_type, config.vocab_size) == (kind, MidiProcessor().vocab_size)


@pytest.mark.parametrize("pushed", [False, True])
def test_processed_rows_bring_their_own_processor(train, tmp_path, hub, pushed):
    write(tmp_path / "tunes", {"t.csv": b"file,composer\n0,Bach\n1,Bach\n2,Liszt\n3,Liszt"})
    MidiProcessor(sustain=True, condition_on=["composer"]).save_pretrained(tmp_path / "saved")
    flags = ["--processor", str(tmp_path / "saved"), "--window", "64", "--cache-dir", str(tmp_path / "cache")]
    target = ["me/tunes"] if pushed else ["--out", str(tmp_path / "rows")]
    cli.main(["push" if pushed else "build", "midi", str(tmp_path / "tunes"), *target, *flags])
    result = train("--max-length 64", "hf://datasets/me/tunes" if pushed else tmp_path / "rows")
    processor = MidiProcessor.from_pretrained(result.output_dir)
    assert (len(result.losses), processor.sustain, processor.condition_on) == (2, True, {"composer": ["Bach", "Liszt"]})
