"""Rows that were processed elsewhere, and then pushed, exported or saved, as a recipe's corpus."""

from collections.abc import Mapping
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
from polycorpus.recipes.corpora import Corpora, location_of
from polycorpus.recipes.options import LoadOptions

_PROCESSED = {"id", "source", "split", "length", STAMP_COLUMN}  # the columns that all processed rows have
_SOURCES = {"seq", "images", "midi", "audio", "audios"}  # with one of these, a builder can read the rows again


def load_stored(
    corpora: Corpora, path: str, processor: RowProcessor, recipe_options: Mapping[str, Any], *, streaming: bool
) -> Any:
    """Return the processed rows at a path, as they are. Return None if it holds none, or if a builder is to read them.

    Args:
        corpora: The corpora that the path is one of.
        path: Where the rows may be.
        processor: The one that must have made them.
        recipe_options: The builder's options that the recipe sets.
        streaming: Whether to return streams.
    """
    with hub_errors(f"Cannot read {path}"):
        data = _open(path, corpora.loading, streaming)
        if data is None:
            return None
        first_split = next(iter(data.values()))
        first = next(iter(first_split), None)
    if first is None:
        return None
    stamp = first[STAMP_COLUMN]
    flags = [f"--{name.replace('_', '-')}" for name in corpora.builder_options]
    agrees = stamp == processor.stamp() and processor.features().keys() <= first.keys()
    can_rebuild = _SOURCES & first.keys() and not _is_saved(Path(path))
    has_options = flags or any(value is not None for value in recipe_options.values())
    if can_rebuild and (has_options or not agrees):
        return None
    if not agrees:
        raise CorpusError(
            f"The rows of {path} were processed for another model ({stamp}) than --model ({processor.stamp()}). "
            "Train the model that they were built for, or train on the corpus that they were built from."
        )
    if flags:
        raise OptionError(f"{path} holds processed rows: give {', '.join(flags)} to the build that makes them.")
    arrays = [name for name, feature in processor.features().items() if holds_numbers(feature)]
    if arrays and not streaming:
        data.set_format("numpy", columns=arrays, output_all_columns=True, dtype=None)
    return data


def _open(path: str, loading: LoadOptions, streaming: bool) -> Any:
    """Return the splits at a path if they are processed rows, and else None."""
    local = Path(path)
    if _is_saved(local):
        return _open_saved(path, streaming)
    settings = {"cache_dir": _cache_for(local, loading.cache_dir), "streaming": streaming}
    if local.suffix == ".parquet" and local.is_file():
        try:
            is_processed = set(pq.read_schema(local).names) >= _PROCESSED
        except (OSError, pa.ArrowException):  # for the builder to explain
            return None
        files = {_split_of(local.stem): [path]}
        return datasets.load_dataset("parquet", data_files=files, **settings) if is_processed else None

    where = location_of(path)
    revision = loading.revision or where.get("revision")
    info = None if "data_files" in where else _described(where, revision, loading.repo_config)
    if info is None or not set(info.features or ()) >= _PROCESSED:
        return None
    if "repo_id" not in where and is_url(path):
        declared = split_patterns(parse_card(read_card(where["data_dir"], {})), loading.repo_config or "default")
        files = {name: [f"{path.rstrip('/')}/{each}" for each in group] for name, group in declared.items()}
        return datasets.load_dataset("parquet", data_files=files, **settings)
    name = where.get("repo_id") or str(local.resolve())
    return datasets.load_dataset(name, loading.repo_config, revision=revision, **settings)


def _open_saved(path: str, streaming: bool) -> Any:
    data = datasets.load_from_disk(path)
    if not isinstance(data, dict):
        data = datasets.DatasetDict({_split_of(str(data.split)): data})
    if not all(set(rows.column_names) >= _PROCESSED for rows in data.values()):
        return None
    return {name: rows.to_iterable_dataset() for name, rows in data.items()} if streaming else data


def _cache_for(path: Path, cache_dir: str | None) -> str | None:
    """Return a cache folder for these very files: `datasets` would know local ones by their modification time alone."""
    if not path.exists():
        return cache_dir
    files = [path] if path.is_file() else sorted(path.glob("data/*.parquet"))
    stamps = digest([local_stamp(str(file)) for file in files])
    return str(Path(cache_dir or datasets.config.HF_DATASETS_CACHE, "polycorpus", "exports", stamps))


def _described(where: dict[str, str], revision: str | None, config: str | None) -> datasets.DatasetInfo | None:
    """Return what the card says of the rows. Where it cannot be read, the builder says why."""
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
    """Return whether `save_to_disk` wrote the folder."""
    return (path / "dataset_dict.json").is_file() or ((path / "state.json").is_file() and any(path.glob("*.arrow")))


def _split_of(name: str) -> str:
    return split_role(name) or "train"
