"""The one parser, of every command. Its flags come from declared options, and a YAML file gives their defaults.

Which flags there are depends on the kind of corpus and on the model. So a command looks at a few words first, with
`take_word` and `peek`. It then adds the options that those call for, calls `parse`, and asks for the values.
"""

import argparse
import atexit
import copy
import dataclasses
import gc
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, NoReturn, TypeVar

from polycorpus.errors import OptionError
from polycorpus.options import OptionTypeError, options_of
from polycorpus.scripts.config import Config
from polycorpus.scripts.flags import TRUTHS, Flag, Form

Options = TypeVar("Options")
Texts = dict[str, list[str]]  # what was typed for each flag, by the flag's name

_NARGS = {Form.SWITCH: "?", Form.OPTIONAL: "?", Form.SEVERAL: "*"}
_SWITCH = "SWITCH"  # the metavar by which `--help` knows to show no value
_FLAG = re.compile(r"--?[A-Za-z][\w-]*")
# What TRL and other programs call our flags.
_OTHER_NAMES = {
    "model_name_or_path": "model",
    "torch_dtype": "dtype",
    "use_peft": "lora_rank",
    "lora_r": "lora_rank",
    "lr": "learning_rate",
    "epochs": "num_train_epochs",
    "batch_size": "per_device_train_batch_size",
    "out": "output_dir",
    "output_dir": "out",
}


class Parser:
    """Reads one command line. A word that it cannot use, or a value of the wrong type, exits with status 2.

    Args:
        prog: The words that came before `argv`.
        argv: The words to read; by default, those of this process.
        description: For `--help`.
    """

    def __init__(self, prog: str, argv: Sequence[str] | None, description: str = "") -> None:
        self.prog, self.description = prog, description
        self.argv = list(sys.argv[1:] if argv is None else argv)
        self.usage, self.epilog = "[flags]", ""
        self.flags: dict[str, Flag] = {}
        self.config: Config | None = None
        self.given: Texts = {}  # after `parse`: from the command line, or else from the file
        self._from_config: dict[str, str] = {}  # where the file gives each of those that came from there
        self._values: dict[str, Any] = {}

    @property
    def wants_help(self) -> bool:
        return "-h" in self.argv or "--help" in self.argv

    def add(self, flag: Flag) -> None:
        """Add a flag, in place of any that has its name."""
        self.flags[flag.name] = flag

    def add_options(
        self, owner: type, title: str, *, without: Collection[str] = (), list_form: Form = Form.VALUE
    ) -> None:
        """Add a flag for each option that a dataclass declares, under a heading of `--help`."""
        for field, hint in options_of(owner):
            if field.name not in without:
                self.add(Flag.of(field, hint, owner, title, list_form))

    def describe(self, name: str, help: str) -> None:
        """Replace a flag's line in `--help`."""
        self.flags[name] = dataclasses.replace(self.flags[name], help=help)

    def peek(self, name: str) -> list[str]:
        """Return the texts of a flag before the other flags are known: the command line's, or else the file's."""
        return self.peek_command_line(name) or self.peek_config(name)

    def peek_command_line(self, name: str) -> list[str]:
        typed = self._argparse([Flag(name)]).parse_known_args(self.argv)[0]
        return vars(typed).get(name, [])

    def peek_config(self, name: str) -> list[str]:
        if self.config is None:
            return []
        return self._config_texts(Flag(name, list[str], form=Form.REPEATED))

    def next_word(self) -> str | None:
        """Return the first word that is neither one of the flags that have been added, nor the value of one."""
        place = self._next_word_place()
        return None if place is None else self.argv[place]

    def take_word(self, metavar: str, choices: Mapping[str, str]) -> str:
        """Remove the next word and return it. `choices` holds a line of help for each word that is allowed."""
        place = self._next_word_place()
        if place is None or self.argv[place] not in choices:
            if self.wants_help or not self.argv:
                self._list_choices(metavar, choices)
            expected = f"{metavar} must be one of {', '.join(choices)}"
            if place is None:
                self.error(f"{expected}.")
            found = self.argv[place]
            close = get_close_matches(found, [*choices, *(flag.shown for flag in self.flags.values())], 1)
            self.error(f"{expected}, not {found!r}." + "".join(f" Did you mean {each}?" for each in close))
        word = self.argv.pop(place)
        self.prog += f" {word}"
        return word

    def refuse_unknown(self, later: Collection[str] = ()) -> None:
        """Stop at a flag or a key of the file that is unknown. `later` names the flags that are still to be added."""
        names = [*(name for name, flag in self.flags.items() if not flag.is_positional), *later]
        switches = [*(name for name, flag in self.flags.items() if flag.form is Form.SWITCH), *later]
        known = {each for name in names for each in _spellings(name)}
        known |= {each for name in switches for each in _opposite_spellings(name)}
        typed = (word.partition("=")[0] for word in takewhile("--".__ne__, self.argv))
        problems = []
        for word in typed:
            if _FLAG.fullmatch(word) and word not in known:
                close = _nearest(word.lstrip("-").replace("-", "_"), names)
                problems.append(f"{word}." + "".join(f" Did you mean {_spellings(each)[0]}?" for each in close))
        if problems:
            self.error(f"unrecognized arguments: {' '.join(problems)}")
        if self.config is None:
            return
        keys = {"kind", *self.flags, *later, *(f"no_{name}" for name in switches)}
        for key in self.config.names:
            if key not in keys:
                guess = "".join(f" Did you mean `{close}`?" for close in _nearest(key, [*self.flags, *later]))
                raise OptionError(f"{self.config.place(key)}: `{key}` is no flag of `{self.prog}`.{guess}")

    def read_texts(self) -> None:
        """Fill `given`, or print the help and exit. A command calls this itself only in order to change `given`."""
        parser = self._argparse(self.flags.values())
        if self.wants_help:
            parser.print_help()
            sys.exit(0)
        self.refuse_unknown()
        typed = vars(parser.parse_args(self._with_switches_spelled_out()))
        self.given = {name: texts for name, texts in self._defaults().items() if name not in typed}
        self._from_config = {name: place for name, place in self._from_config.items() if name not in typed}
        for name, texts in typed.items():
            self.given[name] = texts[-1] if self.flags[name].form is Form.SEVERAL else texts
        self.require(*(flag.name for flag in self.flags.values() if flag.is_positional))

    def read_values(self) -> None:
        """Turn the texts of `given` into values, and check each as Python's callers have it checked."""
        for name, texts in self.given.items():
            flag = self.flags[name]
            where = self._from_config.get(name, f"argument {flag.shown}")
            try:
                self._values[name] = flag.read(texts)
            except OptionTypeError as error:
                self.error(f"{where}: {error}")
        for name, value in self._values.items():
            try:
                self.flags[name].check(value)
            except OptionError as error:
                raise OptionError(f"{self.flags[name].shown} cannot be {value}: {error}") from None

    def parse(self) -> None:
        """Read every flag, once all have been added."""
        self.read_texts()
        self.read_values()

    def require(self, *names: str) -> None:
        missing = [self.flags[name].shown for name in names if name not in self.given]
        if missing:
            self.error(f"the following arguments are required: {', '.join(missing)}")

    def value(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def values(self, owner: type) -> dict[str, Any]:
        """Return the values that were given for a class's options, by name."""
        return {name: value for name, value in self._values.items() if self.flags[name].owner is owner}

    def options(self, owner: type[Options]) -> Options:
        """Return a dataclass of options, with the values that were given."""
        try:
            return owner(**self.values(owner))
        except OptionTypeError as error:
            self.error(str(error))

    def error(self, message: str) -> NoReturn:
        atexit.register(gc.freeze)  # Python's last collection of garbage would take a fifth of the command's time
        self._argparse([]).error(message)

    def _list_choices(self, metavar: str, choices: Mapping[str, str]) -> NoReturn:
        parser = self._argparse(self.flags.values())
        listed = parser.add_subparsers(metavar=metavar, title=f"{metavar} is one of")
        for name, help in choices.items():
            listed.add_parser(name, help=help.replace("%", "%%"))
        parser.print_help(sys.stdout if self.wants_help else sys.stderr)
        sys.exit(0 if self.wants_help else 2)

    def _next_word_place(self) -> int | None:
        place = 0
        while place < len(self.argv):
            word = self.argv[place]
            flag = self._flag_for(word.partition("=")[0])
            if flag is None:
                return place
            has_own_value = "=" in word or (flag.form is Form.SWITCH and not self._is_truth(place + 1))
            place += 1 if has_own_value else 2
        return None

    def _flag_for(self, word: str) -> Flag | None:
        return self.flags.get(word[2:].replace("-", "_")) if word.startswith("--") else None

    def _is_truth(self, place: int) -> bool:
        return place < len(self.argv) and self.argv[place].lower() in TRUTHS

    def _with_switches_spelled_out(self) -> list[str]:
        """Return `argv` with `=true` after each bare switch, which would otherwise take PATH for its value."""
        words = list(self.argv)
        for place, word in enumerate(words):
            flag = self._flag_for(word)
            if flag is not None and flag.form is Form.SWITCH and not self._is_truth(place + 1):
                words[place] += "=true"
        return words

    def _defaults(self) -> Texts:
        """Return what the file gives for each flag."""
        if self.config is None:
            return {}
        defaults = {}
        for key in self.config.names:
            if key == "kind":
                continue
            if key in self.flags:
                name, texts = key, self._config_texts(self.flags[key])
            else:
                switch = self.flags[key.removeprefix("no_")]
                name = switch.name
                texts = [_negated(text) for text in self._config_texts(dataclasses.replace(switch, name=key))]
            if texts:
                defaults[name], self._from_config[name] = texts, self.config.place(key)
        return defaults

    def _config_texts(self, flag: Flag) -> list[str]:
        assert self.config is not None
        try:
            return self.config.texts(flag)
        except OptionTypeError as error:
            self.error(str(error))

    def _argparse(self, flags: Iterable[Flag]) -> argparse.ArgumentParser:
        """Return an argparse parser that gathers the texts of these flags, and converts nothing."""
        parser = argparse.ArgumentParser(
            self.prog,
            f"%(prog)s {self.usage}",
            self.description.replace("%", "%%"),
            self.epilog,
            formatter_class=_HelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
            add_help=False,
        )
        groups: dict[str, Any] = {}
        flags = list(flags)
        names = {flag.name for flag in flags}
        for flag in flags:
            if flag.title not in groups:
                groups[flag.title] = parser.add_argument_group(flag.title)
            _add_argument(groups[flag.title], flag)
            if flag.form is Form.SWITCH and not flag.name.startswith("no_") and f"no_{flag.name}" not in names:
                _add_opposite(groups[flag.title], flag)
        return parser


def _negated(text: str) -> str:
    truth = TRUTHS.get(text.lower())
    return text if truth is None else str(not truth)


def _spellings(name: str) -> list[str]:
    """Return a flag with dashes and with underscores, as transformers' own flags are written."""
    return list(dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]))


def _opposite_spellings(name: str) -> list[str]:
    return list(dict.fromkeys([*_spellings(f"no_{name}"), f"--no-{name}"]))


def _nearest(name: str, names: Sequence[str]) -> list[str]:
    """Return the one of `names` that was probably meant, or none."""
    if _OTHER_NAMES.get(name) in names:
        return [_OTHER_NAMES[name]]
    completed = [each for each in names if each.startswith(name)]
    return completed if len(completed) == 1 else get_close_matches(name.lower(), names, 1)


def _add_argument(group: Any, flag: Flag) -> None:
    settings: dict[str, Any] = {"action": "append", "help": flag.help.replace("%", "%%"), "metavar": flag.metavar}
    if flag.is_positional:
        action = group.add_argument(flag.name, nargs="+" if flag.is_list else None, **settings)
        action.required = False  # the file may give it
        return
    if _NARGS.get(flag.form) == "?":
        settings["const"] = "true"
    if flag.form is Form.SWITCH:
        settings["metavar"] = _SWITCH
    group.add_argument(*_spellings(flag.name), dest=flag.name, nargs=_NARGS.get(flag.form), **settings)


def _add_opposite(group: Any, flag: Flag) -> None:
    is_off_anyway = flag.field is None or flag.field.default is False
    spellings = _opposite_spellings(flag.name)
    help = argparse.SUPPRESS if is_off_anyway else "do not"
    group.add_argument(*spellings, dest=flag.name, action="append_const", const="false", help=help)


class _HelpFormatter(argparse.HelpFormatter):
    """Lists each flag once, with dashes, and breaks no flag or model name across lines."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        lines = [line for paragraph in text.splitlines() for line in self._split_lines(paragraph, width) or [""]]
        return "\n".join(indent + line for line in lines)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        shown = copy.copy(action)
        shown.option_strings = action.option_strings[:1]
        if action.metavar == _SWITCH:
            shown.nargs = 0
        return super()._format_action_invocation(shown)
