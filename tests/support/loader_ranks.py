"""`dataloader` on two ranks, in plain PyTorch, accelerate and Lightning. test_two_ranks.py launches this once."""

import faulthandler
import os
import sys
import warnings
from itertools import chain, islice
from pathlib import Path

import datasets
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from datasets.distributed import split_dataset_by_node
from lightning import Fabric
from torch.utils.data import DataLoader

from polycorpus import CorpusError, DataCollatorForDNA, DNAProcessor, dataloader, mix, pack
from polycorpus.scripts.demos.dna import tiny_causal_lm
from support import runs
from support.launching import record_results
from support.other_loops import (
    Counter,
    collator,
    content,
    epochs,
    lightning_parts,
    lightning_trainer,
    load,
    resumed_runs,
)

WAYS = {"cached": (False, 0), "cached, workers": (False, 2), "stream": (True, 0), "stream, workers": (True, 2)}


def error_of(run):
    try:
        run()
    except CorpusError as error:
        return str(error)
    return None


def plain(folder, rank):
    cached, stream = load(folder), load(folder, streaming=True)
    early = dataloader(cached, collator(), 2)
    yield "before the group", {"len": len(early), "error": error_of(lambda: list(early))}
    torch.distributed.init_process_group("gloo")
    yield "made early", epochs(early)

    for way, (streaming, workers) in WAYS.items():
        rows = stream if streaming else cached
        yield way, epochs(dataloader(rows, collator(), 2, num_workers=workers))
        broken, resumed = (dataloader(rows, collator(), 2, num_workers=workers) for _ in range(2))
        broken.set_epoch(1)
        before = [content(batch) for batch in islice(broken, 2)]
        state = [broken.state_dict() if rank == 0 else None]
        torch.distributed.broadcast_object_list(state)
        resumed.load_state_dict(state[0])
        yield f"resumed, {way}", before + epochs(resumed)[0]

    by_node = split_dataset_by_node(stream, rank, 2)
    yield "split by the user", epochs(dataloader(by_node, collator(), 2))
    for name, rows in {"cached": cached, "stream": stream, "split by the user": by_node}.items():
        for size in (1, 2, 4):
            yield f"evaluation, {name}, {size}", epochs(dataloader(rows, collator(), size, training=False))
        yield f"drop_last, {name}", epochs(dataloader(rows, collator(), 2, drop_last=True))

    for name, rows in {"cached": cached, "stream": stream}.items():
        mixed = mix({"all": rows, "few": cached.select(range(3))}, weights={"all": 1, "few": 1})
        yield f"mix, {name}", epochs(dataloader(mixed, collator(), 2))
        packing = DataCollatorForDNA(DNAProcessor(), objective="clm", padding_free=True)
        model = torch.nn.parallel.DistributedDataParallel(tiny_causal_lm())
        batches = list(dataloader(pack(rows, 70), runs.Tagged(packing), 2, model=model))
        members = [[each for packed in batch["ids"] for each in packed] for batch in batches]
        yield f"packs, {name}", {"ids": members, "tried": packing._boundaries is not None}

    differing = {
        "rows": dataloader(cached.select(range(12)).shard(2, rank), collator(), 2),
        "no ids": dataloader(cached.select(range(12)).shard(2, rank).remove_columns("id"), collator(), 2),
        "seed": dataloader(cached, collator(), 2, seed=rank),
        "shuffle": dataloader(stream.shuffle(seed=rank), collator(), 2),
    }
    yield "differing", {name: error_of(loader.__iter__().__next__) for name, loader in differing.items()}
    yield "alone", epochs(dataloader(stream, collator(), 2, distributed=False), 1) if rank else None
    groups = [torch.distributed.new_group([each]) for each in range(2)]
    yield "own group", epochs(dataloader(cached, collator(), 2, group=groups[rank]), 1)


def accelerated(folder):
    for name, rows in {"cached": load(folder), "stream": load(folder, streaming=True)}.items():
        runs_seen = []
        for is_resumed in (False, True):
            accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
            model = Counter()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
            model, optimizer, loader = accelerator.prepare(model, optimizer, dataloader(rows, collator(), 2))
            if is_resumed:
                accelerator.load_state(folder / name)
            seen, syncs = [], []
            for epoch in range(loader.epoch, 2):
                loader.set_epoch(epoch)
                for batch in loader:
                    with accelerator.accumulate(model):
                        accelerator.backward(model(batch["input_ids"]))
                        optimizer.step()
                        optimizer.zero_grad()
                    seen.append(content(batch))
                    syncs.append(accelerator.sync_gradients)
                    if len(seen) == 3 and not is_resumed:
                        accelerator.save_state(folder / name)
            runs_seen.append({"seen": seen, "syncs": syncs, "weights": model.module.weight.tolist()})
        yield f"accelerate, {name}", runs_seen
        loader = accelerator.prepare(dataloader(rows, collator(), 4, training=False))
        gathered = [accelerator.gather_for_metrics({"labels": batch["labels"]})["labels"] for batch in loader]
        yield f"gathered, {name}", torch.cat(gathered).tolist()
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(split_batches=True))
    yield "split_batches", epochs(accelerator.prepare(dataloader(load(folder), collator(), 4)))


def under_lightning(folder, rank):
    lightning, Module, Data = lightning_parts()
    ddp = {"strategy": "ddp", "devices": 2, "max_epochs": 2}
    stream = load(folder, streaming=True)

    def fit(*data, **settings):
        module = Module()
        lightning_trainer(lightning, folder, **ddp | settings).fit(module, *data)
        return {"trained": module.trained, "evaluated": module.evaluated, "weights": module.model.weight.tolist()}

    for way, (streaming, workers) in WAYS.items():
        rows = load(folder, streaming=streaming)
        options = {"num_workers": workers}
        yield f"lightning, {way}", fit(Data(rows, **options))
        saving = {"every_n_train_steps": 2}
        same = resumed_runs(rows, folder / f"lightning {way}", saving, options=options, only=slice(3), **ddp)
        yield f"lightning resumed, {way}", same

    def torch_loader(rows, loader_class=DataLoader):
        return loader_class(rows, 2, collate_fn=collator())

    yield "torch loader", fit(torch_loader(stream), torch_loader(stream))
    yield "torch loader, on purpose", fit(torch_loader(stream), use_distributed_sampler=False)
    yield "torch loader, split", fit(torch_loader(split_dataset_by_node(stream, rank, 2).take(4)))
    own = stream.filter(lambda _, index: index % 2 == rank and index < 12, with_indices=True)
    yield "torch loader, filtered", fit(torch_loader(own))
    yield "torch loader, subclass", error_of(lambda: fit(torch_loader(stream, type("Mine", (DataLoader,), {}))))
    yield "torch loader, no seed", error_of(lambda: fit(torch_loader(stream.shuffle())))
    yield (
        "torch loader, own shards",
        fit(torch_loader(stream.shard(2, rank, contiguous=False).shuffle()), limit_train_batches=2),
    )
    fabric = Fabric(accelerator="cpu", strategy="ddp", devices=2)
    fabric.launch()
    for name, loader in {"ours": dataloader(load(folder), collator(), 2), "torch": torch_loader(stream)}.items():
        yield f"fabric, {name}", [content(batch) for batch in fabric.setup_dataloaders(loader)]
    trainer = lightning_trainer(lightning, folder, **ddp)
    yield "predicted", trainer.predict(Module(), dataloader(load(folder), collator(), 2))


def main(folder):
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    rank = int(os.environ["RANK"])
    scenarios = chain(plain(folder, rank), accelerated(folder), under_lightning(folder, rank))
    # A hang ends the launch, and shows where it is.
    record_results(folder, scenarios, lambda: faulthandler.dump_traceback_later(180, exit=True))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
