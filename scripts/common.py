"""The flags that the commands share: the file of defaults, plugins, the kind, the family and the corpora."""

import sys
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass

from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.families.base import Family, class_name
from polycorpus.options import option
from polycorpus.recipes.corpora import Corpora
from polycorpus.recipes.options import LoadOptions, MixOptions
from polycorpus.registry import KINDS, builder_class, choose_family, families_of
from polycorpus.scripts.config import Config
from polycorpus.scripts.flags import Flag, Form
from polycorpus.scripts.parser import Parser
from polycorpus.scripts.user_modules import import_plugin

_CORPUS = "the corpus"
_PATH_HELP = "a folder, a manifest, an archive, a glob, or hf://datasets/NAME; several are mixed"


@dataclass(kw_only=True)
class CommonOptions:
    """What every command takes."""

    config: str | None = option(None, "a YAML file of any flags, KIND and PATH; the command line wins")
    plugin: list[str] | None = option(
        None, "a file or a module to import first, for what it registers; repeatable", is_path=True
    )
    json: bool = option(False, "print the result as one JSON object")


def command_parser(command: str, description: str, argv: Sequence[str] | None) -> Parser:
    """Return a command's parser, which has read `--config` and imported each `--plugin`."""
    parser = Parser(f"polycorpus {command}", argv, description)
    parser.add_options(CommonOptions, "options", list_form=Form.REPEATED)
    files = parser.peek_command_line("config")
    if len(files) > 1:
        raise OptionError("Give --config once.")
    if files:
        parser.config = Config(files[0])
    # The file's plugins count beside those of the command line, since its other keys may need them.
    typed = parser.peek_command_line("plugin")
    parser.argv += [f"--plugin={plugin}" for plugin in parser.peek_config("plugin") if typed and plugin not in typed]
    for plugin in parser.peek("plugin"):
        import_plugin(plugin)
    return parser


def take_kind(parser: Parser, descriptions: dict[str, str] | None = None) -> str:
    """Return KIND, from the command line or from the file. `descriptions` are for `--help`: by default, the layouts."""
    parser.usage = "KIND PATH [flags]"
    parser.epilog = f"For the flags, see `{parser.prog} KIND --help`. {parser.epilog}"
    parser.add(Flag("family", help="the family of models"))
    if parser.config is not None and parser.next_word() not in KINDS:
        kinds = parser.peek_config("kind")
        if len(kinds) != 1:
            raise OptionError(f"Give KIND, first on the command line or as `kind` in {parser.config.path}.")
        parser.argv.insert(0, kinds[0])
    if descriptions is None and parser.next_word() not in KINDS:  # only then is every builder imported
        descriptions = {kind: builder_class(kind).READS for kind in KINDS}
    kind = parser.take_word("KIND", descriptions or dict.fromkeys(KINDS, ""))
    parser.usage, parser.epilog = "PATH [flags]", ""
    names = ", ".join(family.name for family in families_of(kind)) or "none is registered"
    parser.describe("family", f"{names} (default: the checkpoint's, or the first); each has flags of its own")
    return kind


def last(texts: Sequence[str]) -> str | None:
    """Return the text that counts, of those that a flag was given."""
    return texts[-1] if texts else None


def add_corpus_flags(parser: Parser, kind: str, *, without: Collection[str] = ()) -> None:
    """Add PATH, and the options of the kind's builder, of `load_dataset` and of `mix`."""
    parser.add(Flag("path", list[str], _PATH_HELP, Form.SEVERAL, title=_CORPUS, is_path=True, is_positional=True))
    parser.add_options(LoadOptions, _CORPUS)
    parser.add_options(builder_class(kind).OPTIONS, _CORPUS, without=without)
    parser.add_options(MixOptions, "several corpora")


def add_build_flags(parser: Parser, kind: str) -> Family | None:
    """Add the flags of a command that builds with `--processor`, and return that processor's family."""
    family = choose_family(kind, last(parser.peek("processor")), last(parser.peek("family")))
    parser.description += f" This builder reads {builder_class(kind).READS}."
    add_corpus_flags(parser, kind)
    if family is not None and family.processor:
        help = f"a {class_name(family.processor)}: a model's Hub name, a folder, or `default`"
        parser.add(Flag("processor", help=help))
    return family


def corpora_of(parser: Parser, kind: str) -> Corpora:
    """Return the corpora that the flags of `add_corpus_flags` name."""
    builder_options = parser.values(builder_class(kind).OPTIONS)
    return Corpora(kind, parser.value("path"), builder_options, parser.options(LoadOptions), parser.options(MixOptions))


@contextmanager
def working() -> Iterator[None]:
    """Keep stdout for a command's result. The result tells of the skips, so their warning is left out."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"[\d,]+ rows? kept", CorpusWarning)
        yield
