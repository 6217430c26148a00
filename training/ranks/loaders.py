"""From accelerate's loader to one that trains on each row once an epoch."""

from typing import Any

import datasets
from accelerate.data_loader import BatchSamplerShard, DataLoaderAdapter, SeedableRandomSampler
from torch.utils.data import DataLoader, IterableDataset
from transformers import Trainer, TrainingArguments

from polycorpus.training.ranks.rounds import EvenBatches, SeededByEpoch, even_cuts, refuse_too_few_rows
from polycorpus.training.ranks.stream_loader import stream_loader


def our_loader(trainer: Trainer, dataset: object, stock: DataLoader, size: int, *, training: bool) -> DataLoader:
    """Return the loader to use in place of `stock`, accelerate's loader of batches of `size` rows."""
    accelerator = trainer.accelerator
    args = trainer.args
    splits_a_batch = getattr(accelerator.parallelism_config, "non_data_parallel_size", 1) > 1  # as with tensor parallel
    if splits_a_batch or not isinstance(stock, DataLoaderAdapter):
        return stock
    # A batch without images gives the vision tower no gradient, for which the other ranks would wait. `Trainer` allows
    # for that by itself, but not with activation checkpointing, though only the reentrant kind minds.
    is_reentrant = (args.activation_checkpointing_kwargs or {}).get("use_reentrant")
    if training and accelerator.ddp_handler and args.ddp_find_unused_parameters is None and not is_reentrant:
        accelerator.ddp_handler.find_unused_parameters = True
    if accelerator.split_batches:
        size //= accelerator.num_processes
    if training and not isinstance(dataset, IterableDataset):
        _deal_rows(stock, size, args)
    if not isinstance(dataset, IterableDataset) or hasattr(dataset, "__len__"):  # `Trainer` plans its steps from that
        return stock
    loader = stream_loader(dataset, stock, size, accelerator, training=training, drop_last=args.dataloader_drop_last)
    kept = getattr(trainer, "_eval_dataloaders", {})  # for their persistent workers
    kept.update({name: loader for name in kept if kept[name] is stock})
    return loader


def _deal_rows(loader: Any, size: int, args: TrainingArguments) -> None:
    """Make the loader shuffle alike on every rank, and give each row to one rank once an epoch."""
    shard = loader.batch_sampler if isinstance(loader.batch_sampler, BatchSamplerShard) else None
    batches = loader.batch_sampler if shard is None else shard.batch_sampler
    sampler = getattr(batches, "sampler", None)
    if sampler is None:  # "batch_rebalance" deals its own batches
        return
    seed = args.seed if args.data_seed is None else args.data_seed
    if isinstance(getattr(sampler, "lengths", None), datasets.Column):
        sampler.lengths = sampler.lengths[:]  # it would otherwise fetch each from Arrow, in every epoch
    if isinstance(sampler, SeedableRandomSampler):
        sampler.initial_seed = seed  # not whatever torch was last seeded with on this rank
    elif hasattr(sampler, "generator"):
        sampler = SeededByEpoch(sampler, seed)
        batches.sampler = sampler
    if shard is None:
        return
    shard.sampler = sampler  # where a resumed loader looks for it, to set the epoch
    if not args.dataloader_drop_last:
        refuse_too_few_rows(len(sampler), shard.num_processes)
        shard.batch_sampler = EvenBatches(sampler, even_cuts(len(sampler), size, shard.num_processes))
        shard.batch_size = None
        shard.split_batches = False
