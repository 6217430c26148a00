"""A run that starts from the result of another. The weights are random and the data is synthetic."""

import json

import datasets
import peft
import pytest
import torch
import transformers
from transformers import Trainer

import polycorpus
from polycorpus import CorpusError, load_model
from polycorpus.scripts import train_dna
from polycorpus.scripts.demos.asr import save_tiny_whisper
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support import codec_lms, dna, runs, speech, speech_recognition

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = [{"id": str(n), "seq": dna.soft_masked_bases(40, seed=n), "label": n % 2} for n in range(4)]
CLASSIFIER = transformers.AutoModelForSequenceClassification


def train(folder, model, collator, rows=ROWS, checkpoint=None, **settings):
    args = runs.arguments(folder, max_steps=2, save_strategy="steps", save_steps=1, use_cpu=True, **settings)
    trainer = Trainer(model, args, collator, rows)
    trainer.train(checkpoint)
    trainer.save_model()
    return folder


def bases(objective):
    return polycorpus.DataCollatorForDNA(polycorpus.DNAProcessor(), objective=objective)


def adapted(model, **settings):
    return peft.get_peft_model(model, peft.LoraConfig(r=2, **settings))


def causal(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def test_a_new_frozen_pooler_is_refused_and_the_fix_works(tmp_path):
    tiny_masked_lm().save_pretrained(tmp_path / "base")
    with pytest.raises(CorpusError, match='Add "pooler" to modules_to_save'):
        train(
            tmp_path / "a",
            adapted(CLASSIFIER.from_pretrained(tmp_path / "base"), task_type="SEQ_CLS"),
            bases("classification"),
        )
    model = adapted(CLASSIFIER.from_pretrained(tmp_path / "base"), task_type="SEQ_CLS", modules_to_save=["pooler"])
    loaded, batch = load_model(train(tmp_path / "b", model, bases("classification"))), bases("classification")(ROWS)
    torch.testing.assert_close(loaded(**batch).logits, model.eval()(**batch).logits)


def test_an_adapter_is_tied_to_the_weights_of_its_base(tmp_path):
    tiny_causal_lm().save_pretrained(tmp_path / "base")
    first = train(tmp_path / "first", adapted(causal(tmp_path / "base")), bases("clm"), learning_rate=0.1)
    merged = load_model(first)
    assert all(weight.requires_grad for weight in merged.parameters())
    assert load_model(first, dtype=torch.bfloat16).dtype == torch.bfloat16
    with pytest.raises(CorpusError, match="differs from the one stored there"):
        train(tmp_path / "second", adapted(load_model(first)), bases("clm"))
    merged.save_pretrained(tmp_path / "merged")
    with pytest.raises(CorpusError, match="Cannot resume.*another base model"):
        train(first, adapted(causal(tmp_path / "merged")), bases("clm"), checkpoint=str(first / "checkpoint-1"))
    merged.save_pretrained(tmp_path / "base")
    with pytest.raises(CorpusError, match="has changed since the adapter"):
        load_model(first)


def test_a_classifier_takes_a_new_tasks_names_and_keeps_the_numbers_of_its_own(load, tmp_path):
    def run(name, model, labels, **options):
        lines = [f"{dna.soft_masked_bases(30, seed=n)},{label}\n" for n, label in enumerate(labels)]
        (tmp_path / f"{name}.csv").write_text("sequence,label\n" + "".join(lines))
        rows = load("dna", data_files=str(tmp_path / f"{name}.csv"), split="train", **options)
        return list(load_model(train(tmp_path / name, model, bases("classification"), rows)).config.id2label.values())

    first, first_names = tmp_path / "first", ["enhancer", "promoter", "silencer"]
    assert (
        run("first", transformers.BertForSequenceClassification(tiny_masked_lm(num_labels=3).config), first_names)
        == first_names
    )
    assert run("other", load_model(first), ["acceptor", "donor", "none"]) == ["acceptor", "donor", "none"]
    own = CLASSIFIER.from_pretrained(first, id2label={0: "x", 1: "y", 2: "z"})
    assert run("own", own, ["acceptor", "donor", "none"]) == ["x", "y", "z"]
    with pytest.raises(CorpusError, match="label_values={'enhancer': 0, 'promoter': 1, 'silencer': 2}"):
        run("part", load_model(first), first_names[1:])
    values = {name: number for number, name in enumerate(first_names)}
    assert run("kept", load_model(first), first_names[1:], label_values=values) == first_names


def test_a_speaker_keeps_their_number(load, tmp_path):
    def run(name, processor, people, **options):
        (folder := tmp_path / f"{name}-clips").mkdir()
        for number in range(len(people)):
            speech.write_clip(folder / f"{number}.wav", number, 0.5)
        lines = [f"{number}.wav,hello,{speaker}\n" for number, speaker in enumerate(people)]
        (folder / "metadata.csv").write_text("file_name,text,speaker\n" + "".join(lines))
        rows = load("speech", folder, processor=processor, split="train", **options)
        return train(
            tmp_path / name, tiny_causal_lm(processor.vocab_size), polycorpus.DataCollatorForCodecLM(processor), rows
        )

    def saved(folder):
        return polycorpus.CodecLMProcessor.from_pretrained(folder, audio_tokenizer=codec_lms.SizedCodec())

    first = run("first", codec_lms.toy_processor(), ["george", "jackson"])
    with pytest.raises(CorpusError, match='speakers={"jackson": 1, "lucas": 2}'):
        run("second", saved(first), ["jackson", "lucas"])
    third = run("third", saved(first), ["jackson", "lucas"], speakers={"jackson": 1, "lucas": 2})
    assert json.loads((third / "speakers.json").read_text()) == {"george": 0, "jackson": 1, "lucas": 2}


@pytest.mark.parametrize(("spoken", "expected"), [(["fr", "fr"], "fr"), (["fr", "de"], None), ([None, None], "de")])
def test_whisper_generates_in_the_language_of_its_rows(tmp_path, spoken, expected):
    save_tiny_whisper(tmp_path / "base", seconds=1)
    processor = polycorpus.ASRProcessor.from_pretrained(tmp_path / "base", language="de")
    plain = [speech_recognition.talk(("oui", 0.5), id=str(n), language=each) for n, each in enumerate(spoken)]
    labels = [processor.encode_row(row)[0] for row in plain]
    rows = datasets.Dataset.from_list([{"waveform": each["waveform"], "labels": each["labels"]} for each in labels])
    model = transformers.WhisperForConditionalGeneration.from_pretrained(tmp_path / "base")
    folder = train(tmp_path / "out", model, polycorpus.DataCollatorForASR(processor), rows)
    assert load_model(folder).generation_config.language == expected


def test_prompt_tuning_refuses_label_smoothing_by_name(tmp_path):
    model = peft.get_peft_model(tiny_causal_lm(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(CorpusError, match="prompt tuning"):
        train(tmp_path, model, bases("clm"), label_smoothing_factor=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 2])
def test_a_recipe_keeps_a_trained_head_when_its_rows_lack_a_class(tmp_path, rank):
    def run(name, model, labels, *flags):
        lines = [f"{dna.soft_masked_bases(30, seed=n)},{label}\n" for n, label in enumerate(labels)]
        (tmp_path / f"{name}.csv").write_text("sequence,label\n" + "".join(lines))
        places = [
            tmp_path / f"{name}.csv",
            "--model",
            model,
            "--output-dir",
            tmp_path / name,
            "--cache-dir",
            tmp_path / "c",
        ]
        settings = ["--objective", "classification", "--lora-rank", rank, "--max-steps", 1, "--no-check"]
        return train_dna.main([str(each) for each in (*places, *settings, *flags)]).output_dir

    tiny_masked_lm().save_pretrained(tmp_path / "base")
    first = run("first", tmp_path / "base", "abc")
    with pytest.raises(CorpusError, match="--label-values"):
        run("second", first, "bc")
    third = run("third", first, "bc", "--label-values", "a=0,b=1,c=2", "--learning-rate", 0)
    torch.testing.assert_close(load_model(third).classifier.weight, load_model(first).classifier.weight)
