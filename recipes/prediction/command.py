"""The work of `polycorpus predict`: a job's predictions, noted as they come, and then written to `--out`."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from datasets import ClassLabel, Dataset, Value

from polycorpus.builders.corpus.stamps import local_stamp
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.pipeline import SHARED_COLUMNS
from polycorpus.digest import digest
from polycorpus.errors import CorpusError, OptionError
from polycorpus.protocol import STAMP_COLUMN, Row
from polycorpus.recipes.prediction.api import kept_cells, kept_names, peek
from polycorpus.recipes.prediction.base import Predictor
from polycorpus.recipes.prediction.job import Job
from polycorpus.recipes.prediction.journal import Journal
from polycorpus.recipes.prediction.loop import current_ranks, iter_predictions
from polycorpus.recipes.prediction.output import SUBTITLES, Output
from polycorpus.recipes.running.files_fingerprint import files_fingerprint
from polycorpus.registry import builder_class
from polycorpus.reports import report
from polycorpus.rows.checksums import CHECKSUMS_COLUMN
from polycorpus.user_code import code_digest

Splits = Mapping[str, Iterable[Row]]

_MODEL_FILES = ("*.safetensors", "*.bin", "*config.json", "polycorpus_*.json", "transformer/*")
_NEVER_KEPT = ("split", "length", "seq", STAMP_COLUMN, CHECKSUMS_COLUMN)  # by `--keep-columns` with no names
_PROBLEMS_SHOWN = 5


class Summary(NamedTuple):
    """What the command has done."""

    rows: int
    resumed: int  # of those, the rows that an earlier run had predicted
    failed: int  # and the rows that have no prediction
    problems: list[str]  # the first few reasons for that
    skips: dict[str, int]  # the records that the builder left out, by reason


def write_predictions(job: Job, prompts: Sequence[str], output: Output) -> Summary | None:
    """Predict the job's rows, or the prompts, and write them. Every rank calls this, and the first gets the summary."""
    wanted = job.corpora.builder_options.get("keep_columns") or []
    wanted = [wanted] if isinstance(wanted, str) else wanted
    job = _keeping_source_columns(job, wanted)
    predictor = job.load_predictor()
    suffix = SUBTITLES if "segments" in predictor.features() else predictor.suffix
    output.check_suffix(suffix)
    splits = _load_splits(job, predictor, prompts)
    if output.takes_one_row and sum(1 for rows in splits.values() for _ in islice(rows, 2)) != 1:
        raise OptionError(f"{output.path} can hold one prediction. Give --out a folder, for a file for each row.")

    kept = {name: _kept_columns(job, predictor, rows, wanted) for name, rows in splits.items()}
    output.check_columns({*predictor.features(), *(shown for each in kept.values() for shown in each.values())})
    earlier = _sources_of(output.table, job)

    batch_size = job.options.batch_size
    is_first = current_ranks()[0] == 0
    with Journal(output.journal_folder, _key(job, predictor, splits, wanted)) if is_first else nullcontext() as journal:
        done = _from_first_rank({} if journal is None else dict(journal.done))
        if done and is_first:
            print(f"Going on after the {sum(done.values()):,} rows of an interrupted run.", file=sys.stderr)
        for name, rows in splits.items():
            describe = partial(_describe, kept[name], getattr(rows, "features", None), earlier)
            predictions = iter_predictions(
                predictor, rows, batch_size=batch_size, describe=describe, start=done.get(name, 0), progress=True
            )
            split_column = {"split": name} if len(splits) > 1 else {}
            for _, columns, problem in predictions:
                if journal is not None:
                    journal.add(name, columns | split_column, None if problem is None else str(problem))
        if journal is None:
            return None
        summary = _summary(journal, sum(done.values()), splits)
        output.write(journal, suffix)
    journal.remove()
    return summary


def _load_splits(job: Job, predictor: Predictor, prompts: Sequence[str]) -> Splits:
    if prompts:
        return {"": [{"prompt": prompt, **predictor.row_for(prompt)} for prompt in prompts]}
    reading, given = job.family.predictor_spec().reading, job.corpora.builder_options
    defaults = {} if reading is None else reading(given)
    if not (given.get("validation_fraction") or given.get("near_duplicates")):
        defaults["check_leaks"] = False  # a row of `train` that is like a held-out row gets its prediction too
    return job.load_splits(predictor, **defaults)


def _sources_of(table: Path, job: Job) -> set[str]:
    """Return the names that an existing table has in the `source` of rows, if it lies in a corpus's folder."""
    if not table.is_file():
        return set()
    place = table.resolve()
    folders = (Path(path).resolve() for path in job.corpora.paths)
    return {place.relative_to(folder).as_posix() for folder in folders if folder in place.parents}


def _describe(kept: Mapping[str, str], features: Mapping[str, Any] | None, earlier: set[str], row: Row) -> Row:
    """Return a row's kept cells. Refuse a row that the builder has read from the `earlier` predictions."""
    file = re.sub(r"[:#]\d+$", "", str(row.get("source")))
    if file in earlier:
        raise OptionError(
            f"The earlier predictions in {file} lie in the corpus, and have been read as rows of it. "
            "Move or delete that file, and choose an --out outside the corpus."
        )
    return _kept(kept, features, row)


def _keeping_source_columns(job: Job, wanted: bool | list[str]) -> Job:
    """Return the job whose builder keeps the wanted columns, other than those that its rows have anyway."""
    if isinstance(wanted, bool):
        return job
    spec = job.family.predictor_spec()
    own = {*SHARED_COLUMNS, *builder_class(job.corpora.kind).PLAIN_COLUMNS, *spec.columns, *spec.optional_columns}
    options = job.corpora.builder_options | {"keep_columns": [name for name in wanted if name not in own]}
    if not options["keep_columns"]:
        del options["keep_columns"]
    return replace(job, corpora=replace(job.corpora, builder_options=options))


def _kept_columns(job: Job, predictor: Predictor, rows: Iterable[Row], wanted: bool | list[str]) -> dict[str, str]:
    """Return the name in the output of each column of the rows that is written."""
    available = list(peek(rows)[0] or ())
    usual = [name for name in (*job.family.predictor_spec().columns, "prompt") if name in available]
    if isinstance(wanted, bool):
        features = getattr(rows, "features", None) or dict.fromkeys(available, Value("string"))
        small = [name for name in available if _is_small(features[name]) and name not in _NEVER_KEPT]
        return kept_names([*usual, *small], predictor, available)
    # The builder stores a source's column as `source_label` where its rows have a `label` of their own.
    by_key = {column_name(name): name for name in available}
    stored = {by_key.get(f"source_{column_name(name)}") or by_key.get(column_name(name), name): name for name in wanted}
    kept_names(stored, predictor, available)  # which refuses one that is missing
    shown = kept_names([*usual, *wanted], predictor, None)
    return {name: shown[name] for name in usual} | {own: shown[name] for own, name in stored.items() if name != "id"}


def _is_small(feature: Any) -> bool:
    """Return whether a column holds a number or a text, or a list of texts."""
    if isinstance(feature, Value):
        return "binary" not in feature.dtype
    return isinstance(feature, ClassLabel) or getattr(feature, "feature", None) == Value("string")


def _kept(kept: Mapping[str, str], features: Mapping[str, Any] | None, row: Row) -> Row:
    """Return a row's kept cells, with a class as its name."""
    cells = kept_cells(kept, row)
    for name, shown in kept.items():
        feature = (features or {}).get(name)
        if isinstance(feature, ClassLabel) and cells[shown] is not None:
            cells[shown] = feature.int2str(cells[shown]) if cells[shown] >= 0 else None
    return cells


def _key(job: Job, predictor: Predictor, splits: Splits, wanted: bool | list[str]) -> str:
    """Return a digest of all that decides the predictions: the model's files, the rows and the options."""
    folder = Path(job.options.model)
    model = sorted((path.name, local_stamp(str(path))) for pattern in _MODEL_FILES for path in folder.glob(pattern))
    revision = getattr(getattr(predictor.model, "config", None), "_commit_hash", None)
    options = asdict(job.options) | {"batch_size": None, "device": None}
    flags = {name: code_digest(each) if callable(each) else each for name, each in job.corpora.builder_options.items()}
    rows = {name: _rows_key(job, each) for name, each in splits.items()}
    return digest(model, revision, options, job.settings, job.processor_settings, flags, wanted, rows)


def _rows_key(job: Job, rows: Iterable[Row]) -> Any:
    if isinstance(rows, Dataset):  # a build writes its files anew whenever the corpus has changed
        return rows._fingerprint, [local_stamp(file["filename"]) for file in rows.cache_files]
    if isinstance(rows, list):
        return rows
    return job.corpora.paths, files_fingerprint(job.corpora.paths, [job.corpora.loading.cache_dir])


def _from_first_rank(value: dict[str, int]) -> dict[str, int]:
    shared = [value]
    if current_ranks()[1] > 1:
        torch.distributed.broadcast_object_list(shared, src=0)
    return shared[0]


def _summary(journal: Journal, resumed: int, splits: Splits) -> Summary:
    """Count the journal's rows. Raise if there are none, or if most have failed, now or in an earlier run."""
    problems = (entry.problem for entry in journal if entry.problem is not None)
    first_problems = list(islice(problems, _PROBLEMS_SHOWN))
    failed = len(first_problems) + sum(1 for _ in problems)
    total = journal.done.total()
    if not total:
        raise CorpusError("There are no rows to predict.")
    if 2 * failed > total:
        raise CorpusError(f"{failed:,} of {total:,} rows could not be used. The first is row {first_problems[0]}")
    return Summary(total, resumed, failed, first_problems, dict(_skips(splits)))


def _skips(splits: Splits) -> Iterator[tuple[str, int]]:
    """Yield what the builder's report counts. A stream and prompts have no report, and each split has the build's."""
    for rows in splits.values():
        if isinstance(rows, Dataset):
            try:
                yield from report(rows).reasons.items()
            except CorpusError:  # rows that another program stored
                continue
