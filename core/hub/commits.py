"""What a dataset repository holds, and the changes that a commit can make to it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from huggingface_hub import (
    CommitOperation,
    CommitOperationAdd,
    CommitOperationCopy,
    CommitOperationDelete,
    DatasetCard,
    HfApi,
)
from huggingface_hub.hf_api import RepoFile

from polycorpus.hub.card import CARD_NAME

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


def write_card(card: DatasetCard) -> Change:
    return partial(CommitOperationAdd, CARD_NAME, str(card).encode())


def deletions(names: Iterable[str]) -> list[Change]:
    return [partial(CommitOperationDelete, name) for name in names]


def copies(sources: Mapping[str, str]) -> list[Change]:
    """Copy on the Hub, with no second upload. `sources` is by the new name."""
    return [partial(CommitOperationCopy, source, name) for name, source in sources.items()]
