"""Running the `polycorpus` command in this process, and a small synthetic corpus of each kind."""

import contextlib
import io
import json
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import pytest

from polycorpus.scripts.cli import main
from support.music import write_latents


def run(*words):
    """What the command prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main([str(word) for word in words])
    return printed.getvalue()


def run_json(*words):
    return json.loads(run(*words, "--json"))


def refusal(*words):
    """The message with which the command exits."""
    with pytest.raises(SystemExit) as stop:
        run(*words)
    assert isinstance(stop.value.code, str)
    assert stop.value.code.startswith("polycorpus: ")
    return stop.value.code


def misuse(*words):
    """What the command prints as it exits with status 2."""
    with pytest.raises(SystemExit) as stop, contextlib.redirect_stderr(io.StringIO()) as printed:
        run(*words)
    assert stop.value.code == 2
    return printed.getvalue()


class Corpus(NamedTuple):
    path: Path
    model: Path  # tiny, with random weights
    options: dict  # that its builder needs


def write_corpus(kind, folder):
    recipe = {"variants": "dna", "latents": "music"}.get(kind, kind)
    path = Path(import_module(f"polycorpus.scripts.demos.{recipe}").prepare(folder)[0])
    options = {"window_size": 64} if recipe == "dna" else {}
    if kind == "variants":
        path, options["genome"] = folder / "variants.csv", str(path)
    if kind == "regions":
        options = {"genome": str(folder / "genome.fa"), "window_size": 32}
    if kind == "latents":
        (path := folder / "tensors").mkdir()
        write_latents(path, 4)
    return Corpus(path, folder / "model", options)


def as_flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
