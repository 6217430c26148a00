"""`polycorpus build`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from polycorpus.scripts.commands.destination import Destination
from polycorpus.scripts.commands.export import add_shard_flag, exported
from polycorpus.scripts.commands.summary import print_summary, summarise
from polycorpus.scripts.flags import add_flag, load_corpus, load_processor, parse_command, working
from polycorpus.scripts.running.mixes import load_paths

_DESCRIPTION = "Build a corpus into the cache, and print its size, the lengths of its rows and what was skipped."


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_command("build", _DESCRIPTION, argv, _add_flags)
    with working():
        destination = Destination(flags.out, *flags.paths) if flags.out is not None else None
        processor = load_processor(flags.kind, flags.processor, flags.family)
        if processor is not None and flags.ray is None:
            _to_gpu(processor.models())
        with _cluster(flags.ray) as executor:
            data = load_paths(
                flags, partial(load_corpus, flags.kind, processor=processor, _executor=executor), processor
            )
        summary = summarise(data)
        if destination:
            with exported(data, processor, flags) as export:
                destination.write(export)
            summary |= {"out": destination.shown, "outside_files": export.outside}
    print_summary(summary, f"Wrote {destination.shown}" if destination else None, as_json=flags.json)


def _add_flags(parser: Any, family: object) -> None:
    described = "write Parquet shards, the processor and a card to this folder or fsspec URL"
    add_flag(parser, "out", metavar="DIR_OR_URL", help=described)
    add_shard_flag(parser)
    add_flag(parser, "ray", metavar="ADDRESS", help="convert the records on this Ray cluster")


def _to_gpu(models: list[Any]) -> None:
    if not models:
        return
    import torch

    for model in models if torch.cuda.is_available() else ():
        if isinstance(model, torch.nn.Module):
            model.cuda()


def _cluster(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    from polycorpus.builders.engine.ray import on_cluster

    return on_cluster(address)
