"""The DNA recipe's `--variants`: loading the sets, and writing their scores."""

import csv
import json
import re
from pathlib import Path
from typing import Any

from datasets import Dataset, load_dataset

from polycorpus.errors import OptionError
from polycorpus.families.dna import VARIANTS, DNARecipeOptions
from polycorpus.options import parse_options
from polycorpus.recipes.scoring.callback import ScoredSet
from polycorpus.recipes.scoring.options import EvaluationOptions
from polycorpus.recipes.scoring.task import Outcome
from polycorpus.recipes.scoring.tasks import make_task


def load_variant_sets(
    options: DNARecipeOptions, window_size: int, cache_dir: str | None
) -> tuple[dict[str, Dataset], dict[str, int]]:
    """Return the sets of variants and their signs, by name."""
    if options.indels and options.objective != "clm":
        raise OptionError("--indels needs a causal model: --objective clm.")
    shared = {"genome": options.genome, "label_column": options.label_column, "indels": options.indels}
    defaults: dict[str, Any] = {**shared, "window_size": window_size, "cache_dir": cache_dir}
    sets: dict[str, Dataset] = {}
    signs: dict[str, int] = {}
    for text in options.variants or ():
        arguments = defaults | _parse(text)
        name, sign = arguments.pop("name", None), arguments.pop("sign", options.variant_sign)
        if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name) or name in sets:
            raise OptionError(f"--variants {text}: each set needs a name of its own, of letters, digits, - and _.")
        rows = load_dataset("./builders/variants", **arguments)
        if isinstance(rows, dict):
            if len(rows) > 1:
                raise OptionError(f'--variants {text}: choose one of {", ".join(rows)} with "split".')
            (rows,) = rows.values()
        sets[name], signs[name] = rows, sign
    return sets, signs


def scored_variants(
    name: str, rows: Dataset, sign: int, model: Any, processor: Any, settings: dict[str, Any]
) -> ScoredSet:
    """Return a set of variants for the recipe to score. `settings` are the predictor's."""
    labels = set(rows.unique("label")) - {None}
    if len(labels) == 1:
        raise OptionError(f"The variant set {name!r} needs at least two different labels, or none: see --label-column.")
    task = make_task(VARIANTS, model, processor, parse_options(EvaluationOptions, {"variant_sign": sign}), settings)
    return ScoredSet(name, f"eval_{name}", rows, task, _write_scores, ".tsv", is_split=False, has_metrics=bool(labels))


def _write_scores(path: Path, rows: Dataset, outcome: Outcome) -> None:
    """Write a table of scores. After the score come the variant's id and the columns that `keep_columns` chose."""
    first = ["chrom", "pos", "ref", "alt", "label", "score"]
    columns = first + [name for name in rows.column_names if name not in (*first, "id", "source", "split", "seq")]
    scores = {position: example.prediction for position, example in outcome.examples.items()}
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, columns, extrasaction="ignore", delimiter="\t", lineterminator="\n")
        table.writeheader()
        table.writerows({**row, "score": scores.get(position)} for position, row in enumerate(rows))


def _parse(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except ValueError as error:
            raise OptionError(f"--variants {text}: broken JSON: {error}.") from error
    named = re.fullmatch(r"([\w-]+)=(.+)", text)
    if named:
        return {"name": named[1], "data_files": named[2]}
    return {"name": re.sub(r"[^\w-]", "_", Path(text).name.partition(".")[0]), "data_files": text}
