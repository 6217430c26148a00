"""What the commands share: flags for `load_dataset`, made from each builder's own options, and for the processor."""

import argparse
import dataclasses
import inspect
import json
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, get_args, get_type_hints

from datasets import load_dataset

import polycorpus
from polycorpus._errors import OptionError
from polycorpus._registry import KINDS
from polycorpus.builders._base import CorpusBuilder

_PREFIX = "builder."


def builder_of(kind: str) -> type[CorpusBuilder]:
    members = vars(import_module(f"polycorpus.builders.{kind}.{kind}")).values()
    return next(each for each in members if getattr(each, "KIND", None) == kind and issubclass(each, CorpusBuilder))


def parse_command(
    command: str, description: str, argv: Sequence[str] | None, add_own_flags: Callable[[Any, str], None]
) -> argparse.Namespace:
    """`polycorpus COMMAND KIND PATH`, with the builder's flags, `--processor` and `--json`.

    `add_own_flags(parser, kind)` adds the command's own, which win over a builder's option of the same name.
    """
    parser = argparse.ArgumentParser(prog=f"polycorpus {command}", description=description, allow_abbrev=False)
    parser.epilog = f"For the flags, see `polycorpus {command} KIND --help`."
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND", title="kinds of corpus")
    for kind in KINDS:
        reads = builder_of(kind).READS
        one = kinds.add_parser(
            kind,
            help=reads.replace("%", "%%"),
            description=f"{description} This builder reads {reads}.",
            allow_abbrev=False,
            conflict_handler="resolve",
        )
        add_corpus_flags(one, kind)
        one.set_defaults(processor=None)
        if target := KINDS[kind].processor:
            described = f"a {target.partition(':')[2]}: a model's Hub name, a folder, or `default` if it needs no files"
            add_flag(one, "processor", metavar="NAME_OR_DIR", help=described)
        add_flag(one, "json", action="store_true", help="print the result as one JSON object")
        add_own_flags(one, kind)
    return parser.parse_args(argv)


def load_processor(kind: str, name: str | None) -> Any:
    """The processor that `--processor` names, or None."""
    target = KINDS[kind].processor
    if name is None or target is None:
        return None
    loader = getattr(polycorpus, target.partition(":")[2])
    if name != "default":
        return loader.from_pretrained(name)
    if any(parameter.default is parameter.empty for parameter in inspect.signature(loader).parameters.values()):
        raise OptionError(f"There is no default {loader.__name__}: give --processor a model's Hub name or a folder.")
    return loader()


def add_corpus_flags(parser: argparse.ArgumentParser, kind: str, *, without: tuple[str, ...] = ()) -> None:
    group = parser.add_argument_group("the corpus")
    group.add_argument("path", metavar="PATH", help="a folder, a manifest, an archive, a quoted glob, or hf://datasets/NAME")
    add_flag(group, "num_proc", type=int, help="processes for the build")
    add_flag(group, "cache_dir", help="where to keep the Arrow cache")
    add_flag(group, "repo_config", help="which configuration of a Hub dataset")
    add_flag(group, "revision", help="which revision of a Hub dataset")
    options = builder_of(kind).OPTIONS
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
