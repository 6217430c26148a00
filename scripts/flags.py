"""What the commands share: flags for `load_dataset`, made from each builder's own options, and for the processor."""

import argparse
import copy
import dataclasses
import inspect
import re
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, get_args
from urllib.parse import unquote

from datasets import load_dataset

from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.families.base import Family, class_name, resolve
from polycorpus.options import options_of
from polycorpus.registry import KINDS, builder_class, choose_family, families_of
from polycorpus.scripts.flag_values import Merge, metavar_of, parse_value
from polycorpus.scripts.running.mixes import Paths, add_mix_flags

_PREFIX = "builder."


class HelpFormatter(argparse.HelpFormatter):
    """Lists each flag once, with dashes, and breaks no flag or model name across lines."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return "\n".join(indent + line for line in self._split_lines(text, width))

    def _format_action_invocation(self, action: argparse.Action) -> str:
        shown = copy.copy(action)
        shown.option_strings = [name for name in action.option_strings if "_" not in name] or action.option_strings
        return super()._format_action_invocation(shown)


def family_of(kind: str, argv: Sequence[str], checkpoint_flag: str) -> tuple[Family | None, list[str]]:
    """The family, which decides what other flags there are; and `argv` without `--family`."""
    parser = argparse.ArgumentParser(prog="polycorpus", add_help=False, allow_abbrev=False)
    parser.add_argument("--family")
    named, others = parser.parse_known_args(argv)
    parser.add_argument(checkpoint_flag, dest="checkpoint")
    return choose_family(kind, parser.parse_known_args(others)[0].checkpoint, named.family), others


def add_family_flags(parser: Any, kind: str) -> None:
    names = ", ".join(family.name for family in families_of(kind)) or "none is registered"
    add_flag(parser, "family", help=f"{names} (default: the checkpoint's, or the first); each has flags of its own")
    described = "import this first, for what it registers; repeatable"
    add_flag(parser, "plugin", action="append", is_path=True, metavar="FILE_OR_MODULE", help=described)


def parse_command(
    command: str, description: str, argv: Sequence[str] | None, add_own_flags: Callable[[Any, Any], None]
) -> argparse.Namespace:
    """`polycorpus COMMAND KIND PATH`, with the builder's flags, `--processor` and `--json`.

    `add_own_flags(parser, family)` adds the command's own, which win over a builder's option of the same name.
    """
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog=f"polycorpus {command}", description=description, allow_abbrev=False)
    parser.epilog = f"For the flags, see `polycorpus {command} KIND --help`."
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND", title="kinds of corpus")
    for kind in KINDS:
        reads = getattr(builder_class(kind), "READS", f"{kind} files")
        one = kinds.add_parser(
            kind,
            help=reads.replace("%", "%%"),
            description=f"{description} This builder reads {reads}.",
            usage=f"%(prog)s PATH{' REPO' if command == 'push' else ''} [flags]",
            formatter_class=HelpFormatter,
            allow_abbrev=False,
            conflict_handler="resolve",
        )
        add_corpus_flags(one, kind)
        family = family_of(kind, argv if argv[:1] == [kind] else [], "--processor")[0]
        add_family_flags(one, kind)
        one.set_defaults(processor=None, family=family and family.name)
        if family and family.processor:
            described = f"a {class_name(family.processor)}: a model's Hub name, a folder, or `default`"
            add_flag(one, "processor", metavar="NAME_OR_DIR", help=described)
        add_flag(one, "json", action="store_true", help="print the result as one JSON object")
        add_own_flags(one, family)
    return parser.parse_args(argv)


def load_processor(kind: str, name: str | None, family: str | None = None) -> Any:
    """The processor that `--processor` names, or None."""
    chosen = choose_family(kind, name, family)
    if name is None or chosen is None or (target := chosen.processor) is None:
        return None
    loader = resolve(target)
    if name != "default":
        try:
            return loader.from_pretrained(name)
        except (ValueError, KeyError) as error:  # what transformers makes of another kind of checkpoint
            raise OptionError(f"--processor {name}: {error}") from error
    if any(parameter.default is parameter.empty for parameter in inspect.signature(loader).parameters.values()):
        raise OptionError(f"There is no default {loader.__name__}: give --processor a model's Hub name or a folder.")
    return loader()


@contextmanager
def working() -> Iterator[None]:
    """Around a command's work: stdout is kept for its result, which tells of the skips, so no warning need."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"[\d,]+ rows? kept", CorpusWarning)
        yield


def add_corpus_flags(parser: argparse.ArgumentParser, kind: str, *, without: tuple[str, ...] = ()) -> None:
    group = parser.add_argument_group("the corpus")
    described = "a folder, a manifest, an archive, a quoted glob, or hf://datasets/NAME; several are mixed"
    declare_path(group.add_argument("path", metavar="PATH", nargs="+", action=Paths, help=described))
    add_mix_flags(partial(add_flag, parser.add_argument_group("several corpora")))
    add_flag(group, "num_proc", type=int, metavar="N", help="processes for the build")
    add_flag(group, "cache_dir", is_path=True, metavar="DIR", help="where to keep the Arrow cache")
    add_flag(group, "repo_config", metavar="NAME", help="which configuration of a Hub dataset")
    add_flag(group, "revision", help="which revision of a Hub dataset")
    for field, hint in options_of(builder_class(kind).OPTIONS):
        if field.name not in without:
            switch: dict[str, Any] = {"nargs": "?", "const": True} if bool in (hint, *get_args(hint)) else {}
            add_flag(group, field.name, **_settings(field, hint, _PREFIX), **switch, action=Merge)


def add_option_flags(group: Any, options: type, prefix: str = "", without: tuple[str, ...] = ()) -> None:
    """For a collator's or a recipe's options. One that is not given is left out of the namespace."""
    for field, hint in options_of(options):
        name, settings = field.name, _settings(field, hint, prefix)
        if name in without:
            continue
        if hint in (bool, bool | None):
            del settings["type"], settings["metavar"], settings["is_path"]
            add_flag(group, name, action="store_true", **settings)
            opposites = dict.fromkeys([f"--no-{name.replace('_', '-')}", f"--no-{name}", f"--no_{name}"])
            settings["help"] = "do not" if field.default is not False else argparse.SUPPRESS
            group.add_argument(*opposites, action="store_false", **settings)
        elif list[str] in (hint, *get_args(hint)):
            settings.update(action="append", type=str, metavar="TEXT")
            add_flag(group, name, **settings)
        else:
            add_flag(group, name, **settings)


def _settings(field: dataclasses.Field, hint: Any, prefix: str) -> dict[str, Any]:
    described = field.metadata["help"] + ("" if field.default is None else f" (default: {field.default})")
    parsing = {"type": partial(parse_value, hint=hint), "metavar": metavar_of(hint), "default": argparse.SUPPRESS}
    naming = {"dest": prefix + field.name, "help": described.replace("%", "%%")}
    return {**naming, **parsing, "is_path": is_path_option(field)}


def is_path_option(field: dataclasses.Field) -> bool:
    return bool(field.metadata.get("is_path"))


def add_flag(parser: Any, name: str, *, is_path: bool = False, **settings: Any) -> None:
    """Add a flag with dashes and with underscores, as transformers' own flags are."""
    spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
    action = parser.add_argument(*spellings, **{"dest": name, **settings})
    if is_path:
        declare_path(action)


def declare_path(action: argparse.Action) -> None:
    """Say that a flag names files or URLs, which run.yaml makes absolute and strips of credentials."""
    vars(action)["is_path"] = True


def builder_options(flags: argparse.Namespace) -> dict[str, Any]:
    """Those that were given."""
    return {name.removeprefix(_PREFIX): value for name, value in vars(flags).items() if name.startswith(_PREFIX)}


def load_corpus(kind: str, flags: argparse.Namespace, **given: Any) -> Any:
    """`load_dataset` for the flags of `add_corpus_flags`. `given` adds arguments, and gives way to flags."""
    hub = {name: value for name in ("repo_config", "revision") if (value := getattr(flags, name))}
    if flags.num_proc is not None and flags.num_proc < 1:
        raise OptionError(f"--num-proc cannot be {flags.num_proc}.")
    if given.get("streaming") and flags.num_proc:
        raise OptionError("A stream has no build to spread: use --dataloader-num-workers, not --num-proc.")
    arguments = {**location_of(flags.path), **hub, "cache_dir": flags.cache_dir, "num_proc": flags.num_proc}
    return load_dataset(f"./builders/{kind}", **{**arguments, **given, **builder_options(flags)})


def location_of(path: str) -> dict[str, str]:
    """PATH as arguments of `load_dataset`."""
    if "*" in path and not Path(path).exists():
        return {"data_files": path}
    if repository := re.fullmatch(r"hf://datasets/([^/@]+/[^/@]+)(?:@([^/]+))?/?", path):
        return {"repo_id": repository[1], **({"revision": unquote(repository[2])} if repository[2] else {})}
    return {"data_dir": path}
