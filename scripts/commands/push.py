"""`polycorpus push`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError

from polycorpus.errors import OptionError
from polycorpus.hub.client import hub_api, hub_errors, retried
from polycorpus.hub.upload import Upload
from polycorpus.scripts.commands.export import Export, add_shard_flag, exported
from polycorpus.scripts.commands.summary import print_summary, summarise
from polycorpus.scripts.flags import add_flag, load_corpus, load_processor, parse_command, working
from polycorpus.scripts.running.mixes import load_paths

_DESCRIPTION = "Build a corpus, and push its rows, its processor and a card to the Hub."


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_command("push", _DESCRIPTION, argv, _add_flags)
    api, repo = hub_api(), flags.repo.removeprefix("hf://datasets/")
    failure = f"Cannot push to {repo}"
    with working():
        with hub_errors(failure):
            private = _is_private(api, repo, flags.public)  # before the build, which may take hours
        processor = load_processor(flags.kind, flags.processor, flags.family)
        data = load_paths(flags, partial(load_corpus, flags.kind, processor=processor), processor)
        summary = summarise(data)
        with exported(data, processor, flags) as export, hub_errors(failure):
            url = retried(partial(api.create_repo, repo, repo_type="dataset", private=not flags.public, exist_ok=True))
            if url.repo_id != repo:  # the Hub added the owner
                private = _is_private(api, url.repo_id, flags.public)
            commit = _upload(api, url.repo_id, export)
    summary |= {"repo": url.repo_id, "url": str(url), "private": private, "commit": commit}
    summary["outside_files"] = export.outside
    print_summary(summary, f"Pushed to {url} ({'private' if private else 'public'})", as_json=flags.json)


def _add_flags(parser: Any, kind: str) -> None:
    parser.add_argument("repo", metavar="REPO", help="OWNER/NAME; the token is HF_TOKEN, or that of `hf auth login`")
    visibility = parser.add_mutually_exclusive_group()
    add_flag(visibility, "public", action="store_true", help="create a public repository, or push to one")
    add_flag(visibility, "private", action="store_true", help="the default")
    add_shard_flag(parser)


def _is_private(api: HfApi, repo: str, public: bool) -> bool:
    """Whether the rows will be private. A push never changes the visibility of a repository that exists."""
    try:
        private = retried(partial(api.repo_info, repo, repo_type="dataset")).private
    except RepositoryNotFoundError:
        return not public
    if private is False and not public:
        raise OptionError(f"{repo} exists and is public. To publish these rows there, give --public.")
    return private is not False


def _upload(api: HfApi, repo: str, export: Export) -> str:
    return Upload(api, repo, export.files, partial(export.card, name=repo, on_hub=True)).send()
