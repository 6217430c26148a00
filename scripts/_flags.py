"""Command-line flags for `load_dataset`, made from each builder's own options."""

import argparse
import dataclasses
import json
from functools import partial
from importlib import import_module
from typing import Any, get_args, get_type_hints

from datasets import load_dataset

from polycorpus._errors import OptionError
from polycorpus.builders._base import CorpusBuilder
from polycorpus.builders._options import Options

_PREFIX = "builder."


def options_of(kind: str) -> type[Options]:
    members = vars(import_module(f"polycorpus.builders.{kind}.{kind}")).values()
    return next(
        each.OPTIONS for each in members if getattr(each, "KIND", None) == kind and issubclass(each, CorpusBuilder)
    )


def add_corpus_flags(parser: argparse.ArgumentParser, kind: str, *, without: tuple[str, ...] = ()) -> None:
    group = parser.add_argument_group("the corpus")
    group.add_argument("path", help="a folder, a manifest, an archive, a quoted glob, or hf://datasets/NAME")
    add_flag(group, "num_proc", type=int, help="processes for the build")
    add_flag(group, "cache_dir", help="where to keep the Arrow cache")
    add_flag(group, "repo_config", help="which configuration of a Hub dataset")
    add_flag(group, "revision", help="which revision of a Hub dataset")
    options = options_of(kind)
    hints = get_type_hints(options)
    for field in dataclasses.fields(options):
        if field.name not in without:
            described = field.metadata["help"].replace("%", "%%")
            add_flag(
                group,
                field.name,
                dest=_PREFIX + field.name,
                metavar="VALUE",
                default=argparse.SUPPRESS,
                type=partial(_parse_value, hint=hints[field.name]),
                help=described if field.default is None else f"{described} (default: {field.default})",
                **({"nargs": "?", "const": True} if bool in (hints[field.name], *get_args(hints[field.name])) else {}),
            )


def add_flag(parser: Any, name: str, **settings: Any) -> None:
    """With dashes or with underscores, as transformers' own flags are."""
    parser.add_argument(*dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]), **{"dest": name, **settings})


def load_corpus(kind: str, flags: argparse.Namespace, **given: Any) -> Any:
    """`load_dataset` for the flags of `add_corpus_flags`. `given` adds arguments, and gives way to flags."""
    options = {name.removeprefix(_PREFIX): value for name, value in vars(flags).items() if name.startswith(_PREFIX)}
    hub = {name: value for name in ("repo_config", "revision") if (value := getattr(flags, name))}
    if given.get("streaming") and flags.num_proc:
        raise OptionError("A stream has no build to spread: use --dataloader-num-workers, not --num-proc.")
    arguments = {**_where(flags.path), **hub, "cache_dir": flags.cache_dir, "num_proc": flags.num_proc}
    return load_dataset(f"./builders/{kind}", **{**arguments, **given, **options})


def _where(path: str) -> dict[str, str]:
    if "*" in path:
        return {"data_files": path}
    repository = path.removeprefix("hf://datasets/").rstrip("/")
    is_repository = path.startswith("hf://datasets/") and repository.count("/") <= 1 and "@" not in repository
    return {"repo_id": repository} if is_repository else {"data_dir": path}


def _parse_value(text: str, hint: Any) -> Any:
    """JSON, or as people type: `true`, `a,b,c` for a list, a bare string. The builder checks the result."""
    choices = get_args(hint) if type(None) in get_args(hint) or bool in get_args(hint) else (hint,)
    takes_list = any(getattr(choice, "__origin__", None) is list for choice in choices)
    if bool in choices and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text[:1] in "[{" or {int, float} & set(choices):
        try:
            return json.loads("0" + text if text.startswith(".") else text)
        except ValueError:
            pass
    return [item.strip() for item in text.split(",")] if takes_list and ("," in text or str not in choices) else text
