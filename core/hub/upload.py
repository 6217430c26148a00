"""Replacing a dataset's files on the Hub, while its card always names whole rows.

A small change is one commit. A large one puts the shards in a hidden folder, turns the card to that folder, brings
`data/` up to date behind it, and turns the card back.
"""

import hashlib
import posixpath
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from huggingface_hub import CommitOperationAdd, DatasetCard, HfApi

from polycorpus.digest import digest
from polycorpus.hub.commits import Change, Commit, Commits, Snapshot, copies, deletions, write_card
from polycorpus.hub.ownership import STAGING, Replacement, is_shard_name, leftovers, written_files

FILES_PER_COMMIT = 50  # as in `datasets`: the Hub checks each file of a commit, within a time limit


class Upload(Commits):
    """Sends an export to a repository.

    Args:
        files: By their names in the repository, without the card.
        describe: Gives the new card, from the text of the earlier one.
    """

    def __init__(
        self, api: HfApi, repo: str, files: Mapping[str, Path], describe: Callable[[str], DatasetCard]
    ) -> None:
        super().__init__(api, repo)
        self.files, self.describe = files, describe
        self._hashes = {name: _sha256(path) for name, path in files.items()}

    def plan(self, present: Snapshot) -> Iterator[Commit]:
        card = self.describe(present.card)
        change = Replacement(self.files, present.files, written_files(present.card, present.files))
        change.refuse_overwriting(self.repo)
        new = [name for name in self.files if present.sha256(name) != self._hashes[name]]
        staged: dict[str, str] = {}
        if len(new) + len(change.outdated) < FILES_PER_COMMIT:
            change.point_card(card)
            yield "Upload the corpus", [*map(self._add, new), *deletions(change.outdated), write_card(card)]
        else:
            folder = f"{STAGING}/{digest(self._hashes)}"  # never one that the card names for other rows
            staged = {name: f"{folder}/{posixpath.basename(name)}" for name in self.files if is_shard_name(name)}
            missing = [name for name in staged if present.sha256(staged[name]) != self._hashes[name]]
            yield from in_parts("Upload shards", [self._add(name, staged[name]) for name in missing])

            processor = [self._add(name) for name in new if name not in staged]
            processor += deletions(name for name in change.outdated if not is_shard_name(name))
            change.point_card(card, folder)
            yield "Switch to the new rows", [*processor, write_card(card)]
            yield from put_in_place(change, card, {name: staged[name] for name in new if name in staged})
        yield from in_parts("Tidy up", deletions(leftovers(card, {*present.files, *staged.values()})))

    def _add(self, name: str, target: str | None = None) -> Change:
        return partial(CommitOperationAdd, target or name, self.files[name])


def put_in_place(change: Replacement, card: DatasetCard, staged: Mapping[str, str]) -> Iterator[Commit]:
    """Yield the commits that copy the staged shards to their names, and then turn the card to those."""
    # All the old go before any new comes, so that not even a reader who ignores the card gets both.
    gone = [name for name in (*change.outdated, *staged) if is_shard_name(name) and name in change.present]
    yield from in_parts("Remove the earlier shards", deletions(gone))
    yield from in_parts("Put the shards in place", copies(staged))
    change.point_card(card)
    yield "Upload the corpus", [write_card(card)]


def in_parts(message: str, changes: list[Change]) -> Iterator[Commit]:
    starts = range(0, len(changes), FILES_PER_COMMIT)
    for number, start in enumerate(starts, 1):
        yield f"{message} ({number} of {len(starts)})", changes[start : start + FILES_PER_COMMIT]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
