"""Training from a folder that holds an adapter. Every model is tiny, with random weights."""

import json
import shutil
import string

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import polycorpus
from polycorpus import CorpusError
from polycorpus.processors.music.acestep import import_diffusers
from support.command_line import run_json
from support.recipes import RECIPES, Recipe

pytestmark = pytest.mark.filterwarnings("ignore")

STANDING_STILL = ("--use-cpu", "--learning-rate=0", "--no-check")


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_a_second_stage_continues_the_adapter_from_any_folder(name, tmp_path, monkeypatch):
    recipe = Recipe(name, tmp_path)
    monkeypatch.chdir(tmp_path)
    first = recipe.train("--use-cpu", "--model=model", "--lora-rank=2", "--save-strategy=steps", "--save-steps=2")
    monkeypatch.chdir(tmp_path / "cache")
    recipe.assert_trained(first)
    trained = recipe.weights(first.output_dir)
    recipe.processor.from_pretrained(tmp_path / "out/checkpoint-2")
    for out, flags in (("two", ["--model=../out"]), ("three", ["--model=../out/checkpoint-2", "--lora-rank=2"])):
        assert_same(recipe.weights(recipe.train(*STANDING_STILL, *flags, out=out).output_dir), trained)
        assert (tmp_path / out / "adapter_config.json").exists()
    merged = recipe.train(*STANDING_STILL, "--model=../out", "--lora-rank=0", out="merged").output_dir
    assert_same(recipe.weights(merged), trained)
    assert not (merged / "adapter_config.json").exists()
    recipe.train("--use-cpu", "--no-check", "--model=../out", out="further")
    before, after = (load_file(tmp_path / out / "adapter_model.safetensors") for out in ("out", "further"))
    assert before.keys() == after.keys() and sum(not torch.equal(before[k], after[k]) for k in before) > len(before) / 2


def test_an_adapter_that_peft_saved_has_the_family_and_processor_of_its_base(tmp_path, monkeypatch):
    recipe = Recipe("whisper", tmp_path)
    monkeypatch.chdir(tmp_path)
    config = peft.LoraConfig(r=3, lora_alpha=5, target_modules=["v_proj"], init_lora_weights=False)
    peft.get_peft_model(transformers.AutoModelForSpeechSeq2Seq.from_pretrained("model"), config).save_pretrained("a/b")
    expected = recipe.weights(tmp_path / "a/b")
    monkeypatch.chdir(tmp_path / "calls")
    run_json("train", "speech", *recipe.flags, *STANDING_STILL, "--model=../a/b", "--output-dir=../out")
    assert_same(recipe.weights(tmp_path / "out"), expected)
    with pytest.raises(CorpusError, match="rank 3, which cannot go on at --lora-rank 4"):
        recipe.train("--model=../out", "--lora-rank=4", out="other")
    shutil.rmtree(recipe.model)
    with pytest.raises(CorpusError, match="model, which does not exist. Set base_model_name_or_path"):
        recipe.train("--model=../out", out="other")


@pytest.mark.slow
def test_a_language_models_adapter_goes_on_under_a_new_head(tmp_path):
    (tmp_path / "dna").mkdir()
    dna, regions = Recipe("dna", tmp_path / "dna"), Recipe("regions", tmp_path)
    first = load_file(dna.train("--use-cpu", "--lora-rank=2").output_dir / "adapter_model.safetensors")
    out = regions.train(*STANDING_STILL, f"--model={tmp_path}/dna/out").output_dir
    second = load_file(out / "adapter_model.safetensors")
    backbone = [name for name in first if ".encoder." in name]
    assert backbone and all(torch.equal(first[name], second[name]) for name in backbone)
    assert any("classifier" in name for name in second)


@pytest.mark.slow
def test_what_save_lora_wrote_goes_on(tmp_path):
    recipe = Recipe("music", tmp_path)
    transformer = import_diffusers().AceStepPipeline.from_pretrained(recipe.model).transformer
    transformer.add_adapter(peft.LoraConfig(r=2, target_modules=["to_v", "to_out.0"], init_lora_weights=False))
    polycorpus.AceStepForTraining(transformer).save_lora(tmp_path / "lora")
    out = recipe.train(*STANDING_STILL, f"--model={tmp_path}/lora").output_dir
    assert_same(recipe.weights(out), recipe.weights(tmp_path / "lora"))


@pytest.mark.slow
def test_new_tokens_are_saved_where_peft_cannot_see_that_they_are_new(tmp_path):
    recipe = Recipe("codec_lm", tmp_path)
    processor = recipe.processor.from_pretrained(recipe.model, audio_tokenizer=tmp_path / "codec", num_codebooks=2)
    model = transformers.AutoModelForCausalLM.from_pretrained(recipe.model)
    model.resize_token_embeddings(processor.vocab_size)
    model.save_pretrained(recipe.model)
    out = recipe.train("--use-cpu", "--lora-rank=2", "--no-check").output_dir
    assert not torch.equal(recipe.weights(out)["lm_head.weight"], model.lm_head.weight)


@pytest.mark.slow
def test_whisper_keeps_its_language_and_task_with_lora(tmp_path):
    flags = ["--lora-rank=2", "--language=de", "--task=translate", "--save-strategy=steps", "--save-steps=2"]
    out = Recipe("whisper", tmp_path).train(*STANDING_STILL, *flags).output_dir
    for folder in (out, out / "checkpoint-2"):
        config = polycorpus.load_model(folder).generation_config
        assert (config.language, config.task) == ("de", "translate")


def save_tiny_mms(folder):
    """English is the checkpoint's default. German has more letters, and its blank comes last."""
    letters = ["<s>", "</s>", "<unk>", "|", *string.ascii_lowercase]
    vocabularies = {"deu": [*letters, *"äöü", "<pad>"], "eng": ["<pad>", *letters]}
    folder.mkdir()
    numbered = {language: {token: n for n, token in enumerate(tokens)} for language, tokens in vocabularies.items()}
    (folder / "vocab.json").write_text(json.dumps(numbered))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", target_lang="eng")
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    convolutions = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    mms = {"adapter_attn_dim": 4, "do_stable_layer_norm": True, "feat_extract_norm": "layer", "mask_time_prob": 0}
    for language, tokens in vocabularies.items():
        config = transformers.Wav2Vec2Config(vocab_size=len(tokens), **sizes, **convolutions, **mms)
        model = transformers.Wav2Vec2ForCTC(config)
        own = {name: weight.detach() for name, weight in model._get_adapters().items()}
        save_file(own, folder / f"adapter.{language}.safetensors")
    model.save_pretrained(folder)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [0, 2])
def test_mms_trains_and_loads_in_the_stated_language(lora, tmp_path):
    recipe, audio = Recipe("ctc", tmp_path), torch.randn(1, 4000, generator=torch.Generator().manual_seed(0))
    save_tiny_mms(tmp_path / "mms")

    def logits(folder, **settings):
        is_lora = (folder / "adapter_config.json").exists()  # which wav2vec2's `from_pretrained` takes for a language's
        load = polycorpus.load_model if is_lora else transformers.AutoModelForCTC.from_pretrained
        return load(folder, **settings).eval()(audio).logits

    german = logits(tmp_path / "mms", target_lang="deu", ignore_mismatched_sizes=True)
    flags = [f"--model={tmp_path}/mms", "--language=de", f"--lora-rank={lora}"]
    torch.testing.assert_close(logits(recipe.train(*STANDING_STILL, *flags, out="still").output_dir), german)
    out = recipe.train("--use-cpu", *flags).output_dir
    trained, tokenizer = logits(out), transformers.AutoTokenizer.from_pretrained(out)
    assert tokenizer.target_lang == "deu" and not torch.allclose(trained, german)
    assert polycorpus.load_model(out).config.pad_token_id == tokenizer.pad_token_id
    torch.testing.assert_close(logits(out, target_lang="deu"), trained)
    recipe.train(*STANDING_STILL, f"--model={out}", "--language=deu", "--overwrite-output-dir")
    torch.testing.assert_close(logits(out), trained)
    with pytest.raises(CorpusError, match="no adapter.eng.safetensors"):
        recipe.train(f"--model={out}", "--language=eng", out="english")
