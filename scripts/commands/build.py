"""`polycorpus build`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from polycorpus.options import option
from polycorpus.protocol import RowProcessor
from polycorpus.recipes.corpora import load_processor
from polycorpus.scripts.commands.destination import Destination
from polycorpus.scripts.commands.export import ExportOptions, exported_build
from polycorpus.scripts.commands.summary import print_summary, summarise
from polycorpus.scripts.common import add_build_flags, command_parser, corpora_of, take_kind, working

_DESCRIPTION = "Build a corpus into the cache, and print its size, the lengths of its rows and what was skipped."


@dataclass(kw_only=True)
class BuildOptions(ExportOptions):
    out: str | None = option(None, "write Parquet shards, the processor and a card to this folder or fsspec URL")
    ray: str | None = option(None, "convert the records on the Ray cluster at this address")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_parser("build", _DESCRIPTION, argv)
    kind = take_kind(parser)
    family = add_build_flags(parser, kind)
    parser.add_options(BuildOptions, "the output")
    parser.parse()
    options, corpora, source = parser.options(BuildOptions), corpora_of(parser, kind), parser.value("processor")
    family_name = None if family is None else family.name

    last_line = None
    with working():
        destination = None if options.out is None else Destination(options.out, *corpora.paths)
        processor = load_processor(kind, source, family_name)
        if processor is not None and options.ray is None:
            _move_to_gpu(processor)
        with _cluster(options.ray) as executor:
            data = corpora.load(processor, _executor=executor)
        summary = summarise(data)
        if destination is not None:
            with exported_build(data, processor, source, family_name, options, corpora.loading.cache_dir) as export:
                destination.write(export)
            summary |= {"out": destination.shown, "outside_files": export.outside}
            last_line = f"Wrote {destination.shown}"
    print_summary(summary, last_line, as_json=parser.value("json", False))


def _move_to_gpu(processor: RowProcessor) -> None:
    if not processor.models():
        return
    import torch

    if torch.cuda.is_available():
        for model in processor.models():
            if isinstance(model, torch.nn.Module):
                model.cuda()


def _cluster(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    from polycorpus.builders.engine.ray import on_cluster

    return on_cluster(address)
