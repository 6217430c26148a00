"""`polycorpus push`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError

from polycorpus.errors import OptionError
from polycorpus.hub.client import hub_api, hub_errors, retried
from polycorpus.hub.upload import Target, Upload
from polycorpus.options import option
from polycorpus.recipes.corpora import load_processor
from polycorpus.scripts.commands.export import ExportOptions, exported_build
from polycorpus.scripts.commands.summary import print_summary, summarise
from polycorpus.scripts.common import add_build_flags, command_parser, corpora_of, take_kind, working
from polycorpus.scripts.flags import Flag

_DESCRIPTION = "Build a corpus, and push its rows, its processor and a card to the Hub."
_REPO_HELP = "OWNER/NAME; the token is HF_TOKEN, or that of `hf auth login`"
_TITLE = "the repository"


@dataclass(kw_only=True)
class PushOptions(ExportOptions):
    public: bool = option(False, "create a public repository, or push to one")
    private: bool = option(False, "the default")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_parser("push", _DESCRIPTION, argv)
    kind = take_kind(parser)
    family = add_build_flags(parser, kind)
    parser.usage = "PATH REPO [flags]"
    parser.add(Flag("repo", help=_REPO_HELP, title=_TITLE, is_positional=True))
    parser.add_options(PushOptions, _TITLE)
    parser.parse()
    options, corpora, source = parser.options(PushOptions), corpora_of(parser, kind), parser.value("processor")
    if options.public and options.private:
        parser.error("give --public or --private, not both")
    family_name = None if family is None else family.name

    api, repo = hub_api(), parser.value("repo").removeprefix("hf://datasets/")
    failure = f"Cannot push to {repo}"
    with working():
        with hub_errors(failure):
            private = _is_private(api, repo, options.public)  # before the build, which may take hours
        processor = load_processor(kind, source, family_name)
        data = corpora.load(processor)
        summary = summarise(data)
        cache_dir = corpora.loading.cache_dir
        with exported_build(data, processor, source, family_name, options, cache_dir) as export, hub_errors(failure):
            create = partial(api.create_repo, repo, repo_type="dataset", private=not options.public, exist_ok=True)
            url = retried(create)
            if url.repo_id != repo:  # the Hub added the owner
                private = _is_private(api, url.repo_id, options.public)
            commit = Upload(api, Target(url.repo_id), export).send()
    summary |= {"repo": url.repo_id, "url": str(url), "private": private, "commit": commit.oid}
    summary["outside_files"] = export.outside
    visibility = "private" if private else "public"
    print_summary(summary, f"Pushed to {url} ({visibility})", as_json=parser.value("json", False))


def _is_private(api: HfApi, repo: str, public: bool) -> bool:
    """Return whether the rows will be private. A push never changes the visibility of a repository that exists."""
    try:
        private = retried(partial(api.repo_info, repo, repo_type="dataset")).private
    except RepositoryNotFoundError:
        return not public
    if private is False and not public:
        raise OptionError(f"{repo} exists and is public. To publish these rows there, give --public.")
    return private is not False
