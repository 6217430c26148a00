"""`polycorpus predict`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from polycorpus.options import option
from polycorpus.recipes.prediction.output import SUBTITLES, Output
from polycorpus.scripts.common import command_parser, take_kind, working
from polycorpus.scripts.flags import Flag, Form
from polycorpus.scripts.job_flags import add_job_flags, parse_job

if TYPE_CHECKING:
    from polycorpus.recipes.prediction.command import Summary

_DESCRIPTION = (
    "Run a trained model on a corpus, which needs no labels, and write its predictions. An interrupted command goes on "
    "where it stopped. On several devices, run `torchrun --nproc-per-node N -m polycorpus.scripts predict ...`."
)
_OUTPUT = "the output"


@dataclass(kw_only=True)
class OutputOptions:
    out: str = option(
        "", "a .jsonl, .csv, .tsv or .parquet table; one .srt, .wav, .mid or .fa file; or a folder for such files"
    )
    overwrite: bool = option(False, "replace files that are not an earlier table of predictions")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_parser("predict", _DESCRIPTION, argv)
    kind = take_kind(parser)
    family = add_job_flags(parser, kind)
    spec = family.predictor_spec()
    parser.usage = "PATH --model MODEL --out FILE [flags]"
    parser.add_options(OutputOptions, _OUTPUT)
    if spec.prompt:
        parser.add(Flag("prompt", list[str], spec.prompt, Form.REPEATED, title="the predictions"))
    asks_each_picture = "caption_prompt" in parser.flags
    has_prompts = bool(spec.prompt and parser.peek("prompt")) and not asks_each_picture
    job = parse_job(parser, kind, family, needs_path=not has_prompts, required=["out"])
    options = parser.options(OutputOptions)
    output = Output(options.out, overwrite=options.overwrite)
    if asks_each_picture and parser.value("prompt"):
        if len(parser.value("prompt")) > 1:
            parser.error("give --prompt once: it is asked of each picture")
        job.corpora.builder_options["caption_prompt"] = parser.value("prompt")[0]
    if "segments" in parser.flags and output.suffix in ("", SUBTITLES) and not job.settings.get("embeddings"):
        job.settings.setdefault("segments", True)
    from polycorpus.recipes.prediction.command import write_predictions

    with working():
        summary = write_predictions(job, parser.value("prompt") if has_prompts else (), output)
    if summary is not None:
        as_json = {"kind": kind, "family": family.name, "out": str(output.table), **summary._asdict()}
        print(json.dumps(as_json) if parser.value("json") else _as_text(summary, output))


def _as_text(summary: "Summary", output: Output) -> str:
    lines = [f"Left out of the corpus: {count:,} for {reason}." for reason, count in summary.skips.items()]
    if summary.failed:
        lines.append(f"{summary.failed:,} of the {summary.rows:,} rows have no prediction:")
        lines += [f"  {problem}" for problem in summary.problems]
    count = summary.rows - summary.failed
    return "\n".join([*lines, f"Wrote {count:,} {'prediction' if count == 1 else 'predictions'} to {output.path}"])
