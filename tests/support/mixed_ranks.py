"""Mixes on two ranks, as scenarios of two_ranks.py. The pieces are synthetic."""

import datasets
import torch

from polycorpus import DataCollatorForMidi, MidiProcessor, by_corpus, mix
from polycorpus.scripts import train_midi
from polycorpus.scripts.demos.dna import tiny_causal_lm
from support import midi, runs

SIZES = {"large": {"train": 12, "validation": 5}, "small": {"train": 3, "validation": 1}}  # 1: fewer than the ranks
WAYS = {  # the corpora that are streamed, and the workers
    "cached": ((), 0),
    "streams": (("large", "small"), 0),
    "streams, 2 workers": (("large", "small"), 2),
    "a stream and a cached corpus": (("large",), 0),
}
CROP = 16  # all rows have as many labels, so a corpus's loss is the plain mean of its rows'


def write_corpora(folder):
    places = [f"{name}/{split}/{n}.mid" for name in SIZES for split, size in SIZES[name].items() for n in range(size)]
    midi.write(folder / "mix", {place: midi.song(seed, bars=2) for seed, place in enumerate(places)})


def scenarios(folder, train):
    processor = MidiProcessor()

    def load(name, streaming=False):
        where = {"data_dir": str(folder / "mix" / name), "cache_dir": str(folder / "cache")}
        return datasets.load_dataset("./builders/midi", **where, processor=processor, streaming=streaming)

    def mixed(streamed):
        return mix({name: load(name, name in streamed) for name in SIZES}, weights={"large": 1, "small": 1})

    chosen = runs.Setup(
        lambda streaming=False: mixed(SIZES if streaming else ())["train"],
        lambda: DataCollatorForMidi(processor, max_length=CROP),
        lambda: tiny_causal_lm(processor.vocab_size),
    )
    alone = {name: _mean_loss(chosen, load(name)["validation"]) for name in SIZES}
    for way, (streamed, workers) in WAYS.items():
        data = mixed(streamed)
        args = runs.arguments(folder / "run", per_device_eval_batch_size=1)
        trainer = runs.Trainer(chosen.model(), args, chosen.collator(), eval_dataset=by_corpus(data["validation"]))
        yield f"mix's losses, {way}", {"found": trainer.evaluate(), "alone": alone}
        yield f"mix, {way}", train(chosen, data["train"], folder, dataloader_num_workers=workers)

    for way, flags in {"cached": [], "streams": ["--streaming"]}.items():
        steps = {"max_steps": 9, "per_device_train_batch_size": 2}  # about 6 steps an epoch
        resumed = runs.resumed_difference(chosen, folder / f"mix-{way}", [4, 7], streaming=bool(flags), **steps)
        yield f"resume, mix, {way}", resumed
        flags += [*(f"{folder}/mix/{name}" for name in SIZES), "--weights", "1,1", "--max-length", str(CROP)]
        flags += ["--random-crops"]  # so that every row has as many labels
        flags += ["--output-dir", f"{folder}/mix-{way}/out", "--cache-dir", f"{folder}/mix-{way}/cache"]
        flags += ["--max-steps", "2", "--per-device-eval-batch-size", "1", "--sample-tokens", "4", "--no-check"]
        yield f"recipe, mix, {way}", train_midi.main([*flags, "--report-to", "none", "--disable-tqdm=true"]).metrics


@torch.no_grad()
def _mean_loss(chosen, rows):
    model, collator = chosen.model().eval(), chosen.collator()
    return sum(model(**collator([row])).loss.item() for row in rows) / len(rows)
