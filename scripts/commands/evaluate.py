"""`polycorpus evaluate`."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from polycorpus.errors import OptionError
from polycorpus.options import option
from polycorpus.recipes.running.locations import Location, absolute
from polycorpus.recipes.running.saved_run import RUN_NAME, read_run
from polycorpus.recipes.scoring.options import EvaluationOptions, unused_options
from polycorpus.registry import builder_class
from polycorpus.scripts.common import command_parser, take_kind, working
from polycorpus.scripts.config import Config
from polycorpus.scripts.flags import Flag
from polycorpus.scripts.job_flags import add_job_flags, parse_job
from polycorpus.scripts.parser import Parser

_DESCRIPTION = "Score a model on held-out rows as its field does, with 95% intervals, and compare it with a baseline."
_SPLIT_HELP = "the one split to score (default: the test splits, else the validation splits, else all the rows)"
_SCORES = "the scores"


@dataclass(kw_only=True)
class ReportOptions:
    group_by: str | None = option(None, "a column, such as speaker: each of its values gets its own figures")
    baseline: str | None = option(None, "another model, to compare with on the same rows", is_path=True)
    html: str | None = option(None, "write a page with the rows that got better and worse, or else the worst rows")
    out: str | None = option(None, "write each row's reference, prediction and scores to this JSONL file")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_parser("evaluate", _DESCRIPTION, argv)
    kind = take_kind(parser)
    family = add_job_flags(parser, kind)
    parser.flags.pop("embeddings", None)
    parser.describe("split", _SPLIT_HELP)
    parser.add_options(EvaluationOptions, _SCORES, without=unused_options(family.name))
    parser.add_options(ReportOptions, _SCORES)  # its group_by takes the place of the builder's
    if "max_length" not in parser.flags and family.name in ("midi", "csm", "codec_lm"):
        parser.add(Flag("max_length", int, "tokens a row, for the loss (default: as in training)", title=_SCORES))
    run = _read_as_the_run_did(parser, kind)
    job = parse_job(parser, kind, family)
    report = parser.options(ReportOptions)
    if report.out and not report.out.endswith(".jsonl"):
        raise OptionError(f"--out {report.out} would hold JSON lines: end its name with .jsonl.")
    if "max_length" in parser.given and parser.flags["max_length"].owner is None:
        job.settings["max_length"] = parser.value("max_length")
    split_by = run.get("group_by") if run else report.group_by
    if split_by and job.corpora.builder_options.get("validation_fraction"):
        job.corpora.builder_options["group_by"] = str(split_by)
    with working():
        from polycorpus.recipes.scoring.job import evaluate_job

        options = parser.options(EvaluationOptions)
        splits, result = evaluate_job(job, options, run, baseline=report.baseline, group_by=report.group_by)
    if os.environ.get("RANK", "0") != "0":
        return
    header = {"kind": kind, "model": job.options.model, "splits": splits}
    print(json.dumps(header | result.summary) if parser.value("json") else result)
    written = [result.save_html(report.html)] if report.html else []
    written += [result.save_predictions(report.out)] if report.out else []
    if written and not parser.value("json"):
        print(f"Wrote {' and '.join(map(str, written))}")


def _read_as_the_run_did(parser: Parser, kind: str) -> dict[str, object]:
    """If `--model` was trained on PATH, take the builder's flags from that run, and return the run's settings.

    Its held-out rows are then held out here too. Scoring all of PATH would mostly score what the model has seen.
    """
    parser.read_texts()
    parser.require("model")
    folder = Path(parser.given["model"][-1]).resolve()
    if folder.name.startswith("checkpoint-"):
        folder = folder.parent
    run = read_run(folder)
    if run.get("kind") != kind:
        return {}
    saved = Config(str(folder / RUN_NAME))
    if not _places(parser.given["path"]) <= _places(saved.texts(parser.flags["path"])):
        return {}
    others = {"keep_columns", "label_column"} if "variants" in run else {"keep_columns"}  # that label is the variants'
    for name, flag in parser.flags.items():
        if flag.owner is builder_class(kind).OPTIONS and name not in parser.given and name not in others:
            parser.argv += [f"--{name}={text}" for text in saved.texts(flag)]
    return run


def _places(paths: Sequence[str]) -> set[str]:
    return {os.path.realpath(absolute(Location(path))) for path in paths}
