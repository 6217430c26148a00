"""What the stock `Trainer` saves, and what it resumes on. The weights are random and the data is synthetic."""

import peft
import pytest
import torch
import transformers
from transformers import Trainer

import polycorpus
from polycorpus import CorpusError, load_model
from polycorpus.scripts.demos.asr import save_tiny_whisper
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support import codec_lms, dna, runs, speech_recognition

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


def trained(folder, model, collator, rows, **settings):
    """Returns the two folders that the run saved."""
    args = runs.arguments(folder, max_steps=2, save_strategy="steps", save_steps=2, use_cpu=True, **settings)
    trainer = Trainer(model, args, collator, rows)
    trainer.train()
    trainer.save_model()
    return [folder, folder / "checkpoint-2"]


def adapted(model, **settings):
    return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules="all-linear", **settings))


@pytest.mark.parametrize("kind", ["vision", "midi", "dna"])
def test_every_folder_has_the_collators_processor_and_no_token(corpora, tmp_path, kind):
    chosen, token = runs.setup(kind, corpora), "hf_made_up_for_this_test"
    collator = chosen.collator()
    for folder in trained(tmp_path, chosen.model(), collator, chosen.load(), hub_token=token):
        assert type(collator.processor).from_pretrained(folder).stamp() == collator.processor.stamp()
        assert (folder / "training_args.bin").exists()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and token.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("wrap", [lambda model: model, adapted], ids=["whole", "lora"])
def test_whisper_keeps_its_language_and_task(tmp_path, wrap):
    save_tiny_whisper(tmp_path / "base", seconds=1)
    processor = polycorpus.ASRProcessor.from_pretrained(tmp_path / "base", language="de", task="translate")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(tmp_path / "base")
    model.generation_config.is_multilingual = True
    model, collator = wrap(model), polycorpus.DataCollatorForASR(processor)
    rows = [speech_recognition.talk(("hello", 0.5))]
    for folder in trained(tmp_path / "out", model, collator, rows):
        loaded = load_model(folder)
        assert (loaded.generation_config.language, loaded.generation_config.task) == ("de", "translate")
        torch.testing.assert_close(loaded(**collator(rows)).logits, model.eval()(**collator(rows)).logits)


@pytest.mark.parametrize("lora", [False, True])
def test_a_classifier_keeps_the_names_of_its_classes(load, tmp_path, lora):
    names = ["quiet", "active", "poised"]
    lines = [f"{dna.soft_masked_bases(30, seed=n)},{names[n % 3]}\n" for n in range(9)]
    (tmp_path / "t.csv").write_text("sequence,label\n" + "".join(lines))
    values = {name: number for number, name in enumerate(names)}
    rows = load("dna", data_files=str(tmp_path / "t.csv"), label_values=values, split="train")
    tiny_masked_lm().save_pretrained(tmp_path / "base")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=3)
    model = adapted(model, task_type="SEQ_CLS", modules_to_save=["pooler"]) if lora else model
    collator = polycorpus.DataCollatorForDNA(polycorpus.DNAProcessor(), objective="classification")
    batch = collator(list(rows))
    for folder in trained(tmp_path / "out", model, collator, rows):
        loaded = load_model(folder)
        assert loaded.config.id2label == dict(enumerate(names))
        torch.testing.assert_close(loaded(**batch).logits, model.eval()(**batch).logits)


def test_an_adapter_keeps_the_tokens_that_the_run_added(corpora, load, tmp_path):
    processor = codec_lms.toy_processor()
    tiny_causal_lm(258).save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    base.resize_token_embeddings(processor.vocab_size, mean_resizing=False)
    model = adapted(base, modules_to_save=["embed_tokens", "lm_head"])
    rows = load("speech", corpora / "speech", processor=processor, split="train")
    collator = polycorpus.DataCollatorForCodecLM(processor)
    loaded, batch = load_model(trained(tmp_path / "out", model, collator, rows)[0]), collator([rows[0]])
    torch.testing.assert_close(loaded(**batch).logits, model.eval()(**batch).logits)
    assert loaded.generation_config.pad_token_id == processor.pad_token_id


@pytest.mark.parametrize("order", [(adapted, lambda model: model), (lambda model: model, adapted)])
def test_an_adapter_and_a_whole_model_never_share_a_folder(corpora, tmp_path, order):
    midi = runs.setup("midi", corpora)
    trained(tmp_path, order[0](midi.model()), midi.collator(), midi.load())
    with pytest.raises(CorpusError, match="from another run"):
        trained(tmp_path, order[1](midi.model()), midi.collator(), midi.load())


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(CorpusError, match="holds no model"):
        load_model(tmp_path)


@pytest.mark.parametrize("form", ["cached", "packed", "stream"])
def test_resuming_on_other_rows_stops(corpora, tmp_path, form):
    chosen = runs.setup("dna", corpora)

    def train(window_size, checkpoint=None, **settings):
        rows = chosen.load(streaming=form == "stream", window_size=window_size)
        rows = polycorpus.pack(rows, 64) if form == "packed" else rows
        args = runs.arguments(tmp_path, max_steps=2, save_strategy="steps", save_steps=1, use_cpu=True, **settings)
        return Trainer(chosen.model(), args, chosen.collator(), rows).train(checkpoint).global_step

    checkpoint = str(tmp_path / "checkpoint-1")
    assert train(32) == train(32, checkpoint) == 2
    with pytest.raises(CorpusError, match="Cannot resume: the training rows differ"):
        train(16, checkpoint)
    assert train(16, checkpoint, ignore_data_skip=True) == 2


def test_evaluating_rows_whose_classes_are_numbered_otherwise_stops(load, tmp_path):
    def rows(name, labels):
        (tmp_path / name).write_text(
            "sequence,label\n" + "".join(f"ACG{'T' * n},{each}\n" for n, each in enumerate(labels))
        )
        return load("dna", data_files=str(tmp_path / name), split="train")

    model = transformers.BertForSequenceClassification(tiny_masked_lm(num_labels=3).config)
    collator = polycorpus.DataCollatorForDNA(polycorpus.DNAProcessor(), objective="classification")
    trainer = Trainer(
        model, runs.arguments(tmp_path / "out", use_cpu=True), collator, rows("a.csv", ["exon", "intron", "utr"])
    )
    assert trainer.evaluate(rows("b.csv", ["utr", "intron", "exon"]))["eval_loss"] > 0
    with pytest.raises(CorpusError, match="number their classes"):
        trainer.evaluate(rows("c.csv", ["intron", "utr"]))
