"""What `Trainer` refuses, and what it evaluates. The data is synthetic and the weights are random."""

import datasets
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, Trainer

import polycorpus
from polycorpus import CorpusError, CorpusWarning
from polycorpus.scripts.demos.dna import tiny_causal_lm
from support import runs

pytestmark = pytest.mark.filterwarnings("ignore", "error:.*nothing shows")

CAUSAL = {"objective": "clm", "reverse_complement": False}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


@pytest.fixture
def arguments(tmp_path):
    return lambda **more: runs.arguments(tmp_path, **{"max_steps": 2, "use_cpu": True, **more})


def tiny(name):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **sizes))


@pytest.mark.parametrize("form", ["rows", "packs", "stream", "stream with workers", "wrapped", "evaluate"])
def test_a_model_that_leaks_stops_before_the_first_step(corpora, arguments, form):
    dna, model = runs.setup("dna", corpora), tiny("bloom")
    collator, data = dna.collator(**CAUSAL, padding_free=True), dna.load(streaming="stream" in form)
    data = polycorpus.pack(data, 100) if form == "packs" else data
    before = [weight.clone() for weight in model.parameters()]
    args = arguments(dataloader_num_workers=int("workers" in form), per_device_train_batch_size=1)
    trainer = Trainer(model, args, (lambda rows: collator(rows)) if form == "wrapped" else collator, data, data)
    with pytest.raises(CorpusError, match=r"BloomForCausalLM lets packed samples see each other.*padding_free=False"):
        trainer.evaluate() if form == "evaluate" else trainer.train()
    assert all(map(torch.equal, before, model.parameters()))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_model_that_needs_a_mask_gets_it_and_trains_as_padded(corpora, arguments, workers):
    dna, losses = runs.setup("dna", corpora), []
    for padding_free in (False, True):
        collator, model = dna.collator(**CAUSAL, padding_free=padding_free), polycorpus.WeightedLM(tiny("mpt"))
        trainer = Trainer(model, arguments(dataloader_num_workers=workers), collator, dna.load())
        losses.append([trainer.train().training_loss, trainer.evaluate(dna.load())["eval_loss"]])
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


@pytest.mark.parametrize("streaming", [False, True])
def test_trying_does_not_change_the_run(corpora, arguments, monkeypatch, streaming):
    midi = runs.setup("midi", corpora)  # with crops, transposition and dropout

    def weights():
        torch.manual_seed(0)
        trainer = Trainer(midi.model(), arguments(), midi.collator(padding_free=True), midi.load(streaming=streaming))
        trainer.train()
        return list(trainer.model.parameters())

    tried = weights()
    monkeypatch.setattr("polycorpus.training.mixin.check_packing", lambda *_: None)
    assert all(map(torch.equal, tried, weights()))


def test_a_collator_is_tried_again_on_another_model(corpora, arguments):
    dna = runs.setup("dna", corpora)
    collator = dna.collator(**CAUSAL, padding_free=True)
    Trainer(tiny_causal_lm(), arguments(), collator, dna.load()).train()
    with pytest.raises(CorpusError, match="see each other"):
        Trainer(tiny("bloom"), arguments(), collator, dna.load()).train()


@pytest.mark.parametrize("action", ["train", "evaluate"])
def test_data_parallel_is_refused(corpora, arguments, action):
    vision, args = runs.setup("vision", corpora), arguments()
    args._n_gpu = 2  # as transformers sets it
    with pytest.raises(CorpusError, match="DataParallel.*torchrun --nproc-per-node 2"):
        getattr(Trainer(vision.model(), args, vision.collator(), vision.load(), vision.load()), action)()


@pytest.mark.parametrize("form", ["rows", "no split", "list", "stream", "workers", "dict", "wrapped"])
def test_what_is_evaluated_gets_no_augmentation(corpora, arguments, form):
    dna = runs.setup("dna", corpora)  # its rows say "train", so they would get either strand and fresh masks
    collator, data = dna.collator(), dna.load(streaming=form in ("stream", "workers"))
    expected = collator(list(polycorpus.as_eval(dna.load())))["labels"]
    data = {"no split": lambda: data.remove_columns("split"), "list": lambda: list(data)}.get(form, lambda: data)()
    seen = []
    trainer = Trainer(
        dna.model(),
        arguments(dataloader_num_workers=int(form == "workers")),
        (lambda rows: collator(rows)) if form == "wrapped" else collator,
        eval_dataset={"a": data, "b": data} if form == "dict" else data,
        compute_metrics=lambda predicted: seen.append(predicted.label_ids) or {},
    )
    trainer.evaluate()
    trainer.predict(data)
    assert [labels.tolist() for labels in seen] == [expected.tolist()] * (2 + (form == "dict"))
    trainer.train_dataset = dna.load().select([0])  # training goes on drawing afresh
    assert len({str(next(iter(trainer.get_train_dataloader()))["labels"]) for _ in range(3)}) > 1


def test_another_collator_gets_no_new_column(arguments):
    rows, seen = datasets.Dataset.from_list([{"input_ids": [1, 2]}]), []
    trainer = polycorpus.CorpusTrainer(tiny_causal_lm(), arguments(), lambda rows: seen.extend(rows) or {})
    list(trainer.get_eval_dataloader(rows))
    assert seen == [{"input_ids": [1, 2]}]


@pytest.fixture
def sft(tmp_path, monkeypatch):
    trl = pytest.importorskip("trl")
    monkeypatch.setenv("CI", "1")  # or it reports its use to the Hub

    def make(model, collator, rows, processor=None, **more):
        quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "bf16": False}
        args = trl.SFTConfig(str(tmp_path), max_steps=1, remove_unused_columns=False, **quiet, **more)
        return trl.SFTTrainer(model, args, collator, rows, processing_class=processor or collator.processor)

    return make


@pytest.mark.parametrize(
    ("kind", "options"),
    [("dna", CAUSAL), ("dna", {**CAUSAL, "padding_free": True}), ("midi", {}), ("vision", {})],
)
def test_sft_trainer_gives_the_stock_loss(corpora, arguments, sft, kind, options):
    chosen, losses = runs.setup(kind, corpora), []
    for make in (sft, lambda model, *more: Trainer(model, arguments(max_steps=1), *more)):
        torch.manual_seed(0)
        model = tiny_causal_lm() if kind == "dna" else chosen.model()
        losses.append(make(model, chosen.collator(**options), chosen.load()).train().training_loss)
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_sft_trainer_is_refused_a_loss_that_it_would_get_wrong(corpora, sft):
    dna, midi, speech = (runs.setup(kind, corpora) for kind in ("dna", "midi", "speech"))
    for chosen, model, options, named in (
        (dna, polycorpus.WeightedLM(tiny_causal_lm()), CAUSAL, "the loss of WeightedLM"),
        (dna, tiny_causal_lm(), {}, "objective='mlm'"),
        (midi, midi.model(), {"shifted": True}, "shifted=True"),
        (speech, speech.model(), {}, "CSMForTraining and the batches of DataCollatorForCSM"),
    ):
        with pytest.raises(CorpusError, match=f"{named}.*CorpusTrainer"):
            sft(model, chosen.collator(**options), chosen.load())


def test_sft_trainer_needs_our_collator_for_our_vision_processor(corpora, sft):
    vision = runs.setup("vision", corpora)
    with pytest.raises(CorpusError, match="as data_collator"):
        sft(vision.model(), None, vision.load(), processor=vision.collator().processor)


def test_a_processor_without_a_transformers_tokenizer_is_saved_in_checkpoints(corpora, arguments, tmp_path):
    midi = runs.setup("midi", corpora)
    collator, args = midi.collator(), arguments(save_strategy="steps", train_sampling_strategy="group_by_length")
    trainer = Trainer(midi.model(), args, collator, midi.load(), processing_class=collator.processor)
    trainer.train()
    saved = polycorpus.MidiProcessor.from_pretrained(tmp_path / "checkpoint-2")
    assert trainer.processing_class is collator.processor and saved.stamp() == collator.processor.stamp()


def test_sft_trainer_may_not_cut_rows_in_silence(corpora, sft):
    midi = runs.setup("midi", corpora)
    with pytest.raises(CorpusError, match="first 8 tokens.*skip_prepare_dataset"):
        sft(midi.model(), midi.collator(), midi.load(), max_length=8)
    with pytest.warns(CorpusWarning, match="skip_prepare_dataset"):
        sft(midi.model(), midi.collator(), midi.load(streaming=True), max_length=8)
    whole = sft(midi.model(), midi.collator(), midi.load(), max_length=8, dataset_kwargs={"skip_prepare_dataset": True})
    assert next(iter(whole.get_train_dataloader()))["input_ids"].shape[1] > 8


@pytest.mark.slow
def test_a_csm_laid_out_as_sesames_resumes(corpora, tmp_path):
    speech = runs.setup("speech", corpora)

    def model():
        loaded = speech.model()
        loaded.config.transformers_weights = "transformers.safetensors.index.json"  # as loading that checkpoint sets
        return loaded

    assert runs.resumed_difference(speech._replace(model=model), tmp_path, [1], max_steps=2, use_cpu=True) == [0]
