"""`polycorpus evaluate`."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
from polycorpus.scripts.job_flags import add_job_flags, baseline_job, parse_job, run_of
from polycorpus.scripts.parser import Parser

_DESCRIPTION = "Score a model on held-out rows as its field does, with 95% intervals, and compare it with a baseline."
_SPLIT_HELP = "the one split to score (default: the test splits, else the validation splits, else all the rows)"
_SCORES = "the scores"
_SPLIT_OPTIONS = ("validation_fraction", "validation_chroms", "test_chroms")
_LABEL_OPTIONS = ("label_column", "label_values", "label_type")


@dataclass(kw_only=True)
class ReportOptions:
    group_by: str | None = option(None, "a column, such as speaker: each of its values gets its own figures")
    baseline: str | None = option(None, "another model, to compare with on the same rows", is_path=True)
    html: str | None = option(None, "write a page with the rows that got better and worse, or else the worst rows")
    out: str | None = option(None, "write each row's reference, prediction and scores to this JSONL file")
    overwrite: bool = option(False, "replace files that are not an earlier evaluation's")

    def check_files(self) -> None:
        """Refuse a file that cannot be written, or that is not an earlier evaluation's, before any work is done."""
        if self.out and not self.out.endswith(".jsonl"):
            raise OptionError(f"--out {self.out} would hold JSON lines: end its name with .jsonl.")
        for name, is_ours in ((self.out, _holds_scored_rows), (self.html, _is_report)):
            if not name:
                continue
            path = Path(name).expanduser()
            if path.is_dir():
                raise OptionError(f"{name} is a folder. Give the name of a file.")
            if path.is_file() and path.stat().st_size and not (self.overwrite or is_ours(path)):
                raise OptionError(f"{name} exists. Give --overwrite to replace it, or choose another file.")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_parser("evaluate", _DESCRIPTION, argv)
    kind = take_kind(parser)
    family = add_job_flags(parser, kind)
    parser.flags.pop("embeddings", None)
    parser.describe("split", _SPLIT_HELP)
    parser.add_options(EvaluationOptions, _SCORES, without=set(unused_options(family.name)) - {"metrics"})
    parser.add_options(ReportOptions, _SCORES)  # its group_by takes the place of the builder's
    if "max_length" not in parser.flags and family.name in ("midi", "csm", "codec_lm"):
        parser.add(Flag("max_length", int, "tokens a row, for the loss (default: as in training)", title=_SCORES))
    run = _read_as_the_run_did(parser, kind)
    typed = set(parser.given)
    job = parse_job(parser, kind, family)
    report = parser.options(ReportOptions)
    report.check_files()
    if "max_length" in parser.given and parser.flags["max_length"].owner is None:
        job.settings["max_length"] = parser.value("max_length")
    if "seed" in run and "seed" in job.corpora.builder_options:  # `--seed` must not hold out rows that were trained on
        job.corpora.builder_options["seed"] = run["seed"]
    split_by = run.get("group_by") if run else report.group_by
    if split_by and job.corpora.builder_options.get("validation_fraction"):
        job.corpora.builder_options["group_by"] = str(split_by)
    with working():
        from polycorpus.recipes.scoring.job import evaluate_job

        options = parser.options(EvaluationOptions)
        baseline = baseline_job(parser, job, report.baseline, typed) if report.baseline else None
        labels = {} if run or "label_column" in typed else _label_options(parser, kind, job.options.model)
        splits, result = evaluate_job(job, options, run, baseline=baseline, group_by=report.group_by, labels=labels)
    changed = _changed_split_flags(parser, run)
    if changed:
        result.notes.insert(1, f"{changed[0]} is not the run's, so the model may have been trained on these rows.")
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


def _changed_split_flags(parser: Parser, run: dict[str, object]) -> list[str]:
    """Return the flags by which the user has divided the rows otherwise than the run did."""
    flags = [parser.flags[name] for name in _SPLIT_OPTIONS if run and name in parser.given]
    return [flag.shown for flag in flags if parser.value(flag.name) != _value_in(run, flag)]


def _value_in(run: Mapping[str, object], flag: Flag) -> object:
    """Return what a run gave for a flag, or None."""
    saved = run.get(flag.name)
    if saved is None:
        return None
    return flag.read([json.dumps(saved) if isinstance(saved, dict | list) else str(saved)])


def _label_options(parser: Parser, kind: str, model: str) -> dict[str, object]:
    """Return how the model's run read the labels of its tables, if they were not simply in `label`."""
    run = run_of(model)
    if kind != "dna" or run.get("kind") != kind or "variants" in run or not run.get("label_column"):
        return {}
    return {name: _value_in(run, parser.flags[name]) for name in _LABEL_OPTIONS if run.get(name) is not None}


def _holds_scored_rows(path: Path) -> bool:
    with path.open("rb") as file, suppress(ValueError):
        record = json.loads(file.readline())
        names = [name for name in record if name != "question"] if isinstance(record, dict) else []
        return names[:3] == ["id", "reference", "prediction"]
    return False


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<title>polycorpus evaluation" in file.read(2**10)


def _places(paths: Sequence[str]) -> set[str]:
    return {os.path.realpath(absolute(Location(path))) for path in paths}
