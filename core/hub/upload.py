"""The one way in which rows reach the Hub, for `polycorpus push` and `push_to_hub`. The card always names whole rows.

A small change is one commit. A large one puts the shards in a hidden folder, turns the card to that folder, brings
`data/` up to date behind it, and turns the card back. Every plan starts from what the repository holds, so a push that
was cut off anywhere is finished by the next.
"""

import copy
import hashlib
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from datasets import DatasetInfo
from datasets.info import DatasetInfosDict
from huggingface_hub import CommitInfo, CommitOperationAdd, DatasetCard, HfApi

from polycorpus.digest import digest
from polycorpus.errors import OptionError
from polycorpus.hub.card import readable_card, set_default_config
from polycorpus.hub.client import retried
from polycorpus.hub.commits import Change, Commit, Snapshot, copies, deletions, write_card
from polycorpus.hub.export import Export
from polycorpus.hub.ownership import (
    STAGING,
    Replacement,
    declare_stock_shards,
    declared_shards,
    is_shard_name,
    leftovers,
    split_of,
    split_patterns,
    written_files,
)

FILES_PER_COMMIT = 50  # as in `datasets`: the Hub checks each file of a commit, within a time limit


@dataclass(frozen=True)
class Target:
    """Where an export goes, and what it replaces there.

    Args:
        repo: OWNER/NAME of a dataset repository that exists.
        config: The configuration whose rows are replaced.
        revision: A branch that exists, or a pull request.
        create_pr: Whether to put the commits in a new pull request.
        set_default: Whether to make `config` the default configuration.
        keeps_other_splits: Whether the splits that the export lacks stay.
        only_shards: Whether to replace what `datasets` would: any shards that the card names, and no processor.
        message: Of the commit that changes the rows.
        description: Of every commit.
    """

    repo: str
    config: str = "default"
    revision: str | None = None
    create_pr: bool = False
    set_default: bool = False
    keeps_other_splits: bool = False
    only_shards: bool = False
    message: str = "Upload the corpus"
    description: str | None = None


class Upload:
    """Sends an export to a repository, in commits of a size that the Hub takes."""

    def __init__(self, api: HfApi, target: Target, export: Export) -> None:
        self.api, self.target, self.export = api, target, export
        self._hashes = {name: _sha256(path) for name, path in export.files.items()}
        self._revision = target.revision
        self._pull_request: CommitInfo | None = None

    def send(self) -> CommitInfo:
        """Make the commits. Return the one that opened a pull request, or else the last."""
        self._pending: list[Commit] = []
        retried(self._commit_next)
        while self._pending:
            retried(self._commit_next)
        return self._pull_request or self._last

    def _commit_next(self) -> None:
        commits, self._pending = self._pending, []  # after a failure, only the Hub knows what has arrived
        if not commits:
            present = Snapshot.of(self.api, self.target.repo, self._revision)
            self._head, commits = present.head, list(self._plan(present))
        parent = self._head  # the plan holds only while nobody else commits
        while commits and self._head == parent:  # the client leaves out a commit that changes nothing
            self._commit(*commits.pop(0))
        self._pending = commits

    def _commit(self, message: str, changes: list[Change]) -> None:
        self._last = self.api.create_commit(
            self.target.repo,
            [change() for change in changes],
            repo_type="dataset",
            revision=self._revision,
            create_pr=self.target.create_pr and self._pull_request is None,
            commit_message=message,
            commit_description=self.target.description,
            parent_commit=self._head,
        )
        self._head = self._last.oid
        if self._last.pr_revision and self._pull_request is None:
            self._pull_request, self._revision = self._last, self._last.pr_revision

    def _plan(self, present: Snapshot) -> Iterator[Commit]:
        """Yield the commits that lead from what the repository holds to the export."""
        target = self.target
        card = readable_card(present.card, target.repo)
        if target.only_shards:
            declare_stock_shards(card, present.files)
        change = self._replacement(present, card)
        change.refuse_overwriting(target.repo)
        info = self._info(present, card, change)
        self.export.describe(card, target.repo, on_hub=True, config=target.config, info=info)
        if target.set_default:
            set_default_config(card, target.config)

        new = [name for name in self._hashes if present.sha256(name) != self._hashes[name]]
        staged: dict[str, str] = {}
        if len(new) + len(change.outdated) < FILES_PER_COMMIT:
            change.point_card(card)
            yield target.message, [*map(self._add, new), *deletions(change.outdated), write_card(card)]
        else:
            folder = f"{STAGING}/{digest(self._hashes)}"  # never one that the card names for other rows
            staged = {name: f"{folder}/{posixpath.basename(name)}" for name in self._hashes if is_shard_name(name)}
            missing = [name for name in staged if present.sha256(staged[name]) != self._hashes[name]]
            yield from _in_parts("Upload shards", [self._add(name, staged[name]) for name in missing])

            processor = [self._add(name) for name in new if name not in staged]
            processor += deletions(name for name in change.outdated if not is_shard_name(name))
            change.point_card(card, folder)
            yield "Switch to the new rows", [*processor, write_card(card)]

            # All the old go before any new comes, so that not even a reader who ignores the card gets both.
            moved = {name: staged[name] for name in new if name in staged}
            gone = [name for name in (*change.outdated, *moved) if is_shard_name(name) and name in present.files]
            yield from _in_parts("Remove the earlier shards", deletions(gone))
            yield from _in_parts("Put the shards in place", copies(moved))
            change.point_card(card)
            yield target.message, [write_card(card)]
        yield from _in_parts("Tidy up", deletions(leftovers(card, {*present.files, *staged.values()})))

    def _replacement(self, present: Snapshot, card: DatasetCard) -> Replacement:
        target = self.target
        ours = written_files(present.card, present.files, target.config)
        kept: set[str] = set()
        if target.only_shards:
            if not any(map(is_shard_name, ours)):
                ours |= declared_shards(card, present.files, target.config)
            kept = {name for name in ours if not is_shard_name(name)}
        if target.keeps_other_splits:
            other_splits = split_patterns(card, target.config).keys() - self.export.info.splits.keys()
            kept |= {name for name in ours if is_shard_name(name) and split_of(name) in other_splits}
        return Replacement(self._hashes, present.files, ours, frozenset(kept), target.config, target.keeps_other_splits)

    def _info(self, present: Snapshot, card: DatasetCard, change: Replacement) -> DatasetInfo:
        """Return the features and the sizes of the export, together with those of the splits that stay."""
        new = self.export.info
        earlier = DatasetInfosDict.from_dataset_card_data(card.data).get(self.target.config)
        if not self.target.keeps_other_splits or earlier is None or set(earlier.splits or ()) <= set(new.splits):
            return new
        if earlier.features != new.features:
            raise OptionError(
                f"The other splits of {self.target.repo} have the features {earlier.features}, and these rows have "
                f"{new.features}. Push all the splits together, or give another config_name."
            )
        info = copy.deepcopy(earlier)
        info.splits.update(new.splits)
        info.dataset_size = sum(split.num_bytes or 0 for split in info.splits.values())
        kept_size = sum(present.files[name].size for name in change.kept if is_shard_name(name))
        info.download_size = new.download_size + kept_size
        return info

    def _add(self, name: str, target: str | None = None) -> Change:
        return partial(CommitOperationAdd, target or name, self.export.files[name])


def _in_parts(message: str, changes: list[Change]) -> Iterator[Commit]:
    starts = range(0, len(changes), FILES_PER_COMMIT)
    for number, start in enumerate(starts, 1):
        yield f"{message} ({number} of {len(starts)})", changes[start : start + FILES_PER_COMMIT]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
