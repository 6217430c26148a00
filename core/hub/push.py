"""`push_to_hub` for a builder's rows: the arguments of the method in `datasets`, and the upload of `polycorpus push`.

That method would overwrite shards in several commits, and empty their folder of all else.
"""

import re
from collections.abc import Mapping
from functools import partial

import datasets
from datasets import Dataset
from datasets.utils.py_utils import convert_file_size_to_int
from huggingface_hub import CommitInfo, HfApi
from huggingface_hub.errors import RepositoryNotFoundError

from polycorpus.arguments import check_whole
from polycorpus.errors import OptionError
from polycorpus.hub.card import DATA_FOLDER
from polycorpus.hub.client import hub_api, hub_errors, retried
from polycorpus.hub.export import Sharding, exported
from polycorpus.hub.upload import Target, Upload
from polycorpus.reports import Report

_SPLIT_NAME = re.compile(r"\w+(\.\w+)*")


def push_splits(
    splits: Mapping[str, Dataset],
    summary: Report | None,
    *,
    keeps_other_splits: bool,
    repo_id: str,
    config_name: str = "default",
    set_default: bool | None = None,
    data_dir: str | None = None,
    commit_message: str | None = None,
    commit_description: str | None = None,
    private: bool | None = None,
    token: str | None = None,
    revision: str | None = None,
    create_pr: bool | None = False,
    max_shard_size: int | str | None = None,
    num_shards: Mapping[str, int | None] | None = None,
    embed_external_files: bool = True,
    num_proc: int | None = None,
) -> CommitInfo:
    """Push splits, and return the last commit, or the one that opened a pull request.

    Args:
        splits: The rows, by split.
        summary: What the card is to say of the build, if anything.
        keeps_other_splits: Whether the repository's other splits stay.
        repo_id: This and the rest are as in `datasets`. `num_proc` is not used: the client uploads in threads.
    """
    _check_arguments(splits, config_name, max_shard_size, num_shards)
    max_bytes = convert_file_size_to_int(max_shard_size or datasets.config.MAX_SHARD_SIZE)
    folder = data_dir or (DATA_FOLDER if config_name == "default" else config_name)
    sharding = Sharding(max_bytes, num_shards or {}, folder, embed_external_files)
    api = hub_api(token)
    with hub_errors(f"Cannot push to {repo_id}"):
        target = Target(
            _existing_repo(api, repo_id, revision, private),
            config_name,
            revision,
            create_pr=bool(create_pr),
            set_default=bool(set_default),
            keeps_other_splits=keeps_other_splits,
            only_shards=True,
            message=commit_message or Target.message,
            description=commit_description,
        )
        with exported(splits, summary, sharding) as export:
            return Upload(api, target, export).send()


def _check_arguments(
    splits: Mapping[str, Dataset],
    config: str,
    max_shard_size: int | str | None,
    num_shards: Mapping[str, int | None] | None,
) -> None:
    if config == DATA_FOLDER:
        raise OptionError(f"config_name cannot be {DATA_FOLDER!r}, which is the default configuration's folder.")
    if not isinstance(num_shards, Mapping | None):
        raise OptionError('num_shards takes a number for each split, such as {"train": 128, "test": 4}.')
    for count in (num_shards or {}).values():
        check_whole("num_shards", count, optional=True)
        if count is not None and max_shard_size is not None:
            raise OptionError("Give max_shard_size or num_shards, not both.")
    first = next(iter(splits))
    for name, rows in splits.items():
        if not _SPLIT_NAME.fullmatch(name):
            raise OptionError(f"A split's name may hold letters, digits, '_' and '.', which {name!r} does not.")
        if rows.features != splits[first].features:
            raise OptionError(f"The splits {first} and {name} have different features. Cast them to the same.")


def _existing_repo(api: HfApi, repo: str, revision: str | None, private: bool | None) -> str:
    """Create the repository and the branch if need be, and return the repository's name with its owner."""
    try:
        repo = retried(partial(api.repo_info, repo, repo_type="dataset")).id
    except RepositoryNotFoundError:
        repo = retried(partial(api.create_repo, repo, repo_type="dataset", private=private, exist_ok=True)).repo_id
    if revision is not None and not revision.startswith("refs/pr/"):
        retried(partial(api.create_branch, repo, branch=revision, repo_type="dataset", exist_ok=True))
    return repo
