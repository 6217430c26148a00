"""The program that test_ranks.py launches once with torchrun. Each rank writes down what happened."""

import gc
import json
import os
import runpy
import signal
import sys
import warnings
from importlib import import_module
from pathlib import Path
from unittest import mock

import datasets
import torch
import transformers
from datasets.distributed import split_dataset_by_node

from polycorpus import as_eval
from support import fsdp_ranks, labelled_logits, losses, mixed_ranks, projector, runs, weighted_lm
from support.launching import record_results
from support.speech import toy_processor

RECIPES = ("speech", "vision", "midi", "dna", "music")
EPOCHS = {
    f"{kind}, {'stream' if streaming else 'cached'}, {workers} workers": (kind, streaming, workers)
    for kind in runs.KINDS
    for streaming in (False, True)
    for workers in (0, 2)
}
RESUMES = {
    "cached": {},
    "grouped": {"train_sampling_strategy": "group_by_length"},
    "stream": {"streaming": True},
    "persistent": {"streaming": True, "dataloader_num_workers": 2, "dataloader_persistent_workers": True},
}


class TwoEpochs(transformers.TrainerCallback):
    ended = 0

    def on_epoch_end(self, args, state, control, **kwargs):
        self.ended += 1
        control.should_training_stop = self.ended == 2


def train(chosen, data, folder, size=2, collator=None, evaluate=False, **settings):
    args = runs.arguments(folder / "run", max_steps=50, per_device_train_batch_size=size, **settings)
    trainer = runs.Watcher(
        chosen.model(), args, runs.Tagged(collator or chosen.collator()), data, callbacks=[TwoEpochs()]
    )
    loss = trainer.evaluate(data)["eval_loss"] if evaluate else None  # first, as for a baseline
    trainer.train()
    weights = sum(float(weight.detach().double().sum()) for weight in trainer.model.parameters())
    return {"seen": trainer.seen, "weights": weights, "eval_loss": loss}


def scenarios(folder, rank):
    setups = {kind: runs.setup(kind, folder) for kind in runs.KINDS}
    speech, vision, midi, dna = (setups[kind] for kind in ("speech", "vision", "midi", "dna"))
    counting = toy_processor()
    speech.load(processor=counting)
    yield "clips encoded", counting.audio_tokenizer.calls

    for name, (kind, streaming, workers) in EPOCHS.items():
        data = setups[kind].load(streaming=streaming)
        yield name, train(setups[kind], data, folder, dataloader_num_workers=workers, evaluate=not workers)

    stream = midi.load(streaming=True)
    rows = midi.load().with_format(None).to_list()
    lopsided = datasets.IterableDataset.from_generator(_rows, gen_kwargs={"shards": [rows[:1], rows[1:]]})
    lopsided.info.dataset_name = stream.info.dataset_name  # so that it counts as ours
    yield "1 row and 12", train(midi, lopsided, folder)
    yield (
        "one shard",
        train(midi, midi.load().with_format(None).to_iterable_dataset(), folder, dataloader_num_workers=2),
    )
    yield "split by the user", train(midi, split_dataset_by_node(stream, rank, 2), folder, evaluate=True)
    yield "shuffled stream", train(dna, dna.load(streaming=True).shuffle(seed=1, buffer_size=4), folder)
    yield "dispatch off", train(midi, stream, folder, accelerator_config={"dispatch_batches": False})
    yield "accumulation", train(midi, stream, folder, gradient_accumulation_steps=3)
    yield "grouped", train(midi, midi.load(), folder, train_sampling_strategy="group_by_length")
    yield (
        "padding-free stream",
        train(speech, speech.load(streaming=True), folder, 2, speech.collator(padding_free=True)),
    )
    yield "no image, checkpointing", train(vision, vision.load(), folder, activation_checkpointing=True)
    yield "size 1, cached", train(midi, midi.load(), folder, size=1)
    yield "size 1, stream", train(midi, stream, folder, size=1)

    for name, chosen in (("vision", vision), ("dna", labelled_logits.with_large_vocabulary(dna))):
        yield f"labelled logits, {name}", labelled_logits.compared(chosen, folder / "run")

    for family in losses.FAMILIES:
        yield f"loss, {family}", losses.errors(family, folder, rows_at_once=2, steps=2, smoothing=0.1)

    yield "weighted loss", weighted_lm.on_this_rank(folder / "run")
    yield "projector", projector.compared(vision, folder / "run")

    args = runs.arguments(folder / "run", per_device_eval_batch_size=2)
    trainer = transformers.Trainer(midi.model(), args, midi.collator(padding="max_length", max_length=8))
    cached, streamed = (trainer.predict(as_eval(data)).label_ids for data in (midi.load(), stream))
    yield "predictions", {"cached": cached.tolist(), "stream": streamed.tolist()}

    for name, settings in RESUMES.items():
        steps = {"max_steps": 9, "per_device_train_batch_size": 2}  # 4 steps an epoch
        yield f"resume, {name}", runs.resumed_difference(dna, folder / name, [4, 6], **steps, **settings)

    for recipe in RECIPES:
        flags = json.loads((folder / f"recipe-{recipe}/flags.json").read_text())
        places = ["--output-dir", f"{folder}/recipe-{recipe}/out", "--cache-dir", f"{folder}/cache"]
        more = ["--max-steps", "3", "--logging-steps", "1", "--report-to", "none", "--disable-tqdm=true"]
        main = import_module(f"polycorpus.scripts.train_{recipe}").main
        yield f"recipe, {recipe}", main([*flags, *places, *more, "--streaming"]).losses

    yield "recipe, a rank without images", as_a_module("train_vision", folder / "one-image")

    yield from mixed_ranks.scenarios(folder, train)
    yield from fsdp_ranks.scenarios(folder)  # last: accelerate keeps FSDP on for the process


def as_a_module(script, folder):
    """As `torchrun -m` runs it. Returns the names of the files that it wrote."""
    with mock.patch("sys.argv", [script, *json.loads((folder / "flags.json").read_text())]):
        runpy.run_module(f"polycorpus.scripts.{script}", run_name="__main__")
    torch.distributed.barrier()
    return os.listdir(folder / "out")


def _rows(shards):
    for shard in shards:
        yield from shard


def after_each():
    signal.alarm(300)  # a hang ends the launch
    gc.collect()
    gc.freeze()  # as in conftest.py


def main(folder):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    record_results(folder, scenarios(folder, int(os.environ["RANK"])), after_each)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
