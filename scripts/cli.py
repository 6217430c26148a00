"""The `polycorpus` command. Each subcommand is `main(argv)` of commands/<name>.py, imported only when it runs."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NoReturn

import polycorpus
from polycorpus.errors import CorpusError, CorpusWarning
from polycorpus.registry import KINDS
from polycorpus.scripts.flags import Flag, Form
from polycorpus.scripts.parser import Parser

_COMMANDS = {
    "build": "KIND PATH: build a corpus and print its size; with --out, write it as Parquet",
    "preview": "KIND PATH: write a page of what the model will see and be trained on",
    "check": "KIND PATH --model M: try a few real batches on the model, and list each problem with its fix",
    "train": "KIND PATH: fine-tune a model on it",
    "evaluate": "KIND PATH --model M: score the model on held-out rows, and compare it with a --baseline",
    "predict": "KIND PATH --model M --out FILE: run a trained model on it, and write what it predicts",
    "push": "KIND PATH REPO: build it, and push it to the Hub, in private",
    "cache": "show the size of the cache, or clear it",
    "demo": "train tiny models on small made-up corpora, with no network",
}
_DESCRIPTION = "From a folder of speech, pictures, MIDI, DNA or songs to a running Trainer."
_EPILOG = f"""KIND is one of {", ".join(KINDS)}.
For the flags, see `polycorpus COMMAND KIND --help`. `--config FILE` takes them from YAML. \
`--plugin FILE_OR_MODULE` imports your own kinds and families.

examples:
  polycorpus build speech calls/ --processor sesame/csm-1b
  polycorpus preview midi tunes/ --out page.html
  polycorpus train midi tunes/ --output-dir out --max-steps 1000
  polycorpus push dna genome.fa me/windows --processor default"""
_INTERRUPTED = 130  # as a shell reports SIGINT


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("polycorpus", argv, _DESCRIPTION)
    parser.usage, parser.epilog = "COMMAND [KIND PATH] [flags]", _EPILOG
    parser.add(Flag("version", bool, "print the version, and exit", Form.SWITCH))
    if parser.argv[:1] == ["--version"]:
        print(f"polycorpus {polycorpus.__version__}")
        sys.exit(0)
    command = parser.take_word("COMMAND", _COMMANDS)
    exit_on_error(_run, command, parser.argv, as_json="--json" in parser.argv)


def _run(command: str, argv: list[str]) -> None:
    import_module(f"polycorpus.scripts.commands.{command}").main(argv)


def exit_on_error(function: Callable[..., Any], *arguments: Any, as_json: bool = False) -> None:
    """Call a function. Our own errors and the system's say enough, so they end the program without a traceback."""
    stock = warnings.formatwarning

    def format_warning(message: Warning | str, category: type[Warning], *place: Any, **line: Any) -> str:
        ours = issubclass(category, CorpusWarning)
        return f"polycorpus: warning: {message}\n" if ours else stock(message, category, *place, **line)

    warnings.formatwarning = format_warning
    try:
        function(*arguments)
    except BrokenPipeError:  # as in `polycorpus ... | head`; Python would flush stdout once more as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (CorpusError, OSError) as error:
        _fail(str(error), as_json)
    except KeyboardInterrupt:
        print("polycorpus: interrupted", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    finally:
        warnings.formatwarning = stock


def _fail(message: str, as_json: bool) -> NoReturn:
    if as_json:
        print(json.dumps({"error": message}))
    sys.exit(f"polycorpus: {message}")
