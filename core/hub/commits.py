"""Changing a dataset repository in commits of a size that the Hub takes, and going on after a failed one."""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from huggingface_hub import (
    CommitInfo,
    CommitOperation,
    CommitOperationAdd,
    CommitOperationCopy,
    CommitOperationDelete,
    DatasetCard,
    HfApi,
)
from huggingface_hub.hf_api import RepoFile

from polycorpus.hub.card import CARD_NAME
from polycorpus.hub.client import retried

Change = Callable[[], CommitOperation]  # made when it is sent: that reads the file, and one is good for one commit
Commit = tuple[str, list[Change]]  # with its message


@dataclass
class Snapshot:
    """What a repository holds at one commit."""

    head: str
    files: Mapping[str, RepoFile]
    card: str

    @classmethod
    def of(cls, api: HfApi, repo: str, revision: str | None) -> "Snapshot":
        head = str(api.repo_info(repo, repo_type="dataset", revision=revision).sha)
        tree = api.list_repo_tree(repo, repo_type="dataset", revision=head, recursive=True)
        files = {file.path: file for file in tree if isinstance(file, RepoFile)}
        if CARD_NAME not in files:
            return cls(head, files, "")
        path = api.hf_hub_download(repo, CARD_NAME, repo_type="dataset", revision=head)
        return cls(head, files, Path(path).read_text(encoding="utf-8-sig"))

    def sha256(self, name: str) -> str | None:
        file = self.files.get(name)
        return file.lfs.sha256 if file and file.lfs else None


class Commits(abc.ABC):
    """Every plan starts from what the repository holds, so one that was cut off anywhere is finished by the next."""

    def __init__(self, api: HfApi, repo: str, revision: str | None = None) -> None:
        self.api, self.repo, self.revision = api, repo, revision
        self.last: CommitInfo | None = None
        self._head = ""
        self._commits: list[Commit] = []

    @abc.abstractmethod
    def plan(self, present: Snapshot) -> Iterator[Commit]:
        """Yield the commits that lead from this state to the wanted one."""

    def send(self) -> str:
        """Make the commits, and return the hash of the last."""
        retried(self._commit_next)
        while self._commits:
            retried(self._commit_next)
        return self._head

    def _commit_next(self) -> None:
        commits, self._commits = self._commits, []  # after a failure, only the Hub knows what has arrived
        if not commits:
            present = Snapshot.of(self.api, self.repo, self.revision)
            self._head, commits = present.head, list(self.plan(present))
        parent = self._head  # the plan holds only while nobody else commits
        while commits and self._head == parent:  # the client leaves out a commit that changes nothing
            message, changes = commits.pop(0)
            self.last = self.api.create_commit(
                self.repo,
                [change() for change in changes],
                repo_type="dataset",
                revision=self.revision,
                commit_message=message,
                parent_commit=parent,
            )
            self._head = self.last.oid
        self._commits = commits


def write_card(card: DatasetCard) -> Change:
    return partial(CommitOperationAdd, CARD_NAME, str(card).encode())


def deletions(names: Iterable[str]) -> list[Change]:
    return [partial(CommitOperationDelete, name) for name in names]


def copies(sources: Mapping[str, str]) -> list[Change]:
    """Copy on the Hub, with no second upload. `sources` is by the new name."""
    return [partial(CommitOperationCopy, source, name) for name, source in sources.items()]
