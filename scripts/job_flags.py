"""The flags of the commands that run a trained model, and the `Job` that they ask for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polycorpus.families.base import Family
from polycorpus.options import options_of
from polycorpus.recipes.corpora import Corpora
from polycorpus.recipes.options import LoadOptions, MixOptions
from polycorpus.recipes.prediction.options import JobOptions
from polycorpus.recipes.running.saved_run import RUN_NAME, read_run
from polycorpus.registry import builder_class
from polycorpus.scripts.common import add_corpus_flags, last
from polycorpus.scripts.parser import Parser
from polycorpus.scripts.run_flags import choose_recipe

if TYPE_CHECKING:
    from polycorpus.recipes.prediction.job import Job

_MODEL = "the model"
_PATH_HELP = "a folder, a file, an archive, a glob, or hf://datasets/NAME"


def add_job_flags(parser: Parser, kind: str) -> Family:
    """Add PATH, `--model` and the options of the builder, the processor and the predictor. Return the family."""
    family, _ = choose_recipe(parser, kind)
    spec = family.predictor_spec()
    parser.usage = "PATH --model MODEL [flags]"
    add_corpus_flags(parser, kind, without=("unlabelled", *spec.without))
    parser.describe("path", _PATH_HELP)
    for field, _ in options_of(MixOptions):  # each row is used once
        del parser.flags[field.name]
    parser.add_options(JobOptions, _MODEL)
    if spec.processor_options is not None:
        parser.add_options(spec.processor_options, _MODEL)
    parser.add_options(spec.options, "the predictions")
    return family


def parse_job(
    parser: Parser, kind: str, family: Family, *, needs_path: bool = True, required: Sequence[str] = ()
) -> "Job":
    """Read the command line. A flag that shapes the model's inputs is by default as it was in training."""
    if not needs_path:
        del parser.flags["path"]
    parser.read_texts()
    parser.require("model", *required)
    spec = family.predictor_spec()
    trained = run_of(last(parser.given["model"]) or "")
    rivals = {"window_size", "whole_records"}  # of which a user's choice of one overrules the other
    overruled = rivals if rivals & parser.given.keys() else set()
    for name in set(spec.inherited) - overruled:
        if name in parser.flags and trained.get(name) is not None:
            parser.given.setdefault(name, [str(trained[name])])
    parser.read_values()
    from polycorpus.recipes.prediction.job import Job

    builder_options = parser.values(builder_class(kind).OPTIONS)
    seed = parser.value("seed", trained.get("seed"))
    if seed is not None and builder_options.get("validation_fraction"):  # so that the split is the run's
        builder_options["seed"] = seed
    corpora = Corpora(kind, parser.value("path", []), builder_options, parser.options(LoadOptions))
    processor_settings = {} if spec.processor_options is None else parser.values(spec.processor_options)
    return Job(family, corpora, parser.options(JobOptions), parser.values(spec.options), processor_settings)


def baseline_job(parser: Parser, job: "Job", model: str, typed: Collection[str]) -> "Job":
    """Return the job for another model, on the same rows.

    If a run made that model, its inputs are built as in its own training, but for the flags that the user has `typed`.
    """
    spec, trained = job.family.predictor_spec(), run_of(model)
    settings = dict(job.settings)
    for name in spec.inherited if trained else ():
        flag = parser.flags.get(name)
        if flag is None or flag.owner is not spec.options or name in typed:
            continue
        settings.pop(name, None)
        if trained.get(name) is not None:
            settings[name] = flag.read([str(trained[name])])
    return replace(job, options=replace(job.options, model=model), settings=settings)


def run_of(model: str) -> Mapping[str, Any]:
    """Return the settings of the run that saved a model or a checkpoint, if they are at hand."""
    folder = Path(model)
    if folder.is_dir():
        is_checkpoint = folder.resolve().name.startswith("checkpoint-")
        return read_run(folder) or (read_run(folder.resolve().parent) if is_checkpoint else {})
    from huggingface_hub import hf_hub_download

    try:
        return read_run(Path(hf_hub_download(model, RUN_NAME)).parent)
    except (OSError, ValueError):  # it has none; or loading the model tells why
        return {}
