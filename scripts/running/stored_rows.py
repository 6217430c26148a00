"""Rows that were processed elsewhere, and then pushed, exported or saved, as a recipe's corpus."""

import argparse
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from datasets.info import DatasetInfosDict

from polycorpus.builders.corpus.file import is_url
from polycorpus.builders.corpus.hub_inputs import read_card
from polycorpus.builders.corpus.stamps import local_stamp
from polycorpus.digest import digest
from polycorpus.errors import CorpusError, OptionError
from polycorpus.evaluation import split_role
from polycorpus.hub.card import CARD_NAME, parse_card
from polycorpus.hub.client import hub_api, hub_errors
from polycorpus.hub.ownership import split_patterns
from polycorpus.protocol import STAMP_COLUMN, RowProcessor, holds_numbers
from polycorpus.scripts.flags import builder_options, location_of

_MARKS = {"id", "source", "split", "length", STAMP_COLUMN}
_SOURCES = {"seq", "images", "midi", "audio", "audios"}  # with one of these, a builder can read the rows again


def load_stored(flags: argparse.Namespace, processor: RowProcessor, **given: Any) -> Any:
    """The processed rows at PATH, as they are. None if it holds none, or if a builder must and can read them again.

    `given` are the builder's options that the recipe sets.
    """
    with hub_errors(f"Cannot read {flags.path}"):
        if (data := _opened(flags)) is None:
            return None
        first = next(iter(next(iter(data.values()))), None)
    if first is None:
        return None
    stamp, wanted = first[STAMP_COLUMN], [f"--{name.replace('_', '-')}" for name in builder_options(flags)]
    agrees = stamp == processor.stamp() and processor.features().keys() <= first.keys()
    is_readable = _SOURCES & first.keys() and not _is_saved(Path(flags.path))
    if is_readable and (not agrees or wanted or any(value is not None for value in given.values())):
        return None
    if not agrees:
        raise CorpusError(
            f"The rows of {flags.path} were processed for another model ({stamp}) than --model ({processor.stamp()}). "
            "Train the model that they were built for, or train on the corpus that they were built from."
        )
    if wanted:
        raise OptionError(f"{flags.path} holds processed rows: give {', '.join(wanted)} to the build that makes them.")
    if not flags.streaming and (arrays := [name for name, each in processor.features().items() if holds_numbers(each)]):
        data.set_format("numpy", columns=arrays, output_all_columns=True, dtype=None)
    return data


def _opened(flags: argparse.Namespace) -> Any:
    where, path = location_of(flags.path), Path(flags.path)
    settings = {"cache_dir": _cache_for(path, flags.cache_dir), "streaming": flags.streaming}
    if _is_saved(path):
        data = datasets.load_from_disk(flags.path)
        data = data if isinstance(data, dict) else datasets.DatasetDict({_split_of(str(data.split)): data})
        if not all(set(rows.column_names) >= _MARKS for rows in data.values()):
            return None
        return {name: rows.to_iterable_dataset() for name, rows in data.items()} if flags.streaming else data
    if path.suffix == ".parquet" and path.is_file():
        try:
            is_processed = set(pq.read_schema(path).names) >= _MARKS
        except (OSError, pa.ArrowException):  # for the builder to explain
            return None
        files = {_split_of(path.stem): [flags.path]}
        return datasets.load_dataset("parquet", data_files=files, **settings) if is_processed else None
    revision = flags.revision or where.get("revision")
    info = None if "data_files" in where else _described(where, revision, flags.repo_config)
    if info is None or not set(info.features or ()) >= _MARKS:
        return None
    if "repo_id" not in where and is_url(flags.path):
        declared = split_patterns(parse_card(read_card(where["data_dir"], {})), flags.repo_config or "default")
        files = {name: [f"{flags.path.rstrip('/')}/{each}" for each in group] for name, group in declared.items()}
        return datasets.load_dataset("parquet", data_files=files, **settings)
    name = where.get("repo_id") or str(path.resolve())
    return datasets.load_dataset(name, flags.repo_config, revision=revision, **settings)


def _cache_for(path: Path, cache_dir: str | None) -> str | None:
    """Return a cache folder for these very files: `datasets` would know local ones by their modification time alone."""
    if not path.exists():
        return cache_dir
    files = [path] if path.is_file() else sorted(path.glob("data/*.parquet"))
    stamps = digest([local_stamp(str(file)) for file in files])
    return str(Path(cache_dir or datasets.config.HF_DATASETS_CACHE, "polycorpus", "exports", stamps))


def _described(where: dict[str, str], revision: str | None, config: str | None) -> datasets.DatasetInfo | None:
    """What the card says of the rows. Where it cannot be read, the builder says why."""
    try:
        if "repo_id" in where:
            path = hub_api(None).hf_hub_download(where["repo_id"], CARD_NAME, repo_type="dataset", revision=revision)
            card = Path(path).read_text(encoding="utf-8-sig")
        else:
            card = read_card(where["data_dir"], {})
        infos = DatasetInfosDict.from_dataset_card_data(parse_card(card).data)
    except (OSError, ImportError, LookupError, TypeError, ValueError, CorpusError, yaml.YAMLError):
        return None
    return infos.get(config or (next(iter(infos)) if len(infos) == 1 else "default"))


def _is_saved(path: Path) -> bool:
    """By `save_to_disk`."""
    return (path / "dataset_dict.json").is_file() or ((path / "state.json").is_file() and any(path.glob("*.arrow")))


def _split_of(name: str) -> str:
    return split_role(name) or "train"
