"""`push_to_hub` that leaves the old rows or the new, and deletes nothing of the user's.

The method of `datasets` would overwrite shards in several commits, and empty the folder of all else. So it is sent to
a new hidden folder, to which its last commit turns the card. The shards then move to their usual place.
"""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from uuid import uuid4

from datasets import Dataset
from datasets.info import DatasetInfosDict
from huggingface_hub import CommitInfo, DatasetCard, HfApi
from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

from polycorpus.errors import CorpusError
from polycorpus.hub import upload
from polycorpus.hub.card import DATA_FOLDER, parse_card, remove_section, set_section, stamp_of
from polycorpus.hub.client import hub_api, hub_errors, retried
from polycorpus.hub.commits import Commit, Commits, Snapshot, copies, deletions, write_card
from polycorpus.hub.ownership import (
    STAGING,
    Replacement,
    declared_shards,
    is_shard_name,
    is_whole_series,
    leftovers,
    split_of,
    split_patterns,
    staged_in_use,
    written_files,
)
from polycorpus.hub.snippets import Origin
from polycorpus.reports import Report


def staged_push(
    stock: Callable[..., CommitInfo], arguments: Mapping[str, Any], rows: Dataset, summary: Report | None
) -> CommitInfo:
    """Push through the `stock` method, and return the last commit.

    Args:
        stock: The `push_to_hub` of `datasets`.
        arguments: The user's arguments for it.
        rows: Any one of the splits.
        summary: What the card is to say of the build, if anything.
    """
    api, config = hub_api(arguments.get("token")), arguments.get("config_name", "default")
    earlier = _earlier_files(api, arguments["repo_id"], arguments.get("revision"), config)
    staging = f"{STAGING}/{uuid4().hex}"
    pushed = stock(**{**arguments, "data_dir": staging})
    folder = posixpath.normpath(arguments.get("data_dir") or (DATA_FOLDER if config == "default" else config))
    origin = Origin(pushed.repo_url.repo_id, True, config)
    revision = pushed.pr_revision or arguments.get("revision")
    move = _Move(api, origin, revision, staging, folder, earlier, summary, stamp_of(rows))
    with hub_errors(f"The new rows are whole in {origin.name}, but are still in {STAGING}/. Push again"):
        move.send()
    return pushed if pushed.pr_url or move.last is None else move.last


def _earlier_files(api: HfApi, repo: str, revision: str | None, config: str) -> set[str]:
    """Return the files of the version that is being replaced, which the stock method may have pushed."""
    try:
        present = retried(lambda: Snapshot.of(api, repo, revision))
    except RevisionNotFoundError:  # the new branch will start from the main one
        return set() if revision is None else _earlier_files(api, repo, None, config)
    except RepositoryNotFoundError:
        return set()
    ours = written_files(present.card, present.files, config)
    if any(map(is_shard_name, ours)):
        return ours
    return ours | declared_shards(parse_card(present.card), present.files, config)


class _Move(Commits):
    """Moves shards from `staging` to `folder`, in place of the `earlier` ones, and describes them on the card."""

    def __init__(
        self,
        api: HfApi,
        origin: Origin,
        revision: str | None,
        staging: str,
        folder: str,
        earlier: set[str],
        summary: Report | None,
        stamp: str | None,
    ) -> None:
        super().__init__(api, origin.name, revision)
        self.origin, self.staging, self.folder, self.earlier = origin, staging, folder, earlier
        self.summary, self.stamp = summary, stamp

    def plan(self, present: Snapshot) -> Iterator[Commit]:
        card, moved = parse_card(present.card), False
        if self.staging in staged_in_use(card):
            sources = [name for name in present.files if name.startswith(f"{self.staging}/")]
            if not is_whole_series(sources):
                raise CorpusError(
                    f"Some shards did not reach {self.repo}. `datasets` spreads more than 50 over several pull "
                    "requests: with create_pr, raise max_shard_size, or push to a branch with revision=."
                )
            staged = {posixpath.normpath(f"{self.folder}/{posixpath.basename(name)}"): name for name in sources}
            change = self._replacement(present, card, staged)
            change.refuse_overwriting(self.repo)
            sizes = [present.files[name].size for name in (*sources, *filter(is_shard_name, change.kept))]
            self._describe(card, sum(sizes))
            moved = 2 * len(staged) + len(change.outdated) < upload.FILES_PER_COMMIT
            if moved:
                change.point_card(card)
                gone = deletions([*change.outdated, *sources])
                yield "Put the shards in place", [*copies(staged), *gone, write_card(card)]
            else:
                change.point_card(card, self.staging)
                yield "Describe the rows", [write_card(card)]
                yield from upload.put_in_place(change, card, staged)
        remaining = [name for name in present.files if not (moved and name.startswith(f"{self.staging}/"))]
        yield from upload.in_parts("Tidy up", deletions(leftovers(card, remaining)))

    def _replacement(self, present: Snapshot, card: DatasetCard, staged: Mapping[str, str]) -> Replacement:
        config = self.origin.config
        ours = written_files(present.card, present.files, config) | (self.earlier & present.files.keys())
        other_splits = split_patterns(card, config).keys() - set(map(split_of, staged))
        kept = frozenset(name for name in ours if not is_shard_name(name) or split_of(name) in other_splits)
        return Replacement(staged, present.files, ours, kept, config, adds_splits=True)

    def _describe(self, card: DatasetCard, download_size: int) -> None:
        # The card's own counts, since splits may have been pushed one by one.
        info = DatasetInfosDict.from_dataset_card_data(card.data)[self.origin.config]
        info.download_size = download_size
        DatasetInfosDict({self.origin.config: info}).to_dataset_card_data(card.data)
        if self.summary is None:
            remove_section(card, self.origin.config)
        else:
            set_section(card, self.summary, info, self.origin, self.stamp)
